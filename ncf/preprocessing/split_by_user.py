"""Assign each user's latest, random or given rows to a split, with `split_assignment`'s codes."""

import numpy as np
import pyarrow as pa

from ncf.core.arrow import get_column
from ncf.core.csr import compute_pair_keys
from ncf.core.errors import UserError
from ncf.data.event_types import mark_target_rows
from ncf.data.metadata_keys import SplitKey
from ncf.data.schema import GIVEN_TEST_COLUMN, GIVEN_VALIDATION_COLUMN, TIME, USER
from ncf.preprocessing.split_assignment import (
    TEST,
    TRAIN,
    VALIDATION,
    find_latest_rows,
    mark_from_first_time,
)
from ncf.preprocessing.split_settings import SplitSettings, TieRule


def assign_by_user(
    interactions: pa.Table, assignment: np.ndarray, settings: SplitSettings, ties: TieRule
) -> dict[str, object]:
    """Hold out each user's latest, random or given targets, and return the split's metadata."""
    sort_keys = _compute_sort_keys(interactions, settings, ties)
    metadata: dict[str, object] = {}
    is_given = settings.method == "given"
    if is_given:
        assignment[_get_given_test_mask(interactions)] = TEST
    else:
        tied_user_count = _hold_out_latest(interactions, sort_keys, assignment, TEST, ties)
        metadata[SplitKey.TIED_USER_COUNT] = tied_user_count
    assignment[_mark_later_non_targets(interactions, assignment == TEST)] = TEST

    if settings.validation:
        if is_given and GIVEN_VALIDATION_COLUMN in interactions.column_names:
            is_validation = get_column(interactions, GIVEN_VALIDATION_COLUMN)
            assignment[is_validation & (assignment == TRAIN)] = VALIDATION
        else:
            _hold_out_latest(interactions, sort_keys, assignment, VALIDATION, ties)
        is_later = _mark_later_non_targets(interactions, assignment == VALIDATION)
        assignment[is_later & (assignment == TRAIN)] = VALIDATION
    return metadata


def _compute_sort_keys(
    interactions: pa.Table, settings: SplitSettings, ties: TieRule
) -> np.ndarray:
    """Return each target's time, or a random time if there is none or the split is random."""
    time = get_column(interactions, TIME)
    has_times = not np.isnan(time[0])
    if has_times and settings.method != "random":
        return time
    is_target = mark_target_rows(interactions)
    basket_times = time[is_target] if has_times and ties == "together" else None
    target_users = get_column(interactions, USER)[is_target]
    sort_keys = np.zeros(len(time))
    sort_keys[is_target] = _draw_random_times(target_users, basket_times, settings.seed)
    return sort_keys


def _mark_later_non_targets(interactions: pa.Table, held_out_mask: np.ndarray) -> np.ndarray:
    """Return the non-targets at or after their user's first target in `held_out_mask`."""
    is_target = mark_target_rows(interactions)
    time = get_column(interactions, TIME)
    if is_target.all() or np.isnan(time[0]):
        return np.zeros(len(time), bool)
    user = get_column(interactions, USER)
    return ~is_target & mark_from_first_time(user, time, held_out_mask & is_target)


def _draw_random_times(user: np.ndarray, time: np.ndarray | None, seed: int) -> np.ndarray:
    """Return a random time for each row. Given `time`, a user's tied rows stay tied."""
    basket_indices = np.arange(len(user))
    if time is not None:
        time_indices = np.unique(time, return_inverse=True)[1]
        basket_indices = np.unique(compute_pair_keys(user, time_indices), return_inverse=True)[1]
    return np.random.default_rng(seed).random(basket_indices.max() + 1)[basket_indices]


def _get_given_test_mask(interactions: pa.Table) -> np.ndarray:
    if GIVEN_TEST_COLUMN not in interactions.column_names:
        raise UserError(
            "split.method is given, but the source has no split of its own. Set source.path to a "
            "directory with a train file and a test file, or change split.method."
        )
    return get_column(interactions, GIVEN_TEST_COLUMN)


def _hold_out_latest(
    interactions: pa.Table, sort_keys: np.ndarray, assignment: np.ndarray, code: int, ties: TieRule
) -> int:
    """Assign `code` to each user's latest training targets, and return the number of tied users.

    A user who would have no training row of any type left keeps them all.
    """
    user = get_column(interactions, USER)
    training_mask = assignment == TRAIN
    target_mask = training_mask & mark_target_rows(interactions)
    row_indices, tied_user_count = find_latest_rows(user, sort_keys, target_mask, ties)
    is_latest = np.zeros(len(user), bool)
    is_latest[row_indices] = True
    is_remaining = training_mask & ~is_latest & ~_mark_later_non_targets(interactions, is_latest)
    has_remaining_rows = np.bincount(user[is_remaining], minlength=int(user.max()) + 1) > 0
    assignment[row_indices[has_remaining_rows[user[row_indices]]]] = code
    return tied_user_count
