from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import f1_score
from support.commands import App
from support.footage import draw_scene, write_video

from tempolab.change.attention import compute_window_attention
from tempolab.change.data import Pairs, split_samples
from tempolab.change.detector import load_detector
from tempolab.change.network import DRTANet
from tempolab.training.checkpoints import read_checkpoint
from tempolab.video.sampling import Samples

SMALL_DATA_OVERRIDES = (
    "data.image_size=64",
    "data.batch_size=4",
    "data.batches_per_epoch=3",
    "data.test_pairs=8",
)


def compute_reference_attention(queries, keys, values, positions, heads):
    _, height, width, channel_count = queries.shape
    outputs = torch.zeros_like(queries)
    head_size = channel_count // heads
    for y, x, head in product(range(height), range(width), range(heads)):
        channels = slice(head * head_size, (head + 1) * head_size)
        query = queries[:, y, x, channels]
        logits = []
        window_values = []
        for offset_y, offset_x in np.ndindex(positions.shape[:2]):
            row = y + offset_y - positions.shape[0] // 2
            column = x + offset_x - positions.shape[1] // 2
            is_inside = 0 <= row < height and 0 <= column < width
            key = keys[:, row, column, channels] if is_inside else torch.zeros_like(query)
            value = values[:, row, column, channels] if is_inside else torch.zeros_like(query)
            logits.append((query * (key + positions[offset_y, offset_x, channels])).sum(1) / head_size**0.5)
            window_values.append(value)
        weights = torch.stack(logits).softmax(0)[..., None]
        outputs[:, y, x, channels] = (weights * torch.stack(window_values)).sum(0)
    return outputs


@given(st.sampled_from([(1, 1), (3, 3), (7, 7), (1, 7), (5, 1)]), st.integers(1, 6), st.integers(1, 6))
def test_attention_matches_reference_loop(window, height, width):
    torch.manual_seed(0)
    inputs = [
        torch.randn(shape, requires_grad=True) for shape in [(2, height, width, 4)] * 3 + [(*window, 4)]
    ]
    actual = compute_window_attention(*inputs, 2)
    expected = compute_reference_attention(*inputs, 2)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(output.square().sum(), inputs) for output in (actual, expected)),
        atol=1e-4,
        rtol=1e-4,
    )


def test_plain_tanet_structure():
    network = DRTANet(windows=3, chva=False, compare=False, encoder_weights="random")
    assert [[embedding.shape[:2] for embedding in scale.positions] for scale in network.attend] == [
        [(3, 3)]
    ] * 4
    assert not set(network.earlier.parameters()) & set(network.later.parameters())
    assert network(*torch.zeros(2, 2, 3, 64, 96, dtype=torch.uint8)).shape == (2, 2, 64, 96)


@pytest.fixture(scope="module")
def video_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("videos")
    for index in range(7):
        write_video(
            directory / f"{index}.mp4",
            3 + index % 3,
            2,
            draw=lambda time, size, n=index: draw_scene(time, size, n),
        )
    return directory


@pytest.fixture(scope="module")
def trained_run(video_directory, tmp_path_factory):
    overrides = (
        "experiment=dr_tanet_quick",
        f"data.root={video_directory}",
        *SMALL_DATA_OVERRIDES,
        "trainer.max_epochs=2",
    )
    return App("train", tmp_path_factory.mktemp("trained"))(*overrides)


def test_scores_match_checkpoint_on_held_out_videos(trained_run, video_directory):
    data = Pairs(video_directory, 64, batch_size=8, test_pairs=8)
    network = load_detector(trained_run.checkpoint)
    earlier, later, masks = data.get_test_batch(0)
    f1 = f1_score(masks.ravel(), network.predict_mask(earlier, later).ravel())
    assert trained_run.result["scores"]["test"]["f1"] == pytest.approx(f1, abs=1e-3)
    assert len(trained_run.result["held_out"]) == 2
    training_frames = {frame.tobytes() for frame in data.training_source.frames}
    test_frames = {frame.tobytes() for frame in data.test_source.frames}
    assert not training_frames & test_frames


def test_resume_keeps_encoders_frozen(trained_run, train):
    resumed_run = train(f"resume={trained_run.checkpoint}", "trainer.max_epochs=3")
    before, after = (read_checkpoint(run.checkpoint)["state_dict"] for run in (trained_run, resumed_run))
    updated_modules = {name.split(".")[1] for name in before if not torch.equal(before[name], after[name])}
    assert {"attend", "classify"} <= updated_modules
    assert not updated_modules & {"earlier", "later"}
    assert len(resumed_run.read_table("metrics")) == 3


def test_recall_trace_is_changed_pixel_fraction(trained_run, video_directory, recall, tmp_path):
    rows = "".join(
        f"{index},{participant},{2 + index % 3 + participant / 3}\n"
        for index in range(7)
        for participant in range(3)
    )
    (tmp_path / "t.csv").write_text("video,participant,response\n" + rows)
    overrides = (
        "backbone=dr_tanet",
        f"backbone.weights={trained_run.checkpoint}",
        f"videos={video_directory}",
        f"trials={tmp_path}/t.csv",
    )
    sweep = recall("-m", *overrides, "regressor=loglinear,svr,series")
    assert [result["selected_layers"] for result in sweep.results] == [["changed"]] * 3
    frames = torch.from_numpy(np.stack(list(Samples(video_directory / "0.mp4", 1, 64)))).permute(0, 3, 1, 2)
    fractions = (
        load_detector(trained_run.checkpoint).predict_mask(frames[:-1], frames[1:]).float().mean((1, 2))
    )
    np.testing.assert_allclose(sweep.read_table("0/traces")["distance"][:2], fractions, atol=1e-3)
    assert sweep.read_table("0/accumulators")["count"][0] == pytest.approx(fractions.sum().item(), abs=2e-3)


def test_labeled_pairs_mask_formats(train, tmp_path):
    mask = np.zeros((120, 160), np.uint8)
    mask[:60, :80] = 1
    for index, (positive_value, suffix) in enumerate([(1, "png"), (255, "png"), (255, "jpg"), (255, "bmp")]):
        for directory, pixels in {
            "t0": draw_scene(0, variant=index),
            "t1": draw_scene(1, variant=index),
            "mask": positive_value * mask,
        }.items():
            (tmp_path / "pairs" / directory).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / "pairs" / directory / f"{index}.{suffix}")
    assert (Pairs(tmp_path / "pairs", 64).get_training_batch(0)[2].sum((1, 2)) == 32 * 32).all()
    overrides = (
        "model=dr_tanet",
        "data=pairs",
        f"data.root={tmp_path}/pairs",
        *SMALL_DATA_OVERRIDES,
        "trainer.max_epochs=1",
    )
    result = train(*overrides).result
    assert not result["generated_pairs"]
    assert result["parameters"]["frozen"] == 0
    (tmp_path / "pairs/t1/0.png").unlink()
    assert "t1/0" in train.run_expecting_error(*overrides)


@pytest.mark.parametrize("seed", range(5))
def test_split_keeps_shared_images_together(seed, tmp_path):
    for name, content in zip("abcdefgh", "12234567", strict=True):
        (tmp_path / name).write_text(content)
    pairs = [(tmp_path / first, tmp_path / second) for first, second in ("ab", "cd", "ef", "gh")]
    training, test = split_samples(pairs, 0.5, seed)
    assert training
    assert test
    assert (pairs[0] in test) == (pairs[1] in test)
