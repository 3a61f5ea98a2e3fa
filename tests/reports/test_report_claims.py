import html
import re
import shutil
from collections import Counter
from dataclasses import replace

import pandas as pd
import pytest
from support.commands import ARCHIVE_DIRECTORY, App, requires_data
from support.footage import write_video

from tempolab.errors import UserError
from tempolab.recall.accumulators import Roseboom2019Accumulator
from tempolab.recall.backbones import choose_backbone
from tempolab.recall.demo import create_demo_study
from tempolab.recall.extraction.extractor import Extractor
from tempolab.recall.outcomes.config import AnalysisConfig
from tempolab.recall.result import RecallResult
from tempolab.recall.sources import Folder
from tempolab.recall.study import Study
from tempolab.records.cache import Cache
from tempolab.reports.formatting import format_p_value
from tempolab.reports.recall.text import describe_layers, describe_result
from tempolab.video import sampling

NUMBER = r"-?\d+\.\d+"
PIXELS = ("backbone=pixels", "backbone.image_size=32", "sensitivity=false")


def read_report_text(run):
    return html.unescape(re.sub(r"<[^>]*>", " ", (run.directory / "report.html").read_text()))


def parse_numbers(text, start):
    """The decimals in the sentence that continues from `start`."""
    sentence = re.search(rf"{start}.*?\.(?=\s|$)", text)[0]
    return [float(number) for number in re.findall(NUMBER, sentence)]


def check_summary_numbers(text, result):
    trial_r2 = [scores["r2"] for name, scores in result["scores"].items() if name != "mean"]
    assert parse_numbers(text, "For single trials") == pytest.approx(trial_r2, abs=5e-4)
    baseline_r2 = result["video_scores"]["covariates"]["r2"]
    model_r2 = result["video_scores"]["model"]["r2"]
    interval = result["intervals"]["video_scores"]["gain"] if result["intervals"] else []
    expected = [baseline_r2, model_r2, model_r2 - baseline_r2, *interval]
    assert parse_numbers(text, "change takes the") == pytest.approx(expected, abs=5e-4)
    if interval:
        assert ("which includes zero" in text) == (interval[0] <= 0 <= interval[1])
    control_r2 = [entry["video_scores"]["r2"] for entry in result["controls"].values()]
    assert parse_numbers(text, "Among the controls") == pytest.approx(control_r2, abs=5e-4)
    assert f"({format_p_value(result['p_value'])})" in text


def create_source(directory, cache_directory, backbone, fps=1):
    cache = Cache(cache_directory)
    return Folder(directory, Extractor(choose_backbone(backbone, cache, "random", 64), cache, fps))


@pytest.fixture(scope="module")
def study_command(tmp_path_factory, cache_dir):
    """The simulated demo study, with a covariate, a copied video and a missing-value code."""
    directory = tmp_path_factory.mktemp("claims")
    video_directory, table_path = create_demo_study(Cache(cache_dir))
    shutil.copytree(video_directory, directory / "videos")
    shutil.copy(video_directory / "scene_01.mp4", directory / "videos/copy.mp4")
    rows = pd.read_csv(table_path)
    rows = pd.concat([rows, rows[rows["video"] == "scene_01.mp4"].assign(video="copy.mp4")])
    rows["viewing"] = [index % 3 for index in range(len(rows))]
    rows.iloc[20, rows.columns.get_loc("response")] = 999
    rows.to_csv(directory / "trials.csv", index=False)
    inputs = (f"videos={directory}/videos", f"trials={directory}/trials.csv", "columns.covariates=[viewing]")
    return App("recall", directory, *PIXELS, *inputs, f"cache_dir={cache_dir}")


@pytest.fixture(scope="module")
def run(study_command):
    return study_command()


@pytest.mark.parametrize(
    ("p_value", "expected"),
    [(1 / 1001, "p < .001"), (0.001, "p = .001"), (0.0234, "p = .023"), (1, "p > .999")],
)
def test_p_values_have_apa_form(p_value, expected):
    assert format_p_value(p_value) == expected


def test_summary_agrees_with_result(run):
    check_summary_numbers(read_report_text(run), run.result)
    check_summary_numbers(run.output, run.result)


def test_outliers_are_listed(run):
    assert [(entry["video"], entry["response_s"]) for entry in run.result["outliers"]] == [
        ("scene_02.mp4", 999)
    ]
    for text in (run.output, read_report_text(run)):
        assert re.search(r"scene_02\.mp4\s+p05\s+999", text)
    assert "robust SDs" in read_report_text(run).split("Methods")[-1]


