"""Read the attributes that `source.item_columns` names, from the items files and from the log."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncf.core.arrow import build_table
from ncf.core.csv_escaping import unescape_ids
from ncf.core.errors import UserError
from ncf.core.ids import find_ids
from ncf.data.item_attributes import FEATURE_PREFIX, TEXT_PREFIX, VECTOR_PREFIX
from ncf.data.schema import ITEM, USER
from ncf.ingest.attribute_lists import join_lists
from ncf.ingest.attribute_values import read_feature_values, read_text_values
from ncf.ingest.attribute_vectors import is_vector_column, read_vectors
from ncf.ingest.column_profile import format_examples
from ncf.ingest.event_log import EventLog
from ncf.ingest.formats.raw_table import RawTable
from ncf.ingest.item_tables import join_item_tables, merge_item_rows
from ncf.ingest.items_file import SETTING_LABEL, get_head_column, read_raw_columns
from ncf.ingest.raw_column import RawColumn
from ncf.ingest.settings import ABSENT, SourceSettings
from ncf.ingest.source_columns import ColumnLocation, SourceColumns

MIN_LISTED_FRACTION = 0.5  # of the log's items; an items file that has fewer gets a warning


def add_attributes(log: EventLog, columns: SourceColumns) -> tuple[EventLog, list[str]]:
    """Return `log` with its attributes and a message for each, and any warnings."""
    settings = columns.settings
    locations = {
        key: columns.locate_column(name, prefers_log=False)
        for key, name in settings.item_columns.attribute_names.items()
    }
    if not locations:
        return log, []
    _check_distinct_columns(locations)
    for key, location in locations.items():
        _check_role(key, location, log)

    item_ids = pc.unique(log.events[ITEM]).cast(pa.string())
    warnings = []
    tables = []
    for file in columns.items_files:
        indices = {
            key: location.column_index
            for key, location in locations.items()
            if location.items_file is file
        }
        raw_columns = read_raw_columns(file.table, indices.values(), SETTING_LABEL)
        values = {
            key: convert_attribute(key, column, file.table, settings)
            for key, column in zip(indices, raw_columns, strict=True)
        }
        table, file_warnings = merge_item_rows(file, values)
        warnings += [*file_warnings, *_check_listed_ids(table["id"], item_ids, file.table.label)]
        tables.append(table)
    log_locations = {key: location for key, location in locations.items() if location.is_in_log}
    log = replace(
        log,
        item_attributes=join_item_tables(tables),
        event_attributes=_read_event_attributes(log_locations, columns, log),
    )

    messages = ["Item attributes:"]
    for key, location in locations.items():
        summary, value_count = _summarize_attribute(key, location, log, len(item_ids))
        messages.append(summary)
        if not value_count:
            label = location.table.format_column_label(location.column_index)
            warnings.append(f"{location.table.label}: column {label} has no value for any item.")
    return replace(log, messages=[*log.messages, *messages]), warnings


def convert_attribute(
    key: str, column: RawColumn, table: RawTable, settings: SourceSettings
) -> pa.ChunkedArray:
    """Return a column of `table` in the role that starts `key`, which by default is a feature."""
    if key.startswith(VECTOR_PREFIX):
        return read_vectors(column)
    if key.startswith(TEXT_PREFIX):
        return read_text_values(column)
    if table.delimiter is None and settings.decimal is None:
        # The readers of workbooks and JSON give numbers as text, with a decimal point.
        settings = settings.model_copy(update={"decimal": "."})
    return read_feature_values(column, settings)


def _get_role(key: str) -> str:
    return key.partition(":")[0]


def _check_distinct_columns(locations: Mapping[str, ColumnLocation]) -> None:
    """Raise UserError if two names select one column, unless as a feature and as text."""
    roles_by_column: dict[tuple[int, int], list[str]] = {}
    for key, location in locations.items():
        roles = roles_by_column.setdefault((id(location.table), location.column_index), [])
        roles.append(f"{_get_role(key)}:")
        if len(roles) > 1 and roles != [FEATURE_PREFIX, TEXT_PREFIX]:
            raise UserError(
                f"{SETTING_LABEL} names {_describe_column(location)} twice. Remove one of them."
            )


def _check_role(key: str, location: ColumnLocation, log: EventLog) -> None:
    """Raise UserError for a column that describes events, or cannot have the role in `key`."""
    if location.items_file:
        field_name = ITEM if location.column_index == location.items_file.id_index else None
    else:
        field_name = location.get_field_name(log)
    cause = f"{SETTING_LABEL} names {_describe_column(location)}"
    if field_name == ITEM and not key.startswith(TEXT_PREFIX):
        raise UserError(
            f"{cause}, which is the item id. Models have it already, and its order may reveal "
            "which items are new. Remove it, or name it in `text` if the ids are words."
        )
    if field_name not in (None, ITEM):
        hint = "Remove it"
        if field_name != USER and log.schema:
            hint += f", or set source.columns.{field_name} to another column or to {ABSENT}"
        raise UserError(
            f"{cause}, which is the {field_name} of each event and not an attribute of its item. "
            f"{hint}."
        )
    head = get_head_column(location.table, location.column_index)
    if key.startswith(FEATURE_PREFIX) and is_vector_column(head):
        raise UserError(f"{cause} as a feature, but it holds vectors. Name it in `vector`.")


def _describe_column(location: ColumnLocation) -> str:
    table = location.table
    return f"column {table.format_column_label(location.column_index)} of {table.label}"


def _check_listed_ids(listed_ids: pa.ChunkedArray, item_ids: pa.Array, label: str) -> list[str]:
    """Return a warning if few of the log's `item_ids` are listed. Raise UserError if none is."""
    is_unlisted = pc.is_null(find_ids(item_ids, unescape_ids(listed_ids, item_ids)))
    unlisted_ids = item_ids.filter(is_unlisted)
    listed_count = len(item_ids) - len(unlisted_ids)
    if listed_count >= MIN_LISTED_FRACTION * len(item_ids):
        return []
    message = (
        f"{label} has {f'only {listed_count:,}' if listed_count else 'none'} of the log's "
        f"{len(item_ids):,} items. It lacks {format_examples(unlisted_ids[:3].to_pylist())}, and "
        f"has {format_examples(listed_ids[:3].to_pylist()) or 'no ids'}. Check "
        f"{SETTING_LABEL}.item, and that both write ids alike, with any leading zeros."
    )
    if not listed_count:
        raise UserError(message)
    return [message]


