"""The nine models in JAX, float32. An epoch, with its batches and Adam, is one `scan` under `jit`.

On a CPU, XLA runs a convolution inside a loop some twenty times slower. There, the convolutional models
are compiled one step at a time.

Activations are time-major and channels-last. JAX selects a GPU if its installation supports one.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import relu, sigmoid

from benchmarks.peers import get_batch_size, measure_call_time, stimuli

LEAK = 0.95
LEARNING_RATE = 1e-3
FIRST_MOMENT_DECAY = 0.9
SECOND_MOMENT_DECAY = 0.999
EPSILON = 1e-7
Weights = dict[str, Array]
Activation = Callable[[Array], Array]


@dataclass(frozen=True)
class Layer:
    """`apply(weights, inputs)` receives the trainable `weights`. Frozen weights are constants of `apply`."""

    apply: Callable[[Weights, Array], Array]
    weights: Weights = field(default_factory=dict)


class TrainingState(NamedTuple):
    weights: list[Weights]
    first_moments: list[Weights]
    second_moments: list[Weights]
    step: Array


def sample_glorot(*shape: int) -> np.ndarray:
    """A Glorot-uniform array of (..., input, output). NumPy samples it, which needs no compiling."""
    bound = math.sqrt(6 / (math.prod(shape[:-2]) * sum(shape[-2:])))
    return np.random.default_rng(shape).uniform(-bound, bound, shape).astype(np.float32)


def sample_affine(*shape: int) -> Weights:
    return {"kernel": sample_glorot(*shape), "bias": np.zeros(shape[-1], np.float32)}


def flatten_frames(inputs: Array) -> Array:
    return inputs.reshape(*inputs.shape[:2], -1)


def apply_affine(weights: Weights, inputs: Array) -> Array:
    """One matrix product for all steps."""
    rows = inputs.reshape(math.prod(inputs.shape[:2]), -1)
    return (rows @ weights["kernel"] + weights["bias"]).reshape(*inputs.shape[:2], -1)


def convolve(images: Array, kernel: Array) -> Array:
    batch = images.reshape(-1, *images.shape[-3:])
    maps = lax.conv_general_dilated(batch, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
    return maps.reshape(*images.shape[:-1], -1)


def apply_convolution(weights: Weights, images: Array) -> Array:
    return convolve(images, weights["kernel"]) + weights["bias"]


def apply_max_pool(_: Weights, images: Array) -> Array:
    step_count, batch_size, height, width, channels = images.shape
    return images.reshape(step_count, batch_size, height // 2, 2, width // 2, 2, channels).max((3, 5))


def create_dense(inputs: int, units: int, activation: Activation) -> Layer:
    return Layer(lambda *arguments: activation(apply_affine(*arguments)), sample_affine(inputs, units))


def create_convolution(channels: int, filters: int, kernel: int, activation: Activation = relu) -> Layer:
    weights = sample_affine(kernel, kernel, channels, filters)
    return Layer(lambda *arguments: activation(apply_convolution(*arguments)), weights)


def create_reservoir(inputs: int, units: int, train_input: bool = False) -> Layer:
    recurrent = np.linalg.qr(sample_glorot(units, units))[0]
    input_weights = sample_affine(inputs, units)

    def update_state(state: Array, drive: Array) -> tuple[Array, Array]:
        state = (1 - LEAK) * state + LEAK * jnp.tanh(state @ recurrent + drive)
        return state, state

    def apply(weights: Weights, values: Array) -> Array:
        drives = apply_affine(weights if train_input else input_weights, values)
        return lax.scan(update_state, jnp.zeros_like(drives[0]), drives, unroll=True)[1]

    return Layer(apply, input_weights if train_input else {})


def create_stacked_reservoirs() -> Layer:
    first = create_reservoir(100, 250)
    second = create_reservoir(250, 250)

    def apply(weights: Weights, frames: Array) -> Array:
        states = first.apply(weights, frames)
        return jnp.concatenate([states, second.apply(weights, states)], -1)

    return Layer(apply)


def scan_lstm(drives: Array, project_hidden: Activation, activation: Activation, unroll: bool) -> Array:
    """The hidden states, given the input's contribution `drives` to the four gates at every step."""

    def update_state(state: tuple[Array, Array], drive: Array) -> tuple[tuple[Array, Array], Array]:
        hidden, cell = state
        input_gate, forget_gate, candidate, output_gate = jnp.split(drive + project_hidden(hidden), 4, -1)
        cell = sigmoid(forget_gate) * cell + sigmoid(input_gate) * activation(candidate)
        hidden = sigmoid(output_gate) * activation(cell)
        return (hidden, cell), hidden

    zeros = jnp.zeros((*drives.shape[1:-1], drives.shape[-1] // 4))
    return lax.scan(update_state, (zeros, zeros), drives, unroll=unroll)[1]


def create_lstm(inputs: int, units: int) -> Layer:
    def apply(weights: Weights, values: Array) -> Array:
        drives = apply_affine(weights, values)
        return scan_lstm(drives, lambda hidden: hidden @ weights["recurrent"], jnp.tanh, unroll=True)

    return Layer(apply, sample_affine(inputs, 4 * units) | {"recurrent": sample_glorot(units, 4 * units)})


def convolve_patches(images: Array, kernel: Array) -> Array:
    """A 2×2 convolution of (batch, height, width, channel) as a matrix product, which is fast in a loop."""
    height, width = images.shape[1:3]
    padded = jnp.pad(images, ((0, 0), (0, 1), (0, 1), (0, 0)))
    patches = jnp.concatenate([padded[:, y : y + height, x : x + width] for y, x in np.ndindex(2, 2)], -1)
    maps = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1])
    return maps.reshape(*images.shape[:-1], -1)


