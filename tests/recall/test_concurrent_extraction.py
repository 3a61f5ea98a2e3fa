import multiprocessing
import pickle
import shutil
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import count, pairwise

import numpy as np
import pytest
from support.footage import draw_scene, write_video

from tempolab.errors import UserError
from tempolab.recall.backbones import choose_backbone
from tempolab.recall.extraction import ChangeMeasure, Extractor, Measurement, activations, networks
from tempolab.recall.extraction import extractor as extractor_module
from tempolab.recall.extraction.grouping import infer_groups
from tempolab.recall.extraction.thumbnails import ThumbnailStore
from tempolab.records.cache import Cache
from tempolab.video import sampling
from tempolab.video.decoding import decode_video
from tempolab.video.pool import allocate_decoder_threads, create_entry_lock
from tempolab.video.sampling import Samples
from tempolab.video.selection import Selection

FPS = 5
FRAME_SIZE = 32
TIMEOUT_S = 60


@dataclass
class StatefulMeasure(ChangeMeasure):
    """Keeps the previous frame on the instance, so overlapping calls would give wrong distances."""

    kind: str = "stateful"
    threads: set = field(default_factory=set)
    layer_names = ("brightness",)
    frame_size = FRAME_SIZE

    def get_cache_key(self):
        return {}

    def describe_method(self):
        return ""

    def compute_distances(self, video):
        self.threads.add(threading.current_thread())
        self.previous = next(video.frames)
        for frame in video.frames:
            yield Measurement([abs(frame.mean() - self.previous.mean())])
            self.previous = frame


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    directory = tmp_path_factory.mktemp("videos")
    paths = [
        write_video(directory / f"{index}.mp4", 1 + index, FPS, draw=partial(draw_scene, variant=index))
        for index in range(5)
    ]
    return {path.name: path for path in paths}


@pytest.fixture(autouse=True)
def use_four_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")


@pytest.fixture
def decoded_names(monkeypatch):
    names = []

    def record_decoding(path, *arguments):
        names.append(path.name)
        return decode_video(path, *arguments)

    monkeypatch.setattr(sampling, "decode_video", record_decoding)
    return names


def create_extractor(directory, kind="pixels", **options):
    cache = Cache(directory)
    if kind == "stateful":
        return Extractor(StatefulMeasure(), cache, FPS, **options)
    name = "test_resnet" if kind == "timm" else None
    return Extractor(choose_backbone(kind, cache, "random", FRAME_SIZE, name), cache, FPS, "cpu", **options)


@pytest.mark.parametrize("backend", ["pixels", "default", "torch"])
def test_traces_equal_sequential_computation(backend, videos, tmp_path, monkeypatch):
    if backend == "torch":
        monkeypatch.setattr(activations, "find_spec", lambda _: None)
        monkeypatch.setattr(
            "tempolab.recall.extraction.torch_backend.CPU_BATCH_PIXEL_COUNT", 4 * FRAME_SIZE**2
        )
    extractor = create_extractor(tmp_path, "pixels" if backend == "pixels" else "timm")
    traces = extractor.extract_traces(videos)
    assert list(traces.videos) == list(videos)
    for name, path in videos.items():
        video = extractor_module.VideoInput(path, FPS, Selection(), iter(Samples(path, FPS, FRAME_SIZE)))
        expected = [row.distances for row in extractor._loaded_measure.compute_distances(video)]
        np.testing.assert_array_equal(traces.videos[name].distances, np.float32(expected))


def test_custom_measure_runs_serially_in_the_calling_thread(videos, tmp_path, monkeypatch):
    monkeypatch.setattr(extractor_module, "MAX_QUEUE_BYTES", 1)
    extractor = create_extractor(tmp_path, "stateful")
    traces = extractor.extract_traces(videos)
    assert extractor.backbone.threads == {threading.current_thread()}
    for name, path in videos.items():
        expected = [abs(later.mean() - earlier.mean()) for earlier, later in pairwise(Samples(path, FPS, 32))]
        np.testing.assert_allclose(traces.videos[name].distances[:, 0], expected, rtol=1e-6)


@pytest.mark.parametrize("kind", ["pixels", "stateful"])
def test_videos_are_decoded_concurrently(kind, videos, tmp_path, monkeypatch):
    barrier = threading.Barrier(4, timeout=TIMEOUT_S)

    def decode_after_barrier(*arguments):
        barrier.wait()
        return decode_video(*arguments)

    monkeypatch.setattr(sampling, "decode_video", decode_after_barrier)
    traces = create_extractor(tmp_path, kind).extract_traces(dict(list(videos.items())[:4]))
    assert len(traces.videos) == 4


