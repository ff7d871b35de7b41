"""TF-IDF vectors of a catalog's items, and the cosines between histories and items."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ncf.core.csr import compute_indptr
from ncf.data.item_attributes import ItemAttributes
from ncf.data.item_features import FeatureVocabulary
from ncf.kernels.elementary import SQRT_HALF, compute_affine_log
from ncf.kernels.item_factors import ItemFactors
from ncf.kernels.jit import inlined, kernel
from ncf.models._recency import WeightedHistories
from ncf.protocol.model import Weights

# The keys of the stored weights.
MATRIX_KEYS = ("indptr", "features", "values")  # in the order of SparseRows
VECTORS_KEY = "vectors"  # (items, dimensions)


class SparseRows(NamedTuple):
    indptr: np.ndarray  # (rows + 1,)
    columns: np.ndarray  # (entries,)
    values: np.ndarray  # (entries,), float32


class TfidfIndex:
    """An item's vector has a sparse part for its features, and a dense one for its embedding.

    Its length is 1, or 0 without attributes. If it has both parts, they have the same length.
    """

    def __init__(self, features: SparseRows, vectors: np.ndarray) -> None:
        self._features = features
        self._vectors = vectors
        self._feature_count = int(features.columns.max(initial=-1)) + 1

    @classmethod
    def build(cls, attributes: ItemAttributes) -> Self:
        """Return the index of a catalog. No event affects it, so a new word counts at once."""
        is_described = attributes.is_described
        vocabulary = FeatureVocabulary.fit(attributes, is_described, min_items_per_word=1)
        indptr, features, _, vectors = vocabulary.encode(attributes)
        item_counts = np.bincount(features)
        # The smoothing keeps a weight above 0 for a feature that every item has.
        ratios = (np.count_nonzero(is_described) + 1) / np.maximum(item_counts, 1)
        weights = compute_affine_log(ratios, 0)[features].astype(float)
        lengths = np.diff(indptr)
        items = np.repeat(np.arange(len(lengths)), lengths)
        norms = np.sqrt(np.bincount(items, weights * weights, len(lengths)))
        part_lengths = np.where((lengths > 0) & vectors.any(axis=1), SQRT_HALF, 1)
        values = (weights / norms[items] * part_lengths[items]).astype(np.float32)
        vectors *= part_lengths[:, None].astype(np.float32)
        return cls(SparseRows(indptr, features, values), vectors)

    @classmethod
    def from_weights(cls, weights: Weights) -> Self:
        return cls(SparseRows(*(weights[key] for key in MATRIX_KEYS)), weights[VECTORS_KEY])

    def to_weights(self) -> Weights:
        return dict(zip(MATRIX_KEYS, self._features, strict=True)) | {VECTORS_KEY: self._vectors}

    def compute_catalog_cosines(self, histories: WeightedHistories) -> np.ndarray:
        """Return the weighted sum of cosines to each history's items, (histories, items)."""
        if self._vectors.size:
            cosines = self._item_factors.score_users(self._sum_vectors(histories))
        else:
            cosines = np.zeros((len(histories.indptr) - 1, len(self._vectors)), np.float32)
        profile = np.zeros(self._feature_count, np.float32)
        _add_catalog_cosines(cosines, self._features, self._inverted_index, histories, profile)
        return cosines

    def compute_pair_cosines(
        self, histories: WeightedHistories, rows: np.ndarray, items: np.ndarray
    ) -> np.ndarray:
        """Return the values of `compute_catalog_cosines` at (rows[n], items[n]), (pairs,)."""
        order = np.argsort(rows, kind="stable")
        pair_indptr = compute_indptr(np.bincount(rows, minlength=len(histories.indptr) - 1))
        cosines = np.zeros(len(items), np.float32)
        if self._vectors.size:
            _fill_pair_products(cosines, self._sum_vectors(histories), self._vectors, rows, items)
        profile = np.zeros(self._feature_count, np.float32)
        _add_pair_cosines(cosines, self._features, histories, pair_indptr, order, items, profile)
        return cosines

    def _sum_vectors(self, histories: WeightedHistories) -> np.ndarray:
        sums = np.zeros((len(histories.indptr) - 1, self._vectors.shape[1]), np.float32)
        _add_weighted_vectors(sums, self._vectors, histories)
        return sums

    @cached_property
    def _item_factors(self) -> ItemFactors:
        return ItemFactors(self._vectors)

    @cached_property
    def _inverted_index(self) -> SparseRows:
        """The items of each feature."""
        indptr, features, values = self._features
        items = np.repeat(np.arange(len(indptr) - 1, dtype=np.int32), np.diff(indptr))
        order = np.argsort(features, kind="stable")
        return SparseRows(compute_indptr(np.bincount(features)), items[order], values[order])


