"""Small videos of one generated scene, in any form."""

from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace

SIZE = (160, 120)


def draw_scene(time, size=SIZE, variant=0):
    """Smooth color waves with no rotational or mirror symmetry. They are constant around whole seconds."""
    y, x = np.meshgrid(*((np.arange(side) + 0.5) / side for side in size[::-1]), indexing="ij")
    rng = np.random.default_rng([variant, int(time + 0.5)])
    phases = rng.uniform(0, 6, 3)
    amplitude = rng.uniform(30, 90)
    waves = [
        np.sin(5 * x + 2 * y + phases[0]),
        np.sin(7 * y + phases[1]),
        np.sin(9 * x * y + phases[2]),
    ]
    return (128 + amplitude * np.stack(waves, -1)).astype(np.uint8)


def write_video(
    path,
    seconds=4,
    rate=25,
    codec="libx264",
    layout="yuv420p",
    size=SIZE,
    times=None,
    start=0,
    draw=draw_scene,
    colors=None,
    prepare=lambda stream: None,
    before=lambda container: None,
    options=None,
    **container_options,
):
    """`colors` is (matrix, is_full_range). `before` adds other streams first, and makes their packets."""
    path.parent.mkdir(parents=True, exist_ok=True)
    time_base = Fraction(1, 1000) if times else 1 / Fraction(rate)
    quality = {"crf": "12", "preset": "veryfast"} if codec == "libx264" else {}
    with av.open(str(path), "w", **container_options) as container:
        packets = before(container)
        stream = container.add_stream(codec, rate, quality | (options or {}), width=size[0], height=size[1])
        stream.codec_context.pix_fmt = layout
        stream.codec_context.time_base = time_base
        if not quality:
            stream.codec_context.bit_rate = 2_000_000
        conversion = {}
        if colors:
            matrix, is_full_range = {601: Colorspace.ITU601, 709: Colorspace.ITU709}[colors[0]], colors[1]
            conversion = {
                "dst_colorspace": matrix,
                "dst_color_range": ColorRange.JPEG if is_full_range else ColorRange.MPEG,
            }
            stream.codec_context.colorspace = {601: 6, 709: 1}[colors[0]]
            stream.codec_context.color_range = conversion["dst_color_range"]
        prepare(stream)
        container.mux(packets() if packets else [])
        for time in times or [float(index * time_base) for index in range(round(seconds * rate))]:
            pixels = draw(time, size)
            frame = av.VideoFrame.from_ndarray(
                np.ascontiguousarray(pixels), "rgba" if pixels.shape[-1] == 4 else "rgb24"
            )
            frame = frame.reformat(format=layout, **conversion)
            frame.pts = round((time + start) / time_base)
            frame.time_base = time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
