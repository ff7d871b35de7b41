"""A log's interactions as arrays, and each user's sorted items."""

import hashlib
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from ncf.core.csr import (
    compute_indptr,
    compute_pair_keys,
    extract_items,
    extract_users,
    sort_unique,
)
from ncf.core.errors import UserError
from ncf.data.item_attributes import ItemAttributes
from ncf.data.schema import EVENT, IS_TARGET, RATING, TIME
from ncf.data.sequences import Columns, Sequences
from ncf.kernels.jit import inlined

USER_COUNT_KEY = "users"  # in stored metadata
ITEM_COUNT_KEY = "items"


class Shape(NamedTuple):
    users: int
    items: int

    def to_metadata(self) -> dict[str, int]:
        return {USER_COUNT_KEY: self.users, ITEM_COUNT_KEY: self.items}


class Histories(NamedTuple):
    """User u has items[offsets[u]:offsets[u + 1]], in ascending order."""

    offsets: np.ndarray  # (users + 1,)
    items: np.ndarray  # (entries,)


class TypedEvents(NamedTuple):
    # It has the columns EVENT and IS_TARGET. A pair may have several events, so `repeats` is true.
    interactions: "Interactions"
    type_names: tuple[str, ...]  # by the value of EVENT
    target_types: tuple[int, ...]  # the values of EVENT that are targets


