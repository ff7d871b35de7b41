"""Map the numbers that reindex gives users and items to catalog indices, and back."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from ncf.core.arrow import get_column, to_arrow
from ncf.core.files import read_table
from ncf.data.event_types import TYPE_COLUMNS
from ncf.data.histories import Interactions, Shape
from ncf.data.schema import EVENT_COLUMNS, ITEM, USER


class IdMap:
    """The users and the item catalog that models know.

    The pipeline's files store the numbers from reindex. Models use indices into `users` and
    `items`, which hold those numbers in any order.
    """

    def __init__(self, users: pa.Table, items: pa.Table) -> None:
        self.users = get_column(users, USER)
        self.items = get_column(items, ITEM)
        self.shape = Shape(len(self.users), len(self.items))

    @classmethod
    def read(cls, data_directory: Path) -> Self:
        """Return the split's id map, or that of binarize if the split stores none."""
        if (data_directory / "split/items.parquet").exists():
            return cls._read_directory(data_directory / "split")
        return cls.read_binarized(data_directory)

    @classmethod
    def read_binarized(cls, data_directory: Path) -> Self:
        return cls._read_directory(data_directory / "binarized")

    @classmethod
    def _read_directory(cls, directory: Path) -> Self:
        return cls(read_table(directory / "users.parquet"), read_table(directory / "items.parquet"))

    def get_user_indices(self, numbers: np.ndarray) -> np.ndarray:
        return _find_indices(self.users, numbers)

    def get_item_indices(self, numbers: np.ndarray) -> np.ndarray:
        return _find_indices(self.items, numbers)

    def convert_to_indices(self, table: pa.Table) -> pa.Table:
        """Return `table` with catalog indices in its `user` and `item` columns, if it has them."""
        return _map_columns(table, {USER: self.get_user_indices, ITEM: self.get_item_indices})

    def convert_to_numbers(self, table: pa.Table) -> pa.Table:
        """Invert `convert_to_indices`."""
        return _map_columns(table, {USER: self.users.take, ITEM: self.items.take})

    def build_interactions(self, table: pa.Table) -> Interactions:
        """Return the rows of `table`, with each per-event column that has no nulls."""
        columns = {
            name: get_column(table, name)
            for name in (*EVENT_COLUMNS, *TYPE_COLUMNS)
            if name in table.column_names and not table[name].null_count
        }
        users = self.get_user_indices(get_column(table, USER))
        items = self.get_item_indices(get_column(table, ITEM))
        return Interactions(users, items, self.shape, columns)


def _map_columns(
    table: pa.Table, mappers: Mapping[str, Callable[[np.ndarray], np.ndarray]]
) -> pa.Table:
    for index, name in enumerate(table.column_names):
        if name in mappers:
            table = table.set_column(index, name, to_arrow(mappers[name](get_column(table, name))))
    return table


def _find_indices(all_numbers: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Return the index of each of `numbers` in `all_numbers`, which must contain them."""
    if np.array_equal(all_numbers, np.arange(len(all_numbers))):
        return numbers
    index_by_number = np.zeros(all_numbers.max() + 1, np.int32)
    index_by_number[all_numbers] = np.arange(len(all_numbers))
    return index_by_number[numbers]