def _read_event_attributes(
    locations: Mapping[str, ColumnLocation], columns: SourceColumns, log: EventLog
) -> pa.Table | None:
    if not locations:
        return None
    columns_by_file = columns.read_log_columns(list(locations.values()), log)
    attributes = {}
    for index, (key, location) in enumerate(locations.items()):
        column = _concatenate_columns([file_columns[index] for file_columns in columns_by_file])
        attributes[key] = convert_attribute(key, column, location.table, columns.settings)
    return build_table(**attributes)


def _concatenate_columns(columns: Sequence[RawColumn]) -> RawColumn:
    """Return one column, so that one decimal mark, date format and vector length apply to all."""
    arrays = [column.values for column in columns]
    if len({array.type for array in arrays}) > 1:
        arrays = list(map(join_lists, columns))
    offsets = np.cumsum([0, *map(len, arrays)])

    def locate_row(row_index: int) -> str:
        file_index = int(np.searchsorted(offsets, row_index, "right")) - 1
        return columns[file_index].locate_row(int(row_index - offsets[file_index]))

    values = pa.chunked_array([chunk for array in arrays for chunk in array.chunks], arrays[0].type)
    return replace(columns[0], values=values, locate_row=locate_row)


def _summarize_attribute(
    key: str, location: ColumnLocation, log: EventLog, log_item_count: int
) -> tuple[str, int]:
    """Return the attribute's printed line, and the number of items that have a value."""
    table = log.event_attributes if location.is_in_log else log.item_attributes
    assert table is not None
    values = table[key]
    has_value = pc.is_valid(values)
    value_count = len(values) - values.null_count
    item_count = len(values)
    if location.is_in_log:
        value_count = len(pc.unique(log.events[ITEM].filter(has_value)))
        item_count = log_item_count
    summary = (
        f"  {_get_role(key)}: {_describe_column(location)}: "
        f"{value_count:,} of {item_count:,} items have a value"
    )
    if value_count:
        examples = values.take(pc.indices_nonzero(has_value)[:3]).to_pylist()
        if key.startswith(VECTOR_PREFIX):
            summary += f", of {len(examples[0]):,} elements"
        else:
            summary += f", such as {format_examples(examples)}"
    return summary, value_count
