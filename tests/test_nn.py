import sys

import numpy as np
import pytest
import torch

from tempolab import nn
from tempolab.errors import UserError
from tempolab.saliency.diagnostics import compute_diagnostics
from tempolab.saliency.loading import load, predict
from tempolab.saliency.networks import architectures, gated, reservoir

CUSTOM_NETWORK_SOURCE = """
from torch import nn

from tempolab.nn import Readout, Reservoir


class EchoStateNetwork(nn.Module):
    def __init__(self, seed=0):
        super().__init__()
        self.reservoir = Reservoir(100, 20, seed=seed)
        self.readout = Readout(20, 100)

    def forward(self, frames):
        return self.readout(self.reservoir(frames.flatten(2))).view_as(frames)
"""


@pytest.mark.parametrize(
    ("layer_type", "time_first_type", "arguments", "shape"),
    [
        (nn.LSTM, gated.LSTM, (4, 5), (3, 6, 4)),
        (nn.GRU, gated.GRU, (4, 5), (3, 6, 4)),
        (nn.ConvLSTM, gated.ConvLSTM, (2, 3, 3), (3, 6, 4, 5, 2)),
        (nn.DelayProducts, reservoir.DelayProducts, (2,), (3, 6, 4)),
    ],
)
def test_batch_first_layer_matches_time_first(layer_type, time_first_type, arguments, shape):
    layer = layer_type(*arguments)
    reference = time_first_type(*arguments)
    reference.load_state_dict(layer.state_dict())
    inputs = torch.rand(shape)
    torch.testing.assert_close(layer(inputs), reference(inputs.transpose(0, 1)).transpose(0, 1))
    with pytest.raises(UserError, match=r"takes inputs of \(batch, step"):
        layer(inputs[0])


def test_reservoir_matches_built_in():
    options = {"seed": 3, "leak": 0.5, "matrix": "es2n", "spectral_radius": 0.8, "sparsity": 0.2}
    options |= {"input_scaling": 2.0, "bias_scaling": 0.3}
    layer = nn.Reservoir(6, 9, **options)
    network = architectures.res((2, 3), 9, **options)
    frames = torch.rand(3, 5, 2, 3, requires_grad=True)
    actual = layer(frames.flatten(2))
    expected = network.compute_states(frames)
    direction = torch.randn(3, 5, 9)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual, frames, direction), torch.autograd.grad(expected, frames, direction)
    )
    assert compute_diagnostics(layer) == compute_diagnostics(network.features[1])


def test_reservoir_default_seed_follows_torch():
    torch.manual_seed(0)
    first = nn.Reservoir(2, 5)
    second = nn.Reservoir(2, 5)
    torch.manual_seed(0)
    assert torch.equal(nn.Reservoir(2, 5).recurrent_weight, first.recurrent_weight)
    assert not torch.equal(second.recurrent_weight, first.recurrent_weight)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"units": 0}, "units"), ({"units": 10_001}, "the limit is"), ({"units": 5, "leak": 2}, "leak")],
)
def test_invalid_reservoir_arguments(options, message):
    with pytest.raises(UserError, match=message):
        nn.Reservoir(2, **options)


def test_custom_network_command_matches_built_in(train, tmp_path, monkeypatch):
    directory = tmp_path / "lab"
    (directory / "model").mkdir(parents=True)
    (directory / "custom_esn.py").write_text(CUSTOM_NETWORK_SOURCE)
    (directory / "model" / "esn.yaml").write_text("_target_: custom_esn.EchoStateNetwork\nseed: ${seed}\n")
    monkeypatch.setattr(sys, "path", list(sys.path))
    overrides = ("fit=closed_form", "fit.sequences=64", "data.batch_size=16", "data.test_batches=1")
    overrides += ("diagnostics=true", "export_states=true")
    actual = train("--config-dir", directory, "model=esn", *overrides)
    expected = train("model=res", "model.units=20", *overrides)

    assert actual.result["reservoirs"] == expected.result["reservoirs"]
    assert actual.result["parameters"] == expected.result["parameters"]
    for split, scores in expected.result["scores"].items():
        assert actual.result["scores"][split]["loss"] == pytest.approx(scores["loss"], rel=1e-4)
    with (
        np.load(actual.directory / "states_in_sample.npz") as actual_export,
        np.load(expected.directory / "states_in_sample.npz") as expected_export,
    ):
        np.testing.assert_allclose(actual_export["states"], expected_export["states"], atol=1e-5)
        frames = actual_export["frames"]
    network = load(actual.checkpoint, network=sys.modules["custom_esn"].EchoStateNetwork())
    expected_masks = predict(load(expected.checkpoint), frames)
    np.testing.assert_allclose(predict(network, frames), expected_masks, atol=1e-3)
