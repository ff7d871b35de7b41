"""Rank held-out items among their candidates, in bounded memory.

A held-out item ranks after every other candidate that has the same score.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from ncf.core.csr import compute_indptr, expand_csr_rows
from ncf.core.progress import create_progress_bar
from ncf.core.threads import map_in_threads
from ncf.data.dataset import Candidates
from ncf.data.histories import Interactions
from ncf.protocol.metrics import NOT_RANKED, TOP_LIST_LENGTH
from ncf.protocol.model import CatalogFilter, Model, Queries, QueryItems, Ranks
from ncf.protocol.ranking_kernels import rank_among_negatives, rank_in_catalog
from ncf.protocol.restrictions import Restriction, list_restrictions
from ncf.protocol.result_keys import FULL_RANK_COLUMN
from ncf.protocol.top_k import (
    count_users_per_block,
    list_seen_items,
    mask_seen_items,
    select_top_k,
    validate_scores,
)

PAIRS_PER_BLOCK = 1 << 16


class CatalogRanks(NamedTuple):
    ranks_by_name: dict[str, Ranks]
    top_items: np.ndarray  # (ranked users, length), of the full ranking


def rank_sampled(
    model: Model, candidates: Candidates, history: Interactions, label: str = ""
) -> Ranks:
    """Return each held-out item's rank among its user's negatives, or NOT_RANKED if none exist."""
    job = _SampledRanking(model, candidates, history)
    job.run(job.rank_block, len(candidates.users), job.block_size, label, "sampled")
    return job.ranks


def rank_full(
    model: Model,
    candidates: Candidates,
    history: Interactions,
    label: str = "",
    length: int = TOP_LIST_LENGTH,
) -> tuple[Ranks, np.ndarray]:
    """Return the ranks among all candidate items, and the top items, (ranked users, length).

    A user's items in `history` are excluded, unless repeats are kept.
    """
    restriction = list_restrictions(model, candidates, history)[FULL_RANK_COLUMN]
    result = rank_catalog({FULL_RANK_COLUMN: restriction}, candidates, history, label, length)
    return result.ranks_by_name[FULL_RANK_COLUMN], result.top_items


def rank_catalog(
    restrictions: Mapping[str, Restriction],
    candidates: Candidates,
    history: Interactions,
    label: str = "",
    length: int = TOP_LIST_LENGTH,
) -> CatalogRanks:
    """Return the ranks under each restriction, from one pass for each distinct model.

    The top items are empty unless `restrictions` has the full ranking.
    """
    ranks_by_name: dict[str, Ranks] = {}
    top_items = np.empty((0, 0), np.int32)
    for name, (model, *_) in restrictions.items():
        if name in ranks_by_name:
            continue
        group = {key: value for key, value in restrictions.items() if value.model is model}
        job = _CatalogRanking(model, group, candidates, history, length)
        job.run(job.rank_block, len(job.top_items), job.block_size, label, name)
        ranks_by_name |= job.ranks_by_name
        if FULL_RANK_COLUMN in group:
            top_items = job.top_items
    return CatalogRanks(ranks_by_name, top_items)


class _Ranking:
    """The inputs of one pass over the users. Each block of users writes only its own ranks."""

    def __init__(self, model: Model, candidates: Candidates, history: Interactions) -> None:
        self._model = model
        self._candidates = candidates
        self._sequences = model.get_query_sequences(history)
        self._ranker = model.create_ranker(model.ranking_device) if model.ranking_device else None

    def run(
        self,
        rank_block: Callable[[int], int],
        user_count: int,
        block_size: int,
        label: str,
        ranking: str,
    ) -> None:
        """Call `rank_block` with the start of each block: in turn on a device, else on threads."""
        starts = range(0, user_count, block_size)
        description = f"{label}, {ranking} ranking"
        with create_progress_bar(description, user_count, "users", bool(label)) as progress_bar:
            counts = map(rank_block, starts) if self._ranker else map_in_threads(rank_block, starts)
            for count in counts:
                progress_bar.update(count)


class _SampledRanking(_Ranking):
    def __init__(self, model: Model, candidates: Candidates, history: Interactions) -> None:
        super().__init__(model, candidates, history)
        self.ranks = _allocate_ranks(len(candidates.held_out))
        if self._ranker:
            max_negatives = int(np.diff(candidates.negative_indptr).max(initial=0))
            self.block_size = self._ranker.count_queries_per_block(max_negatives)
        else:
            pair_count = len(candidates.negatives) + len(candidates.held_out)
            self.block_size = max(1, PAIRS_PER_BLOCK * len(candidates.users) // max(1, pair_count))

    def rank_block(self, start: int) -> int:
        """Rank the block that begins at user `start`, and return its number of users."""
        candidates = self._candidates
        stop = min(start + self.block_size, len(candidates.users))
        target_indptr = candidates.held_out_indptr[start : stop + 1]
        negative_indptr = candidates.negative_indptr[start : stop + 1]
        targets = _slice_query_items(target_indptr, candidates.held_out)
        negatives = _slice_query_items(negative_indptr, candidates.negatives)
        queries = Queries.from_sequences(candidates.users[start:stop], self._sequences)
        if self._ranker:
            block_ranks = self._ranker.rank_among_negatives(queries, targets, negatives)
            _store_ranks(block_ranks, slice(target_indptr[0], target_indptr[-1]), self.ranks)
        else:
            rows = np.concatenate([targets.rows, negatives.rows])
            items = np.concatenate([targets.items, negatives.items])
            scores = validate_scores(self._model.score_items(queries, rows, items))
            target_scores, negative_scores = np.split(scores, [len(targets.items)])
            rank_among_negatives(
                target_scores, target_indptr, negative_scores, negative_indptr, self.ranks
            )
        return stop - start


class _CatalogRanking(_Ranking):
    """Ranks under several restrictions of one model. On the CPU, it scores each block once."""

    def __init__(
        self,
        model: Model,
        restrictions: Mapping[str, Restriction],
        candidates: Candidates,
        history: Interactions,
        length: int,
    ) -> None:
        super().__init__(model, candidates, history)
        self._restrictions = restrictions
        self.ranks_by_name = {
            name: _allocate_ranks(len(candidates.held_out)) for name in restrictions
        }
        is_target = np.any([value.is_target for value in restrictions.values()], axis=0)
        target_counts = np.diff(compute_indptr(is_target)[candidates.held_out_indptr])
        self._ranked_rows = np.flatnonzero(candidates.in_full_ranking & (target_counts > 0))
        self._item_count = candidates.item_count or history.shape.items
        self._length = length
        self.top_items = np.empty((len(self._ranked_rows), min(length, self._item_count)), np.int32)
        if self._ranker:
            self.block_size = self._ranker.count_queries_per_block(history.shape.items)
        else:
            self.block_size = count_users_per_block(history.shape.items)

    def rank_block(self, start: int) -> int:
        """Rank the block that begins at ranked user `start`, and return its number of users."""
        block = slice(start, start + self.block_size)
        rows = self._ranked_rows[block]
        queries = Queries.from_sequences(self._candidates.users[rows], self._sequences)
        query_rows, entries = expand_csr_rows(self._candidates.held_out_indptr, rows)
        scores = None
        if not self._ranker:
            scores = validate_scores(self._model.score(queries)[:, : self._item_count])
        for index, (name, restriction) in enumerate(self._restrictions.items()):
            is_target = restriction.is_target[entries]
            if not is_target.any():
                continue
            target_entries = entries[is_target]
            targets = QueryItems(query_rows[is_target], self._candidates.held_out[target_entries])
            length = self._length if name == FULL_RANK_COLUMN else 0
            if scores is None:
                top_items, ranks = self._rank_on_device(queries, restriction, targets, length)
            else:
                # Ranking masks the scores in place, so only the last restriction needs no copy.
                own_scores = scores if index == len(self._restrictions) - 1 else scores.copy()
                top_items, ranks = _rank_scores(own_scores, queries, restriction, targets, length)
            _store_ranks(ranks, target_entries, self.ranks_by_name[name])
            if length:
                self.top_items[block] = top_items
        return len(rows)

    def _rank_on_device(
        self, queries: Queries, restriction: Restriction, targets: QueryItems, length: int
    ) -> tuple[np.ndarray, Ranks]:
        assert self._ranker
        seen_items = list_seen_items(restriction.seen, queries.users) if restriction.seen else None
        item_filter = CatalogFilter(self._item_count, seen_items, restriction.excluded_items)
        top_items, ranks = self._ranker.rank_catalog(queries, item_filter, length, targets)
        assert ranks
        return top_items.items, ranks


def _rank_scores(
    scores: np.ndarray, queries: Queries, restriction: Restriction, targets: QueryItems, length: int
) -> tuple[np.ndarray, Ranks]:
    """Return the top items and the targets' ranks. `scores`, (queries, items), is overwritten."""
    if restriction.seen:  # a seen item precedes the period's end, so it has a column
        mask_seen_items(scores, queries.users, restriction.seen)
    if restriction.excluded_items is not None:
        scores[:, restriction.excluded_items] = -np.inf
    top_items = select_top_k(scores, length).items if length else np.empty((0, 0), np.int32)
    target_indptr = compute_indptr(np.bincount(targets.rows, minlength=len(scores)))
    ranks = _allocate_ranks(len(targets.items))
    scratch = np.empty(scores.shape[1], np.float32)
    rank_in_catalog(scores, target_indptr, targets.items, scratch, ranks)
    return top_items, ranks


def _allocate_ranks(count: int) -> Ranks:
    return Ranks(np.full(count, NOT_RANKED, np.int32), np.zeros(count, np.int32))


def _store_ranks(block_ranks: Ranks, entries: slice | np.ndarray, out: Ranks) -> None:
    out.rank[entries] = block_ranks.rank
    out.ties[entries] = block_ranks.ties


def _slice_query_items(indptr: np.ndarray, items: np.ndarray) -> QueryItems:
    """Return the items that a slice of an indptr delimits, with their rows counted from 0."""
    rows = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
    return QueryItems(rows, items[indptr[0] : indptr[-1]])
