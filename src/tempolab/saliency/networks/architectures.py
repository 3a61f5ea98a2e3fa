"""Builders of the built-in networks. `conf/train/model` gives their sizes.

Each returns a `Network`. `frame_size` is (height, width), and `units`, `filters` and `kernels` have one entry
per layer. `options` are `dropout` and `cutoff`, and for a reservoir the fields of `ReservoirConfig`.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from torch import nn

from tempolab.errors import check_choice, check_integer, check_number, require
from tempolab.saliency.networks.gated import GRU, LSTM, ConvLSTM
from tempolab.saliency.networks.layers import Conv, Dense, LastUnits, Stack, UNet
from tempolab.saliency.networks.limits import check_unit_count, check_weight_count
from tempolab.saliency.networks.matrices import sample_coupling
from tempolab.saliency.networks.network import Network
from tempolab.saliency.networks.reservoir import DelayProducts, LocalReservoir, Reservoir, ReservoirConfig

Sizes = Sequence[int]
ConfigOptions = dict[str, Any]  # keys of the `model` config node
# Input pixels per microbatch at which the feature maps fit a CPU's cache.
WIDE_MICROBATCH_PIXEL_COUNT = 25_000
NARROW_MICROBATCH_PIXEL_COUNT = 250_000
NETWORK_OPTION_KEYS: tuple[str, ...] = ("dropout", "cutoff")
GATE_COUNTS: dict[Callable[[int, int], nn.Module], int] = {LSTM: 4, GRU: 3}


def cnn(filters: Sizes, kernels: Sizes, output_kernel: int, **options: Any) -> Network:
    """Convolutions of each frame, and a convolutional readout of size `output_kernel`."""
    readout = Conv(_parse_sizes(filters)[-1], 1, output_kernel, "tanh")
    return Network(
        [*_build_convolutions(filters, kernels)],
        readout,
        pixels_at_once=WIDE_MICROBATCH_PIXEL_COUNT,
        activations_per_pixel=sum(_parse_sizes(filters)),
        **options,
    )


def rnn(frame_size: Sizes, units: Sizes, **options: Any) -> Network:
    """Stacked LSTMs on flattened frames."""
    return _build_sequential(LSTM, [], math.prod(frame_size), units, frame_size, options)


def gru(frame_size: Sizes, units: Sizes, **options: Any) -> Network:
    """Stacked GRUs on flattened frames."""
    return _build_sequential(GRU, [], math.prod(frame_size), units, frame_size, options)


def dense(frame_size: Sizes, units: Sizes, **options: Any) -> Network:
    """A multilayer perceptron on each flattened frame."""
    create_layer = partial(Dense, activation="tanh")
    return _build_sequential(create_layer, [], math.prod(frame_size), units, frame_size, options)


def cnn_rnn(frame_size: Sizes, filters: Sizes, kernels: Sizes, units: Sizes, **options: Any) -> Network:
    """Convolutions and a max pool, then stacked LSTMs."""
    encoder, feature_count = _build_pooled_encoder(frame_size, filters, kernels, "tanh")
    options["pixels_at_once"] = NARROW_MICROBATCH_PIXEL_COUNT
    return _build_sequential(LSTM, encoder, feature_count, units, frame_size, options)


def res(
    frame_size: Sizes, units: int | Sizes, read: str = "all", train_links: bool = False, **options: Any
) -> Network:
    """Stacked reservoirs on flattened frames.

    The readout receives the states of `read`: "all" or "last". `train_links` trains the input matrices of
    the reservoirs after the first.
    """
    check_choice("model.read", read, ("all", "last"))
    config, network_options = _split_options(options)
    sizes = _parse_sizes(units)
    pixel_count = math.prod(frame_size)
    feature_count = sum(sizes) if read == "all" else sizes[-1]
    trainable_count = pixel_count * feature_count
    if train_links:
        trainable_count += sum(input_size * size for input_size, size in pairwise(sizes))
    _check_reservoirs(pixel_count, sizes, config, trainable_count)
    network_options["activations_per_pixel"] = sum(sizes) / pixel_count
    reservoirs = _build_reservoirs(pixel_count, sizes, config)
    for reservoir in reservoirs[1:]:
        reservoir.input_weight.requires_grad_(train_links)
    readout = Dense(feature_count, pixel_count, "tanh")
    if read == "all" and len(reservoirs) > 1:
        return Network([nn.Flatten(2), Stack(reservoirs)], readout, **network_options)
    return Network([nn.Flatten(2), *reservoirs], readout, **network_options)


def mod_res(
    frame_size: Sizes,
    units: int,
    cross_weight: float,
    forward_share: float,
    backward_share: float,
    **options: Any,
) -> Network:
    """Two coupled reservoirs of `units` each. The first receives the input, and the second is read out.

    The coupling blocks have the densities `forward_share` and `backward_share`, and entries ±`cross_weight`.
    """
    check_number("model.forward_share", forward_share, 0, 1)
    check_number("model.backward_share", backward_share, 0, 1)
    config, network_options = _split_options(options)
    pixel_count = math.prod(frame_size)
    check_integer("model.units", units)
    _check_reservoirs(pixel_count, [2 * units], config, units * pixel_count)
    network_options["activations_per_pixel"] = 2 * units / pixel_count
    rng = config.create_rng("recurrent", 2)
    forward = sample_coupling(units, forward_share, cross_weight, rng)
    backward = sample_coupling(units, backward_share, cross_weight, rng)
    matrix = np.block([[config.sample_matrix(units, 0), backward], [forward, config.sample_matrix(units, 1)]])
    reservoir = Reservoir(pixel_count, matrix, config, driven_unit_count=units)
    readout = Dense(units, pixel_count, "tanh")
    return Network([nn.Flatten(2), reservoir, LastUnits(units)], readout, **network_options)


def cnn_res(frame_size: Sizes, filters: Sizes, kernels: Sizes, units: int | Sizes, **options: Any) -> Network:
    """Convolutions and a max pool, then stacked reservoirs."""
    config, network_options = _split_options(options)
    encoder, feature_count = _build_pooled_encoder(frame_size, filters, kernels, "relu")
    sizes = _parse_sizes(units)
    pixel_count = math.prod(frame_size)
    _check_reservoirs(feature_count, sizes, config, sizes[-1] * pixel_count)
    network_options["activations_per_pixel"] = sum(_parse_sizes(filters)) + sum(sizes) / pixel_count
    layers = [*encoder, nn.Flatten(2), *_build_reservoirs(feature_count, sizes, config)]
    readout = Dense(sizes[-1], pixel_count, "tanh")
    return Network(layers, readout, pixels_at_once=NARROW_MICROBATCH_PIXEL_COUNT, **network_options)


def cnn_lstm(
    filters: Sizes, kernels: Sizes, lstm_filters: Sizes, lstm_kernel: int, **options: Any
) -> Network:
    """Convolutions, then ConvLSTMs of `lstm_filters` with kernels of size `lstm_kernel`."""
    layers: list[nn.Module] = [*_build_convolutions(filters, kernels)]
    widths = [_parse_sizes(filters)[-1], *_parse_sizes(lstm_filters)]
    layers += [ConvLSTM(input_size, size, lstm_kernel, "relu") for input_size, size in pairwise(widths)]
    return Network(
        layers,
        ConvLSTM(widths[-1], 1, lstm_kernel, "tanh"),
        pixels_at_once=NARROW_MICROBATCH_PIXEL_COUNT // 2,
        activations_per_pixel=sum(_parse_sizes(filters)) + GATE_COUNTS[LSTM] * sum(widths[1:]),
        **options,
    )


def unet(frame_size: Sizes, filters: Sizes, kernel: int, **options: Any) -> Network:
    """A U-Net on each frame, with one level per entry of `filters`."""
    widths = _parse_sizes(filters)
    require(
        min(frame_size) >= 2 ** (len(widths) - 1), "model.filters has too many levels for data.frame_size."
    )
    readout = Dense(widths[0], 1, "sigmoid")
    return Network(
        [UNet(1, widths, kernel)],
        readout,
        pixels_at_once=NARROW_MICROBATCH_PIXEL_COUNT,
        activations_per_pixel=2 * sum(widths),
        **options,
    )


def conv_res(units: int, kernel: int, **options: Any) -> Network:
    """One reservoir and readout, shared by the `kernel` × `kernel` patches of all pixels."""
    check_integer("model.kernel", kernel)
    config, network_options = _split_options(options)
    check_integer("model.units", units)
    _check_reservoirs(kernel**2, [units], config, units)
    network_options["activations_per_pixel"] = units + kernel**2
    layer = LocalReservoir(_build_reservoirs(kernel**2, [units], config)[0], kernel)
    readout = Dense(units, 1, "tanh")
    return Network([layer], readout, pixels_at_once=NARROW_MICROBATCH_PIXEL_COUNT, **network_options)


def ngrc(frame_size: Sizes, delays: int, **options: Any) -> Network:
    """A next-generation reservoir over the last `delays` frames."""
    layer = DelayProducts(delays)
    pixel_count = math.prod(frame_size)
    options["activations_per_pixel"] = layer.features_per_pixel
    readout = Dense(layer.features_per_pixel * pixel_count, pixel_count, "tanh")
    return Network([nn.Flatten(2), layer], readout, **options)


def _parse_sizes(sizes: int | Sizes) -> list[int]:
    values: list[Any] = list(sizes) if isinstance(sizes, list | tuple) else [sizes]
    for size in values or [None]:
        check_integer("Each size in model.*", size)
    return values


def _split_options(options: ConfigOptions) -> tuple[ReservoirConfig, ConfigOptions]:
    network_options = {key: options.pop(key) for key in NETWORK_OPTION_KEYS if key in options}
    return ReservoirConfig(**options), network_options


def _build_convolutions(filters: Sizes, kernels: Sizes) -> list[Conv]:
    filters = _parse_sizes(filters)
    kernels = _parse_sizes(kernels)
    require(len(filters) == len(kernels), "model.filters and model.kernels must be equally long.")
    return [
        Conv(*widths, kernel, "relu") for widths, kernel in zip(pairwise([1, *filters]), kernels, strict=True)
    ]


def _build_pooled_encoder(
    frame_size: Sizes, filters: Sizes, kernels: Sizes, activation: str
) -> tuple[list[Conv], int]:
    """The convolutions, of which the last pools, and their number of output features."""
    require(min(frame_size) >= 2, "This model pools, and needs a data.frame_size of at least [2,2].")
    layers = _build_convolutions(filters, kernels)
    layers[-1].activation = activation
    layers[-1].pool = True
    return layers, _parse_sizes(filters)[-1] * math.prod(side // 2 for side in frame_size)


def _check_reservoirs(input_size: int, sizes: Sizes, config: ReservoirConfig, trainable_count: int) -> None:
    """Check the size limits before any matrix is sampled."""
    check_unit_count(max(sizes))
    frozen_count = sum(config.count_weights(*shape) for shape in pairwise([input_size, *sizes]))
    check_weight_count(trainable_count, frozen_count)


def _build_reservoirs(input_size: int, sizes: Sizes, config: ReservoirConfig) -> list[Reservoir]:
    return [
        Reservoir(fan_in, config.sample_matrix(units, layer_index), config, layer_index)
        for layer_index, (fan_in, units) in enumerate(pairwise([input_size, *sizes]))
    ]


def _build_sequential(
    create_layer: Callable[[int, int], nn.Module],
    encoder: Sequence[nn.Module],
    input_size: int,
    units: Sizes,
    frame_size: Sizes,
    options: ConfigOptions,
) -> Network:
    widths = [input_size, *_parse_sizes(units)]
    pixel_count = math.prod(frame_size)
    gate_count = GATE_COUNTS.get(create_layer, 1)
    weight_count = sum(fan_in * size for fan_in, size in pairwise(widths))
    if create_layer in GATE_COUNTS:
        weight_count += sum(width**2 for width in widths[1:])
    check_weight_count(gate_count * weight_count + widths[-1] * pixel_count)
    layers = [*encoder, nn.Flatten(2), *(create_layer(fan_in, size) for fan_in, size in pairwise(widths))]
    # A pooled encoder's output is a quarter of its activations.
    activation_count = 4 * input_size + gate_count * sum(widths[1:])
    readout = Dense(widths[-1], pixel_count, "sigmoid")
    return Network(layers, readout, activations_per_pixel=activation_count / pixel_count, **options)
