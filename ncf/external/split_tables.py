"""The split and its candidates under the source's ids, for another library to train on."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from ncf.core.arrow import build_string_array, build_table, get_column, to_arrow
from ncf.core.csr import extract_items, extract_users
from ncf.core.files import read_table
from ncf.data.dataset import Dataset
from ncf.data.event_types import TYPE_COLUMNS
from ncf.data.schema import EVENT, ITEM, TIME, USER, list_columns
from ncf.data.split_files import (
    COLD_HISTORY_PATTERN,
    TRAINING_SPLITS,
    read_candidate_item_count,
    read_files,
    read_periods,
)
from ncf.external.pair_keys import compute_candidate_keys


def _sort_by_time(events: pa.Table) -> pa.Table:
    """Return `events` in chronological order. Rows with equal times keep their order."""
    return events.take(to_arrow(np.argsort(get_column(events, TIME), kind="stable")))


class DatasetWithIds:
    """A dataset, and the source's id for each of its user and item indices."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        # These two also hold the users and items that preprocessing dropped.
        self.all_users = read_table(dataset.directory / "reindexed/users.parquet")
        self.all_items = read_table(dataset.directory / "reindexed/items.parquet")

    @cached_property
    def user_ids(self) -> pa.ChunkedArray:
        return self.all_users["id"].take(to_arrow(self.dataset.id_map.users))

    @cached_property
    def item_ids(self) -> pa.ChunkedArray:
        return self.all_items["id"].take(to_arrow(self.dataset.id_map.items))

    def iterate_tables(self) -> Iterator[tuple[str, pa.Table]]:
        """Yield the name and content of each table that `ncf split` writes."""
        directory = self.dataset.directory
        columns = [*list_columns(), *TYPE_COLUMNS]
        for split_name in ("train", "validation", "test"):
            path = directory / f"split/{split_name}.parquet"
            yield split_name, self._restore_ids(read_table(path, columns))
        yield (
            "before_test",
            self._restore_ids(read_periods(directory, TRAINING_SPLITS["test"], columns)),
        )
        if self.dataset.event_types:  # the tables above hold only targets
            for name, split_name in (("train", "validation"), ("before_test", "test")):
                events = read_periods(
                    directory, TRAINING_SPLITS[split_name], columns, all_types=True
                )
                yield f"{name}_events", self._restore_ids(_sort_by_time(events))
        for split_name in ("validation", "test"):
            yield f"{split_name}_candidates", self._build_candidate_table(split_name)
            if self.dataset.has_query_histories:
                stem = COLD_HISTORY_PATTERN.format(split_name)
                events = read_files(directory, [stem], columns, all_types=True)
                yield f"{split_name}_history", self._restore_ids(_sort_by_time(events))
        yield "users", build_table(user=self.user_ids)
        yield "items", self._build_item_table()

    def _restore_ids(self, events: pa.Table) -> pa.Table:
        """Return `events` with the source's ids and type names in place of `reindex`'s indices."""
        if event_types := self.dataset.event_types:
            type_names = build_string_array(event_types.names).take(events[EVENT])
            events = events.set_column(events.column_names.index(EVENT), EVENT, type_names)
        events = events.set_column(0, USER, self.all_users["id"].take(events[USER]))
        return events.set_column(1, ITEM, self.all_items["id"].take(events[ITEM]))

    def _build_candidate_table(self, split_name: str) -> pa.Table:
        pair_keys = compute_candidate_keys(self.dataset.read_candidates(split_name))
        users = to_arrow(extract_users(pair_keys).astype(np.int32))
        items = to_arrow(extract_items(pair_keys))
        return build_table(user=self.user_ids.take(users), item=self.item_ids.take(items))

    def _build_item_table(self) -> pa.Table:
        titles = self.all_items["title"].take(to_arrow(self.dataset.id_map.items))
        items = build_table(item=self.item_ids, title=titles)
        validation_item_count = read_candidate_item_count(self.dataset.directory, "validation")
        if not validation_item_count:
            return items
        in_validation = np.arange(len(items)) < validation_item_count
        return items.append_column("in_validation", to_arrow(in_validation))
