"""The real data that benchmarks read, and the videos that they make from it."""

import os
from itertools import cycle, islice
from pathlib import Path

import av

from benchmarks.sizes import select_size

PROJECT_ROOT = Path(__file__).parents[1]
DATA_DIRECTORY = Path(os.environ.get("TEMPOLAB_DATA", PROJECT_ROOT.parent / "shared" / "data"))
ARCHIVE_DIRECTORY = DATA_DIRECTORY / "navez2023"
FOOTAGE_PATH = DATA_DIRECTORY / "clips" / "bigbuckbunny.mp4"
FRAME_RATE = 25
LOOP_FRAME_COUNT = 125


def write_looped_videos(
    parent_directory: Path, duration_s: int, video_count: int = 1, size: tuple[int, int] = (1280, 720)
) -> Path:
    """Returns a directory of H.264 files of `size` (width, height), each the footage on a loop."""
    size = select_size(size, (160, 90))
    directory = parent_directory / f"{video_count}x{duration_s}s_{size[1]}p"
    if directory.exists():
        return directory
    directory.mkdir()
    loop_path = parent_directory / f"{size[1]}p.mp4"
    if not loop_path.exists():
        _encode_loop(loop_path, size)
    for index in range(video_count):
        _repeat_packets(loop_path, directory / f"{index}.mp4", FRAME_RATE * duration_s)
    return directory


def _encode_loop(path: Path, size: tuple[int, int]) -> None:
    with av.open(FOOTAGE_PATH) as source, av.open(path, "w") as container:
        stream = container.add_stream(
            "libx264", FRAME_RATE, {"preset": "fast"}, width=size[0], height=size[1]
        )
        for frame in islice(source.decode(video=0), LOOP_FRAME_COUNT):
            frame.pict_type = av.video.frame.PictureType.NONE
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def _repeat_packets(source_path: Path, path: Path, frame_count: int) -> None:
    with av.open(source_path) as source, av.open(path, "w") as container:
        container.metadata["title"] = path.stem  # so that no two files share a cache entry
        stream = container.add_stream_from_template(source.streams.video[0])
        originals = [packet for packet in source.demux(video=0) if packet.size]
        for index, original in enumerate(islice(cycle(originals), frame_count)):
            offset = index // LOOP_FRAME_COUNT * LOOP_FRAME_COUNT * original.duration
            packet = av.Packet(bytes(original))
            packet.pts = original.pts + offset
            packet.dts = original.dts + offset
            packet.duration = original.duration
            packet.is_keyframe = original.is_keyframe
            packet.stream = stream
            packet.time_base = original.time_base
            container.mux(packet)
