"""Read a time column as seconds since 1970. A time with no zone is taken as UTC.

One format must match the whole column.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncf.core.arrow import to_numpy
from ncf.core.ids import normalize_ids
from ncf.data.dates import MIN_EPOCH_SECONDS, SECONDS_PER_DAY
from ncf.ingest.date_formats import (
    KNOWN_FORMATS,
    DateFormats,
    add_offset_patterns,
    add_time_of_day_patterns,
    parse_dates,
    select_best_formats,
)
from ncf.ingest.errors import AmbiguousInputError
from ncf.ingest.raw_column import RawColumn, match_regex, read_numbers
from ncf.ingest.settings import SourceSettings
from ncf.ingest.time_zones import ZONED_TIME_PATTERN, replace_zone_names, strip_zones

NUMBER_TIME_FORMAT = "number"  # the source.time_format for numbers that only give an order
PLAIN_NUMBERS = "plain numbers"  # the format_name of such a column
NUMBER_PATTERN = r"^-?(\d*[.,]?\d+([eE]\+?\d+)?|\d{1,3}(,\d{3})+)$"
SAMPLE_ROW_COUNT = 99

# Dates written as numbers, year first: the exclusive bounds for 1900 to 2100, by pattern.
COMPACT_DATE_RANGES = {
    "%Y%m%d": (1900e4, 2100e4),
    "%Y%m%d%H%M": (1900e8, 2100e8),
    "%Y%m%d%H%M%S": (1900e10, 2100e10),
}
# Dates written as numbers, year last. Their numeric order is not their chronological order.
YEAR_LAST_PATTERNS = ["%d%m%Y", "%m%d%Y", "%m%Y", "%m.%Y", "%d%m%y", "%m%d%y"]
YEAR_2010_SECONDS = 1.262e9
SECONDS_PER_YEAR = 3.156e7

# Spreadsheets store a date as a serial number of days.
SERIAL_DAY_1970 = 25_569
SERIAL_DAY_1990 = 32_874
SERIAL_DAY_2050 = 54_789

MAX_EPOCH_SECONDS = 1e11  # the year 5138; a larger number is in one of SUBSECOND_UNITS
SUBSECOND_UNITS = {"milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}  # per second
ARROW_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class TimeColumn(NamedTuple):
    seconds: np.ndarray  # (row_count,) float64
    format_name: str  # a strptime pattern, or a description such as "seconds since 1970"


def read_times(column: RawColumn, settings: SourceSettings) -> TimeColumn:
    """Return the column's times, parsed by source.time_format or else by the detected format."""
    if pa.types.is_timestamp(column.values.type) or pa.types.is_date(column.values.type):
        return _convert_arrow_timestamps(column)
    time_format = settings.time_format
    if time_format in YEAR_LAST_PATTERNS:
        column = replace(column, values=_restore_zeros(column, time_format))
    if time_format and time_format != NUMBER_TIME_FORMAT:
        formats = {time_format: add_time_of_day_patterns(time_format)}
        return _parse_text_times(column, formats, settings)
    if not time_format and not _is_mostly_numbers(column):
        return _parse_text_times(column, KNOWN_FORMATS, settings)
    numbers = read_numbers(column, settings.decimal)
    column.reject_rows(~np.isfinite(numbers), "is not a number")
    if time_format == NUMBER_TIME_FORMAT:
        return TimeColumn(numbers, PLAIN_NUMBERS)
    times = _convert_numeric_times(column, numbers)
    if times.format_name == PLAIN_NUMBERS:
        _reject_year_last_dates(column)
    return times


def is_date_column(sample: pa.Array) -> bool:
    """Return whether one known date format parses more than 90% of the strings in `sample`."""
    strings = strip_zones(sample)
    formats = select_best_formats(strings, KNOWN_FORMATS)
    return any(
        np.isnan(parse_dates(strings, patterns)).mean() < 0.1 for patterns in formats.values()
    )


