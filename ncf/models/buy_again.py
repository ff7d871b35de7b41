"""Rank a user's seen items by decayed frequency, and then the others by popularity.

With event types, an event also has the weight of its type, and a non-target counts only until the
user's next target on that item. Without repeats, that lists the latest carted and unbought items.
"""

from copy import copy
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, field_validator

from ncf.core import settings
from ncf.core.csr import compute_indptr, compute_pair_keys, extract_items, extract_users
from ncf.data.histories import Interactions, Shape
from ncf.data.schema import EVENT, IS_TARGET
from ncf.data.sequences import Sequences
from ncf.kernels.elementary import compute_affine_log
from ncf.protocol.capabilities import Capabilities
from ncf.protocol.model import Fit, Model, Queries, Weights, look_up_scores
from ncf.protocol.selection import select_on_validation

CAPABILITIES = Capabilities(supports_similar_items=False, complexity_rank=1, blend_rank=1)

HalfLife = Annotated[float, Field(gt=0)] | Literal["auto"] | None  # in a user's steps
HALF_LIFE_CHOICES = (None, 64.0, 32.0, 16.0, 8.0, 4.0, 2.0, 1.0)  # on a tie, the earlier one wins
DEFAULT_TYPED_HALF_LIFE = 4.0  # with event types, and without enough validation users
# A type's conversion rate starts from these counts, so that a rare type gets a low one.
PRIOR_CONVERSION_COUNT = 0.1
PRIOR_EVENT_COUNT = 10

# The keys of the stored weights.
POPULARITY_KEY = "popularity"  # (items,)
IS_ORDERED_KEY = "is_ordered"  # (1,)
HALF_LIFE_KEY = "half_life"  # (1,); 0 is no decay
TYPE_WEIGHTS_KEY = "type_weights"  # (types,); only with event types


class Settings(settings.Settings):
    space = {"half_life": {"low": 1, "high": 100, "log": True}}
    half_life: HalfLife = "auto"

    @field_validator("half_life", mode="wrap")
    @classmethod
    def _validate_half_life(cls, value: object, parse: ValidatorFunctionWrapHandler) -> HalfLife:
        try:
            return parse(value)
        except ValidationError:  # it has one message for each member of the union
            raise ValueError("expected a number above 0, auto, or null for no decay") from None


class _SeenItemScores(NamedTuple):
    """One entry for each distinct (query, seen item) pair."""

    row_indices: np.ndarray
    items: np.ndarray
    scores: np.ndarray


