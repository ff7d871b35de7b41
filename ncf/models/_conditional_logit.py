"""Fit a conditional logit: a softmax over each user's candidates, with linear scores.

A user's weights are linear in their context: `contexts[user] @ coefficients`, (signals,).
"""

from typing import NamedTuple

import numpy as np

from ncf.kernels.elementary import LOG_2, compute_exp2, compute_log
from ncf.kernels.jit import inlined, kernel

MAX_ITERATIONS = 50
MAX_STEP_HALVINGS = 30
TOLERANCE = 1e-6  # on the decrease of the loss that a Newton step predicts


class Choices(NamedTuple):
    """User u chose among the candidates indptr[u]:indptr[u + 1]."""

    indptr: np.ndarray  # (users + 1,)
    signals: np.ndarray  # (candidates, signals), float32
    labels: np.ndarray  # (candidates,): the weight of a chosen candidate, and else 0
    contexts: np.ndarray  # (users, context terms)


class Prior(NamedTuple):
    """An L2 penalty around `mean`. Both arrays have the shape (context terms, signals)."""

    mean: np.ndarray
    precision: np.ndarray


class _UserTerms(NamedTuple):
    """Each user's loss, and its derivatives with respect to that user's weights."""

    losses: np.ndarray  # (users,)
    gradients: np.ndarray  # (users, signals)
    hessians: np.ndarray  # (users, signals, signals)


class _Objective(NamedTuple):
    loss: float
    gradient: np.ndarray  # (coefficients,)
    hessian: np.ndarray  # (coefficients, coefficients)


def fit_coefficients(
    choices: Choices, users: np.ndarray, prior: Prior, initial: np.ndarray
) -> np.ndarray:
    """Return the coefficients that minimize the penalized loss of `users`, by Newton's method.

    The result has the shape (context terms, signals). Its last digits depend on the CPU.
    """
    coefficients = initial
    objective = _compute_objective(choices, users, prior, coefficients)
    for _ in range(MAX_ITERATIONS):
        step = np.linalg.solve(objective.hessian, objective.gradient)
        if step @ objective.gradient < TOLERANCE:
            return coefficients - step.reshape(coefficients.shape)
        for halving_count in range(MAX_STEP_HALVINGS):
            proposal = coefficients - step.reshape(coefficients.shape) / 2**halving_count
            proposed_objective = _compute_objective(choices, users, prior, proposal)
            if proposed_objective.loss < objective.loss:
                break
        coefficients = proposal
        objective = proposed_objective
    return coefficients


def compute_signal_variances(choices: Choices) -> np.ndarray:
    """Return the variance of each signal among one user's candidates, averaged over the users."""
    users = np.arange(len(choices.contexts))
    zero_weights = np.zeros((len(users), choices.signals.shape[1]))
    hessians = _compute_user_terms(choices, users, zero_weights).hessians
    return hessians.sum(axis=0).diagonal() / max(1, choices.labels.sum())


def _compute_objective(
    choices: Choices, users: np.ndarray, prior: Prior, coefficients: np.ndarray
) -> _Objective:
    contexts = choices.contexts[users]
    terms = _compute_user_terms(choices, users, contexts @ coefficients)
    deviation = coefficients - prior.mean
    gradient = contexts.T @ terms.gradients + prior.precision * deviation
    context_products = contexts[:, :, None] * contexts[:, None, :]
    hessian = np.tensordot(context_products, terms.hessians, (0, 0)).transpose(0, 2, 1, 3)
    return _Objective(
        loss=terms.losses.sum() + (prior.precision * deviation**2).sum() / 2,
        gradient=gradient.ravel(),
        hessian=hessian.reshape(gradient.size, gradient.size) + np.diag(prior.precision.ravel()),
    )


def _compute_user_terms(choices: Choices, users: np.ndarray, weights: np.ndarray) -> _UserTerms:
    """Return the terms of `users`, whose weights have the shape (users, signals)."""
    signal_count = weights.shape[1]
    terms = _UserTerms(
        np.zeros(len(users)),
        np.zeros((len(users), signal_count)),
        np.zeros((len(users), signal_count, signal_count)),
    )
    probabilities = np.empty(np.diff(choices.indptr).max(initial=0))
    _fill_user_terms(terms, choices, users, weights, probabilities, np.empty(signal_count))
    return terms


@kernel
def _fill_user_terms(
    out: _UserTerms,
    choices: Choices,
    users: np.ndarray,
    weights: np.ndarray,
    probabilities: np.ndarray,
    means: np.ndarray,
) -> None:
    """Fill `out`, which starts as zeros. `probabilities` and `means` are scratch space."""
    signal_count = len(means)
    for row, user in enumerate(users):
        signals = choices.signals[choices.indptr[user] : choices.indptr[user + 1]]
        labels = choices.labels[choices.indptr[user] : choices.indptr[user + 1]]
        out.losses[row] = _compute_softmax(signals, labels, weights[row], probabilities)
        label_sum = 0.0
        for signal in range(signal_count):
            means[signal] = 0.0
        for candidate in range(len(labels)):
            label_sum += labels[candidate]
            for signal in range(signal_count):
                means[signal] += probabilities[candidate] * signals[candidate, signal]
        for candidate in range(len(labels)):
            for signal in range(signal_count):
                deviation = signals[candidate, signal] - means[signal]
                out.gradients[row, signal] -= labels[candidate] * deviation
                deviation *= label_sum * probabilities[candidate]
                for other in range(signal_count):
                    other_deviation = signals[candidate, other] - means[other]
                    out.hessians[row, signal, other] += deviation * other_deviation


@inlined
def _compute_softmax(
    signals: np.ndarray, labels: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> float:
    """Write one user's probabilities to `out`, and return the cross-entropy with `labels`."""
    max_score = -np.inf
    for candidate in range(len(labels)):
        score = 0.0
        for signal in range(len(weights)):
            score += weights[signal] * signals[candidate, signal]
        out[candidate] = score
        max_score = max(max_score, score)
    loss = 0.0
    label_sum = 0.0
    total = 0.0
    for candidate in range(len(labels)):
        loss += labels[candidate] * (max_score - out[candidate])
        label_sum += labels[candidate]
        out[candidate] = compute_exp2((out[candidate] - max_score) / LOG_2)
        total += out[candidate]
    for candidate in range(len(labels)):
        out[candidate] /= total
    return loss + label_sum * compute_log(total)
