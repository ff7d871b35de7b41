"""Assign each interaction to a split, by global time cutoffs. `split_by_user` shares its codes.

`assignment` is an int8 array, (interactions,), of the codes below. It starts as all TRAIN.
With event types, only targets are held out, and a non-target's code is that of its period.
"""

from datetime import timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ncf.core.arrow import get_column
from ncf.core.errors import UserError
from ncf.data.event_types import mark_target_rows
from ncf.data.metadata_keys import SplitKey
from ncf.data.schema import TIME, USER
from ncf.preprocessing.binarize import BinarizeSettings, apply_minimum_counts
from ncf.preprocessing.cutoffs import resolve_cutoff
from ncf.preprocessing.split_settings import SplitSettings, TieRule

TRAIN = 0
VALIDATION = 1
TEST = 2
# With `held_out: next`: the rows of a period that follow each user's first basket in it.
VALIDATION_REST = 3
TEST_REST = 4
LEFT_OUT = 5  # by `test_until`
# With `cold_users: keep`: the rows before the last step of a user who is new in the period.
# With `held_out: next`: also the non-targets of the period that precede a warm user's first target.
VALIDATION_HISTORY = 6
TEST_HISTORY = 7

DEFAULT_VALIDATION_QUANTILE = 0.9  # of the rows before `test_from`
MIN_TRAINING_QUANTILE = 0.5  # likewise; it limits the default with a relative `test_from`


class LatestRows(NamedTuple):
    row_indices: np.ndarray
    tied_user_count: int  # users with several rows at their latest time


def assign_by_time(
    interactions: pa.Table,
    assignment: np.ndarray,
    settings: SplitSettings,
    ties: TieRule,
    binarize_settings: BinarizeSettings,
) -> dict[str, object]:
    """Hold out the rows at or after each cutoff, and return the split's metadata."""
    user = get_column(interactions, USER)
    time = get_column(interactions, TIME)
    is_target = mark_target_rows(interactions)
    target_time = time if is_target.all() else time[is_target]  # no other event moves a cutoff
    metadata: dict[str, object] = {SplitKey.HELD_OUT: settings.held_out}
    if settings.cold_users == "keep":
        metadata[SplitKey.COLD_USERS] = settings.cold_users
    start = resolve_cutoff("test_from", settings.test_from, target_time)
    end = target_time.max()
    if settings.test_until:
        end = resolve_cutoff("test_until", settings.test_until, target_time)
        _validate_test_period(start, end)
        _leave_out_from(end, interactions, assignment, binarize_settings)
        metadata[SplitKey.TEST_UNTIL] = _format_timestamp(end)
        metadata[SplitKey.END_TIMESTAMP] = float(end)
        metadata[SplitKey.LEFT_OUT_COUNT] = int((assignment == LEFT_OUT).sum())

    _hold_out_from(start, interactions, assignment, TEST, settings)
    metadata[SplitKey.TEST_FROM] = _format_timestamp(start)

    if settings.validation:
        if settings.validation_from:
            start = resolve_cutoff("validation_from", settings.validation_from, target_time)
        else:
            test_duration = min(end, target_time.max()) - start
            start = _choose_validation_start(
                settings, start - test_duration, time[(assignment == TRAIN) & is_target]
            )
        _hold_out_from(start, interactions, assignment, VALIDATION, settings)
        metadata[SplitKey.VALIDATION_FROM] = _format_timestamp(start)

    if settings.held_out == "next":
        for code, rest_code in ((VALIDATION, VALIDATION_REST), (TEST, TEST_REST)):
            period_mask = (assignment == code) & is_target
            assignment[period_mask] = rest_code
            # Negated times select each user's earliest rows.
            assignment[find_latest_rows(user, -time, period_mask, ties).row_indices] = code
    return metadata


def _choose_validation_start(
    settings: SplitSettings, equal_duration_start: float, time: np.ndarray
) -> float:
    """Return the default of `validation_from`, given the `time` of each row before test."""
    if not isinstance(settings.test_from, timedelta):
        return resolve_cutoff("validation_from", DEFAULT_VALIDATION_QUANTILE, time)
    earliest_start = resolve_cutoff("validation_from", MIN_TRAINING_QUANTILE, time)
    return max(equal_duration_start, earliest_start)


