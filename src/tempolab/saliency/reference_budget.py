"""The cost model that decides whether to score the observer. It uses sizes only, so it is deterministic.

Costs are in multiply-adds of a float32 matrix product.
"""

import math

from tempolab.saliency.data.stimuli import Stimuli

ALWAYS_SCORED_PIXEL_COUNT = 10 * 10  # the thesis's frames
FLOAT64_COST = 16  # The observer's products are thin, and bound by memory bandwidth.
GATHER_COST = 2_000  # per object pixel of each placement: indexing and elementwise passes
EIGENDECOMPOSITION_COST = 30  # times the matrix size cubed


def is_observer_affordable(stimuli: Stimuli, sequence_count: int, cost_per_sequence: float) -> bool:
    """Whether building the observer and scoring `sequence_count` sequences fits `cost_per_sequence` each."""
    pixel_count = math.prod(stimuli.frame_size)
    if pixel_count <= ALWAYS_SCORED_PIXEL_COUNT:
        return True
    area = math.prod(stimuli.split.size)
    placement_count = len(stimuli.placements)
    placement_cost = 2 * pixel_count + area * (FLOAT64_COST * area + GATHER_COST)
    frame_cost = FLOAT64_COST * pixel_count**2 + placement_count * placement_cost
    setup_cost = EIGENDECOMPOSITION_COST * (pixel_count**3 + placement_count * area**3)
    return setup_cost / sequence_count + stimuli.steps * frame_cost <= cost_per_sequence
