"""Draw each user's evaluation negatives: unseen items or, with repeats, items not held out."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from ncf.core.arrow import build_list_array, build_table, compute_table_pair_keys, get_column
from ncf.core.csr import compute_indptr, sort_unique
from ncf.core.files import read_json, read_table, write_table_chunks
from ncf.core.memory import require_memory
from ncf.core.settings import Seed, Settings
from ncf.core.threads import map_in_threads
from ncf.data.histories import Histories, Interactions, find_nth_unseen
from ncf.data.id_map import IdMap
from ncf.data.metadata_keys import SPLIT_METADATA_FILE, SplitKey
from ncf.data.schema import ITEM, USER
from ncf.data.split_files import (
    SPLIT_NAMES,
    read_candidate_item_count,
    read_history_events,
    read_periods,
)
from ncf.kernels.jit import kernel
from ncf.kernels.rng import derive_seed, random_bits, random_int_below
from ncf.preprocessing.weighted_sampling import build_fenwick_tree, draw_weighted

RNG_STREAMS = {"validation": 0, "test": 1}
NEGATIVES_PER_BLOCK = 1 << 20
BYTES_PER_NEGATIVE = 12  # at the peak of sampled ranking


class NegativesSettings(Settings):
    count: int = Field(99, ge=1, lt=2**31)
    distribution: Literal["uniform", "popularity"] = "uniform"
    seed: Seed = 0


def draw_negatives(
    excluded: Interactions,
    id_map: IdMap,
    split_name: str,
    settings: NegativesSettings,
    item_weights: np.ndarray | None = None,
) -> Iterator[pa.Table]:
    """Return tables of (user, negatives), in user order, without the `excluded` pairs.

    A user with fewer eligible items than `settings.count` gets them all. Draws are uniform, or in
    proportion to the integer `item_weights`, (items,).
    """
    negative_counts = np.minimum(settings.count, _count_eligible_items(excluded, item_weights))
    needed_bytes = BYTES_PER_NEGATIVE * int(negative_counts.sum())
    require_memory(needed_bytes, "Ranking among negatives", "Lower negatives.count.")
    user_count, item_count = excluded.shape
    sampler = _BlockSampler(
        histories=excluded.histories,
        item_count=item_count,
        id_map=id_map,
        negative_counts=negative_counts,
        users_per_block=max(1, NEGATIVES_PER_BLOCK // min(settings.count, item_count)),
        rng_key=derive_seed(settings.seed, RNG_STREAMS[split_name]),
        item_weights=item_weights,
        tree=None if item_weights is None else build_fenwick_tree(item_weights),
    )
    return map_in_threads(sampler.draw_block, range(0, user_count, sampler.users_per_block))


def _count_eligible_items(excluded: Interactions, item_weights: np.ndarray | None) -> np.ndarray:
    """Return the number of items that each user can draw, (users,)."""
    excluded_counts = np.diff(excluded.histories.offsets)
    if item_weights is None:
        return excluded.shape.items - excluded_counts
    zero_weight_users = excluded.user[item_weights[excluded.item] == 0]
    zero_weight_counts = np.bincount(zero_weight_users, minlength=excluded.shape.users)
    eligible_counts = np.count_nonzero(item_weights) - excluded_counts + zero_weight_counts
    return np.minimum(excluded.shape.items - excluded_counts, eligible_counts)


@dataclass(frozen=True)
class _BlockSampler:
    """Draws for consecutive users. Blocks are independent, so threads can share one sampler."""

    histories: Histories
    item_count: int
    id_map: IdMap
    negative_counts: np.ndarray  # (users,)
    users_per_block: int
    rng_key: int
    item_weights: np.ndarray | None
    tree: np.ndarray | None  # the Fenwick tree of `item_weights`

    def draw_block(self, first_user: int) -> pa.Table:
        block = slice(first_user, first_user + self.users_per_block)
        indptr = compute_indptr(self.negative_counts[block])
        items = np.empty(indptr[-1], np.int32)
        arguments = (self.histories, first_user, self.rng_key, indptr, items)
        if self.tree is None:
            _draw_uniformly(*arguments, np.full(self.item_count, -1, np.int32))
        else:
            draw_weighted(*arguments, self.item_weights, self.tree.copy())
        negatives = build_list_array(indptr, self.id_map.items[items])
        return build_table(user=self.id_map.users[block], negatives=negatives)


@kernel
def _draw_uniformly(
    histories: Histories,
    first_user: int,
    rng_key: int,
    indptr: np.ndarray,
    out: np.ndarray,
    last_users: np.ndarray,
) -> None:
    """Fill each CSR row of `out` with distinct unseen items by Floyd's algorithm: no rejection.

    `last_users`, (items,), is scratch: the last user who drew each index into the unseen items.
    """
    for row in range(len(indptr) - 1):
        user = first_user + row
        seen_items = histories.items[histories.offsets[user] : histories.offsets[user + 1]]
        draw_count = indptr[row + 1] - indptr[row]
        unseen_count = len(last_users) - len(seen_items)
        user_key = random_bits(rng_key, user)
        for i in range(draw_count):
            max_index = unseen_count - draw_count + i
            unseen_index = random_int_below(user_key, i, max_index + 1)
            if last_users[unseen_index] == user:
                unseen_index = max_index
            last_users[unseen_index] = user
            out[indptr[row] + i] = find_nth_unseen(seen_items, unseen_index)


def compute_popularity_weights(
    held_out: Interactions, history: Interactions, excluded: Interactions, negative_count: int
) -> np.ndarray:
    """Return weights, (items,), that make each item a negative about as often as it is a target.

    A scorer that ignores the user then cannot separate the two. With training counts it could,
    because a new item would be a target but never a negative.
    """
    has_history = np.isin(held_out.user, history.user, kind="table")
    user = held_out.user[has_history]
    item = held_out.item[has_history]
    item_count = excluded.shape.items
    target_mass = np.bincount(item, 1 / np.bincount(user)[user], item_count)  # 1 for each user
    excluded_items = excluded.item[np.isin(excluded.user, user, kind="table")]
    excluded_counts = np.bincount(excluded_items, minlength=len(target_mass))
    eligible_user_counts = np.maximum(1, len(sort_unique(user)) - excluded_counts)
    inclusion_probability = negative_count * target_mass / eligible_user_counts
    # Approximates -log(1 - p), which corrects for sampling without replacement.
    weights = inclusion_probability / (1 - np.minimum(inclusion_probability, 1.8) / 2)
    # Integers, with a sum that is in range for `random_int_below`.
    return np.ceil(weights * (2**30 / max(1, math.fsum(weights)))).astype(np.int64)


def filter_given_negatives(given: pa.Table, held_out: pa.Table, id_map: IdMap) -> pa.Table:
    """Return the source's negatives as (user, negatives), less held-out and dropped items."""
    user = get_column(given, USER)
    item = get_column(given, ITEM)
    keep_mask = np.isin(user, id_map.users) & np.isin(item, id_map.items)
    keep_mask &= ~np.isin(compute_table_pair_keys(given), compute_table_pair_keys(held_out))
    user_indices = id_map.get_user_indices(user[keep_mask])
    lengths = np.bincount(user_indices, minlength=id_map.shape.users)
    items_by_user = item[keep_mask][np.argsort(user_indices, kind="stable")]
    negatives = build_list_array(compute_indptr(lengths), items_by_user)
    return build_table(user=id_map.users, negatives=negatives)


