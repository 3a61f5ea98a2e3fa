"""The methods paragraph of a recall run, assembled from each component's own description."""

from importlib.metadata import version

from tempolab.recall.result import GroupSummary, RecallResult, TrialSummary
from tempolab.reports.recall.account import describe_row_filters
from tempolab.reports.recall.text import SIMULATED_NOTICE


def describe_methods(result: RecallResult) -> str:
    """Returns the paragraph for a computed result. One from `from_dict` lacks the components' sentences."""
    description = result.description
    sentences: list[str | None] = [SIMULATED_NOTICE] if result.simulated else []
    sentences += [description.extraction, result.preprocessing_method, description.counting]
    if result.account:
        sentences += describe_row_filters(result.account.include_rows, result.account.exclude_rows)
    if result.analysis or result.summary:
        sentences += [_describe_sample(result.trials), result.outlier_rule]
        if result.groups:
            sentences.append(describe_groups(result.groups, description.has_frames))
        sentences.append(description.model)
    if result.analysis and result.analysis.inference:
        sentences.append(result.analysis.inference.description)
    sentences.append(f"The analysis used tempolab {version('tempolab')} with seed {result.method.seed}.")
    sentences += describe_exclusions(result)
    return " ".join(filter(None, sentences))


def describe_exclusions(result: RecallResult) -> list[str]:
    """Returns one sentence each for the excluded videos, the excluded participants and the skipped rows."""
    excluded = {"videos": result.excluded.videos, "participants": result.excluded.participants}
    sentences = [f"Excluded {kind}: {', '.join(names)}." for kind, names in excluded.items() if names]
    if skipped := [f"{count} ({reason})" for reason, count in result.trials.skipped.items()]:
        sentences.append(f"Rows skipped: {', '.join(skipped)}.")
    return sentences


def describe_groups(groups: GroupSummary, has_frames: bool) -> str:
    """Returns how the videos were grouped. Without frames, inference could compare only traces."""
    if groups.column:
        sentence = f"Groups came from the column {groups.column} (groups: {groups.column_group_count})."
        if len(groups.members) < groups.column_group_count:
            sentence += f" Merging those that hold copies of one video left {len(groups.members)}."
        return sentence
    if not groups.inferred:
        return "No groups of videos were given or inferred."
    evidence = "identical content and visual similarity" if has_frames else "duplicate traces"
    if not groups.members:
        return f"A search for {evidence} found no groups of videos."
    sizes = [len(names) for names in groups.members.values()]
    return (
        f"Groups of videos were inferred from {evidence} "
        f"(groups: {len(sizes)}, of which {sizes.count(1)} with a single video)."
    )


def _describe_sample(trials: TrialSummary) -> str:
    participant_count = trials.participants or 0
    participants = (
        f"{participant_count} participants" if participant_count > 1 else "unidentified participants"
    )
    return (
        f"We analysed {trials.used} trials from {trials.read} rows ({participants}, {trials.videos} videos)."
    )
