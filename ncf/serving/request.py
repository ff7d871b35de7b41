"""Resolve the user ids and the new events of a request to indices."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncf.artifacts import keys
from ncf.core.arrow import build_string_array, get_column, to_arrow, to_numpy
from ncf.core.errors import UserError
from ncf.data.event_batch import EventBatch
from ncf.data.sequences import Sequences
from ncf.serving.errors import FieldError
from ncf.serving.event_merge import append_basket, group_events
from ncf.serving.id_index import UNKNOWN, IdIndex

# Compared by identity, because a known user may have the same id.
VISITOR_IDS = build_string_array(["visitor"])
UNKNOWN_ITEMS_TEMPLATE = "Skipped {} item(s) that the model does not know"
UNKNOWN_USERS_TEMPLATE = "The model does not know {} user(s), and lists popular items for them"


class RecommendRequest(NamedTuple):
    """The users to recommend to. Each array has shape (users,)."""

    user_ids: pa.Array
    user_rows: np.ndarray  # the row in `seen`, and in the model if is_fitted; or UNKNOWN
    is_fitted: np.ndarray
    event_rows: np.ndarray  # the row in `new_events`, or UNKNOWN
    new_events: Sequences | None
    basket_items: np.ndarray | None = None  # the indices of `after`, which no list may hold

    def select_users(self, selection: slice | np.ndarray) -> "RecommendRequest":
        """Return the request for a slice of the users, or for an array of their indices."""
        if isinstance(selection, slice):
            user_ids = self.user_ids[selection]
        else:
            user_ids = self.user_ids.take(to_arrow(selection))
        return RecommendRequest(
            user_ids,
            self.user_rows[selection],
            self.is_fitted[selection],
            self.event_rows[selection],
            self.new_events,
            self.basket_items,
        )


class RequestBuilder:
    """Resolves requests against the users, items and stored events of one model."""

    def __init__(
        self, users: pa.Table, user_index: IdIndex, item_index: IdIndex, stored_events: Sequences
    ) -> None:
        self._user_rows = get_column(users, keys.ROW_COLUMN)
        self._is_fitted = get_column(users, keys.IS_FITTED_COLUMN)
        self._user_index = user_index
        self._item_index = item_index
        self._stored_events = stored_events

    def build_request(
        self, user_ids: pa.Array | None, event_batch: EventBatch | None
    ) -> RecommendRequest:
        """Return the request that `Recommender.build_request` describes."""
        if user_ids is not None:
            user_ids = self._user_index.unescape(user_ids)
        if event_batch is not None:
            if event_batch.users is not None:
                event_batch = self._unescape_users(event_batch)
            elif user_ids is not None:
                _require_single_user(user_ids)
            if user_ids is None:
                user_ids = VISITOR_IDS if event_batch.users is None else event_batch.users

        if user_ids is None:
            user_ids = self._user_index.ids
            user_indices = np.arange(len(user_ids))
        else:
            user_indices = self._user_index.find_indices(user_ids)
        is_known = (user_indices != UNKNOWN) & (user_ids is not VISITOR_IDS)
        return RecommendRequest(
            user_ids=user_ids,
            user_rows=np.where(is_known, self._user_rows[user_indices], UNKNOWN),
            is_fitted=self._is_fitted[user_indices] & is_known,
            event_rows=_find_event_rows(user_ids, event_batch),
            new_events=None if event_batch is None else self._group_events(event_batch),
        )

    def build_user_request(
        self, user_id: str | None, event_batch: EventBatch | None
    ) -> RecommendRequest:
        """Return `build_request` for one user or visitor, with less overhead and no `user_ids`."""
        index = UNKNOWN if user_id is None else self._user_index.find_index(user_id)
        is_known = index != UNKNOWN
        return RecommendRequest(
            user_ids=VISITOR_IDS,
            user_rows=np.array([self._user_rows[index] if is_known else UNKNOWN], np.int32),
            is_fitted=np.array([is_known and self._is_fitted[index]]),
            event_rows=np.array([UNKNOWN if event_batch is None else 0]),
            new_events=None if event_batch is None else self._group_events(event_batch),
        )

    def add_basket(
        self, request: RecommendRequest, basket_ids: pa.Array, basket_events: EventBatch | None
    ) -> RecommendRequest:
        """Return `request` with a basket. `basket_events` is None if the model cannot use them."""
        if len(request.user_ids) > 1 and len(pc.unique(request.user_ids)) > 1:
            raise FieldError(
                "after",
                "`after` is the basket of one user or visitor, but lists for "
                f"{len(pc.unique(request.user_ids)):,} users were requested. Request one user.",
            )
        request = request._replace(basket_items=self._item_index.find_known_indices(basket_ids))
        if basket_events is None or not len(request.user_ids):
            return request
        new_events = self._group_events(basket_events)
        if request.new_events is not None and request.event_rows[0] != UNKNOWN:
            user_events = request.new_events.select_rows(request.event_rows[:1])
            new_events = append_basket(user_events, new_events)
        return request._replace(event_rows=np.zeros_like(request.event_rows), new_events=new_events)

    def get_warnings(
        self, request: RecommendRequest, event_batch: EventBatch | None, hint_new_users: bool
    ) -> list[str]:
        """Return warnings about unknown users, dropped events and unknown items of events."""
        is_unknown = request.user_rows == UNKNOWN
        has_events = request.event_rows != UNKNOWN
        gets_popular_items = is_unknown & ~has_events
        warnings = []
        if request.user_ids is not VISITOR_IDS and gets_popular_items.any():
            warnings += self._user_index.describe_unknown(
                request.user_ids.filter(to_arrow(gets_popular_items)), UNKNOWN_USERS_TEMPLATE
            )
        if hint_new_users:
            new_user_ids = request.user_ids.filter(to_arrow(is_unknown & has_events))
            warnings += self._user_index.get_spelling_hints(new_user_ids.to_pylist())
        if event_batch is not None:
            warnings += event_batch.warnings
            has_empty_user_column = event_batch.users is not None and not len(event_batch.users)
            if has_empty_user_column and not len(request.user_ids):
                warnings.append("The events name no user, so there are no lists.")
            warnings += self._item_index.describe_unknown(event_batch.items, UNKNOWN_ITEMS_TEMPLATE)
        return warnings

    def _unescape_users(self, event_batch: EventBatch) -> EventBatch:
        """Return `event_batch` with escaped user ids merged into their unescaped forms."""
        user_ids = self._user_index.unescape(event_batch.users)
        if user_ids is event_batch.users:
            return event_batch
        encoded_ids = pc.dictionary_encode(user_ids)
        user_indices = to_numpy(encoded_ids.indices)[event_batch.user_indices]
        return event_batch._replace(users=encoded_ids.dictionary, user_indices=user_indices)

    def _group_events(self, event_batch: EventBatch) -> Sequences:
        is_one_basket = event_batch.time is None and self._is_basket_log
        item_indices = self._item_index.find_indices(event_batch.items)
        return group_events(event_batch, item_indices, is_one_basket)

    @cached_property
    def _is_basket_log(self) -> bool:
        """Whether most stored events share their step with another event."""
        is_group_start = self._stored_events.is_group_start
        singleton_count = np.count_nonzero(is_group_start[:-1] & is_group_start[1:])
        return bool(self._stored_events.has_baskets and singleton_count < len(is_group_start) / 2)


def _require_single_user(user_ids: pa.Array) -> None:
    user_count = len(pc.unique(user_ids))
    if user_count > 1:
        raise UserError(
            "The events name no user, so they belong to one user or visitor, but lists for "
            f"{user_count:,} users were requested. Request one user, or give the events a "
            "column `user`."
        )


def _find_event_rows(user_ids: pa.Array, event_batch: EventBatch | None) -> np.ndarray:
    """Return each user's row in the grouped events of `event_batch`, or UNKNOWN."""
    if event_batch is None:
        return np.full(len(user_ids), UNKNOWN)
    if event_batch.users is None:  # all events are in one row
        return np.full(len(user_ids), 0)
    if event_batch.users.equals(user_ids):
        return np.arange(len(user_ids))
    return IdIndex(event_batch.users, "user").find_indices(user_ids)