def write_negatives(settings: NegativesSettings, data_directory: Path) -> str:
    """Write the negatives stage's outputs, and return its summary."""
    id_map = IdMap.read(data_directory)
    given = read_table(data_directory / "reindexed/negatives.parquet")
    split_metadata = read_json(data_directory / SPLIT_METADATA_FILE)
    has_given_negatives = len(given) > 0 and split_metadata[SplitKey.METHOD] == "given"
    all_seen = None
    if split_metadata[SplitKey.REPEATS] != "keep":
        all_seen = id_map.build_interactions(
            read_periods(data_directory, SPLIT_NAMES, [USER, ITEM])
        )
    for split_name in RNG_STREAMS:
        held_out = read_table(data_directory / f"split/{split_name}.parquet", [USER, ITEM])
        if split_name == "test" and has_given_negatives:
            blocks = iter([filter_given_negatives(given, held_out, id_map)])
        else:
            targets = id_map.build_interactions(held_out).drop_repeats()
            item_count = read_candidate_item_count(data_directory, split_name) or id_map.shape.items
            excluded = (all_seen or targets).restrict_items(item_count)
            item_weights = None
            if settings.distribution == "popularity":
                history = id_map.build_interactions(
                    read_history_events(data_directory, split_name, [USER, ITEM], all_types=True)
                )
                item_weights = compute_popularity_weights(
                    targets, history, excluded, settings.count
                )
                del history
            blocks = draw_negatives(excluded, id_map, split_name, settings, item_weights)
        output_path = data_directory / f"negatives/{split_name}.parquet"
        write_table_chunks(blocks, output_path, f"Negatives for {split_name}")
    return f"Each of {id_map.shape.users:,} users has negatives for validation and for test."
