"""Ranking metrics, computed from the rank of each held-out item. They equal trec_eval's.

Each metric takes `ranks`, (held-out items,), grouped by user, and `starts`, (users,), the index of
each user's first rank. It returns one value for each user.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from ncf.core.arrow import get_column
from ncf.protocol import result_keys

NOT_RANKED = 0  # the rank of an item whose user is excluded from a ranking
MISSED_RANK = 2**31 - 1  # the rank of an item that an external model does not list
UNLIMITED_DEPTH = 2**31 - 1
RANKINGS = (result_keys.FULL_RANK_COLUMN, result_keys.SAMPLED_RANK_COLUMN)
# Like the full ranking, with fewer held-out items and fewer candidates. A ranks table has such a
# column only where the data supports it. Their inputs are those of the full ranking's digests.
RESTRICTED_RANKINGS = (result_keys.UNSEEN_RANK_COLUMN, result_keys.COLD_RANK_COLUMN)
# The full ranking, restricted to the held-out items that the user has had, or has not.
TARGET_KINDS = (result_keys.REPEAT_RANK_COLUMN, result_keys.NEW_RANK_COLUMN)
ALL_RANKINGS = (*RANKINGS, *RESTRICTED_RANKINGS, *TARGET_KINDS)
MIN_RELIABLE_USERS = 30  # with fewer, model selection is random, and a t interval is unreliable
TOP_LIST_LENGTH = 100  # of each user's stored list


def compute_hit_rate(ranks: np.ndarray, starts: np.ndarray, k: int) -> np.ndarray:
    """Return 1 if any of a user's ranks is at most `k`, and else 0 (trec_eval's `success`)."""
    return (np.minimum.reduceat(ranks, starts) <= k).astype(float)


def compute_ndcg(ranks: np.ndarray, starts: np.ndarray, k: int) -> np.ndarray:
    """Return the sum of 1 / log2(rank + 1) over ranks up to `k`, divided by its ideal value.

    This is trec_eval's `ndcg_cut`. A user with more than `k` held-out items can still reach 1.
    """
    max_rank = int(ranks[ranks != MISSED_RANK].max(initial=1))
    k = min(k, max(max_rank, len(ranks)))
    # math.log2, because the last digit of NumPy's depends on the CPU.
    gains = np.array([0, *(1 / math.log2(rank + 1) for rank in range(1, k + 1)), 0])
    held_out_counts = np.diff(starts, append=len(ranks))
    ideal_gains = np.cumsum(gains)[np.minimum(held_out_counts, k)]
    return np.add.reduceat(gains[np.minimum(ranks, k + 1)], starts) / ideal_gains


def compute_recall(ranks: np.ndarray, starts: np.ndarray, k: int) -> np.ndarray:
    """Return the fraction of a user's ranks that are at most `k` (trec_eval's `recall`)."""
    return np.add.reduceat(ranks <= k, starts, dtype=np.int64) / np.diff(starts, append=len(ranks))


def compute_reciprocal_rank(ranks: np.ndarray, starts: np.ndarray, k: int) -> np.ndarray:
    """Return 1 / a user's best rank, or 0 if it exceeds `k` (trec_eval's `recip_rank` at `k`)."""
    best_ranks = np.minimum.reduceat(ranks, starts)
    return (best_ranks <= k) / best_ranks


METRICS: dict[str, Callable[[np.ndarray, np.ndarray, int], np.ndarray]] = {
    "hr": compute_hit_rate,
    "ndcg": compute_ndcg,
    "recall": compute_recall,
    "mrr": compute_reciprocal_rank,
}
# The metrics that validation can maximize.
METRIC_NAME_PATTERN = (
    rf"^({'|'.join(RANKINGS + RESTRICTED_RANKINGS)})\.({'|'.join(METRICS)})@[1-9]\d*$"
)


def compute_user_metric(users: np.ndarray, ranks: np.ndarray, metric: str) -> np.ndarray:
    """Return `metric`, such as "hr@10", for each ranked user. `ranks` is grouped by `users`.

    >>> compute_user_metric(np.array([0, 1, 1, 2]), np.array([3, 1, 20, 11]), "hr@10")
    array([1., 1., 0.])
    """
    name, k = metric.split("@")
    is_ranked = ranks != NOT_RANKED
    if not is_ranked.any():
        return np.empty(0)
    starts = np.flatnonzero(np.diff(users[is_ranked], prepend=-1))
    return METRICS[name](ranks[is_ranked], starts, min(int(k), MISSED_RANK - 1))


def compute_metric_by_seed(
    rank_tables: Sequence[pa.Table], ranking: str, metric: str
) -> np.ndarray:
    """Return `metric` with the shape (seeds, users), from each seed's table of ranks.

    The result has no users if the tables lack `ranking`, or if the metric's K exceeds its depth.
    """
    _, k = metric.split("@")
    first_table = rank_tables[0]
    if ranking not in first_table.column_names or int(k) > get_ranking_depth(first_table, ranking):
        return np.empty((len(rank_tables), 0))
    values = []
    for table in rank_tables:
        users = get_column(table, result_keys.USER_COLUMN)
        values.append(compute_user_metric(users, get_column(table, ranking), metric))
    return np.stack(values)


def get_ranking_depth(rank_table: pa.Table, ranking: str) -> int:
    """Return the largest K that `ranking` supports. Only an external model's is limited."""
    key = result_keys.DEPTH_KEYS.get(ranking, result_keys.DEPTH_KEYS["full"])
    return int((rank_table.schema.metadata or {}).get(key, UNLIMITED_DEPTH))


def compute_exact_mean(values: np.ndarray) -> float:
    """Return the mean from an exactly rounded sum, which is the same on every CPU."""
    return math.fsum(values.tolist()) / len(values)
