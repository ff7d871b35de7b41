"""Read a pandas DataFrame, or ids from Python, by the same rules as a file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ncf.core.errors import UserError
from ncf.ingest.formats.raw_table import RawTable, build_raw_table
from ncf.ingest.id_lists import drop_blank_ids, select_id_column
from ncf.ingest.id_schema import IdSchema
from ncf.ingest.ids import read_ids
from ncf.ingest.raw_column import RawColumn


def parse_ids(values: object, parameter: str, schema: IdSchema) -> pa.Array | None:
    """Return the ids in the argument `parameter`: one id, a collection, or a table's id column.

    A table's blank and repeated ids are skipped. Elsewhere a missing value is the empty id.
    """
    if values is None:
        return None
    is_arrow_table = hasattr(values, "columns") and hasattr(values, "__arrow_c_stream__")
    if is_arrow_table and not isinstance(values, pd.DataFrame):
        values = pa.table(values).to_pandas()
    if isinstance(values, np.ndarray) and values.ndim == 2:
        values = pd.DataFrame(values)
    if isinstance(values, pd.DataFrame):
        raw_table = replace(read_frame(values), label=f"The DataFrame in `{parameter}`")
        return drop_blank_ids(pc.unique(select_id_column(raw_table, schema)))
    elements = _list_elements(values, parameter, schema)
    if all(type(value) in (str, int) for value in elements):  # a fast path for the common case
        return pa.array([str(value).strip() for value in elements], pa.string())
    for value in elements:
        if isinstance(value, bool | np.bool_ | PathLike) or pd.api.types.is_list_like(value):
            raise UserError(
                f"`{parameter}` holds a {type(value).__name__}, which is not an id. Pass one id, "
                f"a flat list of ids, or a DataFrame with a column `{schema.kind}`."
            )
    column = RawColumn(
        values=_convert_series(pd.Series(elements)),
        label=parameter,
        setting_name=parameter,
        locate_row=lambda index: f"{parameter}[{index}]",
    )
    return read_ids(column).to_strings()


def _list_elements(values: object, parameter: str, schema: IdSchema) -> list[object]:
    """Return the elements of a collection, or a scalar as a list of one."""
    if isinstance(values, pd.Series) and _is_indexed_by_id(values, schema):
        # The values of frame["item"].value_counts() are counts, which look like numeric ids.
        raise UserError(
            f"`{parameter}` is a Series indexed by {schema.kind}, so the ids may be its index or "
            "its values. Pass its .index or its .values."
        )
    if isinstance(values, Mapping) and any(map(pd.api.types.is_list_like, values.values())):
        raise UserError(
            f"`{parameter}` is a mapping of collections. Pass a flat list of ids, or a DataFrame "
            f"with a column `{schema.kind}`."
        )
    if isinstance(values, pa.Array | pa.ChunkedArray):
        values = values.to_pylist()
    elif not isinstance(values, pd.Series | pd.Index) and hasattr(values, "ndim"):
        values = np.atleast_1d(np.asarray(values))  # a NumPy scalar or array, or a tensor
    if isinstance(values, Iterable) and not isinstance(values, str | bytes):
        return list(values)
    return [values]


def _is_indexed_by_id(series: pd.Series, schema: IdSchema) -> bool:
    index_names = [str(name) for name in series.index.names]
    return bool(schema.match_columns(index_names)) and not schema.is_column_name(str(series.name))


def read_frame(frame: object) -> RawTable:
    """Return the columns of a DataFrame, followed by its named index levels."""
    if not isinstance(frame, pd.DataFrame):
        raise UserError(
            f"Expected a table, but got a {type(frame).__name__}. Pass a pandas DataFrame."
        )
    columns = list(frame.items())
    has_header = not isinstance(frame.columns, pd.RangeIndex)
    for level, name in enumerate(frame.index.names):  # as after set_index("user")
        if name is not None and name not in frame.columns:
            columns.append((name, pd.Series(frame.index.get_level_values(level))))
            has_header = True
    column_names = [str(name) for name, _ in columns]
    table = pa.Table.from_arrays([_convert_series(series) for _, series in columns], column_names)
    return build_raw_table(
        table,
        "The DataFrame",
        column_names if has_header else None,
        lambda row_index: f"Row {frame.index[row_index]}",
    )


def read_records(records: Sequence[object]) -> RawTable:
    """Return a list of events, each of which is a dict, as the DataFrame of those rows."""
    for index, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise UserError(
                f"events[{index}] is a {type(record).__name__}. Pass a pandas DataFrame, or a list "
                'of dicts like {"item": "50"}. Pass plain item ids as `after`.'
            )
    # With `object`, a missing value does not turn a column of long integer ids into floats.
    frame = pd.DataFrame(list(records) or {"item": []}, dtype=object)
    return replace(read_frame(frame), label="The list of events")


def convert_to_frame(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas(use_threads=False)


def _convert_series(series: pd.Series) -> pa.ChunkedArray:
    """Return `series` as an Arrow column, of strings if no other Arrow type holds its values."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = series.astype(object)
    try:
        values = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # mixed types, or integers wider than 64 bits
        return _convert_series(series.astype("string"))
    return values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])
