"""The output directory: its lock, the protection of inputs, and the archive of earlier runs."""

import json
import os
import shutil

import pytest
from support.commands import TINY_SCHEDULE, App
from support.footage import write_video

from tempolab.apps.jobs import run_job
from tempolab.apps.launch import launch_app
from tempolab.apps.train import INPUT_KEYS, KEYS
from tempolab.errors import UserError
from tempolab.records.output_files import TRAIN_OUTPUTS
from tempolab.records.run_directory import LOCK_FILE, RunDirectory
from tempolab.training.checkpoints import read_checkpoint

SMALL = (*TINY_SCHEDULE, "data.frame_size=[6,6]", "data.steps=4", "model.units=6")
PIXELS = ("backbone=pixels", "backbone.image_size=32", "permutations=19")


def read_files(directory):
    """Returns the content of every file but the lock and the archive, by relative path."""
    paths = [path.relative_to(directory) for path in directory.rglob("*") if path.is_file()]
    return {
        path.as_posix(): (directory / path).read_bytes()
        for path in paths
        if path != LOCK_FILE and path.parts[0] != "previous"
    }


def get_archive(directory):
    (archive,) = (directory / "previous").iterdir()
    return archive


def run_job_function(monkeypatch, directory, job_function, *overrides):
    """Runs Hydra on train.py's config, with `job_function` as the job."""
    monkeypatch.setattr("sys.argv", ["train", f"hydra.run.dir={directory}", *overrides])
    launch_app("train", lambda settings: run_job(settings, job_function, INPUT_KEYS), KEYS)


def prepare_directory(job):
    job.prepare_output_directory()


@pytest.fixture(scope="module")
def train_run(tmp_path_factory):
    app = App("train", tmp_path_factory.mktemp("train"), render_figures=True)
    return app(*SMALL, "export_states=true", "shifts=true")


@pytest.fixture(scope="module")
def recall_run(tmp_path_factory, cache_dir):
    app = App("recall", tmp_path_factory.mktemp("recall"), f"cache_dir={cache_dir}", render_figures=True)
    return app(*PIXELS)


@pytest.fixture
def train_directory(train_run, tmp_path):
    return shutil.copytree(train_run.directory, tmp_path / "out")


@pytest.fixture
def recall_directory(recall_run, tmp_path):
    return shutil.copytree(recall_run.directory, tmp_path / "out")


@pytest.mark.parametrize("fixture_name", ["train_directory", "recall_directory"])
def test_every_output_is_archived_before_the_first_write(fixture_name, request, monkeypatch):
    directory = request.getfixturevalue(fixture_name)
    earlier_files = read_files(directory)
    run_job_function(monkeypatch, directory, prepare_directory, "seed=3")
    assert read_files(get_archive(directory)) == earlier_files
    assert set(read_files(directory)) == {".hydra/config.yaml", ".hydra/hydra.yaml", ".hydra/overrides.yaml"}
    assert (directory / ".hydra/overrides.yaml").read_text() == "- seed=3\n"


def test_user_files_stay_in_working_directory(train_directory, monkeypatch):
    user_files = dict.fromkeys(
        ["notes.txt", "events.csv", "model.json", "figures/plot.png", "checkpoints/best.ckpt"], b"user data"
    )
    for name, content in user_files.items():
        (train_directory / name).write_bytes(content)
    monkeypatch.chdir(train_directory)
    run_job_function(monkeypatch, ".", prepare_directory)
    assert user_files.items() <= read_files(train_directory).items()
    assert not (train_directory / "result.json").exists()


@pytest.mark.parametrize("name", ["metrics.csv", "report.html", "failure.json", "checkpoints/last.ckpt"])
def test_user_file_with_output_name_is_not_overwritten(name, train, tmp_path):
    path = tmp_path / "out" / name
    path.parent.mkdir(parents=True)
    path.write_text("user data")
    assert str(path) in train(*SMALL, directory=tmp_path / "out", status=1).output
    assert read_files(tmp_path / "out") == {name: b"user data"}


def test_refused_and_dry_runs_leave_earlier_run_unchanged(recall_directory, recall):
    earlier_files = read_files(recall_directory)
    assert "fps" in recall(*PIXELS, "fps=-1", directory=recall_directory, status=1).output
    recall(*PIXELS, "dry_run=true", directory=recall_directory)
    assert read_files(recall_directory) == earlier_files
    assert not (recall_directory / "previous").exists()


