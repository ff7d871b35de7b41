"""Read events that arrive after training, with the settings with which the source was read."""

from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from ncf.core.arrow import to_arrow
from ncf.core.errors import UserError
from ncf.data.event_batch import EventBatch
from ncf.data.schema import EVENT, ID_COLUMNS, ITEM, USER
from ncf.ingest.column_profile import format_examples
from ncf.ingest.errors import AmbiguousInputError
from ncf.ingest.event_columns import EventColumns, map_event_columns
from ncf.ingest.event_fields import EVENT_FIELDS
from ncf.ingest.event_files import open_event_file
from ncf.ingest.event_types import read_event_types
from ncf.ingest.formats.raw_table import RawTable
from ncf.ingest.ids import IdColumn, read_ids
from ncf.ingest.raw_column import RawColumn
from ncf.ingest.settings import SourceSettings
from ncf.ingest.source_schema import SourceSchema

# New events have no settings of their own, so only a change of the input resolves an ambiguity.
AMBIGUITY_HINT = "Pass only the columns user, item and time, with dates such as 2024-01-31."


def read_event_batch(
    path: Path, source: SourceSettings, schema: SourceSchema | None = None
) -> EventBatch:
    """Return the events of a file. `schema` is None if the export does not store one."""
    try:
        return parse_event_batch(open_event_file(path, source, schema), source, schema)
    except AmbiguousInputError as error:
        raise UserError(f"{error} {AMBIGUITY_HINT}") from None


def parse_event_batch(
    table: RawTable, source: SourceSettings, schema: SourceSchema | None = None
) -> EventBatch:
    """Return the events of a table. They are a visitor's only if no column could be the user."""
    if schema:
        resolved_settings = {
            "time_format": source.time_format or schema.time_format,
            "decimal": source.decimal or schema.decimal,
        }
        source = source.model_copy(update=resolved_settings)
    try:
        return _read_rows(table, map_event_columns(table, source, schema), source)
    except AmbiguousInputError as error:
        raise UserError(f"{error} {AMBIGUITY_HINT}") from None


def _read_rows(table: RawTable, mapping: EventColumns, source: SourceSettings) -> EventBatch:
    columns = {name: _read_column(table, index) for name, index in mapping.field_indices.items()}
    ids = {name: read_ids(columns[name]) for name in ID_COLUMNS if name in columns}
    is_missing = {name: ids[name].is_in(["", *source.get_missing_ids(name)]) for name in ids}
    drop_masks = _compute_filter_masks(table, mapping)
    drop_masks |= {f"no {name} id": mask for name, mask in is_missing.items()}
    types = read_event_types(columns[EVENT]) if EVENT in columns else None
    if types:
        drop_masks["no event type"] = types.is_in([""])

    row_count = len(ids[ITEM].codes)
    keep_mask = np.ones(row_count, bool)
    warnings = list(mapping.warnings)
    for reason, drop_mask in drop_masks.items():
        dropped_count = np.count_nonzero(keep_mask & drop_mask)
        if dropped_count:
            warnings.append(
                f"{table.label}: skipped {dropped_count:,} of {row_count:,} row(s): {reason}."
            )
        keep_mask &= ~drop_mask

    event_columns = {
        name: field.parse_new_events(columns[name].filter_rows(keep_mask), source)
        for name, field in EVENT_FIELDS.items()
        if name in columns and keep_mask.any()
    }
    items = ids[ITEM].filter_rows(keep_mask).to_strings()
    type_names = types.filter_rows(keep_mask).to_strings() if types else None
    batch = EventBatch(
        items, columns=event_columns, warnings=tuple(warnings), type_names=type_names
    )
    if USER in ids:
        return _assign_users(batch, ids[USER], ~is_missing[USER], keep_mask)
    return batch


def _compute_filter_masks(table: RawTable, mapping: EventColumns) -> dict[str, np.ndarray]:
    """Return a (rows,) mask of the rows that each `where` filter drops, by its description."""
    drop_masks = {}
    for index, allowed_values in mapping.filters:
        label = table.format_column_label(index)
        reason = f"source.where keeps only {format_examples(allowed_values)} in column {label}"
        drop_masks[reason] = ~read_ids(_read_column(table, index)).is_in(allowed_values)
    return drop_masks


def _read_column(table: RawTable, index: int) -> RawColumn:
    values = table.read_columns([index]).column(0)
    label = table.format_column_label(index)
    return RawColumn(values, label, "the name of the column", table.locate_row)


def _assign_users(
    batch: EventBatch, users: IdColumn, has_user: np.ndarray, keep_mask: np.ndarray
) -> EventBatch:
    """Return `batch` with every user that the table names, even if all their rows are dropped."""
    user_codes = np.unique(users.codes[has_user])
    user_indices = np.searchsorted(user_codes, users.codes[keep_mask])
    user_ids = pc.take(users.unique_ids, to_arrow(user_codes))
    return batch._replace(users=user_ids, user_indices=user_indices)
