"""The normalized form of a user or item id, and a lookup that falls back on it.

A program that reads a column of integers as floats writes 17850 back as 17850.0. Normalization
removes such a zero fraction from an integer, and changes no other id.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncf.core.arrow import build_string_array, to_numpy

# Arrow's RE2 and Python's `re` must agree on this: in `re`, \d would match non-ASCII digits.
INTEGER_WITH_ZERO_FRACTION = r"^(-?[0-9]+)\.0+$"
MAX_IDS_SCANNED_IN_PYTHON = 64  # for so few, the overhead of Arrow's calls exceeds the work


def normalize_id(raw_id: str) -> str:
    match = re.fullmatch(INTEGER_WITH_ZERO_FRACTION, raw_id)
    return match[1] if match else raw_id


def normalize_ids(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `normalize_id` of each id, or `ids` itself if none contains ".0"."""
    if not pc.any(pc.match_substring(ids, ".0")).as_py():
        return ids
    return pc.replace_substring_regex(ids, INTEGER_WITH_ZERO_FRACTION, r"\1")


def find_ids(query_ids: pa.ChunkedArray, known_ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return each query id's index in `known_ids`, or null. An exact match takes precedence."""
    exact_indices = pc.index_in(query_ids, known_ids)
    if not exact_indices.null_count:
        return exact_indices
    normalized_indices = pc.index_in(normalize_ids(query_ids), normalize_ids(known_ids))
    return pc.coalesce(exact_indices, normalized_indices)


def mark_listed_ids(ids: pa.Array, listed_ids: list[str]) -> np.ndarray:
    """Return whether each of `ids` has the normalized form of one of `listed_ids`."""
    normalized_ids = set(map(normalize_id, listed_ids))
    if len(ids) <= MAX_IDS_SCANNED_IN_PYTHON:
        return np.array([normalize_id(value) in normalized_ids for value in ids.to_pylist()], bool)
    return to_numpy(pc.is_in(normalize_ids(ids), build_string_array(normalized_ids)))
