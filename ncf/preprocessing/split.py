"""Hold out interactions for validation and test."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ncf.core.arrow import filter_rows, get_column
from ncf.core.errors import UserError
from ncf.core.files import read_json, read_table, write_json, write_table
from ncf.data.event_types import TYPE_COLUMNS, EventTypes, mark_target_rows
from ncf.data.metadata_keys import (
    BINARIZE_METADATA_FILE,
    REINDEX_METADATA_FILE,
    SPLIT_METADATA_FILE,
    ReindexKey,
    SplitKey,
)
from ncf.data.schema import (
    GIVEN_TEST_COLUMN,
    GIVEN_VALIDATION_COLUMN,
    IS_TARGET,
    TIME,
    list_columns,
)
from ncf.data.split_files import NON_TARGET_PATTERN
from ncf.preprocessing.attributes import read_listed_items, write_split_attributes
from ncf.preprocessing.binarize import BinarizeSettings
from ncf.preprocessing.catalog import canonicalize_split
from ncf.preprocessing.split_assignment import (
    TEST,
    TEST_HISTORY,
    TEST_REST,
    TRAIN,
    VALIDATION,
    VALIDATION_HISTORY,
    VALIDATION_REST,
    assign_by_time,
)
from ncf.preprocessing.split_by_user import assign_by_user
from ncf.preprocessing.split_settings import SplitSettings
from ncf.preprocessing.split_summary import describe_split

# The assignment code of each file in data/split, by its stem.
SPLIT_CODES = {"train": TRAIN, "validation": VALIDATION, "test": TEST}
REST_CODES = {"validation-rest": VALIDATION_REST, "test-rest": TEST_REST}
HISTORY_CODES = {"validation-history": VALIDATION_HISTORY, "test-history": TEST_HISTORY}


class SplitResult(NamedTuple):
    tables: dict[str, pa.Table]  # by file stem; each keeps the input's row order
    metadata: dict[str, object]


def split_interactions(
    interactions: pa.Table,
    settings: SplitSettings,
    is_movielens: bool = False,
    binarize_settings: BinarizeSettings | None = None,
) -> SplitResult:
    if settings.method in ("latest", "time"):
        _require_times(interactions, settings)
    elif IS_TARGET in interactions.column_names:
        _require_order_of_types(interactions, settings)
    assignment = np.full(len(interactions), TRAIN, np.int8)
    ties = settings.ties or ("first" if is_movielens else "together")
    metadata: dict[str, object] = {SplitKey.METHOD: settings.method, SplitKey.TIES: ties}
    if settings.method == "time":
        binarize_settings = binarize_settings or BinarizeSettings()
        metadata |= assign_by_time(interactions, assignment, settings, ties, binarize_settings)
    else:
        metadata |= assign_by_user(interactions, assignment, settings, ties)

    tables = _build_tables(interactions, assignment, settings)
    _require_held_out_rows(tables, settings)
    metadata |= {name: len(table) for name, table in tables.items()}
    return SplitResult(tables, metadata)


def _build_tables(
    interactions: pa.Table, assignment: np.ndarray, settings: SplitSettings
) -> dict[str, pa.Table]:
    """Return the rows of each file, by stem. Non-targets have files of their own."""
    type_columns = TYPE_COLUMNS if IS_TARGET in interactions.column_names else ()
    events = interactions.select([*list_columns(interactions.column_names), *type_columns])
    is_target = mark_target_rows(interactions)
    holds_out_next = settings.held_out == "next"
    history_codes = HISTORY_CODES if settings.cold_users == "keep" else {}
    codes = SPLIT_CODES | (REST_CODES if holds_out_next else {}) | history_codes
    tables = {
        stem: filter_rows(events, (assignment == code) & is_target) for stem, code in codes.items()
    }
    if type_columns:
        codes = SPLIT_CODES | (HISTORY_CODES if holds_out_next else history_codes)
        for stem, code in codes.items():
            non_targets = filter_rows(events, (assignment == code) & ~is_target)
            tables[NON_TARGET_PATTERN.format(stem)] = non_targets
    return tables


def _require_order_of_types(interactions: pa.Table, settings: SplitSettings) -> None:
    """Without times, only the files of a given split tell which events precede a target."""
    has_validation_rows = GIVEN_VALIDATION_COLUMN in interactions.column_names
    is_given = settings.method == "given"
    if not np.isnan(get_column(interactions, TIME)[0]):
        return
    if is_given and (has_validation_rows or not settings.validation):
        return
    hint = " Otherwise add a validation file, or set split.validation to false." if is_given else ""
    raise UserError(
        "The source has event types but no time column, so the events that follow a held-out "
        "target cannot be kept out of its history. Name the column in source.columns.time, or set "
        f"that to file_order if each user's rows are in chronological order.{hint}"
    )


def _require_times(interactions: pa.Table, settings: SplitSettings) -> None:
    if np.isnan(get_column(interactions, TIME)[0]):
        other_method = "given" if GIVEN_TEST_COLUMN in interactions.column_names else "random"
        raise UserError(
            f"split.method is {settings.method}, but the source has no time column. Set "
            f"split.method to {other_method}, or name the column in source.columns.time. If each "
            "user's rows are in chronological order, set source.columns.time to file_order."
        )


def _require_held_out_rows(tables: dict[str, pa.Table], settings: SplitSettings) -> None:
    if not len(tables["test"]):
        raise UserError(
            "The test split is empty: no user has two interactions with different times. "
            "If rows with equal times are separate events, set split.ties to first."
        )
    if settings.validation and not len(tables["validation"]):
        raise UserError(
            "The validation split is empty: no user has enough interactions outside the test "
            "split. Set split.validation to false, or if rows with equal times are separate "
            "events, set split.ties to first."
        )
    if not len(tables["train"]):
        raise UserError(
            "The train split has no target, because every one is held out. Set split.method to "
            "time, or add a type to binarize.targets."
        )


def write_split(settings: SplitSettings, data_directory: Path) -> str:
    """Write the split stage's outputs, and return its summary."""
    is_movielens = read_json(data_directory / REINDEX_METADATA_FILE)[ReindexKey.IS_MOVIELENS]
    binarize_metadata = read_json(data_directory / BINARIZE_METADATA_FILE)
    binarize_settings = BinarizeSettings.from_metadata(binarize_metadata)
    interactions = read_table(data_directory / "binarized/interactions.parquet")
    result = split_interactions(interactions, settings, is_movielens, binarize_settings)
    del interactions
    tables = result.tables
    metadata = result.metadata | {SplitKey.REPEATS: binarize_settings.repeats}
    event_types = EventTypes.from_metadata(binarize_metadata)
    if event_types:
        metadata |= event_types.to_metadata()
    is_time_split = settings.method == "time"
    listed_items = read_listed_items(data_directory)
    keeps_repeats = binarize_settings.repeats == "keep"
    if is_time_split or keeps_repeats or event_types or listed_items is not None:
        tables, validation_item_count = canonicalize_split(
            tables, is_time_split, data_directory, listed_items
        )
        if is_time_split:
            metadata[SplitKey.VALIDATION_ITEM_COUNT] = validation_item_count
    for name, table in tables.items():
        write_table(table, data_directory / f"split/{name}.parquet")
    write_json(metadata, data_directory / SPLIT_METADATA_FILE)
    if listed_items is not None:
        write_split_attributes(data_directory)
    return describe_split(result.tables, settings)
