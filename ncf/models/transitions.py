"""Score an item by how often it followed the items of a user's latest steps."""

from typing import Annotated

import numpy as np
from pydantic import Field

from ncf.core import settings
from ncf.core.csr import compute_indptr, expand_csr_rows
from ncf.data.histories import Shape
from ncf.kernels.elementary import compute_affine_log
from ncf.kernels.jit import inlined, kernel
from ncf.models._recency import RECENCY_KEY, RecencyWeights, WeightedHistories
from ncf.models._transition_counts import TransitionMatrix, count_transitions
from ncf.protocol.capabilities import Capabilities
from ncf.protocol.model import Fit, Model, Queries, Weights
from ncf.protocol.selection import SELECTION_METRIC, select_on_validation

CAPABILITIES = Capabilities(complexity_rank=1.5, blend_rank=2)

# Without enough validation users, the first of each is taken.
TAU_PER_ITEM_CHOICES = (0.25, 2.0, 16.0, 128.0, 0.03125)
RECENCY_CHOICES = (0.6, 0.2, 0.4, 0.8, 0.9)
TIE_BREAK_WEIGHT = 2.0**-14  # of log popularity
TIE_SHUFFLE_KEY = 1

# The keys of the stored weights.
MATRIX_KEYS = ("indptr", "items", "values")  # in the order of TransitionMatrix
BIAS_KEY = "bias"  # (items,)


class Settings(settings.Settings):
    space = {
        "tau": {"low": 30, "high": 300_000, "log": True},
        "recency": {"low": 0.1, "high": 0.95},
        "lags": [1, 3, 10, 30],
    }
    tuning_metric = SELECTION_METRIC
    tau: Annotated[float, Field(gt=0)] | None = None
    recency: Annotated[float, Field(gt=0, le=1)] | None = None
    lags: int = Field(10, ge=1, le=256)
    neighbours: int = Field(1000, ge=1)


class Transitions(Model):
    """score(a) = the weighted mean over the history's items h of log(1 + C[h, a] * items / tau)"""

    reads_events = True

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def fit(self, fit: Fit) -> None:
        interactions = fit.rows
        all_users = np.arange(interactions.shape.users)
        events = interactions.sequences.select_columns(()).gather_shuffled(
            all_users, TIE_SHUFFLE_KEY
        )
        counts = count_transitions(
            events, interactions.shape.items, self._settings.lags, self._settings.neighbours
        )
        del events
        self._bias = interactions.compute_log_counts(1) * np.float32(TIE_BREAK_WEIGHT)
        trained_count = np.count_nonzero(self._bias)
        recency = self._settings.recency if interactions.is_ordered else 1.0
        self._set_recency(recency or RECENCY_CHOICES[0])

        tau = self._settings.tau
        if tau is None:
            choices = [ratio * trained_count for ratio in TAU_PER_ITEM_CHOICES]
            tau = select_on_validation(
                fit, choices, lambda tau: self._set_counts(counts, trained_count / tau), choices[0]
            )
        self._set_counts(counts, trained_count / tau)
        if recency is None:
            recency = select_on_validation(
                fit, RECENCY_CHOICES, self._set_recency, RECENCY_CHOICES[0]
            )
        self._set_recency(recency)
        self.chosen_settings = {"tau": tau, "recency": recency}

    def _set_counts(self, counts: TransitionMatrix, scale: float) -> Model:
        self._matrix = counts._replace(values=compute_affine_log(counts.values, 1, scale))
        return self

    def _set_recency(self, recency: float) -> Model:
        self._recency_weights = RecencyWeights(recency)
        self.uses_order = recency < 1
        return self

    def score(self, queries: Queries) -> np.ndarray:
        assert queries.events
        scores = np.tile(self._bias, (len(queries.users), 1))
        _add_rows(scores, self._matrix, self._recency_weights.weigh_histories(queries.events))
        return scores

    def score_items(self, queries: Queries, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        assert queries.events
        order = np.argsort(rows, kind="stable")
        pair_indptr = compute_indptr(np.bincount(rows, minlength=len(queries.users)))
        scores = np.empty(len(items), np.float32)
        history = self._recency_weights.weigh_histories(queries.events)
        scratch = self._bias.copy()
        _score_pairs(scores, self._matrix, history, self._bias, pair_indptr, order, items, scratch)
        return scores

    def similarities(self, items: np.ndarray) -> np.ndarray:
        similarities = np.full((len(items), len(self._bias)), -np.inf, np.float32)
        rows, entries = expand_csr_rows(self._matrix.indptr, items)
        similarities[rows, self._matrix.items[entries]] = self._matrix.values[entries]
        return similarities

    def weights(self) -> Weights:
        matrix_weights = dict(zip(MATRIX_KEYS, self._matrix, strict=True))
        return matrix_weights | {
            BIAS_KEY: self._bias,
            RECENCY_KEY: np.array([self._recency_weights.recency]),
        }

    def load(self, weights: Weights) -> None:
        self._matrix = TransitionMatrix(*(weights[key] for key in MATRIX_KEYS))
        self._bias = weights[BIAS_KEY]
        self._set_recency(float(weights[RECENCY_KEY][0]))


@inlined
def _add_history(
    scores: np.ndarray, matrix: TransitionMatrix, history: WeightedHistories, row: int
) -> None:
    """Add row `row` of the product `history` @ `matrix` to `scores`, (items,)."""
    for event in range(history.indptr[row], history.indptr[row + 1]):
        item = history.items[event]
        weight = history.weights[event]
        for entry in range(matrix.indptr[item], matrix.indptr[item + 1]):
            scores[matrix.items[entry]] += weight * matrix.values[entry]


@kernel
def _add_rows(scores: np.ndarray, matrix: TransitionMatrix, history: WeightedHistories) -> None:
    for row in range(len(scores)):
        _add_history(scores[row], matrix, history, row)


@kernel
def _score_pairs(
    out: np.ndarray,
    matrix: TransitionMatrix,
    history: WeightedHistories,
    bias: np.ndarray,
    pair_indptr: np.ndarray,
    pair_order: np.ndarray,
    items: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Score the pairs pair_order[pair_indptr[r]:pair_indptr[r + 1]] of each row r."""
    for row in range(len(pair_indptr) - 1):
        pairs = pair_order[pair_indptr[row] : pair_indptr[row + 1]]
        for pair in pairs:
            scratch[items[pair]] = bias[items[pair]]
        _add_history(scratch, matrix, history, row)
        for pair in pairs:
            out[pair] = scratch[items[pair]]


def create(settings: Settings, shape: Shape, seed: int) -> Model:
    return Transitions(settings)
