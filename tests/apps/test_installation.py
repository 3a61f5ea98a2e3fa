"""The package, installed outside the checkout. Its dependencies come from the current environment."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from support.commands import PROJECT_ROOT, TINY_SCHEDULE
from support.footage import write_video


def run_command(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    process = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def build_wheel(source_directory):
    run_command(sys.executable, "-m", "build", "--no-isolation", cwd=source_directory)  # from the sdist
    return next(source_directory.glob("dist/*.whl"))


def create_git_url(source_directory):
    options = ("-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false")
    for arguments in (("init",), ("add", "."), (*options, "commit", "-m", "All")):
        run_command("git", *arguments, cwd=source_directory)
    return f"git+{source_directory.as_uri()}"


def install_package(create_requirement, tmp_path):
    """Installs a copy of the checkout into a new environment, and returns the environment's directory."""
    source_directory = tmp_path / "source"
    environment_directory = tmp_path / "environment"
    for name in ("src", "conf"):
        ignore_cache = shutil.ignore_patterns("__pycache__")
        shutil.copytree(PROJECT_ROOT / name, source_directory / name, ignore=ignore_cache)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(PROJECT_ROOT / name, source_directory)
    venv.create(environment_directory, symlinks=True)
    site_packages = next(environment_directory.glob("lib/*/site-packages"))
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    pip_options = ("--no-deps", "--no-build-isolation", "--ignore-installed", "--no-compile")
    python = environment_directory / "bin/python"
    run_command(
        python, "-m", "pip", "install", *pip_options, create_requirement(source_directory), cwd=tmp_path
    )
    shutil.rmtree(source_directory)
    return environment_directory


def read_installed_files(environment_directory):
    site_packages = next(environment_directory.glob("lib/*/site-packages"))
    patterns = ("tempolab/**/*", "hydra_plugins/*", "tempolab-*/entry_points.txt")
    paths = [path for pattern in patterns for path in site_packages.glob(pattern)]
    files = [path for path in paths if path.is_file() and path.suffix != ".pyc"]
    return {path.relative_to(site_packages): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def wheel_environment(tmp_path_factory):
    return install_package(build_wheel, tmp_path_factory.mktemp("wheel"))


def test_git_url_installs_same_files_as_wheel(wheel_environment, tmp_path):
    actual = read_installed_files(install_package(create_git_url, tmp_path))
    assert Path("tempolab/conf/train/config.yaml") in actual
    assert actual == read_installed_files(wheel_environment)


def test_installed_commands(wheel_environment, tmp_path):
    def run_installed(name, *arguments):
        return run_command(wheel_environment / "bin" / name, *arguments, cwd=tmp_path)

    write_video(tmp_path / "videos/a.mp4")
    assert str(wheel_environment) in run_installed(
        "python", "-c", "import tempolab; print(tempolab.__file__)"
    )

    run_installed("tempolab-train", "-m", "fit=closed_form", *TINY_SCHEDULE[:3], "model.units=10")
    assert "pixel_mean" in run_installed("tempolab-compare", "multirun")
    run_installed("tempolab-recall", "backbone=pixels", "videos=videos", "cache_dir=cache")
    (train_path,) = tmp_path.glob("multirun/*/*/0/result.json")
    (recall_path,) = tmp_path.glob("outputs/*/*/result.json")
    assert json.loads(train_path.read_text())["parameters"]["trainable"] == 1100
    assert json.loads(recall_path.read_text())["videos"] == 1
