import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from torch import nn

from tempolab.errors import UserError
from tempolab.nn import LSTM, Readout, Reservoir
from tempolab.saliency.data.stimuli import Split, Stimuli
from tempolab.saliency.fit import closed_form
from tempolab.saliency.networks.architectures import conv_res, res
from tempolab.saliency.networks.readouts import check_states, compute_states

FRAME_SIZE = (4, 4)


class Permute(nn.Module):
    def __init__(self, *axes):
        super().__init__()
        self.axes = axes

    def forward(self, inputs):
        return inputs.permute(self.axes)


def build_custom_network(*layers):
    """A reservoir of 12 units, followed by `layers`."""
    return nn.Sequential(nn.Flatten(2), Reservoir(16, 12, seed=0), *layers, nn.Unflatten(-1, FRAME_SIZE))


def generate_batches(sequence_count):
    stimuli = Stimuli(Split(size=(3, 2)), FRAME_SIZE)
    return [stimuli.generate_batch(sequence_count // 4, [index]) for index in range(4)]


def predict_with_ridge(states, targets):
    """scikit-learn's weighted ridge regression of each output on batch-first `states`."""
    rows = states.flatten(0, -2).double().numpy()
    columns = []
    for column in targets.reshape(len(rows), -1).T.numpy():
        weights = np.where(column, 1 / targets.mean().item(), 1)
        columns.append(Ridge(0.5).fit(rows, column, weights).predict(rows))
    return np.stack(columns, 1).reshape(targets.shape)


@pytest.mark.parametrize(
    ("builder", "arguments", "sequence_count", "max_bytes"),
    [
        (res, (FRAME_SIZE, 30), 400, 1 << 30),
        (res, (FRAME_SIZE, [9, 8]), 12, 5000),
        (conv_res, (8, 3), 50, 1 << 30),
    ],
)
def test_built_in_network_matches_ridge(builder, arguments, sequence_count, max_bytes, monkeypatch):
    monkeypatch.setattr(closed_form, "MAX_GRAM_BYTES", max_bytes)
    monkeypatch.setattr(closed_form, "MAX_CHUNK_STATE_COUNT", 50_000)
    monkeypatch.setattr(closed_form, "GRAM_BAND_HEIGHT", 7)
    network = builder(*arguments)
    batches = generate_batches(sequence_count)
    closed_form.fit_readout(network, lambda: batches, ridge=0.5)
    frames, targets = map(torch.cat, zip(*batches, strict=True))
    expected = predict_with_ridge(compute_states(network, frames), targets)
    np.testing.assert_allclose(network(frames).detach(), expected.clip(0, 1), atol=2e-3)


@pytest.mark.parametrize(
    ("create_layers", "is_clipped"),
    [
        (lambda: [nn.Dropout(0.5), Readout(12, 16, "sigmoid")], True),
        (lambda: [nn.Linear(12, 16)], False),
        (lambda: [nn.Flatten(0, 1), nn.Linear(12, 16), nn.Hardtanh(0, 1), nn.Unflatten(0, (-1, 10))], True),
    ],
    ids=["readout", "linear", "flattened_linear"],
)
def test_custom_network_matches_ridge(create_layers, is_clipped):
    network = build_custom_network(*create_layers())
    batches = generate_batches(40)
    closed_form.fit_readout(network, lambda: batches, ridge=0.5)
    frames, targets = map(torch.cat, zip(*batches, strict=True))
    expected = predict_with_ridge(network[1](frames.flatten(2)), targets)
    if is_clipped:
        expected = expected.clip(0, 1)
    np.testing.assert_allclose(network(frames).detach(), expected, atol=2e-3)


@pytest.mark.parametrize(
    ("create_layers", "message"),
    [
        (lambda: [nn.Linear(12, 16), nn.Sigmoid()], "Move any activation"),
        (lambda: [Permute(1, 0, 2), Readout(12, 16), Permute(1, 0, 2)], "batch-first"),
        (lambda: [*[nn.Linear(12, 12)] * 2, nn.ZeroPad1d(2)], "calls its readout once"),
        (lambda: [LSTM(12, 5), Readout(5, 16)], "trains only its readout"),
        (lambda: [nn.Linear(12, 16, bias=False)], "with bias"),
        (lambda: [nn.ZeroPad1d(2)], "trains only its readout"),
    ],
    ids=["activation", "time_first", "repeated", "trainable_features", "no_bias", "no_readout"],
)
def test_unsolvable_custom_network(create_layers, message):
    with pytest.raises(UserError, match=message):
        closed_form.fit_readout(build_custom_network(*create_layers()), lambda: generate_batches(4), ridge=1)


def test_custom_states_use_evaluation_mode_and_restore_it():
    network = build_custom_network(nn.Dropout(0.5), Readout(12, 16))
    frames = torch.rand(3, 5, *FRAME_SIZE)
    check_states(network, 5, FRAME_SIZE)
    assert torch.equal(compute_states(network, frames), network[1](frames.flatten(2)))
    assert all(module.training for module in network.modules())


@pytest.mark.parametrize("step_count", [2, 5])
def test_time_first_states_are_rejected(step_count):
    network = build_custom_network(Permute(1, 0, 2), Readout(12, 16), Permute(1, 0, 2))
    with pytest.raises(UserError, match=r"\(batch, step, \.\.\., feature\)"):
        check_states(network, step_count, FRAME_SIZE)
