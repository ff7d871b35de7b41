"""Read a column of user or item ids. It is dictionary-encoded, so each id is converted once."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncf.core.arrow import to_arrow, to_numpy
from ncf.core.ids import mark_listed_ids, normalize_ids
from ncf.ingest.raw_column import RawColumn, match_regex

PRECISION_LOSS_PROBLEM = "is a number that has lost its last digits"
PRECISION_LOSS_HINT = "Export this column as text."
SCIENTIFIC_NOTATION_PATTERN = r"^\d([.,]\d+)?E\+\d\d$"  # how spreadsheets write a long number
CONTROL_CHARACTER_PATTERN = r"[\x00-\x08\x0e-\x1f]"
UUID_BYTES = 16


@dataclass(frozen=True)
class IdColumn:
    codes: np.ndarray  # (row_count,) indices into unique_ids
    unique_ids: pa.Array  # (id_count,) strings in order of first appearance; "" for a missing id

    @cached_property
    def counts(self) -> np.ndarray:
        """The (id_count,) number of rows of each id."""
        return np.bincount(self.codes, minlength=len(self.unique_ids))

    def is_in(self, ids: list[str]) -> np.ndarray:
        """Return a (row_count,) mask of the rows whose id is in `ids`, where 0.0 equals 0."""
        is_listed = mark_listed_ids(self.unique_ids, ids)
        return is_listed[self.codes] if is_listed.any() else np.zeros(len(self.codes), bool)

    def filter_rows(self, keep_mask: np.ndarray) -> Self:
        """Return the rows set in the (row_count,) `keep_mask`, encoded without the unused ids."""
        if keep_mask.all():
            return self
        encoded = pc.dictionary_encode(to_arrow(self.codes[keep_mask]))
        return type(self)(to_numpy(encoded.indices), self.unique_ids.take(encoded.dictionary))

    def to_dictionary_array(self) -> pa.DictionaryArray:
        return pa.DictionaryArray.from_arrays(to_arrow(self.codes), self.unique_ids, safe=False)

    def to_strings(self) -> pa.Array:
        """Return the id of each row."""
        return self.unique_ids.take(to_arrow(self.codes))


def read_ids(column: RawColumn) -> IdColumn:
    """Return the column's values as string ids. In a numeric column, 17850.0 becomes "17850"."""
    # An empty column would be encoded as no chunks, and so with no dictionary.
    values = column.values if len(column.values) else pa.chunked_array([pa.array([""])])
    try:
        chunks = pc.dictionary_encode(values, null_encoding="encode").chunks
    except pa.ArrowNotImplementedError:
        raise column.build_error(0, "is neither text nor a number") from None
    codes = to_numpy(pa.chunked_array([chunk.indices for chunk in chunks]))[: len(column.values)]
    unique_values = chunks[-1].dictionary
    unique_column = replace(
        column,
        values=pa.chunked_array([unique_values]),
        locate_row=lambda code: column.locate_row(int(np.argmax(codes == code))),
    )
    ids = _format_ids(unique_column).combine_chunks()
    if ids.equals(unique_values):
        return IdColumn(codes, ids)
    # Different values, such as " a" and "a", may have become the same id.
    encoded_ids = pc.dictionary_encode(ids)
    return IdColumn(to_numpy(encoded_ids.indices)[codes], encoded_ids.dictionary)


def has_lost_digits(numbers: np.ndarray) -> np.ndarray:
    """Return a mask of the floats that are too large for their dtype to hold every integer."""
    return np.abs(numbers) > 2.0 ** (np.finfo(numbers.dtype).nmant + 1)


def _format_ids(column: RawColumn) -> pa.ChunkedArray:
    data_type = column.values.type
    if pa.types.is_floating(data_type):
        return _format_float_ids(column)
    if pa.types.is_decimal(data_type):
        digits = ["" if value is None else f"{value:f}" for value in column.values.to_pylist()]
        return normalize_ids(pa.chunked_array([digits], pa.string()))
    if "binary" in str(data_type) and not _is_text(column.values):
        ids = [_format_binary_id(value or b"") for value in column.values.to_pylist()]
        return pa.chunked_array([ids])
    strings = column.to_strings()
    is_rounded = match_regex(strings, SCIENTIFIC_NOTATION_PATTERN)
    column.reject_rows(is_rounded, PRECISION_LOSS_PROBLEM, PRECISION_LOSS_HINT)
    return strings


def _format_float_ids(column: RawColumn) -> pa.ChunkedArray:
    numbers = to_numpy(column.values)
    column.reject_rows(has_lost_digits(numbers), PRECISION_LOSS_PROBLEM, PRECISION_LOSS_HINT)
    is_integer = numbers == np.floor(numbers)
    integer_ids = to_arrow(np.where(is_integer, numbers, 0).astype(np.int64)).cast(pa.string())
    other_ids = pc.if_else(to_arrow(np.isnan(numbers)), "", column.to_strings())
    return pc.if_else(to_arrow(is_integer), integer_ids, other_ids)


def _format_binary_id(value: bytes) -> str:
    return str(UUID(bytes=value)) if len(value) == UUID_BYTES else value.hex()


def _is_text(values: pa.ChunkedArray) -> bool:
    """Return whether all binary `values` are UTF-8 without control characters."""
    try:
        strings = values.cast(pa.string()).drop_null()
    except pa.ArrowInvalid:
        return False
    return not match_regex(strings, CONTROL_CHARACTER_PATTERN).any()