@pytest.mark.parametrize("writes_output", [False, True])
def test_failed_run_restores_earlier_run_unless_it_wrote_output(writes_output, train_directory, monkeypatch):
    def fail_after_preparation(job):
        job.prepare_output_directory()
        if writes_output:
            (job.directory / "metrics.csv").write_text("epoch,elapsed_s,loss\n")
        raise UserError("Refused.")

    earlier_files = read_files(train_directory)
    checkpoint = train_directory / "checkpoints/last.ckpt"
    with pytest.raises(SystemExit):
        run_job_function(monkeypatch, train_directory, fail_after_preparation, f"resume={checkpoint}")
    assert read_files(get_archive(train_directory) if writes_output else train_directory) == earlier_files
    assert (train_directory / "previous").exists() == writes_output
    assert (train_directory / "failure.json").exists() == writes_output


def test_failure_alone_is_replaced_without_archive(train, monkeypatch):
    directory = train("seed=-1", status=1).directory
    assert "seed" in json.loads((directory / "failure.json").read_text())["error"]
    run_job_function(monkeypatch, directory, prepare_directory)
    assert [path.name for path in directory.iterdir()] == [".hydra"]


@pytest.mark.parametrize("source", ["out/events.csv", "out/ev*.csv", "link.csv"])
@pytest.mark.parametrize("content", ["video,response\na,1\n", "video,time_s,layer,distance,response\n"])
def test_input_table_is_never_overwritten(source, content, recall, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/events.csv").write_text(content)
    (tmp_path / "link.csv").symlink_to("out/events.csv")
    run = recall(f"trials={tmp_path / source}", "videos=absent", directory=tmp_path / "out", status=1)
    assert f"trials={tmp_path / source} reads" in run.output
    assert "hydra.run.dir" in run.output
    assert read_files(run.directory) == {"events.csv": content.encode()}


@pytest.mark.parametrize(("key", "last_epoch"), [("resume", 2), ("weights", 0)])
def test_checkpoint_of_same_directory_is_an_input(key, last_epoch, train_directory, train):
    earlier_files = read_files(train_directory)
    overrides = [override for override in SMALL if "max_epochs" not in override]
    overrides += [f"{key}={train_directory}/checkpoints/last.ckpt", f"trainer.max_epochs={last_epoch + 1}"]
    run = train(*overrides, directory=train_directory)
    assert read_checkpoint(run.checkpoint)["epoch"] == last_epoch
    assert read_files(get_archive(train_directory)) == earlier_files
    assert str(get_archive(train_directory)) in run.output


def test_fitted_model_of_same_directory_is_an_input(recall_directory, recall, tmp_path):
    earlier_files = read_files(recall_directory)
    write_video(tmp_path / "videos/new.mp4", seconds=4)
    run = recall(
        f"fitted={recall_directory}/model.json", f"videos={tmp_path}/videos", directory=recall_directory
    )
    assert list(run.read_table("predictions")["video"]) == ["new.mp4"]
    assert (recall_directory / "model.json").read_bytes() == earlier_files["model.json"]
    assert read_files(get_archive(recall_directory)) == earlier_files


@pytest.mark.parametrize("moved_count", [1, 5, -1])
def test_interrupted_archive_is_completed(moved_count, train_directory, monkeypatch):
    earlier_files = read_files(train_directory)
    for name in sorted(earlier_files, reverse=True)[:moved_count]:
        os.renames(train_directory / name, train_directory / "previous/incomplete" / name)
    run_job_function(monkeypatch, train_directory, prepare_directory)
    assert get_archive(train_directory).name != "incomplete"
    assert read_files(get_archive(train_directory)) == earlier_files


def test_concurrent_run_is_refused(train, tmp_path, monkeypatch):
    def start_second_run(job):
        earlier_files = read_files(job.directory)
        second_run = train.run_in_subprocess(*SMALL, directory=job.directory, status=1)
        assert "Another run is writing" in second_run.output
        assert read_files(job.directory) == earlier_files

    run_job_function(monkeypatch, tmp_path / "out", start_second_run)
    run_job_function(monkeypatch, tmp_path / "out", prepare_directory)


@pytest.mark.parametrize("variable", ["SLURM_PROCID", "LOCAL_RANK"])
def test_secondary_rank_shares_directory(variable, train_directory, monkeypatch):
    earlier_files = read_files(train_directory)
    monkeypatch.setenv(variable, "1")
    with RunDirectory(train_directory, "hydra.run.dir", TRAIN_OUTPUTS, {}).lock():
        run_job_function(monkeypatch, train_directory, prepare_directory, "trainer.devices=2")
        with pytest.raises(SystemExit):
            run_job_function(monkeypatch, train_directory, prepare_directory)
    assert read_files(train_directory) == earlier_files
