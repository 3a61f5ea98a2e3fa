"""Frames in display order, each with its time from the first."""

import heapq
import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, cast

import av
import numpy as np
from av.container import InputContainer
from av.filter import Graph
from av.video import VideoFrame, VideoStream
from av.video.codeccontext import VideoCodecContext

from tempolab.video.errors import InvalidVideoError as InvalidVideoError
from tempolab.video.timeline import Timeline
from tempolab.video.workers import check_cancellation, get_decoder_thread_count

MAX_PIXEL_COUNT = 8192 * 8192
MAX_SAMPLE_COUNT = 500_000
ROUNDING_S = 6e-4  # Matroska and FLV round timestamps to a millisecond
MAX_MISSING_END_S = 0.25
FORMATS_WITHOUT_DURATION = ("mpeg", "mpegts", "mpegvideo", "h264", "hevc", "m4v", "mjpeg")
EXACT_TIMESTAMP_FORMATS = ("mov", "matroska")
# In these formats a longer gap is a clock discontinuity (FFmpeg's dts_delta_threshold), not a held frame.
DISCONTINUOUS_FORMATS = ("mpeg", "mpegts")
MAX_TIMESTAMP_GAP_S = 10.0
MAX_REORDERING_S = 1.0
PACKED_B_FRAMES_MARKER = re.compile(rb"DivX\d+(?:b|Build)\d+p")
ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's native decoders drop the alpha plane


class TimedFrame(NamedTuple):
    """A frame that is displayed from `start` to `end`, in seconds from the first frame."""

    start: float
    end: float
    frame: VideoFrame


@dataclass(frozen=True)
class _PacketIndex:
    timestamps: np.ndarray  # of the video stream, sorted, in its time base
    # End of the last frame on the stream's clock, or None if only decoding can determine it.
    end_s: float | None


@dataclass(frozen=True)
class _SampleGrid:
    timestamps: np.ndarray
    fps: float
    offset_s: float

    def select_timestamps(self, origin: int, tick_s: float) -> set[int] | None:
        """Return the timestamps of the sampled frames and the last frame, or None if there is no index."""
        if not len(self.timestamps):
            return None
        starts_s = (self.timestamps - origin) * tick_s - self.offset_s
        sample_times_s = np.arange(starts_s[-1] * self.fps + 1) / self.fps
        indices = np.searchsorted(starts_s, sample_times_s + ROUNDING_S, "right") - 1
        return {*self.timestamps[indices].tolist(), int(self.timestamps[-1])}


