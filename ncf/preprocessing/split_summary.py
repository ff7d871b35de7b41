"""Count and describe the users that a split evaluates, and those that it leaves out."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ncf.core.arrow import get_column
from ncf.data.schema import USER
from ncf.data.split_files import (
    TRAINING_SPLITS,
    add_non_target_stems,
    list_history_stems,
    list_period_stems,
)
from ncf.preprocessing.split_assignment import mark_before_last_step
from ncf.preprocessing.split_settings import SplitSettings

SplitTables = Mapping[str, pa.Table]  # by file stem

# By split.method: why a user has no held-out row.
NO_TARGET_REASONS = {
    "latest": "too few rows at different times",
    "random": "too few rows to hold one out",
    "time": "no row in that period",
    "given": "no row in that split",
}


class UserCounts(NamedTuple):
    evaluated: int
    no_target: int  # with no held-out row
    no_history: int  # with a held-out row, but no earlier one


def count_users(tables: SplitTables, split_name: str) -> UserCounts:
    """Return how many of the users in `tables` are evaluated in `split_name`, and how many not."""
    has_target = _mark_users(tables, [split_name])
    has_history = _mark_users(tables, add_non_target_stems(list_history_stems(split_name)))
    return UserCounts(
        evaluated=int((has_target & has_history).sum()),
        no_target=int((_mark_users(tables, list(tables)) & ~has_target).sum()),
        no_history=int((has_target & ~has_history).sum()),
    )


def describe_split(tables: SplitTables, settings: SplitSettings) -> str:
    """Return lines with each table's row count, and the users that each split leaves out."""
    lines = [", ".join(f"{len(table):,} {name} rows" for name, table in tables.items())]
    for split_name in TRAINING_SPLITS:
        if len(tables[split_name]):
            lines.append(_describe_users(count_users(tables, split_name), split_name, settings))
    if settings.method == "time" and settings.cold_users == "drop":
        cold_user_count = _count_testable_cold_users(tables)
        if cold_user_count:
            lines.append(
                f"To test {cold_user_count:,} more user(s) or session(s) on their own earlier "
                "events, set `cold_users: keep` under `split` in params.yaml."
            )
    defaults = SplitSettings()
    has_cutoffs = settings.test_from != defaults.test_from or settings.validation_from
    if settings.method != "time" and has_cutoffs:
        lines.append(
            f"Warning: split.test_from and split.validation_from have no effect with "
            f"`method: {settings.method}`. To use them, set split.method to time."
        )
    return "\n".join(lines)


def _describe_users(counts: UserCounts, split_name: str, settings: SplitSettings) -> str:
    total = sum(counts)
    line = f"{split_name.capitalize()} leaves out {total - counts.evaluated:,} of {total:,} users"
    reasons = []
    if counts.no_target:
        reasons.append(f"{counts.no_target:,} with {NO_TARGET_REASONS[settings.method]}")
    if counts.no_history:
        reasons.append(f"{counts.no_history:,} with no history")
    return f"{line}: {', and '.join(reasons)}." if reasons else f"{line}."


def _count_testable_cold_users(tables: SplitTables) -> int:
    """Return how many users `cold_users: keep` would add to test."""
    stems = add_non_target_stems(list_period_stems("test"))
    period = pa.concat_tables(tables[stem] for stem in stems if stem in tables)
    user = get_column(period, USER)
    is_cold = ~_mark_users(tables, add_non_target_stems(list_history_stems("test")))[user]
    return len(np.unique(user[mark_before_last_step(period, is_cold)]))


def _mark_users(tables: SplitTables, stems: list[str]) -> np.ndarray:
    """Return whether each user has a row in the tables of `stems`. Absent tables are skipped."""
    user_count = 1 + max(get_column(table, USER).max(initial=0) for table in tables.values())
    has_row = np.zeros(user_count, bool)
    for stem in tables.keys() & stems:
        has_row[get_column(tables[stem], USER)] = True
    return has_row
