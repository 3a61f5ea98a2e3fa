import io
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from support.footage import SIZE, draw_scene, write_video

from tempolab.errors import UserError
from tempolab.video import decoding
from tempolab.video.decoding import InvalidVideoError
from tempolab.video.discovery import find_videos
from tempolab.video.sampling import Samples


def get_rotation_options(degrees, mirrored=False):
    """Returns `write_video` options for a display matrix of `degrees` counterclockwise."""

    def draw(time, _):
        return np.rot90(draw_scene(time)[:, :: -1 if mirrored else 1], -degrees // 90)

    return {
        "draw": draw,
        "size": SIZE[::-1] if degrees % 180 else SIZE,
        "prepare": lambda stream: stream.set_display_rotation(degrees, hflip=mirrored),
    }


def add_audio_stream(container):
    stream = container.add_stream("aac", 8000, layout="mono")
    silence = av.AudioFrame.from_ndarray(np.zeros((1, 32_000), np.float32), "fltp", "mono")
    silence.sample_rate = 8000
    silence.pts = 0
    return lambda: [*stream.encode(silence), *stream.encode()]


def add_cover_art_stream(container):
    stream = container.add_stream("png", width=400, height=400)
    stream.codec_context.pix_fmt = "rgb24"
    stream.disposition = av.stream.Disposition.attached_pic.value
    return lambda: stream.encode(av.VideoFrame.from_image(Image.new("RGB", (400, 400), "red")))


def draw_opaque_scene(time, size):
    return np.dstack([draw_scene(time, size), np.full(size[::-1], 255, np.uint8)])


ENCODINGS = {
    "24.mp4": {"rate": 24},
    "29.97.MP4": {"rate": Fraction(30000, 1001), "seconds": 3.97},
    "60.MOV": {"rate": 60, "format": "mov"},
    "variable.mkv": {"times": [0, 0.03, 0.2, 0.7, 0.72, 1.3, 1.8, 2.1, 2.11, 2.9, 3.4, 3.96]},
    "late_start.mkv": {"start": 7.6},
    "late_start.mts": {"start": 7.6, "format": "mpegts"},
    "b_frames.avi": {},
    "mpeg4.avi": {"codec": "mpeg4", "options": {"bf": "2"}},
    "no_timestamps.h264": {},
    "a.wmv": {"codec": "wmv2"},
    "a.webm": {"codec": "libvpx"},
    "a.mpg": {"codec": "mpeg2video"},
    "a.flv": {},
    "rotated_90.mp4": get_rotation_options(90),
    "rotated_180.mp4": get_rotation_options(180),
    "rotated_270.mov": get_rotation_options(-90),
    "mirrored.mp4": get_rotation_options(0, mirrored=True),
    "601.mp4": {"colors": (601, False)},
    "709.mp4": {"colors": (709, False)},
    "709_full.mp4": {"colors": (709, True)},
    "601_full.mkv": {"colors": (601, True)},
    "10_bits.mp4": {"layout": "yuv420p10le"},
    "alpha.mov": {"codec": "png", "layout": "rgba", "draw": draw_opaque_scene, "rate": 5},
    "odd.mp4": {"layout": "yuv444p", "size": (161, 119)},
    "interlaced.mp4": {"options": {"x264-params": "tff=1"}},
    "audio_first.mp4": {"before": add_audio_stream},
    "cover_first.mp4": {"before": add_cover_art_stream},
    "vidéo [1], 100% a:b.mp4": {},
}


def draw_expected_samples(draw=draw_scene):
    expected = [Image.fromarray(draw(time)).resize((64, 64), Image.Resampling.BILINEAR) for time in range(4)]
    return np.stack(expected).astype(float)


def assert_samples_match(path, expected):
    samples = Samples(path, 1, 64)
    actual = np.stack(list(samples)).astype(float)
    assert actual.shape == expected.shape
    assert samples.duration == pytest.approx(4, abs=0.05)
    assert decoding.read_duration(path) == pytest.approx(samples.duration, abs=1e-4)
    assert np.abs(actual - expected).mean() < 2
    traces = [np.sqrt(np.square(np.diff(frames, axis=0)).sum((1, 2, 3))) for frames in (actual, expected)]
    np.testing.assert_allclose(*traces, rtol=0.05)


@pytest.mark.parametrize("name", ENCODINGS)
def test_samples_and_trace_match_across_encodings(name, tmp_path):
    write_video(tmp_path / name, **ENCODINGS[name])
    assert_samples_match(find_videos(tmp_path)[name], draw_expected_samples())


def test_grayscale_samples(tmp_path):
    def draw_gray_scene(time, size=SIZE):
        return draw_scene(time, size)[..., [0, 0, 0]]

    assert_samples_match(
        write_video(tmp_path / "a.mkv", codec="ffv1", layout="gray", draw=draw_gray_scene),
        draw_expected_samples(draw_gray_scene),
    )


def test_midstream_size_and_timestamp_change(tmp_path):
    first = write_video(tmp_path / "1.ts", seconds=2)
    second = write_video(
        tmp_path / "2.ts", seconds=2, size=(320, 180), draw=lambda time, size: draw_scene(time + 2, size)
    )
    (tmp_path / "joined.ts").write_bytes(first.read_bytes() + second.read_bytes())
    assert_samples_match(tmp_path / "joined.ts", draw_expected_samples())


def test_deinterlacing_removes_combing(tmp_path):
    def draw_moving_bar(time, size):
        frame = np.zeros((*size[::-1], 3), np.uint8)
        for field in (0, 1):
            left = round(400 * (time + field / 50))
            frame[field::2, left : left + 20] = 255
        return frame

    path = write_video(
        tmp_path / "a.mp4", 0.2, size=(128, 128), draw=draw_moving_bar, options={"x264-params": "tff=1"}
    )
    frame = list(Samples(path, 25, 128))[2].astype(float)
    assert (
        np.abs(np.diff(frame, axis=0)).mean()
        < np.abs(np.diff(draw_moving_bar(0, (128, 128)) * 1.0, axis=0)).mean() / 5
    )


@pytest.mark.parametrize(("rate", "fps"), [(25, 1), (25, 3), (24, 30), (Fraction(30000, 1001), 1), (60, 7)])
@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
def test_sample_is_the_displayed_frame(rate, fps, suffix, tmp_path):
    def draw_frame_index(time, size):
        bits = (round(time * rate) >> np.arange(8)) & 1
        return np.broadcast_to(255 * bits.repeat(8)[:, None], (64, 64, 3)).astype(np.uint8)

    path = write_video(tmp_path / f"a.{suffix}", 3, rate, size=(64, 64), draw=draw_frame_index)
    frame_indices = [
        int((frame[32, 4::8, 0] > 127) @ (1 << np.arange(8))) for frame in Samples(path, fps, 64)
    ]
    assert frame_indices[: 3 * fps] == [int(Fraction(sample, fps) * rate) for sample in range(3 * fps)]


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mp4", {"container_options": {"movflags": "faststart"}}), ("a.mkv", {}), ("a.avi", {})],
)
def test_truncated_file_is_refused(name, options, tmp_path):
    path = write_video(tmp_path / name, seconds=8, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InvalidVideoError, match=r"truncated|corrupt"):
        list(Samples(path, 1, 32))


