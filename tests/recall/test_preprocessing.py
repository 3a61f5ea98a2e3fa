import json
import re
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image
from support.commands import PROJECT_ROOT
from support.footage import draw_scene, write_video

from tempolab.errors import UserError
from tempolab.recall.backbones import choose_backbone
from tempolab.recall.extraction.extractor import Extractor
from tempolab.recall.extraction.preprocessing import Preprocessing
from tempolab.recall.fitted import load_fitted_model
from tempolab.recall.sources import Folder
from tempolab.records.cache import Cache

PATCH_SIDE = 48
HEADER = "video,time_s,x,y"


def write_lossless(path, draw, **options):
    return write_video(path, draw=draw, **{"codec": "ffv1", "layout": "bgr0", "rate": 5} | options)


def make_extractor(cache_directory, fps=1.0, **settings):
    cache = Cache(cache_directory)
    backbone = choose_backbone("pixels", cache, image_size=32)
    return Extractor(backbone, cache, fps, preprocessing=Preprocessing(**settings))


def write_gaze(path, rows, header=HEADER):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return path


def draw_cross(size):
    pixels = np.full((size[1], size[0], 3), 128, np.uint8)
    pixels[55:65, 50:110] = 255
    pixels[30:90, 75:85] = 255
    return pixels


def draw_noise(time, size):
    return np.random.default_rng(round(time * 100)).integers(0, 256, (size[1], size[0], 3), np.uint8)


def draw_patch(time, size=(PATCH_SIDE, PATCH_SIDE)):
    return draw_scene(5 * time, size)


def locate_patch(time):
    return round(30 + 20 * time), round(90 - 10 * time)


