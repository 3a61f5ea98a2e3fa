"""Identifies participants by a column, a BIDS entity or a file name."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import zip_longest
from pathlib import PurePath

from tempolab.errors import UserError, format_list
from tempolab.recall.tables.labels import normalize_identifier

FROM_FILE = "@file"
FROM_DIRECTORY = "@directory"
# In order of precedence. Gorilla's public ID can be the same placeholder for everyone.
PARTICIPANT_COLUMN_NAMES = (
    *("participant", "participantid", "participantprivateid", "participantpublicid"),
    *("participantnumber", "participantnr", "participantno", "participantcode"),
    *("subject", "subjectid", "subjectnumber", "subjectnr", "subjectno", "subjectcode"),
    *("subj", "subjid", "sub", "subid", "pid", "ppt", "pp", "prolificpid", "prolificid", "workerid"),
)
QUALTRICS_COLUMN_NAME = "ResponseId"
BIDS_SUBJECT_PATTERN = re.compile(r"(?:^|[/_])(sub-[a-zA-Z0-9]+)(?=[/_. ]|$)")
LEADING_ID_PATTERN = re.compile(
    r"(?:p|pp|ppt|sub|subj|subject|participant)[-_ ]?\d+(?=[a-z]?(?:[\W_]|$))", re.I
)
REPETITION_PATTERN = re.compile(r"(?<![a-z])(?:run|ses|sess|session|block|part|day|visit)[-_ ]?\d+", re.I)
TIMESTAMP_PATTERN = re.compile(
    r"(?<!\d)20\d\d[-_]?(?:[01]\d|[a-z]{3})[-_]?[0-3]\d(?:[-_ T]\d\d[\dh.:_-]*)?", re.I
)
COPY_SUFFIX_PATTERN = re.compile(r"(?: ?\(\d+\)|[-_ ]+copy(?: \d+)?)+$", re.I)


def find_participant_columns(header: Sequence[str], used_names: Collection[str]) -> list[str]:
    """Returns the columns with a conventional name for participants, best first, except `used_names`."""
    used = set(map(normalize_identifier, used_names))
    names = {normalize_identifier(name): name for name in reversed(header)}
    columns = [names[name] for name in PARTICIPANT_COLUMN_NAMES if name in names and name not in used]
    return [*columns, QUALTRICS_COLUMN_NAME] if QUALTRICS_COLUMN_NAME in header else columns


def find_bids_subject(path: PurePath) -> str | None:
    """Returns the innermost `sub-LABEL` entity of a path."""
    subjects = BIDS_SUBJECT_PATTERN.findall(path.as_posix())
    return subjects[-1] if subjects else None


def group_file_names(names: Iterable[str]) -> dict[str, str]:
    """Returns the participant of each file, or raises UserError if the names do not determine it.

    Arguments:
        names: Relative paths without a suffix.
    """
    names = sorted(names)
    names_without_timestamp = {
        name: TIMESTAMP_PATTERN.sub("", COPY_SUFFIX_PATTERN.sub("", name)) for name in names
    }
    labels = {
        name: re.sub(r"[-_ /]{2,}", "_", REPETITION_PATTERN.sub("", names_without_timestamp[name])).strip(
            "-_ /"
        )
        for name in names
    }
    distinct_labels = set(labels.values())
    if len(names) < 2 or (len(distinct_labels) == len(names) and _has_unique_token(distinct_labels)):
        return {name: name for name in names}
    identifiers = {name: match[0] for name in names if (match := LEADING_ID_PATTERN.match(labels[name]))}
    if len(identifiers) == len(names):
        return identifiers
    # Files that differ only in a timestamp are one participant's only if the name starts with a number.
    is_determined = len(set(names_without_timestamp.values())) == len(names) or all(
        name[0].isdigit() for name in names
    )
    if is_determined and len(distinct_labels) > 1 and _has_unique_token(distinct_labels):
        return labels
    raise UserError(
        f"trials: there is no participant column, and the file names do not show which files share a "
        f"participant: {format_list(names, 4)}. Set columns.participant to a column, to {FROM_FILE} or "
        f"{FROM_DIRECTORY} (one participant each), or to null (one in all)."
    )


def _has_unique_token(names: Collection[str]) -> bool:
    """Whether one token identifies every name. Otherwise the names cross two factors, as in `ann_fast`."""
    tokens = [re.split(r"[-_ ./]+|(?<=\d)(?=[a-z]$)", name.casefold()) for name in names]
    return any(all(column) and len(set(column)) == len(names) for column in zip_longest(*tokens))
