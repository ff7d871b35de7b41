"""Select each user's top k items in bounded memory, and return them as tables of ids."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ncf.artifacts import keys
from ncf.core.arrow import build_string_array, build_table, to_arrow
from ncf.core.csr import expand_csr_rows
from ncf.core.progress import create_progress_bar
from ncf.core.threads import map_in_threads
from ncf.data.histories import Histories
from ncf.data.schema import IS_TARGET
from ncf.protocol.model import CatalogFilter, Ranker
from ncf.protocol.top_k import NO_ITEM, count_users_per_block, list_seen_items, mask_seen_items
from ncf.serving.explanation import ListExplainer
from ncf.serving.id_index import UNKNOWN
from ncf.serving.norm_pruning import NormPruner
from ncf.serving.request import RecommendRequest
from ncf.serving.scorer import RequestScorer
from ncf.serving.selection import ListRules

ROWS_PER_TABLE = 1 << 18
MAX_BLOCKS_PER_TABLE = 256
SOURCE_NAMES = ("popular", "model")  # indexed by is_model_score
SOURCE_LABELS = build_string_array(SOURCE_NAMES)


class TopLists(NamedTuple):
    items: np.ndarray  # (users, k), padded with NO_ITEM
    scores: np.ndarray  # (users, k)
    is_model_score: np.ndarray  # (users,)


class ListBuilder(NamedTuple):
    """Splits a request into tables, and a table into blocks that are scored in parallel."""

    scorer: RequestScorer
    items: pa.Table  # as in an export's items.parquet
    rules: ListRules
    seen: Histories | None  # None allows seen items, and those of the new events
    ranker: Ranker | None
    pruner: NormPruner | None
    explainer: ListExplainer | None  # adds the column `because`
    cause_labels: Mapping[int, str]  # the `because` of each cause that is no item

    def iterate_tables(self, request: RecommendRequest, progress_label: str) -> Iterator[pa.Table]:
        """Yield at least one table of (user, rank, item, title, score, source)."""
        user_count = len(request.user_ids)
        block_size = count_users_per_block(len(self.items))
        if not user_count or (user_count <= block_size and self.ranker is None):
            yield self._build_table(request, self.rank_block(request))
            return
        users_per_table = self._count_users_per_table(block_size)
        with create_progress_bar(progress_label, user_count, "users", bool(progress_label)) as bar:
            for start in range(0, user_count, users_per_table):
                chunk = request.select_users(slice(start, start + users_per_table))
                yield self._build_table(chunk, self._rank_chunk(chunk, block_size))
                bar.update(len(chunk.user_ids))

    def _count_users_per_table(self, block_size: int) -> int:
        if self.ranker is not None:
            return self.ranker.count_queries_per_block(len(self.items))
        block_count = min(MAX_BLOCKS_PER_TABLE, ROWS_PER_TABLE // (self.rules.k * block_size))
        return block_size * max(1, block_count)

    def _rank_chunk(self, request: RecommendRequest, block_size: int) -> TopLists:
        """Return the lists in the order of `request`, from the device where possible."""
        if self.ranker is None:
            return _concatenate_lists(self._rank_on_cpu(request, block_size))
        is_on_device = request.is_fitted & (request.event_rows == UNKNOWN)
        cpu_request = request.select_users(np.flatnonzero(~is_on_device))
        results = self._rank_on_cpu(cpu_request, block_size)
        if is_on_device.any():
            results.append(self._rank_on_device(self.ranker, request, is_on_device))
        lists = _concatenate_lists(results)
        # The CPU's users come first in `lists`. Invert that permutation.
        order = np.argsort(np.argsort(is_on_device, kind="stable"))
        return TopLists(lists.items[order], lists.scores[order], lists.is_model_score[order])

    def _rank_on_cpu(self, request: RecommendRequest, block_size: int) -> list[TopLists]:
        starts = range(0, len(request.user_ids), block_size)
        blocks = [request.select_users(slice(start, start + block_size)) for start in starts]
        return list(map_in_threads(self.rank_block, blocks))

    def find_causes(self, request: RecommendRequest, lists: TopLists) -> np.ndarray:
        assert self.explainer
        return self.explainer.find_causes(request, lists.items, lists.is_model_score)

    def rank_block(self, request: RecommendRequest) -> TopLists:
        """Return the lists of a request that is small enough to score at once, on the CPU."""
        is_one_stored_user = request.new_events is None and request.is_fitted.tolist() == [True]
        if self.pruner and is_one_stored_user and not self.rules.min_cold:
            scores, tail_bound = self.pruner.score_head(int(request.user_rows[0]))
            lists = self._select_lists(request, scores, request.is_fitted)
            if float(lists.scores[0, -1]) > tail_bound:
                return lists
        return self._select_lists(request, *self.scorer.score_request(request))

    def _select_lists(
        self, request: RecommendRequest, scores: np.ndarray, is_model_score: np.ndarray
    ) -> TopLists:
        if request.basket_items is not None:
            scores[:, request.basket_items] = -np.inf
        if self.seen is not None:
            mask_seen_items(scores, request.user_rows, self.seen)
            new_events = request.new_events
            if new_events is not None:
                rows, event_indices = expand_csr_rows(new_events.offsets, request.event_rows)
                if IS_TARGET in new_events.columns:  # a view or a cart does not make an item seen
                    is_target = new_events.columns[IS_TARGET][event_indices]
                    rows = rows[is_target]
                    event_indices = event_indices[is_target]
                scores[rows, new_events.items[event_indices]] = -np.inf
        top_items, top_scores = self.rules.select_lists(scores)
        return TopLists(top_items, top_scores, is_model_score)

    def _rank_on_device(
        self, ranker: Ranker, request: RecommendRequest, user_mask: np.ndarray
    ) -> TopLists:
        user_rows = request.user_rows[user_mask]
        excluded_items = self.rules.list_excluded_items()
        if request.basket_items is not None:
            excluded_items = np.append(excluded_items, request.basket_items)
        seen_items = None if self.seen is None else list_seen_items(self.seen, user_rows)
        catalog_filter = CatalogFilter(len(self.items), seen_items, excluded_items)
        queries = self.scorer.model.build_queries(user_rows, self.scorer.stored_events)
        top_items, _ = ranker.rank_catalog(queries, catalog_filter, self.rules.k)
        return TopLists(top_items.items, top_items.scores, np.ones(len(user_rows), bool))

    def _build_table(self, request: RecommendRequest, lists: TopLists) -> pa.Table:
        rows, columns = np.nonzero(lists.items != NO_ITEM)
        item_indices = to_arrow(lists.items[rows, columns])
        is_model_score = lists.is_model_score[rows]
        table = build_table(
            user=request.user_ids.take(to_arrow(rows)),
            rank=(columns + 1).astype(np.int32),
            item=self.items[keys.ID_COLUMN].take(item_indices),
            title=self.items[keys.TITLE_COLUMN].take(item_indices),
            score=to_arrow(lists.scores[rows, columns], is_valid=is_model_score),
            source=SOURCE_LABELS.take(to_arrow(is_model_score.view(np.uint8))),
        )
        if self.explainer is None:
            return table
        causes = self.find_causes(request, lists)[rows, columns]
        return table.append_column("because", self._format_causes(causes))

    def _format_causes(self, causes: np.ndarray) -> pa.ChunkedArray:
        """Return the id or the label of each cause, or null."""
        ids = self.items[keys.ID_COLUMN]
        labels = build_string_array(self.cause_labels.values()).cast(ids.type)
        indices = causes.copy()
        for offset, cause in enumerate(self.cause_labels):
            indices[causes == cause] = len(ids) + offset
        texts = pa.chunked_array([*ids.chunks, labels])
        return texts.take(to_arrow(np.maximum(indices, 0), is_valid=indices >= 0))


def _concatenate_lists(results: Sequence[TopLists]) -> TopLists:
    return TopLists(
        np.concatenate([result.items for result in results]),
        np.concatenate([result.scores for result in results]),
        np.concatenate([result.is_model_score for result in results]),
    )