def create_conv_lstm(channels: int, filters: int, activation: Activation) -> Layer:
    def apply(weights: Weights, images: Array) -> Array:
        convolve_hidden = convolve_patches if jax.default_backend() == "cpu" else convolve
        project_hidden = partial(convolve_hidden, kernel=weights["recurrent"])
        return scan_lstm(apply_convolution(weights, images), project_hidden, activation, unroll=False)

    recurrent = sample_glorot(2, 2, filters, 4 * filters)
    return Layer(apply, sample_affine(2, 2, channels, 4 * filters) | {"recurrent": recurrent})


MODELS: dict[str, Callable[[], list[Layer]]] = {
    "res": lambda: [create_reservoir(100, 400), create_dense(400, 100, jnp.tanh)],
    "mod_res": lambda: [
        create_reservoir(100, 450),
        Layer(lambda _, states: states[..., 225:]),
        create_dense(225, 100, jnp.tanh),
    ],
    "deep_res": lambda: [create_stacked_reservoirs(), create_dense(500, 100, jnp.tanh)],
    "deep_res2": lambda: [
        create_reservoir(100, 250),
        create_reservoir(250, 250, train_input=True),
        create_dense(250, 100, jnp.tanh),
    ],
    "rnn": lambda: [create_lstm(100, 110), create_lstm(110, 150), create_dense(150, 100, sigmoid)],
    "cnn_res": lambda: [
        create_convolution(1, 16, 5),
        create_convolution(16, 32, 3),
        Layer(apply_max_pool),
        create_reservoir(800, 250),
        create_dense(250, 100, jnp.tanh),
    ],
    "cnn_rnn": lambda: [
        create_convolution(1, 32, 3),
        create_convolution(32, 32, 2, jnp.tanh),
        Layer(apply_max_pool),
        create_lstm(800, 64),
        create_lstm(64, 128),
        create_dense(128, 100, sigmoid),
    ],
    "cnn": lambda: [
        create_convolution(1, 32, 7),
        create_convolution(32, 64, 5),
        create_convolution(64, 128, 3),
        create_convolution(128, 128, 2),
        create_convolution(128, 1, 2, jnp.tanh),
    ],
    "cnn_lstm": lambda: [
        create_convolution(1, 32, 5),
        create_convolution(32, 64, 3),
        create_conv_lstm(64, 64, relu),
        create_conv_lstm(64, 64, relu),
        create_conv_lstm(64, 1, jnp.tanh),
    ],
}


