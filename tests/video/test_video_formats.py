"""Color encodings and timestamp layouts, on generated files."""

import errno
import os
import shutil
import subprocess
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from support.footage import SIZE, draw_scene, write_video

from tempolab.records.files import write_atomically
from tempolab.video.color import FrameConverter
from tempolab.video.decoding import InvalidVideoError, decode_video, read_duration
from tempolab.video.discovery import find_videos
from tempolab.video.sampling import Samples

CLIP_DIRECTORY = Path(__file__).parents[3] / "shared/data/clips"
BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
BT2020_LUMA = np.array([0.2627, 0.6780, 0.0593])


def encode_pq(nits):
    power = (nits / 10_000) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def encode_hlg(nits):
    luminance = np.maximum(nits @ BT2020_LUMA / 1000, 1e-12)[..., None]
    light = nits / 1000 * luminance ** ((1 - 1.2) / 1.2)
    a = 0.17883277
    b = 1 - 4 * a
    c = 0.5 - a * np.log(4 * a)
    return np.where(light <= 1 / 12, np.sqrt(3 * light), a * np.log(np.maximum(12 * light - b, 1e-12)) + c)


TRANSFERS = {"pq": (16, encode_pq), "hlg": (18, encode_hlg)}


def write_planes(path, frames, pixel_format, codec, options=None, rotation=0, **tags):
    """Encode (height, width, 3) code values at 1 fps, with no color conversion."""
    height, width = frames[0].shape[:2]
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 1, options or {}, width=width, height=height)
        for name, value in (tags | {"pix_fmt": pixel_format}).items():
            setattr(stream.codec_context, name, value)
        if rotation:
            stream.set_display_rotation(rotation)
        for index, values in enumerate(frames):
            frame = av.VideoFrame(width, height, pixel_format)
            for channel, plane in enumerate(frame.planes):
                step = width // plane.width
                means = values[..., channel].reshape(plane.height, step, plane.width, step).mean((1, 3))
                dtype = "<u2" if pixel_format.endswith("10le") else "u1"
                buffer = np.frombuffer(plane, dtype).reshape(plane.height, -1)
                buffer[:, : plane.width] = np.rint(means)
            frame.pts = index
            frame.time_base = Fraction(1)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_hdr_video(path, frames_in_nits, transfer):
    """Write rotated 10-bit HEVC, as a phone does, from linear BT.709 light."""
    code, encode_signal = TRANSFERS[transfer]
    frames = []
    for nits in frames_in_nits:
        signal = encode_signal(np.rot90(nits) @ BT709_TO_BT2020.T)
        luma = signal @ BT2020_LUMA
        blue_difference = (signal[..., 2] - luma) / 1.8814
        red_difference = (signal[..., 0] - luma) / 1.4746
        frames.append(np.dstack([64 + 876 * luma, 512 + 896 * blue_difference, 512 + 896 * red_difference]))
    options = {"preset": "ultrafast", "x265-params": "qp=4:log-level=none:pools=1"}
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": code, "color_range": 1}
    return write_planes(path, frames, "yuv420p10le", "libx265", options, rotation=-90, **tags)


def read_samples(path, fps=1, size=64):
    return np.stack(list(Samples(path, fps, size))).astype(float)


def compute_trace(frames):
    return np.linalg.norm(np.diff(frames.reshape(len(frames), -1), axis=0), axis=1)


def run_ffmpeg(frames, rate, path, *arguments):
    if not shutil.which("ffmpeg") and not os.environ.get("REQUIRE_FFMPEG"):
        pytest.skip("ffmpeg is not on PATH")
    source = f"-f rawvideo -pix_fmt rgb24 -s {SIZE[0]}x{SIZE[1]} -r {rate} -i -".split()
    command = ["ffmpeg", "-v", "error", *source, "-pix_fmt", "yuv420p", *arguments, str(path)]
    subprocess.run(command, input=np.stack(frames).tobytes(), check=True)
    return path


