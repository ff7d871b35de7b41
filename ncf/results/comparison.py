"""Paired comparisons between an old and a new result of each model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ncf.protocol.metrics import MIN_RELIABLE_USERS, compute_exact_mean, compute_metric_by_seed
from ncf.protocol.result_keys import (
    FULL_ALONE_DIGEST,
    FULL_DIGEST,
    FULL_RANK_COLUMN,
    SAMPLED_DIGEST,
)
from ncf.results.metric_types import MetricName, SeedRanks
from ncf.results.segmentation import ALL, SegmentMasks, select_segment
from ncf.results.statistics import Difference, compute_paired_difference

# The reasons for skipping a paired test.
NOT_COMPARABLE = "not comparable"
TOO_FEW_USERS = "too few users"


class ResultPair(NamedTuple):
    old: SeedRanks
    new: SeedRanks


class SegmentedPair(NamedTuple):
    name: str  # becomes Comparison.model
    pair: ResultPair
    metric_names: Sequence[MetricName]
    masks: SegmentMasks  # of the new side's rows


@dataclass(frozen=True)
class Comparison:
    model: str
    metric_name: MetricName
    old_mean: float
    new_mean: float
    user_counts: tuple[int, int]  # evaluated in the old result and in the new
    difference: Difference | None
    skip_reason: str | None  # why `difference` is None
    is_unchanged: bool
    segment: str | None = None  # its label, if the comparison is by segment

    @property
    def verdict(self) -> str:
        return self.difference.verdict if self.difference else str(self.skip_reason)


class _PairedValues(NamedTuple):
    """One model's values of one metric, each of shape (seeds, users)."""

    model: str
    metric_name: MetricName
    old: np.ndarray
    new: np.ndarray
    skip_reason: str | None
    segment: str | None

    @property
    def is_unchanged(self) -> bool:
        return not self.skip_reason and np.array_equal(self.old, self.new)


def compare_results(
    pairs: Mapping[str, ResultPair], metric_names: Sequence[MetricName]
) -> list[Comparison]:
    """Return a comparison for each model in `pairs` and each metric that both sides support.

    The intervals are corrected for the number of comparisons.
    """
    return _test_together(
        [
            values
            for model, pair in pairs.items()
            for values in _pair_values(model, pair, metric_names)
        ]
    )


def compare_segments(segmented_pairs: Iterable[SegmentedPair]) -> list[Comparison]:
    """Return a comparison for each pair, segment and metric.

    All intervals hold together, so more segments raise no more false positives. A pair with
    different held-out items cannot share masks, so it is compared only as a whole, as ALL.
    """
    all_values = []
    for name, pair, metric_names, masks in segmented_pairs:
        if not _has_same_candidates(pair, FULL_RANK_COLUMN):
            all_values += _pair_values(name, pair, metric_names, ALL)
            continue
        for label, mask in masks.items():
            segment_pair = ResultPair(
                select_segment(pair.old, mask), select_segment(pair.new, mask)
            )
            all_values += _pair_values(name, segment_pair, metric_names, label)
    return _test_together(all_values)


def get_candidates_digest(ranks: pa.Table, ranking: str) -> bytes:
    """Return a digest that is equal for results on the same held-out items and candidates."""
    return ranks.schema.metadata[_select_digest_key([ranks], ranking)]


def _pair_values(
    model: str, pair: ResultPair, metric_names: Sequence[MetricName], segment: str | None = None
) -> list[_PairedValues]:
    """Return the values of each metric that both sides of `pair` support."""
    all_values = []
    for name in metric_names:
        old_values = compute_metric_by_seed(pair.old, name.ranking, name.metric)
        new_values = compute_metric_by_seed(pair.new, name.ranking, name.metric)
        if old_values.size and new_values.size:
            skip_reason = _find_skip_reason(pair, name.ranking, old_values.shape[1])
            all_values.append(
                _PairedValues(model, name, old_values, new_values, skip_reason, segment)
            )
    return all_values


def _test_together(all_values: Sequence[_PairedValues]) -> list[Comparison]:
    # An unchanged model cannot produce a false positive, so it widens no interval.
    test_count = sum(not (values.is_unchanged or values.skip_reason) for values in all_values)
    return [_build_comparison(values, max(1, test_count)) for values in all_values]


def _build_comparison(values: _PairedValues, test_count: int) -> Comparison:
    difference = None
    if not values.skip_reason:
        difference = compute_paired_difference(values.old, values.new, test_count)
    return Comparison(
        model=values.model,
        metric_name=values.metric_name,
        old_mean=compute_exact_mean(values.old.ravel()),
        new_mean=compute_exact_mean(values.new.ravel()),
        user_counts=(values.old.shape[1], values.new.shape[1]),
        difference=difference,
        skip_reason=values.skip_reason,
        is_unchanged=values.is_unchanged,
        segment=values.segment,
    )


def _find_skip_reason(pair: ResultPair, ranking: str, user_count: int) -> str | None:
    """Return why `pair` allows no paired test, or None if it does."""
    if not _has_same_candidates(pair, ranking):
        return NOT_COMPARABLE
    if user_count < MIN_RELIABLE_USERS:
        return TOO_FEW_USERS
    return None


def _has_same_candidates(pair: ResultPair, ranking: str) -> bool:
    tables = [*pair.old, *pair.new]
    digest_key = _select_digest_key(tables, ranking)
    return len({ranks.schema.metadata[digest_key] for ranks in tables}) == 1


def _select_digest_key(tables: Sequence[pa.Table], ranking: str) -> bytes:
    """Return the metadata key of the digest for `ranking` that all `tables` have."""
    if ranking == "sampled":
        return SAMPLED_DIGEST
    if all(FULL_ALONE_DIGEST in ranks.schema.metadata for ranks in tables):
        return FULL_ALONE_DIGEST
    return FULL_DIGEST  # the only one that 0.1.0 stored, which also covers the negatives
