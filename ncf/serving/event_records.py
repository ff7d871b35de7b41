"""Parse one user's new events from dicts, such as those of a JSON request, with no file reader."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from ncf.artifacts import keys
from ncf.core.arrow import build_string_array
from ncf.core.ids import normalize_id
from ncf.core.settings import format_suggestion
from ncf.data.event_batch import EventBatch
from ncf.data.event_types import EventTypes, normalize_type_name
from ncf.data.schema import EVENT, ITEM, RATING, TIME, USER
from ncf.serving.errors import FieldError
from ncf.serving.values import (
    MAX_QUOTED_LENGTH,
    convert_to_seconds,
    parse_date,
    parse_number,
    quote_value,
)

FIELD_NAMES = (ITEM, USER, TIME, RATING, EVENT)
MAX_EPOCH_SECONDS = 1e11  # a larger number counts milliseconds, microseconds or nanoseconds
TICKS_PER_SECOND = (1, 1e3, 1e6, 1e9)


class UserEvents(NamedTuple):
    user: str | None
    batch: EventBatch  # with no users


class _Cell(NamedTuple):
    field: str  # such as "events.2.time"
    value: object

    def build_error(self, expectation: str) -> FieldError:
        message = f"Invalid {self.field} {quote_value(self.value)}: expected {expectation}."
        return FieldError(self.field, message)

    def to_text(self) -> str:
        if isinstance(self.value, bool) or not isinstance(self.value, str | int | float):
            raise self.build_error("text or a number")
        return str(self.value).strip()


class EventRecordParser:
    """A key is one of FIELD_NAMES, or a column of the source, as an export's `metadata` has it."""

    def __init__(self, metadata: Mapping[str, Any]) -> None:
        source = metadata.get(keys.SOURCE) or {}
        schema = metadata.get(keys.SOURCE_SCHEMA) or {}
        header = schema.get("header") or []
        self._event_types = EventTypes.from_metadata(metadata)
        self._time_format = source.get("time_format") or schema.get("time_format")
        self._ignores_ratings = source.get("columns", {}).get(RATING) == "none"
        missing_ids = source.get("missing_ids") or []
        if isinstance(missing_ids, Mapping):
            missing_ids = missing_ids.get(ITEM, [])
        self._missing_item_ids = {"", *map(normalize_id, missing_ids)}

        # A column that the source has, but that is no field, maps to its own name.
        self._name_by_key = {name: name for name in (*FIELD_NAMES, *header)}
        if header:
            self._name_by_key |= {header[i]: name for name, i in schema["field_indices"].items()}
        self._allowed_values: dict[str, set[str]] = {}  # of source.where, by mapped name
        for key, values in (source.get("where") or {}).items():
            index = schema.get("where_indices", {}).get(str(key))
            column_name = header[index] if header and index is not None else str(key)
            name = self._name_by_key.setdefault(column_name, column_name)
            self._allowed_values[name] = set(map(normalize_id, values))

    def parse_events(self, records: Sequence[object], user: str | None) -> UserEvents:
        """Return the events, and the user that they name, who must be `user` if that is given."""
        rows = [self._map_keys(record, f"events.{index}") for index, record in enumerate(records)]
        for row in rows:
            row_user = row[USER].to_text() if USER in row else None
            user = user or row_user
            if user and row_user and normalize_id(row_user) != normalize_id(user):
                raise row[USER].build_error(f"{quote_value(user)}, since a request has one user")
        if any(TIME in row for row in rows):
            for index, row in enumerate(rows):
                if TIME not in row:
                    raise _Cell(f"events.{index}.time", None).build_error(
                        "a time, since another event has one"
                    )

        warnings = []
        kept_rows = list(filter(self._is_kept, rows))
        if len(kept_rows) < len(rows):
            warnings.append(
                f"Skipped {len(rows) - len(kept_rows):,} event(s) that have no item id, or that "
                "source.where drops."
            )
        columns = {}
        if kept_rows and TIME in kept_rows[0]:
            columns[TIME] = np.array([self._parse_time(row[TIME]) for row in kept_rows])
        if any(RATING in row for row in kept_rows):
            if self._ignores_ratings:
                warnings.append("Ratings are ignored, because source.columns.rating is none.")
            else:
                columns[RATING] = np.array([_parse_rating(row.get(RATING)) for row in kept_rows])
        type_names = None
        if self._event_types:
            default = _Cell(EVENT, self._event_types.targets[0])
            texts = (row.get(EVENT, default).to_text() for row in kept_rows)
            type_names = build_string_array(map(normalize_type_name, texts))
        items = build_string_array(row[ITEM].to_text() for row in kept_rows)
        batch = EventBatch(items, columns=columns, warnings=tuple(warnings), type_names=type_names)
        return UserEvents(user, batch)

    def _map_keys(self, record: object, field: str) -> dict[str, _Cell]:
        """Return the values that are not null, by the names of their fields."""
        if not isinstance(record, Mapping):
            raise _Cell(field, record).build_error('an object like {"item": "50"}')
        row: dict[str, _Cell] = {}
        for key, value in record.items():
            cell = _Cell(f"{field}.{key}", value)
            name = self._name_by_key.get(key)
            if name is None:
                hint = format_suggestion(str(key)[:MAX_QUOTED_LENGTH], list(self._name_by_key))
                raise FieldError(
                    cell.field, f"{field} has an unknown key {quote_value(key)}. {hint}"
                )
            if value is None:
                continue
            if name in row:
                raise FieldError(cell.field, f"{field} gives its {name} twice. Remove {key!r}.")
            if name == EVENT and not self._event_types and name not in self._allowed_values:
                raise cell.build_error("no event type, since the model was fitted without types")
            row[name] = cell
        if ITEM not in row:
            raise FieldError(f"{field}.item", f"{field} has no item. Add the key `item`.")
        return row

    def _is_kept(self, row: Mapping[str, _Cell]) -> bool:
        for name, allowed_values in self._allowed_values.items():
            if name in row:
                value = row[name].value
                text = str(value).lower() if isinstance(value, bool) else row[name].to_text()
                if normalize_id(text) not in allowed_values:
                    return False
        return normalize_id(row[ITEM].to_text()) not in self._missing_item_ids

    def _parse_time(self, cell: _Cell) -> float:
        """Return the time as the stored events have it: seconds since 1970, or a plain number."""
        number = parse_number(cell.value)
        if self._time_format == "number":
            if number is None:
                raise cell.build_error("a number, as the source's times are")
            return number
        seconds = parse_date(cell.value)
        if seconds is not None:
            return seconds
        if self._time_format:
            with suppress(ValueError):
                return convert_to_seconds(datetime.strptime(str(cell.value), self._time_format))
        for ticks_per_second in TICKS_PER_SECOND:
            if number is not None and abs(number) < ticks_per_second * MAX_EPOCH_SECONDS:
                return number / ticks_per_second
        raise cell.build_error("a date such as 2024-01-31T09:30:00Z, or seconds since 1970")


def _parse_rating(cell: _Cell | None) -> float:
    if cell is None:
        return math.nan
    rating = float(cell.value) if isinstance(cell.value, bool) else parse_number(cell.value)
    if rating is None:
        raise cell.build_error("a finite number such as 4.5")
    return rating
