"""False-positive rate and power of the default test, and coverage of the intervals, on simulated responses.

Usage: python -m benchmarks.null_studies [navez] [clips] [intervals] [--studies N]
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import av
import numpy as np

from benchmarks.inputs import ARCHIVE_DIRECTORY, DATA_DIRECTORY
from benchmarks.sizes import select_size
from tempolab.recall.backbones import choose_backbone
from tempolab.recall.extraction.archive import read_archive
from tempolab.recall.extraction.extractor import Extractor
from tempolab.recall.extraction.grouping import infer_groups, merge_duplicate_traces
from tempolab.recall.tables import Columns, read_trials
from tempolab.records.cache import Cache
from tests.support.footage import draw_scene, write_video
from tests.support.studies import (
    FILM_SD,
    StudySimulator,
    check_interval_coverage,
    cross_participants,
    duplicate_videos,
)

STRONG_FILM_SD = 2 * FILM_SD
CLIP_SIZE = (256, 144)
CLIP_FPS = 5
CLIP_DURATIONS_S = (2.4, 3.4)
CLIPS_PER_FILM = 6
GENERATED_FILM_COUNTS = (0, 1, 2, 3)  # one pool of clips each, beside the real films


def measure_navez_studies(study_count: int) -> None:
    """Navez's ResNet-18 traces and assignment of videos to participants, with simulated responses."""
    traces = read_archive(ARCHIVE_DIRECTORY, "resnet18")
    columns = Columns("Stimuli_Name", "Participant", "BlackScreen_Duration", "ms", group="Movie_Segment")
    trials = read_trials(next(ARCHIVE_DIRECTORY.glob("*.xlsx")), traces.videos, columns)
    rows = trials.rows[["video", "participant"]]
    films = trials.get_video_values("group")
    with_films = StudySimulator(traces, rows, merge_duplicate_traces(traces, films), films)
    copies, originals = duplicate_videos(traces.select_videos(sorted(traces.videos)[::2]))
    simulators = {
        "Independent videos": StudySimulator(traces, rows, merge_duplicate_traces(traces, None)),
        "Film effect, group column": with_films,
        "Duplicated videos": StudySimulator(
            copies,
            cross_participants(copies.videos, 18),
            merge_duplicate_traces(copies, None),
            None,
            originals,
        ),
    }
    for seed, (name, simulator) in enumerate(simulators.items()):
        print(f"{name}: {simulator.measure_rejection_rate(study_count, seed):.1%} rejected", flush=True)
    power = replace(with_films, slope=0.15).measure_rejection_rate(study_count // 5)
    print(f"Slope of 0.15, {study_count // 5} studies: {power:.1%} rejected", flush=True)


def read_frames(path: Path) -> list[np.ndarray]:
    """The video's RGB frames, at about CLIP_FPS."""
    with av.open(path) as container:
        step = round(container.streams.video[0].average_rate / CLIP_FPS)
        return [
            frame.reformat(*CLIP_SIZE, "rgb24").to_ndarray()
            for index, frame in enumerate(container.decode(video=0))
            if index % step == 0
        ]


def generate_frames(rng: np.random.Generator) -> list[np.ndarray]:
    """A 30 s film with its own tint and rate of cuts."""
    tint = rng.uniform(0.2, 1, 3)
    cuts_per_second = rng.uniform(0.2, 1)
    variant = int(rng.integers(1000))
    times = np.arange(30 * CLIP_FPS) / CLIP_FPS
    return [
        (draw_scene(time * cuts_per_second, CLIP_SIZE, variant) * tint).astype(np.uint8) for time in times
    ]


def write_clip(path: Path, frames: list[np.ndarray]) -> Path:
    def get_frame(time: float, size: tuple[int, int]) -> np.ndarray:
        return frames[round(time * CLIP_FPS)]

    return write_video(path, len(frames) / CLIP_FPS, CLIP_FPS, size=CLIP_SIZE, draw=get_frame)


def measure_clip_studies(study_count: int, directory: Path) -> None:
    """Clips cut from a few films, with no group column. The real films are short, so their clips overlap."""
    rng = np.random.default_rng(0)
    cache = Cache()
    extractor = Extractor(choose_backbone("resnet18", cache), cache)
    real_films = [read_frames(path) for path in sorted((DATA_DIRECTORY / "clips").glob("*.mp4"))]
    rates = []
    for pool, generated_count in enumerate(select_size(GENERATED_FILM_COUNTS, (1,))):
        paths = {}
        films = {}
        sources = real_films + [generate_frames(rng) for _ in range(generated_count)]
        for film_index, frames in enumerate(sources):
            for clip_index in range(CLIPS_PER_FILM):
                frame_count = round(rng.choice(CLIP_DURATIONS_S) * CLIP_FPS)
                start = rng.integers(len(frames) - frame_count + 1)
                name = f"{pool}_{film_index}_{clip_index}.mp4"
                paths[name] = write_clip(directory / name, frames[start : start + frame_count])
                films[name] = film_index
        traces = extractor.extract_traces(paths)
        groups = merge_duplicate_traces(traces, infer_groups(paths, cache))
        simulator = StudySimulator(
            traces, cross_participants(paths, 18), groups, films, film_sd=STRONG_FILM_SD
        )
        rates.append(simulator.measure_rejection_rate(study_count // len(GENERATED_FILM_COUNTS), pool))
        print(f"{len(sources)} films, {len(set(groups.values()))} inferred groups: {rates[-1]:.1%} rejected")
    print(f"Clips of a few films, no group column: {np.mean(rates):.1%} rejected", flush=True)


def measure_interval_coverage(study_count: int) -> None:
    designs = {
        "12 videos": {"video_count": 12},
        "24 videos": {"video_count": 24},
        "24 videos, one black": {"video_count": 24, "has_black_video": True},
        "20 videos in 5 groups": {"video_count": 20, "group_count": 5},
        "32 videos in 8 groups": {"video_count": 32, "group_count": 8},
    }
    print("Coverage of R² and gain for video means, and of R² and gain for trials")
    for name, design in designs.items():
        for slope in (0.0, 0.3):
            rng = np.random.default_rng(2)
            covered = [check_interval_coverage(rng, slope=slope, **design) for _ in range(study_count)]
            rates = ", ".join(f"{rate:.1%}" for rate in np.mean(covered, 0))
            print(f"{name}, slope {slope:g}: {rates}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help="navez, clips or intervals (default: all)")
    parser.add_argument("--studies", type=int, default=select_size(1000, 5))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        suites = {
            "navez": measure_navez_studies,
            "clips": lambda study_count: measure_clip_studies(study_count, Path(directory)),
            "intervals": measure_interval_coverage,
        }
        if not set(arguments.suites) <= set(suites):
            parser.error(f"Choose suites from: {', '.join(suites)}.")
        for name in arguments.suites or suites:
            suites[name](arguments.studies)


if __name__ == "__main__":
    main()
