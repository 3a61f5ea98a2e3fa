"""Real wandb with an isolated configuration. A run's only host is a mock or a closed port on loopback."""

import json
import os
import socket
from functools import partial
from threading import Thread

import numpy as np
import pytest
from support.commands import TINY_SCHEDULE
from support.footage import draw_scene, write_video
from support.wandb_runs import (
    API_KEY,
    MockServer,
    find_offline_run,
    list_logged_figures,
    read_records,
    run_wandb_cli,
)

from tempolab.errors import UserError
from tempolab.records.tracking import find_credentials, start_tracking
from tempolab.reports.page import Page

SMALL_RUN_OVERRIDES = (*TINY_SCHEDULE, "model.units=20")
# As in a format-1 checkpoint: no run_name and no upload_frames.
LOGGER = {"name": "wandb", "project": "tempolab", "entity": None, "group": None, "tags": [], "mode": None}


@pytest.fixture(autouse=True)
def closed_url(tmp_path, monkeypatch):
    """Isolates wandb's settings, and sets its host to a port that refuses connections."""
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    for kind in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{kind}_DIR", str(tmp_path / f"wandb_{kind.lower()}"))
    monkeypatch.setenv("WANDB_CREDENTIALS_FILE", str(tmp_path / "credentials.json"))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB__DISABLE_STATS", "true")
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        monkeypatch.setenv("WANDB_BASE_URL", url)
        monkeypatch.setenv("WANDB__STATS_COREWEAVE_METADATA_BASE_URL", url)
        yield url


