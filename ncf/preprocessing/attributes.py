"""Store the items' attributes, as far as each period's events may know them.

The items file is known in advance. A column of the log is known only from the rows that a model is
fitted on, so an item that occurs only in held-out rows has no value from it.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncf.core.arrow import build_table, compute_table_pair_keys, filter_rows, get_column, to_numpy
from ncf.core.csr import find_sorted, select_most_frequent
from ncf.core.files import read_table, write_table
from ncf.data.duplicates import mark_stored
from ncf.data.id_map import IdMap
from ncf.data.item_attributes import take_attribute_rows
from ncf.data.schema import ITEM, TIME, USER
from ncf.data.split_files import (
    ATTRIBUTES_FILE,
    PERIOD_ATTRIBUTES_PATTERN,
    SPLIT_NAMES,
    read_periods,
)

# Relative to the data directory. Each exists only if `source.item_columns` names attributes.
ITEM_ATTRIBUTES_FILE = "reindexed/item_attributes.parquet"  # item, then the items file's columns
EVENT_ATTRIBUTES_FILE = "reindexed/event_attributes.parquet"  # with the rows of the interactions


def read_listed_items(data_directory: Path) -> np.ndarray | None:
    """Return the numbers of the items file's items, or None if no attributes are in use."""
    path = data_directory / ITEM_ATTRIBUTES_FILE
    return get_column(read_table(path, [ITEM]), ITEM) if path.exists() else None


def write_split_attributes(data_directory: Path) -> None:
    """Write the attributes in the order of the split's catalog, which must be stored already."""
    id_map = IdMap.read(data_directory)
    listed = read_table(data_directory / ITEM_ATTRIBUTES_FILE)
    rows = _find_rows(get_column(listed, ITEM), id_map.items)
    write_table(take_attribute_rows(listed, rows), data_directory / ATTRIBUTES_FILE)
    if not (data_directory / EVENT_ATTRIBUTES_FILE).exists():
        return
    log = read_table(data_directory / "reindexed/interactions.parquet", [USER, ITEM, TIME])
    event_attributes = read_table(data_directory / EVENT_ATTRIBUTES_FILE)
    for count, split_name in enumerate(SPLIT_NAMES, start=1):
        known_events = read_periods(
            data_directory, SPLIT_NAMES[:count], [USER, ITEM, TIME], all_types=True
        )
        is_known = _mark_known_rows(log, known_events)
        items = get_column(log, ITEM)[is_known]
        columns = {
            name: _select_item_values(column, items, id_map.items)
            for name, column in zip(
                event_attributes.column_names,
                filter_rows(event_attributes, is_known).columns,
                strict=True,
            )
        }
        write_table(
            build_table(**columns), data_directory / PERIOD_ATTRIBUTES_PATTERN.format(split_name)
        )


def _mark_known_rows(log: pa.Table, known_events: pa.Table) -> np.ndarray:
    has_times = not log[TIME].null_count
    return mark_stored(
        compute_table_pair_keys(log),
        get_column(log, TIME) if has_times else None,
        compute_table_pair_keys(known_events),
        get_column(known_events, TIME) if has_times else None,
        keeps_repeats=True,
    )


def _select_item_values(
    values: pa.ChunkedArray, items: np.ndarray, catalog: np.ndarray
) -> pa.ChunkedArray:
    """Return the most frequent value of each item of `catalog`. Row n belongs to items[n]."""
    rows = np.flatnonzero(to_numpy(pc.is_valid(values)))
    codes = np.zeros(len(rows), np.int32)  # of vectors, the first is selected
    if pa.types.is_string(values.type):
        present_values = values.drop_null()
        codes = to_numpy(pc.index_in(present_values, pc.unique(present_values)))
    rows = rows[select_most_frequent(items[rows], codes)]
    selection = np.append(rows, -1)[_find_rows(items[rows], catalog)]
    return take_attribute_rows(build_table(values=values), selection)[0]


def _find_rows(numbers: np.ndarray, catalog: np.ndarray) -> np.ndarray:
    """Return the index in `numbers` of each number of `catalog`, or -1."""
    order = np.argsort(numbers)
    return np.append(order, -1)[find_sorted(numbers[order], catalog)]
