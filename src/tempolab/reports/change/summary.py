"""The summary of a DR-TANet run, for the terminal and a notebook. This module imports no matplotlib."""

from collections.abc import Mapping
from typing import Any

from tempolab.change.result import ChangeResult
from tempolab.reports.summary import format_summary_html
from tempolab.reports.terminal import print_table

TITLE = "Change detection with DR-TANet"
METRIC_LABELS = {"f1": "F1", "iou": "IoU", "precision": "Precision", "recall": "Recall"}
SCORE_HEADER = ("Detector", *METRIC_LABELS.values())
GENERATED_PAIRS_NOTICE = (
    "The pairs are generated, so these scores are not comparable with street-scene benchmarks."
)


def print_summary(result: ChangeResult) -> None:
    """Prints the score table of `result`."""
    print_table(SCORE_HEADER, create_score_rows(result))


def format_html(result: ChangeResult, config: Mapping[str, Any]) -> str:
    """Returns the summary of `result` as an HTML fragment. It does not depend on `config`."""
    paragraphs = [describe_result(result)]
    if result.generated_pairs:
        paragraphs.append(GENERATED_PAIRS_NOTICE)
    return format_summary_html(TITLE, paragraphs, SCORE_HEADER, create_score_rows(result))


def describe_result(result: ChangeResult) -> str:
    """Returns one sentence with the test F1."""
    return f"F1 is {result.scores['test'].f1:.2f} on pairs that training never saw."


def create_score_rows(result: ChangeResult) -> list[list[object]]:
    """Returns the rows of the network and the baseline under `SCORE_HEADER`."""
    detectors = {
        "DR-TANet": result.scores["test"],
        "best threshold on pixel differences": result.references["pixel_difference"]["test"],
    }
    return [
        [name, *(getattr(scores, metric) for metric in METRIC_LABELS)] for name, scores in detectors.items()
    ]
