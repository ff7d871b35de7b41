"""Read the preprocessed data as the arrays on which models are fitted and evaluated."""

from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncf.core.arrow import filter_rows, get_column, to_numpy
from ncf.core.csr import compute_indptr
from ncf.core.files import read_json, read_row_groups
from ncf.core.settings import DATA_DIRECTORY
from ncf.data.event_types import HAS_EARLIER_EVENT, TYPE_COLUMNS, EventTypes
from ncf.data.histories import Interactions
from ncf.data.id_map import IdMap
from ncf.data.item_attributes import ItemAttributes
from ncf.data.metadata_keys import SPLIT_METADATA_FILE, SplitKey
from ncf.data.schema import IN_FULL_RANKING, IS_REPEAT, ITEM, NEGATIVES, USER, list_columns
from ncf.data.split_files import (
    ATTRIBUTES_FILE,
    TRAINING_SPLITS,
    read_attributes,
    read_candidate_item_count,
    read_history_events,
    read_periods,
)


class Candidates(NamedTuple):
    """The held-out items and the negatives of each evaluated user, as two CSR structures."""

    users: np.ndarray  # (users,)
    held_out_indptr: np.ndarray  # (users + 1,)
    held_out: np.ndarray  # (held-out items,)
    negative_indptr: np.ndarray  # (users + 1,)
    negatives: np.ndarray  # (negatives,)
    in_full_ranking: np.ndarray  # (users,)
    is_repeat: np.ndarray | None = None  # (held-out items,), if repeats are kept
    item_count: int | None = None  # only items with a lower index are candidates; None means all
    is_cold_item: np.ndarray | None = None  # (items,): has no training row; with item attributes
    has_earlier_event: np.ndarray | None = None  # (held-out items,), with types and no repeats

    def expand_held_out_users(self) -> np.ndarray:
        """Return the user of each held-out item."""
        return np.repeat(self.users, np.diff(self.held_out_indptr))

    def subsample_users(self, stride: int) -> "Candidates":
        """Return the candidates of every `stride`-th user."""
        keep_mask = np.arange(len(self.users)) % stride == 0
        held_out_counts = np.diff(self.held_out_indptr)
        negative_counts = np.diff(self.negative_indptr)
        held_out_mask = np.repeat(keep_mask, held_out_counts)
        has_earlier_event = self.has_earlier_event
        return Candidates(
            users=self.users[keep_mask],
            held_out_indptr=compute_indptr(held_out_counts[keep_mask]),
            held_out=self.held_out[held_out_mask],
            negative_indptr=compute_indptr(negative_counts[keep_mask]),
            negatives=self.negatives[np.repeat(keep_mask, negative_counts)],
            in_full_ranking=self.in_full_ranking[keep_mask],
            is_repeat=None if self.is_repeat is None else self.is_repeat[held_out_mask],
            item_count=self.item_count,
            is_cold_item=self.is_cold_item,
            has_earlier_event=None
            if has_earlier_event is None
            else has_earlier_event[held_out_mask],
        )


