"""The thesis's SVR grid, by GridSearchCV on all cores and by tempolab."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut
from sklearn.svm import SVR

from benchmarks.sizes import select_size
from tempolab.recall.extraction.archive import read_archive
from tempolab.recall.outcomes.thesis import THESIS_EXCLUDED_VIDEOS, THESIS_TEST_VIDEOS
from tempolab.recall.regressors import RegressionData, SupportVectorRegressor
from tempolab.recall.tables import Columns, read_trials

COSTS = (1, 1e1, 1e2, 1e3, 1e4, 1e5)
# From (video, layer) counts, each trial's video index, the responses and the costs, to the chosen cost.
Search = Callable[[np.ndarray, np.ndarray, np.ndarray, Sequence[float]], float]


def measure_sklearn_search(archive: Path, layer_sets: Sequence[list[str]]) -> tuple[float, list[float]]:
    """Returns the seconds for all `layer_sets`, and the C chosen for each."""
    return _measure_search(_search_with_sklearn, archive, layer_sets)


def measure_tempolab_search(archive: Path, layer_sets: Sequence[list[str]]) -> tuple[float, list[float]]:
    """Returns the seconds for all `layer_sets`, and the C chosen for each."""
    return _measure_search(_search_with_tempolab, archive, layer_sets)


def _search_with_sklearn(
    counts: np.ndarray, video_indices: np.ndarray, responses: np.ndarray, costs: Sequence[float]
) -> float:
    job_count = select_size(-1, 1)
    grid = GridSearchCV(
        SVR(), {"C": costs}, scoring="neg_mean_squared_error", cv=LeaveOneGroupOut(), n_jobs=job_count
    )
    return float(grid.fit(counts[video_indices], responses, groups=video_indices).best_params_["C"])


def _search_with_tempolab(
    counts: np.ndarray, video_indices: np.ndarray, responses: np.ndarray, costs: Sequence[float]
) -> float:
    folds = [video_indices == index for index in range(len(counts))]
    data = RegressionData(counts, video_indices, responses, folds)
    fitted, _ = SupportVectorRegressor(C=costs).cross_validate(data)
    return fitted.get_hyperparameters()["C"]


def _measure_search(
    search: Search, archive: Path, layer_sets: Sequence[list[str]]
) -> tuple[float, list[float]]:
    traces = read_archive(archive, "resnet18")
    columns = Columns("Stimuli_Name", None, "BlackScreen_Duration", "ms")
    excluded = [*THESIS_EXCLUDED_VIDEOS, *THESIS_TEST_VIDEOS]
    rows = read_trials(next(archive.glob("*.xlsx")), traces.videos, columns, exclude_videos=excluded).rows
    rows = rows[: select_size(len(rows), 80)]
    video_indices, video_names = rows["video"].factorize()
    choices = []
    start_time = time.perf_counter()
    for layers in layer_sets:
        selected = traces.select_videos(video_names).select_layers(layers)
        counts = np.array([trace.stored for trace in selected.videos.values()])
        choices.append(
            search(counts, video_indices, rows["response"].to_numpy(), select_size(COSTS, COSTS[:2]))
        )
    return time.perf_counter() - start_time, choices
