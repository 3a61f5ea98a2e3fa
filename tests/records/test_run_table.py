import json
from pathlib import Path

import pandas as pd
import pytest

from tempolab import load_runs
from tempolab.errors import UserError

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format1"


def read_result(directory):
    return json.loads(Path(directory, "result.json").read_text())


def test_rows_match_result_json():
    runs = load_runs(str(FIXTURES / "saliency"))
    expected_directories = sorted(str(path.parent) for path in FIXTURES.glob("saliency/*/result.json"))
    assert sorted(runs["directory"]) == expected_directories
    for _, row in runs.iterrows():
        expected = read_result(row["directory"])
        assert row["names.model"] == expected["config"]["names"]["model"]
        assert row["data.frame_size"] == expected["config"]["data"]["frame_size"]
        assert row["scores.in_sample.loss"] == expected["scores"]["in_sample"]["loss"]
        assert row["scores.out_of_sample.iou"] == expected["scores"]["out_of_sample"]["iou"]
        assert row["parameters.trainable"] == expected["parameters"]["trainable"]


def test_mixed_run_kinds():
    runs = load_runs(FIXTURES / "recall_sweep", FIXTURES / "change").set_index("directory")
    recall_row = runs.loc[str(FIXTURES / "recall_sweep/0")]
    change_row = runs.loc[str(FIXTURES / "change")]
    expected = read_result(recall_row.name)
    assert recall_row["scores.model.mse"] == expected["scores"]["model"]["mse"]
    assert recall_row["p_value"] == expected["p_value"]
    assert change_row["scores.test.f1"] == read_result(change_row.name)["scores"]["test"]["f1"]
    assert pd.isna(change_row["scores.model.mse"])


def test_failed_and_unfinished_jobs_warn():
    with pytest.warns(UserWarning, match=r"model\.leak=7.*not finished"):
        runs = load_runs(FIXTURES / "train_sweep")
    assert list(runs["directory"]) == [str(FIXTURES / "train_sweep/0")]


def test_missing_and_empty_directory_errors(tmp_path):
    with pytest.raises(UserError, match="no directory"):
        load_runs(tmp_path / "missing")
    with pytest.raises(UserError, match="no finished run"):
        load_runs(tmp_path)
