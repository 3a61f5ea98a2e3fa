import gc
import time
import weakref
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tempolab.records.memory_cache import MemoryCache
from tempolab.saliency.cache_keys import compute_cache_key
from tempolab.saliency.data import FadingObjects
from tempolab.saliency.data.arrays import Arrays
from tempolab.saliency.data.stimuli import Stimuli
from tempolab.saliency.fit import sharing
from tempolab.saliency.fit.closed_form import NormalEquations
from tempolab.saliency.fit.methods import ClosedForm
from tempolab.saliency.networks.architectures import conv_res, res
from tempolab.saliency.networks.reservoir import Reservoir
from tempolab.saliency.references import Observer
from tempolab.training.interfaces import EvaluationOptions, RunSettings
from tempolab.training.methods import NoFit
from tempolab.training.options import parse_trainer_options
from tempolab.training.runner import create_task, run_training

CPU = torch.device("cpu")
FRAME_SIZE = (4, 4)
DATA_OPTIONS = {
    "in_sample": {"size": (3, 2)},
    "out_of_sample": {"size": (2, 2)},
    "frame_size": FRAME_SIZE,
    "steps": 4,
    "batch_size": 10,
    "test_batches": 2,
    "sensor_noise": 0.2,
}


@pytest.fixture(autouse=True)
def clear_caches():
    sharing.clear_caches()


@pytest.fixture
def call_counts(monkeypatch):
    """Counts the calls of the expensive methods, by class name."""
    counts = Counter()

    def count_calls(owner, name):
        method = getattr(owner, name)

        def call_method(*arguments):
            counts[owner.__name__] += 1
            return method(*arguments)

        monkeypatch.setattr(owner, name, call_method)

    count_calls(Stimuli, "generate_batch")
    count_calls(Observer, "forward")
    count_calls(Reservoir, "forward")
    count_calls(NormalEquations, "add_rows")
    return counts


def create_data(**options):
    return FadingObjects(**DATA_OPTIONS | options)


def run_job(network=None, data=None, method=None, shifts=False):
    task = create_task(data or create_data(), EvaluationOptions(shifts=shifts))
    settings = RunSettings(parse_trainer_options({"accelerator": "cpu", "max_epochs": 1}))
    return run_training(network or res(FRAME_SIZE, 12), task, method or ClosedForm(1, 40), settings)


def assert_runs_equal(actual, expected):
    assert replace(actual.result, fit_s=0) == replace(expected.result, fit_s=0)
    assert torch.equal(actual.network.readout.weight, expected.network.readout.weight)
    for actual_spectrum, expected_spectrum in zip(
        actual.evaluation.spectra, expected.evaluation.spectra, strict=True
    ):
        np.testing.assert_array_equal(actual_spectrum.eigenvalues, expected_spectrum.eigenvalues)


@pytest.mark.parametrize(
    "build_network",
    [lambda: res(FRAME_SIZE, 12), lambda: res(FRAME_SIZE, [5, 6], cutoff=0.4), lambda: conv_res(4, 3)],
    ids=["res", "stacked_with_cutoff", "conv_res"],
)
def test_shared_job_equals_unshared_job(build_network):
    def run_ridge(ridge):
        network = build_network()
        network.microbatch_pixel_count = 300  # three microbatches per batch
        return run_job(network, method=ClosedForm(ridge, 40))

    ridges = (0.1, 1, 10)
    shared_runs = [run_ridge(ridge) for ridge in ridges]
    for ridge, actual in zip(ridges, shared_runs, strict=True):
        sharing.clear_caches()
        assert_runs_equal(actual, run_ridge(ridge))


def test_third_ridge_job_computes_only_the_examples(call_counts):
    run_job()
    run_job(method=ClosedForm(2, 40))
    call_counts.clear()
    run_job(method=ClosedForm(3, 40))
    assert call_counts == {"Reservoir": 2}


def test_shift_references_are_shared_per_seed(call_counts):
    options = {"out_of_sample": None, "steps": 2, "batch_size": 2}
    expected = run_job(data=create_data(**options), shifts=True)
    call_counts.clear()
    assert_runs_equal(run_job(data=create_data(**options), shifts=True), expected)
    assert call_counts["Observer"] == 0
    actual = run_job(data=create_data(seed=1, **options), shifts=True)
    sharing.clear_caches()
    assert_runs_equal(actual, run_job(data=create_data(seed=1, **options), shifts=True))


