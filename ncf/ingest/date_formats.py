"""The date formats that are detected in text, and their parsing with DuckDB's strptime."""

import re
from functools import partial

import numpy as np
import pyarrow as pa

from ncf.core.arrow import build_table, to_numpy
from ncf.core.errors import UserError
from ncf.ingest.formats.sql import has_duckdb, require_duckdb, run_query
from ncf.serving.values import parse_date

# The strptime patterns to try in order, by format name. The name is the pattern of the date
# without a time of day, except for ISO 8601, which has no patterns.
DateFormats = dict[str, list[str]]

ISO_FORMAT = "ISO"
ISO_TIMESTAMP_SQL = r"""CASE WHEN regexp_matches(value, '^\d{4}-')
    THEN try_cast(regexp_replace(value, ' ([-+][\d:]+)$', '\1') AS TIMESTAMPTZ) END"""
YEAR_1000_SECONDS = -3.06e10
DATE_PATTERNS = [
    *(
        separator.join([first, second, year])
        for first, second in [("%d", "%m"), ("%m", "%d")]
        for separator in "/.-"
        for year in ("%Y", "%y")
    ),
    *(separator.join([year, "%m", "%d"]) for year in ("%Y", "%y") for separator in "/.-"),
    *(
        separator.join(["%d", month, year])
        for separator in " -"
        for month in ("%b", "%B")
        for year in ("%Y", "%y")
    ),
    "%b %d %Y",
    "%b %d, %Y",
    "%B %d %Y",
    "%B %d, %Y",
    "%m %d, %Y",
    "%a, %d %b %Y",
    "%a %b %d %H:%M:%S %z %Y",
]
TIME_OF_DAY_PATTERNS = [
    "",
    " %H:%M",
    " %H:%M:%S",
    " %H:%M:%S.%f",
    " %I:%M %p",
    " %I:%M:%S %p",
    ", %H:%M",
    ", %H:%M:%S",
    ", %I:%M %p",
    ", %I:%M:%S %p",
    "T%H:%M",
    "T%H:%M:%S",
    "T%H:%M:%S.%f",
]


def add_time_of_day_patterns(pattern: str) -> list[str]:
    """Return `pattern` followed by each time of day, or alone if it already has minutes."""
    if "%M" in pattern:
        return [pattern]
    return [pattern + time_of_day for time_of_day in TIME_OF_DAY_PATTERNS]


KNOWN_FORMATS: DateFormats = {
    ISO_FORMAT: [],
    **{pattern: add_time_of_day_patterns(pattern) for pattern in DATE_PATTERNS},
}


def add_offset_patterns(patterns: list[str]) -> list[str]:
    """Return `patterns`, after variants of them that take a UTC offset in place of a zone name."""
    variants = []
    for pattern in patterns:
        local_pattern = re.sub(r" ?(%[zZ]|(?<!%)(Z|[A-Z]{3,4}))$", "", pattern)
        if "%M" in local_pattern and "%z" not in local_pattern.lower():
            variants += [f"{local_pattern} %z", f"{local_pattern}%z"]
        elif "%Z" in local_pattern:
            variants.append(local_pattern.replace("%Z", "%z"))
    return [*variants, *patterns]


def select_best_formats(sample: pa.Array, formats: DateFormats) -> DateFormats:
    """Return the formats that parse the most values of `sample`, each with its best pattern first.

    ISO 8601 wins a tie. The result is empty if no format parses any value.
    """
    if ISO_FORMAT in formats and not _count_failures(sample):
        return {ISO_FORMAT: []}
    failure_counts = {
        name: _count_failures(sample, *patterns) for name, patterns in formats.items()
    }
    min_count = min(len(sample) - 1, *failure_counts.values())
    if failure_counts.get(ISO_FORMAT) == min_count:
        return {ISO_FORMAT: []}
    return {
        name: sorted(patterns, key=partial(_count_failures, sample))
        for name, patterns in formats.items()
        if failure_counts[name] == min_count
    }


def _count_failures(sample: pa.Array, *patterns: str) -> int:
    return int(np.isnan(parse_dates(sample, list(patterns))).sum())


def parse_dates(strings: pa.ChunkedArray | pa.Array, patterns: list[str]) -> np.ndarray:
    """Return (len(strings),) seconds since 1970, with NaN where none of `patterns` matches.

    An empty list of patterns selects ISO 8601.
    """
    if not has_duckdb():
        return _parse_iso_dates(strings, patterns)
    import duckdb

    # Given a list of patterns, try_strptime can parse 31 February as a day in March.
    attempts = ", ".join("try_strptime(value, ?)" for _ in patterns)
    timestamp_sql = f"coalesce({attempts})" if patterns else ISO_TIMESTAMP_SQL
    sql = f"SELECT epoch_us({timestamp_sql}) / 1e6 FROM strings"
    try:
        result = run_query(sql, *patterns, strings=build_table(value=strings))
    except duckdb.Error as error:
        raise UserError(
            f"Invalid source.time_format ({error}): expected a strptime pattern such as %d/%m/%Y."
        ) from None
    seconds = to_numpy(result[0])
    return np.where(seconds < YEAR_1000_SECONDS, np.nan, seconds)  # %Y accepts the 24 of 1/2/24


def _parse_iso_dates(strings: pa.ChunkedArray | pa.Array, patterns: list[str]) -> np.ndarray:
    """Return the result of `parse_dates` without DuckDB, which any of `patterns` would need."""
    if patterns:
        require_duckdb()
    return np.array([parse_date(text) for text in strings.to_pylist()], float)  # None is NaN
