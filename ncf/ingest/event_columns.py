"""Map the columns of a batch of events to the source's fields and `where` filters."""

import re
from typing import NamedTuple

from ncf.core.errors import UserError
from ncf.data.schema import EVENT, ITEM, RATING, TIME, USER
from ncf.ingest.column_mapping import ColumnMapper
from ncf.ingest.column_names import normalize_name
from ncf.ingest.column_profile import format_examples
from ncf.ingest.event_fields import HEADER_PATTERNS
from ncf.ingest.event_header import STANDARD_NAMES, EventHeader
from ncf.ingest.events import build_field_set
from ncf.ingest.filter_columns import has_event_types
from ncf.ingest.formats.raw_table import RawTable
from ncf.ingest.row_filter import check_event_types
from ncf.ingest.settings import ABSENT, FILE_ORDER, SourceSettings
from ncf.ingest.source_schema import SourceSchema

NO_COLUMN = (ABSENT, FILE_ORDER)  # the values of `source.columns` that select no column


class ColumnFilter(NamedTuple):
    column_index: int
    allowed_values: list[str]


class EventColumns(NamedTuple):
    field_indices: dict[str, int]  # the column index of the item, and of any other field
    filters: list[ColumnFilter]  # from source.where
    warnings: list[str]


def map_event_columns(
    table: RawTable, source: SourceSettings, schema: SourceSchema | None
) -> EventColumns:
    """Return the columns of the fields and the filters.

    Raises UserError if an unmapped column could be the user, the time or a `where` column.
    """
    if table.head.num_columns == 1 and not table.column_names:
        return EventColumns({ITEM: 0}, [], [])
    return _ColumnMatcher(table, source, schema).map_columns()


