"""Finds trials that are stored in several files, as after a merge or a second download.

One equal response can be chance. A copy is therefore recognized by a participant's trials in one file
recurring together in another.
"""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from tempolab.recall.tables.labels import normalize_label
from tempolab.recall.tables.loading import REPETITION_PREFIX
from tempolab.recall.tables.participants import COPY_SUFFIX_PATTERN, REPETITION_PATTERN

MIN_ROUNDED_TRIAL_COUNT = 3  # fewer trials could agree after rounding by chance
MIN_EVIDENCE_DIGITS = 6


@dataclass(frozen=True)
class TrialRecord:
    """One trial. `index` is its row in the cells of all files."""

    index: int
    video: str
    response: float
    context: tuple[str, ...]  # block, session, condition and so on; blank where unknown


@dataclass(eq=False)
class ParticipantRecords:
    """One participant's trials in one file."""

    file: str
    participant: str
    is_inferred: bool
    records: list[TrialRecord]

    @cached_property
    def identity(self) -> str:
        """The label without what a merge changes: a prefix, leading zeros, or a file name's run."""
        label = self.participant
        if self.is_inferred:
            label = REPETITION_PATTERN.sub("", COPY_SUFFIX_PATTERN.sub("", label))
        return re.sub(r"^(?:sub-|p)?0*(?=\d)", "", normalize_label(label).strip("-_/"))

    @cached_property
    def decimal_count(self) -> int:
        return max(len(f"{record.response:.9f}".rstrip("0").partition(".")[2]) for record in self.records)

    @cached_property
    def records_by_video(self) -> dict[str, list[TrialRecord]]:
        records = defaultdict(list)
        for record in self.records:
            records[record.video].append(record)
        return dict(records)


def find_duplicates(cells: pd.DataFrame, videos: pd.Series, responses: pd.Series) -> pd.Series:
    """Returns a mask of the rows that repeat another file's. `responses` is NaN where it is not a number."""
    duplicates: set[int] = set()
    is_trial = responses.notna()
    if cells["file"].nunique() > 1 and (
        cells["is_inferred"].any() or _shares_participants(cells[["file", "participant"]].drop_duplicates())
    ):
        record_sets = _group_records(cells[is_trial], videos[is_trial], responses[is_trial])
        for smaller, candidates in _find_candidates(record_sets):
            for larger in candidates:
                pairs = _pair_copies(smaller, larger, duplicates)
                # The original is kept, unless the copy names the participant or is more precise.
                keeps_larger = (smaller.is_inferred and not larger.is_inferred) or (
                    smaller.participant == larger.participant and larger.decimal_count > smaller.decimal_count
                )
                duplicates.update((first if keeps_larger else second).index for first, second in pairs)
    return pd.Series(cells.index.isin(duplicates), index=cells.index)


def _shares_participants(pairs: pd.DataFrame) -> bool:
    identities = [ParticipantRecords("", label, False, []).identity for label in pairs["participant"]]
    return len(set(identities)) < len(identities)


def _group_records(cells: pd.DataFrame, videos: pd.Series, responses: pd.Series) -> list[ParticipantRecords]:
    """Returns the record sets in ascending size."""
    names = [name for name in cells.columns if name.startswith(REPETITION_PREFIX) or name == "condition"]
    context = cells[names].copy()
    for name in names:
        context[name] = cells[name].map(
            {text: normalize_label(text).lstrip("0") or text for text in set(cells[name])}
        )
    runs = {file: " ".join(REPETITION_PATTERN.findall(file)).casefold() for file in cells["file"].unique()}
    context["file run"] = cells["file"].map(runs)
    records = defaultdict(list)
    keys = cells[["file", "participant", "is_inferred"]].itertuples(index=False, name=None)
    values = zip(cells.index, videos, responses, context.itertuples(index=False, name=None), strict=True)
    for key, fields in zip(keys, values, strict=True):
        records[key].append(TrialRecord(*fields))
    file_sizes = cells["file"].value_counts().to_dict()
    record_sets = [
        ParticipantRecords(file, participant, is_inferred, members)
        for (file, participant, is_inferred), members in records.items()
    ]
    return sorted(
        record_sets,
        key=lambda record_set: (len(record_set.records), file_sizes[record_set.file], len(record_set.file)),
    )


