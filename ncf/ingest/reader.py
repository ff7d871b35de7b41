"""Read a source's events, titles and attributes, with the reader that `source.path` requires."""

from dataclasses import replace
from pathlib import Path

from ncf.core.errors import UserError
from ncf.ingest.ambiguity import read_or_suggest_settings
from ncf.ingest.attribute_suggestions import suggest_attributes
from ncf.ingest.attributes import add_attributes
from ncf.ingest.column_mapping import ColumnMapper
from ncf.ingest.errors import AmbiguousInputError
from ncf.ingest.event_log import EventLog, concatenate_logs
from ncf.ingest.events import build_event_field_set, open_log_table, read_events
from ncf.ingest.filter_columns import find_filter_columns
from ncf.ingest.given_split import read_given_split
from ncf.ingest.items_file import SETTING_LABEL
from ncf.ingest.movielens import read_movielens_archive
from ncf.ingest.settings import SourceSettings
from ncf.ingest.source_columns import SourceColumns
from ncf.ingest.source_files import find_first_event_path, list_source_files, open_items_files
from ncf.ingest.split_files import detect_split_names
from ncf.ingest.titles import read_titles, select_titles


def read_source(settings: SourceSettings, needs_times: bool = False) -> EventLog:
    """Return the source's events, or raise a UserError that suggests settings if it is ambiguous.

    `needs_times` says that the split requires a time column.
    """
    return read_or_suggest_settings(_read_log, settings, needs_times, _suggest_time_column)


def read_source_events(settings: SourceSettings) -> EventLog:
    """Return the events of `read_source`, without reading an items file or any attribute."""
    return read_or_suggest_settings(_read_event_files, settings, False, _suggest_time_column)


def _read_log(settings: SourceSettings) -> EventLog:
    log = _read_event_files(settings)
    items_files = open_items_files(settings)
    title_tables = [read_titles(file) for file in items_files if file.title_index is not None]
    log = replace(log, titles=select_titles(title_tables) if title_tables else None)
    # What is also a file of events has held-out rows, so its columns count as those of the log.
    catalog_files = [file for file in items_files if not file.is_log]
    suggestions = suggest_attributes(catalog_files, log.schema, settings)
    columns = SourceColumns(settings, SETTING_LABEL, catalog_files, find_first_event_path(settings))
    log, warnings = add_attributes(log, columns)
    return replace(log, messages=[*log.messages, *warnings, *suggestions])


def _read_event_files(settings: SourceSettings) -> EventLog:
    files = list_source_files(settings)
    if detect_split_names(files.split_candidates):
        return read_given_split(files.split_candidates, settings)
    return concatenate_logs({path: _read_file(path, settings) for path in files.event_paths})


def _read_file(path: Path, settings: SourceSettings) -> EventLog:
    if path.suffix.lower() == ".zip":
        log = read_movielens_archive(path, settings)
        if log is not None:
            if settings.has_event_types:
                raise UserError(
                    f"source.columns.event is set, but {path} is a MovieLens archive, which has no "
                    "event types. Set it and binarize.targets to null."
                )
            return log
    return read_events(path, settings)


def _suggest_time_column(settings: SourceSettings) -> AmbiguousInputError | None:
    """Return an error that suggests a time column for a source in which none was recognized."""
    if settings.columns.time is not None:
        return None
    field_set = build_event_field_set(settings)
    raw_table = open_log_table(find_first_event_path(settings), settings)
    filter_columns = find_filter_columns(raw_table, settings.where)
    return ColumnMapper(field_set, raw_table, filter_columns).suggest_time()
