"""The repeat term, forward and backward.

In training, a step's seen items that it does not predict are pooled into one more negative.
"""

from typing import NamedTuple

import numpy as np

from ncf.kernels.jit import inlined, kernel
from ncf.kernels.simd import (
    NARROW_LANES,
    Lanes,
    clamp_min,
    fma,
    load,
    round_up,
    splat,
    store,
    sum_lanes,
    zero_unless_greater,
)
from ncf.kernels.vector_ops import add_scaled, dot
from ncf.training.sequences.numba.layers import copy_vector, fill_zeros
from ncf.training.sequences.numba.parameters import Parameters
from ncf.training.sequences.numba.softmax import Logits, RowGradients, exp_nonpositive
from ncf.training.sequences.repeat_features import SeenPairs
from ncf.training.sequences.repeat_layout import (
    HIDDEN_BIAS_OFFSET,
    HIDDEN_UNITS,
    OUTPUT_BIAS_OFFSET,
    OUTPUT_WEIGHT_OFFSET,
    SCALE_OFFSET,
    TAIL_SIZE,
)

EXCLUDED_SCORE = -1e4  # of a pair that is no candidate


class PairScores(NamedTuple):
    """Both have the shape (pairs,), padded so that a SIMD vector may start at any pair."""

    base: np.ndarray  # without the repeat term
    final: np.ndarray  # pooling replaces these by each pair's fraction of its pool


def score_seen_pairs(parameters: Parameters, states: np.ndarray, pairs: SeenPairs) -> PairScores:
    """Row r of `pairs` is scored with states[r]."""
    scores = PairScores(*np.zeros((2, round_up(len(pairs.slots), NARROW_LANES)), np.float32))
    _score_pairs(scores, parameters, states, pairs)
    return scores


@inlined
def _compute_hidden(features: np.ndarray, dense: np.ndarray, unit: int) -> Lanes:
    activations = load(dense[-TAIL_SIZE:], HIDDEN_BIAS_OFFSET + unit)
    for feature in range(len(features)):
        weights = load(dense, feature * HIDDEN_UNITS + unit)
        activations = fma(splat(features[feature]), weights, activations)
    return clamp_min(activations, splat(0))


@kernel
def _score_pairs(
    scores: PairScores, parameters: Parameters, states: np.ndarray, pairs: SeenPairs
) -> None:
    dense = parameters.dense.repeat
    tail = dense[-TAIL_SIZE:]
    for row in range(len(pairs.indptr) - 1):
        for pair in range(pairs.indptr[row], pairs.indptr[row + 1]):
            item = pairs.unique_items[pairs.slots[pair]]
            base = dot(states[row], parameters.outputs[item]) + parameters.bias[item]
            sums = splat(0)
            for unit in range(0, HIDDEN_UNITS, NARROW_LANES):
                hidden = _compute_hidden(pairs.features[pair], dense, unit)
                sums = fma(hidden, load(tail, OUTPUT_WEIGHT_OFFSET + unit), sums)
            adjusted = sum_lanes(sums) + tail[SCALE_OFFSET] * base + tail[OUTPUT_BIAS_OFFSET]
            scores.base[pair] = base
            scores.final[pair] = parameters.repeat_bias[item] + adjusted


@kernel
def pool_seen_pairs(
    logits: Logits, scores: PairScores, pairs: SeenPairs, event_pairs: np.ndarray
) -> None:
    """Give repeats their own logits, and pool the other pairs into the last vector of columns."""
    terms = scores.final
    pool_column = logits.negative.shape[1] - NARROW_LANES
    step_count = len(pairs.indptr) - 1
    for event, pair in enumerate(event_pairs):
        if pair >= 0:
            logits.positive[event] = terms[pair]
    for step in range(step_count):
        step_terms = terms[pairs.indptr[step] : pairs.indptr[step + 1]]
        maximum = step_terms[0]
        for term in step_terms:
            maximum = max(maximum, term)
        for index in range(len(step_terms)):
            step_terms[index] -= maximum
        store(logits.negative[step], pool_column, splat(maximum))
    for pair in range(0, len(terms), NARROW_LANES):
        store(terms, pair, exp_nonpositive(load(terms, pair)))
    for pair in event_pairs:
        if pair >= 0:
            terms[pair] = 0
    for step in range(step_count):
        step_terms = terms[pairs.indptr[step] : pairs.indptr[step + 1]]
        term_sum = 0.0
        for term in step_terms:
            term_sum += term
        logits.negative_weights[step, pool_column] = term_sum
        divisor = max(np.float32(term_sum), np.float32(1e-30))
        for index in range(len(step_terms)):
            step_terms[index] /= divisor


