"""Novelty: the mean self-information of the recommended items, in bits."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ncf.core.arrow import compute_table_pair_keys, get_column
from ncf.core.csr import sort_unique
from ncf.data.schema import USER
from ncf.protocol.metrics import compute_exact_mean
from ncf.results.statistics import Interval, compute_bootstrap_interval, flatten_top_lists

ITEM_BIT_MASK = 2**32 - 1  # of a pair key
# Users' values are nearly all distinct, and the bootstrap's cost grows with the number of levels.
QUANTIZATION_STEPS = 100


class SelfInformation(NamedTuple):
    """-log2 of the fraction of users who had each item. An item with no users counts as one's."""

    item_bits: np.ndarray  # by item number; the last entry stands for every higher number
    max_bits: float


class Novelty(NamedTuple):
    seed_values: list[float]
    interval: Interval  # of the mean of `seed_values`


def compute_self_information(events: pa.Table) -> SelfInformation:
    """Return the self-information of each item, from the user and item columns of `events`."""
    user_count = int(np.count_nonzero(np.bincount(get_column(events, USER))))
    items = sort_unique(compute_table_pair_keys(events)) & ITEM_BIT_MASK
    item_user_counts = np.append(np.bincount(items), 0).tolist()
    # math.log2, because the last digit of NumPy's depends on the CPU.
    item_bits = [math.log2(user_count / max(1, count)) for count in item_user_counts]
    return SelfInformation(np.array(item_bits), item_bits[-1])


def compute_novelty(
    top_tables: Sequence[pa.Table], k: int, information: SelfInformation, seed: int
) -> Novelty | None:
    """Return the mean over users of their top `k` items' mean bits, for each seed's table.

    A user with an empty list is left out. Returns None if every list is empty.
    """
    seed_user_values = []
    for top_table in top_tables:
        users, items = flatten_top_lists(top_table, k)
        bits = information.item_bits.take(items, mode="clip")
        list_lengths = np.bincount(users)
        has_list = list_lengths > 0
        seed_user_values.append(np.bincount(users, bits)[has_list] / list_lengths[has_list])
    values = np.stack(seed_user_values)  # (seeds, users)
    if not values.size:
        return None
    scale = information.max_bits or 1.0
    low, high = compute_bootstrap_interval(values.mean(axis=0) / scale, seed, QUANTIZATION_STEPS)
    return Novelty(list(map(compute_exact_mean, values)), Interval(low * scale, high * scale))
