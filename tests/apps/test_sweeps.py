"""Sweeps: failures, continuation, comparison and launchers."""

import json
import os
import shutil

import pandas as pd
import pytest
from scipy import stats
from support.commands import PROJECT_ROOT, TINY_SCHEDULE, App, call_main

from tempolab.apps.launch import get_config_directory
from tempolab.records.results import write_result

SMALL = (*TINY_SCHEDULE, "model.units=20")
# Ray binds to the loopback address only.
LAUNCHERS = {
    "joblib": ["hydra.launcher.n_jobs=2"],
    "submitit_local": [],
    "ray": ["+hydra.launcher.ray.init._node_ip_address=127.0.0.1", "+hydra.launcher.ray.init.num_cpus=2"],
}


# Launchers other than the default are tested with a job that imports no torch.
RECORD_SEED = """
import tempolab.apps.recall as app
from tempolab.apps.jobs import run_job
from tempolab.records.results import write_result
def record_seed(job):
    write_result(job.directory, {}, {"seed": job.settings.seed, "number": job.number})
app.run_task = lambda settings: run_job(settings, record_seed, ())
"""


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    app = App("train", tmp_path_factory.mktemp("sweep"))
    return app("-m", "seed=0,1", "model.leak=0.95,7,0.5", *SMALL, status=1)


def get_scores(run):
    return [result["scores"] for result in run.results]


def test_sweep_continues_after_failed_job(sweep):
    assert len(sweep.results) == 4
    assert "Failed jobs" in sweep.output


def test_rerun_executes_only_unfinished_jobs(sweep, train):
    modification_times = {path: path.stat().st_mtime_ns for path in sweep.directory.glob("*/result.json")}
    expected_scores = get_scores(sweep)
    deleted_path = sweep.directory / "5/result.json"
    deleted_path.unlink()
    shutil.rmtree(sweep.directory / "5/figures")
    rerun = train("-m", "seed=0,1", "model.leak=0.95,7,0.5", *SMALL, directory=sweep.directory, status=1)
    rewritten_paths = [path for path, time in modification_times.items() if path.stat().st_mtime_ns != time]
    assert rewritten_paths == [deleted_path]
    assert get_scores(rerun) == expected_scores


def test_sweep_refuses_directory_of_other_job(train):
    first = train("-m", "model=pixel_mean", *TINY_SCHEDULE)
    second = train("-m", "model=observer", *TINY_SCHEDULE, directory=first.directory, status=1)
    assert "other settings" in second.output
    assert first.results[0]["config"]["names"]["model"] == "pixel_mean"


def test_comparison_intervals_references_and_failures(sweep):
    status, output = call_main("compare", sweep.directory, render_figures=False)
    assert status == 0
    assert output.count("Failed:") == 2
    table = pd.read_csv(sweep.directory / "comparison.csv", index_col="model")
    assert list(table.index) == ["res model.leak=0.95", "res model.leak=0.5", "observer", "pixel_mean"]
    losses = [scores["in_sample"]["loss"] for scores in get_scores(sweep)]
    paired = pd.read_csv(sweep.directory / "paired.csv").iloc[0]
    interval = stats.ttest_rel(losses[::2], losses[1::2]).confidence_interval()
    assert paired["loss_in"] + paired["loss_in_margin"] == pytest.approx(interval.high)
    assert table["loss_in"].iloc[0] == pytest.approx((losses[0] + losses[2]) / 2)
    assert r"pixel\_mean" in (sweep.directory / "comparison.tex").read_text()


def test_training_batch_size_labels_model_not_dataset(train):
    run = train("-m", *SMALL, "seed=0", "data.training_batch_size=null,8")
    status, _ = call_main("compare", run.directory, render_figures=False)
    assert status == 0
    table = run.read_table("comparison")
    assert list(table["data"]) == ["box"] * 4
    assert list(table["model"][:2]) == [f"res data.training_batch_size={size}" for size in (None, 8)]