def draw_moving_patch(time, size):
    pixels = draw_noise(time, size)
    left, top = (center - PATCH_SIDE // 2 for center in locate_patch(time))
    pixels[top : top + PATCH_SIDE, left : left + PATCH_SIDE] = draw_patch(time)
    return pixels


def list_gaze_rows(name="moving"):
    return [(name, step / 5, *locate_patch(step / 5)) for step in range(20)]


@pytest.fixture(scope="module")
def moving_video(tmp_path_factory):
    return write_lossless(tmp_path_factory.mktemp("moving") / "moving.mkv", draw_moving_patch)


@pytest.fixture(scope="module")
def patch_video(tmp_path_factory):
    path = tmp_path_factory.mktemp("patch") / "patch.mkv"
    return write_lossless(path, draw_patch, size=(PATCH_SIDE, PATCH_SIDE))


def assert_traces_match(actual, expected, rtol=0.02):
    np.testing.assert_allclose(actual.distances, expected.distances, rtol=rtol)
    np.testing.assert_array_equal(actual.times, expected.times)
    assert actual.duration == pytest.approx(expected.duration, abs=1e-3)


@pytest.mark.parametrize("fps", [1, 2.5])
@pytest.mark.parametrize("encoding", [{"codec": "ffv1", "layout": "bgr0"}, {"options": {"bf": "3"}}])
def test_trim_gives_trace_of_bare_clip(fps, encoding, tmp_path):
    def draw_bare(time, size):
        return draw_scene(10 * time, size)

    def draw_padded(time, size):
        if time < 0.65:
            return draw_cross(size)
        if time < 1.25:
            return (draw_bare(0, size) * (time - 0.7) / 0.6).clip(0).astype(np.uint8)
        return draw_bare(time - 1.3, size) if time < 5.25 else draw_cross(size)

    bare = write_video(tmp_path / "bare.mkv", 4, 10, draw=draw_bare, **encoding)
    padded = write_video(tmp_path / "padded.mkv", 6, 10, draw=draw_padded, **encoding)
    actual = make_extractor(tmp_path, fps, trim_start_s=1.3, trim_end_s=0.7).extract_trace(padded)
    expected = make_extractor(tmp_path, fps).extract_trace(bare)
    assert_traces_match(actual, expected, rtol=0 if "codec" in encoding else 0.02)


@pytest.mark.parametrize("fps", [1, 5])
def test_gaze_gives_trace_of_moving_patch(fps, moving_video, patch_video, tmp_path):
    gaze = write_gaze(tmp_path / "gaze.csv", list_gaze_rows())
    actual = make_extractor(tmp_path, fps, gaze=gaze, gaze_window=PATCH_SIDE).extract_trace(moving_video)
    assert_traces_match(actual, make_extractor(tmp_path, fps).extract_trace(patch_video))


@pytest.mark.parametrize("missing", [("", ""), ("NaN", "."), (0, 0), (-32768, -32768), (1e8, 1e8)])
def test_blinks_are_interpolated(missing, moving_video, patch_video, tmp_path):
    rows = list_gaze_rows()
    rows[9:12] = [(*row[:2], *missing) for row in rows[9:12]]
    gaze = write_gaze(tmp_path / "gaze.csv", rows)
    actual = make_extractor(tmp_path, 5, gaze=gaze, gaze_window=PATCH_SIDE).extract_trace(moving_video)
    assert_traces_match(actual, make_extractor(tmp_path, 5).extract_trace(patch_video))


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_gaze_with_rotation_trim_and_crop(quarter_turns, patch_video, tmp_path):
    path = write_video(
        tmp_path / "moving.mov",
        rate=5,
        codec="png",
        layout="rgb24",
        size=(120, 160) if quarter_turns % 2 else (160, 120),
        draw=lambda time, _: np.rot90(draw_moving_patch(time, (160, 120)), -quarter_turns),
        prepare=lambda stream: stream.set_display_rotation(90 * quarter_turns),
    )
    trim = {"trim_start_s": 0.6, "trim_end_s": 0.4}
    gaze = write_gaze(tmp_path / "gaze.csv", list_gaze_rows())
    extractor = make_extractor(tmp_path, 2.5, gaze=gaze, gaze_window=48, crop=[4, 10, 150, 108], **trim)
    assert_traces_match(
        extractor.extract_trace(path), make_extractor(tmp_path, 2.5, **trim).extract_trace(patch_video)
    )


def test_crop_uses_displayed_pixels(tmp_path):
    def set_pixel_aspect(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    path = write_video(tmp_path / "a.mov", 4, 5, "png", "rgb24", draw=draw_noise, prepare=set_pixel_aspect)
    actual = make_extractor(tmp_path, crop=[200, 20, 100, 60]).extract_trace(path)
    regions = [Image.fromarray(draw_noise(time, (160, 120))[20:80, 100:150]) for time in range(4)]
    frames = np.array([region.resize((32, 32), Image.Resampling.BILINEAR) for region in regions]) / 255
    expected = np.linalg.norm(np.diff(frames, axis=0).reshape(3, -1), axis=1)
    np.testing.assert_allclose(actual.distances[:, 0], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("crop", "expected_crop"), [(None, [112, 0, 48, 40]), ([9, 8, 99, 88], [60, 8, 48, 40])]
)
def test_window_is_shifted_inside_bounds(crop, expected_crop, moving_video, tmp_path):
    gaze = write_gaze(tmp_path / "gaze.csv", [("moving", 0, 158, 3), ("moving", 4, 158, 3)])
    actual = make_extractor(tmp_path, gaze=gaze, gaze_window=[48, 40], crop=crop).extract_trace(moving_video)
    assert_traces_match(
        actual, make_extractor(tmp_path, crop=expected_crop).extract_trace(moving_video), rtol=0
    )


def test_gaze_moves_over_a_held_frame(tmp_path):
    path = write_lossless(tmp_path / "moving.mkv", lambda _, size: draw_noise(0, size), times=[0, 3.8])
    gaze = write_gaze(tmp_path / "gaze.csv", list_gaze_rows())
    trace = make_extractor(tmp_path, gaze=gaze, gaze_window=PATCH_SIDE).extract_trace(path)
    assert (trace.distances > 1).all()
    assert not trace.still.any()


def test_stillness_and_controls_use_the_crop(tmp_path):
    def draw_static_corner(time, size):
        pixels = draw_noise(time, size)
        pixels[:48, :48] = draw_patch(0)
        return pixels

    write_lossless(tmp_path / "videos/a.mkv", draw_static_corner)
    source = Folder(tmp_path / "videos", make_extractor(tmp_path, crop=[0, 0, 48, 48]))
    trace = source.load_control_traces("pixels", source.names).videos["a.mkv"]
    assert not trace.distances.any()
    assert trace.still.all()


def test_groups_ignore_trimmed_fixation_cross(tmp_path):
    for index, color in enumerate([(200, 30, 30), (30, 200, 30), (30, 30, 200)]):

        def draw(time, size, color=color):
            return draw_cross(size) if time < 8 else np.full((size[1], size[0], 3), color, np.uint8)

        write_lossless(tmp_path / f"videos/{index}.mkv", draw, seconds=10, rate=1)

    def count_groups(**settings):
        source = Folder(tmp_path / "videos", make_extractor(tmp_path, **settings))
        return len(set(source.infer_groups(source.names, None).values()))

    assert count_groups() < 3
    assert count_groups(trim_start_s=8) == 3


def test_cache_keys_cover_preprocessing(moving_video, tmp_path):
    def count_entries(**settings):
        make_extractor(tmp_path, **settings).extract_trace(moving_video)
        return [len(list((tmp_path / kind).iterdir())) for kind in ("traces", "frames")]

    gaze = write_gaze(tmp_path / "gaze.csv", list_gaze_rows())
    variants = [
        {},
        {"trim_start_s": 1},
        {"trim_end_s": 1},
        {"crop": [0, 0, 50, 50]},
        {"untagged_matrix": "bt601"},
        {"gaze": gaze, "gaze_window": 40},
        {"gaze": gaze, "gaze_window": 48},
    ]
    for entry_count, settings in enumerate(variants, 1):
        assert count_entries(**settings) == [entry_count, entry_count]
    write_gaze(gaze, list_gaze_rows() + list_gaze_rows("other"))
    assert count_entries(**variants[-1]) == [7, 7]
    write_gaze(gaze, list_gaze_rows()[1:])
    assert count_entries(**variants[-1]) == [8, 8]


@pytest.mark.parametrize(
    ("settings", "rows", "message"),
    [
        ({"trim_start_s": 2, "trim_end_s": 1}, None, "lasts 4.00 s, so trim.start_s=2 and trim.end_s=1"),
        ({"trim_start_s": 9}, None, "lasts 4.00 s"),
        ({"crop": [100, 0, 61, 50]}, None, "is displayed at 160×120 pixels"),
        ({"gaze_window": 400}, list_gaze_rows(), "has 160×120 pixels, which cannot contain gaze_window"),
        ({}, list_gaze_rows("other"), "has no gaze positions"),
        ({}, 2 * list_gaze_rows(), "has a time_s that does not increase at row 22"),
        ({}, [("moving", 0, 0.5, 0.5), ("moving", 4, 0.6, 0.4)], "has normalized gaze positions"),
        ({}, [("moving", 0, 960, 540), ("moving", 4, 900, 500)], "has 100% of its gaze positions outside"),
        ({}, [("moving", 0, 80, 60), ("moving", 4000, 80, 60)], "is sampled from 0 to 4 s"),
        ({}, list_gaze_rows()[:5], "is sampled from 0 to 4 s, but its gaze rows span 0 to 0.8"),
    ],
)
def test_invalid_selection_names_the_video(settings, rows, message, moving_video, tmp_path):
    if rows:
        settings = {"gaze": write_gaze(tmp_path / "gaze.csv", rows), "gaze_window": 48} | settings
    source = Folder(moving_video.parent, make_extractor(tmp_path, **settings))
    for operation in (source.check_preprocessing, source.load_traces):
        with pytest.raises(UserError, match=re.escape(f"moving.mkv {message}")):
            operation(source.names)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("moving", 0, 80, 60, "a"), ("moving", 4, 80, 60, "b")], "several viewers"),
        ([("moving", 0, 80, 60, "a"), ("moving", 4, "left", 60, "a")], "row 3 has x='left'"),
    ],
)
def test_invalid_gaze_rows_are_refused(rows, message, moving_video, tmp_path):
    gaze = write_gaze(tmp_path / "gaze.csv", rows, f"{HEADER},participant")
    with pytest.raises(UserError, match=message):
        make_extractor(tmp_path, gaze=gaze, gaze_window=48).extract_trace(moving_video)


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"trim_end_s": -1}, "trim.end_s"),
        ({"crop": [0, 0, 0.5, 0.5]}, "crop"),
        ({"crop": [0, 0, 10]}, "crop"),
        ({"gaze_window": 0}, "gaze_window"),
        ({"untagged_matrix": "bt2020"}, "untagged_matrix"),
    ],
)
def test_invalid_settings_are_refused(settings, key):
    with pytest.raises(UserError, match=key):
        Preprocessing(**settings)


def test_format_1_model_migrates_to_bt601_and_checks_preprocessing():
    paths = sorted((PROJECT_ROOT / "tests/fixtures/format1/recall").glob("*/model.json"))
    model = load_fitted_model(next(path for path in paths if "fps" in json.loads(path.read_text())["traces"]))
    assert model.preprocessing == Preprocessing(untagged_matrix="bt601")
    provenance = model.provenance
    model.check_provenance(provenance | {"format": [99, 1]})
    changes = {"format": [1, 99], "trim.start_s": 1.0, "untagged_matrix": "auto", "gaze_window": [9, 9]}
    for key, value in changes.items():
        with pytest.raises(UserError, match=key.removesuffix("_window")):
            model.check_provenance(provenance | {key: value})


def test_methods_text_states_the_settings():
    assert Preprocessing().describe_method() == ""
    text = Preprocessing(1.5, 2, [10, 20, 640, 480], "gaze.csv").describe_method()
    assert "The first 1.5 s and the last 2 s" in text
    assert "640 × 480 pixels, 10 pixels from the left edge and 20 from the top" in text
    assert "400 × 400" in text