def test_oversized_videos_are_refused(tmp_path, monkeypatch):
    with pytest.raises(InvalidVideoError, match="500,000 samples"):
        next(iter(Samples(write_video(tmp_path / "long.mkv", times=[0, 900]), 1000, 32)))
    monkeypatch.setattr(decoding, "MAX_PIXEL_COUNT", 1000)
    with pytest.raises(InvalidVideoError, match="limit"):
        next(iter(Samples(tmp_path / "long.mkv", 1, 32)))


def test_video_discovery(tmp_path):
    content = write_video(tmp_path / "one/a.mp4", 1).read_bytes()
    png = io.BytesIO()
    Image.new("RGB", (32, 32)).save(png, "PNG")
    (tmp_path / "two").mkdir()
    non_video_files = {
        "notes.txt": b"notes\n" * 900,
        ".DS_Store": b"\0\0",
        "._a.mp4": b"\0\5",
        "still.png": png.getvalue(),
    }
    non_video_files["list.m3u8"] = (
        b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\none/a.mp4\n#EXT-X-ENDLIST\n"
    )
    for name, other in (non_video_files | {"two/a.mp4": content, "no_extension": content}).items():
        (tmp_path / name).write_bytes(other)
    (tmp_path / "two/loop").symlink_to(tmp_path)
    assert list(find_videos(tmp_path)) == ["no_extension", "one/a.mp4", "two/a.mp4"]
    with pytest.raises(UserError, match="no directory"):
        find_videos(tmp_path / "absent")