def test_parallel_sweep_matches_sequential_losses(sweep, train):
    """Each worker has two threads, where the sequential sweep has one."""
    environment = os.environ | {"OMP_NUM_THREADS": "4"}
    run = train.run_in_subprocess("-m", "model.leak=0.95,7,0.5", *SMALL, status=1, env=environment)
    for actual, expected in zip(get_scores(run), get_scores(sweep)[:2], strict=True):
        for split in ("in_sample", "out_of_sample"):
            assert actual[split]["loss"] == pytest.approx(expected[split]["loss"], abs=1e-3)
    assert "model.leak" in json.loads((run.directory / "1/failure.json").read_text())["error"]


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_launcher_runs_jobs_and_reports_failure(launcher, tmp_path):
    overrides = (f"hydra/launcher={launcher}", *LAUNCHERS[launcher], "seed=-1,5")
    run = App("recall", tmp_path).run_in_subprocess("-m", *overrides, before=RECORD_SEED, status=1)
    assert [(result["number"], result["seed"]) for result in run.results] == [(1, 5)]
    assert "seed" in json.loads((run.directory / "0/failure.json").read_text())["error"]


def test_joblib_matches_sequential_scores(train):
    """A job in another launcher's process traces its keys with the launching process's config loader."""
    overrides = ("fit=closed_form", *SMALL[:3], "model.units=20")
    run = train.run_in_subprocess("-m", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", *overrides)
    assert get_scores(run) == [train(*overrides).result["scores"]]


def test_ddp_metrics_match_single_process(train):
    """With a negligible learning rate, two ranks report what one process does on twice the batches."""
    overrides = (
        *("model.units=20", "data.batch_size=16", "data.test_batches=1", "fit.lr=1e-12"),
        *("trainer.max_epochs=2", "trainer.accelerator=cpu", "trainer.precision=32"),
    )
    ddp_overrides = ("trainer.devices=2", "trainer.strategy=ddp", "data.batches_per_epoch=2")
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    ddp_run = train.run_in_subprocess("-m", *overrides, *ddp_overrides, env=environment)
    single_process_run = train(*overrides, "data.batches_per_epoch=4")
    assert len(ddp_run.results) == 1
    assert ddp_run.output.count("Report:") == 1
    actual = ddp_run.read_table("0/metrics").filter(like="in_sample")
    expected = single_process_run.read_table("metrics").filter(like="in_sample")
    pd.testing.assert_frame_equal(actual, expected)


@pytest.fixture
def stub_recall(tmp_path, monkeypatch):
    """recall.py's real config and sweep logic, around a job that only writes its result."""

    def write_empty_result(job):
        job.prepare_output_directory()
        write_result(job.directory, {}, {})

    monkeypatch.setattr("tempolab.apps.recall_job.run_recall_job", write_empty_result)
    return App("recall", tmp_path)


@pytest.mark.parametrize("source", ["tables/**/t.csv", "tables"])
@pytest.mark.parametrize("changed_file", ["tables/t.csv", "tables/a/b/t.csv", "linked/t.csv"])
def test_changed_input_file_is_detected(source, changed_file, stub_recall, tmp_path):
    for name in ("tables/a/b", "linked"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "t.csv").write_text("video,response\n")
    (tmp_path / "tables/a/link").symlink_to(tmp_path / "linked")
    arguments = ("-m", f"trials={tmp_path / source}")
    directory = stub_recall(*arguments).directory
    assert "Already finished" in stub_recall(*arguments, directory=directory).output
    (tmp_path / changed_file).write_text("video,response\na,1\n")
    assert "the files of trials" in stub_recall(*arguments, directory=directory, status=1).output
    assert sorted(path.name for path in (directory / "0").iterdir()) == [".hydra", "result.json"]


def test_sweep_inside_input_directory_is_skipped(stub_recall, tmp_path):
    directory = stub_recall("-m", f"videos={tmp_path}").directory
    assert "Already finished" in stub_recall("-m", f"videos={tmp_path}", directory=directory).output


@pytest.mark.parametrize(
    ("override", "status"),
    [
        ("seed=0", 0),
        ("protocol=by_video", 0),
        ("protocol=by_group", 1),
        ("protocol=auto", 1),
        ("fps=2", 1),
        ("added_key=2", 1),
        ("added_group=other", 1),
        ("experiment=grouped", 1),
    ],
)
def test_format_1_job_under_later_config(override, status, stub_recall, tmp_path, monkeypatch):
    config_directory = shutil.copytree(get_config_directory(), tmp_path / "conf")
    primary_config = config_directory / "recall/config.yaml"
    text = primary_config.read_text().replace("  - common\n", "  - common\n  - added_group: default\n")
    primary_config.write_text(text + "\nadded_key: ${seed}\n")
    additions = {
        "added_group/default.yaml": "_target_: tempolab.Default",
        "added_group/other.yaml": "_target_: tempolab.Other",
        "backbone/pixels.yaml": "added_option: 1",
        "experiment/grouped.yaml": "# @package _global_\nprotocol: by_group",
    }
    for name, text in additions.items():
        (config_directory / "recall" / name).parent.mkdir(exist_ok=True)
        with (config_directory / "recall" / name).open("a") as file:
            file.write(text)
    monkeypatch.setattr("tempolab.apps.launch.get_config_directory", lambda: config_directory)
    directory = shutil.copytree(PROJECT_ROOT / "tests/fixtures/format1/recall_sweep", tmp_path / "sweep")
    arguments = (directory / "command.txt").read_text().removesuffix(",sum\n").split()
    output = stub_recall(*arguments, override, directory=directory, status=status).output
    assert ("other settings" if status else "Already finished") in output


RECORD_ENVIRONMENT = """
import json, os, time
import tempolab.apps.recall as app
from tempolab.apps.jobs import run_job
def record_environment(job):
    start = time.time()
    time.sleep(0.5)
    record = [start, time.time(), os.environ.get("CUDA_VISIBLE_DEVICES")]
    (job.directory / "environment.json").write_text(json.dumps(record))
app.run_task = lambda settings: run_job(settings, record_environment, ())
"""
TIME_OUT_AFTER_FIRST_CHECKPOINT = """
import os, signal
import tempolab.apps.train as app
from tempolab.apps.jobs import run_job
def train_until_timeout(job):
    replace = os.replace
    def replace_and_signal(source, destination):
        replace(source, destination)
        if str(destination).endswith("last.ckpt") and not job.continued:
            signal.raise_signal(signal.SIGUSR2)
    os.replace = replace_and_signal
    app.execute_job(job)
app.run_task = lambda settings: run_job(settings, train_until_timeout, ())
"""


def test_submitit_local_bounds_concurrency_and_keeps_gpus(tmp_path):
    environment = os.environ | {"OMP_NUM_THREADS": "2", "CUDA_VISIBLE_DEVICES": "3,5"}
    arguments = ("-m", "hydra/launcher=submitit_local", "seed=0,1,2")
    run = App("recall", tmp_path).run_in_subprocess(*arguments, before=RECORD_ENVIRONMENT, env=environment)
    records = [json.loads((run.directory / job / "environment.json").read_text()) for job in "012"]
    starts, ends, visible_gpus = zip(*records, strict=True)
    assert starts[2] > min(ends[:2])
    assert visible_gpus == ("3,5",) * 3


def test_submitit_local_requeues_after_timeout(sweep, train):
    run = train.run_in_subprocess(
        "-m", "hydra/launcher=submitit_local", *SMALL, before=TIME_OUT_AFTER_FIRST_CHECKPOINT
    )
    (log,) = run.directory.glob(".submitit/*/*_log.out")
    assert "Requeued job" in log.read_text()
    assert run.results[0]["scores"] == sweep.results[0]["scores"]
