"""`tempolab.train_model`, the example notebook, and a fit method from outside the package."""

import json
import os
import subprocess
import sys

import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from nbclient import NotebookClient
from support.commands import PROJECT_ROOT, App, disable_rendering
from torch import nn

import tempolab
from tempolab.apps.api import compose_config
from tempolab.apps.train import KEYS
from tempolab.errors import UserError
from tempolab.saliency.loading import load

TINY_DATA = {"data.batch_size": 16, "data.batches_per_epoch": 2, "data.test_batches": 1, "data.steps": 4}
ADAM = TINY_DATA | {"trainer.max_epochs": 2, "model.units": 10, "model.dropout": 0.2, "export_states": True}
CLOSED_FORM = TINY_DATA | {"fit": "closed_form", "fit.sequences": 64}
EXTENSION_DIRECTORY = PROJECT_ROOT / "examples/extensions"


class PixelwiseNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(1, 1)

    def forward(self, frames):
        return self.linear(frames[..., None])[..., 0].sigmoid()


def format_arguments(overrides):
    return [f"{key}={value}" for key, value in overrides.items()]


def list_files(directory):
    return {path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def skip_rasterization(monkeypatch):
    disable_rendering(monkeypatch)


@pytest.fixture(scope="module")
def command_run(tmp_path_factory):
    return App("train", tmp_path_factory.mktemp("command"))("data=line", *format_arguments(ADAM))


@pytest.fixture(scope="module")
def api_run():
    return tempolab.train_model(model="res", data="line", overrides=ADAM)


def test_api_matches_command(api_run, command_run):
    assert api_run.scores == command_run.result["scores"]
    expected_history = command_run.read_table("metrics").drop(columns="elapsed_s")
    pd.testing.assert_frame_equal(api_run.history.drop(columns="elapsed_s"), expected_history)
    expected_parameters = load(command_run.checkpoint).parameters()
    for actual, expected in zip(api_run.network.parameters(), expected_parameters, strict=True):
        assert torch.equal(actual, expected)
    assert f"{api_run.scores['in_sample']['mean_iou']:.3f}" in api_run._repr_html_()


def test_save_writes_command_outputs(api_run, command_run, tmp_path):
    assert api_run.save(tmp_path / "out") == tmp_path / "out/report.html"
    assert list_files(tmp_path / "out") == list_files(command_run.directory) - {".hydra/hydra.yaml"}
    saved = json.loads((tmp_path / "out/result.json").read_text())
    assert saved | {"timing": None} == command_run.result | {"timing": None}
    overrides = {"resume": tmp_path / "out/checkpoints/last.ckpt", "trainer.max_epochs": 3}
    resumed = tempolab.train_model(overrides=overrides)
    assert resumed.history["epoch"].tolist() == [1, 2, 3]
    resumed.save(tmp_path / "out")
    (archived_path,) = tmp_path.glob("out/previous/*/result.json")
    assert json.loads(archived_path.read_text()) == saved


def test_save_preserves_user_file(api_run, tmp_path):
    (tmp_path / "metrics.csv").write_text("user data")
    with pytest.raises(UserError, match="would overwrite"):
        api_run.save(tmp_path)
    assert (tmp_path / "metrics.csv").read_text() == "user data"


def test_api_has_no_side_effects(api_run, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TEMPOLAB_CONF", raising=False)
    environment = dict(os.environ)
    rng_state = torch.get_rng_state()
    tempolab.train_model(overrides=ADAM)
    assert not list(tmp_path.iterdir())
    assert tuple(capfd.readouterr()) == ("", "")
    assert dict(os.environ) == environment
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert not GlobalHydra.instance().is_initialized()


def test_progress_prints_scores(capsys):
    run = tempolab.train_model("pixel_mean", overrides=TINY_DATA, progress=True)
    assert f"{run.scores['in_sample']['mean_iou']:.3f}" in capsys.readouterr().out


def test_composition_inside_another_hydra_application(tmp_path):
    (tmp_path / "caller.yaml").write_text("value: 1")
    overrides = {"data": {"frame_size": np.array([8, 9])}, "weights": tmp_path / "it's, [1].ckpt"}
    with initialize_config_dir(str(tmp_path), version_base=None):
        values = compose_config("train", KEYS, overrides).values
        assert compose("caller").value == 1
    assert values["model"]["frame_size"] == [8, 9]
    assert values["weights"] == str(overrides["weights"])


def test_module_is_trained_saved_and_resumed(tmp_path):
    network = PixelwiseNetwork()
    initial_weight = network.linear.weight.item()
    run = tempolab.train_model(network, overrides=TINY_DATA | {"trainer.max_epochs": 1})
    assert run.network is network
    assert network.linear.weight.item() != initial_weight
    assert run.config["names"]["model"] == "PixelwiseNetwork"
    run.save(tmp_path)
    checkpoint_path = tmp_path / "checkpoints/last.ckpt"
    assert load(checkpoint_path, PixelwiseNetwork()).linear.weight == network.linear.weight
    overrides = {"resume": checkpoint_path, "trainer.max_epochs": 2}
    assert len(tempolab.train_model(PixelwiseNetwork(), overrides=overrides).history) == 2


def test_frame_size_is_read_from_arrays(tmp_path):
    frames = np.random.default_rng(0).random((20, 3, 4, 5), dtype=np.float32)
    np.savez(tmp_path / "sequences.npz", frames=frames, masks=frames > 0.5)
    overrides = {"data.in_sample": tmp_path / "sequences.npz", "fit": "none", "model.units": 5}
    assert tempolab.train_model("res", "arrays", overrides).config["model"]["frame_size"] == [4, 5]


@pytest.mark.parametrize(
    ("model", "overrides", "expected"),
    [
        ("res", {"model": "rnn"}, "both as an argument and in overrides"),
        ("res", {"hydra.run.dir": "out"}, "hydra.run.dir has no effect"),
        ("res", {"experiment": "vang2024"}, "is a sweep"),
        ("res", {"data.stepz": 3}, "Did you mean 'data.steps'"),
        ("res", {"seed": object()}, "seed must be a number"),
        ("res", CLOSED_FORM | {"fit.lr": 0.1}, "fit.lr=0.1 has no effect"),
        (PixelwiseNetwork(), {"model.units": 3}, "model.units has no effect"),
        (PixelwiseNetwork, {}, "nn.Module instance"),
    ],
)
def test_invalid_argument_is_refused(model, overrides, expected):
    with pytest.raises(UserError, match=expected):
        tempolab.train_model(model, overrides=overrides)


def test_external_fit_method(train):
    overrides = TINY_DATA | {"model.units": 10, "fit": "lbfgs", "fit.iterations": 10, "fit.sequences": 64}
    run = train("--config-dir", EXTENSION_DIRECTORY, *format_arguments(overrides))
    untrained = tempolab.train_model(overrides=TINY_DATA | {"model.units": 10, "fit": "none"})
    assert run.result["config"]["fit"]["_target_"] == "lbfgs_fit.LBFGS"
    assert run.result["scores"]["in_sample"]["loss"] != untrained.scores["in_sample"]["loss"]
    api_run = tempolab.train_model(overrides=overrides, config_dir=EXTENSION_DIRECTORY)
    assert api_run.scores == run.result["scores"]
    arguments = ("--config-dir", EXTENSION_DIRECTORY, "fit=lbfgs", "trainer.gradient_clip_val=1")
    assert "fit=lbfgs does not use it" in train.run_expecting_error(*arguments)


def test_package_import_is_lazy():
    script = "import sys, tempolab; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "hydra", "pandas", "numpy"} & set(modules)


def test_example_notebook(tmp_path):
    notebook = nbformat.read(PROJECT_ROOT / "examples/saliency.ipynb", as_version=4)
    code_cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in code_cells)
    NotebookClient(notebook, timeout=300).execute(cwd=str(tmp_path))
    assert "<table" in code_cells[0].outputs[-1]["data"]["text/html"]
    assert (tmp_path / "outputs/notebook/res/report.html").exists()
