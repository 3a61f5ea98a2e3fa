"""Tone mapping of BT.2100 HLG and PQ signals to SDR BT.709."""

import numpy as np

PQ_TRANSFER = 16  # transfer and primaries codes are those of ITU-T H.273
HLG_TRANSFER = 18
HDR_TRANSFERS = (PQ_TRANSFER, HLG_TRANSFER)
REFERENCE_WHITE_NITS = 203.0  # BT.2408
HLG_PEAK_NITS = 1000.0
HLG_SYSTEM_GAMMA = 1.2
SDR_GAMMA = 2.4  # BT.1886
KNEE = 0.9  # SDR signal level above which highlights are compressed

BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
P3_TO_BT709 = np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]], np.float32)
GAMUT_MATRICES = {1: np.eye(3, dtype=np.float32), 12: P3_TO_BT709}  # any other code is read as BT.2020


def convert_hdr_to_sdr(signal: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    """Map an HDR R'G'B' signal to an SDR one. Both are (height, width, 3) floats in [0, 1].

    The curve is fixed: one that adapted to each frame's peak would add change that the video does not have.
    """
    nits = _apply_pq_eotf(signal) if transfer == PQ_TRANSFER else _apply_hlg_eotf(signal)
    linear = nits @ GAMUT_MATRICES.get(primaries, BT2020_TO_BT709).T / REFERENCE_WHITE_NITS
    return _compress_highlights(np.maximum(linear, 0) ** (1 / SDR_GAMMA))


def _apply_pq_eotf(signal: np.ndarray) -> np.ndarray:
    power = signal ** (1 / 78.84375)
    ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
    return np.asarray(10_000 * ratio ** (1 / 0.1593017578125))


def _apply_hlg_eotf(signal: np.ndarray) -> np.ndarray:
    logarithmic_segment = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene_light = np.where(signal <= 0.5, signal**2 / 3, logarithmic_segment)
    gain = (scene_light @ BT2020_LUMINANCE) ** (HLG_SYSTEM_GAMMA - 1)
    return np.asarray(HLG_PEAK_NITS * gain[..., None] * scene_light)


def _compress_highlights(signal: np.ndarray) -> np.ndarray:
    """The identity up to KNEE, then a Reinhard curve that starts with slope 1 and approaches 1."""
    excess = np.maximum(signal - KNEE, 0)
    return np.asarray(np.minimum(signal, KNEE) + excess / (1 + excess / (1 - KNEE)))
