import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from ncf.models._conditional_logit import Choices, Prior, compute_signal_variances, fit_coefficients

CANDIDATE_COUNT = 12
TRUE_COEFFICIENTS = np.array([[1.5, -0.7, 0.0], [0.5, 0.0, -0.4]])


def draw_choices(user_count, seed):
    rng = np.random.default_rng(seed)
    signals = rng.normal(size=(user_count, CANDIDATE_COUNT, 3)).astype(np.float32)
    contexts = np.column_stack([np.ones(user_count), rng.uniform(-1, 1, user_count)])
    probabilities = softmax(np.einsum("ucs,us->uc", signals, contexts @ TRUE_COEFFICIENTS), axis=1)
    labels = rng.multinomial(1, probabilities).astype(float)
    indptr = np.arange(user_count + 1) * CANDIDATE_COUNT
    return Choices(indptr, signals.reshape(-1, 3), labels.ravel(), contexts)


@pytest.mark.parametrize("seed", range(3))
def test_fit_matches_scipy_on_a_subset_of_users(seed):
    choices = draw_choices(60, seed)
    users = np.arange(0, 60, 2)
    prior = Prior(np.full((2, 3), 0.5), np.array([[1.0, 2, 3], [4, 5, 6]]))
    signals = choices.signals.reshape(60, CANDIDATE_COUNT, 3)[users]
    labels = choices.labels.reshape(60, CANDIDATE_COUNT)[users]

    def compute_loss(values):
        coefficients = values.reshape(2, 3)
        scores = np.einsum("ucs,us->uc", signals, choices.contexts[users] @ coefficients)
        penalty = (prior.precision * (coefficients - prior.mean) ** 2).sum() / 2
        return penalty - (labels * log_softmax(scores, axis=1)).sum()

    expected = minimize(compute_loss, np.zeros(6), tol=1e-9).x
    actual = fit_coefficients(choices, users, prior, np.full((2, 3), 20.0))
    assert actual.ravel() == pytest.approx(expected, abs=1e-5)


def test_fit_recovers_true_coefficients():
    prior = Prior(np.zeros((2, 3)), np.ones((2, 3)))
    actual = fit_coefficients(draw_choices(5000, 0), np.arange(5000), prior, prior.mean)
    assert actual == pytest.approx(TRUE_COEFFICIENTS, abs=0.1)


def test_variances_are_those_within_a_user():
    choices = draw_choices(20, 0)
    expected = choices.signals.reshape(20, CANDIDATE_COUNT, 3).var(axis=1).mean(axis=0)
    assert compute_signal_variances(choices) == pytest.approx(expected, rel=1e-5)
