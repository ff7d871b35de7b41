"""The weights of the blend, and their fit on the validation users."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ncf.core.csr import (
    compute_indptr,
    compute_pair_keys,
    expand_csr_rows,
    extract_items,
    extract_users,
    find_sorted,
    sort_unique,
)
from ncf.core.threads import map_in_threads
from ncf.data.sequences import Sequences
from ncf.models._blend_settings import FittedWeights
from ncf.models._blend_signals import BlendSignals
from ncf.models._conditional_logit import Choices, Prior, compute_signal_variances, fit_coefficients
from ncf.protocol import blend_keys as keys
from ncf.protocol.metrics import MIN_RELIABLE_USERS
from ncf.protocol.model import Queries
from ncf.protocol.result_keys import FULL_RANK_COLUMN
from ncf.protocol.top_k import NO_ITEM, count_users_per_block, mask_seen_items, select_top_k

if TYPE_CHECKING:
    from ncf.protocol.runner import Validator

FOLD_COUNT = 5
MAX_FITTED_USERS = 10_000
CONTEXT_QUANTILES = (0.05, 0.95)  # a context is clipped to these, so weights never extrapolate
CONTEXT_L2_FACTOR = 3
MIN_SIGNAL_VARIANCE = 1e-6
FIXED_WEIGHT_PRECISION = 1e12  # keeps a weight at its default
SIGNIFICANT_DIGITS = 4  # of a weight: this removes the digits that depend on the CPU


class CrossFit(NamedTuple):
    """Weights for scoring the validation users, none of whom was fitted into their own."""

    user_folds: np.ndarray  # (users,)
    coefficients: dict[str, np.ndarray]  # by ranking: (folds, 1 + contexts, signals)


class _Candidates(NamedTuple):
    """The candidates of the users who have a held-out item among them."""

    rows: np.ndarray  # (users,): indices into the validation users
    counts: np.ndarray  # (users,)
    signals: np.ndarray  # (candidates, signals)
    labels: np.ndarray  # (candidates,)


def scale_contexts(
    contexts: Mapping[str, np.ndarray], ranges: Mapping[str, tuple[float, float]]
) -> np.ndarray:
    """Return a column of ones, and one for each of `ranges` in -1 to 1: (rows, 1 + contexts)."""
    columns = [np.ones(len(contexts[keys.HISTORY_CONTEXT]))]
    for name, (low, high) in ranges.items():
        columns.append(np.clip(2 * (contexts[name].astype(float) - low) / (high - low) - 1, -1, 1))
    return np.stack(columns, axis=1)


class WeightFitter:
    """Fits a conditional logit for each ranking, over the union of each signal's top items."""

    def __init__(
        self, signals: BlendSignals, validator: "Validator", sequences: Sequences, seed: int
    ) -> None:
        self._signals = signals
        self._candidates = validator.candidates
        self._seen = validator.interactions.histories
        self._sequences = sequences
        rng = np.random.default_rng(seed)
        self._user_folds = rng.permutation(sequences.row_count) % FOLD_COUNT
        ranked_rows = np.flatnonzero(self._candidates.in_full_ranking)
        self._rows = np.sort(rng.permutation(ranked_rows)[:MAX_FITTED_USERS])

    def fit(
        self, defaults: FittedWeights, top_count: int, l2: float
    ) -> tuple[FittedWeights, CrossFit | None]:
        """Return the weights of all users and of each fold, penalized towards `defaults`."""
        if len(self._rows) < MIN_RELIABLE_USERS:
            return defaults, None
        users = self._candidates.users
        contexts = self._signals.compute_contexts(self._sequences.select_rows(users))
        ranges = _compute_context_ranges(contexts)
        scaled_contexts = scale_contexts(contexts, ranges)
        names = self._signals.names
        terms = {}
        spreads = {}
        fold_coefficients = {}
        for ranking, candidates in self._collect_candidates(
            list(defaults.terms), top_count
        ).items():
            choices = Choices(
                compute_indptr(candidates.counts),
                candidates.signals,
                candidates.labels,
                scaled_contexts[candidates.rows],
            )
            variances = compute_signal_variances(choices)
            spreads[ranking] = _name_values(names, _round_weights(np.sqrt(variances)))
            prior = _build_prior(
                choices, variances, defaults.get_coefficients(ranking, names)[0], l2
            )
            if self._count_cold_choices(choices) < MIN_RELIABLE_USERS:
                # The fit would only push cold items down, and could reverse their order.
                is_fixed = np.isin(names, list(self._signals.cold_member_weights))
                prior.precision[:, is_fixed] = FIXED_WEIGHT_PRECISION
            folds = self._user_folds[users[candidates.rows]]
            coefficients, fold_coefficients[ranking] = _fit_folds(choices, folds, prior)
            terms[ranking] = {
                term: _name_values(names, row)
                for term, row in zip([keys.BASE_TERM, *ranges], coefficients, strict=True)
            }
        fitted = FittedWeights(
            validation_users=len(self._rows),
            context_ranges=ranges,
            terms=terms,
            spreads=spreads,
            cold_items=defaults.cold_items,
        )
        return fitted, CrossFit(self._user_folds, fold_coefficients)

    def _count_cold_choices(self, choices: Choices) -> int:
        """Return how many of the held-out candidates have no training rows."""
        if keys.COLD_SIGNAL not in self._signals.names:
            return 0
        is_cold = choices.signals[:, self._signals.names.index(keys.COLD_SIGNAL)] > 0
        return int(np.count_nonzero(choices.labels[is_cold]))

    def _collect_candidates(self, rankings: list[str], top_count: int) -> dict[str, _Candidates]:
        block_size = count_users_per_block(len(self._signals.item_signals))
        row_blocks = np.split(self._rows, range(block_size, len(self._rows), block_size))
        blocks = list(map_in_threads(partial(self._collect_block, rankings, top_count), row_blocks))
        return {
            ranking: _Candidates(*map(np.concatenate, zip(*ranking_blocks, strict=True)))
            for ranking, ranking_blocks in zip(rankings, zip(*blocks, strict=True), strict=True)
        }

    def _collect_block(
        self, rankings: list[str], top_count: int, rows: np.ndarray
    ) -> list[_Candidates]:
        """Return the candidates of the validation users `rows`, for each of `rankings`."""
        signals = self._signals
        users = self._candidates.users[rows]
        queries = Queries.from_sequences(users, self._sequences)
        query_scores = list(signals.iter_catalog_scores(queries))
        results = []
        for ranking in rankings:
            mask = np.where(signals.is_candidate, np.float32(0), np.float32(-np.inf))
            mask = np.tile(mask, (len(users), 1))
            if ranking != FULL_RANK_COLUMN or not signals.repeats:
                mask_seen_items(mask, users, self._seen)
            sources = dict(
                zip(signals.names, [*query_scores, *signals.item_signals.T], strict=True)
            )
            indicator_names = {keys.SEEN_SIGNAL, keys.COLD_SIGNAL, *signals.cold_member_weights}
            top_items = [
                select_top_k(mask + scores, top_count).items
                for name, scores in sources.items()
                if name not in indicator_names
            ]
            if signals.is_cold.any():  # warm items would otherwise crowd out the cold ones
                mask[:, ~signals.is_cold] = -np.inf
                top_items += [
                    select_top_k(mask + sources[name], top_count).items
                    for name, member in signals.members.items()
                    if member.reads_item_attributes
                ]
            results.append(self._label_candidates(rows, np.hstack(top_items), query_scores))
        return results

    def _label_candidates(
        self, rows: np.ndarray, top_items: np.ndarray, query_scores: list[np.ndarray]
    ) -> _Candidates:
        """Return the distinct items of each row of `top_items`, with their signals and labels."""
        queries, columns = np.nonzero(top_items != NO_ITEM)
        pair_keys = sort_unique(compute_pair_keys(queries, top_items[queries, columns]))
        target_queries, entries = expand_csr_rows(self._candidates.held_out_indptr, rows)
        target_keys = compute_pair_keys(target_queries, self._candidates.held_out[entries])
        is_target = find_sorted(np.sort(target_keys), pair_keys) >= 0
        queries = extract_users(pair_keys)
        target_counts = np.bincount(queries[is_target], minlength=len(rows))
        keep_mask = target_counts[queries] > 0
        queries = queries[keep_mask]
        items = extract_items(pair_keys[keep_mask])
        signal_columns = [scores[queries, items] for scores in query_scores]
        return _Candidates(
            rows=rows[target_counts > 0],
            counts=np.bincount(queries, minlength=len(rows))[target_counts > 0],
            signals=np.column_stack([*signal_columns, self._signals.item_signals[items]]).astype(
                np.float32
            ),
            labels=is_target[keep_mask] / np.sqrt(target_counts[queries]),
        )


