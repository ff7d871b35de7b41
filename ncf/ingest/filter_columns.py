"""Find the columns that select rows, which must not be suggested as the user or the item."""

from collections.abc import Mapping

from ncf.ingest.column_lookup import find_where_index
from ncf.ingest.column_profile import ColumnProfile
from ncf.ingest.formats.raw_table import RawTable
from ncf.ingest.row_filter import (
    EVENT_TYPE_PATTERN,
    MAX_EVENT_TYPES,
    has_event_type_name,
    select_matches,
)


def find_filter_columns(table: RawTable, where: Mapping[str | int, list[str]] | None) -> set[int]:
    """Return the indices of the columns that `where` limits to one value or that hold event types.

    `where` is suggested only for columns of event types, so no suggested block can filter a
    column that it also suggests for a field.
    """
    indices = set()
    for key, allowed_values in (where or {}).items():
        if len(set(allowed_values)) == 1:
            indices.add(find_where_index(table, key))
    for index in range(table.head.num_columns):
        if has_event_types(table, index):
            indices.add(index)
    return indices


def has_event_types(table: RawTable, index: int) -> bool:
    values = set(ColumnProfile(table.head[index]).values)
    if len(values) > MAX_EVENT_TYPES:
        return False
    if has_event_type_name(table, index):
        return True
    return len(select_matches(EVENT_TYPE_PATTERN, values)) > len(values) / 2
