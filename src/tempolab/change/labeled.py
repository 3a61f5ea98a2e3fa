"""Labeled pairs in the directories t0/, t1/ and mask/, with the same file stems in each."""

from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageOps

from tempolab.change.generated import Pair
from tempolab.errors import UserError, format_list, require

DIRECTORY_NAMES = ("t0", "t1", "mask")
HIGH_BIT_DEPTH_MODES = ("I", "I;16")
SamplePaths = tuple[Path, ...]


def find_pairs(root: Path) -> list[SamplePaths]:
    """Returns the (earlier, later, mask) paths below `root`, sorted by stem."""
    images = {name: _find_images(root, name) for name in DIRECTORY_NAMES}
    stems = sorted({stem for paths in images.values() for stem in paths})
    missing = [f"{name}/{stem}" for stem in stems for name in DIRECTORY_NAMES if stem not in images[name]]
    require(
        stems and not missing, f"data.root: {root} lacks the images {format_list(missing) or 'of any pair'}."
    )
    return [tuple(images[name][stem] for name in DIRECTORY_NAMES) for stem in stems]


class LabeledPairs:
    """Reads pairs from image files.

    Arguments:
        samples: The (earlier, later, mask) paths of each pair.
        size: The side of the square to which images are resized.
        invert_masks: Whether black means changed in the mask files.
        random_flip: Whether to flip half of the pairs horizontally.
    """

    def __init__(self, samples: list[SamplePaths], size: int, invert_masks: bool, random_flip: bool) -> None:
        self.samples = samples
        self.size = size
        self.invert_masks = invert_masks
        self.random_flip = random_flip

    def get_pair(self, index: int, rng: Generator) -> Pair:
        """Returns the pair at `index` modulo the number of pairs."""
        earlier_path, later_path, mask_path = self.samples[index % len(self.samples)]
        earlier = _read_rgb_image(earlier_path, self.size)
        later = _read_rgb_image(later_path, self.size)
        mask = _read_mask(mask_path, self.size) ^ self.invert_masks
        if self.random_flip and rng.random() < 0.5:
            return earlier[:, ::-1], later[:, ::-1], mask[:, ::-1]
        return earlier, later, mask


def _find_images(root: Path, directory_name: str) -> dict[str, Path]:
    directory = root / directory_name
    require(
        directory.is_dir(),
        f"data.root: {root} needs the directories {', '.join(DIRECTORY_NAMES)}, and lacks {directory_name}.",
    )
    extensions = Image.registered_extensions()
    paths = [
        path
        for path in directory.iterdir()
        if path.suffix.lower() in extensions and not path.name.startswith(".")
    ]
    paths_by_stem = {path.stem: path for path in paths}
    require(len(paths_by_stem) == len(paths), f"data.root: {directory} has two images with the same stem.")
    return paths_by_stem


def _open_image(path: Path) -> Image.Image:
    try:
        with Image.open(path) as image:
            return ImageOps.exif_transpose(image)
    except (OSError, Image.DecompressionBombError) as error:
        raise UserError(f"data.root: cannot read {path}: {error}") from error


def _read_rgb_image(path: Path, size: int) -> np.ndarray:
    image = _open_image(path)
    if image.mode in HIGH_BIT_DEPTH_MODES:
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image.convert("RGB").resize((size, size), Image.Resampling.BILINEAR))


def _read_mask(path: Path, size: int) -> np.ndarray:
    image = _open_image(path)
    levels = np.asarray(image if image.mode in HIGH_BIT_DEPTH_MODES else image.convert("L"))
    # Masks are stored as 0/1, as class indices, or as 0/255 with JPEG artifacts.
    threshold = 127 if levels.max() > 127 else 0
    return np.asarray(Image.fromarray(levels > threshold).resize((size, size), Image.Resampling.NEAREST))
