"""A change measure, a regressor and an outcome from outside the package, each one module and one YAML."""

import html
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.stats import spearmanr
from support.commands import PROJECT_ROOT, App
from support.footage import write_video

import tempolab
from tempolab.recall.demo import create_demo_study
from tempolab.records.cache import Cache

EXTENSION_DIRECTORY = PROJECT_ROOT / "examples/extensions"
CONFIG_ARGUMENTS = ("--config-dir", EXTENSION_DIRECTORY)


@pytest.fixture(scope="module")
def extended_run(tmp_path_factory, cache_dir):
    command = App("recall", tmp_path_factory.mktemp("extensions"), f"cache_dir={cache_dir}")
    components = ("backbone=histogram", "backbone.bin_count=8", "regressor=ridge", "regressor.penalty=0.5")
    return command(*CONFIG_ARGUMENTS, *components, "sensitivity=false", "controls=sum")


def test_measure_distances(tmp_path):
    def draw_frame(time, size):
        return np.array(Image.new("RGB", size, (200 if time >= 2 else 40, 60, 60)))

    write_video(tmp_path / "videos/a.mp4", 4, 2, draw=draw_frame)
    overrides = {"backbone": "histogram", "backbone.bin_count": 2, "cache_dir": tmp_path / "cache"}
    study = tempolab.analyze_recall(tmp_path / "videos", overrides=overrides, config_dir=EXTENSION_DIRECTORY)
    actual = study.traces.groupby("layer")["distance"].agg(list).to_dict()
    assert actual == {"red": [0, 1, 0], "green": [0, 0, 0], "blue": [0, 0, 0]}


def test_components_describe_their_methods(extended_run):
    report = html.unescape((extended_run.directory / "report.html").read_text())
    assert "8-bin color histograms" in report
    assert "a ridge regression (penalty 0.5)" in report


def test_components_improve_on_baseline(extended_run):
    scores = extended_run.result["video_scores"]
    assert scores["model"]["r2"] > scores["duration"]["r2"]
    assert extended_run.result["layers"] == ["red", "green", "blue"]


def test_fitted_model_restores_components(extended_run, recall):
    run = recall(*CONFIG_ARGUMENTS, f"fitted={extended_run.directory}/model.json", "regressor=ridge")
    assert run.read_table("traces").equals(extended_run.read_table("traces"))
    observed = extended_run.read_table("predictions").groupby("video")["observed_s"].mean()
    assert np.corrcoef(run.read_table("predictions")["predicted_s"], observed)[0, 1] > 0.8


def test_fitted_model_refuses_regressor_setting(extended_run, recall):
    arguments = (f"fitted={extended_run.directory}/model.json", "regressor=ridge", "regressor.penalty=3")
    assert "regressor.penalty has no effect" in recall.run_expecting_error(*CONFIG_ARGUMENTS, *arguments)


def test_fitted_model_needs_config_of_each_target(extended_run, recall, tmp_path):
    model_path = extended_run.directory / "model.json"
    assert "regressor=ridge" in recall.run_expecting_error(f"fitted={model_path}")
    model = json.loads(model_path.read_text())
    model["config"]["backbone"]["_target_"] = "unlisted.Measure"
    (tmp_path / "model.json").write_text(json.dumps(model))
    message = recall.run_expecting_error(
        *CONFIG_ARGUMENTS, f"fitted={tmp_path}/model.json", "regressor=ridge"
    )
    assert "needs unlisted.Measure" in message


def test_outcome_matches_scipy(recall, cache_dir, tmp_path):
    video_directory, table_path = create_demo_study(Cache(cache_dir))
    trials = pd.read_csv(table_path)
    trials["response"] -= trials["response"].median()  # A duration could not be negative.
    trials.to_csv(tmp_path / "scores.csv", index=False)
    inputs = (f"videos={video_directory}", f"trials={tmp_path}/scores.csv")
    run = recall(*CONFIG_ARGUMENTS, *inputs, "outcome=rank", "backbone=pixels", "backbone.image_size=32")
    mean_responses = trials.groupby("video")["response"].mean()
    correlation = spearmanr(run.read_table("accumulators")["count"], mean_responses).statistic
    expected = f"count and score is {correlation:.3f}."
    assert run.result["trials"]["used"] == len(trials)
    assert expected in run.output
    report = (run.directory / "report.html").read_text()
    assert expected in report
    assert "mean score (Spearman)" in report


def test_config_file_without_target(recall, tmp_path):
    (tmp_path / "lab/backbone").mkdir(parents=True)
    (tmp_path / "lab/backbone/small.yaml").write_text("kind: pixels\nimage_size: 32\n")
    write_video(tmp_path / "videos/a.mp4", 3, 2)
    run = recall("--config-dir", tmp_path / "lab", "backbone=small", f"videos={tmp_path}/videos")
    assert run.result["layers"] == ["pixels"]


def test_outcome_refuses_unused_analysis_key(recall):
    message = recall.run_expecting_error(*CONFIG_ARGUMENTS, "outcome=rank", "permutations=10")
    assert "permutations=10 has no effect" in message
