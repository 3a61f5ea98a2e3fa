import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import convolve, convolve1d

from tempolab.saliency.data.fading_objects import FadingObjects
from tempolab.saliency.data.shapes import Placements
from tempolab.saliency.data.stimuli import Split, Stimuli


def get_all_masks(*arguments):
    placements = Placements(*arguments)
    return placements.get_masks(np.arange(len(placements)))


@pytest.mark.parametrize(("frame", "kernel", "sigma"), [((10, 10), 3, 2), ((6, 10), 5, 1), ((20, 18), 3, 4)])
def test_background_matches_scipy_convolution(frame, kernel, sigma):
    noise, _ = Stimuli(Split(kernel_size=1), frame, steps=2).generate_batch(4, [7])
    smooth, _ = Stimuli(Split(kernel_size=kernel, kernel_sigma=sigma), frame, steps=2).generate_batch(4, [7])
    offset_y, offset_x = np.indices((kernel, kernel)) - kernel // 2
    weights = np.exp(-(offset_y**2 + offset_x**2) / sigma)
    expected = [convolve(image, weights / weights.sum()) for image in noise[:, 0].numpy()]
    np.testing.assert_allclose(smooth[:, 0], expected, atol=1e-5)


@pytest.mark.parametrize("kernel_size", [1, 2, 3, 4, 5, 12, 31])
def test_smoothing_matrices_match_scipy(kernel_size):
    stimuli = Stimuli(Split(size=(1, 1), kernel_size=kernel_size, kernel_sigma=30), (3, 10))
    kernel = np.exp(-((np.arange(kernel_size) - (kernel_size - 1) / 2) ** 2) / 30)
    for actual in stimuli.smoothing:
        expected = convolve1d(np.eye(len(actual)), kernel / kernel.sum(), axis=0)
        np.testing.assert_array_equal(actual.astype(np.float32), expected.astype(np.float32))


def test_linear_fade_on_fixed_background():
    frames, targets = Stimuli(Split(new_background=False), steps=5).generate_batch(8, [0])
    assert not targets[:, 0].any()
    assert (targets[:, 1:].sum((2, 3)) == 12).all()
    for step in range(5):
        torch.testing.assert_close(frames[:, step], frames[:, 0] * (1 - step / 4 * targets[:, 1]))


def test_box_placements_uniform():
    masks = Stimuli(Split()).generate_batch(18_000, [0])[1][:, 1].flatten(1)
    counts = masks.unique(dim=0, return_counts=True)[1]
    assert len(counts) == 90
    assert counts.min() > 145
    assert counts.max() < 255


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 4), st.integers(0, 4), st.booleans())
def test_placement_count_and_area(height, width, extra_height, extra_width, rotate):
    frame = (height + extra_height, width + extra_width)
    masks = get_all_masks(frame, "rectangle", (height, width), rotate, "all")
    orientations = {(height, width), (width, height)} if rotate else {(height, width)}
    assert len(masks) == sum(max(0, frame[0] - h + 1) * max(0, frame[1] - w + 1) for h, w in orientations)
    assert (masks.sum((1, 2)) == height * width).all()


def test_even_and_odd_positions_partition_all():
    even, odd, both = (
        {mask.tobytes() for mask in get_all_masks((10, 10), "rectangle", (6, 2), True, positions)}
        for positions in ("even", "odd", "all")
    )
    assert not even & odd
    assert even | odd == both


def test_triangle_areas():
    areas = get_all_masks((6, 6), "triangle", (6, 6), False, "all").sum((1, 2))
    assert areas.min() > 2
    assert areas.max() <= 21
    assert len(set(areas)) > 3


def test_sensor_noise_standard_deviation():
    clean, noisy = (Stimuli(Split(), sensor_noise=noise).generate_batch(50, [1])[0] for noise in (0, 0.1))
    assert (noisy - clean).std() == pytest.approx(0.1, rel=0.02)


def test_batches_deterministic_and_distinct():
    def get_first_pixels(seed, purpose, split, index):
        data = FadingObjects({"size": [6, 2]}, {"size": [6, 2]}, batch_size=2, seed=seed)
        return tuple(data.get_batch(purpose, split, index)[0][0, 0, 0].tolist())

    batch_keys = [
        (seed, purpose, split, index)
        for seed in (0, 1)
        for purpose in ("train", "validate", "test")
        for split in ("in_sample", "out_of_sample")
        for index in (0, 1)
    ]
    assert len({get_first_pixels(*key) for key in batch_keys * 2}) == len(batch_keys)
