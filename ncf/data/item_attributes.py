"""The catalog's columns that models may read, and their conversion to tokens and numbers.

A table of attributes has one row for each item. A column's name is a role's prefix, followed by
the name that `source.item_columns` gives it. A null is a missing value.
"""

import hashlib
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Final, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncf.core.arrow import to_arrow, to_numpy
from ncf.core.csr import (
    compute_indptr,
    compute_pair_keys,
    extract_items,
    extract_users,
    sort_unique,
)
from ncf.data.tokenization import TokenLists, parse_numbers, split_tags, split_words

FEATURE_PREFIX: Final = "feature:"  # strings: a category, a number, or tags joined by |
TEXT_PREFIX: Final = "text:"  # strings of free text
VECTOR_PREFIX: Final = "vector:"  # large lists of float32, all of one length; at most one column
ATTRIBUTE_PREFIXES: Final = (FEATURE_PREFIX, TEXT_PREFIX, VECTOR_PREFIX)
WORD_NAMESPACE = TEXT_PREFIX  # a word is the same token in every column of text


class ItemTokens(NamedTuple):
    """Item i has the distinct tokens indices[indptr[i]:indptr[i + 1]], in ascending order."""

    indptr: np.ndarray  # (items + 1,)
    indices: np.ndarray  # (entries,), int32: into `keys`
    keys: np.ndarray  # (tokens,), uint64, ascending: a hash of the token and its column
    is_word: np.ndarray  # (tokens,)

    def expand_item_indices(self) -> np.ndarray:
        """Return the item of each entry."""
        return np.repeat(np.arange(len(self.indptr) - 1), np.diff(self.indptr))


class ItemAttributes:
    """The attributes of a catalog. Nothing is read or tokenized until a model asks for it."""

    def __init__(self, read_table: Callable[[], pa.Table]) -> None:
        self._read_table = read_table

    @cached_property
    def table(self) -> pa.Table:
        return self._read_table()

    @cached_property
    def tokens(self) -> ItemTokens:
        """The categories, tags, integers and words."""
        token_lists = [
            (name, split_tags(self.table[name])) for name in self._list_names(FEATURE_PREFIX)
        ]
        token_lists += [
            (WORD_NAMESPACE, split_words(self.table[name]))
            for name in self._list_names(TEXT_PREFIX)
        ]
        return _index_tokens(token_lists, len(self.table))

    @cached_property
    def numbers(self) -> np.ndarray:
        """Each feature column's values as float64, (feature columns, items), or else NaN."""
        columns = [parse_numbers(self.table[name]) for name in self._list_names(FEATURE_PREFIX)]
        return np.array(columns).reshape(len(columns), len(self.table))

    @cached_property
    def vectors(self) -> np.ndarray:
        """The precomputed vectors as float32, (items, dimensions). A missing one is all 0."""
        names = self._list_names(VECTOR_PREFIX)
        if not names:
            return np.zeros((len(self.table), 0), np.float32)
        column = self.table[names[0]]
        has_vector = to_numpy(pc.is_valid(column))
        values = to_numpy(pc.list_flatten(column))
        vector_count = len(column) - column.null_count
        dimension_count = len(values) // max(1, vector_count)
        vectors = np.zeros((len(column), dimension_count), np.float32)
        vectors[has_vector] = values.reshape(vector_count, dimension_count)
        return vectors

    @cached_property
    def is_described(self) -> np.ndarray:
        """Whether each item has a value in any column, (items,)."""
        return np.any([to_numpy(pc.is_valid(column)) for column in self.table.columns], axis=0)

    def _list_names(self, prefix: str) -> list[str]:
        return sorted(name for name in self.table.column_names if name.startswith(prefix))


def take_attribute_rows(table: pa.Table, row_indices: np.ndarray) -> pa.Table:
    """Return the rows `row_indices` of `table`. A negative index gives a row of nulls."""
    return table.take(to_arrow(np.maximum(row_indices, 0), is_valid=row_indices >= 0))


def _index_tokens(token_lists: list[tuple[str, TokenLists]], item_count: int) -> ItemTokens:
    """Return the union of the tokens of each (namespace, lists), numbered by their keys."""
    list_keys = [_hash_tokens(namespace, lists.tokens) for namespace, lists in token_lists]
    keys = sort_unique(np.concatenate([np.empty(0, np.uint64), *list_keys]))
    is_word = np.zeros(len(keys), bool)
    pairs = [np.empty(0, np.int64)]
    for (namespace, lists), own_keys in zip(token_lists, list_keys, strict=True):
        token_indices = np.searchsorted(keys, own_keys)
        is_word[token_indices] = namespace == WORD_NAMESPACE
        pairs.append(compute_pair_keys(lists.rows, token_indices[lists.codes]))
    sorted_pairs = sort_unique(np.concatenate(pairs))
    indptr = compute_indptr(np.bincount(extract_users(sorted_pairs), minlength=item_count))
    return ItemTokens(indptr, extract_items(sorted_pairs), keys, is_word)


def _hash_tokens(namespace: str, tokens: Iterable[str]) -> np.ndarray:
    """Return a uint64 for each token. Stored models hold these, so the hash may never change."""
    digests = (
        hashlib.blake2b(f"{namespace}\0{token}".encode(), digest_size=8).digest()
        for token in tokens
    )
    return np.frombuffer(b"".join(digests), "<u8")
