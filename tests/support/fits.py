"""Small in-process fits, for the tests of the device loop on a CPU and on a GPU."""

from dataclasses import dataclass

import torch

from tempolab.records.tracking import Tracker
from tempolab.saliency.data import FadingObjects
from tempolab.saliency.networks.architectures import res
from tempolab.training.history import TrainingHistory
from tempolab.training.interfaces import FitContext, RunSettings
from tempolab.training.methods import Adam
from tempolab.training.options import TrainerOptions
from tempolab.training.runner import check_run, create_task


@dataclass
class SmallFit:
    network: torch.nn.Module
    method: Adam
    context: FitContext

    def run(self):
        self.method.fit(self.network, self.context)
        return self

    def create_device_fit(self):
        return self.method.create_device_fit(self.network, self.context)

    @property
    def weights(self):
        return torch.cat([weight.detach().cpu().flatten() for weight in self.network.parameters()])

    @property
    def metrics(self):
        return self.context.history.to_data_frame().drop(columns="elapsed_s")


def create_fit(
    network=None, *, seed=0, batches="device", lr=1e-3, directory=None, resume=None, dropout=0.2, **trainer
):
    torch.manual_seed(seed)
    if network is None:
        network = res((6, 10), units=[12, 12], train_links=True, dropout=dropout)
    data = FadingObjects(
        {"size": [6, 2]}, {"size": [3, 3]}, (6, 10), 4, batch_size=8, batches_per_epoch=3, seed=seed
    )
    options = TrainerOptions(**{"accelerator": "cpu", "precision": 32, "max_epochs": 3, **trainer})
    settings = RunSettings(options, seed, resume=resume)
    method = Adam(lr=lr, weight_decay=0.1, linear_decay=True, batches=batches)
    task = create_task(data)
    check_run(network, task, method, settings)
    history = TrainingHistory({}, "run", Tracker(), directory)
    return SmallFit(network, method, FitContext(task, settings, history))


def assert_equal_fits(actual, expected):
    assert torch.equal(actual.weights, expected.weights)
    assert actual.metrics.equals(expected.metrics)
