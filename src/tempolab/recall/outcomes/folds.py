"""The protocols that hold videos out."""

import numpy as np

from tempolab.errors import check_choice, require
from tempolab.recall.outcomes.config import PROTOCOLS, THESIS_PROTOCOL
from tempolab.recall.outcomes.design import Design
from tempolab.recall.outcomes.thesis import create_training_mask

MIN_VIDEO_COUNT = 6
MIN_TRAINING_VIDEO_COUNT = 4
MIN_GROUP_FOLD_COUNT = 4
MAX_LEAVE_ONE_OUT_FOLD_COUNT = 100
GROUPED_FOLD_COUNT = 10


def resolve_protocol(design: Design, protocol: str) -> str:
    """Replaces `auto` with `by_group` when there are enough groups to hold out, else with `by_video`."""
    if protocol != "auto":
        return protocol
    min_training_count = len(design.videos) - np.bincount(design.unit_indices).max()
    if design.group_count >= MIN_GROUP_FOLD_COUNT and min_training_count >= MIN_TRAINING_VIDEO_COUNT:
        return "by_group"
    return "by_video"


def create_folds(design: Design, protocol: str, seed: int) -> np.ndarray:
    """Returns the (fold, video) mask of training videos. It has no row if there are too few videos.

    Arguments:
        design: The study.
        protocol: One of `PROTOCOLS`.
        seed: Assigns videos or groups to folds when there are too many to leave one out.
    """
    check_choice("protocol", protocol, PROTOCOLS)
    protocol = resolve_protocol(design, protocol)
    if protocol == THESIS_PROTOCOL:
        training_masks = create_training_mask(design.videos)[None]
    else:
        require(
            protocol == "by_video" or design.groups is not None,
            "protocol=by_group needs columns.group or inferred groups.",
        )
        fold_indices = design.unit_indices if protocol == "by_group" else np.arange(len(design.videos))
        if fold_indices.max() >= MAX_LEAVE_ONE_OUT_FOLD_COUNT:
            order = np.random.default_rng(seed).permutation(fold_indices.max() + 1)
            fold_indices = order[fold_indices] % GROUPED_FOLD_COUNT
        training_masks = fold_indices != np.unique(fold_indices)[:, None]
    if len(design.videos) < MIN_VIDEO_COUNT or training_masks.sum(1).min() < MIN_TRAINING_VIDEO_COUNT:
        return training_masks[:0]
    return training_masks
