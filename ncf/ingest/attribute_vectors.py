"""Read a column of precomputed vectors, from typed lists or from text."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncf.core.arrow import to_arrow, to_numpy
from ncf.core.csr import compute_indptr
from ncf.core.errors import UserError
from ncf.data.tokenization import TAG_SEPARATOR
from ncf.ingest.attribute_lists import find_list_index, get_list_lengths, is_list_type, join_lists
from ncf.ingest.attribute_values import MISSING_NUMBER_PATTERN, MISSING_PATTERN
from ncf.ingest.raw_column import RawColumn, match_regex

VECTOR_TYPE = pa.large_list(pa.float32())
BLOCK_ROW_COUNT = 4096  # bounds the memory of a block's intermediate strings
MIN_NON_INTEGER_FRACTION = 0.75  # of the elements, from which lists of numbers are vectors
ELEMENT_PATTERN = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)$"
NOT_A_VECTOR = "is not a list of numbers, such as [0.1, 0.2]"


def read_vectors(column: RawColumn) -> pa.ChunkedArray:
    """Return the column as VECTOR_TYPE. A vector that is empty or all NaN becomes null."""
    chunks = []
    dimension_count = 0
    for start in range(0, len(column.values), BLOCK_ROW_COUNT):
        block = _slice_block(column, start)
        lengths, elements = _parse_elements(block)
        rows = np.repeat(np.arange(len(lengths)), lengths)
        has_vector = np.bincount(rows[~np.isnan(elements)], minlength=len(lengths)) > 0
        is_infinite = np.bincount(rows[~np.isfinite(elements)], minlength=len(lengths)) > 0
        block.reject_rows(
            has_vector & is_infinite, "has an element that is missing or not a finite float32"
        )
        if has_vector.any():
            dimension_count = dimension_count or int(lengths[has_vector.argmax()])
        block.reject_rows(
            has_vector & (lengths != dimension_count),
            f"does not have {dimension_count} elements, as the first vector does",
        )
        block.reject_rows(
            has_vector & (lengths == 1),
            "is one number, not a vector",
            "Name the column in source.item_columns.features.",
        )
        indptr = to_arrow(compute_indptr(lengths * has_vector))
        values = to_arrow(elements[has_vector[rows]])
        chunks.append(pa.LargeListArray.from_arrays(indptr, values, mask=to_arrow(~has_vector)))
    return pa.chunked_array(chunks, VECTOR_TYPE)


def is_vector_column(sample: RawColumn) -> bool:
    """Return whether a column's first rows are equally long lists, mostly of non-integers."""
    data_type = sample.values.type
    is_text = pa.types.is_string(data_type) or pa.types.is_large_string(data_type)
    if not is_text and not is_list_type(data_type):
        return False
    try:
        if is_text and pc.any(pc.match_substring(sample.to_strings(), TAG_SEPARATOR)).as_py():
            return False
        elements = to_numpy(pc.list_flatten(read_vectors(sample)))
    except UserError:
        return False
    non_integer_count = np.count_nonzero(elements != np.floor(elements))
    return bool(non_integer_count > MIN_NON_INTEGER_FRACTION * len(elements))


def _slice_block(column: RawColumn, start: int) -> RawColumn:
    return replace(
        column,
        values=column.values[start : start + BLOCK_ROW_COUNT],
        locate_row=lambda row_index: column.locate_row(start + row_index),
    )


def _parse_elements(column: RawColumn) -> tuple[np.ndarray, np.ndarray]:
    """Return the (rows,) number of elements of each row, and all the elements as float32."""
    data_type = column.values.type
    if is_list_type(data_type) and pa.types.is_floating(data_type.value_type):
        lists = column.values.combine_chunks()
    else:
        lists = _split_elements(join_lists(column).combine_chunks())
    lengths = get_list_lengths(lists)
    elements = pc.list_flatten(lists)
    try:
        numbers = elements.cast(pa.float64())
    except pa.ArrowInvalid:
        index = int(match_regex(elements, ELEMENT_PATTERN).argmin())
        raise column.build_error(find_list_index(lengths, index), NOT_A_VECTOR) from None
    with np.errstate(over="ignore"):  # the caller rejects the resulting infinity
        return lengths, to_numpy(numbers).astype(np.float32)


def _split_elements(strings: pa.Array) -> pa.Array:
    """Return the list of each string's elements, or null if it has none."""
    strings = pc.utf8_trim(strings, "[](){} \t\r\n")
    # In "0,1 0,2" and "0,1; 0,2", the comma is the decimal mark.
    has_decimal_comma = match_regex(strings, r"\d,\d") & match_regex(strings, r"\d[\s;|]+[-+\d]")
    if has_decimal_comma.any():
        with_periods = pc.replace_substring(strings, ",", ".")
        strings = pc.if_else(to_arrow(has_decimal_comma), with_periods, strings)
    is_missing = match_regex(strings, MISSING_PATTERN)
    is_missing = is_missing | match_regex(strings, MISSING_NUMBER_PATTERN)
    for separator in ",;|\"'":  # JSON may quote each number
        strings = pc.replace_substring(strings, separator, " ")
    strings = pc.replace_substring(strings, "null", "nan")
    strings = pc.if_else(to_arrow(is_missing), pa.nulls(len(strings), pa.string()), strings)
    return pc.ascii_split_whitespace(pc.ascii_trim_whitespace(strings))
