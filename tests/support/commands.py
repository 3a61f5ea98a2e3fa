"""Real Hydra runs: in this process, which saves the imports, or in one of their own."""

import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from importlib import import_module
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from PIL import Image
from PIL.PngImagePlugin import PngInfo

PROJECT_ROOT = Path(__file__).parents[2]
DATA_DIRECTORY = Path(os.environ.get("TEMPOLAB_DATA", PROJECT_ROOT.parent / "shared" / "data"))
ARCHIVE_DIRECTORY = DATA_DIRECTORY / "navez2023"
CLIP_DIRECTORY = DATA_DIRECTORY / "clips"
requires_data = pytest.mark.skipif(
    not DATA_DIRECTORY.exists(), reason=f"needs the clips and the archive in {DATA_DIRECTORY}"
)
TINY_SCHEDULE = (
    "data.batch_size=16",
    "data.batches_per_epoch=2",
    "data.test_batches=1",
    "trainer.max_epochs=2",
)


@dataclass
class Run:
    directory: Path
    status: int
    output: str

    @property
    def result(self):
        return json.loads((self.directory / "result.json").read_text())

    @property
    def results(self):
        return [json.loads(path.read_text()) for path in sorted(self.directory.glob("*/result.json"))]

    @property
    def checkpoint(self):
        return self.directory / "checkpoints" / "last.ckpt"

    def read_table(self, name):
        return pd.read_csv(self.directory / f"{name}.csv", dtype={"video": str, "participant": str})


class App:
    def __init__(self, name, root, *common_overrides, render_figures=False):
        self.name = name
        self.root = root
        self.common_overrides = common_overrides
        self.render_figures = render_figures
        self.run_indices = count()

    def __call__(self, *overrides, directory=None, status=0):
        directory = directory or self._get_next_directory()
        actual_status, output = call_main(
            self.name, *self._build_arguments(overrides, directory), render_figures=self.render_figures
        )
        assert actual_status == status, output
        return Run(directory, actual_status, output)

    def run_expecting_error(self, *overrides):
        """The message for a user's mistake."""
        run = self(*overrides, status=1)
        assert "Traceback" not in run.output
        assert not (run.directory / "result.json").exists()
        return run.output[run.output.index("Error: ") :]

    def start(self, *overrides, directory, before="", **options):
        """`before` is Python that runs first."""
        script = f"{before}\nfrom tempolab.apps.{self.name} import main\nmain()"
        program = ["-c", script] if before else [PROJECT_ROOT / f"{self.name}.py"]
        arguments = [sys.executable, *program, *self._build_arguments(overrides, directory)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
        return subprocess.Popen(arguments, text=True, cwd=self.root, **pipes, **options)

    def run_in_subprocess(self, *overrides, directory=None, status=0, **options):
        directory = directory or self._get_next_directory()
        process = self.start(*overrides, directory=directory, **options)
        output = process.communicate(timeout=400)[0]
        assert process.returncode == status, output
        return Run(directory, process.returncode, output)

    def _get_next_directory(self):
        return self.root / f"{self.name}{next(self.run_indices)}"

    def _build_arguments(self, overrides, directory):
        return [
            *map(str, overrides),
            *self.common_overrides,
            f"hydra.run.dir={directory}",
            f"hydra.sweep.dir={directory}",
        ]


def save_blank_figure(figure, file, **options):
    metadata = PngInfo()
    metadata.add_text("Software", "Matplotlib")  # identifies the file as an output
    Image.new("RGB", (1, 1)).save(file, "PNG", pnginfo=metadata)


def disable_rendering(monkeypatch):
    """Figures are still built, but neither laid out nor drawn."""
    monkeypatch.setattr(ConstrainedLayoutEngine, "execute", lambda engine, figure: None)
    monkeypatch.setattr(Figure, "savefig", save_blank_figure)


def call_main(name, *arguments, render_figures=True):
    """Rasterizing takes most of a tiny run, so only the tests that need the pixels ask for it."""
    output = io.StringIO()
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(output), redirect_stderr(output):
        if not render_figures:
            disable_rendering(patch)
        patch.setattr(sys, "argv", [name, *map(str, arguments)])
        try:
            import_module(f"tempolab.apps.{name}").main()
        except SystemExit as exit_request:
            return exit_request.code, output.getvalue()
    return 0, output.getvalue()
