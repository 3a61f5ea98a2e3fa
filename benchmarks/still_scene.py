"""What a DR-TANet marks in a still scene and around a moved object: `CHECKPOINT UNSEEN_VIDEO`.

Each of several frames of the video becomes a clip with sensor noise and H.264 compression. It stands
still for four seconds, and then a patch from another frame moves across it.
"""

import sys
import tempfile
from pathlib import Path

import av
import numpy as np
import torch
from torch.nn import functional

from benchmarks.sizes import select_size
from tempolab.change.detector import load_detector, read_detector_checkpoint
from tempolab.reports.terminal import print_table
from tempolab.video.sampling import Samples

FRAME_SIDE = 384
NOISE_SD = 5
FPS = 5
OLD_REGION = np.s_[48:144, 48:144]
NEW_REGION = np.s_[216:312, 240:336]
PATCH_REGION = np.s_[144:240, 144:240]


def write_clip(path: Path, background: np.ndarray, patch: np.ndarray, rng: np.random.Generator) -> None:
    with av.open(path, "w") as container:
        options = {"crf": "28", "g": str(FPS)}
        stream = container.add_stream("libx264", FPS, options, width=FRAME_SIDE, height=FRAME_SIDE)
        for index in range(5 * FPS):
            frame = background.astype(float)
            frame[OLD_REGION if index < 4 * FPS else NEW_REGION] = patch
            noisy_frame = rng.normal(frame, NOISE_SD).clip(0, 255).astype(np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(noisy_frame)))
        container.mux(stream.encode())


@torch.no_grad()
def measure_changed_fractions(checkpoint_path: Path, video_path: Path) -> np.ndarray:
    """Returns (scene, 4): the fraction marked when still, in the old and new regions, and elsewhere."""
    network = load_detector(checkpoint_path)
    image_size = read_detector_checkpoint(checkpoint_path)["config"]["data"]["image_size"]
    rng = np.random.default_rng(0)
    backgrounds = list(Samples(video_path, 1, FRAME_SIDE))[: select_size(10, 1)]
    is_elsewhere = np.ones((FRAME_SIDE, FRAME_SIDE), bool)
    is_elsewhere[OLD_REGION] = False
    is_elsewhere[NEW_REGION] = False
    fractions = []
    with tempfile.TemporaryDirectory() as directory:
        clip_path = Path(directory, "clip.mp4")
        for background, other in zip(backgrounds, backgrounds[::-1], strict=True):
            write_clip(clip_path, background, other[PATCH_REGION], rng)
            frames = torch.from_numpy(np.stack(list(Samples(clip_path, 1, image_size)))).permute(0, 3, 1, 2)
            masks = network(frames[:-1], frames[1:]).argmax(1).float()
            *still_masks, moved_mask = functional.interpolate(masks[None], (FRAME_SIDE, FRAME_SIDE))[
                0
            ].numpy()
            regions = (OLD_REGION, NEW_REGION, is_elsewhere)
            fractions.append([np.mean(still_masks), *(moved_mask[region].mean() for region in regions)])
    return np.array(fractions, float)


def main(checkpoint_path: Path, video_path: Path) -> None:
    percentages = 100 * measure_changed_fractions(checkpoint_path, video_path)
    rows = [(name, *getattr(percentages, name)(0)) for name in ("mean", "min", "max")]
    print_table(("% marked", "Still scene", "Old region", "New region", "Elsewhere"), rows)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
