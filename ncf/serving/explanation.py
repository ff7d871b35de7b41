"""Explain a list by occlusion: remove each item from the history, and score the list again."""

from dataclasses import dataclass

import numpy as np

from ncf.data.sequences import Sequences
from ncf.protocol.model import Queries
from ncf.protocol.top_k import NO_ITEM
from ncf.serving.id_index import UNKNOWN, IdIndex
from ncf.serving.request import RecommendRequest
from ncf.serving.scorer import RequestScorer

# A cause is the index of an item in the user's history, or one of these.
NO_CAUSE = -1
TRENDING = -2
NEW = -3
CAUSE_NAMES = {TRENDING: "trending", NEW: "new"}

# How many of the latest distinct items are tried. Without order, old items count as much as new.
MAX_ORDERED_CAUSES = 20
MAX_UNORDERED_CAUSES = 100
MIN_RELATIVE_DROP = 1e-5  # a smaller change of a score may be rounding


@dataclass(frozen=True)
class ListExplainer:
    scorer: RequestScorer
    is_item_trained: np.ndarray  # (items,)

    def find_causes(
        self, request: RecommendRequest, top_items: np.ndarray, is_model_score: np.ndarray
    ) -> np.ndarray:
        """Return the cause of each of `top_items`, (users, k)."""
        causes = np.full(top_items.shape, TRENDING, np.int32)
        if not getattr(self.scorer.model, "ignores_user", False):
            for row in np.flatnonzero(is_model_score).tolist():
                is_listed = top_items[row] != NO_ITEM
                if is_listed.any():
                    user_request = request.select_users(slice(row, row + 1))
                    items = top_items[row, is_listed]
                    causes[row, is_listed] = self._find_user_causes(user_request, items)
        causes[~self.is_item_trained[top_items]] = NEW
        return causes

    def _find_user_causes(self, request: RecommendRequest, items: np.ndarray) -> np.ndarray:
        """Return, for each of `items`, the item whose removal lowers its score the most."""
        model = self.scorer.model
        if not (model.reads_events or model.solves_for_users):
            return np.full(len(items), NO_CAUSE)
        user_row, history = self.scorer.build_user_history(request)
        if not len(history.items):
            return np.full(len(items), TRENDING)
        distinct_items = np.array(list(dict.fromkeys(history.items[::-1].tolist())))
        candidates = distinct_items[
            : MAX_ORDERED_CAUSES if model.uses_order else MAX_UNORDERED_CAUSES
        ]
        scores = self._score_histories(user_row, _build_occlusions(history, candidates), items)
        drops = scores[0] - scores[1:]  # (candidates, items)
        has_cause = drops.max(axis=0) > MIN_RELATIVE_DROP * np.abs(scores[0])
        may_have_older_cause = not model.uses_order and len(candidates) < len(distinct_items)
        default = NO_CAUSE if may_have_older_cause else TRENDING
        return np.where(has_cause, candidates[drops.argmax(axis=0)], default)

    def _score_histories(
        self, user_row: int, histories: Sequences, items: np.ndarray
    ) -> np.ndarray:
        """Return the scores of `items` for each of one user's `histories`, (histories, items)."""
        model = self.scorer.model
        rows = np.arange(histories.row_count)
        users = np.full(len(rows), user_row, np.int32)
        # Fold-in happens only in `score_events`, which scores the whole catalog.
        if not model.reads_events or getattr(model, "has_fold_in_member", False):
            return model.score_events(users, histories, self.scorer.keeps_repeats)[:, items]
        queries = Queries(users, model.build_queries(rows, histories).events)
        scores = model.score_items(queries, np.repeat(rows, len(items)), np.tile(items, len(rows)))
        return scores.reshape(len(rows), len(items))


def build_cause_labels(item_index: IdIndex) -> dict[int, str]:
    """Return the `because` of each cause that is no item, in parentheses that avoid every id."""
    labels = {}
    for cause, name in CAUSE_NAMES.items():
        label = f"({name})"
        while item_index.find_index(label) != UNKNOWN:
            label = f"({label})"
        labels[cause] = label
    return labels


def _build_occlusions(history: Sequences, candidates: np.ndarray) -> Sequences:
    """Return the one row of `history`, and then a copy without each of `candidates`."""
    event_count = len(history.items)
    removed_items = np.append(NO_ITEM, candidates)
    copies = history.select_events(
        np.arange(len(removed_items) + 1) * event_count,
        np.tile(np.arange(event_count), len(removed_items)),
    )
    return copies.filter_events(copies.items != np.repeat(removed_items, event_count))
