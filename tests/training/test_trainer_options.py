"""Each argument of Lightning's Trainer is applied or refused, and a stopped run resumes exactly."""

import inspect
import io
import os
from dataclasses import fields
from itertools import count

import pandas as pd
import pytest
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment
from pytorch_lightning.strategies import DDPStrategy
from support.commands import TINY_SCHEDULE
from support.models import MODELS, build_model
from torch import nn

from tempolab.change.data import Pairs
from tempolab.change.network import DRTANet
from tempolab.errors import UserError
from tempolab.progress import enable_progress
from tempolab.records.tracking import Tracker
from tempolab.saliency.data.fading_objects import FadingObjects
from tempolab.saliency.metrics import compute_weighted_loss
from tempolab.saliency.networks.layers import Dense
from tempolab.saliency.networks.network import Network
from tempolab.training.checkpoints import LAST_CHECKPOINT, read_checkpoint, write_checkpoint
from tempolab.training.devices import resolve_devices
from tempolab.training.distributed import detect_cluster_environment
from tempolab.training.history import TrainingHistory
from tempolab.training.interfaces import FitContext, RunSettings
from tempolab.training.methods import Adam
from tempolab.training.options import UNSUPPORTED, TrainerOptions, parse_trainer_options
from tempolab.training.runner import check_run, create_task

