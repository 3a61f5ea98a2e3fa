"""What a study reports about its video files, read without running a network."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from av.video.reformatter import Colorspace

from tempolab.errors import format_list, require
from tempolab.recall.extraction.preprocessing import Preprocessing
from tempolab.video.color import is_hdr_frame, select_untagged_matrix
from tempolab.video.decoding import open_video, read_duration, read_frames
from tempolab.video.pool import map_videos

MATRIX_NAMES = {Colorspace.ITU601: "BT.601", Colorspace.ITU709: "BT.709", Colorspace.BT2020: "BT.2020"}


def read_trimmed_durations(paths: Mapping[str, Path], preprocessing: Preprocessing) -> dict[str, float]:
    """Returns the seconds that remain of each video. Raises a UserError that names the unreadable ones."""
    results = map_videos(lambda name: read_duration(paths[name]), paths, "Reading durations")
    errors = results.format_errors()
    require(not errors, f"Cannot decode these videos: {format_list(errors)}. List them in exclude.videos.")
    return {
        name: duration - preprocessing.trim_start_s - preprocessing.trim_end_s
        for name, duration in results.values.items()
    }


def describe_color_conversion(paths: Iterable[Path], untagged_matrix: str) -> list[str]:
    """Returns the methods text on HDR and untagged videos, from the first frame of each decodable file."""
    hdr_count = 0
    matrix_counts = Counter[str]()
    for path in paths:
        with open_video(path) as (container, stream):
            frame = next(read_frames(container, stream)).frame
        if is_hdr_frame(frame):
            hdr_count += 1
        if (matrix := select_untagged_matrix(frame, untagged_matrix)) is not None:
            matrix_counts[MATRIX_NAMES[matrix]] += 1
    sentences = []
    if hdr_count:
        sentences.append(f"HDR video (HLG or PQ) was converted to SDR (videos: {hdr_count}).")
    if matrix_counts:
        matrices = " or ".join(f"{name} (videos: {count})" for name, count in sorted(matrix_counts.items()))
        sentences.append(f"Video that declared no colour matrix was read as {matrices}.")
    return sentences
