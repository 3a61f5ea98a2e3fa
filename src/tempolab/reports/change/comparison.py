"""The comparison of DR-TANet runs."""

from collections.abc import Sequence

from tempolab.change.result import ChangeResult
from tempolab.records.labels import distinguish_duplicates, label_configs
from tempolab.records.sweeps import Run
from tempolab.reports.comparison import add_comparison_table
from tempolab.reports.page import Page

IGNORED_KEYS = ("logger", "resume", "fit._target_")


def compare_change(page: Page, runs: Sequence[Run]) -> None:
    """Adds a table of the fit duration and test scores of `runs` to `page`."""
    configs = [run.result["config"] for run in runs]
    labels = distinguish_duplicates(label_configs(["dr_tanet"] * len(runs), configs, IGNORED_KEYS), runs)
    results = [ChangeResult.from_dict(run.result) for run in runs]
    rows = [
        {"run": label, "fit_s": result.fit_s, **result.scores["test"].to_dict()}
        for label, result in zip(labels, results, strict=True)
    ]
    add_comparison_table(page, rows)
