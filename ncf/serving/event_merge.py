"""Merge new events into users' stored histories."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ncf.core.csr import compute_indptr, compute_pair_keys, expand_csr_rows
from ncf.data.duplicates import mark_duplicates
from ncf.data.event_batch import EventBatch
from ncf.data.schema import EVENT, EVENT_COLUMNS, IS_TARGET, RATING, TIME
from ncf.data.sequences import Sequences


class _SortKeys(NamedTuple):
    """Each array has the shape (events,)."""

    pair_keys: np.ndarray
    times: np.ndarray
    groups: np.ndarray

    def select_distinct(
        self, indices: np.ndarray, keeps_repeats: bool, is_ordered: bool
    ) -> np.ndarray:
        """Return those of `indices` that duplicate no earlier one, in the order of their pairs."""
        pair_keys, times, groups = (keys[indices] for keys in self)
        order = np.lexsort((groups, times, pair_keys) if keeps_repeats else (groups, pair_keys))
        sorted_pair_keys = pair_keys[order]
        is_duplicate = mark_duplicates(sorted_pair_keys, times[order], keeps_repeats)
        if keeps_repeats and is_ordered:  # events with no time are simultaneous within a tie group
            is_duplicate |= mark_duplicates(sorted_pair_keys, groups[order], keeps_repeats)
        return indices[order[~is_duplicate]]


def group_events(batch: EventBatch, item_indices: np.ndarray, is_one_basket: bool) -> Sequences:
    """Return one row for each user of `batch`, or a single row for a visitor.

    An event whose entry in `item_indices` is negative is dropped. Events with no times are one tie
    group if `is_one_basket`, and else keep their order.
    """
    event_count = len(item_indices)
    user_count = 1 if batch.users is None else len(batch.users)
    users = np.zeros(event_count, np.int64) if batch.user_indices is None else batch.user_indices
    sort_keys = batch.time
    if sort_keys is None:
        sort_keys = np.zeros(event_count) if is_one_basket else np.arange(event_count)
    order = np.flatnonzero(item_indices >= 0)
    order = order[np.lexsort((sort_keys[order], users[order]))]
    users = users[order]
    sort_keys = sort_keys[order]
    is_group_start = np.ones(len(order), bool)
    is_group_start[1:] = (users[1:] != users[:-1]) | (sort_keys[1:] != sort_keys[:-1])
    indptr = compute_indptr(np.bincount(users, minlength=user_count))
    columns = {name: values[order] for name, values in batch.columns.items()}
    return Sequences(indptr, item_indices[order], is_group_start, columns=columns)


def append_basket(events: Sequences, basket: Sequences) -> Sequences:
    """Return the only row of `events`, followed by the only row of `basket`."""
    names = {*events.columns, *basket.columns}
    event_columns = _take_columns(events, names, np.arange(len(events.items)))
    basket_columns = _take_columns(basket, names, np.arange(len(basket.items)))
    return Sequences(
        events.offsets + basket.offsets,
        np.append(events.items, basket.items),
        np.append(events.is_group_start, basket.is_group_start),
        columns={name: np.append(event_columns[name], basket_columns[name]) for name in names},
    )


def merge_events(
    stored: Sequences,
    stored_rows: np.ndarray,
    new: Sequences,
    new_rows: np.ndarray,
    keeps_repeats: bool,
    rating_threshold: float,
) -> Sequences:
    """Return, for each n, row stored_rows[n] of `stored` followed by row new_rows[n] of `new`.

    Row -1 is empty. New events that are duplicates, or rated at most `rating_threshold`, are
    dropped. The result has the columns of `stored`, with the schema's default where `new` lacks
    one. A new event keeps its timestamp, but follows the stored events even if it is older.
    As in binarize, a non-target is dropped only if it duplicates one of its type and time.
    """
    stored_batch_indices, stored_indices = expand_csr_rows(stored.offsets, stored_rows)
    new_batch_indices, new_indices = expand_csr_rows(new.offsets, new_rows)
    # Integers that ascend within each row, and are equal within a tie group.
    stored_groups = np.cumsum(stored.is_group_start[stored_indices])
    new_groups = len(stored_indices) + np.cumsum(new.is_group_start[new_indices])
    if RATING in new.columns:
        is_positive = ~(new.columns[RATING][new_indices] <= rating_threshold)  # true for NaN
        if IS_TARGET in new.columns:
            is_positive |= ~new.columns[IS_TARGET][new_indices]
        new_batch_indices = new_batch_indices[is_positive]
        new_indices = new_indices[is_positive]
        new_groups = new_groups[is_positive]

    batch_indices = np.append(stored_batch_indices, new_batch_indices)
    items = np.append(stored.items[stored_indices], new.items[new_indices]).astype(np.int32)
    groups = np.append(stored_groups, new_groups)
    column_names = {TIME, *stored.columns}
    stored_columns = _take_columns(stored, column_names, stored_indices)
    new_columns = _take_columns(new, column_names, new_indices)
    columns = {name: np.append(stored_columns[name], new_columns[name]) for name in column_names}

    is_ordered = stored.time is not None
    pair_keys = compute_pair_keys(batch_indices, items)
    events = _SortKeys(pair_keys, columns[TIME], groups)
    if IS_TARGET in columns:
        is_target = columns[IS_TARGET]
        selections = [events.select_distinct(np.flatnonzero(is_target), keeps_repeats, is_ordered)]
        for code in np.unique(columns[EVENT][~is_target]):
            indices = np.flatnonzero(columns[EVENT] == code)
            selections.append(events.select_distinct(indices, True, is_ordered))
        order = np.concatenate(selections)
        order = order[np.argsort(pair_keys[order], kind="stable")]
    else:
        order = events.select_distinct(np.arange(len(items)), keeps_repeats, is_ordered)
    return Sequences.build(
        compute_indptr(np.bincount(batch_indices[order], minlength=len(stored_rows))),
        items[order],
        groups[order].astype(float) if is_ordered else None,
        stored.has_baskets,
        {name: columns[name][order] for name in stored.columns},
    )


def _take_columns(
    sequences: Sequences, names: Collection[str], event_indices: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the columns `names` at `event_indices`, with the default for an absent column."""
    columns = {}
    for name in names:
        spec = EVENT_COLUMNS.get(name)
        if spec is None:  # a column of event types, which new events always have
            columns[name] = sequences.columns[name][event_indices]
        elif name in sequences.columns:
            columns[name] = sequences.columns[name][event_indices].astype(spec.dtype, copy=False)
        else:
            columns[name] = np.full(len(event_indices), spec.default, spec.dtype)
    return columns
