"""Join each held-out item to its user's negatives, so that all models rank the same candidates."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from ncf.core.arrow import (
    build_table,
    compute_table_pair_keys,
    filter_rows,
    get_column,
    to_arrow,
    to_numpy,
)
from ncf.core.csr import compute_pair_keys, extract_items, extract_users, find_sorted, sort_unique
from ncf.core.files import read_json, read_row_groups, write_json, write_table_chunks
from ncf.core.settings import Seed, Settings
from ncf.data.event_types import HAS_EARLIER_EVENT, mark_target_rows
from ncf.data.id_map import IdMap
from ncf.data.metadata_keys import (
    BINARIZE_METADATA_FILE,
    DATASET_STATS_FILE,
    REINDEX_METADATA_FILE,
    SPLIT_METADATA_FILE,
    BinarizeKey,
    DatasetKey,
    EvaluationKey,
    ReindexKey,
    SplitKey,
)
from ncf.data.schema import IN_FULL_RANKING, IS_REPEAT, IS_TARGET, ITEM, NEGATIVES, USER
from ncf.data.split_files import (
    TRAINING_SPLITS,
    read_candidate_item_count,
    read_files,
    read_history_events,
    read_periods,
)

PAIR_COLUMNS = [USER, ITEM, IS_TARGET]  # the last exists only with event types


class EvaluateSetSettings(Settings):
    max_full_pairs: float = Field(1e9, gt=0)
    seed: Seed = 0


class EvaluationSet:
    """The distinct held-out pairs of one split whose users have a history.

    `training` and `history` have the events of all types. `history` defaults to `training`.
    `stats` is complete only once `iter_blocks` is exhausted.
    """

    def __init__(
        self,
        held_out: pa.Table,
        training: pa.Table,
        item_count: int,
        settings: EvaluateSetSettings,
        keeps_repeats: bool = False,
        history: pa.Table | None = None,
        keeps_cold_users: bool = False,
    ) -> None:
        history = training if history is None else history
        user = get_column(held_out, USER)
        has_history = np.isin(user, get_column(history, USER), kind="table")
        pairs = sort_unique(compute_pair_keys(user, get_column(held_out, ITEM))[has_history])
        self._user = extract_users(pairs).astype(np.int32)
        self._item = extract_items(pairs)

        users = sort_unique(self._user)
        max_user_count = max(1, int(settings.max_full_pairs // item_count))
        full_ranking_users = np.random.default_rng(settings.seed).permutation(users)[
            :max_user_count
        ]
        self._in_full_ranking = np.isin(self._user, full_ranking_users, kind="table")

        is_warm_item = np.isin(self._item, get_column(training, ITEM), kind="table")
        self.stats = {
            EvaluationKey.USER_COUNT: len(users),
            EvaluationKey.HELD_OUT_ITEM_COUNT: len(pairs),
            EvaluationKey.FULL_RANKING_USER_COUNT: len(full_ranking_users),
            EvaluationKey.NO_HISTORY_USER_COUNT: len(sort_unique(user[~has_history])),
            EvaluationKey.NO_HISTORY_ROW_COUNT: int((~has_history).sum()),
            EvaluationKey.COLD_ITEM_COUNT: len(sort_unique(self._item[~is_warm_item])),
            EvaluationKey.FEW_NEGATIVES_USER_COUNT: 0,
            EvaluationKey.NO_NEGATIVES_USER_COUNT: 0,
        }
        if keeps_cold_users:
            is_warm_user = np.isin(users, get_column(training, USER), kind="table")
            self.stats[EvaluationKey.COLD_USER_COUNT] = int((~is_warm_user).sum())
        self._flags: dict[str, np.ndarray] = {}  # by column name, (pairs,)
        if keeps_repeats:
            is_repeat = _mark_known_pairs(pairs, filter_rows(history, mark_target_rows(history)))
            self._flags[IS_REPEAT] = is_repeat
            self.stats[EvaluationKey.HELD_OUT_REPEAT_COUNT] = int(is_repeat.sum())
        elif IS_TARGET in history.column_names:
            has_earlier_event = _mark_known_pairs(pairs, history)
            self._flags[HAS_EARLIER_EVENT] = has_earlier_event
            self.stats[EvaluationKey.EARLIER_EVENT_COUNT] = int(has_earlier_event.sum())

    def iter_blocks(
        self, negative_blocks: Iterable[pa.Table], negative_count: int
    ) -> Iterator[pa.Table]:
        """Yield tables of (user, item, negatives, in_full_ranking) and any flag, in user order."""
        for block in negative_blocks:
            block_users = get_column(block, USER)
            pair_range = slice(*np.searchsorted(self._user, [block_users[0], block_users[-1] + 1]))
            row_indices = np.searchsorted(block_users, self._user[pair_range])  # into `block`
            lengths = to_numpy(pc.list_value_length(block[NEGATIVES]))[sort_unique(row_indices)]
            is_short = (lengths > 0) & (lengths < negative_count)
            self.stats[EvaluationKey.FEW_NEGATIVES_USER_COUNT] += int(is_short.sum())
            self.stats[EvaluationKey.NO_NEGATIVES_USER_COUNT] += int((lengths == 0).sum())
            columns = {
                USER: self._user[pair_range],
                ITEM: self._item[pair_range],
                NEGATIVES: block[NEGATIVES].take(to_arrow(row_indices)),
                IN_FULL_RANKING: self._in_full_ranking[pair_range],
            }
            columns |= {name: flags[pair_range] for name, flags in self._flags.items()}
            yield build_table(**columns)


def _mark_known_pairs(pairs: np.ndarray, events: pa.Table) -> np.ndarray:
    return find_sorted(np.sort(compute_table_pair_keys(events)), pairs) >= 0


def write_evaluation_sets(
    settings: EvaluateSetSettings, negative_count: int, data_directory: Path
) -> str:
    """Write both evaluation sets and the dataset's statistics, and return the stage's summary."""
    id_map = IdMap.read(data_directory)
    dataset_stats: dict[str, Any] = (
        _read_upstream_stats(data_directory) | id_map.shape.to_metadata()
    )
    keeps_repeats = dataset_stats[DatasetKey.REPEATS] == "keep"
    keeps_cold_users = SplitKey.COLD_USERS in dataset_stats[DatasetKey.SPLIT]
    summaries = []
    for split_name in (DatasetKey.VALIDATION, DatasetKey.TEST):
        held_out = id_map.convert_to_indices(read_files(data_directory, [split_name], PAIR_COLUMNS))
        item_count = read_candidate_item_count(data_directory, split_name) or id_map.shape.items
        training = id_map.convert_to_indices(
            read_periods(data_directory, TRAINING_SPLITS[split_name], PAIR_COLUMNS, all_types=True)
        )
        history = training
        if dataset_stats[DatasetKey.SPLIT][SplitKey.METHOD] == "time":
            history = id_map.convert_to_indices(
                read_history_events(data_directory, split_name, PAIR_COLUMNS, all_types=True)
            )
        evaluation_set = EvaluationSet(
            held_out, training, item_count, settings, keeps_repeats, history, keeps_cold_users
        )
        del training, history
        negative_blocks = read_row_groups(data_directory / f"negatives/{split_name}.parquet")
        indexed_negatives = map(id_map.convert_to_indices, negative_blocks)
        blocks = evaluation_set.iter_blocks(indexed_negatives, negative_count)
        write_table_chunks(
            map(id_map.convert_to_numbers, blocks),
            data_directory / f"evaluation/{split_name}.parquet",
            f"Candidates for {split_name}",
        )
        dataset_stats[split_name] = evaluation_set.stats
        summaries.append(f"{evaluation_set.stats[EvaluationKey.USER_COUNT]:,} {split_name} users")
    write_json(dataset_stats, data_directory.parent / DATASET_STATS_FILE)
    return ", ".join(summaries)


def _read_upstream_stats(data_directory: Path) -> dict[str, Any]:
    """Return the earlier stages' metadata, which accounts for every row of the source."""
    reindex_metadata = read_json(data_directory / REINDEX_METADATA_FILE)
    binarize_metadata = read_json(data_directory / BINARIZE_METADATA_FILE)
    dropped_counts = reindex_metadata[ReindexKey.DROPPED] | binarize_metadata[BinarizeKey.DROPPED]
    return {
        DatasetKey.ROW_COUNT: reindex_metadata[ReindexKey.ROW_COUNT],
        **binarize_metadata,
        DatasetKey.DROPPED: dropped_counts,
        DatasetKey.SPLIT: read_json(data_directory / SPLIT_METADATA_FILE),
    }
