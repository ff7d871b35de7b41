"""Count the candidates that rank before each held-out item, in Numba."""

import numpy as np

from ncf.kernels.jit import inlined, kernel
from ncf.protocol.model import Ranks


@inlined
def _rank_targets(
    target_scores: np.ndarray, other_scores: np.ndarray, out: Ranks, first_entry: int
) -> None:
    """Rank one user's targets. Of two targets with equal scores, the earlier ranks first."""
    for target, score in enumerate(target_scores):
        higher_count = 0
        tie_count = 0
        for other in range(len(other_scores)):
            higher_count += other_scores[other] > score
            tie_count += other_scores[other] == score
        for other in range(len(target_scores)):
            other_score = target_scores[other]
            higher_count += other_score > score or (other_score == score and other < target)
        out.rank[first_entry + target] = 1 + higher_count + tie_count
        out.ties[first_entry + target] = tie_count


@kernel
def rank_among_negatives(
    target_scores: np.ndarray,
    target_indptr: np.ndarray,
    negative_scores: np.ndarray,
    negative_indptr: np.ndarray,
    out: Ranks,
) -> None:
    """Rank a block of users. Each indptr is a slice, whose first value is the scores' offset."""
    target_offset = target_indptr[0]
    negative_offset = negative_indptr[0]
    for row in range(len(target_indptr) - 1):
        target_start = target_indptr[row] - target_offset
        target_stop = target_indptr[row + 1] - target_offset
        negative_start = negative_indptr[row] - negative_offset
        negative_stop = negative_indptr[row + 1] - negative_offset
        if negative_start < negative_stop:
            targets = target_scores[target_start:target_stop]
            negatives = negative_scores[negative_start:negative_stop]
            _rank_targets(targets, negatives, out, target_indptr[row])


@kernel
def rank_in_catalog(
    scores: np.ndarray,
    target_indptr: np.ndarray,
    target_items: np.ndarray,
    scratch: np.ndarray,
    out: Ranks,
) -> None:
    """Rank each query's targets in `scores`, (queries, items), and mask them there."""
    for query in range(len(scores)):
        items = target_items[target_indptr[query] : target_indptr[query + 1]]
        for target, item in enumerate(items):
            scratch[target] = scores[query, item]
            scores[query, item] = -np.inf
        _rank_targets(scratch[: len(items)], scores[query], out, target_indptr[query])
