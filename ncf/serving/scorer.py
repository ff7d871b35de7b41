"""Score the catalog for each user of a request: by new events, stored history or popularity."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ncf.data.sequences import Sequences
from ncf.protocol.model import Model
from ncf.protocol.top_k import validate_scores
from ncf.serving.event_merge import merge_events
from ncf.serving.id_index import UNKNOWN
from ncf.serving.request import RecommendRequest


class RequestScores(NamedTuple):
    scores: np.ndarray  # (users, items)
    is_model_score: np.ndarray  # (users,): false where the scores are the items' popularity


class _PartialScores(NamedTuple):
    user_mask: np.ndarray  # (users,)
    scores: np.ndarray  # (users in user_mask, items)


class _NewHistories(NamedTuple):
    user_mask: np.ndarray  # (users,): those whose history the new events extend
    stored_rows: np.ndarray  # (users in user_mask,): the row in the model, or UNKNOWN
    histories: Sequences  # one row for each of them


@dataclass(frozen=True)
class RequestScorer:
    model: Model
    stored_events: Sequences  # the positive events of the model's users
    popularity: np.ndarray  # (items,), float32: the trend, or else the number of events
    keeps_repeats: bool
    rating_threshold: float  # a new event is positive if its rating is higher

    def score_request(self, request: RecommendRequest) -> RequestScores:
        """Return a new array of scores. A user whom the model cannot score gets popularity."""
        if request.new_events is None and request.is_fitted.all() and len(request.is_fitted):
            queries = self.model.build_queries(request.user_rows, self.stored_events)
            return RequestScores(validate_scores(self.model.score(queries)), request.is_fitted)
        user_count = len(request.user_rows)
        partial_results = []
        has_new_history = np.zeros(user_count, bool)
        new = self._merge_new_events(request)
        if new is not None:
            has_new_history = new.user_mask
            scores = self.model.score_events(new.stored_rows, new.histories, self.keeps_repeats)
            partial_results.append(_PartialScores(has_new_history, scores))
        uses_stored_history = request.is_fitted & ~has_new_history
        if uses_stored_history.any():
            user_rows = request.user_rows[uses_stored_history]
            queries = self.model.build_queries(user_rows, self.stored_events)
            partial_results.append(_PartialScores(uses_stored_history, self.model.score(queries)))

        is_model_score = uses_stored_history | has_new_history
        if len(partial_results) == 1 and is_model_score.all():  # the common case needs no copy
            return RequestScores(validate_scores(partial_results[0].scores), is_model_score)
        scores = np.tile(self.popularity, (user_count, 1))
        for result in partial_results:
            scores[result.user_mask] = validate_scores(result.scores)
        return RequestScores(scores, is_model_score)

    def build_user_history(self, request: RecommendRequest) -> tuple[int, Sequences]:
        """Return the model's row and the scored history of a request's only user."""
        new = self._merge_new_events(request)
        if new is None:
            return int(request.user_rows[0]), self.stored_events.select_rows(request.user_rows)
        return int(new.stored_rows[0]), new.histories

    def _merge_new_events(self, request: RecommendRequest) -> _NewHistories | None:
        """Return the histories that the new events extend, if there are any."""
        if request.new_events is None:
            return None
        indptr = self.stored_events.offsets
        # Users that binarize dropped have a row in `seen`, but none in `stored_events`.
        stored_rows = np.where(request.user_rows < len(indptr) - 1, request.user_rows, UNKNOWN)
        histories = merge_events(
            self.stored_events,
            stored_rows,
            request.new_events,
            request.event_rows,
            self.keeps_repeats,
            self.rating_threshold,
        )
        stored_lengths = indptr[stored_rows + 1] - indptr[stored_rows]
        fitted_lengths = np.where(request.is_fitted, stored_lengths, 0)
        is_extended = np.diff(histories.offsets) > fitted_lengths
        is_extended &= request.event_rows != UNKNOWN
        if not is_extended.any():
            return None
        if not is_extended.all():
            histories = histories.select_rows(np.flatnonzero(is_extended))
        return _NewHistories(is_extended, stored_rows[is_extended], histories)
