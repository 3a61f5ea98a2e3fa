"""train.py from end to end."""

import shutil

import numpy as np
import pytest
import torch
from support.commands import TINY_SCHEDULE, App

from tempolab.errors import UserError
from tempolab.saliency.data.stimuli import Split, Stimuli
from tempolab.saliency.loading import load, predict
from tempolab.training.checkpoints import read_checkpoint

# The Python examples of the first release's docs/saliency.md, verbatim.
RELEASED_NETWORK_EXAMPLE = """\
# lab/dimmer.py
from torch import nn


class Dimmer(nn.Module):
    def __init__(self):
        super().__init__()
        self.line = nn.Linear(1, 1)

    def forward(self, frames):
        return self.line(frames[..., None])[..., 0].sigmoid()
"""
RELEASED_LOADING_EXAMPLE = """\
import numpy as np

from tempolab.saliency.loading import load, predict

network = load("outputs/demo/saliency/checkpoints/last.ckpt")
masks = predict(network, np.random.rand(4, 10, 10, 10)) > 0.5
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    overrides = ("model=deep_res2", "data=line", "shifts=true", "diagnostics=true", "export_states=true")
    return App("train", tmp_path_factory.mktemp("trained"))(*overrides, *TINY_SCHEDULE, "model.units=[30,20]")


def test_run_outputs(trained):
    result = trained.result
    history = trained.read_table("metrics")
    assert result["format"] == 1
    assert result["parameters"]["trainable"] == 30 * 20 + 21 * 100
    assert len(result["scores"]["out_of_sample"]["iou"]) == 9
    assert result["timing"]["fit_s"] > 0
    assert history["epoch"].tolist() == [1, 2]
    assert history["in_sample/loss"].is_monotonic_decreasing
    shift_kinds = {row["kind"] for row in result["shifts"]}
    assert shift_kinds == {"size", "orientation", "shape", "smoothing", "sensor noise"}
    assert len(result["reservoirs"]) == 2
    assert np.load(trained.directory / "states_in_sample.npz")["states"].shape == (16, 10, 20)
    assert (trained.directory / "figures/learning.pdf").exists()
    assert "report.html" in trained.output


def test_checkpoint_reproduces_scores(trained, train):
    rescored = train("fit=none", f"weights={trained.checkpoint}", "data=line", *TINY_SCHEDULE)
    assert rescored.result["scores"] == trained.result["scores"]
    exported = np.load(trained.directory / "states_in_sample.npz")
    masks = exported["masks"]
    squared_errors = (predict(load(trained.checkpoint), exported["frames"]) - masks) ** 2
    loss = (np.where(masks, 1 / masks.mean(), 1) * squared_errors).mean()
    assert loss == pytest.approx(trained.result["scores"]["in_sample"]["loss"], rel=1e-4)


def test_resume_uses_stored_config(trained, train):
    resume = f"resume={trained.checkpoint}"
    history = train(resume, "trainer.max_epochs=3", "shifts=false", "diagnostics=false").read_table("metrics")
    assert len(history) == 3
    assert history[:2].equals(trained.read_table("metrics"))
    assert "weights=" in train.run_expecting_error(resume, "fit.lr=0.1")


def test_closed_form_loss_and_checkpoint(train):
    run = train("model=res", "data=box", "fit=closed_form", "data.test_batches=2")
    assert run.result["scores"]["in_sample"]["loss"] < 0.125
    assert load(run.checkpoint).readout.activation == "clip"


def test_robust_exceeds_baseline_out_of_sample(train):
    result = train("model=robust", "data=line", "trainer.max_epochs=5", "data.test_batches=1").result
    baseline_iou = result["references"]["pixel_mean"]["out_of_sample"]["mean_iou"]
    assert result["scores"]["out_of_sample"]["mean_iou"] > baseline_iou


def test_observer_with_disabled_split(train):
    scores = train("model=observer", "data.out_of_sample=null", *TINY_SCHEDULE).result["scores"]
    assert list(scores) == ["in_sample"]
    assert scores["in_sample"]["iou"] == [1] * 9


def test_released_network_example_on_arrays(train, tmp_path):
    (tmp_path / "lab/model").mkdir(parents=True)
    (tmp_path / "lab/dimmer.py").write_text(RELEASED_NETWORK_EXAMPLE)
    (tmp_path / "lab/model/dimmer.yaml").write_text("_target_: dimmer.Dimmer")
    frames, masks = Stimuli(Split(), (7, 9), 4).generate_batch(40, [0])
    np.savez(tmp_path / "séquences, 1.npz", frames=(255 * frames).byte(), masks=masks.bool())
    arguments = ("--config-dir", tmp_path / "lab", "model=dimmer", "data=arrays", "trainer.max_epochs=2")
    run = train(*arguments, f"data.in_sample={tmp_path}/séquences, 1.npz")
    assert run.result["parameters"]["trainable"] == 2
    assert len(run.result["scores"]["in_sample"]["iou"]) == 3
    assert "--config-dir" in train.run_expecting_error(f"resume={run.checkpoint}")
    namespace = {}
    exec(RELEASED_NETWORK_EXAMPLE, namespace)
    network = load(run.checkpoint, network=namespace["Dimmer"]())
    assert network.line.weight == read_checkpoint(run.checkpoint)["state_dict"]["network.line.weight"]


def test_released_loading_example(trained, tmp_path, monkeypatch):
    shutil.copytree(trained.directory / "checkpoints", tmp_path / "outputs/demo/saliency/checkpoints")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec(RELEASED_LOADING_EXAMPLE, namespace)
    assert namespace["masks"].shape == (4, 10, 10, 10)
    assert namespace["masks"].dtype == bool


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("modle=res", "Did you mean 'model'"),
        ("+modle=res", "Did you mean 'model'"),
        ("model=resnet", "deep_res2"),
        ("data.stepz=3", "data.steps"),
        ("fit.lrr=3", "Did you mean 'fit.lr'"),
        ("trainer.max_epoch=3", "max_epochs"),
        ("data.in_sample.size=[12,2]", "larger than data.frame_size"),
        ("data.in_sample.shape=disc", "rectangle, triangle"),
        ("data.frame_size=[5000,5000]", "at most"),
        ("model.matrix=star", "small_world"),
        ("model.units=0", "at least 1"),
        ("model=rnn fit=closed_form", "only its readout"),
        ("weights=epoch=3.ckpt", "no checkpoint at epoch=3.ckpt"),
        ("data=arrays", "data.in_sample=FILE.npz"),
        ("trainer.accelerator=tpu", "Choose from: auto"),
        ("seed=-1", "at least 0"),
    ],
)
def test_invalid_argument_message(train, arguments, expected):
    message = train.run_expecting_error(*arguments.split())
    assert expected in message
    assert len(message.splitlines()) == 1


def test_diverging_loss_stops_run(train):
    overrides = ("model=cnn", "model.filters=[4,4]", "model.kernels=[3,3]", "fit.lr=1e30")
    assert "diverged" in train.run_expecting_error(*TINY_SCHEDULE, *overrides)


def test_read_checkpoint_executes_no_code(tmp_path):
    marker_path = tmp_path / "executed"

    class FileCreator:
        def __reduce__(self):
            return open, (str(marker_path), "w")

    torch.save({"format": 1, "state_dict": FileCreator()}, tmp_path / "object.ckpt")
    with pytest.raises(UserError, match="damaged"):
        read_checkpoint(tmp_path / "object.ckpt")
    assert not marker_path.exists()


def test_newer_checkpoint_format_is_refused(tmp_path):
    torch.save({"format": 99}, tmp_path / "newer.ckpt")
    with pytest.raises(UserError, match="Upgrade"):
        read_checkpoint(tmp_path / "newer.ckpt")
