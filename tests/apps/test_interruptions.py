import random
import signal
import time

import pytest
import torch
from support.commands import App
from support.footage import write_video

from tempolab.training.checkpoints import read_checkpoint

JOB = ("model=deep_res2", "model.units=[40,40]", "model.dropout=0.2", "fit.linear_decay=true")
SCHEDULE = (
    "data.batch_size=100",
    "data.batches_per_epoch=10",
    "data.test_batches=1",
    "trainer.max_epochs=25",
)
# Writes past this size fail, as they do on a full disk.
FILE_SIZE_LIMIT_SCRIPT = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))"


def wait_until(condition, process):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None, process.communicate(timeout=5)[0]
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture(scope="module")
def uninterrupted_run(tmp_path_factory):
    return App("train", tmp_path_factory.mktemp("uninterrupted_run"))(*JOB, *SCHEDULE)


@pytest.mark.parametrize(
    "stop_signal", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT], ids=lambda value: value.name
)
def test_resume_after_signal_equals_uninterrupted_run(stop_signal, train, uninterrupted_run, tmp_path):
    directory = tmp_path / "stopped"
    sigint_script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    process = train.start(*JOB, *SCHEDULE, directory=directory, before=sigint_script)
    wait_until((directory / "checkpoints/last.ckpt").exists, process)
    time.sleep(random.Random(stop_signal).uniform(0, 0.3))
    process.send_signal(stop_signal)
    output = process.communicate(timeout=100)[0]
    assert process.returncode
    assert "Traceback" not in output
    assert not (directory / "result.json").exists()
    assert read_checkpoint(directory / "checkpoints/last.ckpt")["epoch"] < 24

    resumed = train(f"resume={directory}/checkpoints/last.ckpt")
    actual, expected = (read_checkpoint(run.checkpoint)["state_dict"] for run in (resumed, uninterrupted_run))
    assert all(
        torch.equal(actual[name], weight) for name, weight in expected.items() if torch.is_tensor(weight)
    )
    assert (
        resumed.read_table("metrics")
        .drop(columns="elapsed_s")
        .equals(uninterrupted_run.read_table("metrics").drop(columns="elapsed_s"))
    )


def test_failed_write_preserves_checkpoint(train, uninterrupted_run):
    expected_bytes = uninterrupted_run.checkpoint.read_bytes()
    keys = (f"resume={uninterrupted_run.checkpoint}", "trainer.max_epochs=26")
    run = train.run_in_subprocess(
        *keys, directory=uninterrupted_run.directory, before=FILE_SIZE_LIMIT_SCRIPT, status=1
    )
    assert "Traceback" not in run.output
    assert "last.ckpt" in run.output
    assert uninterrupted_run.checkpoint.read_bytes() == expected_bytes
    assert not list(run.directory.rglob("*.partial"))


def test_killed_extraction_reuses_cached_traces(tmp_path):
    for index, seconds in enumerate((2, 2.5, 30)):
        write_video(tmp_path / f"videos/{index}.mp4", seconds=seconds)
    recall = App("recall", tmp_path, f"cache_dir={tmp_path}/cache")
    trace_directory = tmp_path / "cache/traces"
    keys = (
        "backbone=pixels",
        "backbone.image_size=512",
        f"videos={tmp_path}/videos",
        "fps=25",
        "frame_cache_gb=0",
    )
    process = recall.start(*keys, directory=tmp_path / "killed")
    wait_until(lambda: len(list(trace_directory.glob("*.npz"))) == 2, process)
    process.kill()
    process.communicate()
    modification_times = {path: path.stat().st_mtime_ns for path in trace_directory.glob("*.npz")}
    assert len(modification_times) == 2
    assert not (tmp_path / "killed/result.json").exists()
    assert recall(*keys).result["videos"] == 3
    assert modification_times == {path: path.stat().st_mtime_ns for path in modification_times}
