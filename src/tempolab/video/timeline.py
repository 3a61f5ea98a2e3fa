"""A continuous clock from the timestamps of a stream."""

MAX_ENCODER_DELAY_FRAMES = 16


class Timeline:
    """Assigns each frame, in display order, its `start_s` and `end_s` in seconds from the first frame.

    Arguments:
        frame_period_s: The duration of a frame that declares none.
        max_gap_s: A longer gap after a frame is a clock discontinuity and is removed.
        has_encoder_delay: Whether a short gap after the first frame is B-frame delay, which Xvid
            leaves in the stream, and is removed.
    """

    def __init__(self, frame_period_s: float, max_gap_s: float, has_encoder_delay: bool) -> None:
        self.frame_period_s = frame_period_s
        self.start_s = 0.0
        self.end_s = 0.0
        self._max_gap_s = max_gap_s
        self._max_delay_s = MAX_ENCODER_DELAY_FRAMES * frame_period_s if has_encoder_delay else 0.0
        self._origin_s = 0.0
        self._frame_count = 0

    def append_frame(self, timestamp_s: float | None, duration_s: float) -> None:
        """Advance to the next frame. Without `timestamp_s` it starts at the end of the previous one."""
        if timestamp_s is None:
            self.start_s = self.end_s
        elif self._is_discontinuity(timestamp_s - self._origin_s):
            self._origin_s = timestamp_s - self.end_s
            self.start_s = self.end_s
        else:
            self.start_s = timestamp_s - self._origin_s
        self.end_s = self.start_s + (duration_s or self.frame_period_s)
        self._frame_count += 1

    def _is_discontinuity(self, start_s: float) -> bool:
        gap_s = start_s - self.end_s
        is_encoder_delay = self._frame_count == 1 and 0 < gap_s <= self._max_delay_s
        return self._frame_count == 0 or start_s < self.start_s or gap_s > self._max_gap_s or is_encoder_delay
