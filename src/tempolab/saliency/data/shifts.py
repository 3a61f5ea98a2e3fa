"""Distribution shifts, each of which changes one property of the training data."""

from collections.abc import Iterator
from dataclasses import replace

from tempolab.saliency.data.stimuli import Split, Stimuli

RECTANGLE_SIZES = ((1, 3), (1, 7), (2, 2), (2, 6), (3, 3), (3, 4), (4, 4), (3, 8), (6, 6), (7, 7))
TRIANGLE_SIZES = ((4, 4), (6, 6), (8, 8))
SMOOTHING_KERNELS = ((1, 2.0), (3, 0.5), (3, 8.0), (5, 2.0))  # (kernel_size, kernel_sigma)
SENSOR_NOISE_LEVELS = (0.003, 0.01, 0.03, 0.1)


def generate_shifts(base: Stimuli) -> Iterator[tuple[str, str, Stimuli]]:
    """Yields (kind, label, stimuli) for every shift of `base` whose object fits in the frame."""
    for kind, label, split in _generate_splits(replace(base.split, positions="all")):
        if split.fits_frame(base.frame_size):
            yield kind, label, Stimuli(split, base.frame_size, base.steps, base.sensor_noise)
    for noise in SENSOR_NOISE_LEVELS:
        yield "sensor noise", f"{noise:g}", Stimuli(base.split, base.frame_size, base.steps, noise)


def _generate_splits(base: Split) -> Iterator[tuple[str, str, Split]]:
    short_side, long_side = sorted(base.size)
    yield "orientation", "upright", replace(base, size=(long_side, short_side), rotate=False)
    yield "orientation", "lying", replace(base, size=(short_side, long_side), rotate=False)
    for height, width in RECTANGLE_SIZES:
        yield "size", f"{height}×{width}", replace(base, size=(height, width), shape="rectangle", rotate=True)
    for height, width in TRIANGLE_SIZES:
        split = replace(base, size=(height, width), shape="triangle", rotate=True)
        yield "shape", f"triangle {height}×{width}", split
    for size, sigma in SMOOTHING_KERNELS:
        yield "smoothing", f"{size}×{size}, σ {sigma:g}", replace(base, kernel_size=size, kernel_sigma=sigma)
