"""Count how often each item follows each other item, as a sparse matrix with bounded rows."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from ncf.core.csr import compute_indptr
from ncf.core.threads import map_in_threads
from ncf.data.sequences import Sequences
from ncf.kernels.jit import inlined, kernel
from ncf.models._recency import compute_event_weights

MAX_FOLLOWING_EVENTS = 256  # of one event, which keeps the time linear despite large baskets
ENTRIES_PER_BLOCK = 1 << 20


class TransitionMatrix(NamedTuple):
    """A CSR matrix. Row b has the items that follow item b."""

    indptr: np.ndarray  # (items + 1,)
    items: np.ndarray  # (entries,)
    values: np.ndarray  # (entries,), float32


class _EventIndex(NamedTuple):
    """The events in the order of their users and steps, and the events of each item."""

    items: np.ndarray  # (events,)
    steps: np.ndarray  # (events,): ascending, with a gap between users that exceeds every lag
    weights: np.ndarray  # (events,)
    item_indptr: np.ndarray  # (items + 1,)
    item_events: np.ndarray  # (events,): event indices, grouped by item


class _RowScratch(NamedTuple):
    counts: np.ndarray  # (items,): zero between rows
    touched_items: np.ndarray  # (items,)
    heap: np.ndarray  # (row limit,)


def count_transitions(
    events: Sequences, item_count: int, max_lag: int, row_limit: int
) -> TransitionMatrix:
    """Return the weighted counts of (item, later item) pairs, at most `row_limit` in each row.

    A pair that is d steps apart counts 1 / sqrt(d), times the weights of its two events. Two items
    of one step count as d = 1 in both directions. Tied events must already be shuffled.
    """
    lag_weights = np.array([1 / math.sqrt(max(1, lag)) for lag in range(max_lag + 1)])
    event_counts = np.bincount(events.items, minlength=item_count)
    index = _EventIndex(
        items=events.items,
        steps=np.cumsum(events.is_step_start) + events.expand_row_indices() * (max_lag + 1),
        weights=compute_event_weights(events),
        item_indptr=compute_indptr(event_counts),
        item_events=np.argsort(events.items, kind="stable"),
    )
    row_limit = min(row_limit, item_count)
    block_size = max(1, ENTRIES_PER_BLOCK // row_limit)
    item_blocks = np.split(np.arange(item_count), range(block_size, item_count, block_size))
    count_block = partial(_count_block, index, lag_weights, row_limit)
    row_lengths, items, counts = zip(*map_in_threads(count_block, item_blocks), strict=True)
    indptr = compute_indptr(np.concatenate(row_lengths))
    return TransitionMatrix(indptr, np.concatenate(items), np.concatenate(counts))


def _count_block(
    index: _EventIndex, lag_weights: np.ndarray, row_limit: int, source_items: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row lengths, the items and the counts of the rows `source_items`."""
    item_count = len(index.item_indptr) - 1
    scratch = _RowScratch(np.zeros(item_count), np.empty(item_count, np.int32), np.empty(row_limit))
    capacity = len(source_items) * row_limit
    out = TransitionMatrix(
        np.zeros(len(source_items) + 1, np.int64),
        np.empty(capacity, np.int32),
        np.empty(capacity, np.float32),
    )
    _fill_rows(out, index, lag_weights, source_items, scratch)
    entry_count = out.indptr[-1]
    return np.diff(out.indptr), out.items[:entry_count].copy(), out.values[:entry_count].copy()


@kernel
def _fill_rows(
    out: TransitionMatrix,
    index: _EventIndex,
    lag_weights: np.ndarray,
    source_items: np.ndarray,
    scratch: _RowScratch,
) -> None:
    entry = 0
    for row, source_item in enumerate(source_items):
        touched_items = scratch.touched_items[
            : _accumulate_row(index, lag_weights, source_item, scratch)
        ]
        threshold = _find_threshold(scratch.counts, touched_items, scratch.heap)
        for item in touched_items:
            if scratch.counts[item] > threshold:
                out.items[entry] = item
                out.values[entry] = scratch.counts[item]
                entry += 1
            scratch.counts[item] = 0
        out.indptr[row + 1] = entry


@inlined
def _accumulate_row(
    index: _EventIndex, lag_weights: np.ndarray, source_item: int, scratch: _RowScratch
) -> int:
    """Add the counts of one row to `scratch`, and return the number of its touched items."""
    touched_count = 0
    item_indptr = index.item_indptr
    for event in index.item_events[item_indptr[source_item] : item_indptr[source_item + 1]]:
        step = index.steps[event]
        start = event
        while start > max(0, event - MAX_FOLLOWING_EVENTS // 2) and index.steps[start - 1] == step:
            start -= 1
        for other in range(start, min(start + MAX_FOLLOWING_EVENTS, len(index.items))):
            lag = index.steps[other] - step
            if lag >= len(lag_weights):
                break
            if other != event:
                item = index.items[other]
                if not scratch.counts[item]:
                    scratch.touched_items[touched_count] = item
                    touched_count += 1
                weight = lag_weights[lag] * index.weights[event] * index.weights[other]
                scratch.counts[item] += weight
    return touched_count


@inlined
def _find_threshold(counts: np.ndarray, items: np.ndarray, heap: np.ndarray) -> float:
    """Return the largest count that does not fit among the len(`heap`) largest, or 0.

    Counts that tie with it are all dropped, so that an item's index never decides.
    """
    if len(items) <= len(heap):
        return 0.0
    threshold = 0.0
    for slot in range(len(heap)):
        heap[slot] = 0.0
    for item in items:
        count = counts[item]
        threshold = max(threshold, min(count, heap[0]))
        if count > heap[0]:
            _replace_heap_minimum(heap, count)
    return threshold


@inlined
def _replace_heap_minimum(heap: np.ndarray, value: float) -> None:
    parent = 0
    while 2 * parent + 1 < len(heap):
        child = 2 * parent + 1
        if child + 1 < len(heap) and heap[child + 1] < heap[child]:
            child += 1
        if heap[child] >= value:
            break
        heap[parent] = heap[child]
        parent = child
    heap[parent] = value
