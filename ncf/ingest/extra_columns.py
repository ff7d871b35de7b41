"""Read any column of the log or of the items file as text, such as one that defines segments."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from ncf.core.errors import UserError
from ncf.data.schema import ID_COLUMNS
from ncf.ingest.attribute_lists import join_lists
from ncf.ingest.event_log import EventLog
from ncf.ingest.items_file import read_raw_columns
from ncf.ingest.raw_column import RawColumn
from ncf.ingest.reader import read_source_events
from ncf.ingest.settings import SourceSettings
from ncf.ingest.source_columns import ColumnLocation, SourceColumns
from ncf.ingest.source_files import find_first_event_path, open_items_files


class ExtraColumnReader:
    """Reads a source's events only if a column needs them.

    `setting_label` names the setting or the option that the columns' names come from.
    """

    def __init__(self, settings: SourceSettings, setting_label: str) -> None:
        self.settings = settings
        self._setting_label = setting_label

    @cached_property
    def log(self) -> EventLog:
        return read_source_events(self.settings)

    def locate_column(self, name: str, other_names: Sequence[str] = ()) -> ColumnLocation:
        """Return the column `name` of the log, or else of the items file.

        If there is none, raise a UserError that suggests a column or one of `other_names`.
        """
        return self._columns.locate_column(name, prefers_log=True, other_names=other_names)

    def get_id_field(self, location: ColumnLocation) -> str | None:
        """Return "user" or "item" if the log's column at `location` holds those ids."""
        field_name = location.get_field_name(self.log)
        return field_name if field_name in ID_COLUMNS else None

    def read_log_column(self, location: ColumnLocation) -> pa.ChunkedArray:
        """Return the column's text for each of `log.events`."""
        columns_by_file = self._columns.read_log_columns([location], self.log)
        chunks = [chunk for [column] in columns_by_file for chunk in _read_text(column).chunks]
        return pa.chunked_array(chunks, pa.string())

    def read_items_column(self, location: ColumnLocation) -> tuple[pa.Array, pa.ChunkedArray]:
        """Return the item id and the column's text, for each row of the items file."""
        assert location.items_file
        [column] = read_raw_columns(location.table, [location.column_index], self._setting_label)
        return location.items_file.ids.to_strings(), _read_text(column)

    @cached_property
    def _columns(self) -> SourceColumns:
        path = find_first_event_path(self.settings)
        if not path.exists():
            raise UserError(
                f"{self._setting_label} names a column, but {path} does not exist. Restore the "
                "source, with `dvc pull` if DVC tracks it."
            )
        items_files = open_items_files(self.settings)
        return SourceColumns(self.settings, self._setting_label, items_files, path)


def _read_text(column: RawColumn) -> pa.ChunkedArray:
    """Return a column as stripped text, in which NaN is blank and a list's tags are joined."""
    if pa.types.is_floating(column.values.type):
        column = replace(column, values=pc.if_else(pc.is_nan(column.values), None, column.values))
    return join_lists(column)
