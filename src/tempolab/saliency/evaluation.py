"""Scores of a fitted network and of the references, on the test splits and on the shifts."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

import torch
from rich.progress import Progress
from torch import nn

from tempolab.saliency.cache_keys import compute_cache_key
from tempolab.saliency.data.base import SequenceData
from tempolab.saliency.data.stimuli import Batch, Stimuli
from tempolab.saliency.fit.sharing import REFERENCE_SCORES, iterate_test_batches, share_test_states
from tempolab.saliency.hooks import bind_stimuli, get_reference_name, supports_stimuli
from tempolab.saliency.reference_budget import is_observer_affordable
from tempolab.saliency.references import Observer, PixelMean
from tempolab.saliency.result import SequenceExample, ShiftScores, SplitScores
from tempolab.saliency.scoring import predict, score_network

SHIFT_BATCH_COUNT = 2
SHIFT_STREAM = 3
MODEL = "model"  # the key of the evaluated network, among the references


@dataclass
class Evaluator:
    """Scores `network` and the references on the test sequences of `data`, on `device`.

    Attributes:
        observer_budget: The multiply-adds per scored sequence that the automatic observer may cost.
        omitted_observers: The splits and shifts on which the observer exceeded that budget.
    """

    network: nn.Module
    data: SequenceData
    device: torch.device
    observer_budget: float
    omitted_observers: list[str] = field(default_factory=list)

    def score_split(self, split: str, progress: Progress) -> tuple[SplitScores, dict[str, SplitScores]]:
        """Returns the network's scores on `split`, and those of each reference by name."""
        stimuli = self.data.stimuli.get(split)
        sequence_count = self.data.count_test_sequences(split)
        get_batches = partial(iterate_test_batches, self.data, split, self.device)
        model = share_test_states(bind_stimuli(self.network, stimuli), self.data, split, self.device)
        task_id = progress.add_task(f"Scoring {MODEL}, {split}", total=sequence_count)
        scores = {MODEL: score_network(model, get_batches(), partial(progress.advance, task_id))}
        for name, build_reference in self._list_references(split, stimuli, sequence_count).items():
            task_id = progress.add_task(f"Scoring {name}, {split}", total=sequence_count)
            key = compute_cache_key(self.device, name, self.data, split)
            scores[name] = _score_reference(
                key, build_reference, get_batches, partial(progress.advance, task_id)
            )
            progress.update(task_id, completed=sequence_count)
        return scores[MODEL], self._select_references(scores)

    def predict_example(self, split: str) -> SequenceExample:
        """Returns the first test sequence of `split`, with the network's prediction."""
        batch = next(iterate_test_batches(self.data, split, self.device))
        # Views would keep the whole batch in memory.
        frames, targets = (tensor[:1].clone() for tensor in batch)
        predictions = predict(bind_stimuli(self.network, self.data.stimuli.get(split)), frames)
        return SequenceExample(*(tensor[0].cpu().numpy() for tensor in (frames, targets, predictions)))

    def score_shifts(
        self, shifts: Iterable[tuple[str, str, Stimuli]], shift_count: int, progress: Progress
    ) -> tuple[ShiftScores, ...]:
        """Returns the scores for each of the `shift_count` (kind, label, stimuli) tuples in `shifts`."""
        sequence_count = SHIFT_BATCH_COUNT * self.data.batch_size
        task_id = progress.add_task("Scoring shifts", total=shift_count * sequence_count)
        rows = []
        for kind, label, stimuli in shifts:
            rows.append(self._score_shift(kind, label, stimuli, partial(progress.advance, task_id)))
            progress.update(task_id, completed=len(rows) * sequence_count)
        return tuple(rows)

    def _score_shift(
        self, kind: str, label: str, stimuli: Stimuli, on_progress: Callable[[float], None]
    ) -> ShiftScores:
        sequence_count = SHIFT_BATCH_COUNT * self.data.batch_size
        references = self._list_references(f"{kind}: {label}", stimuli, sequence_count)
        get_batches = partial(self._generate_shift_batches, stimuli)

        def advance_progress(count: int) -> None:
            on_progress(count / (len(references) + 1))

        scores = {}
        if supports_stimuli(self.network, stimuli):
            model = bind_stimuli(self.network, stimuli)
            scores[MODEL] = score_network(model, get_batches(), advance_progress)
        for name, build_reference in references.items():
            key = compute_cache_key(self.device, name, stimuli, self.data.seed, self.data.batch_size)
            scores[name] = _score_reference(key, build_reference, get_batches, advance_progress)
        return ShiftScores(kind, label, scores.get(MODEL), self._select_references(scores))

    def _list_references(
        self, label: str, stimuli: Stimuli | None, sequence_count: int
    ) -> dict[str, Callable[[], nn.Module]]:
        """Returns each reference's constructor, which is called only if its scores are not cached."""
        references: dict[str, Callable[[], nn.Module]] = {"pixel_mean": PixelMean}
        if (
            stimuli
            and supports_stimuli(Observer(), stimuli)
            and get_reference_name(self.network) != "observer"
        ):
            if is_observer_affordable(stimuli, sequence_count, self.observer_budget):
                references["observer"] = partial(Observer, stimuli)
            else:
                self.omitted_observers.append(label)
        return references

    def _select_references(self, scores: dict[str, SplitScores]) -> dict[str, SplitScores]:
        """A network that is itself a reference is scored once, and listed under both names."""
        references = {name: value for name, value in scores.items() if name != MODEL}
        reference_name = get_reference_name(self.network)
        if reference_name and MODEL in scores:
            references[reference_name] = scores[MODEL]
        return references

    def _generate_shift_batches(self, stimuli: Stimuli) -> Iterator[Batch]:
        for index in range(SHIFT_BATCH_COUNT):
            yield stimuli.generate_batch(
                self.data.batch_size, [self.data.seed, SHIFT_STREAM, 0, index], self.device
            )


def _score_reference(
    key: str | None,
    build_reference: Callable[[], nn.Module],
    get_batches: Callable[[], Iterable[Batch]],
    on_progress: Callable[[int], None],
) -> SplitScores:
    return REFERENCE_SCORES.get_or_compute(
        key, lambda: score_network(build_reference(), get_batches(), on_progress)
    )