@dataclass(frozen=True)
class Interactions:
    """One row for each event. Users and items are indices into an `IdMap`, without gaps."""

    user: np.ndarray  # (events,)
    item: np.ndarray  # (events,)
    shape: Shape
    columns: Columns = field(default_factory=dict)  # the schema's columns that the source has
    is_ordered: bool = False  # whether there are times, and the held-out events come later
    has_baskets: bool = True  # whether a user's events with one timestamp are one step
    repeats: bool = False  # whether a pair may have several events, and a seen item is a candidate
    is_time_split: bool = False  # whether every held-out event follows every training event
    item_attributes: ItemAttributes | None = None  # as far as these events may know them
    # With event types, the rows above are only the targets, and this has the events of all types.
    typed_events: "TypedEvents | None" = None

    @property
    def time(self) -> np.ndarray | None:
        """The timestamps, (events,), or None if the source has none."""
        return self.columns.get(TIME)

    @property
    def rating(self) -> np.ndarray | None:
        """The source's ratings or quantities, (events,), or None if it has none."""
        return self.columns.get(RATING)

    def select_targets(self, type_names: Sequence[str], target_types: Sequence[int]) -> Self:
        """Return the targets, given events of all types with the columns EVENT and IS_TARGET."""
        is_target = self.columns[IS_TARGET]
        all_events = replace(self, repeats=True)
        return replace(
            self,
            user=self.user[is_target],
            item=self.item[is_target],
            columns={
                name: values[is_target]
                for name, values in self.columns.items()
                if name not in (EVENT, IS_TARGET)
            },
            typed_events=TypedEvents(all_events, tuple(type_names), tuple(target_types)),
        )

    @property
    def all_events(self) -> "Interactions":
        """The events of all types, which without event types are these."""
        return self.typed_events.interactions if self.typed_events else self

    @cached_property
    def items_by_user(self) -> Histories:
        """Each user's items, with one entry for each event, repeats included."""
        pairs = compute_pair_keys(self.user, self.item)
        pairs.sort()
        lengths = np.bincount(self.user, minlength=self.shape.users)
        return Histories(compute_indptr(lengths), extract_items(pairs))

    @cached_property
    def histories(self) -> Histories:
        """Each user's distinct items."""
        return self.drop_repeats().items_by_user if self.repeats else self.items_by_user

    def drop_repeats(self) -> "Interactions":
        """Return the distinct (user, item) pairs, without per-event columns."""
        pairs = sort_unique(compute_pair_keys(self.user, self.item))
        return Interactions(extract_users(pairs).astype(np.int32), extract_items(pairs), self.shape)

    def restrict_items(self, item_count: int) -> "Interactions":
        """Return the (user, item) pairs whose item index is below `item_count`."""
        if item_count == self.shape.items:
            return self
        keep_mask = self.item < item_count
        shape = Shape(self.shape.users, item_count)
        return Interactions(self.user[keep_mask], self.item[keep_mask], shape, repeats=self.repeats)

    @cached_property
    def sequences(self) -> Sequences:
        """Each user's events. Their only column is `time`, and only if they are ordered."""
        return self._build_sequences(())

    def get_sequences(self, column_names: Collection[str]) -> Sequences:
        """Return `sequences` with the per-event columns `column_names` added. It is cached.

        With EVENT among them, it has the events of all types, and the column IS_TARGET too.
        """
        if not column_names:
            return self.sequences
        if EVENT in column_names and self.typed_events:
            return self.all_events.get_sequences(list(dict.fromkeys([*column_names, IS_TARGET])))
        key = tuple(column_names)
        if key not in self._sequences_by_columns:
            self._require_columns(column_names)
            self._sequences_by_columns[key] = self._build_sequences(column_names)
        return self._sequences_by_columns[key]

    @cached_property
    def _sequences_by_columns(self) -> dict[tuple[str, ...], Sequences]:
        return {}

    def _require_columns(self, column_names: Collection[str]) -> None:
        for name in column_names:
            if name not in self.columns:
                raise UserError(
                    f"The model's event_columns has {name!r}, but the data has only "
                    f"{sorted(self.columns)}. Set source.columns.{name}, or use another model."
                )
        if TIME in column_names and not self.is_ordered:
            raise UserError(
                f"The model's event_columns has {TIME!r}, which a random split hides. "
                "Set split.method to latest or time, or use another model."
            )

    def _build_sequences(self, column_names: Collection[str]) -> Sequences:
        names = [*column_names]
        if self.is_ordered and self.time is not None and TIME not in names:
            names.append(TIME)
        columns = {}
        if names:
            # Unordered repeats differ only in their columns, so the sort must not reorder them.
            kind: Literal["stable"] | None = "stable" if column_names else None
            order = np.argsort(compute_pair_keys(self.user, self.item), kind=kind)
            columns = {name: self.columns[name][order] for name in names}
            del order
        return Sequences.build(*self.items_by_user, columns.get(TIME), self.has_baskets, columns)

    @cached_property
    def digest(self) -> str:
        """A hash of the (user, item) pairs, which does not depend on their order."""
        digest = hashlib.sha256(self.items_by_user.offsets.data)
        digest.update(self.items_by_user.items.data)
        if self.repeats:
            digest.update(b"repeats")
        return digest.hexdigest()

    def item_counts(self) -> np.ndarray:
        """Return the number of events of each item, (items,)."""
        return np.bincount(self.item, minlength=self.shape.items)

    def compute_log_counts(self, smoothing: float) -> np.ndarray:
        """Return log(item count + `smoothing`) as float32, (items,)."""
        unique_counts, count_indices = np.unique(self.item_counts(), return_inverse=True)
        # math.log, because the last digit of NumPy's depends on the CPU.
        logs = np.array([math.log(count + smoothing) for count in unique_counts], np.float32)
        return logs[count_indices]


@inlined
def contains_sorted(sorted_items: np.ndarray, item: int) -> bool:
    """Return whether `sorted_items` has `item`, by a branchless binary search."""
    low = 0
    size = len(sorted_items)
    while size > 1:
        half = size // 2
        low += half * (sorted_items[low + half] <= item)
        size -= half
    return bool(size > 0 and sorted_items[low] == item)


@inlined
def find_nth_unseen(seen_items: np.ndarray, n: int) -> int:
    """Return the n-th item, counted from 0, that is not in the sorted array `seen_items`."""
    low = 0
    high = len(seen_items)
    while low < high:
        middle = (low + high) // 2
        if seen_items[middle] - middle <= n:  # the number of unseen items below seen_items[middle]
            low = middle + 1
        else:
            high = middle
    return n + low
