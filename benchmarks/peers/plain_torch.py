"""The nine models in plain eager PyTorch, float32. Times a training step on a ready-made batch."""

from functools import partial

import torch
from torch import Tensor, nn

from benchmarks.peers import get_batch_size
from benchmarks.peers.device import DEVICE, measure_call_time


class Reservoir(nn.Module):
    def __init__(self, inputs: int, units: int, train_input: bool = False) -> None:
        super().__init__()
        self.input_layer = nn.Linear(inputs, units).requires_grad_(train_input)
        self.recurrent = nn.Parameter(nn.init.orthogonal_(torch.empty(units, units)), requires_grad=False)

    def forward(self, inputs: Tensor) -> Tensor:
        state = inputs.new_zeros(len(inputs), len(self.recurrent))
        states = []
        for drive in self.input_layer(inputs.flatten(2)).unbind(1):
            state = 0.05 * state + 0.95 * torch.tanh(state @ self.recurrent + drive)
            states.append(state)
        return torch.stack(states, 1)


class Lstm(nn.LSTM):
    def __init__(self, inputs: int, units: int) -> None:
        super().__init__(inputs, units, batch_first=True)

    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward(inputs.flatten(2))[0]


class PerFrame(nn.Sequential):
    def forward(self, frames: Tensor) -> Tensor:
        return super().forward(frames.flatten(0, 1)).unflatten(0, frames.shape[:2])


class ConvLstm(nn.Module):
    def __init__(self, channels: int, filters: int, activation: nn.Module) -> None:
        super().__init__()
        self.gates = create_convolution(channels + filters, 4 * filters, 2)
        self.filters = filters
        self.activation = activation

    def forward(self, maps: Tensor) -> Tensor:
        hidden = cell = maps.new_zeros(len(maps), self.filters, 10, 10)
        outputs = []
        for frame in maps.unbind(1):
            input_gate, forget_gate, output_gate, candidate = self.gates(torch.cat([frame, hidden], 1)).chunk(
                4, 1
            )
            cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * self.activation(candidate)
            hidden = output_gate.sigmoid() * self.activation(cell)
            outputs.append(hidden)
        return torch.stack(outputs, 1)


class StackedReservoirs(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = Reservoir(100, 250)
        self.second = Reservoir(250, 250)

    def forward(self, frames: Tensor) -> Tensor:
        states = self.first(frames)
        return torch.cat([states, self.second(states)], -1)


class SecondHalf(nn.Module):
    def forward(self, states: Tensor) -> Tensor:
        return states[..., 225:]


def create_convolution(channels: int, filters: int, kernel: int) -> nn.Module:
    return nn.Conv2d(channels, filters, kernel, padding="same")


relu = nn.ReLU()
tanh = nn.Tanh()
sigmoid = nn.Sigmoid()
pool = nn.MaxPool2d(2)
MODELS = {
    "res": lambda: [Reservoir(100, 400), nn.Linear(400, 100), tanh],
    "mod_res": lambda: [Reservoir(100, 450), SecondHalf(), nn.Linear(225, 100), tanh],
    "deep_res": lambda: [StackedReservoirs(), nn.Linear(500, 100), tanh],
    "deep_res2": lambda: [Reservoir(100, 250), Reservoir(250, 250, True), nn.Linear(250, 100), tanh],
    "rnn": lambda: [Lstm(100, 110), Lstm(110, 150), nn.Linear(150, 100), sigmoid],
    "cnn_res": lambda: [
        PerFrame(create_convolution(1, 16, 5), relu, create_convolution(16, 32, 3), relu, pool),
        Reservoir(800, 250),
        nn.Linear(250, 100),
        tanh,
    ],
    "cnn_rnn": lambda: [
        PerFrame(create_convolution(1, 32, 3), relu, create_convolution(32, 32, 2), tanh, pool),
        Lstm(800, 64),
        Lstm(64, 128),
        nn.Linear(128, 100),
        sigmoid,
    ],
    "cnn": lambda: [
        PerFrame(
            create_convolution(1, 32, 7),
            relu,
            create_convolution(32, 64, 5),
            relu,
            create_convolution(64, 128, 3),
            relu,
        ),
        PerFrame(create_convolution(128, 128, 2), relu, create_convolution(128, 1, 2), tanh),
    ],
    "cnn_lstm": lambda: [
        PerFrame(create_convolution(1, 32, 5), relu, create_convolution(32, 64, 3), relu),
        ConvLstm(64, 64, relu),
        ConvLstm(64, 64, relu),
        ConvLstm(64, 1, tanh),
    ],
}


def run_step(model: nn.Module, optimizer: torch.optim.Optimizer, frames: Tensor, targets: Tensor) -> None:
    weights = 1 + targets * (1 / targets.mean() - 1)
    optimizer.zero_grad()
    (weights * (model(frames).flatten(2) - targets) ** 2).mean().backward()
    optimizer.step()


def measure_step(model: str) -> float:
    """Returns the seconds per training step of `model`."""
    frames = torch.rand(get_batch_size(), 10, 1, 10, 10).to(DEVICE)
    targets = (torch.rand(get_batch_size(), 10, 100) < 0.11).float().to(DEVICE)
    network = nn.Sequential(*MODELS[model]()).to(DEVICE)
    adam = torch.optim.Adam([weight for weight in network.parameters() if weight.requires_grad], eps=1e-7)
    return measure_call_time(partial(run_step, network, adam, frames, targets))
