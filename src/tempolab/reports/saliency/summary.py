"""The summary of a saliency run, for the terminal and a notebook. This module imports no matplotlib."""

from collections.abc import Mapping
from typing import Any

from tempolab.errors import format_list
from tempolab.progress import print_message
from tempolab.reports.summary import format_summary_html
from tempolab.reports.terminal import print_table
from tempolab.saliency.result import SaliencyResult, SplitSummary

SPLIT_LABELS = {"in_sample": "in sample", "out_of_sample": "out of sample"}
SCORE_HEADER = ("Model", "Split", "Loss", "Precision", "Recall", "Mean IoU", "Best IoU")
SPLIT_METHOD_DESCRIPTIONS = {
    "by_sequence": "at random, since no two share a frame",
    "by_source": "as whole sources, so that no frame or group is on both sides",
    "by_time": "from the end of each clip, so that no frame is on both sides",
}
DEFAULT_NAMES = {"model": "A network", "data": "sequences"}


def print_summary(result: SaliencyResult) -> None:
    """Prints the notes on `result` and its score table."""
    for note in list_notes(result):
        print_message(note)
    print_table(SCORE_HEADER, create_score_rows(result))


def format_html(result: SaliencyResult, config: Mapping[str, Any]) -> str:
    """Returns the summary of `result` as an HTML fragment. The run's `config` supplies the title."""
    paragraphs = [describe_result(result), *list_notes(result)]
    return format_summary_html(format_title(config), paragraphs, SCORE_HEADER, create_score_rows(result))


def get_model_name(config: Mapping[str, Any]) -> str:
    """Returns the name of the model option in the run's `config`."""
    return str(config.get("names", DEFAULT_NAMES)["model"])


def format_title(config: Mapping[str, Any]) -> str:
    """Returns "MODEL on DATA" for the run's `config`."""
    return f"{get_model_name(config)} on {config.get('names', DEFAULT_NAMES)['data']}"


def create_score_rows(result: SaliencyResult) -> list[list[object]]:
    """Returns a row under `SCORE_HEADER` for each split of the network and of each reference."""
    return [
        [name, label, scores.loss, scores.precision, scores.recall, scores.mean_iou, max(scores.iou)]
        for name, scores_by_split in {"this run": result.scores, **result.references}.items()
        for split, label in SPLIT_LABELS.items()
        if (scores := scores_by_split.get(split))
    ]


def describe_result(result: SaliencyResult) -> str:
    """Returns two sentences with the mean IoU, the parameter counts and the duration of the fit."""
    means = " and ".join(
        f"{result.scores[split].mean_iou:.2f} {label}"
        for split, label in SPLIT_LABELS.items()
        if split in result.scores
    )
    return (
        f"The mean IoU is {means}. The model has {result.parameters['trainable']:,} trainable and "
        f"{result.parameters['frozen']:,} frozen parameters, and took {result.fit_s:.1f} s to fit."
    )


def list_notes(result: SaliencyResult) -> list[str]:
    """Returns how a user's sequences were split, and where the observer was omitted, if either applies."""
    notes = []
    if result.split:
        notes.append(_describe_split(result.split))
    if result.omitted_observers:
        notes.append(
            "The observer reference would cost more than this run, and was omitted on: "
            f"{format_list(result.omitted_observers, 4)}. "
            "To score it, run model=observer with the same data and seed."
        )
    return notes


def _describe_split(split: SplitSummary) -> str:
    text = (
        f"Sequences of data.in_sample: {split.training_count:,} for training, and {split.test_count:,} "
        f"held out {SPLIT_METHOD_DESCRIPTIONS[split.method]}."
    )
    if split.dropped_count:
        text += f" Dropped for overlapping the held-out frames: {split.dropped_count:,}."
    if split.out_of_sample_dropped_count:
        text += (
            " Dropped from data.out_of_sample for sharing frames with training: "
            f"{split.out_of_sample_dropped_count:,}."
        )
    return text
