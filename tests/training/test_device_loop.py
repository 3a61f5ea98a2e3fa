"""The device loop, run eagerly on a CPU."""

import os
import signal

import numpy as np
import pandas as pd
import pytest
import torch
from support.commands import TINY_SCHEDULE
from support.fits import assert_equal_fits, create_fit
from torch import nn

from tempolab.errors import UserError
from tempolab.saliency.data import FadingObjects
from tempolab.saliency.data.stimuli import Split, Stimuli
from tempolab.saliency.objective import DeviceStimuli
from tempolab.training.checkpoints import LAST_CHECKPOINT, read_checkpoint
from tempolab.training.device_loop import run_fits
from tempolab.training.history import TrainingHistory


class CustomLayer(nn.Linear):
    pass


def replay_host_batches(monkeypatch, fit, first_index=0):
    """Gives the device loop the batches that Lightning's loop draws."""
    batches = map(fit.context.task.data.get_training_batch, range(first_index, 100))
    monkeypatch.setattr(DeviceStimuli, "draw_batch", lambda *_: next(batches))
    return fit


def assert_close_fits(actual, expected):
    torch.testing.assert_close(actual.weights, expected.weights, atol=1e-6, rtol=0)
    pd.testing.assert_frame_equal(actual.metrics, expected.metrics, atol=1e-5)


@pytest.mark.parametrize("frame_size", [(6, 10), (17, 18)])
@pytest.mark.parametrize("new_background", [True, False])
def test_device_batches_have_the_host_distribution(frame_size, new_background):
    stimuli = Stimuli(Split(new_background=new_background), frame_size, steps=3, sensor_noise=0.1)
    torch.manual_seed(0)
    actual = DeviceStimuli(stimuli, torch.device("cpu")).draw_batch(4000)
    expected = stimuli.generate_batch(4000, [0])

    def compute_moments(frames, targets):
        features = [frames, targets, frames * targets, frames**2, frames * frames.roll(1, 3)]
        features += [frames * frames.roll(1, 2), frames * frames.roll(1, 1)]
        return torch.stack([feature.mean((0, 2, 3)) for feature in features])

    torch.testing.assert_close(compute_moments(*actual), compute_moments(*expected), atol=2e-3, rtol=0)
    torch.testing.assert_close(actual[1].mean(0), expected[1].mean(0), atol=0.04, rtol=0)


@pytest.mark.parametrize(
    "trainer",
    [
        {"gradient_clip_val": 0.01, "check_val_every_n_epoch": 2, "limit_val_batches": 0.5},
        {"gradient_clip_val": 1e-3, "gradient_clip_algorithm": "value", "limit_val_batches": 0},
        {"max_epochs": -1, "max_steps": 6},
    ],
)
def test_device_loop_matches_lightning_on_the_same_batches(monkeypatch, trainer):
    expected = create_fit(batches="host", dropout=0, **trainer).run()
    actual = replay_host_batches(monkeypatch, create_fit(dropout=0, **trainer)).run()
    assert_close_fits(actual, expected)


@pytest.mark.parametrize("step_count", [3, 4])
@pytest.mark.parametrize(("first", "second"), [("host", "device"), ("device", "host")])
def test_each_loop_resumes_the_other_loops_checkpoint(monkeypatch, tmp_path, first, second, step_count):
    stopped = create_fit(batches=first, dropout=0, directory=tmp_path, max_steps=step_count)
    replay_host_batches(monkeypatch, stopped).run()
    resumed = create_fit(batches=second, dropout=0, resume=tmp_path / LAST_CHECKPOINT)
    replay_host_batches(monkeypatch, resumed, step_count).run()
    assert_close_fits(resumed, create_fit(batches="host", dropout=0).run())


@pytest.mark.parametrize(
    ("limits", "step_count"),
    [
        ({"max_steps": 4}, 4),
        ({"max_steps": 9}, 9),
        ({"max_time": {"seconds": 0}}, 1),
        ({"max_time": {"seconds": 0}, "min_steps": 5}, 5),
        ({"max_time": {"seconds": 0}, "min_epochs": 2}, 6),
    ],
)
def test_resume_equals_uninterrupted_fit(tmp_path, limits, step_count):
    create_fit(directory=tmp_path, **limits).run()
    assert read_checkpoint(tmp_path / LAST_CHECKPOINT)["global_step"] == step_count
    assert_equal_fits(create_fit(resume=tmp_path / LAST_CHECKPOINT).run(), create_fit().run())