@pytest.mark.parametrize("transfer", TRANSFERS)
@pytest.mark.parametrize("source", ["generated", "bigbuckbunny.mp4", "bikes.mp4"])
def test_hdr_matches_sdr(source, transfer, tmp_path):
    if source == "generated":
        frames = [draw_scene(time) for time in range(4)]
    elif (CLIP_DIRECTORY / source).exists():
        frames = list(Samples(CLIP_DIRECTORY / source, 1, 128))
    else:
        pytest.skip(f"{source} is not in {CLIP_DIRECTORY}")
    size = frames[0].shape[1::-1]
    sdr_path = write_video(
        tmp_path / "sdr.mp4", len(frames), 1, size=size, draw=lambda time, _: frames[int(time)]
    )
    hdr_path = write_hdr_video(tmp_path / "hdr.mov", [203 * (rgb / 255) ** 2.4 for rgb in frames], transfer)
    expected = read_samples(sdr_path)
    actual = read_samples(hdr_path)
    assert np.abs(actual - expected).mean() < 4
    np.testing.assert_allclose(compute_trace(actual), compute_trace(expected), rtol=0.15)


@pytest.mark.parametrize("encoding", ["sdr", *TRANSFERS])
def test_colors_are_correct_without_resizing(encoding, tmp_path):
    expected = np.stack([draw_scene(time, (128, 128)) for time in range(2)])
    if encoding == "sdr":
        path = write_video(tmp_path / "a.mp4", 2, 1, size=(128, 128))
    else:
        path = write_hdr_video(tmp_path / "a.mp4", 203 * (expected / 255) ** 2.4, encoding)
    assert np.abs(read_samples(path, size=128) - expected).mean() < 3


@pytest.mark.parametrize("transfer", TRANSFERS)
def test_hdr_highlights_stay_distinct(transfer, tmp_path):
    frames = [np.full((64, 64, 3), nits) for nits in (0.0, 50, 203, 300, 500, 1000)]
    levels = read_samples(write_hdr_video(tmp_path / "a.mp4", frames, transfer)).mean((1, 2, 3))
    assert np.diff(levels).min() >= 1
    np.testing.assert_allclose(levels[[0, 1, 2, 5]], [0, 255 * (50 / 203) ** (1 / 2.4), 242, 253], atol=1.5)


@pytest.mark.parametrize(
    ("size", "tag", "setting", "red_weight"),
    [
        ((1280, 720), 2, "auto", 0.2126),
        ((1280, 534), 2, "auto", 0.2126),
        ((720, 576), 2, "auto", 0.299),
        ((1280, 720), 2, "bt601", 0.299),
        ((720, 576), 2, "bt709", 0.2126),
        ((1280, 720), 6, "bt709", 0.299),
    ],
)
def test_untagged_matrix_selection(size, tag, setting, red_weight, tmp_path):
    values = np.full((*size[::-1], 3), (100, 128, 190))
    path = write_planes(tmp_path / "a.mkv", [values], "yuv420p", "ffv1", colorspace=tag)
    (timed,) = decode_video(path, 1)
    expected_red = 255 * ((100 - 16) / 219 + 2 * (1 - red_weight) * (190 - 128) / 224)
    actual = FrameConverter(setting).convert_frame(timed.frame, 8, 6)
    assert actual[3, 4, 0] == pytest.approx(expected_red, abs=1)


@pytest.mark.parametrize(("color_range", "offset", "scale"), [(1, 16, 219), (2, 0, 255)])
def test_ycgco_is_converted(color_range, offset, scale, tmp_path):
    expected = np.stack([draw_scene(time, (64, 64)) for time in range(2)])
    matrix = np.array([[0.25, 0.5, 0.25], [-0.25, 0.5, -0.25], [0.5, 0, -0.5]])
    values = (offset + scale * (expected / 255)) @ matrix.T + (0, 128, 128)
    tags = {"colorspace": 8, "color_range": color_range}
    path = write_planes(tmp_path / "a.mp4", values, "yuv444p", "libx264", {"qp": "1"}, **tags)
    assert np.abs(read_samples(path) - expected).mean() < 1


