"""Convert a column of lists, typed or written as text, to tags joined by TAG_SEPARATOR."""

import json
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncf.core.arrow import build_string_array, to_arrow, to_numpy
from ncf.core.csr import compute_indptr
from ncf.data.tokenization import TAG_SEPARATOR
from ncf.ingest.raw_column import RawColumn, match_regex

# A list as JSON, Python or NumPy prints it. The title "[PS4] Racer [EU]" does not match.
LIST_PATTERN = r"""(?s)^\[(\s*["'\[].*|[^\[\]]*)\]$"""
_PUNCTUATION = r"[\[\],\s]*"
ELEMENT_PATTERN = (
    rf"""{_PUNCTUATION}(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|None|([^\[\],]+)|$)"""
    + _PUNCTUATION
)
ESCAPE_SEQUENCE = re.compile(r"((?:\\u[0-9a-fA-F]{4}|\\[nrt])+)|\\(.)")


def is_list_type(data_type: pa.DataType) -> bool:
    return type(data_type) in (pa.ListType, pa.LargeListType, pa.FixedSizeListType)  # not a map


def get_list_lengths(lists: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Return the number of elements of each list, with 0 for null."""
    return np.nan_to_num(to_numpy(pc.list_value_length(lists).cast(pa.float64()))).astype(np.int64)


def join_lists(column: RawColumn) -> pa.ChunkedArray:
    """Return the column as stripped strings, with "" for null. A typed list's tags are joined."""
    if not len(column.values):  # it may be of any type
        return pa.chunked_array([build_string_array([])])
    if not is_list_type(column.values.type):
        return column.to_strings()
    lengths = get_list_lengths(column.values)
    elements = replace(
        column,
        values=pc.list_flatten(column.values),
        locate_row=lambda index: column.locate_row(find_list_index(lengths, index)),
    )
    return pa.chunked_array([join_tags(lengths, join_lists(elements).combine_chunks())])


def find_list_index(lengths: np.ndarray, element_index: int) -> int:
    """Return the index of the list that has this element of the concatenated lists."""
    return int(np.searchsorted(np.cumsum(lengths), element_index, "right"))


def join_tags(tag_counts: np.ndarray, tags: pa.Array) -> pa.Array:
    """Return a string for each of `tag_counts`: the next so many `tags`, joined."""
    lists = pa.LargeListArray.from_arrays(to_arrow(compute_indptr(tag_counts)), tags)
    return pc.binary_join(lists, build_string_array([TAG_SEPARATOR])[0])


def join_printed_lists(strings: pa.Array) -> pa.Array:
    """Return `strings`, with a|b in place of each value such as ["a", "b"]."""
    is_list = match_regex(strings, LIST_PATTERN)
    if not is_list.any():
        return strings
    lists = strings.filter(to_arrow(is_list))
    tags = pc.replace_substring_regex(lists, ELEMENT_PATTERN, rf"\1\2\3{TAG_SEPARATOR}")
    tags = pc.utf8_rtrim(tags, TAG_SEPARATOR)
    has_escape = pc.match_substring(tags, "\\")
    unescaped = build_string_array(map(_unescape, tags.filter(has_escape).to_pylist()))
    tags = pc.replace_with_mask(tags, has_escape, unescaped)
    return pc.replace_with_mask(strings, to_arrow(is_list), tags)


def _unescape(text: str) -> str:
    return ESCAPE_SEQUENCE.sub(lambda match: match[2] or json.loads(f'"{match[1]}"'), text)
