"""Report the columns of a log that are not read, and flag one that holds histories."""

from ncf.data.schema import ITEM
from ncf.ingest.column_lookup import find_where_index, get_column_reference, match_columns
from ncf.ingest.column_mapping import ColumnMapper
from ncf.ingest.errors import AmbiguousInputError
from ncf.ingest.formats.raw_table import RawTable
from ncf.ingest.settings import NO_TITLES_PATH, SourceSettings

MAX_LISTED_COLUMNS = 20


def check_unused_columns(
    table: RawTable, mapper: ColumnMapper, settings: SourceSettings
) -> list[str]:
    """Return the printed lines that name the columns with no field, filter or attribute.

    Raises AmbiguousInputError if one holds histories, unless source.columns.item is set.
    """
    where_indices = {find_where_index(table, key) for key in settings.where or {}}
    unused_indices = [index for index in mapper.unmapped_indices if index not in where_indices]
    history_indices = [index for index in unused_indices if index in mapper.history_indices]
    if history_indices and settings.columns.item is None:
        item_index = mapper.field_indices[ITEM]
        history_label = table.format_column_label(history_indices[0])
        raise AmbiguousInputError(
            f"{table.label}: column {history_label} seems to hold histories of items, which are "
            "not read: each row counts as one event, for the item in column "
            f"{table.format_column_label(item_index)}. If the histories hold events that have no "
            "row, add a row for each, as pandas' `explode` does. Otherwise confirm the item "
            "column.",
            {f"columns.{ITEM}": get_column_reference(table, item_index)},
        )
    attribute_indices = {
        index
        for name in settings.item_columns.attribute_names.values()
        if settings.items == NO_TITLES_PATH or not name.isdigit()  # an index of the items file
        for index in match_columns(table, name)
    }
    labels = [
        table.format_column_label(index)
        for index in unused_indices
        if index not in attribute_indices
    ]
    return [f"  columns not read: {format_labels(labels)}"] if labels else []


def format_labels(labels: list[str]) -> str:
    """Return the first MAX_LISTED_COLUMNS of `labels`, and the number of the others."""
    listed_labels = labels[:MAX_LISTED_COLUMNS]
    if len(labels) > MAX_LISTED_COLUMNS:
        listed_labels.append(f"and {len(labels) - MAX_LISTED_COLUMNS:,} more")
    return ", ".join(listed_labels)