@pytest.mark.parametrize(
    ("data_options", "model_options", "sequence_count"),
    [
        ({"seed": 1}, {}, 40),
        ({"steps": 3}, {}, 40),
        ({"sensor_noise": 0.3}, {}, 40),
        ({"batch_size": 8}, {}, 40),
        ({"training_batch_size": 8}, {}, 40),
        ({"test_batches": 1}, {}, 40),
        ({"frame_size": (8, 2)}, {}, 40),
        ({"in_sample": {"size": (3, 2), "new_background": False}}, {}, 40),
        ({"in_sample": {"size": (3, 2), "positions": "odd"}}, {}, 40),
        ({"out_of_sample": {"size": (2, 2), "kernel_sigma": 1.0}}, {}, 40),
        ({}, {"seed": 1}, 40),
        ({}, {"leak": 0.5}, 40),
        ({}, {"matrix": "es2n"}, 40),
        ({}, {"spectral_radius": 0.5}, 40),
        ({}, {"input_scaling": 2.0}, 40),
        ({}, {"cutoff": 0.3}, 40),
        ({}, {}, 30),
    ],
    ids=str,
)
def test_changed_setting_gets_no_stale_value(data_options, model_options, sequence_count):
    def run_changed_job():
        network = res(FRAME_SIZE, 12, **model_options)
        return run_job(network, create_data(**data_options), ClosedForm(1, sequence_count))

    run_job()
    original = run_job()
    actual = run_changed_job()
    sharing.clear_caches()
    assert_runs_equal(actual, run_changed_job())
    assert actual.result.scores != original.result.scores


def test_key_depends_on_device_and_numerical_settings(monkeypatch):
    data = create_data()
    keys = [compute_cache_key(CPU, data), compute_cache_key(torch.device("cuda", 0), data)]
    with torch.autocast("cpu"):
        keys.append(compute_cache_key(CPU, data))
    monkeypatch.setattr(torch.backends.cuda, "matmul", SimpleNamespace(fp32_precision="tf32"))
    keys.append(compute_cache_key(CPU, data))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 999)
    keys.append(compute_cache_key(CPU, data))
    assert len(set(keys) - {None}) == 5


def test_key_follows_attributes_modified_in_place():
    data = create_data()
    original_key = compute_cache_key(CPU, data)
    assert compute_cache_key(CPU, create_data()) == original_key
    data.stimuli["in_sample"].fade[1] = 0.9
    assert compute_cache_key(CPU, data) != original_key


class UserData(FadingObjects):
    pass


def test_user_code_is_not_cached():
    assert compute_cache_key(CPU, UserData(**DATA_OPTIONS)) is None
    patched_data = create_data()
    patched_data.get_batch = lambda *arguments: None
    assert compute_cache_key(CPU, patched_data) is None
    network = res(FRAME_SIZE, 12).eval()
    network.features.register_forward_hook(lambda module, inputs, outputs: -outputs)
    assert sharing.get_shared_states(network, create_data(), CPU) is None


def test_user_arrays_are_not_cached(tmp_path):
    frames, masks = create_data().get_batch("test", "in_sample", 0)
    np.savez(tmp_path / "sequences.npz", frames=frames.numpy(), masks=masks.numpy())
    assert compute_cache_key(CPU, Arrays(tmp_path / "sequences.npz")) is None


def test_in_place_network_does_not_corrupt_test_batches():
    class InPlace(torch.nn.Module):
        def forward(self, frames):
            return frames.neg_().add_(1)

    actual = run_job(InPlace(), method=NoFit())
    sharing.clear_caches()
    assert actual.result.references == run_job().result.references


def test_fit_duration_includes_the_reused_accumulation(monkeypatch):
    clock = SimpleNamespace(seconds=0.0)
    add_rows = NormalEquations.add_rows

    def add_rows_in_100_s(*arguments):
        clock.seconds += 100
        add_rows(*arguments)

    monkeypatch.setattr(NormalEquations, "add_rows", add_rows_in_100_s)
    monkeypatch.setattr(time, "perf_counter", lambda: clock.seconds)
    assert [run_job().result.fit_s for _ in range(2)] == [100, 100]
    assert clock.seconds == 100


def test_states_of_an_earlier_reservoir_are_freed():
    entry = weakref.ref(sharing.get_shared_states(run_job().network, create_data(), CPU))
    assert entry() is not None
    run_job(res(FRAME_SIZE, 12, seed=1))
    gc.collect()
    assert entry() is None


def test_large_test_sets_are_not_stored(monkeypatch, call_counts):
    monkeypatch.setattr(sharing, "MAX_TEST_BATCH_BYTES", 1000)
    monkeypatch.setattr(sharing, "MAX_TEST_STATE_BYTES", 1000)
    run_job()
    run_job()
    call_counts.clear()
    run_job()
    assert call_counts == {"Stimuli": 6, "Reservoir": 6}  # per split, two test batches and one example


def test_memory_cache_evicts_the_least_recently_used_entry():
    cache = MemoryCache(2)
    values = [cache.get_or_compute(key, lambda index=index: index) for index, key in enumerate("abacab")]
    assert values == [0, 1, 0, 3, 0, 5]
