"""Runs every benchmark once at a tiny size, and reports no time."""

import os
import tempfile
from pathlib import Path

from benchmarks import __main__ as peer_suites
from benchmarks import gpu, null_studies, scale, still_scene, whole_commands
from benchmarks.inputs import DATA_DIRECTORY, FOOTAGE_PATH, PROJECT_ROOT
from benchmarks.sizes import TINY_VARIABLE
from tempolab import train_model


def check_still_scene(directory: Path) -> None:
    data_keys = {"root": str(FOOTAGE_PATH.parent), "image_size": 64, "test_pairs": 2}
    overrides = {"fit": "none"} | {f"data.{key}": value for key, value in data_keys.items()}
    train_model("dr_tanet", "pairs", overrides).save(directory)
    still_scene.main(directory / "checkpoints" / "last.ckpt", FOOTAGE_PATH)


def main() -> None:
    os.environ[TINY_VARIABLE] = "1"
    peer_suites.main()
    whole_commands.main([str(PROJECT_ROOT), "closed_form", "concurrent"])
    gpu.main(PROJECT_ROOT, "trainer.max_epochs=2", "data.batch_size=4", "model.units=8", "fit.batches=device")
    if not DATA_DIRECTORY.exists():
        print(f"Skipped the other benchmarks: they need the footage and the archive in {DATA_DIRECTORY}.")
        return
    scale.main([])
    null_studies.main()
    with tempfile.TemporaryDirectory() as directory:
        check_still_scene(Path(directory))


if __name__ == "__main__":
    main()
