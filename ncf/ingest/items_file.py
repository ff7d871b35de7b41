"""Open a table of items, and find its id and title columns."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from ncf.core.errors import UserError
from ncf.data.schema import ITEM
from ncf.ingest.column_lookup import find_column_index, match_columns
from ncf.ingest.column_mapping import ColumnMapper, FieldSet
from ncf.ingest.column_names import ITEM_ID_PATTERN, ITEM_WORDS, TITLE_PATTERN, normalize_name
from ncf.ingest.formats.dispatch import open_raw_table
from ncf.ingest.formats.raw_table import RawTable
from ncf.ingest.ids import IdColumn, read_ids
from ncf.ingest.raw_column import RawColumn
from ncf.ingest.settings import ABSENT, SHARED_FILE_SETTINGS, ItemColumns, SourceSettings

TITLE = "title"
SETTING_LABEL = "source.item_columns"
ITEMS_PREFIX = "items."  # selects the items file's column, where the log has one of that name
NAME_PATTERNS = {ITEM: ITEM_ID_PATTERN, TITLE: TITLE_PATTERN}
SHORT_TITLE_PATTERN = f"({ITEM_WORDS})?(title|name)"  # takes precedence over a description


@dataclass(frozen=True)
class ItemsFile:
    table: RawTable
    id_index: int
    title_index: int | None
    is_log: bool = False  # whether it is also a file of events

    @cached_property
    def ids(self) -> IdColumn:
        """The item id of each row."""
        [column] = read_raw_columns(self.table, [self.id_index], f"{SETTING_LABEL}.{ITEM}")
        return read_ids(column)

    def find_column(self, name: str, setting_label: str) -> int | None:
        """Return the index of the column `name`, or None if there is none."""
        for reference in (name, name.removeprefix(ITEMS_PREFIX)):
            if match_columns(self.table, reference):
                return find_column_index(self.table, reference, setting_label)
        return None


def read_raw_columns(
    table: RawTable, indices: Iterable[int], setting_label: str
) -> list[RawColumn]:
    """Return all rows of the column at each of `indices`, from one pass over the file."""
    indices = list(indices)
    distinct_indices = list(dict.fromkeys(indices))
    arrays = table.read_columns(distinct_indices).columns if indices else []
    values = dict(zip(distinct_indices, arrays, strict=True))
    return [
        RawColumn(values[index], table.format_column_label(index), setting_label, table.locate_row)
        for index in indices
    ]


def get_head_column(table: RawTable, index: int) -> RawColumn:
    """Return the first rows of the column at `index`. Its errors do not locate their rows."""
    return RawColumn(table.head[index], table.format_column_label(index), SETTING_LABEL, str)


def open_items_table(path: Path, settings: SourceSettings) -> RawTable:
    if not path.exists():
        raise UserError(f"The items file {path} does not exist. Correct the path, or restore it.")
    # The other settings, such as the delimiter, describe only the event log.
    file_settings = SourceSettings(**settings.model_dump(include=SHARED_FILE_SETTINGS))
    columns = settings.item_columns
    references = columns.model_dump(include=set(NAME_PATTERNS)) | {
        key: name for key, name in columns.attribute_names.items() if not name.isdigit()
    }
    field_set = FieldSet(NAME_PATTERNS, references, "item_columns")
    return open_raw_table(path, file_settings, field_set.is_column_name)


def map_item_columns(table: RawTable, columns: ItemColumns, requires_title: bool) -> ItemsFile:
    """Return `table` with its id and title columns, as `columns` or else its header gives them."""
    references = columns.model_dump(include=set(NAME_PATTERNS))
    patterns = dict(NAME_PATTERNS)
    names = map(normalize_name, table.column_names or [])
    if any(map(partial(re.fullmatch, SHORT_TITLE_PATTERN), names)):
        patterns[TITLE] = SHORT_TITLE_PATTERN
    is_optional = not requires_title or columns.title == ABSENT
    if is_optional and not table.column_names and columns.title is None:
        # Without a header the title is column 1, unless that has another use.
        has_other_use = "1" in (*columns.features, columns.vector, str(columns.item))
        references[TITLE] = ABSENT if has_other_use or table.head.num_columns < 2 else 1
    optional_fields = [TITLE] if is_optional else []
    field_set = FieldSet(patterns, references, "item_columns", optional_fields, optional_fields)
    indices = ColumnMapper(field_set, table).field_indices
    return ItemsFile(table, indices[ITEM], indices.get(TITLE))
