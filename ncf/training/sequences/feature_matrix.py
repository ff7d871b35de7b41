"""The weights with which each item sums the rows of a feature table.

The table has one row for each dimension of the precomputed vectors, then one for each feature.
"""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from ncf.core.csr import compute_indptr, expand_csr_rows, find_sorted
from ncf.data.item_attributes import ItemAttributes
from ncf.data.item_features import FeatureVocabulary, ItemFeatures

MAX_FEATURES_PER_ITEM = 128  # bounds the cost of a batch, however long the texts are
WORD_COUNTS_KEY = "vocabulary.word_counts"  # in the stored weights


class FeatureMatrix(NamedTuple):
    """Item i is scales[i] * table[rows[indptr[i]:indptr[i + 1]]].sum(0) + vectors[i] @ table."""

    indptr: np.ndarray  # (items + 1,)
    rows: np.ndarray  # (entries,), int32
    scales: np.ndarray  # (items,), float32: 1 / sqrt(the item's number of features)
    vectors: np.ndarray  # (items, dimensions), float32: the weights of the table's first rows


class FeatureEncoder(NamedTuple):
    """Turns attributes into a `FeatureMatrix`. An item's result depends on no other item."""

    vocabulary: FeatureVocabulary
    word_counts: np.ndarray  # (features,): the fitted items that have each word; 0 if not a word

    @classmethod
    def fit(cls, attributes: ItemAttributes, item_mask: np.ndarray) -> Self:
        """Return the encoder of the items in `item_mask`, (items,). No other item affects it."""
        vocabulary = FeatureVocabulary.fit(attributes, item_mask)
        tokens = attributes.tokens
        selected_indices = tokens.indices[np.repeat(item_mask, np.diff(tokens.indptr))]
        counts = np.bincount(selected_indices, minlength=len(tokens.keys)) * tokens.is_word
        word_counts = np.zeros(vocabulary.feature_count, np.int32)
        word_counts[: len(vocabulary.tokens)] = counts[find_sorted(tokens.keys, vocabulary.tokens)]
        return cls(vocabulary, word_counts)

    @classmethod
    def from_weights(cls, weights: Mapping[str, np.ndarray]) -> Self | None:
        vocabulary = FeatureVocabulary.from_weights(weights)
        return None if vocabulary is None else cls(vocabulary, weights[WORD_COUNTS_KEY])

    def to_weights(self) -> dict[str, np.ndarray]:
        return self.vocabulary.to_weights() | {WORD_COUNTS_KEY: self.word_counts}

    @property
    def row_count(self) -> int:
        """The rows of a feature table. It has at least one, which the optimizers need."""
        return max(1, len(self.vocabulary.vector_mean) + self.vocabulary.feature_count)

    def encode(self, attributes: ItemAttributes) -> FeatureMatrix:
        features = self._drop_frequent_words(self.vocabulary.encode(attributes))
        lengths = np.maximum(1, np.diff(features.indptr)).astype(np.float32)
        return FeatureMatrix(
            indptr=features.indptr,
            rows=features.indices + np.int32(features.vectors.shape[1]),
            scales=1 / np.sqrt(lengths),
            vectors=features.vectors,
        )

    def _drop_frequent_words(self, features: ItemFeatures) -> ItemFeatures:
        """Keep MAX_FEATURES_PER_ITEM of an item's features, dropping its most frequent words."""
        lengths = np.diff(features.indptr)
        long_items = np.flatnonzero(lengths > MAX_FEATURES_PER_ITEM)
        if not len(long_items):
            return features
        owners, entries = expand_csr_rows(features.indptr, long_items)
        order = np.lexsort((self.word_counts[features.indices[entries]], owners))
        ranks = entries - features.indptr[long_items][owners]
        return features._replace(
            indptr=compute_indptr(np.minimum(lengths, MAX_FEATURES_PER_ITEM)),
            indices=np.delete(features.indices, entries[order[ranks >= MAX_FEATURES_PER_ITEM]]),
        )
