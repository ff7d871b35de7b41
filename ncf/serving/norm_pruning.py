"""Score only the items with the longest vectors, and bound the scores of all others.

One user's scores take as long as reading every item vector from memory. By the Cauchy-Schwarz
inequality, a short vector cannot score high, so a list that exceeds the bound is exact.
"""

from typing import NamedTuple

import numpy as np

from ncf.kernels.item_factors import ItemFactors
from ncf.protocol.fallback import PRIOR_KEY, PopularityFallback
from ncf.protocol.model import Model
from ncf.protocol.top_k import validate_scores

MIN_ITEM_COUNT = 8192  # a smaller catalog is scored about as fast in full
HEAD_FRACTION = 1 / 16
ROUNDING_MARGIN = 1e-3  # relative; far above the error of a float32 dot product


class HeadScores(NamedTuple):
    scores: np.ndarray  # (1, items): the model's scores, or -inf for an item that was not scored
    tail_bound: float  # no item that was not scored has a higher score


class NormPruner:
    """For score = user vector @ item vector + prior. `prior` is (items,), or None for 0."""

    def __init__(
        self, user_vectors: np.ndarray, item_vectors: np.ndarray, prior: np.ndarray | None
    ) -> None:
        self._user_vectors = user_vectors
        self._item_count = len(item_vectors)
        norms = np.sqrt(np.einsum("if,if->i", item_vectors, item_vectors, dtype=float))
        tail, head = np.split(np.argsort(norms), [int(len(norms) * (1 - HEAD_FRACTION))])
        self._head = np.sort(head)
        self._head_factors = ItemFactors(item_vectors[self._head])
        self._head_prior = None if prior is None else prior[self._head]
        self._max_tail_norm = float(norms[tail[-1]])
        self._max_tail_prior = 0.0 if prior is None else float(np.abs(prior[tail]).max())

    def score_head(self, user_row: int) -> HeadScores:
        user_vectors = self._user_vectors[user_row : user_row + 1]
        head_scores = self._head_factors.score_users(user_vectors)
        if self._head_prior is not None:
            head_scores += self._head_prior
        scores = np.full((1, self._item_count), -np.inf, np.float32)
        scores[0][self._head] = validate_scores(head_scores)[0]
        user_norm = float(np.square(user_vectors, dtype=float).sum()) ** 0.5
        bound = user_norm * self._max_tail_norm + self._max_tail_prior
        return HeadScores(scores, bound * (1 + ROUNDING_MARGIN))


def create_pruner(model: Model, item_count: int) -> NormPruner | None:
    """Return a pruner if the catalog is large, and the model's class defines `get_dot_product_factors`."""
    has_fallback = isinstance(model, PopularityFallback)
    inner_model = model.model if isinstance(model, PopularityFallback) else model
    # An inherited method does not count, because a subclass may score differently.
    get_factors = vars(type(inner_model)).get("get_dot_product_factors")
    if get_factors is None or item_count < MIN_ITEM_COUNT:
        return None
    user_vectors, item_vectors = get_factors(inner_model)
    prior = model.weights().get(PRIOR_KEY) if has_fallback else None
    return NormPruner(user_vectors, item_vectors, prior)
