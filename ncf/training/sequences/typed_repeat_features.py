"""The further inputs of the repeat term where events have types."""

from typing import NamedTuple

import numpy as np

from ncf.data.schema import EVENT
from ncf.data.sequences import Sequences
from ncf.kernels.jit import inlined, kernel
from ncf.training.sequences.repeat_layout import (
    BASE_FEATURE_COUNT,
    FEATURES_PER_TYPE,
    LOG_TABLE,
    MAX_COUNT,
    SHARED_FEATURE_COUNT,
)

# The columns of the features that all types share.
NEXT_TARGETS = BASE_FEATURE_COUNT  # the fraction of the predicted step that is targets
WAS_TARGET = BASE_FEATURE_COUNT + 1  # whether the item has been a target
LATER_TARGETS = BASE_FEATURE_COUNT + 2  # log(1 + the targets after the item's last event)
TARGET_RECENCY = BASE_FEATURE_COUNT + 3  # 1 / (1 + the steps since the user's last target)
SEEN_TARGETS = BASE_FEATURE_COUNT + 4  # the fraction of the user's targets that were seen items
FIRST_TYPE_COLUMN = BASE_FEATURE_COUNT + SHARED_FEATURE_COUNT


class _TypeState(NamedTuple):
    """Running statistics of one user's distinct items, in order of first appearance."""

    counts: np.ndarray  # (items, types)
    last_steps: np.ndarray  # (items, types)
    last_totals: np.ndarray  # (items, types): `totals` after the item's last event of that type
    target_steps: np.ndarray  # (items,): the last step with the item as a target, or 0
    target_totals: np.ndarray  # (items,): the user's targets up to the item's last event
    totals: np.ndarray  # (types,): the user's events


def fill_type_features(
    features: np.ndarray,
    events: Sequences,
    event_ranks: np.ndarray,
    row_stops: np.ndarray,
    next_targets: np.ndarray,
    is_target: np.ndarray,
) -> None:
    """Fill the columns from BASE_FEATURE_COUNT on. The arguments are those of `SeenPairs`."""
    item_count = np.diff(events.offsets).max(initial=0)
    counts, last_steps, last_totals = np.empty((3, item_count, len(is_target)), np.int64)
    target_steps, target_totals = np.empty((2, item_count), np.int64)
    totals = np.empty(len(is_target), np.int64)
    _scan_types(
        features,
        events.offsets,
        events.is_step_start,
        events.columns[EVENT].astype(np.int64),
        event_ranks,
        row_stops,
        np.ascontiguousarray(next_targets),
        is_target,
        _TypeState(counts, last_steps, last_totals, target_steps, target_totals, totals),
    )


@kernel
def _scan_types(
    features: np.ndarray,
    indptr: np.ndarray,
    is_step_start: np.ndarray,
    types: np.ndarray,
    event_ranks: np.ndarray,
    row_stops: np.ndarray,
    next_targets: np.ndarray,
    is_target: np.ndarray,
    state: _TypeState,
) -> None:
    row = 0
    pair = 0
    for user in range(len(indptr) - 1):
        item_count = 0
        step = 0  # from 1
        target_count = 0
        seen_target_count = 0
        target_step = 0
        state.totals[:] = 0
        for event in range(indptr[user], indptr[user + 1]):
            step += is_step_start[event] or event == indptr[user]
            event_type = types[event]
            rank = event_ranks[event]
            if rank < 0:
                rank = item_count
                item_count += 1
                state.counts[rank, :] = 0
                state.target_steps[rank] = 0
            if is_target[event_type]:
                target_count += 1
                seen_target_count += event_ranks[event] >= 0
                target_step = step
                state.target_steps[rank] = step
            state.totals[event_type] += 1
            state.counts[rank, event_type] += 1
            state.last_steps[rank, event_type] = step
            state.last_totals[rank, event_type] = state.totals[event_type]
            state.target_totals[rank] = target_count
            if row == len(row_stops) or row_stops[row] != event + 1:
                continue
            for rank in range(item_count):
                out = features[pair + rank]
                out[NEXT_TARGETS] = next_targets[row]
                out[WAS_TARGET] = state.target_steps[rank] > 0
                out[LATER_TARGETS] = _look_up_log1p(target_count - state.target_totals[rank])
                out[TARGET_RECENCY] = 1 / (1 + step - target_step) if target_step else 0
                out[SEEN_TARGETS] = seen_target_count / (1 + target_count)
                _write_type_columns(out[FIRST_TYPE_COLUMN:], state, rank, step)
            pair += item_count
            row += 1


@inlined
def _look_up_log1p(count: int) -> float:
    return LOG_TABLE[min(count + 1, MAX_COUNT)]


@inlined
def _write_type_columns(out: np.ndarray, state: _TypeState, rank: int, step: int) -> None:
    """For each type: the item's log count, its recency in steps and among the user's events of
    that type, and whether no target on the item has followed."""
    out[:] = 0
    for event_type in range(len(state.totals)):
        if state.counts[rank, event_type]:
            column = FEATURES_PER_TYPE * event_type
            last_step = state.last_steps[rank, event_type]
            later_count = state.totals[event_type] - state.last_totals[rank, event_type]
            out[column] = _look_up_log1p(state.counts[rank, event_type])
            out[column + 1] = 1 / (1 + step - last_step)
            out[column + 2] = 1 / (1 + later_count)
            out[column + 3] = last_step > state.target_steps[rank]
