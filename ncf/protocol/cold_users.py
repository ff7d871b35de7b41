"""Score the users that a model was not fitted on as serving does.

They are those of `split.cold_users: keep` and, with event types, those with no training target.
"""

from copy import copy

import numpy as np

from ncf.data.histories import Interactions
from ncf.data.schema import EVENT
from ncf.protocol.model import Fit, Model, Queries, Weights
from ncf.protocol.top_k import score_pairs_in_blocks

UNKNOWN_USER = -1  # as `Model.score_events` expects


def support_cold_users(model: Model, training: Interactions, history: Interactions) -> Model:
    """Return a model that can score each user of `history`, given one fitted on `training`."""
    has_history = _mark_users(select_readable_events(model, history))
    lacks_history = _mark_users(history.all_events) & ~has_history
    needs_popularity = lacks_history.any() and not getattr(model, "ignores_user", False)
    # The queries of a model that reads events already carry those of `history`.
    if not model.reads_events:
        is_cold = ~_mark_users(select_readable_events(model, training))
        if is_cold.any(where=has_history):
            model = _ColdUserAdapter(model, is_cold, training, history)
    return _EmptyHistoryAdapter(model, lacks_history, training) if needs_popularity else model


def select_readable_events(model: Model, interactions: Interactions) -> Interactions:
    """Return the events of all types if `model` reads types, and else the targets."""
    return interactions.all_events if EVENT in model.event_columns else interactions


def _mark_users(interactions: Interactions) -> np.ndarray:
    return np.bincount(interactions.user, minlength=interactions.shape.users) > 0


class _Adapter(Model):
    """Wraps a fitted model."""

    def __init__(self, model: Model, training: Interactions) -> None:
        self._model = model
        self._popularity = training.item_counts().astype(np.float32)

    def get_unseen_model(self) -> Model:
        unseen_model = self._model.get_unseen_model()
        if unseen_model is self._model:
            return self
        adapter = copy(self)
        adapter._model = unseen_model
        return adapter

    def fit(self, fit: Fit) -> None:
        raise TypeError("the adapted model is already fitted")

    def weights(self) -> Weights:
        return self._model.weights()

    def load(self, weights: Weights) -> None:
        self._model.load(weights)


class _EmptyHistoryAdapter(_Adapter):
    """A user with only non-targets gets popularity from a model that cannot read event types."""

    def __init__(self, model: Model, lacks_history: np.ndarray, training: Interactions) -> None:
        super().__init__(model, training)
        self._lacks_history = lacks_history  # (users,)
        self.reads_events = model.reads_events
        self.event_columns = model.event_columns

    def score(self, queries: Queries) -> np.ndarray:
        scores = np.tile(self._popularity, (len(queries.users), 1))
        rows = np.flatnonzero(~self._lacks_history[queries.users])
        if len(rows):
            scores[rows] = self._model.score(_select_queries(queries, rows))
        return scores

    def score_items(self, queries: Queries, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        scores = self._popularity[items]
        has_history = ~self._lacks_history[queries.users[rows]]
        if has_history.any():
            selected_rows, new_rows = np.unique(rows[has_history], return_inverse=True)
            selected = _select_queries(queries, selected_rows)
            scores[has_history] = self._model.score_items(selected, new_rows, items[has_history])
        return scores


def _select_queries(queries: Queries, rows: np.ndarray) -> Queries:
    return Queries(queries.users[rows], queries.events and queries.events.select_rows(rows))


class _ColdUserAdapter(_Adapter):
    """A user with no training rows is solved from their events, or else gets popularity."""

    def __init__(
        self, model: Model, is_cold: np.ndarray, training: Interactions, history: Interactions
    ) -> None:
        super().__init__(model, training)
        self._history = history
        self._is_cold = is_cold  # (users,)
        self._sequences = None
        if model.solves_for_users:
            self._sequences = history.get_sequences(model.event_columns)

    def score_catalogue(self, users: np.ndarray) -> np.ndarray:
        is_cold = self._is_cold[users]
        scores = np.empty((len(users), len(self._popularity)), np.float32)
        if not is_cold.all():
            scores[~is_cold] = self._model.score(Queries(users[~is_cold]))
        if is_cold.any():
            scores[is_cold] = self._score_cold_users(users[is_cold])
        return scores

    def score_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        is_cold = self._is_cold[users]
        scores = np.empty(len(users), np.float32)
        if not is_cold.all():
            warm_users, rows = np.unique(users[~is_cold], return_inverse=True)
            scores[~is_cold] = self._model.score_items(Queries(warm_users), rows, items[~is_cold])
        scores[is_cold] = self._score_cold_pairs(users[is_cold], items[is_cold])
        return scores

    def _score_cold_users(self, users: np.ndarray) -> np.ndarray:
        """Return the scores, (users, items)."""
        if self._sequences is None:
            return np.tile(self._popularity, (len(users), 1))
        events = self._sequences.select_rows(users)
        unknown_users = np.full(len(users), UNKNOWN_USER)
        return self._model.score_events(unknown_users, events, self._history.repeats)

    def _score_cold_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        if self._sequences is None:
            return self._popularity[items]
        return score_pairs_in_blocks(self._score_cold_users, users, items, len(self._popularity))
