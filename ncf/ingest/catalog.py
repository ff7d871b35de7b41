"""Read a whole table of items for serving: titles, attributes, and every column to filter by."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from ncf.core.errors import UserError
from ncf.core.ids import find_ids
from ncf.data.item_attributes import FEATURE_PREFIX, VECTOR_PREFIX
from ncf.ingest.attribute_vectors import is_vector_column
from ncf.ingest.attributes import convert_attribute
from ncf.ingest.column_lookup import get_column_reference, match_columns
from ncf.ingest.errors import AmbiguousInputError
from ncf.ingest.formats.raw_table import RawTable, build_no_rows_error
from ncf.ingest.item_tables import join_item_tables, merge_item_rows
from ncf.ingest.items_file import (
    NAME_PATTERNS,
    SETTING_LABEL,
    TITLE,
    ItemsFile,
    get_head_column,
    map_item_columns,
    open_items_table,
    read_raw_columns,
)
from ncf.ingest.raw_column import RawColumn
from ncf.ingest.settings import ABSENT, SourceSettings
from ncf.ingest.source_files import open_items_files
from ncf.ingest.titles import read_titles, select_titles
from ncf.serving.catalog_columns import COLUMN_PREFIX

__all__ = ["COLUMN_PREFIX", "CatalogTable", "parse_catalog", "read_catalog", "read_source_catalog"]


class CatalogTable(NamedTuple):
    # One row for each distinct id: `id`, `title` if the file has one, the attributes that it has,
    # and COLUMN_PREFIX + the name of each column but the id, the title and vectors.
    table: pa.Table
    warnings: list[str]


def read_catalog(path: Path, settings: SourceSettings) -> CatalogTable:
    """Return the items in the file at `path`, which may be in any format of source.items."""
    with _translate_ambiguity():
        table = open_items_table(path, settings)
    return parse_catalog(table, settings)


def parse_catalog(table: RawTable, settings: SourceSettings) -> CatalogTable:
    """Return the items in `table`. An id or title column that it names otherwise is detected."""
    if not len(table.head):
        raise build_no_rows_error(table.label)
    columns = settings.item_columns
    absent_references = {
        field_name: None
        for field_name, reference in columns.model_dump(include=set(NAME_PATTERNS)).items()
        if reference not in (None, ABSENT) and not match_columns(table, reference)
    }
    with _translate_ambiguity():
        columns = columns.model_copy(update=absent_references)
        file = map_item_columns(table, columns, requires_title=False)
        catalog = _read_items_file(file, settings, columns.attribute_names)
    if not len(catalog.table):
        label = table.format_column_label(file.id_index)
        raise UserError(f"{table.label} has no item id in column {label}. Add the ids.")
    return catalog._replace(table=_add_titles(catalog.table, [file]))


def read_source_catalog(settings: SourceSettings) -> CatalogTable | None:
    """Return the table of the source's items files and MovieLens archive, or None with neither.

    A file of events that serves as source.items gives only titles, because its other columns may
    describe users.
    """
    files = open_items_files(settings)
    if not files:
        return None
    names = settings.item_columns.attribute_names
    tables = []
    warnings = []
    for file in files:
        if file.is_log:
            tables.append(merge_item_rows(file, {}).table)
            continue
        table, file_warnings = _read_items_file(file, settings, names)
        warnings += file_warnings
        names = {key: name for key, name in names.items() if key not in table.column_names}
        tables.append(table)
    return CatalogTable(_add_titles(join_item_tables(tables), files), warnings)


@contextmanager
def _translate_ambiguity() -> Iterator[None]:
    """Add a hint to an AmbiguousInputError, because an export's source settings are fixed."""
    try:
        yield
    except AmbiguousInputError as error:
        raise UserError(
            f"{error} Give the catalog a header with one `item` column and at most one `title` "
            "column, write numbers as 1299.50, and quote whole cells only."
        ) from None


def _read_items_file(
    file: ItemsFile, settings: SourceSettings, attribute_names: Mapping[str, str]
) -> CatalogTable:
    """Return the catalog's columns but the title. Only an invalid attribute raises UserError."""
    table = file.table
    attribute_indices = {
        key: index
        for key, name in attribute_names.items()
        if (index := file.find_column(name, SETTING_LABEL)) is not None
    }
    vector_indices = [i for key, i in attribute_indices.items() if key.startswith(VECTOR_PREFIX)]
    other_indices = [
        index
        for index in range(table.head.num_columns)
        if index not in (file.id_index, file.title_index, *vector_indices)
        and (index in attribute_indices.values() or _is_filter_column(table, index))
    ]
    raw_columns: dict[int, RawColumn] = {}
    with suppress(UserError):  # the error recurs for the column that causes it
        indices = [*attribute_indices.values(), *other_indices]
        raw_columns.update(
            zip(indices, read_raw_columns(table, indices, SETTING_LABEL), strict=True)
        )

    columns = {
        key: _convert_column(key, table, index, raw_columns, settings)
        for key, index in attribute_indices.items()
    }
    features = {
        index: columns[key]
        for key, index in attribute_indices.items()
        if key.startswith(FEATURE_PREFIX)
    }
    warnings = []
    for index in other_indices:
        key = _get_column_key(table, index)
        try:
            if index in features:
                columns[key] = features[index]
            else:
                columns[key] = _convert_column(key, table, index, raw_columns, settings)
        except UserError as error:
            label = table.format_column_label(index)
            warnings.append(f"Column {label} of {table.label} is left out: {error}")
    merged = merge_item_rows(file, columns)
    return CatalogTable(merged.table, [*warnings, *merged.warnings])


def _is_filter_column(table: RawTable, index: int) -> bool:
    return not is_vector_column(get_head_column(table, index))


def _get_column_key(table: RawTable, index: int) -> str:
    return f"{COLUMN_PREFIX}{get_column_reference(table, index)}"


def _convert_column(
    key: str,
    table: RawTable,
    index: int,
    raw_columns: Mapping[int, RawColumn],
    settings: SourceSettings,
) -> pa.ChunkedArray:
    """Return the column at `index` as `key` requires. It is read unless `raw_columns` has it."""
    column = raw_columns.get(index) or read_raw_columns(table, [index], SETTING_LABEL)[0]
    return convert_attribute(key, column, table, settings)


def _add_titles(table: pa.Table, files: list[ItemsFile]) -> pa.Table:
    title_tables = [read_titles(file) for file in files if file.title_index is not None]
    if not title_tables:
        return table
    titles = select_titles(title_tables)
    return table.add_column(1, TITLE, titles[TITLE].take(find_ids(table["id"], titles["id"])))
