"""Parse a source table into an event log, with a printed summary of each column."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from ncf.core.arrow import build_table
from ncf.core.errors import UserError
from ncf.core.threads import map_in_threads
from ncf.data.schema import EVENT, EVENT_COLUMNS, ID_COLUMNS, ITEM, TIME, USER
from ncf.ingest import validation
from ncf.ingest.column_lookup import find_where_indices
from ncf.ingest.column_mapping import ColumnMapper, FieldSet
from ncf.ingest.column_profile import ColumnProfile, format_examples
from ncf.ingest.event_fields import EVENT_FIELDS, HEADER_PATTERNS, ParsedColumn
from ncf.ingest.event_log import EventLog
from ncf.ingest.event_types import read_event_types, validate_type_count
from ncf.ingest.filter_columns import find_filter_columns
from ncf.ingest.formats.dispatch import open_raw_table
from ncf.ingest.formats.raw_table import RawTable, build_no_rows_error
from ncf.ingest.ids import IdColumn, read_ids
from ncf.ingest.raw_column import RawColumn
from ncf.ingest.row_filter import check_event_types, compute_where_mask
from ncf.ingest.settings import ABSENT, FILE_ORDER, SourceSettings
from ncf.ingest.source_schema import SourceSchema
from ncf.ingest.unused_columns import check_unused_columns

# The header of each MovieLens ratings file, or None if it has no header.
MOVIELENS_HEADERS = {
    "u.data": None,
    "ratings.dat": None,
    "ratings.csv": ["userId", "movieId", "rating", "timestamp"],
    **{
        f"ml-{size}.inter": ["user_id:token", "item_id:token", "rating:float", "timestamp:float"]
        for size in ("100k", "1m", "10m", "20m")
    },
}
BINARY_VALUES = {"0", "1", "0.0", "1.0"}


def build_event_field_set(settings: SourceSettings) -> FieldSet:
    """Return the fields of an event, with the columns that `source.columns` selects."""
    references = dict(settings.columns)
    if settings.is_in_file_order:
        references[TIME] = ABSENT
    return build_field_set(references)


def build_field_set(references: Mapping[str, int | str | None]) -> FieldSet:
    """Return the fields of an event, with the columns that `references` selects."""
    return FieldSet(
        HEADER_PATTERNS,
        references,
        "columns",
        optional_fields=[name for name, field in EVENT_FIELDS.items() if field.is_optional],
        name_only_fields=[name for name, field in EVENT_FIELDS.items() if not field.is_inferred],
    )


def open_log_table(path: Path, settings: SourceSettings) -> RawTable:
    return open_raw_table(path, settings, build_event_field_set(settings).is_column_name)


def read_events(path: Path, settings: SourceSettings, is_full_log: bool = True) -> EventLog:
    """Return the events of one file. See `parse_events` for `is_full_log`."""
    table = open_log_table(path, settings)
    is_movielens = MOVIELENS_HEADERS.get(path.name.removesuffix(".gz"), []) == table.column_names
    log, keep_mask = _parse_rows(table, settings, is_full_log)
    return replace(log, is_movielens=is_movielens, keep_masks={path: keep_mask})


def parse_events(table: RawTable, settings: SourceSettings, is_full_log: bool = True) -> EventLog:
    """Return the events of `table`, or raise AmbiguousInputError if it could be misread.

    Pass `is_full_log=False` for a subset of a log, such as its test split. That skips the checks
    that rely on the distribution of values.
    """
    log, _ = _parse_rows(table, settings, is_full_log)
    return log


def _parse_rows(
    table: RawTable, settings: SourceSettings, is_full_log: bool
) -> tuple[EventLog, np.ndarray]:
    """Return the events of `table`, and a (rows,) mask of the rows that they come from."""
    if not len(table.head):
        raise build_no_rows_error(table.label)
    _reject_interaction_matrix(table)
    filter_indices = find_filter_columns(table, settings.where)
    mapper = ColumnMapper(build_event_field_set(settings), table, filter_indices)
    unused_column_messages = check_unused_columns(table, mapper, settings)
    if settings.where is None and is_full_log and not settings.has_event_types:
        check_event_types(table, mapper.unmapped_indices)

    columns = mapper.read_columns()
    id_columns = [columns[name] for name in ID_COLUMNS]
    ids: dict[str, IdColumn] = dict(
        zip(ID_COLUMNS, map_in_threads(read_ids, id_columns), strict=True)
    )
    if EVENT in columns:
        ids[EVENT] = read_event_types(columns[EVENT])
    keep_mask, dropped_counts = _compute_keep_mask(table, ids, settings, is_full_log)
    ids = {name: id_column.filter_rows(keep_mask) for name, id_column in ids.items()}
    summaries = {name: _summarize_ids(columns[name], ids[name]) for name in ids}
    types = ids.pop(EVENT, None)
    if types:
        validate_type_count(types, columns[EVENT], table.label)
    if is_full_log:
        _validate_ids(ids, mapper, table.label, settings)

    parsed_columns: dict[str, ParsedColumn] = {}
    for name in EVENT_COLUMNS:
        if name in columns:
            field = EVENT_FIELDS[name]
            column = columns.pop(name).filter_rows(keep_mask)
            parsed = field.parse(column, settings)
            if is_full_log and field.find_anomaly:
                mapper.report_anomaly(name, field.find_anomaly(column, parsed, ids[ITEM]))
            parsed_columns[name] = parsed
            summaries[name] = field.summarize(column, parsed)
        elif name == TIME and settings.is_in_file_order:
            parsed_columns[name] = ParsedColumn(np.arange(len(ids[ITEM].codes), dtype=float))
            summaries[name] = FILE_ORDER

    events = build_table(
        **{name: id_column.to_dictionary_array() for name, id_column in ids.items()},
        **{name: parsed.values for name, parsed in parsed_columns.items()},
    )
    if types:
        events = events.append_column(EVENT, types.to_dictionary_array())
    log = EventLog(
        events,
        dropped_counts=dropped_counts,
        messages=[*_format_messages(table, summaries), *unused_column_messages],
        schema=_build_schema(table, mapper, parsed_columns, settings),
    )
    return log, keep_mask


def _reject_interaction_matrix(table: RawTable) -> None:
    columns = table.head.columns[1:]  # the first may hold the user ids
    if len(columns) <= 3:
        return
    if all(BINARY_VALUES.issuperset(ColumnProfile(column).values) for column in columns):
        raise UserError(
            f"{table.label} looks like a matrix of 0s and 1s, with one column for each item. "
            "Expected one row for each event: convert it, as pandas' `melt` does."
        )


def _compute_keep_mask(
    table: RawTable, ids: Mapping[str, IdColumn], settings: SourceSettings, is_full_log: bool
) -> tuple[np.ndarray, dict[str, int]]:
    """Return a (rows,) mask of the rows to keep, and the number of dropped rows by reason.

    A row counts under its first reason only. The reasons are keys of metrics/dataset.json.
    """
    drop_masks = {}
    if settings.where:
        drop_masks["not_in_where"] = ~compute_where_mask(table, settings.where, is_full_log)
    for name, reason in ((USER, "no_user"), (ITEM, "no_item")):
        drop_masks[reason] = ids[name].is_in(["", *settings.get_missing_ids(name)])
    if EVENT in ids:
        drop_masks["no_event_type"] = ids[EVENT].is_in([""])
    keep_mask = np.ones(len(ids[USER].codes), bool)
    dropped_counts = {}
    for reason, drop_mask in drop_masks.items():
        dropped_counts[reason] = int(np.count_nonzero(keep_mask & drop_mask))
        keep_mask &= ~drop_mask
    if not keep_mask.any():
        fields = "both a user id and an item id"
        if EVENT in ids:
            fields = "a user id, an item id and an event type"
        raise UserError(
            f"No row of {table.label} has {fields} after filtering. Check source.columns, "
            "source.where and source.missing_ids."
        )
    return keep_mask, dropped_counts


def _validate_ids(
    ids: Mapping[str, IdColumn], mapper: ColumnMapper, table_label: str, settings: SourceSettings
) -> None:
    if settings.missing_ids is None:
        validation.check_missing_id_markers(ids, table_label)
    mapper.report_anomaly(USER, validation.find_user_anomaly(ids[USER]))
    if validation.has_single_user(ids[USER]):
        raise UserError(
            f"{table_label} has only one user, {format_examples(ids[USER].unique_ids)}, and "
            "training needs many. Check source.columns.user and source.where."
        )
    mapper.report_anomaly(ITEM, validation.find_item_anomaly(ids[ITEM], ids[USER]))


def _summarize_ids(column: RawColumn, ids: IdColumn) -> str:
    examples = format_examples(ids.unique_ids[:3].to_pylist())
    return f"column {column.label}: {len(ids.unique_ids):,} distinct, such as {examples}"


def _format_messages(table: RawTable, summaries: Mapping[str, str]) -> list[str]:
    """Return one line for the file's format, and one for each field."""
    format_messages = list(table.messages)
    if table.column_names is None:
        format_messages.append("no header, so columns count from 0")
    summaries = dict.fromkeys(HEADER_PATTERNS, ABSENT) | dict(summaries)
    field_lines = [f"  {name}: {summary}" for name, summary in summaries.items()]
    return [f"{table.label}: {'; '.join(format_messages)}", *field_lines]


def _build_schema(
    table: RawTable,
    mapper: ColumnMapper,
    parsed_columns: Mapping[str, ParsedColumn],
    settings: SourceSettings,
) -> SourceSchema:
    schema = SourceSchema(
        header=table.column_names,
        column_count=table.head.num_columns,
        field_indices=mapper.field_indices,
        where_indices=find_where_indices(table, settings.where or {}),
        delimiter=table.delimiter,
    )
    for parsed in parsed_columns.values():
        schema = schema.model_copy(update=parsed.resolved_settings)
    return schema
