"""Users' events in chronological order, as one CSR record with named per-event columns."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ncf.core.csr import compute_indptr, expand_csr_rows
from ncf.data.schema import EVENT, IS_TARGET, TIME
from ncf.kernels.jit import kernel
from ncf.kernels.rng import random_bits, random_int_below

Columns = Mapping[str, np.ndarray]  # by name; each has shape (events,)


@dataclass(frozen=True, eq=False)
class Sequences:
    """Row r has the events offsets[r]:offsets[r + 1], the earliest first.

    Adjacent events with one timestamp form a tie group. `build` sorts a group by item, so that the
    file's order has no effect, and `gather_shuffled` shuffles it.
    """

    offsets: np.ndarray  # (rows + 1,)
    items: np.ndarray  # (events,)
    is_group_start: np.ndarray  # (events,): whether each event is the first of its tie group
    has_baskets: bool = True  # whether a tie group is one step; otherwise each event is a step
    columns: Columns = field(default_factory=dict)

    @classmethod
    def build(
        cls,
        offsets: np.ndarray,
        items: np.ndarray,
        sort_keys: np.ndarray | None = None,
        has_baskets: bool = False,
        columns: Columns | None = None,
    ) -> Self:
        """Return the rows sorted by `sort_keys`, given each row's items in ascending order.

        `sort_keys` is float64 and is sorted in place, so it may itself be one of `columns`.
        Without it, each row is one tie group, and each event is a step.
        """
        columns = dict(columns or {})
        lengths = np.diff(offsets)
        opens_time = np.zeros(len(items), bool)
        if sort_keys is not None:
            other_names = [name for name, values in columns.items() if values is not sort_keys]
            # Sorting the items directly saves the memory of a permutation.
            payload = np.arange(len(items)) if other_names else items.copy()
            max_length = lengths.max(initial=0)
            payload_scratch = np.empty(max_length, payload.dtype)
            _sort_rows(offsets, sort_keys, payload, np.empty(max_length), payload_scratch)
            items = items[payload] if other_names else payload
            columns |= {name: columns[name][payload] for name in other_names}
            opens_time[1:] = sort_keys[1:] != sort_keys[:-1]
        opens_time[offsets[:-1][lengths > 0]] = True
        return cls(offsets, items, opens_time, has_baskets and sort_keys is not None, columns)

    @property
    def row_count(self) -> int:
        return len(self.offsets) - 1

    @property
    def time(self) -> np.ndarray | None:
        """The timestamps, (events,), or None if the record has none."""
        return self.columns.get(TIME)

    @property
    def is_step_start(self) -> np.ndarray:
        """Whether each event is the first of its step, (events,)."""
        return self.is_group_start if self.has_baskets else np.ones(len(self.items), bool)

    def expand_row_indices(self) -> np.ndarray:
        """Return the row index of each event."""
        return np.repeat(np.arange(self.row_count), np.diff(self.offsets))

    def count_later_steps(self) -> np.ndarray:
        """Return the number of later steps in each event's row."""
        step_counts = compute_indptr(self.is_step_start)
        return np.repeat(step_counts[self.offsets[1:]], np.diff(self.offsets)) - step_counts[1:]

    def select_columns(self, names: Collection[str]) -> Self:
        """Return the record as a model that declares the per-event columns `names` reads it.

        With EVENT it has IS_TARGET too. Without EVENT, it has only the events that are targets.
        """
        record = self
        if IS_TARGET in self.columns:
            if EVENT in names:
                names = [*names, IS_TARGET]
            else:
                record = self.filter_events(self.columns[IS_TARGET])
        return replace(record, columns={name: record.columns[name] for name in names})

    def filter_events(self, keep_mask: np.ndarray) -> Self:
        """Return the events that are set in `keep_mask`, (events,), in the same tie groups."""
        groups = np.cumsum(self.is_group_start)[keep_mask]
        record = self.select_events(compute_indptr(keep_mask)[self.offsets], keep_mask)
        return replace(record, is_group_start=np.diff(groups, prepend=0) > 0)

    def select_events(self, offsets: np.ndarray, selection: np.ndarray | slice) -> Self:
        """Return the events that `selection` indexes, in the rows that `offsets` delimits."""
        columns = {name: values[selection] for name, values in self.columns.items()}
        items = self.items[selection]
        return type(self)(offsets, items, self.is_group_start[selection], self.has_baskets, columns)

    def select_rows(self, row_indices: np.ndarray) -> Self:
        _, event_indices = expand_csr_rows(self.offsets, row_indices)
        return self.select_events(compute_indptr(np.diff(self.offsets)[row_indices]), event_indices)

    def select_last_steps(self, step_count: int) -> Self:
        """Return the last `step_count` steps of each row."""
        if np.diff(self.offsets).max(initial=0) <= step_count:
            return self
        keep_mask = self.count_later_steps() < step_count
        return self.select_events(compute_indptr(keep_mask)[self.offsets], keep_mask)

    def gather_shuffled(self, row_indices: np.ndarray, rng_key: int = 0) -> "Sequences":
        """Return the selected rows with each tie group shuffled, so that each group is one step.

        With `rng_key` 0 the order depends only on the items, so equal histories give equal queries.
        """
        offsets = compute_indptr(self.offsets[row_indices + 1] - self.offsets[row_indices])
        opens_step = np.empty(offsets[-1], bool)
        # Without columns, shuffling the items directly saves the memory of a permutation.
        writes_indices = bool(self.columns)
        payload = np.empty(offsets[-1], np.int64 if writes_indices else np.int32)
        _gather_shuffled(
            self.offsets,
            self.items,
            self.is_group_start,
            row_indices.astype(np.int64),
            rng_key,
            writes_indices,
            payload,
            opens_step,
        )
        if not self.has_baskets:
            opens_step[:] = True
        items = self.items[payload].astype(np.int32, copy=False) if writes_indices else payload
        columns = {name: values[payload] for name, values in self.columns.items()}
        return Sequences(offsets, items, opens_step, columns=columns)