BATCHES_PER_EPOCH = 5
ZERO_DURATION = "00:00:00:00"  # stops after one optimizer step
SLURM_ALLOCATION = {"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "job", "SLURM_NTASKS": "4", "SLURM_PROCID": "0"}


def create_data(batch_size=8):
    splits = {"size": [6, 2]}, {"size": [3, 3]}
    return FadingObjects(
        *splits, (6, 10), steps=4, batch_size=batch_size, batches_per_epoch=BATCHES_PER_EPOCH
    )


def create_network(dropout=0.3):
    torch.manual_seed(0)
    return Network([nn.Flatten(2), Dense(60, 12, "tanh")], Dense(12, 60, "sigmoid"), dropout)


@pytest.fixture
def notices():
    """Collects the notices of each `run_fit` call."""
    return []


@pytest.fixture
def run_fit(tmp_path, notices):
    """Fits in a new directory, with `trainer.*` keys as keywords, and returns the checkpoint's path."""
    run_indices = count()

    def fit_network(resume=None, network=None, data=None, linear_decay=False, lr=0.01, **options):
        options = {"max_epochs": 3, "accelerator": "cpu", "precision": 32} | options
        settings = RunSettings(parse_trainer_options(options), resume=resume, is_pretrained=True)
        history = TrainingHistory({}, "run", Tracker(), tmp_path / str(next(run_indices)))
        network = network or create_network()
        task = create_task(data or create_data())
        adam = Adam(lr=lr, linear_decay=linear_decay)
        check_run(network, task, adam, settings)
        adam.fit(network, FitContext(task, settings, history))
        notices.extend(history.notices)
        return history.directory / LAST_CHECKPOINT

    return fit_network


def read_history(path):
    return pd.read_csv(io.StringIO(read_checkpoint(path)["history"])).drop(columns="elapsed_s")


def read_weights(path):
    return {
        name: value for name, value in read_checkpoint(path)["state_dict"].items() if torch.is_tensor(value)
    }


def assert_same_run(actual, expected):
    torch.testing.assert_close(read_weights(actual), read_weights(expected), atol=0, rtol=0)
    pd.testing.assert_frame_equal(read_history(actual), read_history(expected), check_exact=True)
    assert read_checkpoint(actual)["global_step"] == read_checkpoint(expected)["global_step"]


@pytest.mark.parametrize(
    "options",
    [
        {"accumulate_grad_batches": 2, "check_val_every_n_epoch": 2, "num_sanity_val_steps": 2},
        {"precision": "bf16-true", "limit_train_batches": 3},
        {"precision": "64-true", "limit_train_batches": 0.5, "gradient_clip_val": 0.1},
    ],
    ids=str,
)
def test_resume_after_every_step_equals_uninterrupted_run(run_fit, options):
    options = options | {"max_epochs": 2, "linear_decay": True}
    expected = run_fit(**options)
    by_steps = None
    by_time = None
    for step_count in range(1, read_checkpoint(expected)["global_step"] + 1):
        by_steps = run_fit(by_steps, max_steps=step_count, **options)
        by_time = run_fit(by_time, max_time=ZERO_DURATION, **options)
    assert_same_run(by_steps, expected)
    assert_same_run(by_time, expected)


def test_resume_at_max_steps_keeps_the_run(run_fit, notices):
    stopped = run_fit(max_steps=7)
    assert_same_run(run_fit(stopped, max_steps=7), stopped)
    assert "has reached trainer.max_steps=7" in notices[0]


@pytest.mark.parametrize("option", [{"max_steps": 7}, {"max_epochs": 1}, {"limit_train_batches": 3}], ids=str)
def test_resume_refuses_a_passed_limit(run_fit, option):
    with pytest.raises(UserError, match=f"trainer.{next(iter(option))}"):
        run_fit(run_fit(max_steps=8), **option)


def test_resume_without_rank_states_continues_at_the_next_batch(run_fit):
    stopped = run_fit(network=create_network(dropout=0), max_steps=7)
    checkpoint = read_checkpoint(stopped)
    del checkpoint["rank_states"]
    write_checkpoint(stopped, checkpoint)
    actual = run_fit(stopped, create_network(dropout=0))
    expected = run_fit(network=create_network(dropout=0))
    torch.testing.assert_close(read_weights(actual), read_weights(expected), atol=0, rtol=0)


def test_unlimited_epochs_decay_over_max_steps(run_fit):
    options = {"max_epochs": -1, "max_steps": 3 * BATCHES_PER_EPOCH, "linear_decay": True}
    stopped = run_fit(max_time=ZERO_DURATION, min_steps=7, **options)
    assert read_checkpoint(stopped)["global_step"] == 7
    assert_same_run(run_fit(stopped, **options), run_fit(linear_decay=True))


def test_min_epochs_defers_max_time(run_fit):
    assert_same_run(run_fit(max_epochs=-1, max_time={"seconds": 0}, min_epochs=3), run_fit())


@enable_progress()
def test_diagnostic_options_leave_the_run_unchanged(run_fit, notices, capsys):
    expected = run_fit()
    assert "15/15" in capsys.readouterr().err
    actual = run_fit(
        num_sanity_val_steps=2,
        deterministic=True,
        detect_anomaly=True,
        profiler="simple",
        enable_model_summary=True,
        enable_progress_bar=False,
        strategy="ddp",
    )
    output = capsys.readouterr()
    assert_same_run(actual, expected)
    assert "training_step" in (actual.parents[1] / "fit-profile.txt").read_text()
    assert "network.readout" in notices[0]
    assert "15/15" not in output.err
    assert not torch.are_deterministic_algorithms_enabled()


def test_validation_fraction_scores_the_first_sequences(run_fit):
    network = create_network()
    history = read_history(run_fit(network=network, max_epochs=1, limit_val_batches=0.5))
    frames, targets = create_data().get_batch("validate", "out_of_sample", 0)
    expected = compute_weighted_loss(network.eval()(frames[:4]), targets[:4]).item()
    assert history["out_of_sample/loss"].item() == pytest.approx(expected)
    assert "out_of_sample/loss" not in read_history(run_fit(limit_val_batches=0))


def test_validation_interval_leaves_blank_cells(run_fit):
    expected = read_history(run_fit())
    expected.loc[[0, 2], expected.filter(like="out_of_sample").columns] = float("nan")
    path = run_fit(check_val_every_n_epoch=2)
    pd.testing.assert_frame_equal(read_history(path), expected)

    checkpoint = read_checkpoint(path)
    header, *rows = checkpoint["history"].splitlines()
    ragged_lines = [header[: header.index(",out_of_sample")], *(row.rstrip(",") for row in rows)]
    write_checkpoint(path, checkpoint | {"history": "\n".join(ragged_lines) + "\n"})
    pd.testing.assert_frame_equal(read_history(run_fit(path)), expected)


def test_bfloat16_weights_report_the_float32_metrics(run_fit):
    options = {"max_epochs": 1, "lr": 1e-12}
    actual, expected = (
        read_history(
            run_fit(network=create_network(0), data=create_data(301), precision=precision, **options)
        )
        for precision in ("bf16-true", 32)
    )
    pd.testing.assert_frame_equal(actual.filter(like="loss"), expected.filter(like="loss"), rtol=1e-3)
    pd.testing.assert_frame_equal(actual, expected, atol=0.02)


@pytest.mark.parametrize(("precision", "dtype"), [("bf16-true", torch.bfloat16), ("64-true", torch.float64)])
@pytest.mark.parametrize("model", MODELS)
def test_true_precision_trains_every_saliency_model(run_fit, model, precision, dtype):
    network = build_model(model)
    path = run_fit(
        network=network, data=create_data(2), precision=precision, max_epochs=1, limit_train_batches=1
    )
    assert {weight.dtype for weight in read_weights(path).values()} == {dtype}
    assert {weight.dtype for weight in network.parameters()} == {torch.float32}
    assert read_history(path).notna().all(axis=None)


class RandomPairs:
    task_target = Pairs.task_target
    batch_size = 2
    batches_per_epoch = 2

    def get_training_batch(self, index, device):
        generator = torch.Generator().manual_seed(index)
        earlier, later = torch.randint(256, (2, 2, 3, 64, 64), generator=generator, dtype=torch.uint8)
        return earlier, later, earlier[:, 0] > later[:, 0]


def test_dr_tanet_resumes_inside_an_epoch_in_bfloat16(run_fit):
    def fit_one_epoch(resume=None, **options):
        torch.manual_seed(0)
        network = DRTANet(1, encoder_weights="random", freeze_encoders=True)
        return run_fit(
            resume, network, RandomPairs(), lr=1e-3, max_epochs=1, precision="bf16-true", **options
        )

    assert_same_run(fit_one_epoch(fit_one_epoch(max_steps=1)), fit_one_epoch())


def test_every_trainer_argument_is_classified():
    supported = {option.name for option in fields(TrainerOptions) if option.init}
    assert supported | set(UNSUPPORTED) == set(inspect.signature(Trainer).parameters)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("fast_dev_run", True),
        ("overfit_batches", 2),
        ("val_check_interval", 1),
        ("barebones", True),
        ("enable_checkpointing", False),
        ("default_root_dir", "elsewhere"),
        ("precision", "16-true"),
        ("precision", "16-mixed"),
        ("precision", [32]),
        ("strategy", "fsdp"),
        ("profiler", "xla"),
        ("num_nodes", 2),
        ("devices", True),
        ("max_epochs", -1),
        ("max_epochs", 2.5),
        ("max_steps", 0),
        ("max_steps", True),
        ("max_time", 60),
        ("max_time", "1:00"),
        ("max_time", {"years": 1}),
        ("min_epochs", 4),
        ("min_steps", 16),
        ("limit_train_batches", 0.1),
        ("limit_val_batches", 1.5),
        ("limit_val_batches", "half"),
        ("check_val_every_n_epoch", 0),
        ("gradient_clip_val", -1),
        ("gradient_clip_algorithm", "value"),
        ("deterministic", "no"),
        ("detect_anomaly", "off"),
        ("benchmark", True),
        ("sync_batchnorm", True),
    ],
)
def test_invalid_option_is_refused_before_training(run_fit, tmp_path, key, value):
    with pytest.raises(UserError, match=f"trainer.{key}"):
        run_fit(**{key: value})
    assert not list(tmp_path.iterdir())


