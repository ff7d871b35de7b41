"""The blend as a model of the protocol: it fits, stores and applies the weights."""

from collections.abc import Iterable, Mapping
from copy import copy

import numpy as np

from ncf.data.item_attributes import ItemAttributes
from ncf.data.schema import TIME
from ncf.data.sequences import Sequences
from ncf.kernels.elementary import compute_affine_log
from ncf.kernels.item_factors import ItemFactors
from ncf.kernels.jit import kernel
from ncf.models import get_capabilities
from ncf.models._blend_settings import BlendSettings, FittedWeights
from ncf.models._blend_signals import (
    MEMBER_PREFIX,
    BlendSignals,
    compute_signal_weights,
    select_prefix,
)
from ncf.models._blend_weights import CrossFit, WeightFitter, scale_contexts
from ncf.protocol import blend_keys as keys
from ncf.protocol.model import Fit, Model, Queries, Weights
from ncf.protocol.result_keys import FULL_RANK_COLUMN, UNSEEN_RANK_COLUMN

# An item with neither training rows nor attributes may be in the catalog only because it has a
# later event. A weight that favored such items would learn that, so they rank last.
UNTRAINED_ITEM_SCORE = -1e6
# Without enough validation users, these are the weights. Otherwise the penalty pulls towards them.
DEFAULT_MEMBER_WEIGHT = 0.6  # of the first member
DEFAULT_TREND_WEIGHTS = {"trend-4d": 0.6, keys.POPULARITY_SIGNAL: -0.3}  # on a time split


