"""Build tables that have one row for each item id, from files that may have several."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncf.core.arrow import build_string_array, build_table, to_arrow, to_numpy
from ncf.core.csr import select_most_frequent
from ncf.core.ids import find_ids
from ncf.ingest.items_file import ItemsFile
from ncf.ingest.titles import read_titles

TOTAL_ROW_PATTERN = r"(?i)((grand )?totals?|sum|summe|gesamt(ergebnis)?|totale|totaal):?"


class ItemTable(NamedTuple):
    table: pa.Table  # `id`, and then the other columns
    warnings: list[str]


def merge_item_rows(file: ItemsFile, columns: Mapping[str, pa.ChunkedArray]) -> ItemTable:
    """Return a row for each distinct non-blank id, given `columns` with the rows of `file`.

    In each column an id takes its most frequent non-null value, and of those the first.
    """
    ids = file.ids
    merged = dict(columns)
    has_id = (to_numpy(pc.binary_length(ids.unique_ids)) > 0) & (ids.counts > 0)
    has_conflict = np.zeros(len(has_id), bool)
    if len(ids.codes) != len(has_id):  # otherwise row n is that of id n
        for name, values in columns.items():
            rows = np.flatnonzero(to_numpy(pc.is_valid(values)))
            items = ids.codes[rows]
            value_codes = _encode_values(values.drop_null())
            selection = select_most_frequent(items, value_codes)
            selected = np.full(len(has_id), -1)  # an index into `rows`, for each id
            selected[items[selection]] = selection
            has_conflict[items[value_codes != value_codes[selected[items]]]] = True
            selected_rows = np.append(rows, 0)[selected]
            merged[name] = values.take(to_arrow(selected_rows, is_valid=selected >= 0))

    warnings = []
    has_conflict &= has_id
    if has_conflict.any():
        example = ids.unique_ids[int(has_conflict.argmax())].as_py()
        warnings.append(
            f"{file.table.label}: {has_conflict.sum():,} id(s) have rows with conflicting values, "
            f"such as {example!r}. Each takes its most frequent value, and of those the first."
        )
    if blank_count := ids.counts[~has_id].sum():
        warnings.append(f"{file.table.label}: {blank_count:,} row(s) have no id, and are skipped.")
    if _has_total_row(file):
        has_id[-1] = False
        warnings.append(f"{file.table.label}: the last row holds totals, and is skipped.")
    table = build_table(id=ids.unique_ids, **merged)
    return ItemTable(table if has_id.all() else table.filter(to_arrow(has_id)), warnings)


def _has_total_row(file: ItemsFile) -> bool:
    """Return whether the last row has an id such as "Total", which no other has, and no title."""
    ids = file.ids
    if not re.fullmatch(TOTAL_ROW_PATTERN, ids.unique_ids[-1].as_py()):
        return False
    if ids.counts[-1] != 1 or ids.codes[-1] != len(ids.counts) - 1:
        return False
    return file.title_index is None or not read_titles(file)["title"][-1].as_py()


def _encode_values(values: pa.ChunkedArray) -> np.ndarray:
    """Return an integer for each string or vector, which is the same for equal values."""
    if len(values) and not pa.types.is_string(values.type):
        elements = to_numpy(pc.list_flatten(values))
        row_type = pa.binary(elements.nbytes // len(values))
        values = pa.Array.from_buffers(row_type, len(values), [None, pa.py_buffer(elements)])
    if not len(values):
        return np.zeros(0, np.int32)
    return to_numpy(pc.index_in(values, pc.unique(values)))


def join_item_tables(tables: Sequence[pa.Table]) -> pa.Table:
    """Return the outer join of `tables` on `id`. The first table with a column supplies it."""
    if len(tables) == 1:
        return tables[0]
    ids = build_string_array([])
    for table in tables:
        new_ids = table["id"].filter(pc.is_null(find_ids(table["id"], ids)))
        ids = pa.concat_arrays([ids, *new_ids.chunks])
    columns = {"id": ids}
    for table in tables:
        aligned = table.take(find_ids(ids, table["id"]))
        for name in table.column_names:
            columns.setdefault(name, aligned[name])
    return build_table(**columns)