def get_time_format(times: TimeColumn) -> str | None:
    """Return the time_format that parses other values as `times` were parsed, if they need one."""
    if times.format_name == PLAIN_NUMBERS:
        return NUMBER_TIME_FORMAT
    return times.format_name if "%" in times.format_name else None


def format_date(seconds: float) -> str:
    """Return the UTC date, followed by the time of day unless it is midnight."""
    return str(np.datetime64(int(seconds), "s")).replace("T", " ").removesuffix(" 00:00:00")


def _convert_arrow_timestamps(column: RawColumn) -> TimeColumn:
    timestamps = column.values
    if not pa.types.is_timestamp(timestamps.type):
        timestamps = timestamps.cast(pa.timestamp("s"))
    column.reject_rows(to_numpy(timestamps.is_null()), "is not a date")
    ticks_per_second = ARROW_TICKS_PER_SECOND[timestamps.type.unit]
    seconds, remaining_ticks = np.divmod(to_numpy(timestamps.cast(pa.int64())), ticks_per_second)
    return TimeColumn(seconds + remaining_ticks / ticks_per_second, "dates")


def _is_mostly_numbers(column: RawColumn) -> bool:
    if column.is_numeric:
        return True
    sample = column.take_first(SAMPLE_ROW_COUNT).to_strings()
    return bool(match_regex(sample, NUMBER_PATTERN).mean() > 0.5)


def _restore_zeros(column: RawColumn, pattern: str) -> pa.ChunkedArray:
    """Return the column as strings, with the leading or trailing zero that a number has lost."""
    strings = normalize_ids(column.to_strings())
    width = len(pattern.replace("%Y", "YYYY"))  # every other directive has two digits
    if "." in pattern:
        strings = pc.replace_substring_regex(strings, r"\.(\d{3})$", r".\10")
    is_one_short = pc.equal(pc.binary_length(strings), width - 1)
    return pc.if_else(is_one_short, pc.utf8_lpad(strings, width, "0"), strings)


def _reject_year_last_dates(column: RawColumn) -> None:
    """Raise AmbiguousInputError if all numbers may be dates such as 28112023 or 11.2023."""
    sample = column.take_first(SAMPLE_ROW_COUNT).to_strings()
    if not match_regex(sample, r"^(\d{5,8}(\.0)?|\d\d?\.\d{3,4})$").all():
        return
    unique_column = replace(column, values=pa.chunked_array([pc.unique(column.values)[:100_000]]))
    matching_patterns = []
    for pattern in YEAR_LAST_PATTERNS:
        seconds = parse_dates(_restore_zeros(unique_column, pattern), [pattern])
        if (abs(seconds - YEAR_2010_SECONDS) < 40 * SECONDS_PER_YEAR).all():
            matching_patterns.append(pattern)
    if matching_patterns:
        time_formats = [*matching_patterns[:3], NUMBER_TIME_FORMAT]
        raise AmbiguousInputError(
            column.describe_value(0, "may be a date or a plain number."),
            *({"time_format": time_format} for time_format in time_formats),
        )