@kernel
def seen_pairs_backward(
    grad_states: np.ndarray,
    grad_rows: RowGradients,
    grad_repeat_bias: np.ndarray,
    grad_dense: np.ndarray,
    logits: Logits,
    scores: PairScores,
    parameters: Parameters,
    states: np.ndarray,
    pairs: SeenPairs,
    event_pairs: np.ndarray,
) -> None:
    """Take the gradients of the pools and the repeats out of `logits`, and propagate them.

    The entries in `grad_rows` follow those of the negatives, one for each slot.
    """
    dense = parameters.dense.repeat
    grad_tail = grad_dense[-TAIL_SIZE:]
    scale = dense[-TAIL_SIZE:][SCALE_OFFSET]
    grad_scores = scores.final
    first_entry = logits.negative.shape[1]
    pool_column = first_entry - NARROW_LANES
    step_count = len(pairs.indptr) - 1
    for step in range(step_count):
        for pair in range(pairs.indptr[step], pairs.indptr[step + 1]):
            grad_scores[pair] *= logits.negative[step, pool_column]
        logits.negative[step, pool_column] = 0
    for event, pair in enumerate(event_pairs):
        if pair >= 0:
            grad_scores[pair] += logits.positive[event]  # a step may have an item in two types
            logits.positive[event] = 0

    stop_entry = first_entry + len(pairs.unique_items)
    grad_embeddings = grad_rows.embeddings[first_entry:stop_entry]
    grad_biases = grad_rows.biases[first_entry:stop_entry]
    copy_vector(grad_rows.items[first_entry:stop_entry], pairs.unique_items)
    fill_zeros(grad_embeddings)
    fill_zeros(grad_biases)
    fill_zeros(grad_repeat_bias[: len(pairs.unique_items)])
    fill_zeros(grad_states[:step_count])
    fill_zeros(grad_dense)
    for step in range(step_count):
        for pair in range(pairs.indptr[step], pairs.indptr[step + 1]):
            slot = pairs.slots[pair]
            gradient = grad_scores[pair]
            grad_repeat_bias[slot] += gradient
            grad_tail[SCALE_OFFSET] += gradient * scores.base[pair]
            grad_tail[OUTPUT_BIAS_OFFSET] += gradient
            _accumulate_mlp_gradient(grad_dense, gradient, pairs.features[pair], dense)
            grad_base = gradient * scale
            add_scaled(grad_states[step], grad_base, parameters.outputs[pairs.unique_items[slot]])
            add_scaled(grad_embeddings[slot], grad_base, states[step])
            grad_biases[slot] += grad_base


@inlined
def _accumulate_mlp_gradient(
    grad_dense: np.ndarray, grad_score: float, features: np.ndarray, dense: np.ndarray
) -> None:
    gradient = splat(grad_score)
    tail = dense[-TAIL_SIZE:]
    grad_tail = grad_dense[-TAIL_SIZE:]
    for unit in range(0, HIDDEN_UNITS, NARROW_LANES):
        hidden = _compute_hidden(features, dense, unit)
        offset = OUTPUT_WEIGHT_OFFSET + unit
        store(grad_tail, offset, fma(gradient, hidden, load(grad_tail, offset)))
        grad_hidden = zero_unless_greater(gradient * load(tail, offset), hidden, splat(0))
        offset = HIDDEN_BIAS_OFFSET + unit
        store(grad_tail, offset, load(grad_tail, offset) + grad_hidden)
        for feature in range(len(features)):
            offset = feature * HIDDEN_UNITS + unit
            summed = fma(splat(features[feature]), grad_hidden, load(grad_dense, offset))
            store(grad_dense, offset, summed)
