import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.studies import simulate_traces

from tempolab.errors import UserError
from tempolab.recall.accumulators import (
    ACCUMULATORS,
    Roseboom2019Accumulator,
    StoredAccumulator,
    SumAccumulator,
    ThresholdAccumulator,
)


def simulate_reference_events(trace, layer_index, bounds, tau, alpha, rng):
    """Returns the event times of the published rule, simulated one 30 Hz tick at a time."""
    low, high = bounds[:, layer_index]
    samples_by_tick = {int(time * 30 + 1e-6): index for index, time in enumerate(trace.times)}
    threshold = high
    ticks_since_reset = 0
    event_times = []
    for tick in range(1, max(samples_by_tick) + 1):
        threshold -= (high - low) / tau * np.exp(-ticks_since_reset / tau)
        threshold += rng.normal(0, (high - low) / alpha)
        ticks_since_reset += 1
        sample_index = samples_by_tick.get(tick)
        if sample_index is not None and trace.distances[sample_index, layer_index] >= threshold:
            event_times.append(trace.times[sample_index])
            threshold = high
            ticks_since_reset = 0
    return event_times


@given(st.integers(0, 1000), st.sampled_from([0.5, 1, 7, 30]), st.sampled_from([20, 100, 400]))
def test_noiseless_events_match_reference(seed, fps, tau):
    rng = np.random.default_rng(seed)
    traces = simulate_traces(rng, [6, 20, 12], fps)
    accumulator = ThresholdAccumulator(tau=tau, alpha=1e12, draws=1)
    bounds = accumulator.calibrate(traces)
    counts = accumulator.count_events(traces, bounds).mean[0]
    events = accumulator.detect_events(traces, bounds[0])
    for video_index, (name, trace) in enumerate(traces.videos.items()):
        for layer_index in range(len(traces.layers)):
            expected = simulate_reference_events(trace, layer_index, bounds[0], tau, 1e12, rng)
            assert events[name].get_event_times(layer_index).tolist() == expected
            assert counts[video_index, layer_index] == len(expected)


def test_noisy_count_statistics_match_reference():
    rng = np.random.default_rng(0)
    traces = simulate_traces(rng, [30])
    (trace,) = traces.videos.values()
    accumulator = ThresholdAccumulator(alpha=10, draws=1000)
    bounds = accumulator.calibrate(traces)
    expected = [len(simulate_reference_events(trace, 0, bounds[0], 100, 10, rng)) for _ in range(400)]
    actual = accumulator.count_events(traces, bounds)
    assert actual.mean[0, 0, 0] == pytest.approx(np.mean(expected), abs=0.3)
    assert actual.std[0, 0, 0] == pytest.approx(np.std(expected), rel=0.15)


def test_calibration_averages_training_percentiles():
    traces = simulate_traces(np.random.default_rng(0), [20, 30, 40])
    accumulator = ThresholdAccumulator(percentiles=(10, 60), thresholds={"late": [1, 2]})
    (bounds,) = accumulator.calibrate(traces, np.array([[True, False, True]]))
    training_traces = list(traces.videos.values())[::2]
    percentiles = [np.percentile(trace.distances[:, 0], (10, 60)) for trace in training_traces]
    assert bounds[:, 0] == pytest.approx(np.mean(percentiles, 0))
    assert bounds[:, 2].tolist() == [1, 2]


def test_counts_are_independent_and_ignore_zero_distances():
    traces = simulate_traces(np.random.default_rng(0), [20, 600, 40])
    accumulator = ThresholdAccumulator(alpha=2)
    bounds = accumulator.calibrate(traces)
    traces.videos["001.mp4"].distances[:] = 0
    batch_counts = accumulator.count_events(traces, bounds).mean[0]
    single_counts = accumulator.count_events(traces.select_videos(["002.mp4"]), bounds).mean[0]
    assert batch_counts[2].tolist() == single_counts[0].tolist()
    assert not batch_counts[1].any()


@pytest.mark.parametrize("accumulator_class", ACCUMULATORS.builtin_classes)
def test_settings_round_trip(accumulator_class):
    accumulator = accumulator_class(seed=3, noise_floor=False)
    record = accumulator.to_dict()
    assert set(record) == {
        "name",
        "tau",
        "alpha",
        "percentiles",
        "thresholds",
        "draws",
        "seed",
        "noise_floor",
    }
    assert ACCUMULATORS.build(record) == accumulator


def test_name_overrides_builtin_target():
    config = {"_target_": "tempolab.recall.accumulators.ThresholdAccumulator", "name": "sum", "tau": 100}
    assert ACCUMULATORS.build(config, seed=2) == SumAccumulator(seed=2)
    assert "tau" in ACCUMULATORS.list_unused_settings(config)


@pytest.mark.parametrize(
    ("accumulator", "message"),
    [
        (StoredAccumulator(), "needs archive="),
        (Roseboom2019Accumulator(), "backbone=alexnet and fps=30"),
        (ThresholdAccumulator(thresholds={"fc8": [1, 2]}), "accumulator.thresholds"),
    ],
)
def test_incompatible_source_is_refused(accumulator, message):
    with pytest.raises(UserError, match=message):
        accumulator.check_source({"source": "videos", "backbone": "alexnet", "fps": 1.0}, ["fc7"])