def _convert_numeric_times(column: RawColumn, numbers: np.ndarray) -> TimeColumn:
    """Return the (row_count,) `numbers` as times, in the format that their range implies."""
    minimum = numbers.min()
    maximum = numbers.max()
    for pattern, (lower_bound, upper_bound) in COMPACT_DATE_RANGES.items():
        if lower_bound < minimum and maximum < upper_bound:
            digits = pa.chunked_array([numbers.astype(np.int64)]).cast(pa.string())
            seconds = parse_dates(digits, [pattern])
            if not np.isnan(seconds).any():
                return TimeColumn(seconds, pattern)
    if minimum > SERIAL_DAY_1990 and maximum < SERIAL_DAY_2050:
        seconds = np.round((numbers - SERIAL_DAY_1970) * SECONDS_PER_DAY, 3)
        return TimeColumn(seconds, "spreadsheet serial dates")
    if minimum > -MAX_EPOCH_SECONDS and maximum < MAX_EPOCH_SECONDS:
        sample = numbers[:: 1 + len(numbers) // 1000]
        is_plain = np.median(sample) < MIN_EPOCH_SECONDS
        return TimeColumn(numbers, PLAIN_NUMBERS if is_plain else "seconds since 1970")
    return _convert_subsecond_times(column, numbers)


def _convert_subsecond_times(column: RawColumn, numbers: np.ndarray) -> TimeColumn:
    magnitudes = np.abs(numbers)
    max_magnitude = magnitudes.max()
    for unit_name, ticks_per_second in SUBSECOND_UNITS.items():
        if max_magnitude < ticks_per_second * MAX_EPOCH_SECONDS:
            _reject_mixed_units(column, magnitudes, ticks_per_second)
            return TimeColumn(numbers / ticks_per_second, f"{unit_name} since 1970")
    raise column.build_error(int(magnitudes.argmax()), "is too large for a timestamp")


def _reject_mixed_units(column: RawColumn, magnitudes: np.ndarray, ticks_per_second: float) -> None:
    # In this unit, a timestamp of a coarser unit would fall in early 1970.
    is_coarser = (magnitudes > 1e8) & (magnitudes < ticks_per_second * 5e6)
    if is_coarser.any():
        is_minority = is_coarser if is_coarser.mean() <= 0.5 else magnitudes == magnitudes.max()
        column.reject_rows(
            is_minority, "is in another unit than the other times", "Use one unit for all times."
        )


def _parse_text_times(
    column: RawColumn, formats: DateFormats, settings: SourceSettings
) -> TimeColumn:
    strings = replace_zone_names(column.to_strings(), column, settings.time_zones)
    has_zone = match_regex(strings, ZONED_TIME_PATTERN)
    if has_zone.any():
        formats = {name: add_offset_patterns(patterns) for name, patterns in formats.items()}
    sample_size = min(SAMPLE_ROW_COUNT, len(strings))
    sample = strings.take(np.linspace(0, len(strings) - 1, sample_size, dtype=int))
    best_formats = select_best_formats(sample, formats)
    if not best_formats:
        hint = f"Set source.time_format, or choose another column with {column.setting_name}."
        raise column.build_error(0, "is not a date in a known format", hint)
    candidates = {name: parse_dates(strings, patterns) for name, patterns in best_formats.items()}
    format_name = min(candidates, key=lambda name: np.isnan(candidates[name]).sum())
    is_invalid = np.isnan(candidates[format_name])
    valid_example = strings[int(is_invalid.argmin())]
    column.reject_rows(is_invalid, f'is not a date like "{valid_example}"')
    column.reject_rows(
        has_zone != has_zone[0],
        "differs from the first time in having a zone",
        "Give all times a zone, or none.",
    )
    _reject_ambiguous_dates(column, candidates, format_name)
    return TimeColumn(candidates[format_name], format_name)


def _reject_ambiguous_dates(
    column: RawColumn, candidates: dict[str, np.ndarray], selected_name: str
) -> None:
    """Raise AmbiguousInputError if another format parses every row, with a different result.

    `candidates` has the (row_count,) seconds by format name.
    """
    time_ranges = {
        name: np.ptp(seconds) for name, seconds in candidates.items() if not np.isnan(seconds).any()
    }
    # Parsing days as two-digit years spreads a log over decades, which is implausible.
    plausible_names = [
        name
        for name, time_range in time_ranges.items()
        if not (name.startswith("%y") and time_range > 4 * time_ranges[selected_name])
    ]
    for name in plausible_names:
        is_different = candidates[selected_name] != candidates[name]
        if is_different.any():
            problem = "can be parsed as more than one date."
            time_formats = sorted(plausible_names, key=time_ranges.__getitem__)
            raise AmbiguousInputError(
                column.describe_value(int(is_different.argmax()), problem),
                *({"time_format": time_format} for time_format in time_formats),
            )
