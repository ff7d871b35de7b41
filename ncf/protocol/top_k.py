"""Validate and mask a block of scores, (users, items), and select each user's top items."""

from collections.abc import Callable

import numpy as np

from ncf.core.csr import expand_csr_rows
from ncf.core.errors import UserError
from ncf.data.histories import Histories
from ncf.kernels.jit import inlined, kernel
from ncf.kernels.simd import WIDE_LANES, count_greater, load_wide, splat_wide
from ncf.protocol.model import QueryItems, TopItems

NO_ITEM = -1  # pads a list for which too few items remain
SCORES_PER_BLOCK = 1 << 19
MIN_USERS_PER_BLOCK = 72
USER_COUNT_MULTIPLE = 6
NON_FINITE_MESSAGE = (
    "The model returned a score that is NaN or infinite; ranking needs finite scores. "
    "If it is trained by gradient descent, lower its learning_rate."
)


def count_users_per_block(item_count: int) -> int:
    user_count = SCORES_PER_BLOCK // item_count
    return max(MIN_USERS_PER_BLOCK, user_count - user_count % USER_COUNT_MULTIPLE)


def score_pairs_in_blocks(
    score_users: Callable[[np.ndarray], np.ndarray],
    users: np.ndarray,
    items: np.ndarray,
    item_count: int,
) -> np.ndarray:
    """Return the score of items[n] for users[n], from a function that returns (users, items)."""
    unique_users, rows = np.unique(users, return_inverse=True)
    scores = np.empty(len(users), np.float32)
    block_size = count_users_per_block(item_count)
    for start in range(0, len(unique_users), block_size):
        block_scores = score_users(unique_users[start : start + block_size])
        in_block = (rows >= start) & (rows < start + block_size)
        scores[in_block] = block_scores[rows[in_block] - start, items[in_block]]
    return scores


def validate_scores(scores: np.ndarray) -> np.ndarray:
    """Return `scores` as a writable, contiguous float32 array. Raise UserError unless finite."""
    scores = np.require(scores, np.float32, ["C_CONTIGUOUS", "WRITEABLE"])
    if _count_non_finite(scores.reshape(-1)):
        raise UserError(NON_FINITE_MESSAGE)
    return scores


def mask_seen_items(scores: np.ndarray, users: np.ndarray, seen: Histories) -> None:
    """Set the scores of each user's seen items to -inf. A negative user index masks nothing."""
    _mask_rows(scores, users, seen.offsets, seen.items)


def list_seen_items(seen: Histories, users: np.ndarray) -> QueryItems:
    """Return the pairs that `mask_seen_items` masks."""
    rows, entries = expand_csr_rows(seen.offsets, users)
    return QueryItems(rows, seen.items[entries])


def select_top_k(scores: np.ndarray, k: int) -> TopItems:
    """Return each row's `k` best columns and their scores. Ties go to the lower index."""
    shape = (len(scores), min(k, scores.shape[1]))
    top_items = np.full(shape, NO_ITEM, np.int32)
    top_scores = np.full(shape, -np.inf, np.float32)
    _fill_top_k(scores, top_items, top_scores)
    return TopItems(top_items, top_scores)


@kernel
def _count_non_finite(scores: np.ndarray) -> int:
    count = 0
    for index in range(len(scores)):
        count += not abs(scores[index]) < np.float32(np.inf)
    return count


@kernel
def _mask_rows(
    scores: np.ndarray, users: np.ndarray, indptr: np.ndarray, items: np.ndarray
) -> None:
    for row, user in enumerate(users):
        if user >= 0:
            for item in items[indptr[user] : indptr[user + 1]]:
                scores[row, item] = -np.inf


@kernel
def _fill_top_k(scores: np.ndarray, out_items: np.ndarray, out_scores: np.ndarray) -> None:
    """Keep each row's top list sorted, and skip each SIMD vector that cannot enter it."""
    item_count = scores.shape[1]
    for row in range(len(scores)):
        row_scores = scores[row]
        top_items = out_items[row]
        top_scores = out_scores[row]
        for start in range(0, item_count, WIDE_LANES):
            is_full_vector = start + WIDE_LANES <= item_count
            if is_full_vector and not count_greater(
                load_wide(row_scores, start), splat_wide(top_scores[-1])
            ):
                continue
            for item in range(start, min(start + WIDE_LANES, item_count)):
                if row_scores[item] > top_scores[-1]:
                    _insert_sorted(top_items, top_scores, item, row_scores[item])


@inlined
def _insert_sorted(items: np.ndarray, scores: np.ndarray, item: int, score: float) -> None:
    """Insert into a list in descending order of score, and drop its last entry."""
    index = len(scores) - 1
    while index > 0 and scores[index - 1] < score:
        scores[index] = scores[index - 1]
        items[index] = items[index - 1]
        index -= 1
    scores[index] = score
    items[index] = item
