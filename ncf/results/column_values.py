"""Interpret a column's text as categories, tags or numbers, and group held-out items by it."""

import math
import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from ncf.core.arrow import build_string_array
from ncf.core.errors import UserError
from ncf.data.tokenization import TAG_SEPARATOR
from ncf.ingest.column_names import ID_WORDS, ORDER_ID_PATTERN, normalize_name
from ncf.ingest.errors import AmbiguousInputError
from ncf.ingest.raw_column import RawColumn, read_numbers
from ncf.results.segmentation import SegmentMasks, group_numbers, group_values

MAX_NUMERIC_CATEGORIES = 10  # a numeric column with more distinct values is cut into ranges
MIN_NUMBER_FRACTION = 0.9  # of the distinct values, from which a column is cut into ranges
# In a numeric column only: among countries, NA is Namibia.
MISSING_NUMBER_PATTERN = r"(?i)#?n/?a|nan|null|none|\\N|[-?]"
# The last word of a name, as in store_id or StoreID, but not in amount_paid.
CODE_NAME_PATTERN = rf"(^|[\W_]|(?<=[a-z])(?=[A-Z]))(?i:{ID_WORDS}|zip|postcode|zipcode)$"
LEADING_ZERO_PATTERN = r"0\d+"


def group_cells(
    column_name: str,
    cells: Iterable[tuple[int, str]],
    users: np.ndarray,
    decimal_mark: str | None = None,
    allows_categories: bool = True,
) -> SegmentMasks:
    """Return the segments of the rows of `users`, from (row index, text) pairs of one column.

    Without `allows_categories`, only ranges of numbers are formed, and otherwise none.
    """
    rows_by_value: dict[str, list[int]] = {}
    for row_index, text in cells:
        for value in filter(None, map(str.strip, text.split(TAG_SEPARATOR))):
            rows_by_value.setdefault(value, []).append(row_index)

    texts = sorted(text for text in rows_by_value if not re.fullmatch(MISSING_NUMBER_PATTERN, text))
    numbers = (
        {} if _holds_codes(column_name, texts) else _parse_numbers(column_name, texts, decimal_mark)
    )
    rows_by_number = {
        text: rows_by_value[text] for text in sorted(numbers, key=numbers.__getitem__)
    }
    if len(numbers) > MAX_NUMERIC_CATEGORIES and len(numbers) >= MIN_NUMBER_FRACTION * len(texts):
        row_counts = list(map(len, rows_by_number.values()))
        row_numbers = np.repeat([numbers[text] for text in rows_by_number], row_counts)
        other_rows = [row for text in texts if text not in numbers for row in rows_by_value[text]]
        return group_numbers(
            np.concatenate(list(rows_by_number.values())), row_numbers, other_rows, len(users)
        )
    if not allows_categories:
        return {}
    if numbers and len(numbers) == len(texts):
        return group_values(rows_by_number, users, keeps_order=True)
    return group_values(rows_by_value, users)


def _parse_numbers(
    column_name: str, texts: list[str], decimal_mark: str | None
) -> dict[str, float]:
    """Return the value of each of `texts` that is a finite number."""
    if not texts:
        return {}
    strings = pa.chunked_array([build_string_array(texts)])
    column = RawColumn(strings, f'"{column_name}"', "evaluate.segments", lambda _: "Segments")
    try:
        numbers = read_numbers(column, None)
    except AmbiguousInputError as error:
        if decimal_mark is None:
            raise UserError(f'{error} Set source.decimal to "." or ",".') from None
        numbers = read_numbers(column, decimal_mark)
    numbers_by_text = {
        text: number
        for text, number in zip(texts, numbers.tolist(), strict=True)
        if math.isfinite(number)
    }
    if MIN_NUMBER_FRACTION * len(texts) <= len(numbers_by_text) < len(texts):
        # A text that is no number would hide an ambiguous decimal mark in the others.
        return _parse_numbers(column_name, list(numbers_by_text), decimal_mark)
    return numbers_by_text


def _holds_codes(column_name: str, texts: Iterable[str]) -> bool:
    """Return whether the column's values identify things, so that ranges would be meaningless."""
    return bool(
        re.search(CODE_NAME_PATTERN, column_name)
        or re.fullmatch(ORDER_ID_PATTERN, normalize_name(column_name))
        or any(re.fullmatch(LEADING_ZERO_PATTERN, text) for text in texts)
    )
