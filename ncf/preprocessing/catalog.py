"""Build a catalog whose order depends neither on the file's row order nor on held-out rows.

`reindex` numbers ids in order of first appearance. In a newest-first file, a low number then
marks an item of the test period, and any tie-break by index would exploit that.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ncf.core.arrow import build_table, get_column, to_arrow
from ncf.core.files import read_table
from ncf.data.id_map import IdMap
from ncf.data.schema import EVENT, ITEM, TIME, USER


class CanonicalSplit(NamedTuple):
    tables: dict[str, pa.Table]  # each split's interactions, and `users` and `items`
    validation_item_count: int  # validation's candidates are this prefix of `items`


def hash_ids(ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Return a uint64 hash of each id, the same on every machine."""
    digests = (hashlib.blake2b(text.encode(), digest_size=8).digest() for text in ids.to_pylist())
    return np.frombuffer(b"".join(digests), "<u8")


def canonicalize_split(
    splits: Mapping[str, pa.Table],
    is_time_split: bool,
    data_directory: Path,
    listed_items: np.ndarray | None = None,
) -> CanonicalSplit:
    """Sort users and items by the hash of their id, and interactions by time, user and item.

    On a time split, the catalog holds only the users and items of `splits`, and the items that
    first appear in the test period come last. `listed_items` are candidates in every period.
    """
    if is_time_split:
        users = _collect_numbers(splits, USER)
        items = _collect_numbers(splits, ITEM)
        before_test = {name: table for name, table in splits.items() if not name.startswith("test")}
        validation_items = _collect_numbers(before_test, ITEM)
    else:
        id_map = IdMap.read_binarized(data_directory)
        users = id_map.users
        items = id_map.items
        validation_items = items
    if listed_items is not None:
        items = np.union1d(items, listed_items)
        validation_items = np.union1d(validation_items, listed_items)
    users = _sort_by_id_hash(users, data_directory / "reindexed/users.parquet")
    items = _sort_by_id_hash(items, data_directory / "reindexed/items.parquet")
    items = items[np.argsort(~np.isin(items, validation_items), kind="stable")]
    catalog_tables = {"users": build_table(user=users), "items": build_table(item=items)}
    id_map = IdMap(**catalog_tables)
    tables = {name: _sort_interactions(table, id_map) for name, table in splits.items()}
    return CanonicalSplit(tables | catalog_tables, len(validation_items))


def _collect_numbers(splits: Mapping[str, pa.Table], column_name: str) -> np.ndarray:
    numbers = np.concatenate([get_column(table, column_name) for table in splits.values()])
    return np.flatnonzero(np.bincount(numbers)).astype(np.int32)


def _sort_by_id_hash(numbers: np.ndarray, ids_path: Path) -> np.ndarray:
    # Not by the id itself: ids are often assigned in order of time.
    ids = read_table(ids_path, ["id"])["id"].take(to_arrow(numbers))
    return numbers[np.argsort(hash_ids(ids), kind="stable")]


def _sort_interactions(interactions: pa.Table, id_map: IdMap) -> pa.Table:
    indexed = id_map.convert_to_indices(interactions)
    key_names = [name for name in (EVENT, ITEM, USER, TIME) if name in indexed.column_names]
    sort_keys = [get_column(indexed, name) for name in key_names]  # the last is primary
    return interactions.take(to_arrow(np.lexsort(sort_keys)))
