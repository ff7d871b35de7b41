"""Convert a column to the strings of a feature or of text, with null for a missing value."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncf.core.arrow import to_arrow, to_numpy
from ncf.data.tokenization import NUMBER_PATTERN, TAG_SEPARATOR
from ncf.ingest.attribute_lists import is_list_type, join_lists, join_printed_lists, join_tags
from ncf.ingest.attribute_numbers import format_numbers, normalize_dates, normalize_numbers
from ncf.ingest.raw_column import RawColumn, match_regex
from ncf.ingest.settings import SourceSettings
from ncf.ingest.timestamps import read_times

MISSING_PATTERN = (
    r"^(|NaN|nan|NaT|NULL|null|#?N/A|n/a|<NA>|\\N|[-?\x{2013}\x{2014}]|0000-00-00( 00:00:00)?"
    r"|#(VALUE!|REF!|DIV/0!|NUM!|NAME\?))$"
)
# These may be categories, so they are missing only among numbers, dates or booleans.
MISSING_NUMBER_PATTERN = r"(?i)^(n\.?/?a\.?|nan|null|none|[-+]?inf(inity)?)$"
REGION_CODE_PATTERN = r"^[A-Z]{2,4}$"  # beside such a code, NA is Namibia or North America
# A spreadsheet saves booleans in its own language.
BOOLEAN_PATTERNS = {
    "true": "(?i)^(true|wahr|vrai|verdadero|verdadeiro|vero|waar)$",
    "false": "(?i)^(false|falsch|faux|falso|onwaar)$",
}
FULL_WIDTH_NUMBER_PATTERN = r"^\PL*[\x{ff10}-\x{ff19}]\PL*円?$"
RECBOLE_TAGS_SUFFIX = ':token_seq"'  # of a column's label; spaces separate its tags


def read_text_values(column: RawColumn) -> pa.ChunkedArray:
    """Return the column as stripped strings."""
    chunks = map(join_printed_lists, join_lists(column).chunks)
    return pa.chunked_array(
        [_mask_values(chunk, match_regex(chunk, f"{MISSING_PATTERN}|^NA$")) for chunk in chunks],
        pa.string(),
    )


def read_feature_values(column: RawColumn, settings: SourceSettings) -> pa.ChunkedArray:
    """Return the column as categories, tags or canonical numbers.

    `settings.decimal` and `settings.time_format` apply only where the values leave them open.
    """
    data_type = column.values.type
    if pa.types.is_timestamp(data_type) or pa.types.is_date(data_type):
        is_valid = to_numpy(pc.is_valid(column.values))
        seconds = np.full(len(is_valid), np.nan)
        seconds[is_valid] = read_times(column.filter_rows(is_valid), settings).seconds
        return pa.chunked_array([format_numbers(seconds)])
    if pa.types.is_integer(data_type):
        return column.values.cast(pa.string())
    if pa.types.is_floating(data_type) or pa.types.is_decimal(data_type):
        # Through text, the float32 nearest to 19.99 becomes the float64 nearest to it.
        numbers = to_numpy(column.values.cast(pa.string()).cast(pa.float64()))
        return pa.chunked_array([format_numbers(numbers)])
    if is_list_type(data_type) and pa.types.is_floating(data_type.value_type):
        settings = settings.model_copy(update={"decimal": "."})

    distinct, codes = _select_distinct(column, join_lists(column))
    strings = join_printed_lists(distinct.values.combine_chunks())
    if column.label.endswith(RECBOLE_TAGS_SUFFIX):
        strings = pc.replace_substring(strings, " ", TAG_SEPARATOR)
    distinct = replace(distinct, values=pa.chunked_array([strings]))
    has_tags = pc.any(pc.match_substring(strings, TAG_SEPARATOR)).as_py()
    values = (_normalize_tags if has_tags else _normalize_scalars)(distinct, settings)
    return pa.chunked_array([values.take(to_arrow(codes))])


def _select_distinct(column: RawColumn, strings: pa.ChunkedArray) -> tuple[RawColumn, np.ndarray]:
    """Return the distinct `strings`, located at their first rows, and each row's index in them."""
    distinct_strings = pc.unique(strings)
    codes = to_numpy(pc.index_in(strings, distinct_strings))
    distinct = replace(
        column,
        values=pa.chunked_array([distinct_strings]),
        locate_row=lambda code: column.locate_row(int(np.argmax(codes == code))),
    )
    return distinct, codes


def _normalize_tags(column: RawColumn, settings: SourceSettings) -> pa.Array:
    lists = pc.split_pattern(column.values.combine_chunks(), TAG_SEPARATOR)
    rows = to_numpy(pc.list_parent_indices(lists))
    distinct, codes = _select_distinct(
        replace(column, locate_row=lambda index: column.locate_row(int(rows[index]))),
        pa.chunked_array([pc.utf8_trim_whitespace(pc.list_flatten(lists))]),
    )
    tags = _normalize_scalars(distinct, settings).take(to_arrow(codes))
    tag_counts = np.bincount(rows[to_numpy(pc.is_valid(tags))], minlength=len(lists))
    joined = join_tags(tag_counts, tags.drop_null())
    return _mask_values(joined, tag_counts == 0)


def _normalize_scalars(column: RawColumn, settings: SourceSettings) -> pa.Array:
    """Return the canonical form of each string in `column`, or null if it marks a missing value."""
    strings = column.values.combine_chunks()
    is_missing = match_regex(strings, MISSING_PATTERN)
    is_possible_marker = match_regex(strings, MISSING_NUMBER_PATTERN)
    has_value = ~is_missing & ~is_possible_marker
    present = column.filter_rows(has_value)
    values = _normalize_booleans(_normalize_widths(present.values.combine_chunks()))
    values = normalize_dates(_replace_values(present, values), settings.time_format)
    values = normalize_numbers(_replace_values(present, values), settings.decimal)
    if is_possible_marker.any():
        if match_regex(values, f"{NUMBER_PATTERN}|^(true|false)$").all():
            is_missing = is_missing | is_possible_marker
        elif not match_regex(values, REGION_CODE_PATTERN).any():
            is_missing = is_missing | match_regex(strings, "^NA$")
    return _mask_values(pc.replace_with_mask(strings, to_arrow(has_value), values), is_missing)


def _normalize_widths(strings: pa.Array) -> pa.Array:
    """Return `strings` with ASCII in place of no-break spaces and of a number's wide digits."""
    if pc.all(pc.string_is_ascii(strings), min_count=0).as_py():
        return strings
    strings = pc.replace_substring_regex(strings, "[\u00a0\u202f]", " ")
    is_wide = pc.match_substring_regex(strings, FULL_WIDTH_NUMBER_PATTERN)
    return pc.replace_with_mask(
        strings, is_wide, pc.utf8_normalize(strings.filter(is_wide), "NFKC")
    )


def _normalize_booleans(strings: pa.Array) -> pa.Array:
    """Return "true" or "false" for each string if all are booleans, and otherwise `strings`."""
    if match_regex(strings, "|".join(BOOLEAN_PATTERNS.values())).all():
        for text, pattern in BOOLEAN_PATTERNS.items():
            strings = pc.replace_substring_regex(strings, pattern, text)
    return strings


def _replace_values(column: RawColumn, values: pa.Array) -> RawColumn:
    return replace(column, values=pa.chunked_array([values]))


def _mask_values(values: pa.Array, is_missing: np.ndarray) -> pa.Array:
    if not is_missing.any():
        return values
    return pc.if_else(to_arrow(is_missing), pa.nulls(len(values), values.type), values)
