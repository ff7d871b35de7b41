"""A fitted model, with the ids and histories that it needs to answer requests."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from ncf.artifacts import keys
from ncf.core.arrow import build_string_array, get_column, to_arrow
from ncf.core.errors import UserError
from ncf.data.event_batch import EventBatch
from ncf.data.event_types import EventTypes
from ncf.data.histories import Histories
from ncf.data.item_attributes import ATTRIBUTE_PREFIXES, ItemAttributes
from ncf.data.schema import EVENT
from ncf.data.sequences import Sequences
from ncf.models import format_suggested_models
from ncf.protocol.model import Model, Ranker
from ncf.serving.catalog_columns import CatalogColumns
from ncf.serving.errors import FieldError
from ncf.serving.event_types import resolve_batch_types
from ncf.serving.explanation import ListExplainer, build_cause_labels
from ncf.serving.filters import ItemFilter
from ncf.serving.id_index import UNKNOWN, IdIndex
from ncf.serving.list_builder import ListBuilder
from ncf.serving.norm_pruning import NormPruner, create_pruner
from ncf.serving.request import (
    UNKNOWN_ITEMS_TEMPLATE,
    UNKNOWN_USERS_TEMPLATE,
    RecommendRequest,
    RequestBuilder,
)
from ncf.serving.scorer import RequestScorer, RequestScores
from ncf.serving.selection import ListRules


@dataclass(frozen=True)
class Recommender:
    """Answers requests for one model. It is safe to call from several threads."""

    model: Model
    users: pa.Table  # as in an export's users.parquet
    items: pa.Table  # as in an export's items.parquet, in the model's order
    seen: Histories  # every item that a user has a target row for, whatever its rating
    events: Sequences  # the positive events of the model's users; of all types, if it reads types
    metadata: Mapping[str, Any]  # as in an export's model.json
    catalog: pa.Table  # as in an export's catalog.parquet, with the rows of `items`
    # (items,): training interactions, if the model was fitted on fewer than `items` counts.
    training_counts: np.ndarray | None = None
    catalog_digest: bytes = b""  # of the catalogs that were applied after loading
    suggests_ids: bool = True  # whether a warning about an unknown id names a similar one

    @cached_property
    def is_item_trained(self) -> np.ndarray:
        """(items,): whether each item has training rows."""
        if self.training_counts is not None:
            return self.training_counts > 0
        if self.reads_event_types:
            return np.bincount(self.events.items, minlength=len(self.items)) > 0
        return get_column(self.items, keys.POPULARITY_COLUMN) > 0

    @cached_property
    def is_item_modeled(self) -> np.ndarray:
        """(items,): whether the model knows each item, from training rows or from attributes."""
        if not self.model.reads_item_attributes:
            return self.is_item_trained
        names = [name for name in self.catalog.column_names if name.startswith(ATTRIBUTE_PREFIXES)]
        attributes = ItemAttributes(partial(self.catalog.select, names))
        return self.is_item_trained | attributes.is_described

    @cached_property
    def event_types(self) -> EventTypes | None:
        """The types of the model's source, whether or not the model reads them."""
        return EventTypes.from_metadata(self.metadata)

    @property
    def reads_event_types(self) -> bool:
        return EVENT in self.events.columns

    @property
    def model_name(self) -> str:
        return self.metadata[keys.MODEL]

    @property
    def keeps_repeats(self) -> bool:
        return self.metadata.get(keys.REPEATS) == "keep"

    @property
    def accepts_events(self) -> bool:
        return self.model.reads_events or self.model.solves_for_users

    @cached_property
    def user_index(self) -> IdIndex:
        return IdIndex(self.users[keys.ID_COLUMN], "user", self.suggests_ids)

    @cached_property
    def item_index(self) -> IdIndex:
        return IdIndex(self.items[keys.ID_COLUMN], "item", self.suggests_ids)

    @cached_property
    def columns(self) -> CatalogColumns:
        return CatalogColumns(self.catalog, len(self.items))

    @cached_property
    def cause_labels(self) -> dict[int, str]:
        return build_cause_labels(self.item_index)

    def get_load_warnings(self) -> list[str]:
        """Return a warning if split.test_until truncated the model's training data."""
        data_until = self.metadata.get(keys.DATA_UNTIL)
        if not data_until:
            return []
        return [
            f"This model has no data from {data_until} onward, where split.test_until cut the log. "
            "To serve the whole log, set split.test_until to null and run `dvc repro`."
        ]

    def list_all_users(self, extra_user_ids: pa.Array) -> pa.Array:
        """Return every known user id, followed by the unknown ones of `extra_user_ids`."""
        is_unknown = self.user_index.find_indices(extra_user_ids) == UNKNOWN
        unknown_ids = extra_user_ids.filter(to_arrow(is_unknown))
        return pa.concat_arrays([*self.user_index.ids.chunks, unknown_ids])

    def build_request(
        self,
        user_ids: pa.Array | None,
        event_batch: EventBatch | None = None,
        basket_ids: pa.Array | None = None,
    ) -> RecommendRequest:
        """Return a request for `user_ids`, with the new events of `event_batch` and then a basket.

        `user_ids` defaults to the users of `event_batch`, or to a visitor if that names none.
        With no argument, the request is for all users.
        """
        if user_ids is None and event_batch is None and basket_ids is not None:
            request = self._request_builder.build_user_request(None, None)
        else:
            event_batch = self._prepare_events(event_batch)
            request = self._request_builder.build_request(user_ids, event_batch)
        return self._add_basket(request, basket_ids)

    def build_user_request(
        self, user_id: str | None, event_batch: EventBatch | None, basket_ids: pa.Array | None
    ) -> tuple[RecommendRequest, list[str]]:
        """Return the request of one user or visitor, and its warnings, with little overhead."""
        event_batch = self._prepare_events(event_batch)
        request = self._request_builder.build_user_request(user_id, event_batch)
        request = self._add_basket(request, basket_ids)
        warnings = []
        if event_batch is not None:
            warnings += self._request_builder.get_warnings(request, event_batch, False)
        elif user_id is not None and request.new_events is None and request.user_rows[0] < 0:
            user_ids = build_string_array([user_id])
            warnings += self.user_index.describe_unknown(user_ids, UNKNOWN_USERS_TEMPLATE)
        return request, warnings + self.get_basket_warnings(basket_ids)

    def get_request_warnings(
        self,
        request: RecommendRequest,
        event_batch: EventBatch | None,
        item_filter: ItemFilter,
        hint_new_users: bool = False,
    ) -> list[str]:
        """Return warnings about dropped events, unknown ids and filters.

        An unknown user who has events is expected, and gets a hint only if `hint_new_users`.
        """
        event_batch = self._prepare_events(event_batch)
        warnings = self._request_builder.get_warnings(request, event_batch, hint_new_users)
        return warnings + self.resolve_filter(item_filter).warnings

    def get_basket_warnings(self, basket_ids: pa.Array | None) -> list[str]:
        if basket_ids is None or not len(basket_ids):
            return []
        warnings = self.item_index.describe_unknown(basket_ids, UNKNOWN_ITEMS_TEMPLATE)
        if not self.accepts_events:
            warnings.append(
                f"{self.model_name} cannot use new events, so the basket's items are left out of "
                "the list but change no score."
            )
        return warnings

    def get_explanation_warnings(self) -> list[str]:
        if self.accepts_events:
            return []
        return [f"{self.model_name} reads no history, so `because` cannot name a user's item."]

    def resolve_filter(self, item_filter: ItemFilter) -> ListRules:
        return item_filter.resolve(self.item_index, self.columns, self._cold_items)

    def create_ranker(self, device: str) -> Ranker:
        ranker = self.model.create_ranker(device)
        if ranker is None:
            raise UserError(f"{self.model_name} scores only on the CPU. Remove --device.")
        return ranker

    def score(self, request: RecommendRequest) -> RequestScores:
        """Return the unfiltered score of every item for each user of `request`."""
        return self._scorer.score_request(request)

    def recommend(
        self,
        request: RecommendRequest,
        item_filter: ItemFilter,
        progress_label: str = "",
        ranker: Ranker | None = None,
        explain: bool = False,
    ) -> Iterator[pa.Table]:
        """Yield tables of (user, rank, item, title, score, source), in the order of `request`.

        `ranker` ranks the fitted users who have no new events, and the CPU ranks the others.
        An empty `progress_label` disables the progress bar. `explain` adds the column `because`.
        """
        rules = self.resolve_filter(item_filter)
        list_builder = self.create_list_builder(rules, item_filter.include_seen, ranker, explain)
        yield from list_builder.iterate_tables(request, progress_label)

    def create_list_builder(
        self,
        rules: ListRules,
        include_seen: bool | None,
        ranker: Ranker | None = None,
        explain: bool = False,
    ) -> ListBuilder:
        if include_seen is None:
            include_seen = self.keeps_repeats
        scorer = self._scorer if include_seen else self._unseen_scorer
        return ListBuilder(
            scorer=scorer,
            items=self.items,
            rules=rules,
            seen=None if include_seen else self.seen,
            ranker=ranker if rules.is_plain_top_k else None,  # caps and slots need all scores
            pruner=self._pruner,
            explainer=ListExplainer(scorer, self.is_item_trained) if explain else None,
            cause_labels=self.cause_labels if explain else {},
        )

    def resolve_event_types(self, event_batch: EventBatch) -> EventBatch:
        """Return the events of the types that the model can use, with warnings about the others."""
        if self.event_types is None:
            return event_batch
        return resolve_batch_types(
            event_batch, self.event_types, self.reads_event_types, self.model_name
        )

    def _prepare_events(self, event_batch: EventBatch | None) -> EventBatch | None:
        if event_batch is None:
            return None
        if not self.accepts_events:
            raise FieldError(
                "events",
                f"{self.model_name} scores only the histories that it was trained on, so it "
                f"cannot use new events. Use {format_suggested_models('new_events')}.",
            )
        return self.resolve_event_types(event_batch)

    def _add_basket(self, request: RecommendRequest, ids: pa.Array | None) -> RecommendRequest:
        if ids is None or not len(ids):
            return request
        events = self.resolve_event_types(EventBatch(ids)) if self.accepts_events else None
        return self._request_builder.add_basket(request, ids, events)

    @cached_property
    def _pruner(self) -> NormPruner | None:
        return create_pruner(self.model, len(self.items))

    @cached_property
    def _cold_items(self) -> np.ndarray:
        return np.flatnonzero(~self.is_item_trained)

    @cached_property
    def _request_builder(self) -> RequestBuilder:
        return RequestBuilder(self.users, self.user_index, self.item_index, self.events)

    @cached_property
    def _scorer(self) -> RequestScorer:
        has_trend = keys.TREND_COLUMN in self.items.column_names
        column_name = keys.TREND_COLUMN if has_trend else keys.POPULARITY_COLUMN
        return RequestScorer(
            model=self.model,
            stored_events=self.events,
            popularity=get_column(self.items, column_name).astype(np.float32),
            keeps_repeats=self.keeps_repeats,
            rating_threshold=self.metadata.get(keys.THRESHOLD, 0),
        )

    @cached_property
    def _unseen_scorer(self) -> RequestScorer:
        return replace(self._scorer, model=self.model.get_unseen_model())
