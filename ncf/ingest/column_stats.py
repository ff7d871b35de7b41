"""Statistics of the columns of a table sample, and of the dependencies between them."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncf.core.arrow import build_string_array, to_numpy
from ncf.core.csr import compute_pair_keys, sort_unique
from ncf.core.errors import UserError
from ncf.data.dates import SECONDS_PER_DAY
from ncf.ingest.raw_column import RawColumn, match_regex, read_numbers
from ncf.ingest.settings import SourceSettings
from ncf.ingest.timestamps import read_times
from ncf.ingest.validation import MARKER_PATTERN, NUMERIC_MARKER_PATTERN

MISSING_CODE = -1  # the code of an empty cell, or of a marker such as NULL
MIN_SUPPORT = 5  # with fewer row pairs, a dependency may be chance
MIN_AGREEMENT = 0.98  # the fraction of row pairs that must satisfy a dependency


@dataclass(frozen=True, eq=False)
class ColumnStats:
    """Lazily computed statistics of one column. Row indices refer to the sample in `values`."""

    values: pa.ChunkedArray

    @cached_property
    def raw_column(self) -> RawColumn:
        return RawColumn(self.values, "", "", str)

    @cached_property
    def codes(self) -> np.ndarray:
        """(rows,) dictionary codes in order of first appearance, or MISSING_CODE."""
        try:
            strings = self.raw_column.to_strings()
        except UserError:  # binary ids and nested values have no cast to text
            strings = pa.chunked_array([build_string_array(map(str, self.values.to_pylist()))])
        encoded = pc.dictionary_encode(strings.combine_chunks())
        unique_values = encoded.dictionary
        is_marker = match_regex(unique_values, MARKER_PATTERN)
        is_numeric_marker = match_regex(unique_values, f"^{NUMERIC_MARKER_PATTERN}$")
        is_missing = (is_marker & ~is_numeric_marker) | match_regex(unique_values, "^$")
        codes = to_numpy(encoded.indices)
        return np.where(is_missing[codes], MISSING_CODE, codes)

    @cached_property
    def is_present(self) -> np.ndarray:
        return self.codes != MISSING_CODE

    @cached_property
    def value_counts(self) -> np.ndarray:
        """(codes,) number of rows with each code."""
        return np.bincount(self.codes[self.is_present], minlength=1)

    @cached_property
    def distinct_count(self) -> int:
        return int(np.count_nonzero(self.value_counts))

    @cached_property
    def successive_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Row indices (earlier, later) that pair each row with the next row of the same value."""
        order = np.flatnonzero(self.is_present)
        order = order[np.argsort(self.codes[order], kind="stable")]
        is_same = np.diff(self.codes[order]) == 0
        return order[:-1][is_same], order[1:][is_same]

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """(rows,) values as floats, or None unless every value is a number."""
        with suppress(UserError):
            numbers = read_numbers(self.raw_column, None)
            if np.isfinite(numbers).all():
                return numbers
        return None

    @cached_property
    def seconds(self) -> np.ndarray:
        """(rows,) values as times. If they do not parse, distinct values count as days apart."""
        try:
            return read_times(self.raw_column, SourceSettings()).seconds
        except UserError:
            return self.codes * 2.0 * SECONDS_PER_DAY


def compute_fraction(mask: np.ndarray) -> float:
    """Return the fraction of true entries, or 0 for an empty mask."""
    return np.count_nonzero(mask) / max(1, len(mask))


def count_pairs(first: ColumnStats, second: ColumnStats) -> int:
    """Return the number of distinct (first, second) pairs among rows that have both values."""
    has_both = first.is_present & second.is_present
    return len(sort_unique(compute_pair_keys(first.codes[has_both], second.codes[has_both])))


def is_determined_by(dependent: ColumnStats, key: ColumnStats) -> bool:
    """Return whether rows with the same `key` have the same `dependent`, with few exceptions."""
    earlier_rows, later_rows = key.successive_rows
    has_both = dependent.is_present[earlier_rows] & dependent.is_present[later_rows]
    is_equal = (dependent.codes[earlier_rows] == dependent.codes[later_rows])[has_both]
    return len(is_equal) >= MIN_SUPPORT and compute_fraction(is_equal) >= MIN_AGREEMENT


def compute_repeat_rate(column: ColumnStats, order: np.ndarray | slice = slice(None)) -> float:
    """Return the fraction of rows that repeat the previous row's value, with rows in `order`."""
    codes = column.codes[order]
    return compute_fraction(np.diff(codes[codes != MISSING_CODE]) == 0)


def is_short_lived(column: ColumnStats, time: ColumnStats) -> bool:
    """Return whether the rows of each value are close in time, as those of an order are."""
    earlier_rows, later_rows = column.successive_rows
    if len(earlier_rows) < MIN_SUPPORT:
        return False
    first_time = np.full(len(column.value_counts), np.inf)
    np.minimum.at(first_time, column.codes[earlier_rows], time.seconds[earlier_rows])
    elapsed = np.abs(time.seconds[later_rows] - first_time[column.codes[later_rows]])
    max_elapsed = min(SECONDS_PER_DAY, 0.05 * np.ptp(time.seconds))
    return compute_fraction(elapsed <= max_elapsed) >= 0.8


def is_nested_in(child: ColumnStats, parent: ColumnStats) -> bool:
    """Return whether runs of equal `child` values subdivide the rows of each `parent` value."""
    is_run = (np.diff(child.codes) == 0) & child.is_present[1:]
    if np.count_nonzero(is_run) < max(MIN_SUPPORT, len(is_run) / 3):
        return False
    if compute_fraction(np.diff(parent.codes)[is_run] == 0) < 0.9:
        return False
    has_both = child.is_present & parent.is_present
    keys = compute_pair_keys(parent.codes[has_both], child.codes[has_both])
    run_count = 1 + np.count_nonzero(np.diff(keys))
    return count_pairs(parent, child) >= 0.9 * int(run_count)


def compute_steps(column: ColumnStats, group: ColumnStats) -> np.ndarray:
    """Return the differences of `column` between successive rows of each `group` value.

    The result is empty if `column` is not numeric.
    """
    if column.numbers is None:
        return np.empty(0)
    earlier_rows, later_rows = group.successive_rows
    return column.numbers[later_rows] - column.numbers[earlier_rows]


def is_counter(column: ColumnStats, group: ColumnStats) -> bool:
    """Return whether `column` counts the rows of each `group` value from 0 or 1."""
    steps = compute_steps(column, group)
    if column.numbers is None or len(steps) < MIN_SUPPORT:
        return False
    first_rows = np.setdiff1d(*group.successive_rows)
    starts_at_origin = compute_fraction(np.isin(column.numbers[first_rows], (0, 1))) >= 0.9
    return starts_at_origin and compute_fraction(steps == 1) >= 0.9


def is_sequence(column: ColumnStats, group: ColumnStats) -> bool:
    """Return whether `column` orders the rows of each `group` value, as an order number does."""
    steps = compute_steps(column, group)
    changes = steps[steps != 0]
    if len(changes) < 2 * MIN_SUPPORT or (changes % 1).any():
        return False
    if compute_fraction(changes > 0) >= MIN_AGREEMENT:
        return True
    # Ratings and counts are often sorted in descending order too, so that needs more evidence.
    return compute_fraction(changes < 0) >= MIN_AGREEMENT and is_determined_by(group, column)
