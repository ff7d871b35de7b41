"""Locate any column of the log or of an items file, and align a log's column with its events."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ncf.core.errors import UserError
from ncf.core.settings import format_suggestion
from ncf.ingest.column_lookup import find_column_index, match_columns
from ncf.ingest.event_log import EventLog
from ncf.ingest.events import open_log_table
from ncf.ingest.formats.raw_table import RawTable, build_raw_table
from ncf.ingest.items_file import ItemsFile, read_raw_columns
from ncf.ingest.movielens import COLUMN_TYPES, read_movielens_archive
from ncf.ingest.raw_column import RawColumn
from ncf.ingest.settings import SourceSettings


class UnknownColumnError(UserError):
    """Neither the log nor an items file has a column of the requested name."""


class ColumnLocation(NamedTuple):
    items_file: ItemsFile | None  # None for a column of the log
    table: RawTable  # of the log's first file, or of the items file
    column_index: int

    @property
    def is_in_log(self) -> bool:
        return self.items_file is None

    @property
    def name(self) -> str:
        """The name in the header, or the index if there is no header."""
        names = self.table.column_names
        return names[self.column_index] if names else str(self.column_index)

    def get_field_name(self, log: EventLog) -> str | None:
        """Return the field, such as "user", that this column of the log holds, if any."""
        if log.schema is None:  # a MovieLens archive
            return dict(enumerate(COLUMN_TYPES)).get(self.column_index)
        fields = {index: name for name, index in log.schema.field_indices.items()}
        return fields.get(self.column_index)


class SourceColumns:
    """Opens the log's first file, at `log_path`, only if a name needs it and `log_table` is None.

    `setting_label` names the setting or the option that the columns' names come from.
    """

    def __init__(
        self,
        settings: SourceSettings,
        setting_label: str,
        items_files: Sequence[ItemsFile],
        log_path: Path,
        log_table: RawTable | None = None,
    ) -> None:
        self.settings = settings
        self.items_files = items_files
        self._setting_label = setting_label
        self._log_path = log_path
        self._log_table = log_table

    def locate_column(
        self, name: str, prefers_log: bool, other_names: Sequence[str] = ()
    ) -> ColumnLocation:
        """Return the column `name`. The items files are searched first, unless `prefers_log`.

        If there is none, raise a UserError that suggests a column or one of `other_names`.
        """
        searches = [self._search_items_files, self._search_log]
        for search in reversed(searches) if prefers_log else searches:
            if location := search(name):
                return location
        all_tables = [self._open_log_table(), *(file.table for file in self.items_files)]
        tables = {table.label: table for table in all_tables}
        valid_names = list(other_names)
        for table in tables.values():
            valid_names += table.column_names or map(str, range(table.head.num_columns))
        raise UnknownColumnError(
            f"{self._setting_label} has {name!r}, which is not a column of {' or '.join(tables)}. "
            + format_suggestion(name, list(filter(str.isprintable, dict.fromkeys(valid_names))))
        )

    def read_log_columns(
        self, locations: Sequence[ColumnLocation], log: EventLog
    ) -> list[list[RawColumn]]:
        """Return, for each file of the log, the columns at `locations` in its rows of `log`."""
        label = self._setting_label
        first_indices = [location.column_index for location in locations]
        if not log.keep_masks:
            return [read_raw_columns(self._open_log_table(), first_indices, label)]
        columns_by_file = []
        for path, keep_mask in log.keep_masks.items():
            table = self._open_log_table()
            indices = first_indices
            if path != self._log_path:
                table = open_log_table(path, self.settings)
                indices = [find_column_index(table, location.name, label) for location in locations]
            columns = read_raw_columns(table, indices, label)
            columns_by_file.append([column.filter_rows(keep_mask) for column in columns])
        return columns_by_file

    def _search_items_files(self, name: str) -> ColumnLocation | None:
        for file in self.items_files:
            index = file.find_column(name, self._setting_label)
            if index is not None:
                return ColumnLocation(file, file.table, index)
        return None

    def _search_log(self, name: str) -> ColumnLocation | None:
        table = self._open_log_table()
        if not match_columns(table, name):
            return None
        return ColumnLocation(None, table, find_column_index(table, name, self._setting_label))

    def _open_log_table(self) -> RawTable:
        if self._log_table is None:
            self._log_table = _open_log_file(self._log_path, self.settings)
        return self._log_table


def _open_log_file(path: Path, settings: SourceSettings) -> RawTable:
    """Return the file's table. That of a MovieLens archive has the names of the event fields."""
    log = read_movielens_archive(path, settings) if path.suffix.lower() == ".zip" else None
    if log is None:
        return open_log_table(path, settings)
    return build_raw_table(log.events, str(path), log.events.column_names, lambda _: str(path))
