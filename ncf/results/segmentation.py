"""A division of the held-out items into segments, and the rules that form them from values."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ncf.core.arrow import filter_rows
from ncf.core.csr import sort_unique
from ncf.results.metric_types import SeedRanks

USER_ACTIVITY = "user_activity"
ITEM_POPULARITY = "item_popularity"
BUILT_IN_SEGMENTS = {
    USER_ACTIVITY: "the user's events before the held-out period",
    ITEM_POPULARITY: "the item's events before the held-out period",
}

# Labels that stand for no single value.
ALL = "(all)"
OTHER = "(other)"
MISSING = "(missing)"

RANGE_QUANTILES = [0.2, 0.4, 0.6, 0.8]
MAX_NAMED_VALUES = 20
# Labels go into git, so a value that fewer users share is never named.
MIN_USERS_TO_NAME = 5
BOUND_DIGIT_COUNTS = (2, 3, 4)  # significant digits: a bound is rounded, to be no one's own value

# By label, a (held-out items,) mask of the rows of a ranks table. Masks may overlap.
SegmentMasks = dict[str, np.ndarray]


class Segmentation(NamedTuple):
    name: str  # as in evaluate.segments
    description: str  # what the labels are values of
    masks: SegmentMasks


def select_segment(seed_ranks: SeedRanks, mask: np.ndarray) -> list[pa.Table]:
    """Return each seed's ranks of the held-out items in one segment."""
    return [filter_rows(ranks, mask) for ranks in seed_ranks]


def group_counts(counts: np.ndarray, balanced_counts: np.ndarray) -> SegmentMasks:
    """Return up to five ranges of each row's count, and a segment of its own for a count of 0.

    The ranges hold about equally many of `balanced_counts`, which has every value of `counts`.
    """
    masks = {"0": counts == 0}
    positive_counts = balanced_counts[balanced_counts > 0]
    if len(positive_counts):
        starts = np.quantile(positive_counts, [0, *RANGE_QUANTILES], method="higher").tolist()
        for start, end in pairwise([*sorted(set(starts)), None]):
            if end is None:
                masks[f"{start:,}+"] = counts >= start
            else:
                label = f"{start:,} to {end - 1:,}" if end - 1 > start else f"{start:,}"
                masks[label] = (counts >= start) & (counts < end)
    return _drop_empty_segments(masks)


def group_numbers(
    row_indices: np.ndarray, numbers: np.ndarray, other_rows: Sequence[int], row_count: int
) -> SegmentMasks:
    """Return up to five ranges of similar size, in which `numbers[i]` is of row `row_indices[i]`.

    A row may have several numbers, or none. `other_rows` have a value that is not a number.
    """
    quantiles = set(np.quantile(numbers, RANGE_QUANTILES, method="higher").tolist())
    for digit_count in BOUND_DIGIT_COUNTS:
        bounds = sorted({float(f"{quantile:.{digit_count}g}") + 0.0 for quantile in quantiles})
        if len(bounds) == len(quantiles):
            break
    texts = [f"{bound:,.15g}" for bound in bounds]
    labels = [
        f"under {texts[0]}",
        *(f"{start} to under {end}" for start, end in pairwise(texts)),
        f"{texts[-1]} or more",
    ]
    range_indices = np.searchsorted(bounds, numbers, side="right")
    rows_by_label = {
        label: row_indices[range_indices == index] for index, label in enumerate(labels)
    }
    return _build_masks(rows_by_label | {OTHER: np.array(other_rows, np.int64)}, row_count)


def group_values(
    rows_by_value: Mapping[str, Sequence[int]], users: np.ndarray, keeps_order: bool = False
) -> SegmentMasks:
    """Return a segment for each value that the most users have, and OTHER for the remaining ones.

    `users` has the user of each row. Segments are by descending user count, unless `keeps_order`.
    """
    user_counts = {
        value: len(sort_unique(users[rows]))
        for value, rows in rows_by_value.items()
        if len(rows) >= MIN_USERS_TO_NAME and value not in (ALL, OTHER, MISSING)
    }
    shared_values = [value for value, count in user_counts.items() if count >= MIN_USERS_TO_NAME]
    named_values = sorted(shared_values, key=lambda value: (-user_counts[value], value))
    named_values = named_values[:MAX_NAMED_VALUES]
    if keeps_order:
        named_values = [value for value in shared_values if value in named_values]
    rows_by_label = {value: np.array(rows_by_value[value]) for value in named_values}
    other_rows = [
        row for value, rows in rows_by_value.items() if value not in rows_by_label for row in rows
    ]
    return _build_masks(rows_by_label | {OTHER: np.array(other_rows, np.int64)}, len(users))


def _build_masks(rows_by_label: Mapping[str, np.ndarray], row_count: int) -> SegmentMasks:
    """Return the mask of each label that has rows, and MISSING for the rows that have no label."""
    masks = {
        label: np.bincount(rows, minlength=row_count) > 0 for label, rows in rows_by_label.items()
    }
    masks[MISSING] = ~np.any(list(masks.values()), axis=0)
    return _drop_empty_segments(masks)


def _drop_empty_segments(masks: SegmentMasks) -> SegmentMasks:
    return {label: mask for label, mask in masks.items() if mask.any()}