@contextmanager
def open_video(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    """Open `path` and yield its largest video stream. FFmpeg errors become InvalidVideoError."""
    try:
        # A playlist among the videos must not reach the network.
        options = {"protocol_whitelist": "file"}
        with av.open(str(path.absolute()), container_options=options) as container:
            cover_art = av.stream.Disposition.attached_pic
            streams = [stream for stream in container.streams.video if not stream.disposition & cover_art]
            if not streams or streams[0].codec_context is None:
                raise InvalidVideoError("holds no video stream that FFmpeg can decode")
            yield container, max(streams, key=_count_pixels)
    except av.FFmpegError as error:
        raise InvalidVideoError(f"is empty, corrupt or not a video ({error.strerror})") from error


def _count_pixels(stream: VideoStream) -> int:
    return stream.codec_context.width * stream.codec_context.height if stream.codec_context else 0


def read_duration(path: Path) -> float:
    """Return the end of the last frame that `decode_video` yields, in seconds.

    MP4 and Matroska files need only their first frame decoded. Other formats are decoded in full.
    """
    end_s = _scan_packets(path, fps=0).end_s
    with open_video(path) as (container, stream):
        if end_s is not None and not _has_packed_b_frames(stream):
            for timed in read_frames(container, stream):
                return end_s - (timed.frame.pts or 0) * float(stream.time_base or 0)
        stream.codec_context.thread_type = "AUTO"
        stream.codec_context.thread_count = get_decoder_thread_count()
        return max((timed.end for timed in read_frames(container, stream)), default=0.0)


def decode_video(path: Path, fps: float, offset_s: float = 0.0) -> Iterator[TimedFrame]:
    """Yield deinterlaced frames in display order, timed in seconds from the first.

    Frames that are neither displayed at `offset_s + k / fps` nor needed to decode others may be left out.
    """
    grid = _SampleGrid(_scan_packets(path, fps).timestamps, fps, offset_s)
    with open_video(path) as (container, stream):
        stream.codec_context.thread_type = "AUTO"
        stream.codec_context.thread_count = get_decoder_thread_count()
        for (is_interlaced, *_), frames in groupby(read_frames(container, stream, grid), _get_frame_layout):
            yield from _deinterlace_frames(frames) if is_interlaced else frames  # noqa: B031


def _scan_packets(path: Path, fps: float) -> _PacketIndex:
    """Index the video's timestamps and refuse a file that is too large or truncated, without decoding."""
    with open_video(path) as (container, stream):
        if _count_pixels(stream) > MAX_PIXEL_COUNT:
            raise InvalidVideoError(
                f"has {_count_pixels(stream):,} pixels in a frame; the limit is 8192×8192"
            )
        timestamps = []
        first_s = np.inf
        last_s = -np.inf
        last_frame_start_s = -np.inf
        last_frame_end_s = -np.inf
        is_exact = container.format.name.startswith(EXACT_TIMESTAMP_FORMATS)
        frame_period_s = _get_frame_period(stream)
        for packet in container.demux():
            check_cancellation()
            timestamp = packet.dts if packet.pts is None else packet.pts
            if timestamp is None or not packet.time_base:
                continue
            tick_s = packet.time_base.numerator / packet.time_base.denominator
            start_s = timestamp * tick_s
            duration_s = (packet.duration or 0) * tick_s
            first_s = min(first_s, start_s)
            last_s = max(last_s, start_s + duration_s)
            if packet.stream_index == stream.index and not packet.is_discard:
                timestamps.append(timestamp)
                if start_s >= last_frame_start_s:
                    last_frame_start_s = start_s
                    last_frame_end_s = start_s + (duration_s or frame_period_s)
                elif start_s < last_frame_start_s - MAX_REORDERING_S:
                    is_exact = False
        sorted_timestamps = np.sort(timestamps)
        span_s = last_s - first_s
        if container.format.name in DISCONTINUOUS_FORMATS:
            gaps_s = np.diff(sorted_timestamps) * float(stream.time_base or 0)
            span_s = gaps_s[gaps_s <= MAX_TIMESTAMP_GAP_S].sum()
        if max(span_s, 0) * fps > MAX_SAMPLE_COUNT:
            raise InvalidVideoError(
                f"would give more than {MAX_SAMPLE_COUNT:,} samples. Lower fps, or split the video"
            )
        declared_end_s = _get_declared_end(container, stream)
        tolerance_s = max(MAX_MISSING_END_S, 2 / float(stream.average_rate or 25))
        if declared_end_s and max(last_s, span_s) < declared_end_s - tolerance_s:
            raise InvalidVideoError(
                f"is truncated: it ends at {max(last_s, 0):.1f} s of {declared_end_s:.1f} s"
            )
        return _PacketIndex(sorted_timestamps, last_frame_end_s if is_exact and timestamps else None)


def _get_declared_end(container: InputContainer, stream: VideoStream) -> float:
    if container.format.name in FORMATS_WITHOUT_DURATION:
        return 0.0
    # When an AVI is shorter than its header says, FFmpeg shortens its duration but keeps its frame count.
    if container.format.name == "avi":
        is_truncated = stream.duration is not None and stream.duration < stream.frames
        return float(stream.frames * (stream.time_base or 0)) if is_truncated else 0.0
    return (container.duration or 0) / av.time_base


def _get_frame_period(stream: VideoStream) -> float:
    return 1 / float(stream.guessed_rate or stream.average_rate or 25)


def _has_packed_b_frames(stream: VideoStream) -> bool:
    context = stream.codec_context
    return context.name == "mpeg4" and bool(PACKED_B_FRAMES_MARKER.search(context.extradata or b""))


def _select_decoder(stream: VideoStream) -> VideoCodecContext:
    context = stream.codec_context
    metadata = {key.lower(): value for key, value in stream.metadata.items()}
    if context.name not in ALPHA_DECODERS or metadata.get("alpha_mode") != "1":
        return context
    decoder = cast(VideoCodecContext, av.CodecContext.create(ALPHA_DECODERS[context.name], "r"))
    for name in ("colorspace", "color_range", "color_primaries", "color_trc", "thread_count"):
        setattr(decoder, name, getattr(context, name))
    return decoder


def read_frames(
    container: InputContainer, stream: VideoStream, grid: _SampleGrid | None = None
) -> Iterator[TimedFrame]:
    """Yield the frames of an open stream in display order. With `grid`, unsampled frames may be skipped."""
    decoder = _select_decoder(stream)
    tick_s = float(stream.time_base or 0)
    is_packed = _has_packed_b_frames(stream)
    timeline = Timeline(
        _get_frame_period(stream),
        max_gap_s=MAX_TIMESTAMP_GAP_S if container.format.name in DISCONTINUOUS_FORMATS else np.inf,
        has_encoder_delay=is_packed,
    )
    # AVI stores no presentation timestamps, and those of packed B-frames belong to other frames.
    uses_dts = container.format.name == "avi" or is_packed
    can_skip = decoder.name == "h264" and container.format.name.startswith(EXACT_TIMESTAMP_FORMATS)
    pending_timestamps: list[int] = []
    sampled_timestamps: set[int] | None = None
    last_frame: VideoFrame | None = None
    repeat_count = 0
    for packet in container.demux(stream):
        check_cancellation()
        if not packet.size and packet.pts is not None:  # Theora repeats a frame with an empty packet.
            repeat_count += 1
            continue
        if packet.size:
            repeat_count = 0
            timestamp = packet.pts if packet.dts is None else packet.dts
            if uses_dts and timestamp is not None:
                heapq.heappush(pending_timestamps, timestamp)
        if sampled_timestamps is not None:
            decoder.skip_frame = "DEFAULT" if packet.pts in sampled_timestamps else "NONREF"
        try:
            frames = decoder.decode(packet)
        except av.InvalidDataError:
            if last_frame is None:  # A recording may begin between two key frames.
                continue
            raise
        for frame in frames:
            if _is_corrupt(frame):
                raise InvalidVideoError(f"is corrupt near {timeline.end_s:.1f} s")
            timestamp = heapq.heappop(pending_timestamps) if pending_timestamps else frame.pts
            if last_frame is None and grid and can_skip and not frame.interlaced_frame:
                sampled_timestamps = grid.select_timestamps(timestamp or 0, tick_s)
            last_frame = frame
            duration_s = 0.0 if is_packed else frame.duration * tick_s
            timeline.append_frame(None if timestamp is None else timestamp * tick_s, duration_s)
            yield TimedFrame(timeline.start_s, timeline.end_s, frame)
    if last_frame is not None and repeat_count:  # No later timestamp accounts for the trailing repeats.
        timeline.append_frame(None, repeat_count * timeline.frame_period_s)
        yield TimedFrame(timeline.start_s, timeline.end_s, last_frame)


def _is_corrupt(frame: VideoFrame) -> bool:
    # PyAV 18 has no `decode_error_flags`, and includes them in `is_corrupt`.
    error_flags = getattr(frame, "decode_error_flags", None)
    return frame.is_corrupt or bool(error_flags)


def _get_frame_layout(timed: TimedFrame) -> tuple[bool, int, int, str]:
    frame = timed.frame
    return frame.interlaced_frame, frame.width, frame.height, frame.format.name


def _deinterlace_frames(frames: Iterator[TimedFrame]) -> Iterator[TimedFrame]:
    graph = Graph()
    pending_frames = deque[TimedFrame]()
    for index, timed in enumerate(frames):
        frame = timed.frame
        if index == 0:
            source = graph.add_buffer(
                width=frame.width, height=frame.height, format=frame.format, time_base=frame.time_base
            )
            graph.link_nodes(
                source, graph.add("bwdif", "mode=send_frame"), graph.add("buffersink")
            ).configure()
        pending_frames.append(timed)
        graph.vpush(frame)
        if index > 0:  # The filter looks one frame ahead.
            yield pending_frames.popleft()._replace(frame=graph.vpull())
    graph.vpush(None)
    yield pending_frames.popleft()._replace(frame=graph.vpull())