@pytest.mark.parametrize(
    ("stop_signal", "exception"), [(signal.SIGTERM, SystemExit), (signal.SIGINT, KeyboardInterrupt)]
)
def test_signal_saves_the_last_recorded_epoch(monkeypatch, tmp_path, stop_signal, exception):
    fit = create_fit(directory=tmp_path, max_epochs=6)

    def send_signal(row):
        if row["epoch"] == 4:
            os.kill(os.getpid(), stop_signal)

    monkeypatch.setattr(fit.context.history.tracker, "log_metrics", send_signal)
    interrupt_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    termination_handler = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        with pytest.raises(exception):
            fit.run()
    finally:
        signal.signal(signal.SIGINT, interrupt_handler)
        signal.signal(signal.SIGTERM, termination_handler)
    assert pd.read_csv(tmp_path / "metrics.csv")["epoch"].tolist() == [1, 2, 3]
    resumed = create_fit(resume=tmp_path / LAST_CHECKPOINT, max_epochs=6).run()
    assert_equal_fits(resumed, create_fit(max_epochs=6).run())


def test_checkpoints_within_the_interval_are_skipped(monkeypatch):
    saved_steps = []
    monkeypatch.setattr("tempolab.training.checkpoint_writer.CHECKPOINT_INTERVAL_S", 1e6)
    monkeypatch.setattr(
        TrainingHistory,
        "save_checkpoint",
        lambda _, checkpoint: saved_steps.append(checkpoint["global_step"]),
    )
    create_fit(max_epochs=5).run()
    assert saved_steps == [3, 15]


def test_side_by_side_fits_equal_single_fits_despite_a_diverging_one():
    options = [{"seed": 0}, {"seed": 1, "max_epochs": 2}, {"seed": 2, "lr": 1e30}]
    fits = [create_fit(**keys) for keys in options]
    (error,) = run_fits([fit.create_device_fit() for fit in fits])
    assert "diverged" in str(error)
    for fit, keys in zip(fits[:2], options, strict=False):
        assert_equal_fits(fit, create_fit(**keys).run())


def test_no_two_steps_draw_the_same_batch(monkeypatch):
    sums = []
    draw_batch = DeviceStimuli.draw_batch

    def record_batch(stimuli, size):
        batch = draw_batch(stimuli, size)
        sums.append(batch[0].sum().item())
        return batch

    monkeypatch.setattr(DeviceStimuli, "draw_batch", record_batch)
    create_fit(seed=0).run()
    create_fit(seed=1).run()
    assert len(np.unique(sums)) == 18


def test_auto_uses_host_batches_on_a_cpu():
    assert_equal_fits(create_fit(batches="auto").run(), create_fit(batches="host").run())


def test_unsupported_settings_are_refused(monkeypatch):
    with pytest.raises(UserError, match=r"does not support trainer\.accumulate_grad_batches"):
        create_fit(accumulate_grad_batches=2)
    with pytest.raises(UserError, match="does not support a custom layer"):
        create_fit(CustomLayer(10, 10))
    with pytest.raises(UserError, match=r"fit\.batches"):
        create_fit(batches="gpu")
    monkeypatch.setattr("support.fits.FadingObjects", type("CustomData", (FadingObjects,), {}))
    with pytest.raises(UserError, match="does not support this data"):
        create_fit()


def test_sweep_fits_side_by_side_and_writes_ordinary_runs(train, monkeypatch):
    group_sizes = []

    def record_group(fits):
        group_sizes.append(len(fits))
        return run_fits(fits)

    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # keeps the sweep in this process
    monkeypatch.setattr("tempolab.apps.side_by_side.run_fits", record_group)
    job = (*TINY_SCHEDULE, "model.units=12", "fit.batches=device")
    sweep = train("-m", "seed=0,1", *job)
    single = train("seed=1", *job)
    assert group_sizes == [2]
    assert sweep.results[1]["scores"] == single.result["scores"]
    assert {path.name for path in (sweep.directory / "1").iterdir()} == {
        path.name for path in single.directory.iterdir()
    }