def _find_candidates(
    record_sets: list[ParticipantRecords],
) -> list[tuple[ParticipantRecords, list[ParticipantRecords]]]:
    """Pairs each set with the larger sets in other files that could hold a copy of it."""
    by_identity: dict[str, list[ParticipantRecords]] = defaultdict(list)
    by_response: dict[tuple[str, int], list[ParticipantRecords]] = defaultdict(list)
    has_inferred = any(record_set.is_inferred for record_set in record_sets)
    candidate_pairs = []
    for record_set in reversed(record_sets):
        candidates = dict.fromkeys(by_identity[record_set.identity])
        by_identity[record_set.identity].append(record_set)
        if has_inferred:
            neighbors = [
                {
                    other
                    for step in (-1, 0, 1)
                    for other in by_response[record.video, _bin_response(record) + step]
                }
                for record in record_set.records[:MIN_ROUNDED_TRIAL_COUNT]
            ]
            for other in sorted(
                set.intersection(*neighbors), key=lambda other: (other.file, other.participant)
            ):
                if record_set.is_inferred or other.is_inferred:
                    candidates[other] = None
            for record in record_set.records:
                by_response[record.video, _bin_response(record)].append(record_set)
        candidate_pairs.append((record_set, [other for other in candidates if other.file != record_set.file]))
    return candidate_pairs[::-1]


def _bin_response(record: TrialRecord) -> int:
    return math.floor(record.response * 10)


def _pair_copies(
    smaller: ParticipantRecords, larger: ParticipantRecords, duplicates: set[int]
) -> list[tuple[TrialRecord, TrialRecord]]:
    """Returns the equal records of two sets, or none if chance could explain them."""
    records = [record for record in smaller.records if record.index not in duplicates]
    tolerance = 1e-9
    if len(records) >= MIN_ROUNDED_TRIAL_COUNT and smaller.decimal_count != larger.decimal_count:
        tolerance += 0.5 * 10.0 ** -min(smaller.decimal_count, larger.decimal_count)
    pairs: dict[int, tuple[TrialRecord, TrialRecord]] = {}
    for record in records:
        for other in larger.records_by_video.get(record.video, ()):
            is_available = other.index not in pairs and other.index not in duplicates
            if (
                is_available
                and abs(record.response - other.response) <= tolerance
                and _share_context(record, other)
            ):
                pairs[other.index] = (record, other)
                break
    has_evidence = sum(_count_evidence_digits(first) for first, _ in pairs.values()) >= MIN_EVIDENCE_DIGITS
    is_same_participant = smaller.identity == larger.identity
    if len(pairs) == len(records):
        is_copy = is_same_participant or has_evidence
    else:
        # A corrected cell or a dropped row leaves a partial copy. Rounded responses often recur by chance.
        precise_count = sum(
            _count_evidence_digits(first) >= 2
            for first, second in pairs.values()
            if first.response == second.response
        )
        is_copy = is_same_participant and has_evidence and precise_count > len(records) / 2
    return list(pairs.values()) if is_copy else []


def _share_context(first: TrialRecord, second: TrialRecord) -> bool:
    value_pairs = zip(first.context, second.context, strict=True)
    return all(left == right or not left or not right for left, right in value_pairs)


def _count_evidence_digits(record: TrialRecord) -> int:
    """Counts the significant digits after the first: 0 for a rating of 4 or an estimate of 30 s."""
    return max(len(f"{abs(record.response):.6f}".replace(".", "").strip("0")) - 1, 0)
