"""Conversion of decoded frames to resized 8-bit SDR RGB."""

import av
import numpy as np
from av.video import VideoFrame
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter

from tempolab.video.decoding import InvalidVideoError
from tempolab.video.hdr import HDR_TRANSFERS, convert_hdr_to_sdr

UNTAGGED_MATRICES = ("auto", "bt601", "bt709")
# swscale widens its filter when it downscales, which antialiases.
INTERPOLATION = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
MIN_HD_WIDTH = 1280
MAX_SD_HEIGHT = 576

# Matrix codes of ITU-T H.273.
UNSPECIFIED_MATRIX_CODES = (2, 3)
YCGCO_MATRIX_CODE = 8
UNSUPPORTED_MATRIX_NAMES = {
    10: "BT.2020 constant luminance",
    11: "SMPTE 2085",
    12: "chromaticity-derived",
    13: "chromaticity-derived constant luminance",
    14: "ICtCp",
    15: "IPT-C2",
    16: "YCgCo-Re",
    17: "YCgCo-Ro",
}
YCGCO_TO_RGB = np.array([[1, -1, 1], [1, 1, 0], [1, -1, -1]], np.float32)


def is_hdr_frame(frame: VideoFrame) -> bool:
    """Return whether `frame` has the HLG or PQ transfer function."""
    return frame.color_trc in HDR_TRANSFERS


def select_untagged_matrix(frame: VideoFrame, untagged_matrix: str = "auto") -> Colorspace | None:
    """Return the matrix to assume for `frame`, or None if it is RGB or has a matrix tag."""
    if frame.colorspace not in UNSPECIFIED_MATRIX_CODES or frame.format.is_rgb:
        return None
    if is_hdr_frame(frame):
        return Colorspace.BT2020
    is_hd = frame.width >= MIN_HD_WIDTH or frame.height > MAX_SD_HEIGHT
    if untagged_matrix == "bt709" or (untagged_matrix == "auto" and is_hd):
        return Colorspace.ITU709
    return Colorspace.ITU601


class FrameConverter:
    """Converts frames of any pixel format, matrix, range and transfer function.

    Arguments:
        untagged_matrix: The matrix of SDR frames that declare none: "bt601", "bt709", or "auto" for
            BT.709 at HD sizes and BT.601 below.
    """

    def __init__(self, untagged_matrix: str = "auto") -> None:
        if untagged_matrix not in UNTAGGED_MATRICES:
            raise ValueError(f"untagged_matrix={untagged_matrix!r} is not one of {UNTAGGED_MATRICES}")
        self.untagged_matrix = untagged_matrix
        self._reformatter = VideoReformatter()

    def convert_frame(self, frame: VideoFrame, width: int, height: int) -> np.ndarray:
        """Return (height, width, 3) uint8 SDR RGB over black. The display matrix is not applied.

        Raises InvalidVideoError if the frame's matrix or pixel format cannot be converted.
        """
        if frame.colorspace in UNSUPPORTED_MATRIX_NAMES:
            name = UNSUPPORTED_MATRIX_NAMES[frame.colorspace]
            raise InvalidVideoError(
                f"uses the {name} color matrix, which is not supported. Export it as BT.709"
            )
        has_alpha = any(component.is_alpha for component in frame.format.components)
        if is_hdr_frame(frame) or frame.colorspace == YCGCO_MATRIX_CODE:
            pixels = np.rint(255 * self._read_sdr_signal(frame, width, height)).astype(np.uint8)
            if has_alpha:
                alpha = self._resize_frame(frame, width, height, "rgba", Colorspace.ITU709)[..., 3]
                pixels = np.dstack([pixels, alpha])
        else:
            matrix = select_untagged_matrix(frame, self.untagged_matrix)
            pixel_format = "rgba" if has_alpha else "rgb24"
            pixels = self._resize_frame(frame, width, height, pixel_format, matrix)
        if has_alpha:
            return np.asarray(np.rint(pixels[..., :3] * (pixels[..., 3:] / 255)), np.uint8)
        return np.asarray(pixels)

    def _read_sdr_signal(self, frame: VideoFrame, width: int, height: int) -> np.ndarray:
        """Return (height, width, 3) floats in [0, 1], for the conversions that swscale does not make."""
        if frame.colorspace == YCGCO_MATRIX_CODE and not frame.format.is_rgb:
            signal = self._read_ycgco_signal(frame, width, height)
        else:
            matrix = select_untagged_matrix(frame, self.untagged_matrix)
            # Planar, because swscale's rgb48 output has wrong colors for 4:2:0 at an unchanged height.
            pixels = self._resize_frame(frame, width, height, "gbrp16le", matrix)
            signal = pixels.astype(np.float32) / 65535
        if is_hdr_frame(frame):
            return convert_hdr_to_sdr(signal, frame.color_trc, frame.color_primaries)
        return signal

    def _read_ycgco_signal(self, frame: VideoFrame, width: int, height: int) -> np.ndarray:
        # With the same matrix on both sides, swscale only resizes the planes.
        planes = self._resize_frame(frame, width, height, "yuv444p16le", Colorspace.ITU709, Colorspace.ITU709)
        is_full_range = frame.color_range == ColorRange.JPEG
        offsets = np.array([0 if is_full_range else 16, 128, 128], np.float32)
        # H.273 scales limited-range Cg and Co like luma, by 219 and not 224.
        ycgco = (planes.astype(np.float32) / 256 - offsets) / (255 if is_full_range else 219)
        return np.asarray(np.clip(ycgco @ YCGCO_TO_RGB.T, 0, 1))

    def _resize_frame(
        self,
        frame: VideoFrame,
        width: int,
        height: int,
        pixel_format: str,
        source_matrix: Colorspace | None,
        output_matrix: Colorspace | None = None,
    ) -> np.ndarray:
        try:
            resized = self._reformatter.reformat(
                frame,
                width,
                height,
                pixel_format,
                src_colorspace=source_matrix,
                dst_colorspace=output_matrix,
                interpolation=INTERPOLATION,
                threads=1,
            )
        except av.FFmpegError as error:
            raise InvalidVideoError(
                f"has {frame.format.name} frames that FFmpeg cannot convert to RGB ({error.strerror})"
            ) from error
        return resized.to_ndarray()
