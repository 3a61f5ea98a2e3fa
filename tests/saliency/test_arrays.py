import numpy as np
import pytest

from tempolab.errors import UserError
from tempolab.saliency.data.arrays import Arrays

STEP_COUNT = 5


def make_windows(window_count, stride=1, seed=0):
    clip = np.random.default_rng(seed).integers(
        256, size=(window_count * stride + STEP_COUNT, 4, 4), dtype="u1"
    )
    return np.stack([clip[start : start + STEP_COUNT] for start in range(0, window_count * stride, stride)])


def save_sequences(path, frames, **arrays):
    np.savez(path, **{"frames": frames, "masks": frames > 128, **arrays})
    return path


def collect_frames(batches):
    return {frame.numpy().tobytes() for frames, _ in batches for frame in frames.flatten(0, 1)}


def find_leaked_frames(data, split="in_sample"):
    return collect_frames(data.iterate_training_batches(10_000)) & collect_frames(
        data.iterate_test_batches(split)
    )


@pytest.mark.parametrize("shared_frame", ["none", "black", "fixation", "blank mask"])
def test_independent_sequences_use_seeded_permutation(tmp_path, shared_frame):
    frames = make_windows(50, STEP_COUNT)
    if shared_frame == "black":
        frames[::3, 2] = 0
    elif shared_frame == "fixation":
        frames[:, 0] = 255 * np.eye(4)
    elif shared_frame == "blank mask":
        frames[5:, 0] = 100 * np.eye(4)
    data = Arrays(save_sequences(tmp_path / "a.npz", frames), seed=3)
    expected = np.random.default_rng(3).permutation(50)
    np.testing.assert_array_equal(data.test_indices["in_sample"], expected[:10])
    np.testing.assert_array_equal(data.training_indices, expected[10:])


@pytest.mark.parametrize(("stride", "dropped_count"), [(1, 4), (2, 2), (4, 1)])
def test_shuffled_windows_split_by_time(tmp_path, stride, dropped_count):
    start_indices = np.random.default_rng(1).permutation(50)
    data = Arrays(save_sequences(tmp_path / "a.npz", make_windows(50, stride)[start_indices]))
    assert not find_leaked_frames(data)
    assert sorted(start_indices[data.test_indices["in_sample"]]) == list(range(40, 50))
    assert sorted(start_indices[data.training_indices]) == list(range(40 - dropped_count))
    assert data.split_summary.dropped_count == dropped_count


@pytest.mark.parametrize(
    ("window_counts", "method"),
    [([6] * 10, "by_source"), ([30, 30], "by_time"), ([60, 1], "by_time"), ([2, 2], "by_source")],
)
def test_multi_clip_split_has_no_leakage(tmp_path, window_counts, method):
    frames = np.concatenate([make_windows(count, seed=seed) for seed, count in enumerate(window_counts)])
    data = Arrays(save_sequences(tmp_path / "a.npz", frames))
    assert not find_leaked_frames(data)
    assert data.split_summary.method == method
    assert data.split_summary.test_count >= 0.19 * len(frames)


@pytest.mark.parametrize("group_count", [2, 10])
def test_split_by_group(tmp_path, group_count):
    groups = np.array([f"clip {index % group_count}" for index in range(40)])
    data = Arrays(save_sequences(tmp_path / "a.npz", make_windows(40, STEP_COUNT), groups=groups))
    assert not set(groups[data.training_indices]) & set(groups[data.test_indices["in_sample"]])
    assert data.split_summary.test_count == {2: 20, 10: 8}[group_count]


def test_shared_frames_across_groups_do_not_leak(tmp_path):
    data = Arrays(save_sequences(tmp_path / "a.npz", make_windows(40), groups=np.arange(40)))
    assert not find_leaked_frames(data)


def test_invalid_file_errors(tmp_path):
    with pytest.raises(UserError, match="one label per sequence"):
        Arrays(save_sequences(tmp_path / "a.npz", make_windows(9), groups=[1, 2]))
    with pytest.raises(UserError, match="none is left for training"):
        Arrays(save_sequences(tmp_path / "a.npz", make_windows(3)))
    with pytest.raises(UserError, match="none is left for training"):
        Arrays(save_sequences(tmp_path / "a.npz", make_windows(1).repeat(9, axis=0)))


def test_overlapping_out_of_sample_sequences_dropped(tmp_path):
    frames = make_windows(70)
    in_sample = save_sequences(tmp_path / "a.npz", frames[:50])
    as_floats = frames[30:].astype(np.float32) / 255
    data = Arrays(in_sample, save_sequences(tmp_path / "b.npz", as_floats, masks=as_floats > 0.5))
    assert not find_leaked_frames(data, "out_of_sample")
    assert data.split_summary.out_of_sample_dropped_count == 10
    with pytest.raises(UserError, match=r"data\.out_of_sample: every sequence"):
        Arrays(in_sample, save_sequences(tmp_path / "b.npz", frames[:20]))


def test_split_summary_in_result_and_report(train, tmp_path):
    path = save_sequences(tmp_path / "a.npz", make_windows(50))
    run = train("data=arrays", f"data.in_sample={path}", "model=res", "model.units=8", "fit=closed_form")
    assert run.result["split"]["training_count"] == 36
    assert "36 for training, and 10 held out from the end" in (run.directory / "report.html").read_text()
    assert "Closed form: solving" in run.output
