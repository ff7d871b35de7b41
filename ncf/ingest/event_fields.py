"""How each per-event column is recognized, parsed, validated and summarized.

`EVENT_FIELDS` has one entry for each of `ncf.data.schema.EVENT_COLUMNS`. The source reader and the
reader of new events both use it, so a new column needs no other change in ingest.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from ncf.core.arrow import to_arrow, to_numpy
from ncf.core.errors import UserError
from ncf.data.schema import EVENT_COLUMNS, RATING, TIME
from ncf.ingest.column_names import ID_PATTERNS, ITEM_WORDS
from ncf.ingest.column_profile import ColumnProfile, format_examples
from ncf.ingest.errors import AmbiguousInputError
from ncf.ingest.ids import IdColumn
from ncf.ingest.raw_column import RawColumn, detect_decimal_mark, read_numbers
from ncf.ingest.settings import ABSENT, SourceSettings
from ncf.ingest.timestamps import (
    PLAIN_NUMBERS,
    TimeColumn,
    format_date,
    get_time_format,
    read_times,
)
from ncf.ingest.validation import Anomaly, find_time_anomaly, has_rounded_times

SAMPLE_ROW_COUNT = 1000  # the rows from which a summary takes its examples
BLANK_PATTERN = r"^(|n/?a|nan|null|none|\\N)$"  # how programs write a missing number


class ParsedColumn(NamedTuple):
    values: np.ndarray  # (rows,), in the dtype that the schema gives the column
    format_name: str = ""  # for the summary, such as "%d.%m.%Y"
    # The settings that parsing resolved, by SourceSchema field, to be applied to new events.
    resolved_settings: Mapping[str, str | None] = MappingProxyType({})


def format_summary(column: RawColumn, distinct_count: int, format_name: str = "") -> str:
    """Return the printed description of a column, with examples from its first rows."""
    examples = format_examples(ColumnProfile(column.values[:SAMPLE_ROW_COUNT]).values)
    label = f"{column.label} ({format_name})" if format_name else column.label
    return f"column {label}: {distinct_count:,} distinct, such as {examples}"


def _summarize_values(column: RawColumn, parsed: ParsedColumn) -> str:
    return format_summary(column, len(pc.unique(to_arrow(parsed.values))), parsed.format_name)


@dataclass(frozen=True)
class EventField:
    header_pattern: str  # must match the whole of a normalized column name
    parse: Callable[[RawColumn, SourceSettings], ParsedColumn]
    summarize: Callable[[RawColumn, ParsedColumn], str] = _summarize_values
    is_optional: bool = True  # whether a source may lack the column
    # Whether the column is also inferred from its position and its values. This needs rules in
    # `column_profile`. Otherwise only `header_pattern` or `source.columns` selects it.
    is_inferred: bool = False
    # Checks the source's column against the item column, unless `source.columns` selects it.
    find_anomaly: Callable[[RawColumn, ParsedColumn, IdColumn], Anomaly | None] | None = None
    # Replaces `parse` for new events, whose format may differ from the source's.
    parse_batch: Callable[[RawColumn, SourceSettings], np.ndarray] | None = None

    def parse_new_events(self, column: RawColumn, settings: SourceSettings) -> np.ndarray:
        if self.parse_batch is None:
            return self.parse(column, settings).values
        return self.parse_batch(column, settings)


def _parse_ratings(column: RawColumn, settings: SourceSettings) -> ParsedColumn:
    """With event types, a blank is NaN, because a view has no quantity."""
    if not settings.has_event_types:
        return _parse_present_ratings(column, settings)
    if column.is_numeric:
        is_present = ~np.isnan(read_numbers(column, None))
    else:
        is_blank = pc.match_substring_regex(column.to_strings(), BLANK_PATTERN, ignore_case=True)
        is_present = ~to_numpy(is_blank)
    ratings = np.full(len(is_present), np.nan)
    if not is_present.any():
        return ParsedColumn(ratings)
    parsed = _parse_present_ratings(column.filter_rows(is_present), settings)
    ratings[is_present] = parsed.values
    return parsed._replace(values=ratings)


def _parse_present_ratings(column: RawColumn, settings: SourceSettings) -> ParsedColumn:
    ratings = read_numbers(column, settings.decimal)
    if not np.isfinite(ratings).all():
        row_index = int(np.isfinite(ratings).argmin())
        problem = "is not a number. Correct it, or let every row count as a positive."
        raise AmbiguousInputError(
            column.describe_value(row_index, problem), {f"columns.{RATING}": ABSENT}
        )
    decimal_mark = detect_decimal_mark(column, ratings)
    return ParsedColumn(ratings, resolved_settings={"decimal": decimal_mark})


def _parse_batch_ratings(column: RawColumn, settings: SourceSettings) -> np.ndarray:
    """Parse with the source's decimal mark, or else with the one that the values identify."""
    with suppress(AmbiguousInputError):
        return _parse_ratings(column, settings).values
    try:
        return _parse_ratings(column, settings.model_copy(update={"decimal": None})).values
    except AmbiguousInputError as error:
        raise UserError(f"{error} Write ratings such as 4.5, or remove the column.") from None


