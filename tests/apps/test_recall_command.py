import json
import os

import numpy as np
import pytest
from support.commands import TINY_SCHEDULE, App
from support.footage import draw_scene, write_video

# Exits if the process opens a connection or resolves a host name, and prints whether torch was imported.
AUDIT_SCRIPT = """
import atexit, os, sys
def audit_sockets(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        print(event, arguments, flush=True)
        os._exit(99)
sys.addaudithook(audit_sockets)
atexit.register(lambda: print("torch:", "torch" in sys.modules))
"""
PIXELS = ("backbone=pixels", "backbone.image_size=32")


@pytest.fixture(scope="module")
def demo_run(tmp_path_factory, cache_dir):
    return App("recall", tmp_path_factory.mktemp("demo"), f"cache_dir={cache_dir}")()


@pytest.fixture(scope="module")
def video_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lab") / "vidéos (2024_01), [all]"
    for index in range(4):
        write_video(
            directory / f"{index}.mp4",
            4 + index,
            5,
            draw=lambda time, size, seed=index: draw_scene(time, size, seed),
        )
    return directory


def test_demo_is_labeled_as_simulated(demo_run):
    assert demo_run.result["simulated"]
    assert "simulated" in demo_run.output
    assert "simulated" in (demo_run.directory / "report.html").read_text()


def test_demo_detects_simulated_effect(demo_run):
    result = demo_run.result
    assert result["p_value"] < 0.01
    assert result["trials"]["used"] == 384
    assert len(demo_run.read_table("predictions")) == 384
    assert set(result["controls"]) == {"sum", "pixels"}
    assert len(result["sensitivity"]) == 12
    assert list(demo_run.read_table("traces")) == ["video", "time_s", "layer", "distance"]
    events = demo_run.read_table("events")
    assert len(events) > 100
    assert (events["distance"] >= events["threshold"]).all()


def test_cached_sweep_needs_no_torch_or_network(demo_run, recall):
    run = recall.run_in_subprocess("-m", "layers=layer2,avgpool", "sensitivity=false", before=AUDIT_SCRIPT)
    assert "torch: False" in run.output
    assert [result["layers"] for result in run.results] == [["layer2"], ["avgpool"]]
    assert [result["timing"]["extract_s"] for result in run.results] == [0, 0]


def test_default_runs_open_no_connection(demo_run, video_directory, train, tmp_path):
    # Libraries disable their telemetry under CI, which would hide it from this test.
    environment = {name: value for name, value in os.environ.items() if name != "CI"}
    recall_run = App("recall", tmp_path, f"cache_dir={tmp_path}/cache").run_in_subprocess(
        f"videos={video_directory}", before=AUDIT_SCRIPT, env=environment
    )
    assert "torch: True" in recall_run.output
    assert recall_run.result["timing"]["extract_s"] > 0
    train_run = train.run_in_subprocess(
        *TINY_SCHEDULE, "model.units=20", before=AUDIT_SCRIPT, env=environment
    )
    assert train_run.result["scores"]


def test_help_imports_no_torch(recall, train):
    for app, expected, unexpected in ((recall, "backbone:", "deep_res2"), (train, "deep_res2", "backbone:")):
        output = app.run_in_subprocess("--help", before=AUDIT_SCRIPT).output
        assert expected in output
        assert unexpected not in output
        assert "torch: False" in output


def test_fitted_model_matches_loglinear_equation(demo_run, video_directory, recall):
    model_path = demo_run.directory / "model.json"
    run = recall(f"fitted={model_path}", f"videos={video_directory}")
    loglinear = json.loads(model_path.read_text())["model"]["loglinear"]
    predictions = run.read_table("predictions")
    counts = run.read_table("accumulators")
    selected_counts = counts[counts["layer"].isin(demo_run.result["selected_layers"])]
    mean_counts = selected_counts.groupby("video")["count"].mean()
    terms = np.log([predictions["duration_s"], 1 + mean_counts]).T
    expected = np.exp(loglinear["intercept"] + terms @ loglinear["coefficients"])
    np.testing.assert_allclose(predictions["predicted_s"], expected)
    bounds = predictions[["trial_low_s", "low_s", "predicted_s", "high_s", "trial_high_s"]]
    assert (np.diff(bounds, axis=1) > 0).all()
    assert predictions["extrapolated"].all()
    assert run.result["simulated"]


def test_fitted_model_refuses_other_fps(demo_run, video_directory, recall):
    arguments = (f"fitted={demo_run.directory}/model.json", f"videos={video_directory}", "fps=2")
    message = recall.run_expecting_error(*arguments)
    assert "fps" in message
    assert "1.0" in message
    assert "2.0" in message


