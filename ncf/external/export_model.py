"""An external model that scores the current split with an earlier export, as serving would."""

from copy import copy
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ncf.core.arrow import build_string_array, get_column, to_arrow
from ncf.core.csr import compute_pair_keys, find_sorted
from ncf.core.errors import UserError
from ncf.core.files import read_json, read_table
from ncf.data.dataset import Dataset
from ncf.data.duplicates import mark_stored
from ncf.data.event_batch import EventBatch
from ncf.data.histories import Interactions
from ncf.data.metadata_keys import SPLIT_METADATA_FILE, SplitKey
from ncf.data.schema import EVENT, IS_TARGET, TIME
from ncf.data.split_files import read_periods
from ncf.external.model import ExternalModel
from ncf.external.split_tables import DatasetWithIds
from ncf.ingest.event_log import format_timestamp
from ncf.protocol.top_k import score_pairs_in_blocks
from ncf.serving.id_index import UNKNOWN
from ncf.serving.recommender import Recommender

LOWEST_SCORE = np.finfo(np.float32).min


class DataLeakageError(UserError):
    """The export was trained on events that are now held out."""


class ExportModel(ExternalModel):
    """Maps the dataset's indices to an export's, and passes it the events since its training."""

    def __init__(
        self,
        recommender: Recommender,
        dataset_with_ids: DatasetWithIds,
        split_name: str,
        export_label: str,
    ) -> None:
        self._recommender = recommender
        self.uses_order = recommender.model.uses_order
        user_ids = dataset_with_ids.user_ids.combine_chunks()
        # The export's index, or UNKNOWN, for each user index and item index of the dataset.
        self._export_users = recommender.build_request(user_ids).user_rows
        self._export_items = recommender.item_index.find_indices(dataset_with_ids.item_ids)
        self._is_unknown_item = self._export_items == UNKNOWN
        if self._is_unknown_item.all():
            raise UserError(
                f"The export {export_label} has no item in common with the current data. Give the "
                "path of an export that was trained on this source."
            )

        history = dataset_with_ids.dataset.read_history(split_name)
        self._reject_leakage(dataset_with_ids.dataset, split_name, history, export_label)

        self.warnings = []
        new_events = None
        if recommender.accepts_events:
            new_events = self._select_new_events(history, user_ids, dataset_with_ids.item_ids)
            self.warnings.append(f"{len(new_events.items):,} later event(s) extend its histories")
            self.warnings += recommender.resolve_event_types(new_events).warnings
        self._request = recommender.build_request(user_ids, new_events)
        unknown_item_count = np.count_nonzero(self._is_unknown_item)
        if unknown_item_count:
            self.warnings.append(
                f"{unknown_item_count:,} item(s) are unknown to the export, and count as misses"
            )

    def get_unseen_model(self) -> "ExportModel":
        unseen_model = self._recommender.model.get_unseen_model()
        if unseen_model is self._recommender.model:
            return self
        export_model = copy(self)
        export_model._recommender = replace(self._recommender, model=unseen_model)
        return export_model

    def is_ranked(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return ~self._is_unknown_item[items]

    def score_catalogue(self, users: np.ndarray) -> np.ndarray:
        scores = self._score_export_items(users).take(self._export_items, axis=1)
        scores[:, self._is_unknown_item] = LOWEST_SCORE
        return scores

    def score_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        export_items = self._export_items[items]
        item_count = len(self._recommender.items)
        scores = score_pairs_in_blocks(self._score_export_items, users, export_items, item_count)
        return np.where(export_items == UNKNOWN, LOWEST_SCORE, scores)

    def _score_export_items(self, users: np.ndarray) -> np.ndarray:
        """Return scores of shape (users, the export's items)."""
        scores, _ = self._recommender.score(self._request.select_users(users))
        return scores

    def _select_new_events(
        self, history: Interactions, user_ids: pa.Array, item_ids: pa.ChunkedArray
    ) -> EventBatch:
        """Return the events of `history` that the export was not trained on.

        They are the targets, unless both the export and the current data have event types.
        """
        is_new = ~self._mark_trained(history)
        type_names = None
        if history.typed_events and self._recommender.reads_event_types:
            history, all_names, _ = history.typed_events
            is_target = history.columns[IS_TARGET]
            is_new_target = is_new
            is_new = ~self._mark_trained(history, match_time=True, among_targets=False)
            is_new[is_target] = is_new_target
            codes = to_arrow(history.columns[EVENT][is_new])
            type_names = build_string_array(all_names).take(codes)
        column_names = set(self._recommender.model.event_columns) - {EVENT}
        if history.is_ordered:
            column_names.add(TIME)
        column_names &= history.columns.keys()
        return EventBatch(
            item_ids.take(to_arrow(history.item[is_new])).combine_chunks(),
            user_ids,
            history.user[is_new],
            {name: history.columns[name][is_new] for name in column_names},
            type_names=type_names,
        )

    def _reject_leakage(
        self, dataset: Dataset, split_name: str, history: Interactions, export_label: str
    ) -> None:
        """Raise DataLeakageError if the export was trained on a held-out event or period."""
        held_out = dataset.id_map.build_interactions(
            read_table(dataset.directory / f"split/{split_name}.parquet")
        )
        leaked_count = np.count_nonzero(self._mark_leaked(held_out, history))
        export_times = self._recommender.events.time
        last_time = -np.inf if export_times is None else export_times.max()
        split_method = read_json(dataset.directory / SPLIT_METADATA_FILE)[SplitKey.METHOD]
        if leaked_count:
            overlap = f"{leaked_count:,} of the events that are now held out"
        elif split_method == "time" and last_time >= _read_start_time(dataset, split_name):
            overlap = "the period that is now held out"
        else:
            return
        last_event = "its last event" if export_times is None else format_timestamp(last_time)
        raise DataLeakageError(
            f"{export_label} was trained on {overlap} for {split_name}, so its metrics would be "
            f"inflated. Set split.method to time, with split.test_from after {last_event}."
        )

    def _mark_leaked(self, held_out: Interactions, history: Interactions) -> np.ndarray:
        """Return a mask of the held-out events that the export was trained on."""
        history_keys = np.sort(compute_pair_keys(history.user, history.item))
        held_out_keys = compute_pair_keys(held_out.user, held_out.item)
        is_new_pair = find_sorted(history_keys, held_out_keys) < 0
        # An event from before the current log begins cannot be the one that is held out.
        start_time = -np.inf if history.time is None else history.time.min()
        is_leaked = self._mark_trained(held_out, min_time=start_time) & is_new_pair
        if self._recommender.events.time is not None and held_out.time is not None:
            is_leaked |= self._mark_trained(held_out, match_time=True)
        return is_leaked

    def _mark_trained(
        self,
        interactions: Interactions,
        min_time: float | None = None,
        match_time: bool = False,
        among_targets: bool = True,
    ) -> np.ndarray:
        """Return a mask of the `interactions` that are among the export's targets, or its others.

        With `min_time`, any event of the same pair from that time on matches. Otherwise the times
        must be equal too, if `match_time` is set or the export keeps repeats.
        """
        stored = self._recommender.events
        if IS_TARGET in stored.columns:
            stored = stored.filter_events(stored.columns[IS_TARGET] == among_targets)
        stored_keys = compute_pair_keys(stored.expand_row_indices(), stored.items)
        users = self._export_users[interactions.user]
        items = self._export_items[interactions.item]
        pair_keys = np.where((users < 0) | (items < 0), -1, compute_pair_keys(users, items))
        if min_time is not None and stored.time is not None and interactions.time is not None:
            return mark_stored(pair_keys, None, stored_keys[stored.time >= min_time], None, False)
        compares_times = match_time or self._recommender.keeps_repeats
        return mark_stored(pair_keys, interactions.time, stored_keys, stored.time, compares_times)


def _read_start_time(dataset: Dataset, split_name: str) -> float:
    """Return the time of a period's first event, which may be a cold user's history."""
    return get_column(
        read_periods(dataset.directory, [split_name], [TIME], all_types=True), TIME
    ).min()
