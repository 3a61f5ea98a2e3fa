"""The runner computes in memory, saves on request, and accepts a third party's fit method."""

import json
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch
from support.commands import PROJECT_ROOT
from torch import nn

from tempolab.change.result import ChangeResult
from tempolab.saliency.data import FadingObjects
from tempolab.saliency.fit.methods import ClosedForm
from tempolab.saliency.networks.architectures import res
from tempolab.saliency.result import SaliencyResult
from tempolab.training import hardware
from tempolab.training.checkpoints import LAST_CHECKPOINT, read_checkpoint
from tempolab.training.interfaces import EvaluationOptions, FitSummary, RunSettings, RunSinks
from tempolab.training.methods import Adam, NoFit
from tempolab.training.options import TrainerOptions
from tempolab.training.runner import check_run, create_task, run_training, save_run

IMPORT_SCRIPT = """
import sys
from tempolab.saliency.data import FadingObjects
from tempolab.saliency.fit.methods import ClosedForm
from tempolab.saliency.networks.architectures import res
from tempolab.training.interfaces import RunSettings
from tempolab.training.methods import NoFit
from tempolab.training.options import TrainerOptions
from tempolab.training.runner import create_task, run_training

task = create_task(FadingObjects({"size": [6, 2]}, batch_size=4, test_batches=1))
for method in (ClosedForm(sequences=8), NoFit()):
    run_training(res((10, 10), units=12), task, method, RunSettings(TrainerOptions(max_epochs=1)))
print(*sys.modules)
"""


def train_network(method, *, sinks=None, options=None, resume=None, step_count=4, max_epochs=2, **trainer):
    torch.manual_seed(0)
    network = res((6, 10), units=12)
    data = FadingObjects(
        {"size": [6, 2]},
        {"size": [3, 3]},
        (6, 10),
        step_count,
        batch_size=4,
        batches_per_epoch=2,
        test_batches=1,
    )
    task = create_task(data, options)
    trainer = TrainerOptions(accelerator="cpu", precision=32, max_epochs=max_epochs, **trainer)
    settings = RunSettings(trainer, resume=resume)
    check_run(network, task, method, settings)
    return run_training(network, task, method, settings, sinks)


def list_files(directory):
    return {path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("method", [Adam(), ClosedForm(sequences=8), NoFit()], ids=repr)
def test_saved_in_memory_run_equals_run_with_sinks(method, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    options = EvaluationOptions(export_states=True)
    actual = train_network(method, options=options)
    assert not list(tmp_path.iterdir())
    assert capsys.readouterr() == ("", "")

    save_run(actual, tmp_path / "actual")
    expected = train_network(method, options=options, sinks=RunSinks(tmp_path / "expected"))
    save_run(expected, tmp_path / "expected")
    assert actual.result.scores == expected.result.scores
    expected_files = {
        "checkpoints/last.ckpt",
        "metrics.csv",
        "states_in_sample.npz",
        "states_out_of_sample.npz",
    }
    assert list_files(tmp_path / "actual") == expected_files
    assert list_files(tmp_path / "expected") == expected_files
    actual_checkpoint = read_checkpoint(tmp_path / "actual" / LAST_CHECKPOINT)
    assert actual_checkpoint.keys() == read_checkpoint(tmp_path / "expected" / LAST_CHECKPOINT).keys()
    assert torch.equal(
        actual_checkpoint["state_dict"]["network.readout.weight"], expected.network.readout.weight
    )
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "actual/metrics.csv"), actual.history)
    with np.load(tmp_path / "actual/states_in_sample.npz") as arrays:
        assert arrays["states"].shape == (4, 4, 12)


def test_in_memory_checkpoint_is_resumable(tmp_path):
    save_run(train_network(Adam(), max_steps=3, profiler="simple"), tmp_path)
    assert "training_step" in (tmp_path / "fit-profile.txt").read_text()
    resumed = train_network(Adam(), resume=tmp_path / LAST_CHECKPOINT)
    assert resumed.result.scores == train_network(Adam()).result.scores


def test_two_step_sequences_have_one_iou():
    run = train_network(Adam(), step_count=2, max_epochs=1)
    assert len(run.result.scores["in_sample"].iou) == 1


@dataclass
class ConstantReadout:
    bias: float
    used_keys = ()

    def check_network(self, network, task, settings):
        pass

    def fit(self, network, context):
        nn.init.zeros_(network.readout.weight)
        nn.init.constant_(network.readout.bias, self.bias)
        return FitSummary(example_count=1)


def test_third_party_fit_method():
    run = train_network(ConstantReadout(bias=20))
    assert run.result.scores["in_sample"].recall == 1
    assert run.result.fit_s > 0
    assert run.history["epoch"].tolist() == [0]


def test_fit_without_gradients_imports_no_lightning_or_reports():
    process = subprocess.run(
        [sys.executable, "-c", IMPORT_SCRIPT], capture_output=True, text=True, check=True
    )
    modules = set(process.stdout.split())
    assert "tempolab.saliency.task" in modules
    assert not modules & {"pytorch_lightning", "torchmetrics", "matplotlib", "tempolab.reports"}


def test_result_round_trips_through_json():
    result = train_network(NoFit(), options=EvaluationOptions(shifts=True, diagnostics=True)).result
    assert result.shifts
    assert result.reservoirs
    assert SaliencyResult.from_dict(json.loads(json.dumps(result.to_dict(), sort_keys=True))) == result


def test_format1_results_round_trip():
    stored_results = [
        json.loads(path.read_text()) for path in PROJECT_ROOT.glob("tests/fixtures/format1/**/result.json")
    ]
    training_results = [stored for stored in stored_results if "model" in stored["config"]]
    assert training_results
    for stored in training_results:
        result_type = ChangeResult if "held_out" in stored else SaliencyResult
        expected = {
            key: value for key, value in stored.items() if key not in ("format", "config", "environment")
        }
        assert result_type.from_dict(stored).to_dict() == expected


@pytest.mark.skipif(not hardware.CPU_INFO_PATH.exists(), reason="needs /proc/cpuinfo")
def test_cpu_precision_is_equal_without_torch_capabilities(monkeypatch):
    expected = hardware.select_precision(torch.device("cpu"))
    monkeypatch.delattr(torch.cpu, "get_capabilities", raising=False)
    assert hardware.select_precision(torch.device("cpu")) == expected
