"""Operations on CSR index arrays, sorted arrays and (user, item) keys."""

import numpy as np


def compute_indptr(row_lengths: np.ndarray) -> np.ndarray:
    """Return the int64 CSR index pointer, (rows + 1,), of rows with these lengths."""
    return np.concatenate([[0], np.cumsum(row_lengths, dtype=np.int64)])


def expand_csr_rows(indptr: np.ndarray, row_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a (batch index, entry index) pair for each stored entry of the selected CSR rows.

    The batch index is a position in `row_indices`. A negative row index selects an empty row.
    """
    row_lengths = np.where(row_indices < 0, 0, indptr[row_indices + 1] - indptr[row_indices])
    batch_indices = np.repeat(np.arange(len(row_indices)), row_lengths)
    output_starts = np.cumsum(row_lengths) - row_lengths
    row_shifts = indptr[row_indices] - output_starts
    return batch_indices, np.arange(len(batch_indices)) + row_shifts[batch_indices]


def sort_unique(values: np.ndarray) -> np.ndarray:
    """Return the unique values in ascending order. `np.unique` hashes, which is much slower."""
    sorted_values = np.sort(values)
    is_first = np.append(True, sorted_values[1:] != sorted_values[:-1])
    return sorted_values[is_first[: len(sorted_values)]]  # the slice handles an empty input


def find_sorted(sorted_keys: np.ndarray, query_keys: np.ndarray) -> np.ndarray:
    """Return the index of each query key in `sorted_keys`, or -1 where it is absent."""
    if not len(sorted_keys):
        return np.full(len(query_keys), -1)
    indices = np.searchsorted(sorted_keys, query_keys) % len(sorted_keys)
    return np.where(sorted_keys[indices] == query_keys, indices, -1)


def compute_pair_keys(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Return one int64 key per (user, item) index pair. Keys sort by user, then by item."""
    keys = users.astype(np.int64)
    keys <<= 32
    keys |= items
    return keys


def extract_users(pair_keys: np.ndarray) -> np.ndarray:
    """Return the first index of each pair, as int64."""
    return pair_keys >> 32


def extract_items(pair_keys: np.ndarray) -> np.ndarray:
    """Return the second index of each pair, as int32."""
    return pair_keys.astype(np.int32)


def select_most_frequent(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return, for each distinct group in ascending order, a row with its most frequent value.

    Both arrays hold non-negative integers. Of equally frequent values, the first is selected.
    """
    pair_keys = compute_pair_keys(groups, values)
    _, first_rows, counts = np.unique(pair_keys, return_index=True, return_counts=True)
    ranked_rows = first_rows[np.lexsort((first_rows, -counts))]
    return ranked_rows[np.unique(groups[ranked_rows], return_index=True)[1]]
