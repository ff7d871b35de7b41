"""Compose item vectors from id rows and feature rows, forward and backward.

An item's vector has the same bytes whichever items are composed with it.
"""

from typing import NamedTuple

import numpy as np

from ncf.kernels.jit import inlined, kernel
from ncf.training.sequences.feature_matrix import FeatureMatrix
from ncf.training.sequences.numba.layers import (
    allocate_matmul_scratch,
    copy_vector,
    fill_zeros,
    matmul,
)

ITEMS_PER_BLOCK = 4096
NO_BIAS = np.empty(0, np.float32)


class ComposedTable(NamedTuple):
    """An item table, and the two trained tables from which it is composed."""

    composed: np.ndarray  # (items, width)
    ids: np.ndarray  # (items, width)
    features: np.ndarray  # (feature rows, width)


def compose_rows(table: ComposedTable, matrix: FeatureMatrix, items: np.ndarray) -> None:
    """Write the rows `items` of `table.composed`.

    Only final values are written, so several threads may compose and read the same row.
    """
    width = table.ids.shape[1]
    dimension_count = matrix.vectors.shape[1]
    for start in range(0, len(items), ITEMS_PER_BLOCK):
        block = items[start : start + ITEMS_PER_BLOCK].astype(np.int64)
        projections = np.zeros((len(block), width), np.float32)
        if dimension_count:
            vector_rows = table.features[:dimension_count]
            _multiply(projections, matrix.vectors[block], False, vector_rows)
        _compose_rows(table, matrix, block, projections, np.empty(width, np.float32))


def write_feature_gradients(
    entry_rows: np.ndarray,
    entry_gradients: np.ndarray,
    item_entries: np.ndarray,
    item_entry_gradients: np.ndarray,
    matrix: FeatureMatrix,
    row_entries: np.ndarray,
) -> int:
    """Turn the gradients of item vectors into one entry for each feature row, and count those.

    `row_entries`, (feature rows,), is scratch space that is filled with -1 before and after.
    """
    items, slots = np.unique(item_entries, return_inverse=True)
    item_gradients = np.zeros((len(items), entry_gradients.shape[1]), np.float32)
    _sum_by_slot(item_gradients, slots, item_entry_gradients)
    dimension_count = matrix.vectors.shape[1]
    if dimension_count:
        entry_rows[:dimension_count] = np.arange(dimension_count)
        _multiply(entry_gradients[:dimension_count], matrix.vectors[items], True, item_gradients)
    return _scatter_gradients(
        entry_rows, entry_gradients, items, item_gradients, matrix, row_entries
    )


def _multiply(out: np.ndarray, left: np.ndarray, transpose_left: bool, right: np.ndarray) -> None:
    matmul(out, left, transpose_left, right, False, NO_BIAS, allocate_matmul_scratch(*out.shape))


@inlined
def _add_vector(out: np.ndarray, values: np.ndarray) -> None:
    for channel in range(len(out)):
        out[channel] += values[channel]


@kernel
def _compose_rows(
    table: ComposedTable,
    matrix: FeatureMatrix,
    items: np.ndarray,
    projections: np.ndarray,
    sums: np.ndarray,
) -> None:
    for index, item in enumerate(items):
        fill_zeros(sums)
        for entry in range(matrix.indptr[item], matrix.indptr[item + 1]):
            _add_vector(sums, table.features[matrix.rows[entry]])
        out = table.composed[item]
        id_row = table.ids[item]
        projection = projections[index]
        scale = matrix.scales[item]
        for channel in range(len(out)):
            out[channel] = id_row[channel] + (scale * sums[channel] + projection[channel])


@kernel
def _sum_by_slot(out: np.ndarray, slots: np.ndarray, values: np.ndarray) -> None:
    for index, slot in enumerate(slots):
        _add_vector(out[slot], values[index])


@kernel
def _scatter_gradients(
    entry_rows: np.ndarray,
    entry_gradients: np.ndarray,
    items: np.ndarray,
    item_gradients: np.ndarray,
    matrix: FeatureMatrix,
    row_entries: np.ndarray,
) -> int:
    """Append entries to those of the vectors' dimensions. Overwrites `item_gradients`."""
    entry_count = matrix.vectors.shape[1]
    for slot, item in enumerate(items):
        gradient = item_gradients[slot]
        scale = matrix.scales[item]
        for channel in range(len(gradient)):
            gradient[channel] *= scale
        for row in matrix.rows[matrix.indptr[item] : matrix.indptr[item + 1]]:
            if row_entries[row] >= 0:
                _add_vector(entry_gradients[row_entries[row]], gradient)
                continue
            row_entries[row] = entry_count
            entry_rows[entry_count] = row
            copy_vector(entry_gradients[entry_count], gradient)
            entry_count += 1
    for row in entry_rows[:entry_count]:
        row_entries[row] = -1
    return entry_count