@kernel
def _add_weighted_vectors(
    sums: np.ndarray, vectors: np.ndarray, histories: WeightedHistories
) -> None:
    for row in range(len(sums)):
        for event in range(histories.indptr[row], histories.indptr[row + 1]):
            vector = vectors[histories.items[event]]
            weight = histories.weights[event]
            for dimension in range(len(vector)):
                sums[row, dimension] += weight * vector[dimension]


@kernel
def _fill_pair_products(
    out: np.ndarray, sums: np.ndarray, vectors: np.ndarray, rows: np.ndarray, items: np.ndarray
) -> None:
    for pair, item in enumerate(items):
        for dimension in range(vectors.shape[1]):
            out[pair] += sums[rows[pair], dimension] * vectors[item, dimension]


@inlined
def _add_profile(
    profile: np.ndarray, features: SparseRows, histories: WeightedHistories, row: int
) -> None:
    """Add the weighted sum of the sparse vectors of history `row` to `profile`, (features,)."""
    for event in range(histories.indptr[row], histories.indptr[row + 1]):
        item = histories.items[event]
        for entry in range(features.indptr[item], features.indptr[item + 1]):
            profile[features.columns[entry]] += histories.weights[event] * features.values[entry]


@kernel
def _add_catalog_cosines(
    cosines: np.ndarray,
    features: SparseRows,
    inverted_index: SparseRows,
    histories: WeightedHistories,
    profile: np.ndarray,
) -> None:
    """`profile` is all 0 between rows. Clearing a feature also marks it as visited."""
    for row in range(len(cosines)):
        row_cosines = cosines[row]
        _add_profile(profile, features, histories, row)
        for item in histories.items[histories.indptr[row] : histories.indptr[row + 1]]:
            for feature in features.columns[features.indptr[item] : features.indptr[item + 1]]:
                weight = profile[feature]
                if weight:
                    profile[feature] = 0
                    start = np.uint64(inverted_index.indptr[feature])
                    for entry in range(start, np.uint64(inverted_index.indptr[feature + 1])):
                        other_item = np.uint32(inverted_index.columns[entry])
                        row_cosines[other_item] += weight * inverted_index.values[entry]


@kernel
def _add_pair_cosines(
    cosines: np.ndarray,
    features: SparseRows,
    histories: WeightedHistories,
    pair_indptr: np.ndarray,
    pair_order: np.ndarray,
    items: np.ndarray,
    profile: np.ndarray,
) -> None:
    """Score the pairs pair_order[pair_indptr[r]:pair_indptr[r + 1]] of each row r."""
    for row in range(len(pair_indptr) - 1):
        _add_profile(profile, features, histories, row)
        for pair in pair_order[pair_indptr[row] : pair_indptr[row + 1]]:
            for entry in range(features.indptr[items[pair]], features.indptr[items[pair] + 1]):
                cosines[pair] += profile[features.columns[entry]] * features.values[entry]
        for item in histories.items[histories.indptr[row] : histories.indptr[row + 1]]:
            for feature in features.columns[features.indptr[item] : features.indptr[item + 1]]:
                profile[feature] = 0
