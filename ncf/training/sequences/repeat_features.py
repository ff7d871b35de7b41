"""The inputs of the repeat term: when and how often a user had each item before a step.

An item that the user has had scores `scale * base score + repeat bias + MLP(features)`.
"""

from typing import NamedTuple

import numpy as np

from ncf.data.sequences import Sequences
from ncf.kernels.jit import kernel
from ncf.training.sequences.batch import SequenceBatch
from ncf.training.sequences.event_types import EventTypes
from ncf.training.sequences.repeat_layout import LOG_TABLE, MAX_COUNT, count_features
from ncf.training.sequences.typed_repeat_features import (
    NEXT_TARGETS,
    WAS_TARGET,
    fill_type_features,
)

HALF_LIVES = (1, 4, 16)  # in steps
HALF_LIFE_COUNT = len(HALF_LIVES)
# A table, because the last digit of NumPy's power depends on the CPU.
DECAY_TABLE = np.array(
    [[2 ** -min(gap / half_life, 40) for half_life in HALF_LIVES] for gap in range(MAX_COUNT + 1)],
    np.float32,
)


class SeenPairs(NamedTuple):
    """One (row, item) pair for each item that a row's user has had. A row is a step or a query."""

    unique_items: np.ndarray  # (slots,)
    indptr: np.ndarray  # (rows + 1,): row r owns pairs indptr[r] to indptr[r + 1]
    slots: np.ndarray  # (pairs,): indices into `unique_items`
    features: np.ndarray  # (pairs, features)
    # (events,): the index of each event's item within its user's rows, or -1 on its first event
    event_ranks: np.ndarray

    def expand_rows(self) -> np.ndarray:
        """Return the row of each pair."""
        return np.repeat(np.arange(len(self.indptr) - 1), np.diff(self.indptr))


class _UserState(NamedTuple):
    """Running statistics of one user's distinct items, in order of first appearance."""

    slot_ranks: np.ndarray  # by slot: the index into the arrays below, or -1
    slots: np.ndarray
    counts: np.ndarray
    last_steps: np.ndarray
    decayed_counts: np.ndarray  # (slots, HALF_LIFE_COUNT)


def build_training_pairs(batch: SequenceBatch) -> tuple[SeenPairs, np.ndarray]:
    """Return the pairs after each step, and the pair that predicts each event, or -1 if none."""
    step_stops = np.cumsum(np.bincount(batch.event_steps)) + batch.earlier_event_count
    next_targets = np.empty(0, np.float32)
    if batch.event_types:
        next_targets = batch.type_fractions[:, batch.event_types.next_target_column]
    pairs = _build_pairs(batch.context, step_stops, batch.event_types, next_targets)
    ranks = pairs.event_ranks[batch.earlier_event_count :]
    is_repeat = (ranks >= 0) & (batch.target_weights > 0)
    return pairs, np.where(is_repeat, pairs.indptr[batch.event_steps - 1] + ranks, -1)


def find_excluded_pairs(
    batch: SequenceBatch, pairs: SeenPairs, event_pairs: np.ndarray
) -> np.ndarray:
    """Return the pairs that are no candidates: earlier targets, before a step of only targets."""
    if batch.event_types is None or batch.event_types.targets_repeat:
        return np.empty(0, np.int64)
    is_excluded = (pairs.features[:, NEXT_TARGETS] == 1) & (pairs.features[:, WAS_TARGET] == 1)
    is_excluded[event_pairs[event_pairs >= 0]] = False
    return np.flatnonzero(is_excluded)


def build_query_pairs(
    events: Sequences, event_types: EventTypes | None = None
) -> tuple[SeenPairs, np.ndarray]:
    """Return the pairs after each non-empty history, and each pair's row in `events`."""
    nonempty_rows = np.flatnonzero(np.diff(events.offsets))
    next_targets = np.ones(len(nonempty_rows), np.float32)
    pairs = _build_pairs(events, events.offsets[nonempty_rows + 1], event_types, next_targets)
    return pairs, nonempty_rows[pairs.expand_rows()]


def _build_pairs(
    events: Sequences,
    row_stops: np.ndarray,
    event_types: EventTypes | None,
    next_targets: np.ndarray,
) -> SeenPairs:
    """Row r describes the history up to event `row_stops[r]`, exclusive. The stops ascend.

    With event types, `next_targets[r]` is the fraction of targets in the step that it predicts.
    """
    feature_count = count_features(event_types.type_count if event_types else 0)
    unique_items, event_slots = np.unique(events.items, return_inverse=True)
    indptr = np.zeros(len(row_stops) + 1, np.int64)
    event_ranks = np.empty(len(event_slots), np.int64)
    slot_ranks, slots, counts, last_steps = np.full((4, len(unique_items)), -1)
    decayed_counts = np.empty((len(unique_items), HALF_LIFE_COUNT), np.float32)
    state = _UserState(slot_ranks, slots, counts, last_steps, decayed_counts)
    for _ in range(2):  # the first pass has empty outputs, and only counts the pairs
        pair_count = indptr[-1]
        features = np.empty((pair_count, feature_count), np.float32)
        pairs = SeenPairs(unique_items, indptr, np.empty(pair_count, int), features, event_ranks)
        _scan_histories(events.offsets, events.is_step_start, event_slots, row_stops, state, pairs)
    if event_types:
        is_target = event_types.is_target
        fill_type_features(features, events, event_ranks, row_stops, next_targets, is_target)
    return pairs


@kernel
def _scan_histories(
    indptr: np.ndarray,
    opens_step: np.ndarray,
    event_slots: np.ndarray,
    row_stops: np.ndarray,
    state: _UserState,
    out: SeenPairs,
) -> None:
    slot_ranks, slots, counts, last_steps, decayed_counts = state
    row = 0
    for user in range(len(indptr) - 1):
        item_count = 0
        step_count = 0
        for event in range(indptr[user], indptr[user + 1]):
            step_count += opens_step[event] or event == indptr[user]
            rank = slot_ranks[event_slots[event]]
            out.event_ranks[event] = rank
            if rank < 0:
                rank = item_count
                item_count += 1
                slot_ranks[event_slots[event]] = rank
                slots[rank] = event_slots[event]
                counts[rank] = 0
                last_steps[rank] = step_count
                decayed_counts[rank, :] = 0
            gap = min(step_count - last_steps[rank], MAX_COUNT)
            for k in range(HALF_LIFE_COUNT):
                decayed_counts[rank, k] = decayed_counts[rank, k] * DECAY_TABLE[gap, k] + 1
            counts[rank] += 1
            last_steps[rank] = step_count
            if row == len(row_stops) or row_stops[row] != event + 1:
                continue
            first_pair = out.indptr[row]
            row += 1
            out.indptr[row] = first_pair + item_count
            if not len(out.slots):
                continue
            repeat_fraction = 1 - item_count / (event + 1 - indptr[user])
            for rank in range(item_count):
                out.slots[first_pair + rank] = slots[rank]
                features = out.features[first_pair + rank]
                gap = min(step_count - last_steps[rank], MAX_COUNT - 1)
                for k in range(HALF_LIFE_COUNT):
                    decayed_count = decayed_counts[rank, k] * DECAY_TABLE[gap, k]
                    features[k] = decayed_count / np.float32(1 + k * k)
                features[3] = LOG_TABLE[min(counts[rank], MAX_COUNT)]
                features[4] = counts[rank] / step_count
                features[5] = LOG_TABLE[min(step_count, MAX_COUNT)]
                features[6] = LOG_TABLE[gap + 1]
                features[7] = repeat_fraction
        for rank in range(item_count):
            slot_ranks[slots[rank]] = -1
