"""Number the features of a catalog's items, with a vocabulary that a model stores."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from ncf.core.csr import (
    compute_indptr,
    compute_pair_keys,
    extract_items,
    extract_users,
    find_sorted,
)
from ncf.data.item_attributes import ItemAttributes

MIN_ITEMS_PER_WORD = 3
BUCKET_COUNT = 16  # of a number, by quantile
MIN_VECTOR_NORM = 1e-30  # avoids a division by zero

# The keys of the stored weights, in the order of the fields of FeatureVocabulary.
VOCABULARY_KEYS = ("vocabulary.tokens", "vocabulary.bucket_edges", "vocabulary.vector_mean")


class ItemFeatures(NamedTuple):
    """Item i has the distinct features indices[indptr[i]:indptr[i + 1]], in ascending order."""

    indptr: np.ndarray  # (items + 1,), int64
    indices: np.ndarray  # (entries,), int32, below `feature_count`
    feature_count: int
    vectors: np.ndarray  # (items, dimensions), float32: centered, and of length 1 or 0


class FeatureVocabulary(NamedTuple):
    """The features are the tokens, followed by BUCKET_COUNT buckets for each feature column."""

    tokens: np.ndarray  # (tokens,), uint64, ascending: as in ItemTokens.keys
    bucket_edges: np.ndarray  # (feature columns, BUCKET_COUNT - 1); NaN if it has no numbers
    vector_mean: np.ndarray  # (dimensions,), float32

    @classmethod
    def fit(
        cls,
        attributes: ItemAttributes,
        item_mask: np.ndarray,
        min_items_per_word: int = MIN_ITEMS_PER_WORD,
    ) -> Self:
        """Return the vocabulary of the items in `item_mask`, (items,). No other item affects it."""
        tokens = attributes.tokens
        selected_indices = tokens.indices[np.repeat(item_mask, np.diff(tokens.indptr))]
        item_counts = np.bincount(selected_indices, minlength=len(tokens.keys))
        keep_mask = item_counts >= np.where(tokens.is_word, min_items_per_word, 1)
        edges = [_compute_bucket_edges(numbers[item_mask]) for numbers in attributes.numbers]
        vectors = attributes.vectors[item_mask & attributes.vectors.any(axis=1)]
        # A sum along axis 0 adds the rows in order, so it has the same bytes on every CPU.
        vector_mean = vectors.sum(axis=0, dtype=float) / max(1, len(vectors))
        return cls(
            tokens.keys[keep_mask],
            np.reshape(edges, (len(edges), BUCKET_COUNT - 1)),
            vector_mean.astype(np.float32),
        )

    @classmethod
    def from_weights(cls, weights: Mapping[str, np.ndarray]) -> Self | None:
        """Return the vocabulary in a model's weights, or None if they hold none."""
        if VOCABULARY_KEYS[0] not in weights:
            return None
        return cls(*(weights[key] for key in VOCABULARY_KEYS))

    def to_weights(self) -> dict[str, np.ndarray]:
        return dict(zip(VOCABULARY_KEYS, self, strict=True))

    @property
    def feature_count(self) -> int:
        return len(self.tokens) + len(self.bucket_edges) * BUCKET_COUNT

    def encode(self, attributes: ItemAttributes) -> ItemFeatures:
        """Return each item's features. A token that the vocabulary lacks is left out."""
        tokens = attributes.tokens
        features = find_sorted(self.tokens, tokens.keys)[tokens.indices]
        is_known = features >= 0
        pairs = [compute_pair_keys(tokens.expand_item_indices()[is_known], features[is_known])]
        for column, edges in enumerate(self.bucket_edges):
            numbers = attributes.numbers[column]
            items = np.flatnonzero(~np.isnan(numbers) & ~np.isnan(edges[0]))
            buckets = np.searchsorted(edges, numbers[items])
            pairs.append(
                compute_pair_keys(items, len(self.tokens) + column * BUCKET_COUNT + buckets)
            )
        sorted_pairs = np.sort(np.concatenate(pairs))
        item_count = len(tokens.indptr) - 1
        lengths = np.bincount(extract_users(sorted_pairs), minlength=item_count)
        return ItemFeatures(
            indptr=compute_indptr(lengths),
            indices=extract_items(sorted_pairs),
            feature_count=self.feature_count,
            vectors=self._normalize_vectors(attributes.vectors),
        )

    def _normalize_vectors(self, vectors: np.ndarray) -> np.ndarray:
        if not (vectors.size and self.vector_mean.size):  # no item had a vector, or has one now
            return np.zeros((len(vectors), len(self.vector_mean)), np.float32)
        centered = vectors - self.vector_mean
        centered[~vectors.any(axis=1)] = 0
        norms = np.sqrt(np.square(centered).sum(axis=1, keepdims=True))
        centered /= np.maximum(norms, np.float32(MIN_VECTOR_NORM))
        return centered


def _compute_bucket_edges(numbers: np.ndarray) -> np.ndarray:
    numbers = numbers[~np.isnan(numbers)]
    if not len(numbers):
        return np.full(BUCKET_COUNT - 1, np.nan)
    return np.quantile(numbers, np.arange(1, BUCKET_COUNT) / BUCKET_COUNT, method="lower")