@kernel
def _sort_rows(
    indptr: np.ndarray,
    keys: np.ndarray,
    payload: np.ndarray,
    key_scratch: np.ndarray,
    payload_scratch: np.ndarray,
) -> None:
    """Sort each row of `keys` and `payload` by a stable merge sort, which avoids a global sort."""
    for row in range(len(indptr) - 1):
        row_start = indptr[row]
        row_stop = indptr[row + 1]
        width = 1
        while width < row_stop - row_start:
            for start in range(row_start, row_stop - width, 2 * width):
                for index in range(width):
                    payload_scratch[index] = payload[start + index]
                    key_scratch[index] = keys[start + index]
                left = 0
                right = start + width
                stop = min(start + 2 * width, row_stop)
                while left < width:
                    destination = left + right - width
                    if right < stop and keys[right] < key_scratch[left]:
                        payload[destination] = payload[right]
                        keys[destination] = keys[right]
                        right += 1
                    else:
                        payload[destination] = payload_scratch[left]
                        keys[destination] = key_scratch[left]
                        left += 1
            width *= 2


@kernel
def _gather_shuffled(
    indptr: np.ndarray,
    items: np.ndarray,
    is_group_start: np.ndarray,
    row_indices: np.ndarray,
    rng_key: int,
    writes_indices: bool,
    out: np.ndarray,
    out_is_group_start: np.ndarray,
) -> None:
    """Write the rows' items, or their event indices, by an inside-out Fisher-Yates shuffle."""
    destination = 0
    for row in row_indices:
        group_start = destination
        group_key = random_bits(rng_key, row)
        for event in range(indptr[row], indptr[row + 1]):
            if is_group_start[event]:
                group_start = destination
                group_key = random_bits(rng_key, event if rng_key else items[event])
            out_is_group_start[destination] = is_group_start[event]
            rank = destination - group_start
            swap_index = group_start + random_int_below(group_key, rank, rank + 1)
            out[destination] = out[swap_index]
            out[swap_index] = event if writes_indices else items[event]
            destination += 1
