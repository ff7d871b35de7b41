"""Read the files that the split stage stores in data/split."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from ncf.core.files import read_json, read_table
from ncf.data.metadata_keys import SPLIT_METADATA_FILE, SplitKey
from ncf.data.schema import ITEM

SPLIT_NAMES = ("train", "validation", "test")  # in the order of their periods
# For each evaluated split, the splits that a model may train on.
TRAINING_SPLITS = {"validation": ["train"], "test": ["train", "validation"]}
# With `cold_users: keep`: the stem of the events that precede a cold user's held-out step.
COLD_HISTORY_PATTERN = "{}-history"
# With `held_out: next`: the stem of the events that follow each user's held-out step.
REST_PATTERN = "{}-rest"
# With event types, the files above hold only targets. This is the stem of the other events of a
# period, or of its histories. With `held_out: next`, warm users have such a history too.
NON_TARGET_PATTERN = "{}-non-targets"
# With item attributes, in the catalog's order: `item` and the items file's columns, and the log's
# columns as known at the end of a period. `item` is null for an item that the file lacks.
ATTRIBUTES_FILE = "split/attributes.parquet"
PERIOD_ATTRIBUTES_PATTERN = "split/attributes-{}.parquet"


def list_period_stems(split_name: str) -> list[str]:
    """Return the stems of the files that a period may have."""
    return [COLD_HISTORY_PATTERN.format(split_name), split_name, REST_PATTERN.format(split_name)]


def list_history_stems(split_name: str) -> list[str]:
    """Return the stems of the files that may hold the histories of a split's queries."""
    stems = [stem for name in TRAINING_SPLITS[split_name] for stem in list_period_stems(name)]
    return [*stems, COLD_HISTORY_PATTERN.format(split_name)]


def add_non_target_stems(stems: list[str]) -> list[str]:
    """Return `stems`, followed by the stems of their non-targets."""
    return [*stems, *map(NON_TARGET_PATTERN.format, stems)]


def read_periods(
    data_directory: Path, split_names: Iterable[str], columns: list[str], all_types: bool = False
) -> pa.Table:
    """Return every target in the periods of `split_names`, whether it is held out or not.

    A name in `columns` that the files lack is skipped. `all_types` adds the non-targets.
    """
    stems = [stem for split_name in split_names for stem in list_period_stems(split_name)]
    return read_files(data_directory, stems, columns, all_types)


def read_history_events(
    data_directory: Path, split_name: str, columns: list[str], all_types: bool = False
) -> pa.Table:
    """Return the events that a query in `split_name` may read. No fit may read them all."""
    return read_files(data_directory, list_history_stems(split_name), columns, all_types)


def read_files(
    data_directory: Path, stems: list[str], columns: list[str], all_types: bool = False
) -> pa.Table:
    """Return the rows of these files. One with a suffix exists only under its setting."""
    if all_types:
        stems = add_non_target_stems(stems)
    paths = [data_directory / f"split/{stem}.parquet" for stem in stems]
    return pa.concat_tables(
        read_table(path, columns) for path in paths if "-" not in path.stem or path.exists()
    )


def read_candidate_item_count(data_directory: Path, split_name: str) -> int | None:
    """Return how many leading catalog items are candidates in `split_name`, or None for all."""
    if split_name != "validation":  # the whole catalog exists by the end of the test period
        return None
    return read_json(data_directory / SPLIT_METADATA_FILE).get(SplitKey.VALIDATION_ITEM_COUNT)


def read_attributes(data_directory: Path, last_split_name: str) -> pa.Table:
    """Return the items' attributes as known at the end of the period `last_split_name`."""
    table = read_table(data_directory / ATTRIBUTES_FILE)
    period_path = data_directory / PERIOD_ATTRIBUTES_PATTERN.format(last_split_name)
    if period_path.exists():
        period_table = read_table(period_path)
        for name in period_table.column_names:
            table = table.append_column(name, period_table[name])
    return table.drop_columns(ITEM)
