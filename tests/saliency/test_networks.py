import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import truncnorm
from support.models import MODELS, TABLE_2, build_model
from torch.nn import functional

from tempolab.saliency.diagnostics import compute_diagnostics, find_reservoirs
from tempolab.saliency.networks import architectures, matrices
from tempolab.saliency.networks import reservoir as reservoir_module
from tempolab.saliency.networks.gated import GRU, LSTM, ConvLSTM
from tempolab.saliency.networks.kernels import affine, dispatch, recurrent
from tempolab.saliency.networks.kernels.operators import PRIVATE_OPERATORS
from tempolab.saliency.networks.layers import Dense, convolve
from tempolab.saliency.networks.reservoir import Reservoir, ReservoirConfig
from tempolab.training.checkpoints import get_network_state, load_weights, read_checkpoint, write_checkpoint
from tempolab.training.hardware import ONEDNN
from tempolab.training.parameters import count_parameters


@pytest.fixture(params=["private", "fallback"])
def operators(request, monkeypatch):
    """Runs a test with PyTorch's private operators, and again without them."""
    if request.param == "fallback":
        for name in list(PRIVATE_OPERATORS):
            monkeypatch.delitem(PRIVATE_OPERATORS, name)


@pytest.fixture(params=["blas", "onednn"])
def library(request, monkeypatch):
    """Runs a test with each library for float32 products, whichever this CPU prefers."""
    monkeypatch.setattr(dispatch, "AVX512", ONEDNN and request.param == "onednn")
    monkeypatch.setattr(dispatch, "INTEL", False)


def assert_same_gradients(actual, expected, leaves, tolerance=1e-4):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)
    direction = torch.randn_like(expected)
    actual_gradients = torch.autograd.grad(actual, leaves, direction)
    expected_gradients = torch.autograd.grad(expected, leaves, direction)
    for gradient, reference in zip(actual_gradients, expected_gradients, strict=True):
        assert (gradient - reference).norm() <= tolerance * reference.norm()


