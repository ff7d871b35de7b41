"""Build a model's stored results on one split: the ranks table and the top-items table."""

import hashlib
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ncf.core.arrow import build_list_array, build_table
from ncf.core.csr import compute_indptr
from ncf.data.dataset import Candidates
from ncf.data.histories import Interactions
from ncf.data.id_map import IdMap
from ncf.protocol import result_keys as keys
from ncf.protocol.metrics import MISSED_RANK, NOT_RANKED
from ncf.protocol.model import Model, Ranks
from ncf.protocol.ranking import rank_catalog, rank_sampled
from ncf.protocol.restrictions import list_restrictions
from ncf.protocol.top_k import NO_ITEM


class RankingCoverage(NamedTuple):
    """The part of each ranking that an external model provides."""

    depths: Mapping[str, int]  # the largest K, by ranking; 0 if the model lacks that ranking
    covers: Callable[[np.ndarray, np.ndarray], np.ndarray]  # whether it ranks each (user, item)


class ResultTables(NamedTuple):
    ranks: pa.Table  # one row for each held-out item
    top_items: pa.Table  # one row for each user who is ranked in full


def build_result_tables(
    model: Model,
    candidates: Candidates,
    history: Interactions,
    id_map: IdMap,
    label: str = "",
    coverage: RankingCoverage | None = None,
) -> ResultTables:
    """Run every ranking, and return their tables with the numbers from reindex."""
    sampled_ranks = rank_sampled(model, candidates, history, label)
    restrictions = list_restrictions(model, candidates, history)
    catalog_ranks, top_items = rank_catalog(restrictions, candidates, history, label)
    ranks_by_name = {keys.SAMPLED_RANK_COLUMN: sampled_ranks, **catalog_ranks}
    full_ranks = ranks_by_name[keys.FULL_RANK_COLUMN]
    held_out_users = candidates.expand_held_out_users()
    listed_users = candidates.users[candidates.in_full_ranking]
    metadata = _compute_digests(candidates, history, id_map)
    if candidates.item_count:
        metadata[keys.ITEM_COUNT] = str(candidates.item_count)
    if coverage:
        is_covered = coverage.covers(held_out_users, candidates.held_out)
        for ranking, ranks in ranks_by_name.items():
            _mask_uncovered_ranks(ranks, is_covered, coverage.depths.get(ranking))
        is_listed = coverage.covers(listed_users.repeat(top_items.shape[1]), top_items.ravel())
        top_items[~is_listed.reshape(top_items.shape)] = NO_ITEM
        for ranking, depth in coverage.depths.items():
            metadata[keys.DEPTH_KEYS[ranking]] = str(depth)

    columns = {
        keys.USER_COLUMN: id_map.users[held_out_users],
        keys.ITEM_COLUMN: id_map.items[candidates.held_out],
    }
    for ranking, ranks in ranks_by_name.items():
        columns[ranking] = ranks.rank
        columns[keys.TIES_COLUMNS[ranking]] = ranks.ties
    if candidates.is_repeat is not None:
        columns[keys.REPEAT_RANK_COLUMN] = np.where(
            candidates.is_repeat, full_ranks.rank, NOT_RANKED
        )
        columns[keys.NEW_RANK_COLUMN] = np.where(candidates.is_repeat, NOT_RANKED, full_ranks.rank)
    elif candidates.has_earlier_event is not None:
        columns[keys.NEW_RANK_COLUMN] = np.where(
            candidates.has_earlier_event, NOT_RANKED, full_ranks.rank
        )
    rank_table = build_table(**columns).replace_schema_metadata(metadata)
    return ResultTables(rank_table, _build_top_table(listed_users, top_items, id_map))


def _mask_uncovered_ranks(ranks: Ranks, is_covered: np.ndarray, depth: int | None) -> None:
    """Count each uncovered item as a miss. At depth 0, no user is ranked."""
    ranks.rank[~is_covered & (ranks.rank != NOT_RANKED)] = MISSED_RANK
    ranks.ties[~is_covered] = 0
    if depth == 0:
        ranks.rank[:] = NOT_RANKED


def _compute_digests(
    candidates: Candidates, history: Interactions, id_map: IdMap
) -> dict[bytes, str]:
    """Return digests of each ranking's inputs. Two results can be paired only if they match."""
    held_out_digest = hashlib.sha256()
    held_out_digest.update(id_map.users[candidates.users].tobytes())
    held_out_digest.update(id_map.items[: candidates.item_count].tobytes())
    held_out_digest.update(candidates.held_out_indptr.tobytes())
    held_out_digest.update(candidates.held_out.tobytes())
    sampled_digest = held_out_digest.copy()
    sampled_digest.update(candidates.negative_indptr.data)
    sampled_digest.update(candidates.negatives.data)

    full_ranking_inputs = candidates.in_full_ranking.tobytes() + history.digest.encode()
    if history.typed_events:
        full_ranking_inputs += history.all_events.digest.encode()
    full_digest = sampled_digest.copy()
    full_digest.update(full_ranking_inputs)
    full_alone_digest = held_out_digest.copy()
    full_alone_digest.update(full_ranking_inputs)
    return {
        keys.SAMPLED_DIGEST: sampled_digest.hexdigest(),
        keys.FULL_DIGEST: full_digest.hexdigest(),
        keys.FULL_ALONE_DIGEST: full_alone_digest.hexdigest(),
    }


def _build_top_table(users: np.ndarray, top_items: np.ndarray, id_map: IdMap) -> pa.Table:
    is_filled = top_items != NO_ITEM
    indptr = compute_indptr(is_filled.sum(axis=1))
    columns = {
        keys.USER_COLUMN: id_map.users[users],
        keys.TOP_ITEMS_COLUMN: build_list_array(indptr, id_map.items[top_items[is_filled]]),
    }
    return build_table(**columns)
