"""Labeled pairs generated from the frames of videos.

Regions are added, removed or moved, and labeled as changed. Illumination, noise, compression and a slight
camera motion also differ, and are not.
"""

import io
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter

from tempolab.errors import UserError
from tempolab.video.decoding import InvalidVideoError
from tempolab.video.sampling import Samples

# (earlier, later, mask): uint8 images (height, width, 3), and a bool mask (height, width).
Pair = tuple[np.ndarray, np.ndarray, np.ndarray]
SAMPLING_FPS = 2
MAX_FRAMES_PER_VIDEO = 32
MAX_FRAME_COUNT = 2048
# A region pasted into both images stops the network from treating a pasted edge as change.
EDIT_TYPES = ("add", "remove", "move", "keep")
EDIT_PROBABILITIES = (0.25, 0.25, 0.3, 0.2)
CUT_PROBABILITY = 0.02


class GeneratedPairs:
    """Generates pairs from frames sampled from `videos`.

    Arguments:
        videos: The video files.
        size: The side of the square images.
        add_cuts: Whether some pairs are two unrelated views, with every pixel labeled as changed.
    """

    def __init__(self, videos: list[Path], size: int, add_cuts: bool) -> None:
        self.size = size
        self.add_cuts = add_cuts
        max_count = max(2, min(MAX_FRAMES_PER_VIDEO, MAX_FRAME_COUNT // len(videos)))
        self.frames = [
            Image.fromarray(frame)
            for path in videos
            for frame in _sample_frames(path, size * 3 // 2, max_count)
        ]

    def get_pair(self, index: int, rng: Generator) -> Pair:
        """Returns a pair that depends on `rng` alone."""
        earlier = self._sample_view(rng)
        later = earlier.copy()
        mask = Image.new("L", earlier.size)
        if self.add_cuts and rng.random() < CUT_PROBABILITY:
            later = self._sample_view(rng)
            mask = Image.new("L", earlier.size, 255)
        for edit_type in rng.choice(EDIT_TYPES, rng.integers(5), p=EDIT_PROBABILITIES):
            texture, alpha = self._sample_region(rng)
            source = rng.integers(-alpha.width // 4, self.size - 3 * alpha.width // 4, 2)
            angle = rng.uniform(0, 2 * np.pi)
            distance = rng.uniform(0.5, 2) * alpha.width if edit_type == "move" else 0
            destination = source + (distance * np.array([np.cos(angle), np.sin(angle)])).astype(int)
            for image, position, skipped_type in ((earlier, source, "add"), (later, destination, "remove")):
                if edit_type != skipped_type:
                    image.paste(texture, position.tolist(), alpha)
                    mask.paste(0 if edit_type == "keep" else 255, position.tolist(), alpha)
        earlier_pixels = _apply_photometric_noise(earlier, rng)
        later_pixels = _apply_photometric_noise(_apply_camera_shift(later, rng), rng)
        return earlier_pixels, later_pixels, np.asarray(mask) > 127

    def _sample_view(self, rng: Generator) -> Image.Image:
        """Returns a random crop of a random frame, randomly transposed and with permuted channels."""
        frame = self.frames[rng.integers(len(self.frames))]
        extent = rng.uniform(0.5, 1, 2) * frame.width
        corner = rng.uniform(0, frame.width - extent)
        view = frame.resize((self.size, self.size), Image.Resampling.BILINEAR, (*corner, *(corner + extent)))
        if rng.random() < 0.5:
            view = view.transpose(Image.Transpose(int(rng.integers(7))))
        if rng.random() < 0.5:
            channels = view.split()
            view = Image.merge("RGB", [channels[index] for index in rng.permutation(3)])
        return view

    def _sample_region(self, rng: Generator) -> tuple[Image.Image, Image.Image]:
        """Returns a square texture, and a polygon as its alpha mask."""
        side = int(rng.uniform(0.1, 0.45) * self.size)
        left, top = rng.integers(self.size - side, size=2).tolist()
        texture = self._sample_view(rng).crop((left, top, left + side, top + side))
        tint = Image.new("RGB", texture.size, tuple(rng.integers(256, size=3).tolist()))
        vertex_count = rng.choice([3, 4, 4, 6, 24])
        angles = (np.arange(vertex_count) / vertex_count + rng.random()) * 2 * np.pi
        min_radius = 0.9 if vertex_count > 6 else 0.7
        radii = side / 2 * rng.uniform(min_radius, 1, (vertex_count, 1)) * rng.uniform(0.6, 1, 2)
        vertices = side / 2 + radii * np.column_stack([np.cos(angles), np.sin(angles)])
        alpha = Image.new("L", texture.size)
        ImageDraw.Draw(alpha).polygon(vertices.ravel().tolist(), 255)
        tinted_texture = Image.blend(texture, tint, rng.random() ** 3)
        return tinted_texture, alpha.filter(ImageFilter.BoxBlur(rng.random()))


def _sample_frames(path: Path, size: int, max_count: int) -> list[np.ndarray]:
    """Returns at most `max_count` evenly spaced frames of a video of any length."""
    frames: list[np.ndarray] = []
    stride = 1
    try:
        for index, frame in enumerate(Samples(path, SAMPLING_FPS, size)):
            if index % stride == 0:
                frames.append(frame)
            if len(frames) > max_count:
                frames = frames[::2]
                stride *= 2
    except InvalidVideoError as error:
        raise UserError(f"data.root: {path.name} {error}.") from error
    return frames


def _apply_camera_shift(image: Image.Image, rng: Generator) -> Image.Image:
    margin = max(2, image.width // 32)
    padded = Image.fromarray(np.pad(np.asarray(image), ((margin, margin), (margin, margin), (0, 0)), "edge"))
    shift = rng.uniform(-1, 1, 2) * 0.015 * image.width
    if rng.random() >= 0.7:
        shift = np.zeros(2)
    corner = margin + shift
    return padded.resize(image.size, Image.Resampling.BICUBIC, (*corner, *(corner + image.width)))


def _apply_photometric_noise(image: Image.Image, rng: Generator) -> np.ndarray:
    """Applies a random gain, offset and Gaussian noise, and JPEG compression with probability 0.5."""
    strength = rng.random()
    gains = np.exp(strength * (rng.uniform(-0.25, 0.25) + rng.uniform(-0.06, 0.06, 3)))
    pixels = np.asarray(image) * gains.astype(np.float32) + strength * rng.uniform(-12, 12)
    pixels += rng.uniform(0, 8) * rng.standard_normal(pixels.shape, np.float32)
    noisy_pixels: np.ndarray = pixels.clip(0, 255).astype(np.uint8)
    if rng.random() < 0.5:
        return noisy_pixels
    jpeg = io.BytesIO()
    Image.fromarray(noisy_pixels).save(jpeg, "JPEG", quality=int(rng.integers(40, 95)))
    return np.asarray(Image.open(jpeg))
