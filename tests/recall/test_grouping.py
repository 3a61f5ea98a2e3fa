import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from support.commands import ARCHIVE_DIRECTORY, CLIP_DIRECTORY, DATA_DIRECTORY, requires_data
from support.footage import write_video
from support.studies import simulate_traces

from tempolab.recall.demo import create_demo_study
from tempolab.recall.extraction.archive import read_archive
from tempolab.recall.extraction.grouping import infer_groups, list_group_members, merge_duplicate_traces
from tempolab.records.cache import Cache
from tempolab.video.sampling import Samples

SIZE = (96, 96)


def write_clip(path, frames, fps=1, **options):
    def draw_frame(time, size):
        return np.asarray(Image.fromarray(frames[int(time + 1e-6)]).resize(size))

    return write_video(path, len(frames), fps, draw=draw_frame, **({"size": SIZE} | options))


def get_partition(groups):
    return sorted(sorted(names) for names in list_group_members(groups).values())


def infer_directory_groups(directory, cache_directory, known_groups=None):
    paths = {path.stem: path for path in sorted(directory.glob("*.mp4"))}
    return infer_groups(paths, Cache(cache_directory), known_groups, image_size=64)


def write_scene_clips(directory, mode="RGB"):
    for scene_directory in sorted((DATA_DIRECTORY / "scenes").iterdir()):
        paths = sorted((scene_directory / "input").iterdir())
        paths = paths[:: len(paths) // 12][:12]
        frames = [np.asarray(Image.open(path).convert(mode).convert("RGB")) for path in paths]
        for index in range(3):
            write_clip(directory / f"{scene_directory.name}-{index}.mp4", frames[4 * index : 4 * index + 4])


@pytest.fixture(scope="module")
def demo_directory(cache_dir):
    return create_demo_study(Cache(cache_dir))[0]


def test_unrelated_videos_stay_separate(demo_directory, tmp_path):
    assert len(get_partition(infer_directory_groups(demo_directory, tmp_path))) == 24


@pytest.mark.parametrize(
    ("known_groups", "expected"),
    [
        (None, [["a", "copy", "reencoded"], ["b"], ["c"]]),
        (
            {"a": "1", "b": "1", "copy": "2", "reencoded": "3", "c": "4"},
            [["a", "b", "copy", "reencoded"], ["c"]],
        ),
    ],
)
def test_copies_share_a_group(demo_directory, tmp_path, known_groups, expected):
    for name, number in {"a": 1, "copy": 1, "b": 3, "c": 5}.items():
        shutil.copy(demo_directory / f"scene_0{number}.mp4", tmp_path / f"{name}.mp4")
    frames = list(Samples(tmp_path / "a.mp4", 1, 128))
    write_clip(tmp_path / "reencoded.mp4", frames, 10, size=(200, 150), options={"crf": "30"})
    assert get_partition(infer_directory_groups(tmp_path, tmp_path / "cache", known_groups)) == expected


def test_signatures_are_cached_and_corrupt_videos_stay_alone(demo_directory, tmp_path):
    shutil.copy(demo_directory / "scene_01.mp4", tmp_path / "valid.mp4")
    (tmp_path / "corrupt.mp4").touch()
    infer_directory_groups(tmp_path, tmp_path / "cache")
    shutil.rmtree(tmp_path / "cache/frames")
    assert get_partition(infer_directory_groups(tmp_path, tmp_path / "cache")) == [["corrupt"], ["valid"]]
    assert not list(tmp_path.glob("cache/frames/*.zip"))


@requires_data
def test_clips_of_real_films_are_grouped_by_film(tmp_path):
    write_scene_clips(tmp_path)
    for path in CLIP_DIRECTORY.iterdir():
        frames = list(Samples(path, 2, 96))
        for index in range(len(frames) // 4):
            write_clip(tmp_path / f"{path.stem}-{index}.mp4", frames[4 * index : 4 * index + 4])
    actual = infer_directory_groups(tmp_path, tmp_path / "cache")
    assert get_partition(actual) == get_partition({name: name.split("-")[0] for name in actual})


@requires_data
def test_grayscale_films_are_not_merged(tmp_path):
    write_scene_clips(tmp_path, "L")
    partition = get_partition(infer_directory_groups(tmp_path, tmp_path / "cache"))
    assert all(len({name.split("-")[0] for name in names}) == 1 for names in partition)
    assert sum(len(names) > 1 for names in partition) >= 7


def test_duplicate_traces_merge_their_groups():
    rng = np.random.default_rng(0)
    traces = simulate_traces(rng, [10] * 200)
    original = traces.videos["000.mp4"]
    perturbed = original.distances * rng.normal(1, 0.02, original.distances.shape)
    traces.videos["001.mp4"] = replace(original, distances=perturbed)
    known_groups = {name: f"film{index % 100}" for index, name in enumerate(traces.videos)}
    members = list_group_members(merge_duplicate_traces(traces, known_groups))
    assert members["film0 + film1"] == ["000.mp4", "001.mp4", "100.mp4", "101.mp4"]
    assert len(members) == 99


@requires_data
@pytest.mark.parametrize("backbone", ["alexnet", "resnet18", "effnet_b0", "dr_tanet"])
def test_published_traces_have_no_duplicates(backbone):
    assert len(set(merge_duplicate_traces(read_archive(ARCHIVE_DIRECTORY, backbone), None).values())) == 64
