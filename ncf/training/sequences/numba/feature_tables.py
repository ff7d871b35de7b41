"""Train the id rows and the feature rows behind one item table."""

import numpy as np

from ncf.training.sequences.feature_matrix import FeatureMatrix
from ncf.training.sequences.numba.adamw import OptimizedTable, create_optimized_table
from ncf.training.sequences.numba.composition import (
    ComposedTable,
    compose_rows,
    write_feature_gradients,
)


class FeatureTableTrainer:
    """An item vector's gradient is that of its id row, so `ids` has the entries of the items."""

    def __init__(
        self, table: ComposedTable, matrix: FeatureMatrix, ids: OptimizedTable, weight_decay: float
    ) -> None:
        self._table = table
        self._matrix = matrix
        self._ids = ids
        micro_batch_count, item_capacity = ids.entry_rows.shape
        max_length = int(np.diff(matrix.indptr).max())
        capacity = min(len(table.features), matrix.vectors.shape[1] + item_capacity * max_length)
        self.features = create_optimized_table(
            table.features,
            np.zeros(micro_batch_count, np.int64),
            np.zeros((micro_batch_count, capacity), np.int32),
            weight_decay,
        )
        self._row_entries = np.full((micro_batch_count, len(table.features)), -1, np.int32)

    def compose_rows(self, items: np.ndarray) -> None:
        compose_rows(self._table, self._matrix, items)

    def write_gradients(self, micro_batch: int) -> None:
        """Fill the micro-batch's entries of `features`, from its entries of the id rows."""
        item_entries = slice(self._ids.entry_counts[micro_batch])
        self.features.entry_counts[micro_batch] = write_feature_gradients(
            self.features.entry_rows[micro_batch],
            self.features.entry_gradients[micro_batch],
            self._ids.entry_rows[micro_batch, item_entries],
            self._ids.entry_gradients[micro_batch, item_entries],
            self._matrix,
            self._row_entries[micro_batch],
        )
