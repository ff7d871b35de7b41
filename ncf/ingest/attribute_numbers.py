"""Rewrite numbers, prices and dates as text that is the same for every file format."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncf.core.arrow import to_arrow
from ncf.core.errors import UserError
from ncf.ingest.column_profile import DATE_PATTERN
from ncf.ingest.errors import AmbiguousInputError
from ncf.ingest.raw_column import RawColumn, match_regex, read_numbers
from ncf.ingest.settings import SourceSettings
from ncf.ingest.timestamps import SAMPLE_ROW_COUNT, is_date_column, read_times

_CURRENCY = (
    r"(?:(?:US|CA?|AU?|NZ|HK|MX|NT|R|S)?\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK"
    r"|PLN|CZK|HUF|BRL|MXN|RUB|KRW|ZAR|kr\.?|Rs\.?|zł|Kč|円|元)"
)
_SPACES = "[ \u00a0\u202f]*"
_SIGN = "[-+\u2212]?"
_DIGITS = "[.,]?\\d[\\d.,'\u2019 \u00a0\u202f]*"
# An exponent needs its sign, because 12E3 is more likely a code.
AMOUNT_PATTERN = (
    rf"^{_SIGN}(?:{_CURRENCY}{_SPACES}{_SIGN})?{_DIGITS}(?:[eE][-+]\d\d?|[.,]-|%)?"
    rf"(?:{_SPACES}{_CURRENCY})?$"
)
AMOUNT_REPLACEMENTS = {  # applied in order
    f"{_SPACES}{_CURRENCY}{_SPACES}": "",
    "[.,]-$": "",
    f"{_SPACES}%$": "e-2",
    "\u2019": "'",
    r"^(\d\d?),(\d\d,\d{3})": r"\1\2",  # Indian grouping, as in 1,29,999
}
PLAIN_DECIMAL_PATTERN = r"^-?\d*[.,]\d+$"
# Integers are canonical already, however long they are, and 007 is a code.
UNCHANGED_PATTERN = r"^(-?[1-9]\d*|0|-?0\d.*)$"
VERSION_PATTERN = r"^\d[-.]\d\d?[-.]\d\d?$"
MAX_FORMATTED_INTEGER = 1e18


def format_numbers(numbers: np.ndarray) -> pa.Array:
    """Return the shortest text of each float64, with an integer in full and null unless finite."""
    is_integer = (numbers == np.floor(numbers)) & (np.abs(numbers) < MAX_FORMATTED_INTEGER)
    integers = to_arrow(np.where(is_integer, numbers, 0).astype(np.int64))
    fractions = to_arrow(numbers, is_valid=np.isfinite(numbers) & ~is_integer)
    return pc.if_else(to_arrow(is_integer), integers.cast(pa.string()), fractions.cast(pa.string()))


def normalize_numbers(column: RawColumn, default_decimal_mark: str | None) -> pa.Array:
    """Return the strings of `column`, with each number or price in canonical form.

    A value such as 1,299 takes the decimal mark of the others, or else `default_decimal_mark`.
    """
    strings = column.values.combine_chunks()
    is_unchanged = match_regex(strings, UNCHANGED_PATTERN)
    is_amount = ~is_unchanged & match_regex(strings, AMOUNT_PATTERN)
    if not is_amount.any():
        return strings
    column = column.filter_rows(is_amount)
    amounts = column.values
    if not match_regex(amounts, PLAIN_DECIMAL_PATTERN).all():
        for pattern, replacement in AMOUNT_REPLACEMENTS.items():
            amounts = pc.replace_substring_regex(amounts, pattern, replacement)
    numbers_by_mark = {mark: read_numbers(replace(column, values=amounts), mark) for mark in ".,"}
    with_period, with_comma = numbers_by_mark.values()
    numbers = np.where(np.isnan(with_period), with_comma, with_period)
    is_ambiguous = ~np.isnan(with_comma) & (numbers != with_comma)
    if is_ambiguous.any():
        mark = _select_decimal_mark(with_period, with_comma) or default_decimal_mark
        if mark:
            numbers[is_ambiguous] = numbers_by_mark[mark][is_ambiguous]
        elif (is_amount | is_unchanged).mean() <= 0.5:  # one of many names, such as a brand
            numbers[is_ambiguous] = np.nan
        else:
            problem = "may have a decimal mark or a thousands separator."
            index = int(is_ambiguous.argmax())
            # Before exactly three digits, a thousands separator is the more likely.
            marks = ".," if abs(with_period[index]) > abs(with_comma[index]) else ",."
            cause = column.describe_value(index, problem)
            raise AmbiguousInputError(cause, *({"decimal": mark} for mark in marks))
    texts = pc.coalesce(format_numbers(numbers), column.values.combine_chunks())
    return pc.replace_with_mask(strings, to_arrow(is_amount), texts)


def _select_decimal_mark(with_period: np.ndarray, with_comma: np.ndarray) -> str | None:
    """Return the mark that parses more values, given the numbers that each mark gives."""
    difference = np.isnan(with_comma).sum() - np.isnan(with_period).sum()
    if not difference:
        return None
    return "." if difference > 0 else ","


def normalize_dates(column: RawColumn, time_format: str | None) -> pa.Array:
    """Return the strings of `column`, with dates as seconds since 1970 if most values are dates.

    `time_format` applies only if the values fit several formats.
    """
    strings = column.values.combine_chunks()
    sample = strings[:SAMPLE_ROW_COUNT]
    is_sampled_date = _mark_dates(sample)
    if 2 * is_sampled_date.sum() <= len(sample):
        return strings
    if not is_date_column(sample.filter(to_arrow(is_sampled_date))):
        return strings
    is_date = _mark_dates(strings)
    seconds = _read_seconds(column.filter_rows(is_date), time_format)
    return pc.replace_with_mask(strings, to_arrow(is_date), format_numbers(seconds))


def _mark_dates(strings: pa.Array) -> np.ndarray:
    return match_regex(strings, DATE_PATTERN) & ~match_regex(strings, VERSION_PATTERN)


def _read_seconds(column: RawColumn, time_format: str | None) -> np.ndarray:
    try:
        return read_times(column, SourceSettings()).seconds
    except AmbiguousInputError as error:
        if time_format and "%" in time_format:
            with suppress(UserError):
                return read_times(column, SourceSettings(time_format=time_format)).seconds
        # source.time_format is not suggested, because it also applies to the log's times.
        raise UserError(f"{error} Write this column's dates as 2024-01-31.") from None