@pytest.fixture
def server(closed_url, monkeypatch):
    with MockServer() as mock:
        Thread(target=mock.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", mock.url)
        monkeypatch.setenv("WANDB_API_KEY", API_KEY)
        yield mock
        mock.shutdown()


def log_epochs(run_directory, epochs=(0,), run_id=None, **logger):
    run_directory.mkdir(exist_ok=True)
    with start_tracking(LOGGER | logger, run_directory, {}, run_id=run_id) as tracker:
        for epoch in epochs:
            tracker.log_metrics({"epoch": epoch})
    return tracker.run_id


def get_history(server, key):
    return [json.loads(line)[key] for line in server.history.values()]


def test_sweep_without_api_key_logs_offline_run_per_job(train):
    overrides = ("logger=wandb", "logger.tags=pilot", "logger.run_name=first")
    sweep = train("-m", "seed=0,1", *overrides, *SMALL_RUN_OVERRIDES)
    assert sweep.output.count("wandb sync") == 2
    runs = []
    for seed in (0, 1):
        records = read_records(sweep.directory / str(seed))
        runs.append(records["run"][0])
        assert runs[-1]["config"]["update"]["seed"] == seed
        assert runs[-1]["tags"] == ["pilot"]
        assert runs[-1]["display_name"] == "first"
        assert "exit" in records
        *epochs, figures = (record["item"] for record in records["history"])
        losses = sweep.read_table(f"{seed}/metrics")["in_sample/loss"].tolist()
        assert [epoch["in_sample/loss"] for epoch in epochs] == pytest.approx(losses)
        assert any(name.startswith("frames_in_sample") for name in figures)
    assert "upload_frames" not in sweep.output
    assert runs[0]["run_id"] != runs[1]["run_id"]
    assert runs[0]["run_group"] == runs[1]["run_group"]

    resumed = train(f"resume={sweep.directory}/0/checkpoints/last.ckpt", "trainer.max_epochs=3")
    assert read_records(resumed.directory)["run"][0]["run_id"] == runs[0]["run_id"]


def test_recall_logs_result_and_figures(recall):
    run = recall("backbone=pixels", "logger=wandb", "sensitivity=false", "permutations=19")
    assert any("p_value" in summary["update"] for summary in read_records(run.directory)["summary"])
    assert list_logged_figures(run.directory) == {path.stem for path in run.directory.glob("figures/*.png")}


def test_logger_mode_overrides_wandb_offline(server, tmp_path):
    run_wandb_cli("offline")
    log_epochs(tmp_path / "default")
    assert find_offline_run(tmp_path / "default").is_dir()
    assert server.request_count == 0
    log_epochs(tmp_path / "online", mode="online")
    assert get_history(server, "epoch") == [0]


def test_disabled_mode_logs_nothing(server, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    log_epochs(tmp_path / "run")
    assert server.request_count == 0
    assert "wandb sync" not in capsys.readouterr().out


def test_no_request_without_api_key(server, tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    log_epochs(tmp_path / "run")
    assert find_offline_run(tmp_path / "run").is_dir()
    assert server.request_count == 0


def test_login_with_custom_host(server, tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    run_wandb_cli("login", "--host", server.url, API_KEY)
    assert server.url in (tmp_path / "wandb_config/settings").read_text()
    monkeypatch.delenv("WANDB_BASE_URL")
    log_epochs(tmp_path / "run", (0, 1))
    assert get_history(server, "epoch") == [0, 1]


def test_default_host_credentials_lookup(closed_url, tmp_path):
    """Resolves credentials only: no run starts, and no request is made."""
    import wandb
    from wandb.sdk.lib.wbauth import write_netrc_auth

    default_url = wandb.Settings().base_url
    write_netrc_auth(host=default_url, api_key=API_KEY)
    try:
        assert find_credentials(default_url).api_key == API_KEY
        assert find_credentials(closed_url) is None
    finally:
        wandb.teardown()


def test_unreachable_host_falls_back_to_offline(closed_url, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WANDB_API_KEY", API_KEY)
    monkeypatch.setenv("WANDB_HTTP_TIMEOUT", "1")
    log_epochs(tmp_path / "run")
    assert read_records(tmp_path / "run")["history"][0]["item"]["epoch"] == 0
    assert closed_url in capsys.readouterr().out


def test_rejected_run_error(server, tmp_path):
    server.rejected_query = "upsertBucket"
    with pytest.raises(UserError, match=r"Check logger\.entity"):
        log_epochs(tmp_path / "run", entity="other_lab")


def test_resumed_offline_run_syncs_to_one_curve(server, tmp_path):
    run_id = log_epochs(tmp_path / "first", (0, 1), mode="offline")
    log_epochs(tmp_path / "second", (2, 3), run_id, mode="offline")
    for part in ("first", "second"):
        run_wandb_cli("sync", find_offline_run(tmp_path / part))
    assert get_history(server, "epoch") == [0, 1, 2, 3]
    assert get_history(server, "_step") == [0, 1, 2, 3]


def test_user_array_frames_not_logged(train, tmp_path):
    frames = np.random.default_rng(0).random((20, 3, 6, 6), np.float32)
    np.savez(tmp_path / "arrays.npz", frames=frames, masks=frames > 0.5)
    overrides = ("data=arrays", f"data.in_sample={tmp_path}/arrays.npz", "model=pixel_mean", "fit=none")
    run = train(*overrides, "logger=wandb")
    assert (run.directory / "figures/frames_in_sample.png").exists()
    assert list_logged_figures(run.directory) == {"iou_by_step"}
    assert "logger.upload_frames=true: frames_in_sample" in run.output


def test_dr_tanet_does_not_log_footage(train, tmp_path):
    for index in range(2):
        write_video(tmp_path / f"{index}.mp4", seconds=3, rate=5, draw=partial(draw_scene, variant=index))
    overrides = (
        "data.image_size=64",
        "data.batch_size=2",
        "data.test_pairs=2",
        "model.encoder_weights=random",
    )
    run = train(
        "model=dr_tanet", "data=pairs", f"data.root={tmp_path}", "fit=none", "logger=wandb", *overrides
    )
    assert (run.directory / "figures/pairs.png").exists()
    assert list_logged_figures(run.directory) == set()


@pytest.mark.parametrize(
    ("logger", "expected"), [({}, {"curve"}), ({"upload_frames": True}, {"curve", "undeclared"})]
)
def test_figure_upload_requires_declaration_or_upload_frames(logger, expected, tmp_path):
    page = Page(tmp_path, "Title")
    with page.add_figure("curve", "", 1, 1, shows_user_frames=False):
        pass
    with page.add_figure("undeclared", "", 1, 1):
        pass
    with start_tracking(LOGGER | logger, tmp_path, {}) as tracker:
        tracker.log_summary({}, page.figures)
    assert list_logged_figures(tmp_path) == expected


def test_integer_tag_conversion(tmp_path):
    with start_tracking(LOGGER | {"tags": [2027, "pilot"]}, tmp_path, {}) as tracker:
        assert tracker.run.tags == ("2027", "pilot")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("project", "lab/pilot"),
        ("project", "x" * 129),
        ("entity", ["lab"]),
        ("tags", [""]),
        ("tags", ["x" * 65]),
        ("tags", [1.1]),
        ("tags", [["nested"]]),
        ("mode", "ofline"),
        ("mode", "online"),  # without a key
        ("upload_frames", "no"),
        ("name", "my_run"),
    ],
)
def test_invalid_logger_value_error(key, value, tmp_path):
    with pytest.raises(UserError, match=f"^logger.{key}") as raised:
        log_epochs(tmp_path / "run", **{key: value})
    assert len(str(raised.value).splitlines()) <= 2


def test_invalid_wandb_variable_error(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "ofline")
    with pytest.raises(UserError, match=r"^Invalid WANDB_.*'offline'"):
        log_epochs(tmp_path / "run")
