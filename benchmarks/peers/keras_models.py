"""Six models in Keras, on TensorFlow unless KERAS_BACKEND names another.

Times a training step on a ready-made batch.
"""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from benchmarks.peers import get_batch_size, measure_call_time


class ReservoirCell(layers.Layer):
    state_size = 250

    def build(self, _: Any) -> None:
        self.recurrent = self.add_weight((250, 250), "orthogonal", trainable=False)

    def call(self, drive: Any, states: Any) -> Any:
        state = 0.05 * states[0] + 0.95 * ops.tanh(states[0] @ self.recurrent + drive)
        return state, [state]


def create_convolution(filters: int, kernel: int, activation: str = "relu") -> layers.Layer:
    return layers.Conv2D(filters, kernel, padding="same", activation=activation)


def apply_per_frame(*stack: layers.Layer) -> list[layers.Layer]:
    """Folds time into the batch, where TimeDistributed would loop over it."""
    fold = layers.Lambda(lambda frames: ops.reshape(frames, (-1, 10, 10, 1)))
    return [fold, *stack, layers.Lambda(lambda maps: ops.reshape(maps, (-1, 10, *maps.shape[1:])))]


def create_flatten() -> layers.Layer:
    return layers.Reshape((10, -1))


def create_lstm(units: int) -> layers.Layer:
    return layers.LSTM(units, return_sequences=True)


def create_reservoir(train_input: bool = False) -> list[layers.Layer]:
    return [
        layers.Dense(250, use_bias=False, trainable=train_input),
        layers.RNN(ReservoirCell(), return_sequences=True),
    ]


def create_conv_lstm(filters: int, activation: str) -> layers.Layer:
    return layers.ConvLSTM2D(filters, 2, padding="same", activation=activation, return_sequences=True)


MODELS = {
    "deep_res2": lambda: [
        create_flatten(),
        *create_reservoir(),
        *create_reservoir(True),
        layers.Dense(100, "tanh"),
    ],
    "rnn": lambda: [create_flatten(), create_lstm(110), create_lstm(150), layers.Dense(100, "sigmoid")],
    "cnn_res": lambda: [
        *apply_per_frame(create_convolution(16, 5), create_convolution(32, 3), layers.MaxPool2D()),
        create_flatten(),
        *create_reservoir(),
        layers.Dense(100, "tanh"),
    ],
    "cnn_rnn": lambda: [
        *apply_per_frame(create_convolution(32, 3), create_convolution(32, 2, "tanh"), layers.MaxPool2D()),
        create_flatten(),
        create_lstm(64),
        create_lstm(128),
        layers.Dense(100, "sigmoid"),
    ],
    "cnn": lambda: [
        *apply_per_frame(
            create_convolution(32, 7),
            create_convolution(64, 5),
            create_convolution(128, 3),
            create_convolution(128, 2),
            create_convolution(1, 2, "tanh"),
        ),
        create_flatten(),
    ],
    "cnn_lstm": lambda: [
        *apply_per_frame(create_convolution(32, 5), create_convolution(64, 3)),
        create_conv_lstm(64, "relu"),
        create_conv_lstm(64, "relu"),
        create_conv_lstm(1, "tanh"),
        create_flatten(),
    ],
}


def compute_weighted_loss(targets: Any, predictions: Any) -> Any:
    return ops.mean((1 + targets * (1 / ops.mean(targets) - 1)) * ops.square(predictions - targets))


def measure_step(model: str) -> float:
    """Returns the seconds per training step of `model`."""
    rng = np.random.default_rng(0)
    frames = rng.random((get_batch_size(), 10, 10, 10, 1), np.float32)
    targets = (rng.random((get_batch_size(), 10, 100)) < 0.11).astype(np.float32)
    network = keras.Sequential([keras.Input((10, 10, 10, 1)), *MODELS[model]()])
    network.compile("adam", compute_weighted_loss)
    return measure_call_time(lambda: network.train_on_batch(frames, targets))