@pytest.mark.parametrize("kind", ["pixels", "stateful"])
def test_valid_videos_are_cached_before_invalid_ones_are_named(kind, videos, tmp_path, decoded_names):
    invalid = {name: tmp_path / name for name in ("empty.mp4", "missing.mp4", "text.mp4")}
    invalid["empty.mp4"].touch()
    invalid["text.mp4"].write_text("text" * 100_000)
    extractor = create_extractor(tmp_path / "cache", kind, frame_cache_gb=0)
    with pytest.raises(UserError, match=r"empty.mp4 is .*; missing.mp4 is .*; text.mp4 is"):
        extractor.extract_traces(invalid | videos)
    decoded_names.clear()
    timing = dict(extractor.timing)
    extractor.extract_traces(videos)
    assert not decoded_names
    assert extractor.timing == timing


@pytest.mark.parametrize("kind", ["pixels", "stateful"])
def test_interrupt_stops_every_worker(kind, videos, tmp_path, monkeypatch):
    barrier = threading.Barrier(4, timeout=TIMEOUT_S)

    def decode_endlessly(*arguments):
        first = next(decode_video(*arguments))
        if barrier.wait() == 0:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return (first._replace(start=index, end=index + 1) for index in count())

    threads = set(threading.enumerate())
    extractor = create_extractor(tmp_path, kind)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sampling, "decode_video", decode_endlessly)
        extractor.extract_traces(videos)
    assert set(threading.enumerate()) <= threads
    assert not list(tmp_path.glob("frames/*"))
    assert not list(tmp_path.glob("traces/*"))
    assert len(extractor.extract_traces(videos).videos) == len(videos)  # No lock is still held.


def test_concurrent_jobs_decode_and_export_once(videos, tmp_path, decoded_names, monkeypatch):
    exported_paths = []
    computed_traces = []
    export_onnx = networks.export_onnx
    write_trace = extractor_module.write_trace

    def record_export(network, path):
        exported_paths.append(path)
        export_onnx(network, path)

    def record_trace(entry, trace):
        computed_traces.append(entry)
        write_trace(entry, trace)

    monkeypatch.setattr(networks, "export_onnx", record_export)
    monkeypatch.setattr(extractor_module, "write_trace", record_trace)
    extractors = [create_extractor(tmp_path, kind) for kind in ("timm", "timm", "pixels")]
    with ThreadPoolExecutor(4) as executor:
        groups = executor.submit(infer_groups, videos, Cache(tmp_path), None, FPS, FRAME_SIZE)
        first, second, _ = executor.map(lambda extractor: extractor.extract_traces(videos), extractors)
    assert list(groups.result()) == list(videos)
    assert sorted(decoded_names) == list(videos)
    assert len(computed_traces) == 2 * len(videos)
    assert exported_paths == list(tmp_path.glob("networks/*.onnx"))
    for name in videos:
        np.testing.assert_array_equal(first.videos[name].distances, second.videos[name].distances)


def hold_lock_until_killed(cache, entry, is_locked):
    with create_entry_lock(cache, entry):
        is_locked.set()
        signal.pause()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_video_locked_by_a_killed_process_is_extracted_last(videos, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    extractor = create_extractor(tmp_path)
    largest_path = max(videos.values(), key=lambda path: path.stat().st_size)
    locked_entry = extractor._get_cache_entry(largest_path, Selection())
    context = multiprocessing.get_context("fork")
    is_locked = context.Event()
    process = context.Process(target=hold_lock_until_killed, args=(extractor.cache, locked_entry, is_locked))
    written_entries = []

    def kill_after_other_videos(entry, trace):
        written_entries.append(entry)
        if len(written_entries) == len(videos) - 1:
            process.kill()

    monkeypatch.setattr(extractor_module, "write_trace", kill_after_other_videos)
    process.start()
    try:
        assert is_locked.wait(TIMEOUT_S)
        extractor.extract_traces(videos)
    finally:
        process.kill()
        process.join()
    assert written_entries[-1] == locked_entry


def test_decoder_threads_follow_the_remaining_bytes():
    assert allocate_decoder_threads({"short": 1, "long": 99}, 16) == {"long": 16, "short": 16}
    assert list(allocate_decoder_threads(dict.fromkeys("abcde", 7), 2).values()) == [1, 1, 1, 1, 2]


def test_thumbnails_outlive_the_cache_and_can_be_pickled(videos, tmp_path):
    trace = create_extractor(tmp_path / "cache").extract_trace(videos["0.mp4"])
    (entry,) = tmp_path.glob("cache/traces/*")
    expected = extractor_module.read_trace(entry, FPS).thumbnails
    shutil.rmtree(tmp_path / "cache")
    assert list(expected) == [0, 1, 2, 3]
    assert dict(trace.thumbnails) == expected
    assert pickle.loads(pickle.dumps(trace)).thumbnails == expected


def test_thumbnail_store_holds_no_jpegs_in_memory():
    store = ThumbnailStore()
    tracemalloc.start()
    mappings = [store.add_jpegs({row: bytes([index]) * 3000 for row in range(100)}) for index in range(20)]
    held_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held_bytes < 0.05 * 20 * 100 * 3000
    assert mappings[7][99] == bytes([7]) * 3000
