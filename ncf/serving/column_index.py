"""Index the values of one column of the catalog, to filter and to cap lists by."""

import re
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncf.core.arrow import to_numpy
from ncf.core.csr import (
    compute_indptr,
    compute_pair_keys,
    extract_items,
    extract_users,
    sort_unique,
)
from ncf.data.tokenization import TAG_SEPARATOR, parse_numbers
from ncf.serving.values import normalize_text, parse_number_or_date

# Compared as text, because 007 is a code, and a float cannot hold every integer.
INTEGER = re.compile(r"-?[0-9]+")
MAX_DESCRIBED_VALUES = 50


class ColumnIndex:
    """Gives each distinct value a code. An item has one code for each tag, and none for null."""

    def __init__(self, cells: pa.ChunkedArray) -> None:
        self._item_count = len(cells)
        tag_lists = pc.split_pattern(cells.combine_chunks().cast(pa.string()), TAG_SEPARATOR)
        tags = pc.dictionary_encode(pc.list_flatten(tag_lists))
        self._code_by_text: dict[str, int] = {}
        tag_codes = np.array(
            [
                self._code_by_text.setdefault(normalize_text(tag), len(self._code_by_text))
                for tag in tags.dictionary.to_pylist()
            ],
            np.int32,
        )
        first_tags = np.unique(tag_codes, return_index=True)[1]
        self._tags = tags.dictionary
        self._first_tags = first_tags  # (values,): the index in `_tags` of each code's spelling
        self._numbers = parse_numbers(tags.dictionary)[first_tags]  # (values,), NaN for text

        entry_items = to_numpy(pc.list_parent_indices(tag_lists))
        pairs = sort_unique(compute_pair_keys(entry_items, tag_codes[to_numpy(tags.indices)]))
        self._entry_items = extract_users(pairs).astype(np.int32)
        self._entry_codes = extract_items(pairs)
        self._item_indptr = compute_indptr(np.bincount(self._entry_items, minlength=len(cells)))
        self._value_counts = np.bincount(self._entry_codes, minlength=len(first_tags))
        self._value_indptr = compute_indptr(self._value_counts)
        self._items_by_value = self._entry_items[np.argsort(self._entry_codes, kind="stable")]

    @cached_property
    def has_numbers(self) -> bool:
        return not np.isnan(self._numbers).all()

    def find_code(self, text: str) -> int | None:
        """Return the code of a value, or None if no item has it. A date equals its seconds."""
        text = normalize_text(text)
        code = self._code_by_text.get(text)
        if code is not None or INTEGER.fullmatch(text):
            return code
        number = parse_number_or_date(text)
        matches = [] if number is None else np.flatnonzero(self._numbers == number)
        return int(matches[0]) if len(matches) else None

    def get_codes(self, item: int) -> list[int]:
        return self._entry_codes[self._item_indptr[item] : self._item_indptr[item + 1]].tolist()

    def get_items(self, code: int) -> np.ndarray:
        return self._items_by_value[self._value_indptr[code] : self._value_indptr[code + 1]]

    def mark_items_with_codes(self, codes: np.ndarray) -> np.ndarray:
        """Return whether each item has any of `codes`, (items,)."""
        is_selected = np.zeros(len(self._numbers), bool)
        is_selected[codes] = True
        is_match = np.zeros(self._item_count, bool)
        is_match[self._entry_items[is_selected[self._entry_codes]]] = True
        return is_match

    def mark_items_in_range(self, low: float, high: float) -> np.ndarray:
        """Return whether each item has a number from `low` to `high` inclusive, (items,)."""
        is_in_range = (low <= self._numbers) & (self._numbers <= high)
        return self.mark_items_with_codes(np.flatnonzero(is_in_range))

    @cached_property
    def frequent_values(self) -> list[str]:
        """The values that the most items have, in descending order of frequency."""
        codes = np.argsort(-self._value_counts, kind="stable")[:MAX_DESCRIBED_VALUES]
        return [self._tags[index].as_py() for index in self._first_tags[codes].tolist()]

    def describe(self) -> dict[str, object]:
        is_numeric = self.has_numbers and not np.isnan(self._numbers).any()
        return {
            "is_numeric": is_numeric,
            "min": float(self._numbers.min()) if is_numeric else None,
            "max": float(self._numbers.max()) if is_numeric else None,
            "values": self.frequent_values,
        }
