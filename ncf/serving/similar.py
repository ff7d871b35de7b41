"""Find the items that are most similar to given items."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ncf.artifacts import keys
from ncf.core.arrow import build_table, to_arrow
from ncf.core.threads import map_in_threads
from ncf.kernels.item_factors import ItemFactors
from ncf.models import format_suggested_models
from ncf.protocol.model import TopItems
from ncf.protocol.top_k import NO_ITEM, count_users_per_block
from ncf.serving.errors import FieldError
from ncf.serving.filters import ItemFilter
from ncf.serving.id_index import UNKNOWN
from ncf.serving.recommender import Recommender
from ncf.serving.selection import ListRules

MIN_VECTOR_NORM = 1e-30  # avoids a division by zero


class SimilarItems(NamedTuple):
    table: pa.Table  # item, rank, similar, title, score
    warnings: list[str]


class SimilarIndices(NamedTuple):
    query_items: np.ndarray  # (queries,): those of the given items that the model knows
    top_items: TopItems
    warnings: list[str]


class _UnitVectors(NamedTuple):
    vectors: np.ndarray  # (items, factors)
    item_factors: ItemFactors  # the same vectors, laid out for scoring


class SimilarItemFinder:
    """Uses the model's own similarities, or else the cosine between its item vectors."""

    def __init__(self, recommender: Recommender) -> None:
        self._recommender = recommender

    def find_similar(self, item_ids: pa.Array | None, item_filter: ItemFilter) -> SimilarItems:
        """Return the top items for each of `item_ids`, which defaults to the whole catalog."""
        query_items, top_items, warnings = self.rank_similar(item_ids, item_filter)
        return SimilarItems(self._build_table(query_items, top_items), warnings)

    def rank_similar(self, item_ids: pa.Array | None, item_filter: ItemFilter) -> SimilarIndices:
        """Return the lists of `find_similar` as item indices."""
        item_index = self._recommender.item_index
        is_modeled = self._recommender.is_item_modeled
        query_items, warnings = self._find_query_items(item_ids)
        untrained_items = query_items[~is_modeled[query_items]]
        if len(untrained_items):
            example_id = item_index.ids[untrained_items[0]].as_py()
            warnings.append(
                f"{len(untrained_items):,} item(s), such as {example_id!r}, have no training rows "
                "and no attributes that the model reads, and so no similar items."
            )
        rules = item_filter.resolve(item_index, self._recommender.columns, self._cold_items)
        query_items = query_items[is_modeled[query_items]]

        block_size = count_users_per_block(len(item_index.ids))
        # With no query items, one empty block gives the table its column types.
        starts = range(0, max(1, len(query_items)), block_size)
        blocks = [query_items[start : start + block_size] for start in starts]
        rank_block = partial(self._rank_block, rules=rules)
        results = list(map_in_threads(rank_block, blocks))
        top_items = TopItems(
            np.concatenate([result.items for result in results]),
            np.concatenate([result.scores for result in results]),
        )
        return SimilarIndices(query_items, top_items, warnings + rules.warnings)

    @cached_property
    def _cold_items(self) -> np.ndarray:
        recommender = self._recommender
        return np.flatnonzero(recommender.is_item_modeled & ~recommender.is_item_trained)

    @cached_property
    def _unmodeled_items(self) -> np.ndarray:
        return np.flatnonzero(~self._recommender.is_item_modeled)

    def _find_query_items(self, item_ids: pa.Array | None) -> tuple[np.ndarray, list[str]]:
        """Return the indices of the known `item_ids`, and warnings about the others."""
        item_index = self._recommender.item_index
        if item_ids is None:
            return np.arange(len(item_index.ids)), []
        indices = item_index.find_indices(item_ids)
        known_indices = indices[indices != UNKNOWN]
        if len(known_indices) == len(indices):
            return known_indices, []
        unknown_ids = item_index.list_unknown(item_ids)
        summary = (
            f"The model does not know {len(unknown_ids):,} item(s), such as {unknown_ids[0]!r}."
        )
        hints = item_index.get_spelling_hints(unknown_ids)
        if len(known_indices):
            return known_indices, [summary, *hints]
        if hints:
            raise FieldError("item", " ".join(hints))
        raise FieldError("item", f"{summary} Pass an id such as {item_index.ids[0].as_py()!r}.")

    def _rank_block(self, query_items: np.ndarray, rules: ListRules) -> TopItems:
        scores = self._compute_similarities(query_items)
        scores[:, self._unmodeled_items] = -np.inf
        scores[np.arange(len(query_items)), query_items] = -np.inf
        return rules.select_lists(scores)

    def _compute_similarities(self, query_items: np.ndarray) -> np.ndarray:
        """Return float32 similarities of shape (query items, items)."""
        similarities = self._recommender.model.similarities(query_items)
        if similarities is not None:
            return np.require(similarities, np.float32, "C")
        unit_vectors = self._unit_vectors
        return unit_vectors.item_factors.score_users(unit_vectors.vectors[query_items])

    @cached_property
    def _unit_vectors(self) -> _UnitVectors:
        vectors = self._recommender.model.item_vectors()
        if vectors is None:
            raise FieldError(
                "item",
                f"{self._recommender.model_name} has neither item vectors nor similarities, so it "
                f"cannot list similar items. Use {format_suggested_models('similar_items')}.",
            )
        norms = np.linalg.norm(vectors, axis=1, keepdims=True)
        unit_vectors = vectors / np.maximum(norms, MIN_VECTOR_NORM)
        return _UnitVectors(unit_vectors, ItemFactors(unit_vectors))

    def _build_table(self, query_items: np.ndarray, top_items: TopItems) -> pa.Table:
        catalog = self._recommender.items
        rows, columns = np.nonzero(top_items.items != NO_ITEM)
        similar_items = catalog.take(to_arrow(top_items.items[rows, columns]))
        return build_table(
            item=catalog[keys.ID_COLUMN].take(to_arrow(query_items[rows])),
            rank=(columns + 1).astype(np.int32),
            similar=similar_items[keys.ID_COLUMN],
            title=similar_items[keys.TITLE_COLUMN],
            score=top_items.scores[rows, columns],
        )
