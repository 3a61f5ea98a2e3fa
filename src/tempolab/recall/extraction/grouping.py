"""Groups of videos that are not independent: copies of one video, and clips of one film."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet, fcluster, linkage
from scipy.spatial.distance import pdist, squareform

from tempolab.recall.extraction.signatures import Signature, load_signatures
from tempolab.recall.traces import Traces
from tempolab.records.cache import Cache
from tempolab.video.selection import Selection

MIN_COLOR_SIMILARITY = 0.7  # Bhattacharyya coefficient of color histograms
MIN_LAYOUT_SIMILARITY = 0.7  # correlation of mean frames
MAX_DUPLICATE_DURATION_DIFFERENCE_S = 0.25
MAX_DUPLICATE_MEAN_DIFFERENCE = 5  # 8-bit levels, in 16x16 frames
MAX_DUPLICATE_PEAK_DIFFERENCE = 24
MAX_DUPLICATE_TRACE_ERROR = 0.15  # relative to a trace's variation over time
MIN_APPROXIMATE_MATCH_VALUES = 8  # shorter traces agree by chance

VideoPair = tuple[str, str]


def infer_groups(
    paths: Mapping[str, Path],
    cache: Cache,
    known_groups: Mapping[str, str] | None = None,
    fps: float = 1.0,
    image_size: int = 224,
    frame_cache_gb: float = 4.0,
    selection: Selection | None = None,
) -> dict[str, str]:
    """Groups videos by identical content and by visual similarity.

    Arguments:
        paths: The file of each video name. One that cannot be decoded stays alone; extraction reports it.
        cache: Holds signatures and sampled frames.
        known_groups: The group column. When given, groups are merged only where they share a video.
        fps, image_size, frame_cache_gb: The extractor's values, so that its cached frames are reused.
        selection: The interval and region that are compared. By default, all of each video.

    Returns:
        Each video's group label: its known label, or else the name of the group's first video.
    """
    signatures = load_signatures(paths, cache, fps, image_size, frame_cache_gb, selection or Selection())
    pairs = list(_find_duplicate_videos(signatures))
    if known_groups is None:
        pairs += _find_similar_videos(signatures)
    return _merge_groups(paths, known_groups, pairs)


def merge_duplicate_traces(traces: Traces, groups: Mapping[str, str] | None) -> dict[str, str]:
    """Returns each video's group label, after merging the `groups` that hold nearly equal traces."""
    return _merge_groups(traces.videos, groups, _find_duplicate_traces(traces))


def list_group_members(groups: Mapping[str, str]) -> dict[str, list[str]]:
    """Returns the video names of each group label."""
    members = defaultdict(list)
    for name, label in groups.items():
        members[label].append(name)
    return dict(members)


def _merge_groups(
    names: Iterable[str], known_groups: Mapping[str, str] | None, pairs: Iterable[VideoPair]
) -> dict[str, str]:
    labels = {name: str((known_groups or {}).get(name, name)) for name in names}
    components = DisjointSet(labels.values())
    for first, second in pairs:
        components.merge(labels[first], labels[second])
    merged_labels: dict[str, str] = {}
    for component in components.subsets():
        label = " + ".join(sorted(component)) if known_groups else min(component)
        merged_labels |= dict.fromkeys(component, label)
    return {name: merged_labels[label] for name, label in labels.items()}


def _find_duplicate_videos(signatures: Mapping[str, Signature]) -> Iterator[VideoPair]:
    names = list(signatures)
    durations = np.array([signature.duration for signature in signatures.values()])
    mean_frames = np.array([signature.mean_frame for signature in signatures.values()], np.float32)
    for index, name in enumerate(names):
        same_duration = np.abs(durations[:index] - durations[index]) <= MAX_DUPLICATE_DURATION_DIFFERENCE_S
        candidates = np.flatnonzero(same_duration)
        for candidate in candidates[_match_frames(mean_frames[candidates], mean_frames[index])]:
            first = signatures[names[candidate]].key_frames
            second = signatures[name].key_frames
            if _match_frames(first[: len(second)], second[: len(first)]).all():
                yield names[candidate], name
                break


def _match_frames(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether each pair of (frame, value) rows differs by no more than re-encoding does."""
    differences = np.abs(first - second)
    small_mean = differences.mean(-1) <= MAX_DUPLICATE_MEAN_DIFFERENCE
    small_peak = differences.max(-1) <= MAX_DUPLICATE_PEAK_DIFFERENCE
    return np.asarray(small_mean & small_peak)


def _find_similar_videos(signatures: Mapping[str, Signature]) -> list[VideoPair]:
    if len(signatures) < 2:
        return []
    # The shots of one film share a palette even when they share no layout.
    palettes = np.sqrt([signature.histogram for signature in signatures.values()])
    clusters = _cluster_vectors(palettes, MIN_COLOR_SIMILARITY)
    if clusters.max() == 1:
        # One group would restrict no permutation, so separate by layout what color cannot, as in grayscale.
        frames = np.array([signature.mean_frame.reshape(-1, 3) for signature in signatures.values()])
        layouts = (frames - frames.mean(1, keepdims=True)).reshape(len(frames), -1)
        clusters = _cluster_vectors(layouts, MIN_LAYOUT_SIMILARITY)
    first_members: dict[int, str] = {}
    return [
        (first_members.setdefault(cluster, name), name)
        for name, cluster in zip(signatures, clusters, strict=True)
    ]


def _cluster_vectors(vectors: np.ndarray, min_similarity: float) -> np.ndarray:
    """Cluster numbers from 1, by cosine similarity. Average linkage keeps one clip from chaining films."""
    unit_vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    distances = squareform(np.maximum(1 - unit_vectors @ unit_vectors.T, 0), checks=False)
    return np.asarray(fcluster(linkage(distances, "average"), 1 - min_similarity, "distance"))


def _find_duplicate_traces(traces: Traces) -> Iterator[VideoPair]:
    by_length: dict[int, dict[str, np.ndarray]] = defaultdict(dict)
    for name, distances in zip(traces.videos, traces.get_reliable_distances(), strict=True):
        by_length[len(distances)][name] = distances
    for videos in by_length.values():
        names = list(videos)
        values = np.array(list(videos.values()), float)
        values /= np.maximum(values.mean((0, 1)), 1e-12)  # Layers differ in scale.
        variation = np.linalg.norm(values - values.mean(1, keepdims=True), axis=(1, 2))
        tolerance = MAX_DUPLICATE_TRACE_ERROR if values[0].size >= MIN_APPROXIMATE_MATCH_VALUES else 1e-9
        errors = squareform(pdist(values.reshape(len(names), -1)))
        matches = errors < tolerance * np.minimum.outer(variation, variation)
        for first, second in np.argwhere(np.triu(matches, 1)):
            yield names[first], names[second]