class Blend(Model):
    reads_events = True

    def __init__(self, settings: BlendSettings, seed: int, members: Mapping[str, Model]) -> None:
        self._settings = settings
        self._seed = seed
        self._members = members
        self._fitted = settings.fitted
        self._cross_fit: CrossFit | None = None
        self._ranking = FULL_RANK_COLUMN

    def fit(self, fit: Fit) -> None:
        from ncf.protocol.runner import Validator  # imported here, because serving does not need it

        self.load(compute_signal_weights(fit.rows, fit.parents))
        if self._fitted:
            return
        self._fitted = self._build_default_weights()
        if isinstance(fit.validate, Validator):
            sequences = self.get_query_sequences(fit.validate.interactions)
            assert sequences
            fitter = WeightFitter(self._signals, fit.validate, sequences, self._seed)
            self._fitted, self._cross_fit = fitter.fit(
                self._fitted, self._settings.candidates, self._settings.l2
            )
        if fit.label and not self._cross_fit:
            print(f"{fit.label}: too few validation users to fit weights, so it uses the defaults")
        self.chosen_settings = {keys.FITTED_SETTING: self._fitted}

    def _build_default_weights(self) -> FittedWeights:
        first_signal = self._signals.names[0] if self._members else keys.POPULARITY_SIGNAL
        base_terms = {first_signal: DEFAULT_MEMBER_WEIGHT}
        if self._signals.reads_times:
            base_terms |= DEFAULT_TREND_WEIGHTS
        cold_item_count = None
        if self.reads_item_attributes:
            base_terms |= self._signals.cold_member_weights
            cold_item_count = int(self._signals.is_cold.sum())
        rankings = [FULL_RANK_COLUMN, *([UNSEEN_RANK_COLUMN] if self._signals.repeats else [])]
        terms = {ranking: {keys.BASE_TERM: base_terms} for ranking in rankings}
        return FittedWeights(
            validation_users=0, context_ranges={}, terms=terms, cold_items=cold_item_count
        )

    @property
    def has_fold_in_member(self) -> bool:
        """Whether a member responds to a changed history only in `score_events`."""
        return not all(
            member.reads_events or getattr(member, "ignores_user", False)
            for member in self._members.values()
        )

    def get_unseen_model(self) -> Model:
        if not self._signals.repeats:
            return self
        unseen_model = copy(self)
        unseen_model._ranking = UNSEEN_RANK_COLUMN
        return unseen_model

    def score(self, queries: Queries) -> np.ndarray:
        return self._sum_signals(queries, self._signals.iter_catalog_scores(queries))

    def score_events(self, users: np.ndarray, known: Sequences, repeats: bool) -> np.ndarray:
        queries = Queries(users, self.build_queries(np.arange(len(users)), known).events)
        return self._sum_signals(queries, self._signals.iter_catalog_scores(queries, known))

    def _sum_signals(self, queries: Queries, query_scores: Iterable[np.ndarray]) -> np.ndarray:
        weights = self._compute_weights(queries)
        scores = self._item_factors.score_users(weights[:, self._signals.query_signal_count :])
        for signal, signal_scores in enumerate(query_scores):
            signal_scores = np.require(signal_scores, np.float32, ["C", "W"])
            _add_scaled_rows(scores, signal_scores, weights, signal)
        return scores

    def score_items(self, queries: Queries, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        weights = self._compute_weights(queries)
        signals = [
            *self._signals.iter_pair_scores(queries, rows, items),
            *self._signals.item_signals[items].T,
        ]
        scores = self._item_bias[items]
        for signal, signal_scores in enumerate(signals):
            scores += weights[rows, signal] * signal_scores
        return scores

    def _compute_weights(self, queries: Queries) -> np.ndarray:
        """Return each query's weights as float32, (queries, signals)."""
        assert queries.events
        assert self._fitted
        contexts = self._signals.compute_contexts(queries.events)
        scaled_contexts = scale_contexts(contexts, self._fitted.context_ranges)
        if self._cross_fit:
            folds = self._cross_fit.user_folds[queries.users]
            coefficients = self._cross_fit.coefficients[self._ranking][folds]
        else:
            coefficients = self._fitted.get_coefficients(self._ranking, self._signals.names)
        # Not a matrix product, whose rounding depends on the CPU.
        return (scaled_contexts[:, :, None] * coefficients).sum(axis=1).astype(np.float32)

    def item_vectors(self) -> np.ndarray | None:
        return self._similarity_member.item_vectors() if self._similarity_member else None

    def similarities(self, items: np.ndarray) -> np.ndarray | None:
        return self._similarity_member.similarities(items) if self._similarity_member else None

    @property
    def _similarity_member(self) -> Model | None:
        """The first member that has similar items, preferring one that has them for cold items."""
        members = [
            member
            for name, member in self._members.items()
            if get_capabilities(name).supports_similar_items
        ]
        return min(members, key=lambda member: not member.reads_item_attributes, default=None)

    def weights(self) -> Weights:
        return self._weights

    def load(self, weights: Weights) -> None:
        self._weights = weights
        for name, member in self._members.items():
            member.load(select_prefix(weights, MEMBER_PREFIX.format(name)))
        self._set_signals(BlendSignals(self._members, weights))
        members = self._members.values()
        self.reads_item_attributes = any(member.reads_item_attributes for member in members)
        columns = {name for member in members for name in member.event_columns}
        self.event_columns = tuple(
            sorted(columns | {TIME} if self._signals.reads_times else columns)
        )
        self.uses_order = any(member.uses_order for member in members)

    def set_item_attributes(self, attributes: ItemAttributes) -> None:
        for member in self._members.values():
            if member.reads_item_attributes:
                member.set_item_attributes(attributes)
        self._set_signals(BlendSignals(self._members, self._weights, attributes.is_described))

    def _set_signals(self, signals: BlendSignals) -> None:
        self._signals = signals
        self._item_bias = np.where(signals.is_candidate, 0, UNTRAINED_ITEM_SCORE).astype(np.float32)
        if self._fitted and self._fitted.cold_items is not None:
            # More cold items than at the fit share the same probability, so they flood no list.
            growth = max(1, signals.is_cold.sum() / max(1, self._fitted.cold_items))
            self._item_bias[signals.is_cold] = -compute_affine_log(np.array([growth], float), 0)
        self._item_factors = ItemFactors(signals.item_signals, self._item_bias)


@kernel
def _add_scaled_rows(out: np.ndarray, scores: np.ndarray, weights: np.ndarray, signal: int) -> None:
    """Compute out[row] += weights[row, signal] * scores[row]."""
    for row in range(len(out)):
        weight = weights[row, signal]
        for item in range(out.shape[1]):
            out[row, item] += weight * scores[row, item]
