import pickle

import numpy as np
import pytest
from support.commands import ARCHIVE_DIRECTORY, call_main, requires_data
from support.studies import build_design

from tempolab.errors import UserError
from tempolab.recall.accumulators import Navez2023Accumulator
from tempolab.recall.extraction.archive import read_archive
from tempolab.recall.outcomes.analysis import run_analysis
from tempolab.recall.outcomes.config import AnalysisConfig
from tempolab.recall.outcomes.duration import DurationOutcome
from tempolab.recall.tables import Columns, read_trials

ARCHIVE_OVERRIDES = (
    f"archive={ARCHIVE_DIRECTORY}",
    f"trials={ARCHIVE_DIRECTORY}/TCSE_3060_Comport_Last.xlsx",
    "columns=navez2023",
)
THESIS_OVERRIDES = ("protocol=navez2023", "accumulator=stored", "permutations=0")
BACKBONES = ("alexnet", "resnet18", "effnet_b0")


@requires_data
@pytest.mark.parametrize(
    ("overrides", "mse", "layers"),
    [
        ("backbone=alexnet regressor=vanilla", 291.0166, "conv2 pool5 fc7 output"),
        ("backbone=alexnet regressor=lasso", 257.5962, "conv1 pool1 pool2 pool5 fc6 output"),
        ("backbone=resnet18 regressor=lasso", 241.2486, "layer3 avgpool"),
        ("backbone=effnet_b0 regressor=lasso", 240.5008, "mbconv5 conv2"),
        ("regressor=svr layers=layer2", 265.4977, "layer2"),
        ("regressor=svr layers=layer3", 262.0578, "layer3"),
        ("regressor=svr layers=[layer2,layer3]", 265.7758, "layer2 layer3"),
        ("backbone=dr_tanet regressor=svr", 239.8059, "changed"),
        ("backbone=dr_tanet regressor=series", 237.6737, "changed"),
    ],
)
def test_thesis_scores_are_reproduced(overrides, mse, layers, recall):
    result = recall(*ARCHIVE_OVERRIDES, *THESIS_OVERRIDES, *overrides.split()).result
    errors = [result["scores"][name]["mse"] for name in ("mean", "duration", "model")]
    assert errors == pytest.approx([262.9350, 251.2363, mse], abs=0.02)
    assert result["selected_layers"] == layers.split()
    assert result["trials"]["used"] == 962 + 127


@requires_data
@pytest.mark.parametrize("backbone", BACKBONES)
def test_default_analysis_scores_on_archive(backbone, recall):
    sweep = recall(
        "-m",
        *ARCHIVE_OVERRIDES,
        f"backbone={backbone}",
        "protocol=by_video,auto,navez2023",
        "sensitivity=false",
    )
    by_video, by_group, split = sweep.results
    assert by_video["trials"]["used"] == 1163
    assert by_video["p_value"] < 0.01
    assert by_video["scores"]["model"]["r2"] >= 0.665
    assert by_video["noise_ceiling"] == pytest.approx(0.91, abs=0.03)
    assert by_group["protocol"] == "by_group"
    assert by_group["p_value"] < 0.01
    assert by_group["inference"]["permuted_within_groups"]
    assert by_group["video_scores"]["model"]["r2"] >= 0.66
    assert split["scores"]["model"]["mse"] <= 80


@requires_data
@pytest.mark.parametrize("response_s", [600, 999])
def test_archive_scores_are_robust_to_one_outlier(response_s):
    traces = read_archive(ARCHIVE_DIRECTORY, "resnet18")
    columns = Columns("Stimuli_Name", "Participant", "BlackScreen_Duration", "ms", group="Movie_Segment")
    trials = read_trials(
        ARCHIVE_DIRECTORY / "TCSE_3060_Comport_Last.xlsx", traces.videos, columns, outcome=DurationOutcome()
    )
    config = AnalysisConfig(permutations=0, sensitivity=False)
    design, outliers = build_design(trials, traces, config)
    assert outliers == ()
    expected = run_analysis(design, traces, config).result.models["model"].video_scores.r2
    trials.rows.loc[trials.rows["response"].idxmax(), "response"] = response_s
    design, outliers = build_design(trials, traces, config)
    assert [outlier.response_s for outlier in outliers] == [response_s]
    actual = run_analysis(design, traces, config).result.models["model"].video_scores.r2
    assert actual == pytest.approx(expected, abs=0.03)


@requires_data
@pytest.mark.parametrize("backbone", BACKBONES)
def test_thesis_accumulator_matches_published_counts(backbone):
    traces = read_archive(ARCHIVE_DIRECTORY, backbone)
    accumulator = Navez2023Accumulator()
    actual = accumulator.count_events(traces, accumulator.calibrate(traces)).mean
    expected = [trace.stored for trace in traces.videos.values()]
    assert np.corrcoef(actual.ravel(), np.ravel(expected))[0, 1] > 0.995


@requires_data
def test_thesis_experiment_skips_missing_backbones(recall):
    overrides = (
        "experiment=navez2023",
        f"archive={ARCHIVE_DIRECTORY}",
        "thesis=exp4,exp5,exp8",
        "shuffles=10",
    )
    sweep = recall(*overrides, "layers=[layer2,layer3]")
    assert len(sweep.results) == 2
    assert "holds no effnet_b4" in sweep.output
    assert len(sweep.results[0]["shuffle_test"]["real"]) == 10
    assert call_main("compare", sweep.directory)[0] == 0
    assert len(sweep.read_table("comparison")) == 2 + 3


def test_archive_rejects_executable_pickle(tmp_path):
    class ExecutablePayload:
        def __reduce__(self):
            return open, (str(tmp_path / "executed"), "w")

    (tmp_path / "videos_l2_64_resnet18.p").write_bytes(pickle.dumps({"a.mp4": {"fc": [ExecutablePayload()]}}))
    with pytest.raises(UserError, match="only plain numbers"):
        read_archive(tmp_path, "resnet18")
    assert not (tmp_path / "executed").exists()
