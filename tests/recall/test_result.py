"""The typed result and the Outcome interface, on simulated responses."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.studies import StudySimulator, cross_participants, simulate_traces

from tempolab.errors import UserError
from tempolab.recall.computation import StudyComputation
from tempolab.recall.outcomes.config import AnalysisConfig
from tempolab.recall.outcomes.interface import Outcome, OutcomeAnalysis
from tempolab.recall.outcomes.results import OutcomeSummary
from tempolab.recall.outputs import save_tables
from tempolab.recall.result import RecallResult
from tempolab.recall.sources import Archive
from tempolab.recall.study import Study
from tempolab.records.files import to_json_value

FORMAT1_RESULTS = sorted((Path(__file__).parents[1] / "fixtures/format1/recall").glob("*/result.json"))


class SignedOutcome(Outcome):
    """Accepts any number, and reports the mean."""

    label = "valence"

    def parse_responses(self, cells, columns):
        return cells["response"].astype(float), {}

    def analyze_responses(self, data, config):
        mean = data.trials.rows["response"].mean()
        return OutcomeAnalysis(summary=OutcomeSummary(f"The mean is {mean:g}.", ("Mean",), ((mean,),)))

    def describe_method(self, analysis, config):
        return "Responses were averaged."


@pytest.fixture(scope="module")
def traces():
    return simulate_traces(np.random.default_rng(0), (15, 30, 45, 60) * 3)


@pytest.fixture(scope="module")
def source(traces, tmp_path_factory):
    directory = tmp_path_factory.mktemp("archive")
    distances = {
        name: dict(zip(traces.layers, trace.distances.T.tolist(), strict=True))
        for name, trace in traces.videos.items()
    }
    (directory / "videos_l2_64_resnet18.p").write_bytes(pickle.dumps(distances))
    return Archive(directory, "resnet18")


@pytest.fixture(scope="module")
def table(traces):
    simulator = StudySimulator(traces, cross_participants(traces.videos, 5), slope=0.5)
    return simulator.draw_trials(np.random.default_rng(0)).rows


@pytest.fixture(scope="module")
def result(source, table):
    return StudyComputation(source, AnalysisConfig(permutations=99), table=table).compute_result()


@pytest.mark.parametrize("path", FORMAT1_RESULTS, ids=lambda path: path.parent.name)
def test_from_dict_preserves_format1_entries(path):
    stored = json.loads(path.read_text())
    actual = to_json_value(RecallResult.from_dict(stored).to_dict())
    assert actual["method"].pop("outlier_threshold") is None
    for key in stored.keys() - {"format", "config", "environment"}:
        assert actual[key] == stored[key], key


def test_round_trip_ignores_key_order(result):
    stored = json.loads(json.dumps(to_json_value(result.to_dict()), sort_keys=True))
    restored = RecallResult.from_dict(stored)
    assert to_json_value(restored.to_dict()) == stored
    assert restored.analysis.model_names == ["mean", "participant", "duration", "model"]
    assert restored.account == result.account
    with pytest.raises(UserError, match="holds no traces"):
        restored.get_event_counts()


def test_data_frames_equal_saved_tables(result, tmp_path):
    save_tables(tmp_path, result)
    frames = {
        "traces": result.traces,
        "accumulators": result.counts,
        "events": result.events,
        "predictions": result.predictions,
    }
    for name, frame in frames.items():
        pd.testing.assert_frame_equal(frame, pd.read_csv(tmp_path / f"{name}.csv"), check_dtype=False)


def test_data_frame_and_file_give_equal_scores(result, source, table, tmp_path):
    table.to_csv(tmp_path / "responses.csv", index=False)
    config = AnalysisConfig(permutations=0, sensitivity=False)
    actual = StudyComputation(source, config, table=tmp_path / "responses.csv").compute_result()
    assert actual.scores == result.scores


def test_external_outcome_accepts_negative_responses(source, table, tmp_path):
    table = table.assign(response=np.resize([-3, 0, 0], len(table)))
    entries, _ = Study(source, table=table, outcome=SignedOutcome()).run(tmp_path)
    assert entries["trials"]["used"] == len(table)
    assert entries["summary"]["sentence"] == "The mean is -1."
    report = (tmp_path / "report.html").read_text()
    assert "The mean is -1." in report
    assert "Responses were averaged." in report


def test_computation_imports_no_heavy_package():
    code = "import sys, tempolab.recall.computation; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"torch", "matplotlib", "sklearn"}.isdisjoint(modules)
