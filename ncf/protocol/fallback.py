"""Add a popularity prior to the scores of a weak model, with a weight that validation chooses."""

import math

import numpy as np

from ncf.data.item_attributes import ItemAttributes
from ncf.data.sequences import Sequences
from ncf.protocol.metrics import MIN_RELIABLE_USERS
from ncf.protocol.model import (
    Fit,
    Model,
    Queries,
    Ranker,
    TrainingHistory,
    ValidationFunction,
    Weights,
)

SELECTION_METRIC = "sampled.ndcg@10"
CLEAR_LEAD_RATIO = 1.15  # a model whose metric is this many times popularity's gets no prior
TIE_TOLERANCE_RATIO = 0.985  # a weight that reaches this fraction of the best metric ties with it
# The candidate weights, in units that give the prior the range of the model's own scores.
RELATIVE_WEIGHTS = [2.0**exponent for exponent in (-6, -3, -2, -1, 0, 1, 2, 3, 6)]
POPULARITY_ONLY_WEIGHT = 2**12  # in the same units
SAMPLED_USER_COUNT = 16  # for the range of the model's scores
PRIOR_KEY = "fallback"  # in the stored weights


class PopularityFallback(Model):
    """score = the wrapped model's score + fallback * log(1 + the item's interaction count)"""

    def __init__(self, model: Model, weight: float | None) -> None:
        self.model = model
        self._copy_model_traits()
        self.refits = model.refits
        self._configured_weight = weight
        self._prior: np.ndarray | None = None  # (items,)
        # The wrapped model's scores for each block of queries, while the weight is being chosen.
        self._cached_scores: dict[int, np.ndarray] | None = None

    def fit(self, fit: Fit) -> TrainingHistory | None:
        training_history = self.model.fit(fit)
        self.ranking_device = self.model.ranking_device
        self._copy_model_traits()
        self.chosen_settings = self.model.chosen_settings
        weight = fit.fallback if self._configured_weight is None else self._configured_weight
        log_counts = fit.rows.compute_log_counts(1)
        if weight is None and fit.validate and fit.validate.user_count >= MIN_RELIABLE_USERS:
            self.fallback = self._choose_weight(fit, fit.validate, log_counts)
        else:
            self.fallback = weight or 0
        self._prior = log_counts * np.float32(self.fallback) if self.fallback else None
        return training_history

    def _choose_weight(
        self, fit: Fit, validate: ValidationFunction, log_counts: np.ndarray
    ) -> float:
        self._cached_scores = {}
        metric_by_weight = {0.0: self._evaluate_weight(0, validate, log_counts)}
        unit = self._compute_weight_unit(fit, log_counts)
        baseline = self._evaluate_weight(unit * POPULARITY_ONLY_WEIGHT, validate, log_counts)
        if metric_by_weight[0] < CLEAR_LEAD_RATIO * baseline:
            for relative_weight in RELATIVE_WEIGHTS:
                weight = unit * relative_weight
                metric_by_weight[weight] = self._evaluate_weight(weight, validate, log_counts)
        self._cached_scores = None
        # Sampled ranking barely penalizes a rare item near the top, so ties go to the largest.
        threshold = TIE_TOLERANCE_RATIO * max(metric_by_weight.values())
        return max(weight for weight, value in metric_by_weight.items() if value >= threshold)

    def _evaluate_weight(
        self, weight: float, validate: ValidationFunction, log_counts: np.ndarray
    ) -> float:
        self._prior = log_counts * np.float32(weight)
        return validate(self, SELECTION_METRIC)

    def _compute_weight_unit(self, fit: Fit, log_counts: np.ndarray) -> float:
        """Return the range of the model's scores divided by that of `log_counts`.

        It is rounded up to a power of 2, so that the scores' last digits do not affect it.
        """
        stride = 1 + len(fit.rows.user) // SAMPLED_USER_COUNT
        users = np.unique(fit.rows.user[::stride])
        scores = self.model.score(Queries.from_sequences(users, self.get_query_sequences(fit.rows)))
        _, exponent = math.frexp(np.ptp(scores, axis=1).mean() / max(np.ptp(log_counts), 1e-9))
        return 2.0**exponent

    def score(self, queries: Queries) -> np.ndarray:
        return self._add_prior(self.model.score(queries))

    def score_events(self, users: np.ndarray, known: Sequences, repeats: bool) -> np.ndarray:
        return self._add_prior(self.model.score_events(users, known, repeats))

    def _add_prior(self, scores: np.ndarray) -> np.ndarray:
        return scores if self._prior is None else np.add(scores, self._prior, out=scores)

    def score_items(self, queries: Queries, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        cache = {} if self._cached_scores is None else self._cached_scores
        block_key = hash(queries.users.tobytes())
        if block_key not in cache:
            cache[block_key] = self.model.score_items(queries, rows, items)
        scores = cache[block_key]
        return scores if self._prior is None else scores + self._prior[items]

    def create_ranker(self, device: str) -> Ranker | None:
        ranker = self.model.create_ranker(device)
        if ranker is None or self._prior is None:
            return ranker
        return ranker.with_item_bias(self._prior)

    def item_vectors(self) -> np.ndarray | None:
        return self.model.item_vectors()

    def similarities(self, items: np.ndarray) -> np.ndarray | None:
        return self.model.similarities(items)

    def weights(self) -> Weights:
        return self.model.weights() | ({} if self._prior is None else {PRIOR_KEY: self._prior})

    def load(self, weights: Weights) -> None:
        self._prior = weights.get(PRIOR_KEY)
        self.model.load(remove_fallback_weights(weights))
        self._copy_model_traits()

    def set_item_attributes(self, attributes: ItemAttributes) -> None:
        self.model.set_item_attributes(attributes)
        if self._prior is not None:
            self._prior = resize_with_zeros(self._prior, len(attributes.table))

    def _copy_model_traits(self) -> None:
        """Copy the attributes that a fit or a load of the wrapped model may set."""
        self.reads_events = self.model.reads_events
        self.event_columns = self.model.event_columns
        self.reads_item_attributes = self.model.reads_item_attributes
        self.solves_for_users = self.model.solves_for_users
        self.uses_order = self.model.uses_order


def remove_fallback_weights(weights: Weights) -> Weights:
    """Return the wrapped model's weights."""
    return {key: array for key, array in weights.items() if key != PRIOR_KEY}


def resize_with_zeros(item_scores: np.ndarray, item_count: int) -> np.ndarray:
    """Return `item_scores` for a catalog of `item_count` items, in which a new item has 0."""
    return np.pad(item_scores[:item_count], (0, max(0, item_count - len(item_scores))))
