"""Select lists from scores, under filters, caps on a column's values and slots for cold items."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from ncf.protocol.model import TopItems
from ncf.protocol.top_k import NO_ITEM, select_top_k
from ncf.serving.column_index import ColumnIndex

CANDIDATES_PER_SLOT = 4  # in each pass over the catalog


class ValueCap(NamedTuple):
    column: ColumnIndex
    max_count: int  # of a list's items that share a value of `column`


class ListRules(NamedTuple):
    """An `ItemFilter`, resolved against a catalog."""

    k: int
    excluded_indices: np.ndarray
    score_ceilings: np.ndarray | None  # (items,): -inf for an item that no list may hold, else inf
    caps: tuple[ValueCap, ...]
    min_cold: int
    cold_items: np.ndarray  # the ascending indices of the items with no training rows
    warnings: list[str]

    @property
    def is_plain_top_k(self) -> bool:
        return not (self.caps or self.min_cold)

    def list_excluded_items(self) -> np.ndarray:
        """Return the indices of all items that no list may hold. An index may occur twice."""
        if self.score_ceilings is None:
            return self.excluded_indices
        return np.append(self.excluded_indices, np.flatnonzero(self.score_ceilings < 0))

    def select_lists(self, scores: np.ndarray) -> TopItems:
        """Return each row's list in descending order of score. `scores` is overwritten."""
        if self.score_ceilings is not None:
            np.minimum(scores, self.score_ceilings, out=scores)
        if len(self.excluded_indices):
            scores[:, self.excluded_indices] = -np.inf
        if self.is_plain_top_k:
            return select_top_k(scores, self.k)
        top_items = np.full((len(scores), self.k), NO_ITEM, np.int32)
        top_scores = np.full((len(scores), self.k), -np.inf, np.float32)
        for row, row_scores in enumerate(scores):
            selector = _GreedySelector(row_scores, self.caps)
            selector.fill_slots(self.min_cold, self.cold_items)
            selector.fill_slots(self.k)
            entries = sorted(selector.entries, key=lambda entry: (-entry[1], entry[0]))
            top_items[row, : len(entries)] = [item for item, _ in entries]
            top_scores[row, : len(entries)] = [score for _, score in entries]
        return TopItems(top_items, top_scores)


def build_score_ceilings(is_allowed: np.ndarray) -> np.ndarray:
    """Return a mask as `ListRules.score_ceilings`, which applies faster than a boolean index."""
    ceilings = np.where(is_allowed, np.float32(np.inf), np.float32(-np.inf))
    ceilings.flags.writeable = False
    return ceilings


class _GreedySelector:
    """Takes one user's best items in turn, and masks those that a full cap rules out."""

    def __init__(self, scores: np.ndarray, caps: tuple[ValueCap, ...]) -> None:
        self.entries: list[tuple[int, float]] = []  # (item, score)
        self._scores = scores
        self._caps = [(cap, Counter[int]()) for cap in caps]

    def fill_slots(self, length: int, candidates: np.ndarray | None = None) -> None:
        """Extend the list to `length` from `candidates`, by default all items, while any remain."""
        while len(self.entries) < length:
            scores = self._scores if candidates is None else self._scores[candidates]
            batch_size = CANDIDATES_PER_SLOT * (length - len(self.entries))
            items = select_top_k(scores[None], batch_size).items[0]
            items = items[items != NO_ITEM]
            for item in (items if candidates is None else candidates[items]).tolist():
                if len(self.entries) < length and self._scores[item] > -np.inf:
                    self._add_item(item)
            if len(items) < batch_size:
                return

    def _add_item(self, item: int) -> None:
        self.entries.append((item, float(self._scores[item])))
        self._scores[item] = -np.inf
        for cap, counts in self._caps:
            for code in cap.column.get_codes(item):
                counts[code] += 1
                if counts[code] == cap.max_count:
                    self._scores[cap.column.get_items(code)] = -np.inf
