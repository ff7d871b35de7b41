"""The event log that every source reader returns."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from ncf.data.dates import MIN_EPOCH_SECONDS
from ncf.data.schema import EVENT, EVENT_COLUMNS, ID_COLUMNS
from ncf.ingest.errors import AmbiguousInputError
from ncf.ingest.settings import ABSENT
from ncf.ingest.source_schema import SourceSchema


@dataclass(frozen=True)
class EventLog:
    # One row for each event, in file order. The columns are user and item (strings, integers, or
    # a dictionary in order of first appearance), then each of the schema's EVENT_COLUMNS.
    # Dates are seconds since 1970 in UTC.
    # With `source.columns.event`, the column `event` follows, with normalized type names.
    # A source with a given split adds the boolean columns `held_out` and maybe `in_validation`.
    events: pa.Table
    titles: pa.Table | None = None  # id, title
    is_movielens: bool = False
    dropped_counts: dict[str, int] = field(default_factory=dict)  # dropped rows, by reason
    negatives: pa.Table | None = None  # user, item: the test candidates that the source lists
    messages: list[str] = field(default_factory=list)  # printed lines: how the source was read
    schema: SourceSchema | None = None  # of the first file; None for a MovieLens archive
    # For each file, in the order of `events`: a mask of its rows that are events. It aligns the
    # file's other columns with them. A MovieLens archive has none.
    keep_masks: dict[Path, np.ndarray] = field(default_factory=dict)
    # `id`, then the items file's columns as `ncf.data.item_attributes` names them: one row for each
    # distinct id of that file, if there is one. None unless `source.item_columns` names attributes.
    item_attributes: pa.Table | None = None
    # The attributes that are columns of the log, with the rows of `events`. None if there are none.
    event_attributes: pa.Table | None = None

    def __post_init__(self) -> None:
        # A reader passes only the columns that it has, so a new column changes no reader.
        object.__setattr__(self, "events", _add_null_columns(self.events))


def _add_null_columns(events: pa.Table) -> pa.Table:
    """Return `events` with an all-null column for each of EVENT_COLUMNS that it lacks."""
    nulls_by_dtype: dict[str, pa.Array] = {}  # columns of one dtype share a buffer
    for index, (name, spec) in enumerate(EVENT_COLUMNS.items(), start=len(ID_COLUMNS)):
        if name in events.column_names:
            continue
        if spec.dtype not in nulls_by_dtype:
            nulls_by_dtype[spec.dtype] = pa.nulls(len(events), pa.type_for_alias(spec.dtype))
        null_column = pa.chunked_array([nulls_by_dtype[spec.dtype]])
        events = events.add_column(index, name, null_column)
    return events


def format_timestamp(seconds: float) -> str:
    """Return an ISO 8601 time in UTC, or a plain number if it is below MIN_EPOCH_SECONDS."""
    if seconds < MIN_EPOCH_SECONDS:
        return f"{seconds:.15g}"
    return str(np.datetime64(int(seconds), "s"))


def concatenate_logs(logs_by_path: Mapping[Path, EventLog]) -> EventLog:
    """Return one log with the rows of all files, in the order of `logs_by_path`."""
    logs = list(logs_by_path.values())
    if len(logs) == 1:
        return logs[0]
    _check_same_columns(logs_by_path)
    column_types = {name: pa.type_for_alias(spec.dtype) for name, spec in EVENT_COLUMNS.items()}
    if EVENT in logs[0].events.column_names:
        column_types[EVENT] = pa.string()
    arrow_schema = pa.schema(dict.fromkeys(ID_COLUMNS, pa.string()) | column_types)
    dropped_counts: Counter[str] = Counter()
    for log in logs:
        dropped_counts.update(log.dropped_counts)
    return EventLog(
        events=pa.concat_tables(log.events.cast(arrow_schema) for log in logs),
        is_movielens=all(log.is_movielens for log in logs),
        dropped_counts=dict(dropped_counts),
        messages=[message for log in logs for message in log.messages],
        schema=logs[0].schema,
        keep_masks={path: mask for log in logs for path, mask in log.keep_masks.items()},
    )


def _check_same_columns(logs_by_path: Mapping[Path, EventLog]) -> None:
    """Raise AmbiguousInputError if only some of the files have one of EVENT_COLUMNS."""
    for name in EVENT_COLUMNS:
        paths_without = [path for path, log in logs_by_path.items() if log.events[name].null_count]
        paths_with = [path for path in logs_by_path if path not in paths_without]
        if paths_with and paths_without:
            raise AmbiguousInputError(
                f"{paths_with[-1]} has a {name} column, and {paths_without[-1]} has none.",
                {f"columns.{name}": ABSENT},
            )
