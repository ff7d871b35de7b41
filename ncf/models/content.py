"""Score an item by how similar its attributes are to those of a user's latest items."""

from typing import Annotated

import numpy as np
from pydantic import Field

from ncf.core import settings
from ncf.core.errors import UserError
from ncf.core.settings import Params
from ncf.data.histories import Shape
from ncf.data.item_attributes import ItemAttributes
from ncf.kernels.jit import kernel
from ncf.models._recency import RECENCY_KEY, RecencyWeights, WeightedHistories
from ncf.models._tfidf import TfidfIndex
from ncf.protocol.capabilities import Capabilities
from ncf.protocol.fallback import resize_with_zeros
from ncf.protocol.metric_check import has_item_attributes
from ncf.protocol.model import Fit, Model, Queries, Weights
from ncf.protocol.selection import SELECTION_METRIC, select_on_validation

CAPABILITIES = Capabilities(complexity_rank=1.75, blend_rank=3, cold_blend_weight=5)

RECENCY_CHOICES = (0.7, 0.4, 0.9, 0.98)  # without enough validation users, the first is taken
TIE_BREAK_WEIGHT = 2.0**-14  # of log popularity
BIAS_KEY = "bias"  # of the stored weights, (items,)
NO_ATTRIBUTES_MESSAGE = (
    "content needs item attributes. Name columns under source.item_columns as features, text or "
    "vector, or remove content from run.baselines."
)


class Settings(settings.Settings):
    space = {"recency": {"low": 0.1, "high": 1}}
    tuning_metric = SELECTION_METRIC
    recency: Annotated[float, Field(gt=0, le=1)] | None = None

    def check_against(self, params: Params) -> None:
        if not has_item_attributes(params):
            raise UserError(NO_ATTRIBUTES_MESSAGE)


class Content(Model):
    """score(a) = sqrt(the weighted mean over the history's items h of cosine(h, a))"""

    reads_events = True
    reads_item_attributes = True

    def __init__(self, recency: float | None) -> None:
        self._configured_recency = recency

    def fit(self, fit: Fit) -> None:
        interactions = fit.rows
        if interactions.item_attributes is None:
            raise UserError(NO_ATTRIBUTES_MESSAGE)
        self._index = TfidfIndex.build(interactions.item_attributes)
        self._bias = interactions.compute_log_counts(1) * np.float32(TIE_BREAK_WEIGHT)
        recency = self._configured_recency if interactions.is_ordered else 1.0
        if recency is None:
            recency = select_on_validation(
                fit, RECENCY_CHOICES, self._set_recency, RECENCY_CHOICES[0]
            )
        self._set_recency(recency)
        self.chosen_settings = {"recency": recency}

    def _set_recency(self, recency: float) -> Model:
        self._recency_weights = RecencyWeights(recency)
        self.uses_order = recency < 1
        return self

    def set_item_attributes(self, attributes: ItemAttributes) -> None:
        self._index = TfidfIndex.build(attributes)
        self._bias = resize_with_zeros(self._bias, len(attributes.table))

    def score(self, queries: Queries) -> np.ndarray:
        assert queries.events
        histories = self._recency_weights.weigh_histories(queries.events)
        scores = self._index.compute_catalog_cosines(histories)
        _convert_to_scores(scores, self._bias)
        return scores

    def score_items(self, queries: Queries, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        assert queries.events
        histories = self._recency_weights.weigh_histories(queries.events)
        scores = self._index.compute_pair_cosines(histories, rows, items)
        _convert_to_scores(scores[None], self._bias[items])
        return scores

    def similarities(self, items: np.ndarray) -> np.ndarray:
        """Return the cosines. An item that has nothing in common with another is not listed."""
        histories = WeightedHistories(
            np.arange(len(items) + 1), items.astype(np.int32), np.ones(len(items), np.float32)
        )
        cosines = self._index.compute_catalog_cosines(histories)
        return np.where(cosines > 0, cosines, np.float32(-np.inf))

    def weights(self) -> Weights:
        recency = np.array([self._recency_weights.recency])
        return self._index.to_weights() | {BIAS_KEY: self._bias, RECENCY_KEY: recency}

    def load(self, weights: Weights) -> None:
        self._index = TfidfIndex.from_weights(weights)
        self._bias = weights[BIAS_KEY]
        self._set_recency(float(weights[RECENCY_KEY][0]))


@kernel
def _convert_to_scores(cosines: np.ndarray, bias: np.ndarray) -> None:
    """Replace each of `cosines`, (rows, items), by its signed square root plus the item's bias."""
    for row in range(len(cosines)):
        for item in range(len(bias)):
            cosine = cosines[row, item]
            cosines[row, item] = np.copysign(np.sqrt(abs(cosine)), cosine) + bias[item]


def create(settings: Settings, shape: Shape, seed: int) -> Model:
    return Content(settings.recency)
