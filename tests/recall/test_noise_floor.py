import json
from itertools import product

import numpy as np
import pytest
from PIL import Image
from support.commands import CLIP_DIRECTORY, DATA_DIRECTORY, PROJECT_ROOT, requires_data
from support.footage import write_video

from tempolab.errors import UserError
from tempolab.recall.accumulators import ACCUMULATORS
from tempolab.recall.backbones import choose_backbone
from tempolab.recall.extraction.extractor import Extractor
from tempolab.recall.extraction.stillness import StillnessDetector
from tempolab.recall.fitted import load_fitted_model
from tempolab.records.cache import Cache
from tempolab.video.sampling import Samples


def make_texture(seed):
    pixels = np.random.default_rng(seed).integers(40, 216, (24, 32, 3), np.uint8)
    return np.asarray(Image.fromarray(pixels).resize((160, 120), Image.Resampling.BICUBIC))


def write_frozen_video(path, frame, crf=23, key_frame_interval=7):
    options = {"crf": str(crf), "g": str(key_frame_interval)}
    return write_video(path, 10, 5, size=frame.shape[1::-1], draw=lambda time, size: frame, options=options)


def extract_traces(paths, cache_directory, backbone="pixels"):
    cache = Cache(cache_directory)
    extractor = Extractor(choose_backbone(backbone, cache, "random", 64), cache)
    return extractor.extract_traces({path.stem: path for path in paths})


def count_changes(traces, **settings):
    accumulator = ACCUMULATORS.build({"name": "threshold", **settings})
    return accumulator.count_events(traces, accumulator.calibrate(traces)).mean[0].mean(1)


def detect_still_samples(frames, fps=1):
    detector = StillnessDetector(fps)
    list(detector.observe_frames(frames))
    return detector.get_still_mask()


@pytest.mark.parametrize("backbone", ["pixels", "resnet18"])
def test_frozen_video_counts_nothing_alone_or_among_others(backbone, tmp_path):
    frozen_path = write_frozen_video(tmp_path / "frozen.mp4", make_texture(0))
    traces = extract_traces([frozen_path, write_video(tmp_path / "moving.mp4", 10, 2)], tmp_path, backbone)
    alone = traces.select_videos(["frozen"])
    assert count_changes(alone, noise_floor=False)[0] > 2
    assert count_changes(alone)[0] == 0
    assert count_changes(alone, name="sum")[0] == 0
    assert count_changes(traces).tolist() == [0, count_changes(traces, noise_floor=False)[1]]


def test_slide_show_counts_only_its_cut(tmp_path):
    slides = [make_texture(0), make_texture(1)]
    options = {"crf": "23", "g": "7"}
    path = write_video(
        tmp_path / "a.mp4", 10, 5, draw=lambda time, size: slides[int(time // 5)], options=options
    )
    assert count_changes(extract_traces([path], tmp_path))[0] == 1


def test_small_faint_object_and_slow_fade_are_not_noise():
    frames = np.full((10, 224, 224, 3), 128, np.uint8)
    assert not detect_still_samples(frames + np.arange(10, dtype=np.uint8)[:, None, None, None]).any()
    for index, frame in enumerate(frames):
        frame[100:106, 4 * index : 4 * index + 6] += 25
    assert not detect_still_samples(frames).any()


@requires_data
def test_real_frozen_frames_are_still_at_any_quality(tmp_path):
    frames = [next(iter(Samples(path, 1, 160))) for path in sorted(CLIP_DIRECTORY.iterdir())]
    for (index, frame), crf, interval in product(enumerate(frames), (18, 28, 38), (3, 12, 250)):
        path = write_frozen_video(tmp_path / f"{index}.mp4", frame, crf, interval)
        assert detect_still_samples(Samples(path, 1, 224)).all(), (index, crf, interval)


@requires_data
def test_real_footage_has_no_still_samples():
    for path in [*CLIP_DIRECTORY.iterdir(), *sorted((DATA_DIRECTORY / "ratings/videos").iterdir())[:3]]:
        assert not detect_still_samples(Samples(path, 5, 224), 5).any(), path.name


def test_format_1_model_keeps_its_counts_and_accepts_new_provenance_keys():
    paths = sorted((PROJECT_ROOT / "tests/fixtures/format1").rglob("*.json"))
    path = next(path for path in paths if "calibration" in json.loads(path.read_text()))
    model = load_fitted_model(path)
    assert not model.accumulator.noise_floor
    model.check_provenance(model.provenance | {"added_later": 1})
    with pytest.raises(UserError, match="fps"):
        model.check_provenance(model.provenance | {"fps": 99})
