"""`tempolab.analyze_recall`, the example notebook, and the Python example of the first release."""

import io
import json
from contextlib import chdir, redirect_stderr, redirect_stdout

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient
from support.commands import PROJECT_ROOT, App, disable_rendering
from support.footage import draw_scene, write_video

import tempolab
from tempolab.errors import UserError
from tempolab.recall.demo import create_demo_study
from tempolab.records.cache import Cache

RELEASED_EXAMPLE = """
from pathlib import Path

from tempolab.recall.backbones import choose_backbone
from tempolab.recall.extraction import Extractor
from tempolab.recall.sources import Folder
from tempolab.recall.study import Study
from tempolab.records.cache import Cache

cache = Cache()
videos = Folder("stimuli", Extractor(choose_backbone("resnet18", cache), cache))
findings, pictures = Study(videos, table="responses.csv").run(Path("results"))
"""


@pytest.fixture(autouse=True)
def skip_rasterization(monkeypatch):
    disable_rendering(monkeypatch)


@pytest.fixture
def default_cache(tmp_path, monkeypatch, cache_dir):
    """Points `Cache()` at the session's cache. The weights stay in their own cache."""
    from huggingface_hub.constants import HF_HUB_CACHE

    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/tempolab").symlink_to(cache_dir)
    monkeypatch.setenv("HF_HUB_CACHE", HF_HUB_CACHE)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def demo_paths(cache_dir):
    return create_demo_study(Cache(cache_dir))


@pytest.fixture(scope="module")
def overrides(cache_dir):
    return {
        "backbone": "pixels",
        "backbone.image_size": 32,
        "accumulator.percentiles": [20, 80],
        "sensitivity": False,
        "seed": 3,
        "cache_dir": cache_dir,
    }


@pytest.fixture(scope="module")
def command_run(tmp_path_factory, demo_paths, overrides):
    video_directory, table_path = demo_paths
    arguments = [f"{key}={value}" for key, value in overrides.items()]
    command = App("recall", tmp_path_factory.mktemp("command"))
    return command(f"videos={video_directory}", f"trials={table_path}", *arguments)


@pytest.fixture(scope="module")
def study(demo_paths, overrides):
    video_directory, table_path = demo_paths
    return tempolab.analyze_recall(
        videos=video_directory, trials=pd.read_csv(table_path), overrides=overrides
    )


def list_files(directory):
    paths = [path.relative_to(directory) for path in directory.rglob("*") if path.is_file()]
    return sorted(path.as_posix() for path in paths if path.parts[0] != ".hydra")


def test_results_equal_command_results(study, command_run):
    assert study.scores == command_run.result["scores"]
    assert study.video_scores == command_run.result["video_scores"]
    assert study.result.analysis.p_value == command_run.result["p_value"]
    tables = {"traces": study.traces, "accumulators": study.counts, "predictions": study.predictions}
    for name, actual in tables.items():
        pd.testing.assert_frame_equal(actual, command_run.read_table(name), check_dtype=False)


def test_analysis_has_no_side_effects(demo_paths, overrides, tmp_path):
    video_directory, table_path = demo_paths
    trials = pd.read_csv(table_path)
    output = io.StringIO()
    with chdir(tmp_path), redirect_stdout(output), redirect_stderr(output):
        tempolab.analyze_recall(video_directory, trials, overrides)
    assert list(tmp_path.iterdir()) == []
    assert output.getvalue() == ""
    pd.testing.assert_frame_equal(trials, pd.read_csv(table_path))


def test_save_writes_command_files(study, command_run, tmp_path):
    assert study.save(tmp_path) == tmp_path / "report.html"
    assert list_files(tmp_path) == list_files(command_run.directory)
    for name in ("traces.csv", "accumulators.csv", "events.csv", "predictions.csv", "model.json"):
        assert (tmp_path / name).read_bytes() == (command_run.directory / name).read_bytes()
    actual = json.loads((tmp_path / "result.json").read_text())
    assert actual["config"] == command_run.result["config"] | {"trials": "<DataFrame>"}
    assert actual["scores"] == command_run.result["scores"]


def test_save_archives_earlier_run(study, tmp_path):
    study.save(tmp_path)
    study.save(tmp_path)
    assert len(list(tmp_path.glob("previous/*/result.json"))) == 1


def test_save_preserves_user_file(study, tmp_path):
    (tmp_path / "events.csv").write_text("onset,key\n")
    with pytest.raises(UserError, match=r"events\.csv"):
        study.save(tmp_path)
    assert (tmp_path / "events.csv").read_text() == "onset,key\n"


def test_summary_shows_scores(study):
    expected = f"{study.scores['model']['r2']:.3f}"
    assert expected in repr(study)
    assert expected in study._repr_html_()
    assert "<table" in study._repr_html_()


def test_fitted_model_predicts_without_trials(command_run, demo_paths, cache_dir):
    overrides = {"fitted": command_run.directory / "model.json", "cache_dir": cache_dir}
    study = tempolab.analyze_recall(demo_paths[0], overrides=overrides)
    assert study.scores == {}
    assert len(study.predictions) == 24
    pd.testing.assert_frame_equal(study.counts, command_run.read_table("accumulators"), check_dtype=False)


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ({"dry_run": True}, "dry_run=true is not available"),
        ({"shards": 2}, "shards=2 is not available"),
        ({"hydra.run.dir": "results"}, "hydra.run.dir has no effect"),
        ({"sheet": "Trials"}, "sheet has no effect"),
        ({"gaze_window": 8}, "gaze_window=8 has no effect"),
        ({"videos": "other"}, "videos is given both"),
        ({"permutation": 10}, "permutation"),
        ({"thesis": "exp4"}, "archive=DIRECTORY"),
    ],
)
def test_inapplicable_key_is_refused(setting, expected, demo_paths, overrides):
    video_directory, table_path = demo_paths
    with pytest.raises(UserError, match=expected):
        tempolab.analyze_recall(video_directory, pd.read_csv(table_path), overrides | setting)


def test_example_notebook(tmp_path, default_cache):
    notebook = nbformat.read(PROJECT_ROOT / "examples/recall.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    assert "Change predicts replay time" in nbformat.writes(notebook)
    result = json.loads((tmp_path / "outputs/recall_notebook/result.json").read_text())
    assert result["trials"]["used"] == 384


def test_released_python_example(tmp_path, monkeypatch, default_cache):
    monkeypatch.chdir(tmp_path)
    rows = ["video,participant,response"]
    for index in range(8):
        write_video(
            tmp_path / f"stimuli/{index}.mp4",
            3 + index % 2,
            2,
            draw=lambda time, size, seed=index: draw_scene(time, size, seed),
        )
        rows += [f"{index}.mp4,p{person},{2 + index % 3 + person / 2}" for person in range(3)]
    (tmp_path / "responses.csv").write_text("\n".join(rows))
    namespace = {}
    exec(RELEASED_EXAMPLE, namespace)
    assert namespace["findings"]["trials"]["used"] == 24
    assert set(namespace["findings"]["scores"]) == {"mean", "participant", "duration", "model"}
    assert namespace["pictures"]["trace"].is_file()
    assert (tmp_path / "results/report.html").is_file()