class Dataset:
    """Reads each split on demand, so a hyperparameter search never opens the test files."""

    def __init__(self, data_directory: Path = DATA_DIRECTORY) -> None:
        self.directory = data_directory
        self.id_map = IdMap.read(data_directory)

    @cached_property
    def train(self) -> Interactions:
        return self.read_interactions("train")

    @cached_property
    def keeps_cold_users(self) -> bool:
        """Whether users with no training rows are evaluated, on their own earlier events."""
        return SplitKey.COLD_USERS in self._metadata

    @cached_property
    def event_types(self) -> EventTypes | None:
        return EventTypes.from_metadata(self._metadata)

    @property
    def has_query_histories(self) -> bool:
        """Whether a query may read events of its own period, which no fit is given."""
        holds_out_next = self._metadata.get(SplitKey.HELD_OUT) == "next"
        return self.keeps_cold_users or (self.event_types is not None and holds_out_next)

    @property
    def has_cold_users(self) -> bool:
        """Whether an evaluated user may have no training target."""
        return self.keeps_cold_users or self.event_types is not None

    @cached_property
    def _metadata(self) -> dict[str, Any]:
        return read_json(self.directory / SPLIT_METADATA_FILE)

    def read_interactions(self, *split_names: str) -> Interactions:
        """Return every event in the periods of `split_names`."""
        columns = [*list_columns(), *TYPE_COLUMNS]
        table = read_periods(self.directory, split_names, columns, all_types=True)
        return self._build_interactions(table, split_names[-1])

    def read_history(self, split_name: str) -> Interactions:
        """Return the histories of the queries in `split_name`, which no fit may be given.

        They are the earlier periods, and with `cold_users: keep` the cold users' earlier events.
        With `held_out: next`, they also have the non-targets that precede the held-out step.
        """
        columns = [*list_columns(), *TYPE_COLUMNS]
        table = read_history_events(self.directory, split_name, columns, all_types=True)
        return self._build_interactions(table, TRAINING_SPLITS[split_name][-1])

    @cached_property
    def has_item_attributes(self) -> bool:
        return (self.directory / ATTRIBUTES_FILE).exists()

    def _build_interactions(self, table: pa.Table, last_split_name: str) -> Interactions:
        item_attributes = None
        if self.has_item_attributes:
            read_table = partial(read_attributes, self.directory, last_split_name)
            item_attributes = ItemAttributes(read_table)
        interactions = self.id_map.build_interactions(table)
        metadata = self._metadata
        interactions = replace(
            interactions,
            is_ordered=interactions.time is not None and metadata[SplitKey.METHOD] != "random",
            has_baskets=metadata[SplitKey.TIES] != "first",
            repeats=metadata[SplitKey.REPEATS] == "keep",
            is_time_split=metadata[SplitKey.METHOD] == "time",
            item_attributes=item_attributes,
        )
        if self.event_types is None:
            return interactions
        return interactions.select_targets(self.event_types.names, self.event_types.target_codes)

    def read_candidates(self, split_name: str) -> Candidates:
        user_chunks = []
        item_chunks = []
        flag_chunks: dict[str, list[np.ndarray]] = {IS_REPEAT: [], HAS_EARLIER_EVENT: []}
        negative_chunks = []
        negative_count_chunks = []
        in_full_ranking_chunks = []
        previous_user = -1
        for row_group in read_row_groups(self.directory / f"evaluation/{split_name}.parquet"):
            users = get_column(row_group, USER)
            user_chunks.append(users)
            item_chunks.append(get_column(row_group, ITEM))
            for name in flag_chunks.keys() & row_group.column_names:
                flag_chunks[name].append(get_column(row_group, name))
            # All rows of a user have the same negatives, so only the first is read.
            first_rows = filter_rows(row_group, np.diff(users, prepend=previous_user) != 0)
            if len(users):
                previous_user = users[-1]
            negatives = to_numpy(pc.list_flatten(first_rows[NEGATIVES]))
            negative_chunks.append(self.id_map.get_item_indices(negatives))
            negative_count_chunks.append(to_numpy(pc.list_value_length(first_rows[NEGATIVES])))
            in_full_ranking_chunks.append(get_column(first_rows, IN_FULL_RANKING))
        user_indices = self.id_map.get_user_indices(np.concatenate(user_chunks))
        unique_users, held_out_counts = np.unique(user_indices, return_counts=True)
        flags = {name: np.concatenate(chunks) for name, chunks in flag_chunks.items() if chunks}
        return Candidates(
            users=unique_users,
            held_out_indptr=compute_indptr(held_out_counts),
            held_out=self.id_map.get_item_indices(np.concatenate(item_chunks)),
            negative_indptr=compute_indptr(np.concatenate(negative_count_chunks)),
            negatives=np.concatenate(negative_chunks),
            in_full_ranking=np.concatenate(in_full_ranking_chunks),
            is_repeat=flags.get(IS_REPEAT),
            has_earlier_event=flags.get(HAS_EARLIER_EVENT),
            item_count=read_candidate_item_count(self.directory, split_name),
            is_cold_item=self._mark_cold_items(split_name) if self.has_item_attributes else None,
        )

    def _mark_cold_items(self, split_name: str) -> np.ndarray:
        training = read_periods(self.directory, TRAINING_SPLITS[split_name], [ITEM], all_types=True)
        items = self.id_map.get_item_indices(get_column(training, ITEM))
        return np.bincount(items, minlength=self.id_map.shape.items) == 0