class BuyAgain(Model):
    """Unseen items score their popularity, in [0, 1). Seen items score 1, 2, ..., worst first."""

    reads_events = True

    def __init__(self, half_life: HalfLife) -> None:
        self._is_auto = half_life == "auto"
        self._half_life = None if half_life == "auto" else half_life
        self._scores_log_frequency = False

    def fit(self, fit: Fit) -> None:
        counts = fit.rows.item_counts()
        popularity = (counts / (counts.max() + 1)).astype(np.float32)
        weights = {POPULARITY_KEY: popularity, IS_ORDERED_KEY: np.array([fit.rows.is_ordered])}
        if typed_events := fit.rows.typed_events:
            rates = compute_conversion_rates(fit.rows.all_events, len(typed_events.type_names))
            # Relative to a random item's chance, so that a blend gets the log of a ratio of odds.
            weights[TYPE_WEIGHTS_KEY] = rates * fit.rows.shape.items
        self.load(weights)
        if self._is_auto:
            self._set_half_life(self._choose_half_life(fit))
            self.chosen_settings = {"half_life": self._half_life}

    def _choose_half_life(self, fit: Fit) -> float | None:
        """Return the best of HALF_LIFE_CHOICES on validation, or a default without enough data."""
        if not (fit.rows.is_ordered and fit.rows.all_events.repeats):
            return None
        default = DEFAULT_TYPED_HALF_LIFE if fit.rows.typed_events else None
        return select_on_validation(fit, HALF_LIFE_CHOICES, self._set_half_life, default)

    def _set_half_life(self, half_life: float | None) -> Model:
        self._half_life = half_life
        self.uses_order = bool(self._weights[IS_ORDERED_KEY][0] and half_life)
        return self

    def get_blend_member(self) -> Model:
        """Return a model that scores log(1 + decayed frequency), and so 0 for an unseen item."""
        member = copy(self)
        member._scores_log_frequency = True
        member._popularity = np.zeros_like(self._popularity)
        return member

    def score(self, queries: Queries) -> np.ndarray:
        assert queries.events
        scores = np.tile(self._popularity, (len(queries.users), 1))
        seen = self._score_seen_items(queries.events)
        scores[seen.row_indices, seen.items] = seen.scores
        return scores

    def score_items(self, queries: Queries, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        assert queries.events
        seen = self._score_seen_items(queries.events)
        return look_up_scores(seen, rows, items, self._popularity[items])

    def _score_seen_items(self, events: Sequences) -> _SeenItemScores:
        ages = events.count_later_steps()  # (events,)
        decay_factor = 2 ** (-1 / self._half_life) if self._half_life and self.uses_order else 1.0
        # A cumulative product, because the rounding of a power depends on the CPU.
        event_weights = np.cumprod(np.full(ages.max(initial=0) + 1, decay_factor))[ages]
        pair_keys, pair_indices = np.unique(
            compute_pair_keys(events.expand_row_indices(), events.items), return_inverse=True
        )
        row_indices = extract_users(pair_keys)
        items = extract_items(pair_keys)
        if self.event_columns:
            event_weights *= self._weights[TYPE_WEIGHTS_KEY][events.columns[EVENT]]
            is_target = events.columns[IS_TARGET]
            recency = -ages if self._weights[IS_ORDERED_KEY][0] else np.zeros(len(ages))
            event_weights[_mark_converted(pair_indices, recency, is_target) & ~is_target] = 0
        frequencies = np.bincount(pair_indices, event_weights)
        if self._scores_log_frequency:
            return _SeenItemScores(row_indices, items, compute_affine_log(frequencies, 1))
        order = np.lexsort((-items, self._popularity[items], frequencies, row_indices))
        row_starts = compute_indptr(np.bincount(row_indices))[row_indices]
        scores = 1 + np.arange(len(row_indices)) - row_starts
        return _SeenItemScores(row_indices, items[order], scores.astype(np.float32))

    def weights(self) -> Weights:
        return self._weights | {HALF_LIFE_KEY: np.array([self._half_life or 0.0])}

    def load(self, weights: Weights) -> None:
        self._weights = weights
        self._popularity = weights[POPULARITY_KEY]
        self.event_columns = (EVENT,) if TYPE_WEIGHTS_KEY in weights else ()
        if HALF_LIFE_KEY in weights:
            self._set_half_life(float(weights[HALF_LIFE_KEY][0]) or None)
        else:  # 0.2.0 stored it only in the settings
            self._set_half_life(self._half_life)


def compute_conversion_rates(events: Interactions, type_count: int) -> np.ndarray:
    """Return the fraction of each type's events that a target of their pair follows, (types,)."""
    _, pair_indices = np.unique(compute_pair_keys(events.user, events.item), return_inverse=True)
    is_target = events.columns[IS_TARGET]
    times = np.zeros(len(is_target)) if events.time is None else events.time
    is_converted = _mark_converted(pair_indices, times, is_target)
    codes = events.columns[EVENT]
    conversion_counts = np.bincount(codes[is_converted], minlength=type_count)
    event_counts = np.bincount(codes, minlength=type_count)
    return (conversion_counts + PRIOR_CONVERSION_COUNT) / (event_counts + PRIOR_EVENT_COUNT)


def _mark_converted(
    pair_indices: np.ndarray, times: np.ndarray, is_target: np.ndarray
) -> np.ndarray:
    """Return the events that a target of their pair follows. For a non-target, a tie counts too."""
    last_times = np.full(pair_indices.max(initial=0) + 1, -np.inf)
    np.maximum.at(last_times, pair_indices[is_target], times[is_target])
    return np.where(is_target, times < last_times[pair_indices], times <= last_times[pair_indices])


def create(settings: Settings, shape: Shape, seed: int) -> Model:
    return BuyAgain(settings.half_life)
