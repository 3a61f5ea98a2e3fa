"""A DataLoader with one OpenCV worker per core and batched inference. Loading the network is not timed."""

import math
import os
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import count, islice
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torchvision.transforms.functional import normalize

from benchmarks.peers.device import DEVICE
from benchmarks.peers.frame_loop import create_hooked_network
from tempolab.runtime import get_thread_count
from tempolab.video.decoding import decode_video

IMAGE_SIZE = 224
BATCH_SIZE = 64 if DEVICE.type == "cuda" else 8
# A spawned worker would import torch again, within the timed interval.
START_METHOD = "fork"


def get_decoder_thread_count(paths: list[Path]) -> int:
    """Returns the threads of each decoder, so that fewer videos than cores still use every core."""
    return math.ceil(get_thread_count() / len(paths))


class VideoBatches(IterableDataset):
    """Yields (video index, (frame, size, size, 3) uint8 RGB). Each worker reads its own videos."""

    def __init__(self, paths: list[Path], fps: float) -> None:
        self.paths = paths
        self.fps = fps

    def __iter__(self) -> Iterator[tuple[int, torch.Tensor]]:
        cv2.setNumThreads(0)
        worker = get_worker_info()
        for video_index in range(worker.id, len(self.paths), worker.num_workers):
            frames = self.read_frames(self.paths[video_index])
            while batch := list(islice(frames, BATCH_SIZE)):
                yield video_index, torch.from_numpy(np.stack(batch))

    def read_frames(self, path: Path) -> Iterator[np.ndarray]:
        """Yields the resized samples. The other frames are decoded but not converted."""
        options = [cv2.CAP_PROP_N_THREADS, get_decoder_thread_count(self.paths)]
        video = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, options)
        stride = round(video.get(cv2.CAP_PROP_FPS) / self.fps)
        for frame_index in count():
            if not video.grab():
                return
            if frame_index % stride == 0:
                # INTER_AREA antialiases, as the resizing of tempolab and torchvision does.
                frame = cv2.resize(
                    video.retrieve()[1], (IMAGE_SIZE, IMAGE_SIZE), interpolation=cv2.INTER_AREA
                )
                yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)


@torch.no_grad()
def measure_extraction(backbone: str, video_directory: Path, fps: float) -> float:
    """Returns the seconds that the traces of every video take."""
    network, activations = create_hooked_network(backbone)
    network.to(memory_format=torch.channels_last)
    network(torch.zeros(BATCH_SIZE, 3, IMAGE_SIZE, IMAGE_SIZE, device=DEVICE)).cpu()
    loader = DataLoader(
        VideoBatches(sorted(video_directory.iterdir()), fps),
        batch_size=None,
        num_workers=get_thread_count(),
        pin_memory=DEVICE.type == "cuda",
        multiprocessing_context=START_METHOD,
    )
    last_rows: dict[tuple[int, str], torch.Tensor] = {}
    distances = []
    start_time = time.perf_counter()
    for video_index, frames in loader:
        images = frames.to(DEVICE, non_blocking=True).permute(0, 3, 1, 2) / 255
        network(normalize(images, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD))
        for name, layer in activations.items():
            distances.append(layer.diff(dim=0).flatten(1).norm(dim=1))
            if (video_index, name) in last_rows:
                distances.append(torch.dist(last_rows[video_index, name], layer[0])[None])
            last_rows[video_index, name] = layer[-1].clone()
    torch.cat(distances).cpu()
    return time.perf_counter() - start_time


def count_decoded_frames(path: Path, fps: float, thread_count: int) -> int:
    """Decodes the frames of `path` that sampling at `fps` needs, in a worker process."""
    os.environ["OMP_NUM_THREADS"] = str(thread_count)
    return sum(1 for _ in decode_video(path, fps))


def measure_decoding(video_directory: Path, fps: float) -> float:
    """Returns the seconds that decoding takes in one process per core, with no conversion or resizing."""
    paths = sorted(video_directory.iterdir())
    decode = partial(count_decoded_frames, fps=fps, thread_count=get_decoder_thread_count(paths))
    with ProcessPoolExecutor(get_thread_count(), get_context(START_METHOD)) as executor:
        executor.submit(os.getpid).result()  # Starting the processes is not timed.
        start_time = time.perf_counter()
        list(executor.map(decode, paths))
        return time.perf_counter() - start_time
