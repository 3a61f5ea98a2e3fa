import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from omegaconf import OmegaConf
from support.commands import call_main

from tempolab.records.labels import label_configs

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format1"
SALIENCY_RESULT = FIXTURES / "train_sweep/0/result.json"
RECALL_RESULT = FIXTURES / "recall/loglinear/result.json"


def write_run(directory, source, *changes):
    """A copy of a real result, with `changes` such as `config.seed=1`."""
    result = OmegaConf.merge(json.loads(source.read_text()), OmegaConf.from_dotlist(list(changes)))
    directory.mkdir(parents=True)
    (directory / "result.json").write_text(json.dumps(OmegaConf.to_container(result)))


def compare_runs(directory, *other_directories):
    status, output = call_main("compare", directory, *other_directories, render_figures=False)
    assert status == 0, output
    return pd.read_csv(directory / "comparison.csv"), (directory / "comparison.html").read_text()


def test_saliency_comparison_labels(tmp_path):
    runs = {
        "res model.seed=0": [],
        "res model.seed=1": ["config.model.seed=1"],
        "res model.seed=2": ["config.model.seed=2"],
        "res model.seed=2 trainer.gradient_clip_val=1": [
            "config.model.seed=2",
            "config.trainer.gradient_clip_val=1",
        ],
        "res model.seed=3 (4)": ["config.model.seed=3"],
        "res model.seed=3 (5)": ["config.model.seed=3"],
    }
    for index, changes in enumerate(runs.values()):
        write_run(tmp_path / str(index), SALIENCY_RESULT, *changes, f"scores.in_sample.loss={index}")
    table, page = compare_runs(tmp_path)
    assert list(table["model"]) == [*runs, "observer", "pixel_mean"]
    assert list(table["loss_in"][:6]) == list(range(6))
    assert "95 %" not in page
    assert "pixel_mean is a baseline" in page


def test_identical_sweeps_grouped_by_directory(tmp_path):
    for name, loss in (("first", 1), ("second", 5)):
        for seed in (0, 1):
            changes = (
                f"config.seed={seed}",
                f"config.model.seed={seed}",
                f"scores.in_sample.loss={loss + seed}",
            )
            write_run(tmp_path / name / str(seed), SALIENCY_RESULT, *changes)
    table, page = compare_runs(tmp_path)
    assert list(table["model"][:2]) == ["res (first)", "res (second)"]
    assert list(table["loss_in"][:2]) == [1.5, 5.5]
    assert "95 % interval" in page


def test_archived_and_duplicate_directories_skipped(tmp_path):
    for name in ("run", "run/previous/2027-01-07_09-30-00-000001", "run/previous/incomplete", "previous/run"):
        write_run(tmp_path / name, FIXTURES / "change/result.json")
    table, _ = compare_runs(tmp_path, tmp_path / "run/../run")
    assert list(table["run"]) == ["dr_tanet (previous/run)", "dr_tanet (run)"]


def test_recall_comparison_p_value_format(tmp_path):
    write_run(tmp_path / "a", RECALL_RESULT, "p_value=0.000999")
    write_run(tmp_path / "b", RECALL_RESULT, "p_value=0.0234")
    table, page = compare_runs(tmp_path)
    assert list(table["run"][:2]) == ["pixels loglinear (a)", "pixels loglinear (b)"]
    assert list(table["p"][:2]) == [0.000999, 0.0234]
    assert "p &lt; .001" in page
    assert "p = .023" in page


@pytest.mark.parametrize(
    ("changes", "response", "expected_labels"),
    [
        (["config.columns.response=effort"], 2, ["columns.response=response", "columns.response=effort"]),
        ([], 3, ["responses 1", "responses 2"]),
    ],
)
def test_recall_ranking_per_dataset(changes, response, expected_labels, tmp_path):
    write_run(tmp_path / "a", RECALL_RESULT)
    (tmp_path / "a/predictions.csv").write_text("video,observed_s\nclip.mp4,2\n")
    write_run(tmp_path / "b", RECALL_RESULT, *changes)
    (tmp_path / "b/predictions.csv").write_text(f"video,observed_s\nclip.mp4,{response}\n")
    shutil.copytree(tmp_path / "a", tmp_path / "c")
    table, _ = compare_runs(tmp_path)
    runs = table.dropna(subset="trials")
    assert list(runs["data"]) == [expected_labels[0], expected_labels[0], expected_labels[1]]
    rankings = sorted(path.stem for path in tmp_path.glob("figures/*by_backbone.png"))
    assert rankings == ["data1_by_backbone", "data2_by_backbone"]


def test_labels_omit_option_specific_keys():
    configs = [{"fit": {"name": "adam", "lr": 1}}, {"fit": {"name": "closed_form", "ridge": 1}}]
    assert label_configs(["res", "res"], configs, ()) == ["res fit=adam", "res fit=closed_form"]


def test_format_1_and_current_seeds_share_row(tmp_path):
    write_run(tmp_path / "0", SALIENCY_RESULT)
    changes = ("config.seed=1", "config.model.seed=1", "config.fit._target_=tempolab.training.methods.Adam")
    write_run(tmp_path / "1", SALIENCY_RESULT, *changes)
    table, _ = compare_runs(tmp_path)
    assert table["model"][0] == "res"
    assert table["seeds"][0] == 2


def test_summary_and_compare_imports(tmp_path):
    write_run(tmp_path / "0", FIXTURES / "change/result.json")
    script = """
import sys
import tempolab.reports.change.summary, tempolab.reports.saliency.summary
assert "matplotlib" not in sys.modules
from tempolab.apps.compare import main
main()
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    assert (tmp_path / "comparison.csv").exists()