def _compute_context_ranges(contexts: Mapping[str, np.ndarray]) -> dict[str, tuple[float, float]]:
    """Return the range of each context that varies."""
    ranges = {}
    for name in sorted(contexts):
        low, high = _round_weights(np.quantile(contexts[name], CONTEXT_QUANTILES, method="nearest"))
        if low < high:
            ranges[name] = (float(low), float(high))
    return ranges


def _build_prior(
    choices: Choices, variances: np.ndarray, base_terms: np.ndarray, l2: float
) -> Prior:
    """Return a penalty of `l2` on standardized signals, so that no member's scale matters."""
    mean = np.zeros((choices.contexts.shape[1], len(base_terms)))
    mean[0] = base_terms
    precision = np.full(mean.shape, l2, float)
    precision[1:] *= CONTEXT_L2_FACTOR
    return Prior(mean, precision * np.maximum(variances, MIN_SIGNAL_VARIANCE))


def _fit_folds(choices: Choices, folds: np.ndarray, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients of all users, and for each fold those of the other folds' users."""
    coefficients = fit_coefficients(choices, np.arange(len(folds)), prior, prior.mean)
    # The loss is strictly convex, so this start saves steps and does not affect the result.
    fit_users = partial(fit_coefficients, choices, prior=prior, initial=coefficients)
    other_users = [np.flatnonzero(folds != fold) for fold in range(FOLD_COUNT)]
    fold_coefficients = np.stack(list(map_in_threads(fit_users, other_users)))
    return _round_weights(coefficients), _round_weights(fold_coefficients)


def _round_weights(weights: np.ndarray) -> np.ndarray:
    rounded = [float(f"{round(weight, 8):.{SIGNIFICANT_DIGITS}g}") + 0.0 for weight in weights.flat]
    return np.reshape(rounded, weights.shape)


def _name_values(names: list[str], values: np.ndarray) -> dict[str, float]:
    return dict(zip(names, values.tolist(), strict=True))
