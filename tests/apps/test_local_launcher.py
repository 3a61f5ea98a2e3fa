"""The default launcher of `-m`. Most sweeps here run recall.py's config around a job that needs no torch."""

import json
import os
import signal
import time
from pathlib import Path

import pytest
from support.commands import App

from tempolab.apps.resources import count_workers, read_available_memory
from tempolab.apps.worker import WorkItem
from tempolab.apps.worker_pool import select_item

GIB = 1 << 30
SCRIPT = """
import json, os, signal, time
import tempolab.apps.local_sweep as local_sweep
import tempolab.apps.recall as app
import tempolab.apps.worker_pool as worker_pool
from tempolab.records.results import write_result
local_sweep.list_job_modules = lambda settings: []
def execute_job(job):
    with (job.directory / "attempts.txt").open("a") as file:
        print(os.getpid(), file=file)
    attempt_count = len((job.directory / "attempts.txt").read_text().split())
    {statement}
    environment = {{name: os.environ.get(name) for name in ("OMP_NUM_THREADS", "GOMP_SPINCOUNT")}}
    write_result(job.directory, {{}}, {{"pid": os.getpid(), "parent_pid": os.getppid(), **environment}})
app.execute_job = execute_job
"""


def create_options(statement="pass", core_count=2, setup="", **variables):
    environment = {name: value for name, value in os.environ.items() if name != "GOMP_SPINCOUNT"}
    environment |= {"OMP_NUM_THREADS": str(core_count), "CUDA_VISIBLE_DEVICES": "", **variables}
    return {"before": SCRIPT.format(statement=statement) + setup, "env": environment}


def read_attempts(job_directory):
    path = job_directory / "attempts.txt"
    return [int(pid) for pid in path.read_text().split()] if path.exists() else []


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    try:
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


@pytest.fixture
def app(tmp_path):
    return App("recall", tmp_path)


@pytest.mark.parametrize(
    ("core_count", "arguments", "process_count", "thread_count"),
    [
        (2, ["seed=0,1,2,3"], 2, "1"),
        (4, ["seed=0,1"], 2, "2"),
        (2, ["seed=0,1", "hydra.launcher.n_jobs=1"], 1, "2"),
        (2, ["seed=0,1", "hydra/launcher=basic"], 1, "2"),
    ],
)
def test_workers_are_reused_and_share_threads(core_count, arguments, process_count, thread_count, app):
    results = app.run_in_subprocess("-m", *arguments, **create_options(core_count=core_count)).results
    assert len({result["pid"] for result in results}) == process_count
    assert {result["OMP_NUM_THREADS"] for result in results} == {thread_count}
    assert {result["parent_pid"] == os.getpid() for result in results} == {process_count == 1}
    assert all(result["GOMP_SPINCOUNT"] for result in results)


def test_explicit_wait_policy_is_kept(app):
    run = app.run_in_subprocess(**create_options(OMP_WAIT_POLICY="ACTIVE"))
    assert run.result["GOMP_SPINCOUNT"] is None


def test_invalid_job_count_is_refused(app):
    assert "hydra.launcher.n_jobs" in app.run_expecting_error("-m", "hydra.launcher.n_jobs=0")


def test_killed_job_is_retried_alone_and_then_fails(app):
    statement = "if job.number == 0 or (job.number, attempt_count) == (1, 1): os.kill(os.getpid(), 9)"
    run = app.run_in_subprocess("-m", "seed=0,1,2", status=1, **create_options(statement))
    assert [len(read_attempts(run.directory / job)) for job in "012"] == [2, 2, 1]
    assert len(run.results) == 2
    assert "killed" in json.loads((run.directory / "0/failure.json").read_text())["error"]
    assert run.output.strip().endswith(f"Failed jobs: {run.directory / '0'}")


def test_pool_shrinks_when_memory_is_low(app):
    setup = "readings = iter([1000])\nworker_pool.read_available_memory = lambda: next(readings, 1)"
    statement = "time.sleep(1 if job.number == 0 or attempt_count == 1 else 0)"
    run = app.run_in_subprocess("-m", "seed=0,1", **create_options(statement, setup=setup))
    assert run.output.count("Memory is low") == 1
    assert len(run.results) == 2


@pytest.mark.parametrize(
    ("send_signal", "signal_number", "status"),
    [
        (os.killpg, signal.SIGINT, 130),
        (os.kill, signal.SIGINT, 130),
        (os.kill, signal.SIGTERM, 143),
        (os.kill, signal.SIGKILL, -9),
    ],
)
def test_signal_stops_every_worker(send_signal, signal_number, status, app, tmp_path):
    directory = tmp_path / "sweep"
    options = create_options("time.sleep(100)", setup="signal.signal(2, signal.default_int_handler)")
    process = app.start("-m", "seed=0,1,2", directory=directory, start_new_session=True, **options)
    wait_until(lambda: all(read_attempts(directory / job) for job in "01"))
    send_signal(process.pid, signal_number)
    output = process.communicate(timeout=60)[0]
    assert process.returncode == status
    assert "Traceback" not in output
    assert not read_attempts(directory / "2")
    wait_until(lambda: not any(is_running(read_attempts(directory / job)[0]) for job in "01"))


def test_spawned_workers_where_fork_is_unsafe(app, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    run = app("-m", "fps=0,-1", "device=cpu", status=1)
    assert "2 at a time" in run.output
    assert run.output.count("fps must be") == 2


@pytest.mark.parametrize(
    ("job_count", "core_count", "available_bytes", "expected"),
    [(9, 4, None, 4), (3, 4, 64 * GIB, 3), (9, 8, 2 * GIB, 2), (9, 8, 0, 1)],
)
def test_worker_count(job_count, core_count, available_bytes, expected):
    assert count_workers(job_count, core_count, available_bytes) == expected


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/b/memory.max": "max"}, 8192),
        (
            "0::/a/b",
            {"a/memory.max": "5000", "a/memory.current": "3000", "a/memory.stat": "inactive_file 500"},
            2500,
        ),
        ("4:memory:/a", {"memory/memory.limit_in_bytes": "900", "memory/memory.usage_in_bytes": "200"}, 700),
    ],
)
def test_available_memory_follows_cgroup_limits(membership, files, expected, tmp_path):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    contents |= {"proc/meminfo": "MemTotal: 16 kB\nMemAvailable: 8 kB\n", "proc/self/cgroup": membership}
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert read_available_memory(tmp_path) == expected


@pytest.mark.parametrize(("cache_key", "expected_index"), [("c", 2), ("a", 0), (None, 1)])
def test_worker_prefers_jobs_that_reuse_its_cache(cache_key, expected_index):
    pending = [WorkItem(index, "", key) for index, key in enumerate("abc")]
    assert select_item(pending, cache_key, busy_keys={"a"}).index == expected_index
