"""Pair keys of the evaluation candidates. A key is the int64 `user << 32 | item`."""

import numpy as np

from ncf.core.csr import compute_pair_keys
from ncf.data.dataset import Candidates


def compute_negative_keys(candidates: Candidates) -> np.ndarray:
    """Return the pair key of each sampled negative."""
    users = np.repeat(candidates.users, np.diff(candidates.negative_indptr))
    return compute_pair_keys(users, candidates.negatives)


def compute_candidate_keys(candidates: Candidates) -> np.ndarray:
    """Return the pair keys of the held-out items and the negatives.

    They are sorted, so that an item's position does not reveal whether it is held out.
    """
    held_out_keys = compute_pair_keys(candidates.expand_held_out_users(), candidates.held_out)
    pair_keys = np.append(held_out_keys, compute_negative_keys(candidates))
    pair_keys.sort()
    return pair_keys