def _format_timestamp(seconds: float) -> str:
    return str(np.datetime64(int(seconds), "s"))


def _validate_test_period(start: float, end: float) -> None:
    if end <= start:
        raise UserError(
            f"split.test_until is not after split.test_from: they are {_format_timestamp(end)} "
            f"and {_format_timestamp(start)}. Set a later test_until or an earlier test_from."
        )


def _leave_out_from(
    end: float, interactions: pa.Table, assignment: np.ndarray, settings: BinarizeSettings
) -> None:
    keep_mask = get_column(interactions, TIME) < end
    # Rows after `test_until` must not count towards a user's or an item's minimum.
    apply_minimum_counts(interactions, keep_mask, settings)
    if not keep_mask.any(where=mark_target_rows(interactions)):
        raise UserError(
            f"No rows remain before split.test_until ({_format_timestamp(end)}). Set a later "
            "test_until, or lower binarize.min_user_interactions and "
            "binarize.min_item_interactions."
        )
    assignment[~keep_mask] = LEFT_OUT


def _hold_out_from(
    start: float, interactions: pa.Table, assignment: np.ndarray, code: int, settings: SplitSettings
) -> None:
    """Assign `code` to the training rows from `start` on, except for the queries' histories."""
    user = get_column(interactions, USER)
    time = get_column(interactions, TIME)
    is_target = mark_target_rows(interactions)
    history_code = TEST_HISTORY if code == TEST else VALIDATION_HISTORY
    period_mask = (assignment == TRAIN) & (time >= start)
    assignment[period_mask] = code
    training_mask = assignment == TRAIN
    training_users = user[training_mask & training_mask.any(where=is_target)]
    is_warm = np.isin(user, training_users, kind="table")
    if settings.held_out == "next" and not is_target.all():
        is_later = mark_from_first_time(user, time, period_mask & is_target)
        has_target = np.isin(user, user[period_mask & is_target], kind="table")
        assignment[period_mask & is_warm & has_target & ~is_later] = history_code
    history_mask = mark_before_last_step(interactions, period_mask & ~is_warm)
    can_test_cold_users = len(training_users) > 0 and history_mask.any()
    if settings.cold_users == "keep" and can_test_cold_users:
        assignment[history_mask] = history_code
    elif not is_warm[period_mask & is_target].any():
        split_name = "test" if code == TEST else "validation"
        if can_test_cold_users:
            hint = (
                "If the users are sessions or new visitors, set split.cold_users to keep, which "
                "tests them on their own earlier events."
            )
        else:
            hint = (
                f"The log runs from {_format_timestamp(time[is_target].min())} to "
                f"{_format_timestamp(time[is_target].max())}: choose cutoffs in that range, with "
                "validation_from before test_from."
            )
        raise UserError(
            f"With split.{split_name}_from at {_format_timestamp(start)}, no user has both "
            f"training rows and {split_name} rows. {hint}"
        )


def mark_before_last_step(interactions: pa.Table, mask: np.ndarray) -> np.ndarray:
    """Return the rows of `mask` that are earlier than their user's latest target in it."""
    user = get_column(interactions, USER)
    time = get_column(interactions, TIME)
    latest_times = _compute_latest_times(user, time, mask & mark_target_rows(interactions))
    return mask & (time < latest_times[user])


def mark_from_first_time(user: np.ndarray, time: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the rows at or after their user's earliest row in `mask`, if the user has one."""
    return -time <= _compute_latest_times(user, -time, mask)[user]


def _compute_latest_times(user: np.ndarray, time: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return each user's latest time among `mask`, or -inf, (users,)."""
    latest_times = np.full(int(user.max()) + 1, -np.inf)
    np.maximum.at(latest_times, user, np.where(mask, time, -np.inf))
    return latest_times


def find_latest_rows(
    user: np.ndarray, time: np.ndarray, mask: np.ndarray, ties: TieRule
) -> LatestRows:
    """Return each user's latest rows among `mask`. With `ties: first`, only the first of them."""
    row_indices = np.flatnonzero(mask & (time == _compute_latest_times(user, time, mask)[user]))
    tied_user_count = int((np.bincount(user[row_indices]) > 1).sum())
    if ties == "first":
        row_indices = row_indices[np.unique(user[row_indices], return_index=True)[1]]
    return LatestRows(row_indices, tied_user_count)
