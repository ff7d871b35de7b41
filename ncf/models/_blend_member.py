"""Score one member of a blend, for users, events and items that it was not fitted on too."""

from functools import partial

import numpy as np

from ncf.data.sequences import Sequences
from ncf.protocol.cold_users import UNKNOWN_USER
from ncf.protocol.model import Model, Queries
from ncf.protocol.top_k import score_pairs_in_blocks


class BlendMember:
    """A member that reads no attributes gives 0 to each of `is_cold`, (items,).

    That mask may be longer than the catalog on which the member was fitted.
    """

    def __init__(
        self,
        model: Model,
        is_user_trained: np.ndarray,
        repeats: bool,
        fitted_item_count: int,
        is_cold: np.ndarray,
    ) -> None:
        self._model = model.get_blend_member()
        self._is_user_trained = is_user_trained
        self._repeats = repeats
        self.reads_item_attributes = model.reads_item_attributes
        self._item_count = len(is_cold) if model.reads_item_attributes else fitted_item_count
        self._is_unscored = is_cold & (not model.reads_item_attributes)
        self._unscored_items = np.flatnonzero(self._is_unscored)

    def score_catalog(self, queries: Queries, new_events: Sequences | None = None) -> np.ndarray:
        """Return a new array, (queries, items).

        `new_events` has the queries' histories, if the member was not fitted on them.
        """
        if new_events is None or self._model.reads_events:
            scores = self._score_stored_users(queries)
        else:
            events = self._select_events(new_events)
            scores = self._model.score_events(queries.users, events, self._repeats)
        if self._item_count < len(self._is_unscored):
            scores = np.pad(scores, [(0, 0), (0, len(self._is_unscored) - self._item_count)])
        if len(self._unscored_items):
            scores[:, self._unscored_items] = 0
        return scores

    def score_pairs(self, queries: Queries, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the values of `score_catalog` at (rows[n], items[n]), (pairs,)."""
        if not (self._model.reads_events or self._is_user_trained[queries.users].all()):
            score_rows = partial(self._score_rows, queries)
            return score_pairs_in_blocks(score_rows, rows, items, len(self._is_unscored))
        fitted_items = np.minimum(items, self._item_count - 1)
        scores = self._model.score_items(self._narrow_queries(queries), rows, fitted_items)
        return np.where(self._is_unscored[items], 0, scores)

    def _score_stored_users(self, queries: Queries) -> np.ndarray:
        scores = self._model.score(self._narrow_queries(queries))
        if not self._model.reads_events:
            assert queries.events
            cold_rows = np.flatnonzero(~self._is_user_trained[queries.users])
            if len(cold_rows):
                users = np.full(len(cold_rows), UNKNOWN_USER)
                events = self._select_events(queries.events.select_rows(cold_rows))
                scores[cold_rows] = self._model.score_events(users, events, self._repeats)
        return scores

    def _score_rows(self, queries: Queries, rows: np.ndarray) -> np.ndarray:
        assert queries.events
        return self.score_catalog(Queries(queries.users[rows], queries.events.select_rows(rows)))

    def _narrow_queries(self, queries: Queries) -> Queries:
        assert queries.events
        if not self._model.reads_events:
            return Queries(queries.users)
        return Queries(queries.users, self._select_events(queries.events))

    def _select_events(self, events: Sequences) -> Sequences:
        """Return only the events and the columns that the member reads."""
        events = events.select_columns(self._model.event_columns)
        if self._item_count < len(self._is_unscored):
            return events.filter_events(events.items < self._item_count)
        return events