def generate_batch(key: Array) -> tuple[Array, Array]:
    """Returns frames and targets, each (step, batch, pixel)."""
    mask_key, noise_key = jax.random.split(key)
    objects = jax.random.choice(mask_key, stimuli.MASKS, (get_batch_size(),))
    fade = stimuli.FADE[:, None, None]
    noise = jax.random.uniform(noise_key, (len(fade) * len(objects), len(stimuli.SMOOTHING)))
    background = (noise @ stimuli.SMOOTHING).reshape(len(fade), *objects.shape)
    return background * (1 - fade * objects), np.sign(fade) * objects


def compute_loss(weights: list[Weights], layers: list[Layer], frames: Array, targets: Array) -> Array:
    values = frames.reshape(*frames.shape[:2], *stimuli.FRAME_SIZE, 1)
    for layer, layer_weights in zip(layers, weights, strict=True):
        values = layer.apply(layer_weights, values)
    pixel_weights = 1 + targets * (1 / targets.mean() - 1)
    return (pixel_weights * (flatten_frames(values) - targets) ** 2).mean()


def run_step(layers: list[Layer], state: TrainingState, _: None) -> tuple[TrainingState, Array]:
    batch = generate_batch(jax.random.fold_in(jax.random.key(0), state.step))
    loss, gradients = jax.value_and_grad(compute_loss)(state.weights, layers, *batch)
    step = state.step + 1
    first_moments = jax.tree.map(
        lambda moment, gradient: FIRST_MOMENT_DECAY * moment + (1 - FIRST_MOMENT_DECAY) * gradient,
        state.first_moments,
        gradients,
    )
    second_moments = jax.tree.map(
        lambda moment, gradient: SECOND_MOMENT_DECAY * moment + (1 - SECOND_MOMENT_DECAY) * gradient**2,
        state.second_moments,
        gradients,
    )
    step_size = LEARNING_RATE * jnp.sqrt(1 - SECOND_MOMENT_DECAY**step) / (1 - FIRST_MOMENT_DECAY**step)
    weights = jax.tree.map(
        lambda weight, first, second: weight - step_size * first / (jnp.sqrt(second) + EPSILON),
        state.weights,
        first_moments,
        second_moments,
    )
    return TrainingState(weights, first_moments, second_moments, step), loss


class Trainer:
    """Holds the training state of `model`."""

    def __init__(self, model: str) -> None:
        layers = MODELS[model]()
        weights = [layer.weights for layer in layers]
        zeros = jax.tree.map(np.zeros_like, weights)
        self.state = TrainingState(weights, zeros, zeros, np.int32(0))
        self.uses_scan = not model.startswith("cnn") or jax.default_backend() != "cpu"
        self.run_step = jax.jit(partial(run_step, layers))
        self.scan_steps = jax.jit(partial(lax.scan, partial(run_step, layers)), static_argnames="length")

    def run_epoch(self, step_count: int) -> float:
        """Returns the last loss of `step_count` steps. With `uses_scan`, each `step_count` is compiled."""
        if self.uses_scan:
            self.state, losses = self.scan_steps(self.state, length=step_count)
            return float(np.asarray(losses)[-1])
        for _ in range(step_count):
            self.state, loss = self.run_step(self.state, None)
        return float(loss)


def measure_step(model: str) -> float:
    """Returns the seconds per training step of `model`, after compiling."""
    trainer = Trainer(model)
    step_count = stimuli.get_steps_per_epoch() if trainer.uses_scan else 1
    return measure_call_time(partial(trainer.run_epoch, step_count)) / step_count


def measure_schedule(model: str, step_count: int) -> float:
    """Returns the seconds to build and compile `model`, and train it for `step_count` steps."""
    start_time = time.perf_counter()
    trainer = Trainer(model)
    steps_per_epoch = stimuli.get_steps_per_epoch()
    for start in range(0, step_count, steps_per_epoch):
        trainer.run_epoch(min(steps_per_epoch, step_count - start))
    return time.perf_counter() - start_time