def test_linear_decay_needs_a_known_length(run_fit):
    with pytest.raises(UserError, match=r"fit\.linear_decay"):
        run_fit(max_epochs=-1, max_time=ZERO_DURATION, linear_decay=True)


def test_neutral_and_null_values_are_accepted():
    values = {"max_epochs": 2, "fast_dev_run": False, "overfit_batches": 0.0, "log_every_n_steps": None}
    assert parse_trainer_options(values) == TrainerOptions(max_epochs=2)


@pytest.mark.parametrize(
    ("accelerator", "devices", "expected_devices", "expected_primary"),
    [
        ("cuda:1", 1, [1], "cuda:1"),
        ("cuda:1", [1], [1], "cuda:1"),
        ("auto", [1], [1], "cuda:1"),
        ("gpu", "2,0", [2, 0], "cuda:2"),
        ("auto", 1, [0], "cuda:0"),
        ("cuda", 2, [0, 1], "cuda:0"),
        ("cuda", -1, [0, 1, 2], "cuda:0"),
        ("cpu", "auto", 1, "cpu"),
        ("cpu", 2, 2, "cpu"),
    ],
)
def test_device_resolution(accelerator, devices, expected_devices, expected_primary):
    selection = resolve_devices(accelerator, devices, {"cuda": 3, "mps": 0})
    assert selection.lightning_devices == expected_devices
    assert selection.primary_device == torch.device(expected_primary)


