"""A study's account of its files and trials, for the terminal and the report."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import median
from typing import TYPE_CHECKING

from tempolab.errors import format_list
from tempolab.progress import print_message
from tempolab.recall.account import StudyAccount, VideoAccount
from tempolab.recall.outcomes.results import Outlier
from tempolab.reports.terminal import print_table

if TYPE_CHECKING:  # A dry run does not import matplotlib.
    from tempolab.reports.page import Page

MAX_LISTED_NAMES = 6
MAX_PRINTED_VIDEOS = 40
MAX_PRINTED_OUTLIERS = 20
OUTLIER_COLUMNS = {
    "video": "Video",
    "participant": "Participant",
    "response_s": "Excluded response (s)",
    "robust_z": "Robust z-score",
}

Table = tuple[list[str], list[list[object]]]


def select_columns(columns: Mapping[str, str], records: Iterable[object]) -> Table:
    """Returns the header and rows of a table. `columns` maps each attribute of `records` to its title."""
    return list(columns.values()), [[getattr(record, name) for name in columns] for record in records]


def describe_account(account: StudyAccount) -> list[str]:
    """Returns one line for each fact. A long list of names is truncated."""
    tables = account.tables
    lines = [f"Files read: {len(tables.files_read)} ({_format_names(tables.files_read)})."]
    if tables.files_skipped:
        entries = [f"{path} ({reason})" for path, reason in tables.files_skipped.items()]
        lines.append(f"Files skipped: {len(entries)}: {_format_names(entries)}.")
    lines.append(f"Columns: {'; '.join(f'{role} = {name}' for role, name in tables.columns.items())}.")
    if merged_rows := _list_merged_labels(account):
        entries = [f"{role} {label!r} ({spellings})" for role, label, spellings in merged_rows]
        lines.append(f"Merged spellings: {_format_names(entries)}.")
    lines.extend(describe_row_filters(account.include_rows, account.exclude_rows))
    skipped = ", ".join(f"{count} ({reason})" for reason, count in account.skipped_rows.items())
    video_counts = {video.video: video.trial_count for video in account.videos}
    responses = account.responses
    return [
        *lines,
        f"Trials: {account.trial_count} of {account.row_count} rows. Rows skipped: {skipped or 'none'}.",
        *_describe_participants(account),
        f"Trials per video: {_describe_counts(video_counts)}.",
        f"Responses: {responses.minimum_s:g} to {responses.maximum_s:g} s, median {responses.median_s:g} s.",
    ]


def describe_row_filters(include_rows: Sequence[str], exclude_rows: Sequence[str]) -> list[str]:
    """Returns a sentence for each kind of `COLUMN=VALUE` filter in use."""
    filters = {"selected": include_rows, "excluded": exclude_rows}
    return [f"Rows were {verb} by {', '.join(entries)}." for verb, entries in filters.items() if entries]


def print_videos(videos: Sequence[VideoAccount]) -> None:
    """Prints the table of videos, or for a long one those with the fewest and the most trials."""
    shown_videos = list(videos)
    if len(videos) > MAX_PRINTED_VIDEOS:
        shown_videos.sort(key=lambda video: video.trial_count)
        end_count = MAX_PRINTED_VIDEOS // 4
        shown_videos = shown_videos[:end_count] + shown_videos[-end_count:]
    print_table(*_tabulate_videos(shown_videos))
    if len(shown_videos) < len(videos):
        print_message(
            f"These {len(shown_videos)} videos have the fewest and the most trials. A run's report lists all."
        )


def print_outliers(outliers: Sequence[Outlier]) -> None:
    if outliers:
        print_table(*select_columns(OUTLIER_COLUMNS, outliers[:MAX_PRINTED_OUTLIERS]))
    if len(outliers) > MAX_PRINTED_OUTLIERS:
        print_message(f"The report lists all {len(outliers)} outlying responses.")


def print_account(account: StudyAccount) -> None:
    for line in describe_account(account):
        print_message(line)


def add_account(page: "Page", account: StudyAccount) -> None:
    """Adds the terminal's lines to `page`, and each full list as a collapsed table."""
    page.add_heading("Files and trials")
    for line in describe_account(account):
        page.add_paragraph(line)
    files = [[path, f"read (rows: {count})"] for path, count in account.tables.files_read.items()]
    files += [[path, f"skipped: {reason}"] for path, reason in account.tables.files_skipped.items()]
    page.add_table(("File", "Status"), files, "All files")
    if merged_rows := _list_merged_labels(account):
        page.add_table(("Role", "Label", "Spellings"), merged_rows, "All merged spellings")
    if any(account.trials_per_participant):
        page.add_table(("Participant", "Trials"), account.trials_per_participant.items(), "All participants")
    page.add_table(*_tabulate_videos(account.videos), "All videos")


def _tabulate_videos(videos: Sequence[VideoAccount]) -> Table:
    columns = {"video": "Video", "trial_count": "Trials", "median_response_s": "Median response (s)"}
    if any(video.group for video in videos):
        columns["group"] = "Group"
    return select_columns(columns, videos)


def _list_merged_labels(account: StudyAccount) -> list[tuple[str, str, str]]:
    return [
        (role, label, ", ".join(map(repr, spellings)))
        for role, labels in account.tables.merged_labels.items()
        for label, spellings in labels.items()
    ]


def _describe_participants(account: StudyAccount) -> list[str]:
    counts = account.trials_per_participant
    if not any(counts):
        return ["Participants: not identified. If the table names them, set columns.participant."]
    repeats = "none"
    if account.repeat_count:
        repeats = (
            f"{account.repeat_count} of the trials, with up to {account.max_presentation_count} "
            "responses of one participant to one video"
        )
    return [
        f"Participants: {len(counts)} ({_format_names(counts)}).",
        f"Trials per participant: {_describe_counts(counts)}.",
        f"Repeats: {repeats}.",
    ]


def _describe_counts(counts: Mapping[str, int]) -> str:
    """The range and median of `counts`, with the names at each end that differs from the median."""
    minimum = min(counts.values())
    maximum = max(counts.values())
    if minimum == maximum:
        return str(minimum)
    median_count = median(counts.values())
    ends = [
        f"{end} ({_format_names(name for name, count in counts.items() if count == end)})"
        if end != median_count
        else str(end)
        for end in (minimum, maximum)
    ]
    return f"{' to '.join(ends)}, median {median_count:g}"


def _format_names(names: Iterable[str]) -> str:
    return format_list(names, MAX_LISTED_NAMES)