def _parse_times(column: RawColumn, settings: SourceSettings) -> ParsedColumn:
    times = read_times(column, settings)
    return ParsedColumn(times.seconds, times.format_name, {"time_format": get_time_format(times)})


def _parse_batch_times(column: RawColumn, settings: SourceSettings) -> np.ndarray:
    """Parse in the source's format, or else in one that the values alone identify."""
    try:
        return read_times(column, settings).seconds
    except UserError as error:
        if not (settings.time_format or settings.decimal):
            raise
        autodetect_settings = settings.model_copy(update={"time_format": None, "decimal": None})
        times = read_times(column, autodetect_settings)
        # One mistyped date must not swap the day and month of all the others.
        swapped_format = times.format_name.translate(str.maketrans("dm", "md"))
        if "%d" in times.format_name and (settings.time_format or "").startswith(swapped_format):
            raise UserError(f"{error} The source's dates are {settings.time_format}.") from None
        return times.seconds


def _find_time_anomaly(column: RawColumn, parsed: ParsedColumn, items: IdColumn) -> Anomaly | None:
    return find_time_anomaly(column, TimeColumn(parsed.values, parsed.format_name), items)


def _summarize_times(column: RawColumn, parsed: ParsedColumn) -> str:
    seconds = parsed.values
    format_time = "{:,.10g}".format if parsed.format_name == PLAIN_NUMBERS else format_date
    summary = format_summary(column, _count_distinct_times(seconds), parsed.format_name)
    summary += f"; from {format_time(seconds.min())} to {format_time(seconds.max())}"
    if has_rounded_times(column):
        summary += "; they have lost their last digits"
    return summary


def _count_distinct_times(seconds: np.ndarray) -> int:
    # One quartile at a time, because a sorted copy of all values would set the peak memory.
    bounds = [-np.inf, *np.quantile(seconds[::101], [0.25, 0.5, 0.75]), np.inf]
    distinct_count = 0
    for low, high in pairwise(bounds):
        quartile = seconds[(low <= seconds) & (seconds < high)]
        quartile.sort()
        distinct_count += len(quartile) - int(np.count_nonzero(quartile[1:] == quartile[:-1]))
    return distinct_count


EVENT_FIELDS: dict[str, EventField] = {
    RATING: EventField(
        header_pattern=(
            f"({ITEM_WORDS}|user|review|star|order)?"
            "(rating|score|star|quantity|qty|weight|count|label)s?"
            "|overall|plays|playcount|click(s|ed)?|liked|purchased|bought"
        ),
        parse=_parse_ratings,
        parse_batch=_parse_batch_ratings,
        is_inferred=True,
    ),
    TIME: EventField(
        header_pattern=(
            "(order|invoice|purchase|event|transaction|review|rating|interaction|sale|created"
            "|unix)*(timestamp|datetime|time|date|ts)(utc|ms)?"
            "|(created|ordered|purchased|rated|occurred)(at|on)"
        ),
        parse=_parse_times,
        parse_batch=_parse_batch_times,
        summarize=_summarize_times,
        find_anomaly=_find_time_anomaly,
        is_inferred=True,
    ),
}

# The header pattern of each id column and each per-event column, in the schema's order.
HEADER_PATTERNS = ID_PATTERNS | {name: EVENT_FIELDS[name].header_pattern for name in EVENT_COLUMNS}