class _ColumnMatcher:
    """Matches by the source's names first, then by standard names or the source's positions."""

    def __init__(
        self, table: RawTable, source: SourceSettings, schema: SourceSchema | None
    ) -> None:
        self._table = table
        self._where = source.where
        self._references: dict[str, int | str | None] = dict(source.columns)
        self._schema = schema
        self._header = EventHeader(table, schema.header if schema else None)
        self._column_count = len(self._header.names)
        self._field_indices: dict[str, int] = {}
        self._filter_indices: dict[str | int, int] = {}
        self._warnings: list[str] = []

    def map_columns(self) -> EventColumns:
        if self._schema and self._has_source_layout(self._schema):
            self._field_indices = dict(self._schema.field_indices)
        elif self._table.column_names:
            self._map_fields_by_name()
        else:
            self._map_fields_by_position()
        where = self._where or {}
        for key in where:
            index = self._find_filter_column(key)
            if index is not None:
                self._filter_indices[key] = index
        self._check_event_field()
        self._check_id_fields()
        self._check_time_field()
        self._check_rating_field()
        for key, allowed_values in where.items():
            if key not in self._filter_indices:
                self._check_missing_filter(key, allowed_values)
        if self._where is None and self._references[EVENT] is None:
            check_event_types(self._table, self._list_unmapped_indices())
        filters = [ColumnFilter(index, where[key]) for key, index in self._filter_indices.items()]
        return EventColumns(self._field_indices, filters, self._warnings)

    def _has_source_layout(self, schema: SourceSchema) -> bool:
        if self._table.column_names:
            return self._table.column_names == schema.header
        return self._column_count == schema.column_count

    def _map_fields_by_position(self) -> None:
        """Map a table with no header, whose layout is not known to be the source's."""
        references: dict[str, int | str | None] = {}
        for field_name, reference in self._references.items():
            if reference in NO_COLUMN:
                references[field_name] = ABSENT
            elif isinstance(reference, int):
                references[field_name] = reference
        self._field_indices = ColumnMapper(build_field_set(references), self._table).field_indices

    def _map_fields_by_name(self) -> None:
        field_names = list(HEADER_PATTERNS)
        if self._references[RATING] == ABSENT:
            field_names.remove(RATING)
        for find_column in (self._find_by_source_name, self._find_by_standard_name):
            for field_name in field_names:
                if field_name in self._field_indices:
                    continue
                index = find_column(field_name)
                if index is not None:
                    self._field_indices[field_name] = index
        if self._column_count == 1 and not self._field_indices:
            self._field_indices[ITEM] = 0
        if self._references[EVENT] is not None:
            index = self._find_by_source_name(EVENT)
            if index is None:
                index = self._header.find_name(EVENT)
            if index is not None:
                self._field_indices[EVENT] = index

    def _find_by_source_name(self, field_name: str) -> int | None:
        schema = self._schema
        if schema and schema.header and field_name in schema.field_indices:
            return self._header.find_name(schema.header[schema.field_indices[field_name]])
        reference = self._references[field_name]
        if isinstance(reference, str) and reference not in NO_COLUMN:
            return self._header.find_name(reference)
        return None

    def _find_by_standard_name(self, field_name: str) -> int | None:
        header = self._header
        unmapped_indices = self._list_unmapped_indices()
        # A column that the source has, and did not use for this field, is no substitute for it.
        new_indices = [index for index in unmapped_indices if not header.is_source_column(index)]
        if self._references[field_name] in NO_COLUMN:
            indices = [index for index in new_indices if header.names[index] == field_name]
            return header.select_one(indices, field_name)
        indices = [index for index in unmapped_indices if header.names[index] == field_name]
        if not indices:
            indices = [index for index in new_indices if header.has_field_name(index, [field_name])]
        positional_index = self._find_by_position(field_name)
        if positional_index is not None and positional_index not in indices:
            indices.append(positional_index)
        return header.select_one(indices, field_name)

    def _find_by_position(self, field_name: str) -> int | None:
        """Return the index that `source.columns` sets, if the source's names are unknown."""
        header = self._header
        reference = str(self._references[field_name])
        if header.source_names or not reference.isdigit():
            return None
        if self._schema and self._schema.column_count != self._column_count:
            return None
        index = int(reference)
        if index not in self._list_unmapped_indices() or header.is_metadata(index):
            return None
        if header.has_field_name(index, HEADER_PATTERNS.keys() - {field_name}):
            return None
        if field_name != TIME and header.build_profile(index).is_date:
            return None
        return index

    def _find_filter_column(self, key: str | int) -> int | None:
        """Return the column of a key of `source.where`. A filter on a field follows that field."""
        if self._schema and str(key) in self._schema.where_indices:
            return self._find_source_column(self._schema, self._schema.where_indices[str(key)])
        normalized_key = normalize_name(str(key))
        for field_name, reference in self._references.items():
            if reference is not None and normalize_name(str(reference)) == normalized_key:
                return self._field_indices.get(field_name)
        if str(key).isdigit():
            usable_indices = [*self._list_unmapped_indices(), self._field_indices.get(RATING)]
            return int(key) if int(key) in usable_indices else None
        index = self._header.find_name(str(key))
        if index is not None:
            return index
        for field_name, pattern in HEADER_PATTERNS.items():
            if self._references[field_name] is None and re.fullmatch(pattern, normalized_key):
                return self._field_indices.get(field_name)
        return None

    def _find_source_column(self, schema: SourceSchema, source_index: int) -> int | None:
        """Return the column that corresponds to the source's column at `source_index`."""
        if self._has_source_layout(schema):
            return source_index
        for field_name, index in schema.field_indices.items():
            if index == source_index:
                return self._field_indices.get(field_name)
        return self._header.find_name(schema.header[source_index]) if schema.header else None

    def _check_event_field(self) -> None:
        """Reject event types in an unmapped column, because every row would count as a target."""
        if self._references[EVENT] is None or EVENT in self._field_indices:
            return
        candidates = [index for index in self._list_unknown_indices() if self._could_be_type(index)]
        if candidates:
            raise UserError(
                f"{self._table.label} has no recognized column of event types, and "
                f"{self._header.describe_columns(candidates)} could be it. Name that column "
                "`event`, or remove it, so that every row counts as a target."
            )

    def _could_be_type(self, index: int) -> bool:
        if has_event_types(self._table, index):
            return True
        # Types may be any codes. Without a user column, `_check_id_fields` rejects such a column.
        return USER in self._field_indices and self._header.is_user_candidate(index)

    def _check_id_fields(self) -> None:
        header = self._header
        label = self._table.label
        if ITEM not in self._field_indices:
            columns = header.describe_columns(range(self._column_count))
            raise UserError(f"{label} has no item column, only {columns}. Name one `item`.")
        if USER in self._field_indices:
            return
        candidates = list(filter(header.is_user_candidate, self._list_unmapped_indices()))
        if candidates:
            raise UserError(
                f"{label} has no recognized user column, and {header.describe_columns(candidates)} "
                "could hold user ids. Rename the user column to `user`. For one visitor's events, "
                "keep only the columns item, time and rating."
            )

    def _check_time_field(self) -> None:
        if not self._is_missing(TIME):
            return
        header = self._header
        indices = self._list_unmapped_indices()
        candidates = [index for index in indices if header.build_profile(index).is_timestamp]
        if candidates:
            raise UserError(
                f"{self._table.label} has no recognized time column, and "
                f"{header.describe_columns(candidates)} could be it. Rename that column to `time`, "
                "or remove it."
            )

    def _check_rating_field(self) -> None:
        if not (self._schema and self._is_missing(RATING)):
            return
        header = self._header
        indices = self._list_unknown_indices()
        candidates = [index for index in indices if header.build_profile(index).is_number]
        if candidates:
            self._warnings.append(
                f"{self._table.label} has no recognized rating column, so every row counts as a "
                f"positive. If {header.describe_columns(candidates)} is the rating, rename it to "
                "`rating`."
            )

    def _check_missing_filter(self, key: str | int, allowed_values: list[str]) -> None:
        cause = f"{self._table.label} lacks column {key!r} of source.where"
        candidates = self._list_unknown_indices()
        if candidates:
            raise UserError(
                f"{cause}, which keeps {format_examples(allowed_values)}, and "
                f"{self._header.describe_columns(candidates)} could be it. Use the source's "
                f"columns, or filter the rows and keep only the columns {STANDARD_NAMES}."
            )
        if USER in self._field_indices:  # a visitor's events are not an extract of the log
            self._warnings.append(f"{cause}, so that filter is not applied.")

    def _is_missing(self, field_name: str) -> bool:
        """Return whether the source has, or may have, a field that the events lack."""
        if field_name in self._field_indices or self._references[field_name] in NO_COLUMN:
            return False
        return self._schema is None or field_name in self._schema.field_indices

    def _list_unmapped_indices(self) -> list[int]:
        mapped_indices = {*self._field_indices.values(), *self._filter_indices.values()}
        return [index for index in range(self._column_count) if index not in mapped_indices]

    def _list_unknown_indices(self) -> list[int]:
        """Return the unmapped columns that could be one of the source's under another name."""
        return [
            index
            for index in self._list_unmapped_indices()
            if not (self._header.is_source_column(index) or self._header.is_metadata(index))
        ]