@pytest.mark.parametrize(
    ("accelerator", "devices"),
    [("cuda:3", 1), ("mps", 1), ("cuda:1", 2), ("cuda:1", [0]), ("cpu", [1]), ("cuda", 4), ("cuda", 0)]
    + [("cuda", indices) for indices in ([3], [1, 1], [], [True], "first")],
)
def test_device_resolution_refuses_invalid_devices(accelerator, devices):
    with pytest.raises(UserError, match=r"trainer\.(accelerator|devices)"):
        resolve_devices(accelerator, devices, {"cuda": 3, "mps": 0})


def test_ranks_come_from_slurm_only_under_srun(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ | SLURM_ALLOCATION)
    assert isinstance(detect_cluster_environment(2), LightningEnvironment)
    os.environ["SLURM_STEP_NUM_TASKS"] = "4"
    with pytest.raises(UserError, match="srun started 4 processes"):
        detect_cluster_environment(2)
    with pytest.raises(UserError, match="--ntasks-per-node"):
        detect_cluster_environment(4)
    os.environ["SLURM_NTASKS_PER_NODE"] = "4"
    assert isinstance(detect_cluster_environment(4), SLURMEnvironment)


def test_command_runs_in_a_slurm_allocation_with_sparse_validation(train, monkeypatch):
    for name, value in SLURM_ALLOCATION.items():
        monkeypatch.setenv(name, value)
    run = train(
        *TINY_SCHEDULE, "model.units=20", "trainer.check_val_every_n_epoch=2", "trainer.precision=bf16-true"
    )
    assert run.read_table("metrics")["out_of_sample/loss"].isna().tolist() == [True, False]
    assert "Metrics against epoch" in (run.directory / "report.html").read_text()


@pytest.mark.skipif(torch.cuda.is_available(), reason="a process that has used CUDA cannot fork")
def test_two_processes_in_a_slurm_allocation_resume_inside_an_epoch(run_fit, monkeypatch):
    # Forked ranks skip the imports that spawned ones repeat. test_sweeps.py covers spawning.
    def create_forking_strategy(start_method, **options):
        assert start_method == "spawn"
        return DDPStrategy(start_method="fork", **options)

    monkeypatch.setattr("tempolab.training.distributed.DDPStrategy", create_forking_strategy)
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": ""}
    for name, value in (SLURM_ALLOCATION | loopback).items():
        monkeypatch.setenv(name, value)

    def fit_one_epoch(resume=None, **options):
        os.environ.pop("MASTER_PORT")  # Lightning sets it to a free port.
        return run_fit(resume, devices=2, max_epochs=1, **options)

    assert_same_run(fit_one_epoch(fit_one_epoch(max_steps=2)), fit_one_epoch())