@pytest.mark.parametrize("regressor", ["lasso", "svr", "series"])
def test_regressor_round_trip_through_model_json(regressor, recall):
    run = recall(*PIXELS, f"regressor={regressor}", "sensitivity=false", "permutations=0")
    predicted = recall(f"fitted={run.directory}/model.json").read_table("predictions")["predicted_s"]
    observed = run.read_table("predictions").groupby("video")["observed_s"].mean()
    assert np.corrcoef(predicted, observed)[0, 1] > 0.85


def test_dry_run_and_run_with_too_few_videos(video_directory, recall, tmp_path):
    (tmp_path / "my data.csv").write_text("video,RT (ms)\n0,1500\n1,2500\n1,3500\n3,NA\n")
    arguments = (
        *PIXELS,
        f"videos={video_directory}",
        f"trials={tmp_path}/my data.csv",
        "columns.response=RT (ms)",
        "columns.unit=ms",
    )
    dry_run = recall(*arguments, "dry_run=true")
    assert ["1.mp4", "2", "3.000"] in [line.split() for line in dry_run.output.splitlines()]
    assert "3 of 4 rows" in dry_run.output
    assert not (dry_run.directory / "traces.csv").exists()
    run = recall(*arguments, "exclude.videos=[2.mp4]")
    assert "Too few videos" in run.output
    assert run.result["excluded"]["videos"] == ["2.mp4"]
    assert not run.result["scores"]


def test_invalid_videos_are_listed_and_valid_ones_cached(tmp_path):
    write_video(tmp_path / "videos/short.mp4", 0.5)
    write_video(tmp_path / "videos/z_valid.mp4")
    (tmp_path / "videos/empty.mp4").touch()
    (tmp_path / "videos/noise.avi").write_bytes(np.random.default_rng(0).bytes(9000))
    message = App("recall", tmp_path).run_expecting_error(
        *PIXELS, f"videos={tmp_path}/videos", f"cache_dir={tmp_path}/cache"
    )
    for name in ("short.mp4", "empty.mp4", "noise.avi"):
        assert name in message
    assert "z_valid" not in message
    assert len(list(tmp_path.glob("cache/traces/*.npz"))) == 1


def test_parallel_shards_share_cache(video_directory, tmp_path):
    recall = App("recall", tmp_path, *PIXELS, f"videos={video_directory}", f"cache_dir={tmp_path}/cache")
    recall.run_in_subprocess("-m", "shards=2", "shard=0,1,1", "hydra.launcher.n_jobs=3")
    result = recall().result
    assert result["videos"] == 4
    assert result["timing"]["extract_s"] == 0


def test_roseboom_implies_alexnet_softmax_at_30_fps(tmp_path, recall):
    write_video(tmp_path / "videos/a.mp4", 0.6, 30)
    run = recall(
        "accumulator=roseboom2019",
        "backbone.weights=random",
        "backbone.image_size=64",
        f"videos={tmp_path}/videos",
    )
    distances = run.read_table("traces").groupby("layer", sort=False)["distance"]
    assert distances.size().to_dict() == dict.fromkeys(["conv2", "pool5", "fc7", "output"], 17)
    assert run.result["thresholds"]["fc7"] == [5, 35]
    assert 0 < distances.max()["output"] < 1e-3


def test_failed_download_names_weights_key(video_directory, recall, tmp_path):
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    output = recall.run_in_subprocess(f"videos={video_directory}", env=environment, status=1).output
    assert "backbone.weights" in output
    assert len(output.splitlines()) == 1


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("videos=2024_01", "no directory 2024_01"),
        ("layers=layer9", "layer1, layer2"),
        ("backbone=vgg", "effnet_b0"),
        ("backbone=dr_tanet", "python train.py experiment=dr_tanet_quick"),
        ("backbone.weights=absent.pt", "backbone.weights"),
        ("columns.response=rt", "video, participant, response"),
        ("columns.unit=min", "s, ms"),
        ("protocol=by_group", "columns.group"),
        ("accumulator.tau=-1", "above 0"),
        ("fps=0", "above 0"),
        ("trials=a.csv", "videos=DIRECTORY"),
        ("+regressor.alpha=1", "regressor.alpha"),
        ("+regressor.C=3", "Unknown key 'regressor.C'"),
        ("regressor._target_=absent.Regressor", "regressor._target_"),
    ],
)
def test_invalid_override_gives_one_line_error(recall, override, expected):
    message = recall.run_expecting_error(override)
    assert expected in message
    assert len(message.splitlines()) == 1
