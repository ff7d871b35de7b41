"""Answer one request at a time with plain lists and dicts, as a server needs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncf.artifacts import keys
from ncf.core.arrow import build_string_array, get_column, to_numpy
from ncf.protocol.top_k import NO_ITEM
from ncf.serving.errors import FieldError
from ncf.serving.event_records import EventRecordParser
from ncf.serving.explanation import CAUSE_NAMES
from ncf.serving.filters import ItemFilter
from ncf.serving.list_builder import SOURCE_NAMES
from ncf.serving.model_info import describe_model
from ncf.serving.recommender import Recommender
from ncf.serving.similar import SimilarItemFinder

__all__ = ["FieldError", "ListResult", "ListService"]


class ListResult(NamedTuple):
    # item, title, score and source; with `explain` also because, because_kind and because_title.
    items: list[dict[str, Any]]
    warnings: list[str]  # they may hold the caller's ids, so they must not be logged


class ListService:
    """It is safe to call from several threads. An invalid request raises FieldError."""

    def __init__(self, recommender: Recommender) -> None:
        # A spelling hint is slow, and would reveal another user's id to the caller.
        self._recommender = replace(recommender, suggests_ids=False)
        self._event_parser = EventRecordParser(recommender.metadata)
        self._similar_item_finder = SimilarItemFinder(self._recommender)
        self._item_ids = recommender.items[keys.ID_COLUMN].to_pylist()
        self._titles = recommender.items[keys.TITLE_COLUMN].to_pylist()
        self._popularity = get_column(recommender.items, keys.POPULARITY_COLUMN)
        self.info = describe_model(recommender)

    def recommend(
        self,
        user: str | None = None,
        *,
        k: int = 10,
        after: Sequence[str] | None = None,
        events: Sequence[Mapping[str, object]] | None = None,
        items: Sequence[str] | None = None,
        exclude: Sequence[str] | None = None,
        include_seen: bool | None = None,
        where: Mapping[str, object] | None = None,
        max_per: Mapping[str, int] | None = None,
        min_cold: int = 0,
        explain: bool = False,
    ) -> ListResult:
        """Return the list of `user`, or of a visitor. The arguments are those of `ncf.api`."""
        recommender = self._recommender
        item_filter = ItemFilter(
            k, _build_ids(items), _build_ids(exclude), include_seen, where, max_per, min_cold
        )
        rules = recommender.resolve_filter(item_filter)
        user = user and user.strip()
        event_batch = None
        if events:
            user, event_batch = self._event_parser.parse_events(events, user)
        request, warnings = recommender.build_user_request(user, event_batch, _build_ids(after))
        list_builder = recommender.create_list_builder(rules, include_seen, explain=explain)
        lists = list_builder.rank_block(request)
        rows = self._build_rows(lists.items[0], lists.scores[0], bool(lists.is_model_score[0]))
        if explain:
            warnings += recommender.get_explanation_warnings()
            causes = list_builder.find_causes(request, lists)[0].tolist()
            for row, cause in zip(rows, causes, strict=False):
                row |= self._describe_cause(cause)
        return ListResult(rows, warnings + rules.warnings)

    def similar(
        self,
        item: str,
        *,
        k: int = 10,
        items: Sequence[str] | None = None,
        exclude: Sequence[str] | None = None,
        where: Mapping[str, object] | None = None,
        max_per: Mapping[str, int] | None = None,
        min_cold: int = 0,
    ) -> ListResult:
        """Return the items that are nearest to `item`, among `items` if that is given."""
        item_filter = ItemFilter(
            k, _build_ids(items), _build_ids(exclude), None, where, max_per, min_cold
        )
        _, top, warnings = self._similar_item_finder.rank_similar(_build_ids([item]), item_filter)
        rows = self._build_rows(top.items[0], top.scores[0], True) if len(top.items) else []
        return ListResult(rows, warnings)

    def search_items(self, text: str, limit: int) -> list[dict[str, Any]]:
        """Return the item with the id `text`, then popular ones whose id or title has its words."""
        words = build_string_array(text.split()).to_pylist()  # without lone surrogates
        is_match = np.ones(len(self._item_ids), bool)
        for word in dict.fromkeys(words):
            is_match &= self._mark_cells(keys.ID_COLUMN, word) | self._mark_cells(
                keys.TITLE_COLUMN, word
            )
            if not is_match.any():
                break
        matches = np.flatnonzero(is_match)
        is_exact = matches == self._recommender.item_index.find_index(text.strip())
        order = np.lexsort((-self._popularity[matches], ~is_exact))[:limit]
        return [
            {"item": self._item_ids[index], "title": self._titles[index]}
            for index in matches[order].tolist()
        ]

    def describe_columns(self) -> list[dict[str, Any]]:
        """Return the name, is_numeric, min, max and most frequent values of each column."""
        return self._recommender.columns.describe()

    def sample_users(self, count: int) -> list[str]:
        """Return up to `count` evenly spaced ids of users that the model was fitted on."""
        users = self._recommender.users
        fitted = np.flatnonzero(get_column(users, keys.IS_FITTED_COLUMN))
        indices = fitted[:: max(1, len(fitted) // max(1, count))][:count]
        return [users[keys.ID_COLUMN][index].as_py() for index in indices.tolist()]

    def warm_up(self) -> None:
        """Load every kernel and build every index that a request may need."""
        self._recommender.user_index.build_dictionaries()
        self._recommender.item_index.build_dictionaries()
        self.describe_columns()
        item = self._item_ids[int(self._popularity.argmax())]
        for include_seen in (False, True):
            self.recommend(include_seen=include_seen)
            self.recommend(after=[item], include_seen=include_seen, explain=include_seen)
            for user in self.sample_users(1):
                self.recommend(user, include_seen=include_seen)
        with suppress(FieldError):  # the model has no similar items
            self.similar(item)

    def _mark_cells(self, column_name: str, word: str) -> np.ndarray:
        cells = self._recommender.items[column_name].cast(pa.string())
        is_match = pc.match_substring(cells, word, ignore_case=True)
        return to_numpy(pc.and_kleene(is_match, pc.is_valid(cells)))

    def _build_rows(
        self, items: np.ndarray, scores: np.ndarray, is_model_score: bool
    ) -> list[dict[str, Any]]:
        source = SOURCE_NAMES[is_model_score]
        return [
            {
                "item": self._item_ids[item],
                "title": self._titles[item],
                "score": score if is_model_score else None,
                "source": source,
            }
            for item, score in zip(items.tolist(), scores.tolist(), strict=True)
            if item != NO_ITEM
        ]

    def _describe_cause(self, cause: int) -> dict[str, str | None]:
        if cause >= 0:
            return {
                "because": self._item_ids[cause],
                "because_kind": "item",
                "because_title": self._titles[cause],
            }
        return {
            "because": self._recommender.cause_labels.get(cause),
            "because_kind": CAUSE_NAMES.get(cause),
            "because_title": None,
        }


def _build_ids(ids: Sequence[str] | None) -> pa.Array | None:
    return None if ids is None else build_string_array(map(str.strip, ids))
