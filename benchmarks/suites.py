"""Each suite runs tempolab and then its peers once, and yields a measurement per peer."""

import math
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.commands import run_command, run_peer
from benchmarks.inputs import ARCHIVE_DIRECTORY, write_looped_videos
from benchmarks.peers.device import DEVICE
from benchmarks.sizes import is_tiny, select_size

# Enough steps to run for some seconds. Every epoch ends with validation and a checkpoint, as by default.
CPU_STEP_COUNTS = {
    "res": 300,
    "mod_res": 300,
    "deep_res": 300,
    "deep_res2": 200,
    "rnn": 100,
    "cnn_res": 40,
    "cnn_rnn": 40,
    "cnn": 20,
    "cnn_lstm": 20,
}
GPU_STEP_COUNT = 2000
STEPS_PER_EPOCH = 20
FROZEN_MODELS = ("res", "mod_res", "deep_res")
TRAINING_PEERS = {
    "PyTorch": "plain_torch",
    "torch.compile": "compiled_torch",
    "JAX": "jax_models",
    "Keras": "keras_models",
}
SVR_LAYER_SETS = (["conv1"], ["layer4"], ["layer1", "avgpool"])
TINY_DATA = ("data.batch_size=4", "data.batches_per_epoch=1")


@dataclass(frozen=True)
class Measurement:
    """The cost of `workload` for `peer` and for tempolab, in `unit`."""

    workload: str
    peer: str
    peer_cost: float
    own_cost: float
    unit: str


def measure_training(model: str, directory: Path) -> Iterator[Measurement]:
    step_count = GPU_STEP_COUNT if DEVICE.type == "cuda" else CPU_STEP_COUNTS[model]
    epoch_count = select_size(math.ceil(step_count / STEPS_PER_EPOCH), 1)
    overrides = (f"trainer.max_epochs={epoch_count}", "data.test_batches=1", *select_size((), TINY_DATA))
    command = run_command("train", f"model={model}", *overrides)
    own_s = command.sum_timing("fit_s") / step_count
    if not is_tiny():
        print(f"{model}: the whole command of {step_count} steps took {command.wall_s:.1f} s.")
    for peer, module in TRAINING_PEERS.items():
        if module == "keras_models" and model in FROZEN_MODELS:
            continue
        peer_s = run_peer(module, "measure_step", model)
        yield Measurement(f"step of {model}", peer, 1e3 * peer_s, 1e3 * own_s, "ms")


def measure_states(directory: Path) -> Iterator[Measurement]:
    own_s = run_peer("reservoirs", "measure_tempolab_states")
    peer_s = run_peer("reservoirs", "measure_resdag_states")
    yield Measurement("reservoir states", "ResDAG", 1e3 * peer_s, 1e3 * own_s, "ms")


def measure_closed_form(directory: Path) -> Iterator[Measurement]:
    sequence_count = select_size(20_000, 8)
    overrides = ("model=res", "fit=closed_form", f"fit.sequences={sequence_count}")
    own_s = run_command("train", *overrides, *select_size((), TINY_DATA)).sum_timing("fit_s")
    peer_s = sequence_count * run_peer("reservoirs", "measure_reservoirpy_fit")
    yield Measurement(f"closed form, {sequence_count:,} sequences", "ReservoirPy", peer_s, own_s, "s")


def _measure_uncached_extraction(directory: Path, *overrides: object) -> float:
    """No trace and no frame is cached. The exported networks are, as after a user's first run."""
    for kind in ("traces", "frames"):
        shutil.rmtree(directory / "cache" / kind, ignore_errors=True)
    return run_command("recall", *overrides, f"cache_dir={directory / 'cache'}").sum_timing("extract_s")


def measure_extraction(directory: Path) -> Iterator[Measurement]:
    duration_s = select_size(15, 2)
    fps = select_size(25, 1)
    videos = write_looped_videos(directory, duration_s)
    for backbone in ("resnet18", "effnet_b0"):
        overrides = (f"backbone={backbone}", f"videos={videos}", f"fps={fps}")
        own_s = _measure_uncached_extraction(directory, *overrides)
        peer_s = run_peer("frame_loop", "measure_extraction", backbone, videos, fps)
        yield Measurement(f"{duration_s * fps} frames, {backbone}", "frame loop", peer_s, own_s, "s")


def measure_backbone_sweep(directory: Path) -> Iterator[Measurement]:
    videos = write_looped_videos(directory, select_size(30, 2), video_count=select_size(4, 1))
    backbones = ("effnet_b0", "resnet18")
    # The jobs' times are summed, so they must not overlap.
    overrides = ("-m", "hydra/launcher=basic", f"backbone={','.join(backbones)}", f"videos={videos}")
    own_s = _measure_uncached_extraction(directory, *overrides)
    peer_s = sum(run_peer("frame_loop", "measure_extraction", backbone, videos, 1) for backbone in backbones)
    yield Measurement("both backbones, 4 × 30 s at 1 fps", "two frame loops", peer_s, own_s, "s")


def measure_many_videos(directory: Path) -> Iterator[Measurement]:
    videos = write_looped_videos(directory, select_size(10, 2), video_count=select_size(8, 1))
    own_s = _measure_uncached_extraction(directory, f"videos={videos}")
    workload = "8 × 10 s at 1 fps, resnet18"
    peer_s = run_peer("data_loader", "measure_extraction", "resnet18", videos, 1)
    yield Measurement(workload, "DataLoader", peer_s, own_s, "s")
    yield Measurement(
        workload, "decoding alone", run_peer("data_loader", "measure_decoding", videos, 1), own_s, "s"
    )


def measure_svr(directory: Path) -> Iterator[Measurement]:
    arguments = (ARCHIVE_DIRECTORY, select_size(SVR_LAYER_SETS, SVR_LAYER_SETS[:1]))
    own_s, own_choices = run_peer("grid_search", "measure_tempolab_search", *arguments)
    peer_s, peer_choices = run_peer("grid_search", "measure_sklearn_search", *arguments)
    agreement = "same" if own_choices == peer_choices else "DIFFERENT"
    yield Measurement(f"SVR grid ({agreement} choices)", "GridSearchCV", peer_s, own_s, "s")


def measure_attention(directory: Path) -> Iterator[Measurement]:
    own_s, own_mb = run_peer("unfold_attention", "measure_attention", "tiled")
    peer_s, peer_mb = run_peer("unfold_attention", "measure_attention", "unfold")
    yield Measurement("attention, time", "unfold", 1e3 * peer_s, 1e3 * own_s, "ms")
    yield Measurement("attention, memory", "unfold", peer_mb, own_mb, "MB")


SUITES: dict[str, Callable[[Path], Iterator[Measurement]]] = {
    **{model: partial(measure_training, model) for model in CPU_STEP_COUNTS},
    "states": measure_states,
    "closed_form": measure_closed_form,
    "extraction": measure_extraction,
    "sweep": measure_backbone_sweep,
    "videos": measure_many_videos,
    "svr": measure_svr,
    "attention": measure_attention,
}
SUITES_REQUIRING_DATA = ("extraction", "sweep", "videos", "svr")
