"""Confidence intervals for a metric's mean, for catalog coverage, and for paired differences."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncf.core.arrow import to_numpy
from ncf.protocol.metrics import MIN_RELIABLE_USERS, compute_exact_mean
from ncf.protocol.result_keys import TOP_ITEMS_COLUMN

CONFIDENCE_LEVEL = 0.95
RESAMPLE_COUNT = 2000
QUANTIZATION_STEPS = 1000  # values are rounded to multiples of 1 / this for resampling
COVERAGE_RESAMPLE_COUNT = 200
COMMON_ITEM_USER_COUNT = 20  # a resample almost never misses an item that this many users list
# A few seeds can agree by chance. So the variance of a side's seeds counts as at least this
# multiple of its residual variance per degree of freedom, which holds false positives to 5%.
SEED_VARIANCE_FLOOR = 2 / 3

# Verdicts, which `ncf compare --json` prints.
BETTER = "better"
WORSE = "worse"
NO_CLEAR_DIFFERENCE = "no clear difference"


class Interval(NamedTuple):
    low: float
    high: float


class Difference(NamedTuple):
    """The new mean minus the old one, and the confidence interval of that."""

    mean: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        if self.low > 0:
            return BETTER
        if self.high < 0:
            return WORSE
        return NO_CLEAR_DIFFERENCE


class MeanSquare(NamedTuple):
    value: float
    degrees_of_freedom: int


class Coverage(NamedTuple):
    seed_values: list[float]
    interval: Interval  # of the mean of `seed_values`


def compute_bootstrap_interval(
    user_values: np.ndarray, seed: int, step_count: int = QUANTIZATION_STEPS
) -> Interval:
    """Return the Bayesian bootstrap interval of the mean of (users,) values from 0 to 1.

    One extra user scores 0 for the lower bound and 1 for the upper (Gaffke's bound), so the
    interval is wide for few users, even if they all agree. For hits it is Clopper and Pearson's.
    """
    # Users with equal values share one weight, so the cost does not grow with the user count.
    quantized = np.rint(user_values * step_count).astype(np.int64)
    levels, user_counts = np.unique(quantized, return_counts=True)
    # (resamples, levels + 1), where the last column is the extra user's.
    weights = np.random.default_rng(seed).dirichlet([*user_counts, 1], RESAMPLE_COUNT)
    quantized_mean = levels @ user_counts / (step_count * len(user_values))
    rounding_error = compute_exact_mean(user_values) - quantized_mean
    lower_means = (weights[:, :-1] * levels).sum(axis=1) / step_count
    upper_means = lower_means + weights[:, -1]
    return Interval(
        _compute_percentile_interval(lower_means, rounding_error).low,
        _compute_percentile_interval(upper_means, rounding_error).high,
    )


def compute_paired_difference(
    old_values: np.ndarray, new_values: np.ndarray, comparison_count: int = 1
) -> Difference:
    """Return the difference of two (seeds, users) arrays, for MIN_RELIABLE_USERS users or more.

    The interval is a t interval, widened so that `comparison_count` of them hold at once
    (Bonferroni). Its variance is that between users plus that between each side's seeds, as in a
    crossed random-effects model, with Satterthwaite's degrees of freedom.
    """
    from scipy.special import stdtrit  # imported lazily, because `evaluate` does not need it

    user_differences = new_values.mean(axis=0) - old_values.mean(axis=0)
    user_count = len(user_differences)
    mean = compute_exact_mean(user_differences)
    variance = _compute_sample_variance(user_differences) / user_count
    mean_squares = [MeanSquare(variance, user_count - 1)]
    for values in (old_values, new_values):
        if len(values) == 1:
            continue
        between_seeds, residual = _compute_mean_squares(values)
        seed_variance = between_seeds.value - residual.value
        floor = SEED_VARIANCE_FLOOR * residual.value / between_seeds.degrees_of_freedom
        variance += max(seed_variance, floor)
        if seed_variance > 0:  # otherwise the estimate is unused, and costs no degrees of freedom
            mean_squares += [between_seeds, residual]
    if not variance:
        return Difference(mean, mean, mean)

    denominator = sum(square.value**2 / square.degrees_of_freedom for square in mean_squares)
    degrees_of_freedom = max(1, variance**2 / denominator) if denominator else user_count - 1
    quantile = 1 - (1 - CONFIDENCE_LEVEL) / (2 * comparison_count)
    margin = float(stdtrit(degrees_of_freedom, quantile)) * math.sqrt(variance)
    return Difference(mean, max(-1.0, mean - margin), min(1.0, mean + margin))


def compute_coverage(
    top_tables: Sequence[pa.Table], k: int, catalog_size: int, seed: int
) -> Coverage:
    """Return the fraction of the catalog that is in some user's top `k`, for each seed's table.

    A resample repeats some users and so covers less. The interval is therefore recentered.
    """
    user_count = len(top_tables[0])
    seed_values = []
    rare_pairs = []  # for each seed, the users and items that a resample might lose
    for top_table in top_tables:
        users, items = flatten_top_lists(top_table, k)
        item_counts = np.bincount(items)
        seed_values.append(int(np.count_nonzero(item_counts)) / catalog_size)
        is_rare = item_counts[items] < COMMON_ITEM_USER_COUNT
        rare_pairs.append((users[is_rare], items[is_rare]))
    if user_count < MIN_RELIABLE_USERS:
        return Coverage(seed_values, Interval(0.0, 1.0))

    rng = np.random.default_rng(seed)
    covered_counts = np.zeros(COVERAGE_RESAMPLE_COUNT, np.int64)  # of rare items, over all seeds
    for resample in range(COVERAGE_RESAMPLE_COUNT):
        drawn_users = rng.integers(user_count, size=user_count)
        is_drawn = np.bincount(drawn_users, minlength=user_count) > 0
        for users, items in rare_pairs:
            covered_counts[resample] += np.count_nonzero(np.bincount(items[is_drawn[users]]))
    mean_covered_count = covered_counts.sum() / COVERAGE_RESAMPLE_COUNT
    deviations = (covered_counts - mean_covered_count) / (len(top_tables) * catalog_size)
    mean = sum(seed_values) / len(seed_values)
    return Coverage(seed_values, _compute_percentile_interval(deviations, mean))


def flatten_top_lists(top_table: pa.Table, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the row index and the item of each of the first `k` entries of each top list."""
    top_lists = pc.list_slice(top_table[TOP_ITEMS_COLUMN], 0, k)
    row_indices = np.repeat(np.arange(len(top_table)), to_numpy(pc.list_value_length(top_lists)))
    return row_indices, to_numpy(pc.list_flatten(top_lists))


def _compute_percentile_interval(samples: np.ndarray, offset: float) -> Interval:
    """Return the central CONFIDENCE_LEVEL of `samples`, plus `offset` and clipped to [0, 1]."""
    quantiles = [(1 - CONFIDENCE_LEVEL) / 2, (1 + CONFIDENCE_LEVEL) / 2]
    low, high = offset + np.quantile(samples, quantiles)
    return Interval(max(0.0, float(low)), min(1.0, float(high)))


def _compute_mean_squares(values: np.ndarray) -> tuple[MeanSquare, MeanSquare]:
    """Return the between-seed and the residual mean square of (seeds, users) values.

    Both are scaled to the variance of the mean. The residual is the part of the first that the
    variance between users already includes.
    """
    seed_count, user_count = values.shape
    seed_means = np.array([compute_exact_mean(seed_values) for seed_values in values])
    residuals = values - values.mean(axis=0)
    residual = sum(map(_compute_sample_variance, residuals)) / (seed_count - 1) / user_count
    return (
        MeanSquare(_compute_sample_variance(seed_means) / seed_count, seed_count - 1),
        MeanSquare(residual / seed_count, (seed_count - 1) * (user_count - 1)),
    )


def _compute_sample_variance(values: np.ndarray) -> float:
    squared_deviations = (values - compute_exact_mean(values)) ** 2
    return compute_exact_mean(squared_deviations) * len(values) / (len(values) - 1)
