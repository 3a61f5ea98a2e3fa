"""The demo study: generated videos, and simulated responses that depend on duration and on cuts."""

from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw

from tempolab.records.cache import Cache
from tempolab.records.files import write_atomically, write_csv

FORMAT = 1  # part of the directory's name: increment it when the generated files change
VIDEO_COUNT = 24
PARTICIPANT_COUNT = 16
DURATIONS_S = (10, 20)
FPS = 5
FRAME_SIZE = (160, 120)
DISC_COUNT = 5


def create_demo_study(cache: Cache) -> tuple[Path, Path]:
    """Generates the demo's missing files in `cache`. Returns the video directory and the response table."""
    directory = cache.directory / f"demo-{FORMAT}"
    video_directory = directory / "videos"
    table_path = directory / "simulated_responses.csv"
    rng = np.random.default_rng(0)
    participant_gains = rng.lognormal(0, 0.35, PARTICIPANT_COUNT)
    rows = []
    for video_index in range(VIDEO_COUNT):
        duration_s = DURATIONS_S[video_index % len(DURATIONS_S)]
        cut_rate = rng.uniform(0, 0.6)
        cuts = rng.random(duration_s) < cut_rate
        path = video_directory / f"scene_{video_index + 1:02}.mp4"
        if not path.exists():
            _write_video(path, cuts, np.random.default_rng([1, video_index]))
        scene_count = 1 + cuts[1:].sum()
        noise = rng.lognormal(0, 0.25, PARTICIPANT_COUNT)
        responses = 0.9 * duration_s**0.6 * scene_count**0.35 * participant_gains * noise
        for participant_index, response in enumerate(responses):
            rows.append((path.name, f"p{participant_index + 1:02}", round(response, 2)))
    if not table_path.exists():
        write_csv(table_path, ("video", "participant", "response"), rows)
    return video_directory, table_path


def _write_video(path: Path, cuts: np.ndarray, rng: np.random.Generator) -> None:
    """Encodes drifting discs, with a new scene at each second where the (second,) mask `cuts` is True."""
    width, height = FRAME_SIZE
    with (
        write_atomically(path) as temporary_path,
        av.open(str(temporary_path), "w", format="mp4") as container,
    ):
        stream = container.add_stream("mpeg4", FPS, width=width, height=height, bit_rate=300_000)
        stream.codec_context.thread_count = 1  # The output depends on the thread count.
        for frame_index in range(len(cuts) * FPS):
            if frame_index == 0 or (frame_index % FPS == 0 and cuts[frame_index // FPS]):
                colors = [tuple(color) for color in rng.integers(0, 256, (DISC_COUNT + 1, 3)).tolist()]
                positions = rng.uniform(0, FRAME_SIZE, (DISC_COUNT, 2))
                velocities = rng.normal(0, 0.6, (DISC_COUNT, 2))
                radii = rng.uniform(8, 28, DISC_COUNT)
            positions = positions + velocities
            image = Image.new("RGB", FRAME_SIZE, colors[0])
            for (x, y), radius, color in zip(positions, radii, colors[1:], strict=True):
                ImageDraw.Draw(image).ellipse((x - radius, y - radius, x + radius, y + radius), color)
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())
