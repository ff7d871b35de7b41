"""Weigh the events of a history, so that each step counts a fixed fraction of the next."""

from typing import NamedTuple

import numpy as np

from ncf.core.csr import compute_indptr
from ncf.data.sequences import Sequences

MIN_STEP_WEIGHT = 0.002  # older steps are left out of a query
MAX_QUERY_EVENTS = 256  # the latest ones
RECENCY_KEY = "recency"  # of the stored weights, (1,); 1 if the order is ignored


class WeightedHistories(NamedTuple):
    """Query q has the events indptr[q]:indptr[q + 1]."""

    indptr: np.ndarray  # (queries + 1,)
    items: np.ndarray  # (events,)
    weights: np.ndarray  # (events,), float32


class RecencyWeights:
    def __init__(self, recency: float) -> None:
        self.recency = recency
        # A cumulative product, because the rounding of a power depends on the CPU.
        step_weights = np.cumprod([1.0, *[recency] * (MAX_QUERY_EVENTS - 1)])
        self._step_weights = step_weights[step_weights >= MIN_STEP_WEIGHT]

    def weigh_histories(self, events: Sequences) -> WeightedHistories:
        """Return the latest events of each row, with weights whose sum over steps is below 1."""
        ages = events.count_later_steps()
        later_event_counts = np.repeat(events.offsets[1:], np.diff(events.offsets))
        later_event_counts -= np.arange(1, len(ages) + 1)
        keep_mask = (ages < len(self._step_weights)) & (later_event_counts < MAX_QUERY_EVENTS)
        weights = self._step_weights[ages[keep_mask]] / self._step_weights.sum()
        weights *= compute_event_weights(events)[keep_mask]
        indptr = compute_indptr(keep_mask)[events.offsets]
        return WeightedHistories(indptr, events.items[keep_mask], weights.astype(np.float32))


def compute_event_weights(events: Sequences) -> np.ndarray:
    """Return 1 / sqrt(the size of each event's step) as float32, (events,)."""
    step_indices = np.cumsum(events.is_step_start) - 1
    return (1 / np.sqrt(np.bincount(step_indices))).astype(np.float32)[step_indices]
