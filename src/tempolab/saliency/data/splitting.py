"""A train/test split of a user's sequences that keeps each frame on one side."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import breadth_first_order, connected_components

from tempolab.errors import require


@dataclass(frozen=True)
class SequenceSplit:
    """Sequence indices. `method` is `by_sequence`, `by_source` or `by_time`."""

    method: str
    training: np.ndarray
    test: np.ndarray


def assign_frame_ids(files: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[np.ndarray]:
    """Numbers the frames of each (frames, masks) pair, so that identical frames have one ID in all files.

    Frames that identify no source get a unique ID at each occurrence: uniform frames, frames with a blank
    mask in more than half of the first file's sequences, and a fixation screen at one step of them all.

    Returns:
        One (sequence, step) array per file.
    """
    all_frames = (frame for frames, _ in files for sequence in frames for frame in sequence)
    # Adding 0 converts -0.0 to 0.0.
    digests = [blake2b((frame + 0).tobytes(), digest_size=16).digest() for frame in all_frames]
    ids = np.unique(np.array(digests, "S16"), return_inverse=True)[1].reshape(-1, files[0][0].shape[1])
    is_uniform = np.concatenate([np.ptp(frames, axis=(2, 3)) == 0 for frames, _ in files])
    is_blank = np.concatenate([~masks.any(axis=(2, 3)) for _, masks in files])
    first_count = len(files[0][0])
    sequence_counts = np.bincount(_build_incidence(ids[:first_count]).indices, minlength=ids.size)
    is_common = sequence_counts[ids] > max(1, first_count / 2)
    is_constant_step = (ids[:first_count] == ids[0]).all(axis=0)
    # Sequences that agree on half of their steps are duplicates.
    fixation_ids = ids[0, is_constant_step] if is_constant_step.mean() < 0.5 else []
    is_ignored = is_uniform | (is_blank & is_common) | np.isin(ids, fixation_ids)
    unique_ids = ids.size + np.arange(ids.size).reshape(ids.shape)
    ids = np.where(is_ignored, unique_ids, ids)
    return np.split(ids, np.cumsum([len(frames) for frames, _ in files])[:-1])


def split_sequences(
    frame_ids: np.ndarray, groups: np.ndarray | None, test_fraction: float, seed: int
) -> SequenceSplit:
    """Holds out about `test_fraction` of the sequences, with no frame ID on both sides.

    Sequences that share a frame or a group form a source. Whole sources are held out where their sizes
    allow it. Otherwise the end of each source is, and the windows that straddle the cut are dropped.

    Arguments:
        frame_ids: (sequence, step), from `assign_frame_ids`.
        groups: One label per sequence, or None.
        test_fraction: The value of data.test_share.
        seed: Seeds the choice of sources and the order of the indices.
    """
    sequence_count = len(frame_ids)
    order = np.random.default_rng(seed).permutation(sequence_count)
    test_count = min(sequence_count - 1, max(1, round(test_fraction * sequence_count)))
    links = frame_ids
    if groups is not None:
        group_ids = frame_ids.max() + 1 + np.unique(groups, return_inverse=True)[1]
        links = np.column_stack([frame_ids, group_ids])
    sources = connected_components(_build_graph(links), directed=False)[1][:sequence_count]
    source_count = sources.max() + 1
    is_test = _select_sources(sources, order, test_count)
    has_named_sources = groups is not None and source_count > 1
    if not has_named_sources and is_test.sum() < test_count / 2:
        is_late = _select_last_windows(frame_ids, sources, test_fraction)
        is_early = ~find_overlapping(frame_ids, frame_ids[is_late])
        if is_early.any() and is_late.any():
            return SequenceSplit("by_time", order[is_early[order]], order[is_late[order]])
    require(
        source_count > 1,
        f"data.in_sample: every sequence shares frames with the last data.test_share={test_fraction} of the "
        "sequences, so none is left for training. Add more footage, or lower data.test_share.",
    )
    if not is_test.any():
        is_test = sources == np.bincount(sources).argmin()
    method = "by_sequence" if source_count == sequence_count else "by_source"
    return SequenceSplit(method, order[~is_test[order]], order[is_test[order]])


def find_overlapping(frame_ids: np.ndarray, other_ids: np.ndarray) -> np.ndarray:
    """Returns, for each row of (sequence, step) `frame_ids`, whether it has a frame of `other_ids`."""
    return np.asarray(np.isin(frame_ids, other_ids).any(axis=1))


def _build_incidence(ids: np.ndarray) -> csr_array:
    """A (sequence, ID) matrix with one entry per distinct ID of a sequence."""
    rows = np.indices(ids.shape)[0]
    return coo_array((np.ones(ids.size), (rows.ravel(), ids.ravel()))).tocsr()


def _build_graph(ids: np.ndarray) -> csr_array:
    """A bipartite graph of sequences and their IDs. The sequences are its first nodes."""
    graph = _build_incidence(ids + len(ids))
    graph.resize(graph.shape[1], graph.shape[1])
    return graph


def _select_sources(sources: np.ndarray, order: np.ndarray, test_count: int) -> np.ndarray:
    """Whole sources, visited in `order`, that total at most `test_count` sequences."""
    sizes = np.bincount(sources)
    selected = []
    remaining_count = test_count
    for source in dict.fromkeys(sources[order].tolist()):
        if sizes[source] <= remaining_count:
            selected.append(source)
            remaining_count -= sizes[source]
    return np.isin(sources, selected)


def _select_last_windows(frame_ids: np.ndarray, sources: np.ndarray, test_fraction: float) -> np.ndarray:
    """The last `test_fraction` of each source that has several sequences."""
    is_selected = np.zeros(len(sources), bool)
    chronological = _sort_chronologically(frame_ids)
    for source in np.flatnonzero(np.bincount(sources) > 1):
        members = chronological[sources[chronological] == source]
        is_selected[members[-max(1, round(test_fraction * len(members))) :]] = True
    return is_selected


def _sort_chronologically(frame_ids: np.ndarray) -> np.ndarray:
    """Sequence indices by start time, inferred from shared frames because the file may be shuffled.

    Clips that share no frame keep the file's order.
    """
    sequence_count, step_count = frame_ids.shape
    graph = _build_graph(frame_ids)
    clips = connected_components(graph, directed=False)[1][:sequence_count]
    _, roots, sizes = np.unique(clips, return_index=True, return_counts=True)
    steps = np.arange(step_count)
    frame_times = np.full(frame_ids.max() + 1, np.nan)
    start_times = np.zeros(sequence_count)
    for root in roots[sizes > 1]:
        nodes = breadth_first_order(graph, root, directed=False, return_predecessors=False)
        for index in nodes[nodes < sequence_count]:
            if index != root:
                start_times[index] = np.nanmax(frame_times[frame_ids[index]] - steps)
            frame_times[frame_ids[index]] = start_times[index] + steps
    return np.lexsort((start_times, clips))