def test_groups_are_shown_by_dry_run_and_report(study_command, run):
    assert run.result["groups"]["members"]["copy.mp4"] == ["copy.mp4", "scene_01.mp4"]
    assert "copy.mp4, scene_01.mp4" in read_report_text(run)
    assert re.search(r"scene_01\.mp4\s+16\s+\S+\s+copy\.mp4", study_command("dry_run=true").output)


@pytest.mark.parametrize(
    ("margins", "expected"),
    [
        ({"sum": -0.1, "pixels": 0.01}, "not beat pixels, so the gain cannot be attributed to a trained"),
        ({"sum": -0.1, "random": 0}, "not beat random, so the gain cannot be attributed to a trained"),
        ({"sum": 0.01, "pixels": -0.1}, "not beat sum, so the gain cannot be attributed to the threshold"),
        ({"sum": -0.1, "pixels": -0.1}, "scores above every control"),
        ({"sum": -0.1}, "No control shows whether the gain needs a network"),
    ],
)
def test_summary_attribution_follows_controls(run, margins, expected):
    result = RecallResult.from_dict(run.result)
    model = result.analysis.models["model"]
    controls = {
        name: replace(model, video_scores=replace(model.video_scores, r2=model.video_scores.r2 + margin))
        for name, margin in margins.items()
    }
    result = replace(
        result,
        analysis=replace(result.analysis, controls=controls),
        description=replace(result.description, has_network=True),
    )
    assert expected in describe_result(result)


def test_missing_intervals_are_explained(study_command):
    run = study_command("exclude.videos=[scene_1*,scene_2*,scene_07*,scene_08*,scene_09*,copy*]")
    text = read_report_text(run)
    assert run.result["intervals"] is None
    assert run.result["inference"]["no_interval_reason"] in text
    assert "95% CI" not in text
    check_summary_numbers(text, run.result)


def test_layer_usage_by_fold(run):
    layers = ["layer1", "layer2", "layer3"]
    choices = [["layer3"]] * 43 + [layers] * 20 + [["layer1"]]
    analysis = replace(
        RecallResult.from_dict(run.result).analysis,
        selected_layers=("layer3",),
        fold_count=len(choices),
        layers_by_fold=Counter(layer for choice in choices for layer in choice),
    )
    expected = "layer3 alone in 43, the average of all layers in 20, layer1 alone in 1 of 64."
    assert describe_layers(analysis, layers, selects_one_layer=True).endswith(expected)


@requires_data
def test_archive_summary_agrees_with_result(recall):
    run = recall(
        f"archive={ARCHIVE_DIRECTORY}",
        f"trials={ARCHIVE_DIRECTORY}/TCSE_3060_Comport_Last.xlsx",
        "columns=navez2023",
        "columns.covariates=[Eventfulness,Viewing]",
        "sensitivity=false",
    )
    check_summary_numbers(read_report_text(run), run.result)


def test_default_pixel_control_and_groups_reuse_cached_frames(tmp_path, monkeypatch):
    write_video(tmp_path / "videos/a.mp4", 3, 2)
    study = Study(create_source(tmp_path / "videos", tmp_path / "cache", "resnet18"))
    study.extract_traces()
    monkeypatch.delattr(sampling, "decode_video")
    assert list(study.extract_controls(study.names)) == ["pixels"]
    assert study.groups is None


def test_roseboom_random_control_reads_the_softmax(tmp_path):
    write_video(tmp_path / "videos/a.mp4", 0.7, 30)
    source = create_source(tmp_path / "videos", tmp_path / "cache", "alexnet", fps=30)
    study = Study(source, AnalysisConfig(Roseboom2019Accumulator()), ["output"], controls=["random"])
    actual = study.extract_controls(study.names)["random"].videos["a.mp4"].distances
    assert actual.tolist() == study.extract_traces().videos["a.mp4"].distances.tolist()


@pytest.mark.parametrize("name", ["events.csv", "predictions.csv"])
def test_study_preserves_input_table(tmp_path, name):
    write_video(tmp_path / "videos/a.mp4", 3, 2)
    content = "video,response\na.mp4,2\n"
    (tmp_path / name).write_text(content)
    study = Study(create_source(tmp_path / "videos", tmp_path / "cache", "pixels"), table=tmp_path / name)
    with pytest.raises(UserError, match=name):
        study.run(tmp_path)
    assert (tmp_path / name).read_text() == content
