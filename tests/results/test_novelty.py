"""Novelty, against its definition in plain Python."""

import math
from statistics import fmean

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ncf.results.novelty import compute_novelty, compute_self_information


def measure_novelty(pairs, top_lists, k):
    users, items = zip(*pairs, strict=True)
    information = compute_self_information(pa.table({"user": users, "item": items}))
    top_table = pa.table({"items": pa.array(top_lists, pa.list_(pa.int32()))})
    return compute_novelty([top_table], k, information, seed=0)


def test_novelty_counts_users_and_treats_a_cold_item_as_one_users():
    pairs = [(0, 0), (1, 0), (2, 0), (3, 0), (0, 1), (0, 1), (1, 1)]  # 0 bits, and 1 bit
    assert measure_novelty(pairs, [[0, 1, 9], [9], []], k=2).seed_values == [(0.5 + 2) / 2]
    assert measure_novelty(pairs, [[], []], k=2) is None


@given(
    pairs=st.lists(st.tuples(st.integers(0, 9), st.integers(0, 6)), min_size=1),
    top_lists=st.lists(st.lists(st.integers(0, 9), min_size=1, unique=True), min_size=1),
    k=st.integers(1, 5),
)
def test_novelty_equals_mean_self_information(pairs, top_lists, k):
    user_count = len({user for user, _ in pairs})
    item_user_counts = [len({user for user, other in pairs if other == item}) for item in range(10)]
    bits = [-math.log2(max(1, count) / user_count) for count in item_user_counts]
    expected = fmean(fmean(bits[item] for item in items[:k]) for items in top_lists)
    novelty = measure_novelty(pairs, top_lists, k)
    assert novelty.seed_values == [pytest.approx(expected)]
    assert novelty.interval.low - 1e-9 <= expected <= novelty.interval.high + 1e-9


def test_novelty_interval_covers_the_population_mean():
    pairs = [(user, item) for item in range(5) for user in range(16 >> item)]  # 0 to 4 bits
    rng = np.random.default_rng(0)
    samples = rng.integers(5, size=(100, 200, 1)).tolist()
    intervals = [measure_novelty(pairs, top_lists, k=1).interval for top_lists in samples]
    assert sum(low <= 2 <= high for low, high in intervals) >= 92
    assert max(high - low for low, high in intervals) < 0.5