def test_unsupported_matrix_is_named(tmp_path):
    path = write_video(tmp_path / "a.mp4", 2, 1, options={"x264-params": "colormatrix=bt2020c"})
    with pytest.raises(InvalidVideoError, match="constant luminance"):
        read_samples(path)


def test_atomic_write_propagates_pyav_errors(tmp_path):
    with pytest.raises(av.FFmpegError), write_atomically(tmp_path / "a"):
        av.error.err_check(-errno.ENOTSUP)


@pytest.mark.parametrize("starts", [(0, 120), (120, 0), (30, 0), (0, 50_000)])
def test_joined_transport_streams_are_continuous(starts, tmp_path):
    first = write_video(tmp_path / "1.ts", rate=5, start=starts[0] + 1)
    second = write_video(
        tmp_path / "2.ts", rate=5, start=starts[1] + 1, draw=lambda time, _: draw_scene(time + 4)
    )
    path = tmp_path / "joined.ts"
    path.write_bytes(first.read_bytes() + second.read_bytes())
    assert read_duration(path) == pytest.approx(8)
    expected = np.concatenate([read_samples(first, 20), read_samples(second, 20)])
    np.testing.assert_array_equal(read_samples(path, 20), expected)


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_long_frame_duration_is_preserved(suffix, tmp_path):
    path = write_video(tmp_path / f"a.{suffix}", times=[0, 0.04, 30, 30.04], options={"bf": "0"})
    assert read_duration(path) == pytest.approx(30.08, abs=0.05)
    assert len(read_samples(path)) == 31


def test_frame_skipping_follows_offset(tmp_path):
    starts = {
        round(timed.start, 3) for timed in decode_video(write_video(tmp_path / "a.mp4"), 1, offset_s=0.45)
    }
    assert {0.44, 1.44, 2.44, 3.44} <= starts
    assert len(starts) < 100


@pytest.mark.parametrize("b_frame_count", [0, 1, 2])
def test_xvid_sample_is_the_displayed_frame(b_frame_count, tmp_path):
    frames = np.stack([np.roll(draw_scene(0), 2 * index, axis=1) for index in range(25)])
    path = run_ffmpeg(frames, 25, tmp_path / "a.avi", *f"-c:v libxvid -q:v 2 -bf {b_frame_count}".split())
    reference = write_video(tmp_path / "b.mp4", 1, draw=lambda time, _: frames[round(25 * time)])
    errors = np.abs(read_samples(path, 25)[:22, None] - read_samples(reference, 25)).mean((2, 3, 4))
    assert errors.argmin(1).tolist() == list(range(22))


def test_theora_empty_packets_repeat_the_frame(tmp_path):
    levels = np.repeat([40, 120, 200], 5)
    frames = [np.full((*SIZE[::-1], 3), level, np.uint8) for level in levels]
    path = run_ffmpeg(frames, 5, tmp_path / "a.ogg", "-c:v", "libtheora", "-q:v", "9")
    with av.open(str(path)) as container:
        assert any(packet.size == 0 and packet.pts for packet in container.demux())
    assert list(find_videos(tmp_path)) == ["a.ogg"]
    actual = read_samples(path, 5).mean((1, 2, 3))
    assert len(actual) > 10
    np.testing.assert_allclose(actual, levels[: len(actual)], atol=3)


@pytest.mark.parametrize("codec", ["libvpx", "libvpx-vp9"])
def test_webm_alpha_is_composited_over_black(codec, tmp_path):
    alpha = np.broadcast_to(np.linspace(0, 255, 64).astype(np.uint8)[:, None, None], (64, 64, 1))
    frames = [np.dstack([draw_scene(time, (64, 64)), alpha]) for time in range(3)]
    options = {"auto-alt-ref": "0"}
    path = tmp_path / "a.webm"
    write_video(
        path, 3, 1, codec, "yuva420p", (64, 64), draw=lambda time, _: frames[int(time)], options=options
    )
    assert np.abs(read_samples(path) - np.stack(frames)[..., :3] * (alpha / 255)).mean() < 2