def assert_matches_conv2d(channels, filters, kernel, height, width):
    images = torch.rand(3, height, width, channels, requires_grad=True)
    weight = (torch.randn(filters, channels, kernel, kernel) / (kernel * channels**0.5)).requires_grad_()
    bias = torch.randn(filters, requires_grad=True)
    padded = functional.pad(images.permute(0, 3, 1, 2), ((kernel - 1) // 2, kernel // 2) * 2)
    expected = functional.conv2d(padded, weight, bias).permute(0, 2, 3, 1)
    assert_same_gradients(convolve(images, weight, bias), expected, [images, weight, bias], 3e-4)


def create_reservoir(input_size, **options):
    config = ReservoirConfig(**options)
    return Reservoir(input_size, config.sample_matrix(20, 0), config)


@pytest.mark.parametrize("model", TABLE_2)
def test_trainable_counts_match_table_2(model):
    counts = count_parameters(build_model(model))
    assert counts["trainable"] == TABLE_2[model]
    assert bool(counts["frozen"]) == ("res" in model)


@pytest.mark.parametrize("model", MODELS)
def test_causality_frozen_weights_and_checkpoint_round_trip(model, tmp_path):
    network = build_model(model)
    frames = torch.rand(3, 6, 6, 10)
    masks = network(frames)
    perturbed_masks = network(torch.cat([frames[:, :3], torch.rand(3, 3, 6, 10)], 1))
    assert masks.shape == frames.shape
    assert torch.equal(masks[:, :3], perturbed_masks[:, :3])
    assert not torch.equal(masks[:, 3:], perturbed_masks[:, 3:])
    torch.testing.assert_close(network(frames[1:2]), masks[1:2], atol=1e-4, rtol=0)

    initial_weights = {name: weight.clone() for name, weight in network.named_parameters()}
    (masks - 1).square().mean().backward()
    torch.optim.AdamW(network.parameters(), weight_decay=0).step()
    for name, weight in network.named_parameters():
        assert torch.equal(weight, initial_weights[name]) != weight.requires_grad, name

    write_checkpoint(tmp_path / "last.ckpt", {"state_dict": get_network_state(network)})
    restored = build_model(model, seed=1)
    load_weights(restored, read_checkpoint(tmp_path / "last.ckpt"))
    assert torch.equal(restored(frames), network(frames))


@pytest.mark.parametrize("model", MODELS)
def test_masks_match_across_instruction_sets_and_precisions(model, monkeypatch):
    network = build_model(model)
    frames = torch.rand(3, 4, 6, 10)
    expected = network(frames)
    with torch.autocast("cpu", torch.bfloat16):
        actual = network(frames)
    actual.sum().backward()
    torch.testing.assert_close(actual, expected, atol=0.06, rtol=0)
    monkeypatch.setattr(dispatch, "AVX512", ONEDNN and not dispatch.prefers_onednn(frames))
    monkeypatch.setattr(dispatch, "INTEL", False)
    torch.testing.assert_close(network(frames), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("activation", affine.ACTIVATIONS)
def test_dense_matches_autograd(activation, operators, library):
    torch.manual_seed(0)
    layer = Dense(4, 5, activation)
    inputs = torch.randn(6, 3, 4, requires_grad=True)
    expected = affine.ACTIVATIONS[activation](functional.linear(inputs, layer.weight, layer.bias))
    assert_same_gradients(layer(inputs), expected, [inputs, *layer.parameters()])


@pytest.mark.parametrize("matrix", matrices.MATRIX_SAMPLERS)
def test_reservoir_matches_equation(matrix, operators, library):
    reservoir = create_reservoir(5, leak=0.7, matrix=matrix, spectral_radius=0.9)
    inputs = torch.rand(6, 3, 5, requires_grad=True)
    input_weight = reservoir.input_weight.requires_grad_()
    state = reservoir.start.expand(3, -1)
    states = []
    for step_input in inputs:
        retained = state @ reservoir.bypass.T if matrix == "es2n" else state
        preactivation = state @ reservoir.recurrent_weight.T + step_input @ input_weight.T + reservoir.bias
        state = 0.3 * retained + 0.7 * torch.tanh(preactivation)
        states.append(state)
    assert_same_gradients(reservoir(inputs), torch.stack(states), [inputs, input_weight])
    input_weight.requires_grad_(False)  # Without gradients, the loop computes in place.
    torch.testing.assert_close(reservoir(inputs.detach()), torch.stack(states))
    assert abs(np.linalg.eigvals(reservoir.recurrent_weight.numpy())).max() == pytest.approx(0.9, abs=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_glorot_normal_matches_scipy_truncnorm(seed):
    distribution = truncnorm(-2, 2)
    samples = distribution.rvs((400, 100), random_state=np.random.default_rng(seed))
    expected = samples * np.sqrt(2 / 500) / distribution.std()
    actual = matrices.sample_glorot_normal(400, 100, 500, np.random.default_rng(seed))
    np.testing.assert_array_equal(actual.astype(np.float32), expected.astype(np.float32))


def test_additional_stream_preserves_seeds(monkeypatch):
    monkeypatch.setattr(reservoir_module, "STREAMS", (*reservoir_module.STREAMS, "feedback"))
    expected = np.random.default_rng([3, 1, 2, 6]).random()
    assert ReservoirConfig(seed=3).create_rng("bias", 1).random() == expected


@given(
    st.sampled_from([(3, 8), (32, 64), (64, 32), (64, 1), (65, 4)]),
    st.integers(1, 7),
    st.integers(2, 17),
    st.integers(2, 17),
)
def test_convolution_paths_match_conv2d(widths, kernel, height, width):
    torch.manual_seed(0)
    assert_matches_conv2d(*widths, kernel, height, width)


@pytest.mark.parametrize(
    ("channels", "filters", "kernel"), [(32, 64, 5), (64, 128, 3), (128, 128, 2), (128, 1, 2)]
)
def test_cnn_convolutions_match_conv2d(channels, filters, kernel):
    assert_matches_conv2d(channels, filters, kernel, 10, 10)


@pytest.mark.parametrize("batch_size", [3, recurrent.MIN_FEATURE_MAJOR_BATCH_SIZE])
@pytest.mark.parametrize("needs_input_gradient", [False, True])
def test_lstm_and_conv_lstm_match_equations(batch_size, needs_input_gradient, operators, library):
    lstm = LSTM(4, 5)
    inputs = torch.rand(6, batch_size, 4, requires_grad=needs_input_gradient)
    hidden = torch.zeros(batch_size, 5)
    cell = 0
    outputs = []
    for step_input in inputs:
        gates = step_input @ lstm.input_weight.T + hidden @ lstm.recurrent_weight.T + lstm.bias
        input_gate, forget_gate, candidate, output_gate = gates.chunk(4, 1)
        cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
        hidden = output_gate.sigmoid() * cell.tanh()
        outputs.append(hidden)
    leaves = [tensor for tensor in (inputs, *lstm.parameters()) if tensor.requires_grad]
    assert_same_gradients(lstm(inputs), torch.stack(outputs), leaves)
    assert lstm.bias.tolist() == [0] * 5 + [1] * 5 + [0] * 10

    conv_lstm = ConvLSTM(4, 5, 1, "tanh")
    for name, weight in lstm.named_parameters():
        reordered = weight.view(4, 5, -1)[[0, 1, 3, 2]]
        getattr(conv_lstm, name).data = reordered.view_as(getattr(conv_lstm, name))
    torch.testing.assert_close(conv_lstm(inputs[:, :, None, None])[:, :, 0, 0], torch.stack(outputs))


@pytest.mark.parametrize("model", ["deep_res2", "rnn", "gru"])
@pytest.mark.parametrize("slow_bfloat16", [False, True])
def test_bfloat16_gradients_match_float32(model, slow_bfloat16, monkeypatch):
    monkeypatch.setattr(dispatch, "SLOW_BFLOAT16", slow_bfloat16)
    network = build_model(model)
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    frames = torch.rand(recurrent.MIN_FEATURE_MAJOR_BATCH_SIZE, 3, 6, 10)
    expected = torch.autograd.grad(network(frames).square().sum(), weights)
    with torch.autocast("cpu", torch.bfloat16):  # A microbatch's backward pass runs under autocast too.
        assert network.compute_states(frames).dtype == torch.bfloat16
        actual = torch.autograd.grad(network(frames).square().sum(), weights)
    for gradient, reference in zip(actual, expected, strict=True):
        assert (gradient - reference).norm() <= 0.05 * reference.norm()


def test_gru_matches_pytorch(operators):
    gru = GRU(4, 5)
    reference = torch.nn.GRU(4, 5)
    inputs = torch.rand(6, 3, 4, requires_grad=True)
    gru.input_weight = reference.weight_ih_l0
    gru.recurrent_weight = reference.weight_hh_l0
    gru.biases.data = torch.stack([reference.bias_ih_l0, reference.bias_hh_l0]).detach()
    assert_same_gradients(gru(inputs), reference(inputs)[0], [inputs, gru.input_weight, gru.recurrent_weight])


def test_modular_reservoir_coupling():
    (reservoir,) = find_reservoirs(build_model("mod_res"))
    matrix = reservoir.recurrent_weight
    torch.testing.assert_close(matrix[:225, :225] @ matrix[:225, :225].T, torch.eye(225))
    for block, density in ((matrix[225:, :225], 0.3), (matrix[:225, 225:], 0.15)):
        assert (block != 0).float().mean() == pytest.approx(density, abs=1e-3)
        assert block.abs().max() == pytest.approx(0.14)
        assert abs(block.sum()) < 0.15


def test_sparsity_preserves_other_matrices():
    (dense,) = find_reservoirs(build_model("res"))
    (sparse,) = find_reservoirs(build_model("res", "model.sparsity=0.9"))
    assert torch.equal(dense.input_weight, sparse.input_weight)
    assert torch.equal(dense.bias, sparse.bias)
    assert (sparse.recurrent_weight == 0).float().mean() == pytest.approx(0.9, abs=0.01)


def test_dropout_in_training_and_cutoff_in_evaluation():
    network = build_model("res", "model.dropout=0.5", "model.cutoff=0.1")
    frames = torch.rand(2, 3, 6, 10)
    assert not torch.equal(network(frames), network(frames))
    assert network.eval()(frames).unique().tolist() == [0, 1]


def test_delay_line_diagnostics():
    options = {"leak": 1, "bias_scaling": 0, "spectral_radius": 0.9, "input_scaling": 0.05}
    diagnostics = compute_diagnostics(create_reservoir(1, matrix="ring", **options))
    assert diagnostics.echo_state
    assert 17 < diagnostics.memory_capacity <= 20  # Jaeger's bound is the unit count.


def test_chaotic_reservoir_lacks_echo_state():
    assert not compute_diagnostics(create_reservoir(1, leak=1, bias_scaling=0, spectral_radius=5)).echo_state


def test_diagnostics_share_one_input():
    (reservoir,) = find_reservoirs(architectures.res((10, 10), 400, leak=0.3, spectral_radius=1.3))
    diagnostics = compute_diagnostics(reservoir)
    assert diagnostics.memory_capacity < 0.5
    assert not diagnostics.echo_state
