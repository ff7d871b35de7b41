"""Matrix factorization by alternating least squares (Hu et al. 2008), fitted by `implicit`."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from pydantic import Field
from threadpoolctl import threadpool_limits

from ncf.core.errors import UserError
from ncf.core.memory import require_memory
from ncf.core.progress import create_progress_bar
from ncf.core.settings import FallbackWeight, Seed
from ncf.core.threads import get_thread_count
from ncf.data.histories import Shape
from ncf.data.sequences import Sequences
from ncf.kernels.item_factors import ItemFactors
from ncf.models._openmp import ImplicitSettings, load_openmp
from ncf.protocol.capabilities import Capabilities
from ncf.protocol.model import Fit, Model, Ranker, Weights

CAPABILITIES = Capabilities(complexity_rank=4, suggestion_rank=2)

# The keys of the stored weights.
USER_FACTORS_KEY = "users"  # (users, factors)
ITEM_FACTORS_KEY = "items"  # (items, factors)

BYTES_PER_WEIGHT = 16  # at the peak of a fit


class Settings(ImplicitSettings):
    space = {
        "factors": [32, 64, 128, 192],
        "l2": {"low": 1, "high": 300, "log": True},
        "alpha": {"low": 1, "high": 50, "log": True},
    }
    factors: int = Field(64, ge=1, le=65536)
    l2: float = Field(30, gt=0)
    alpha: float = Field(5, gt=0)  # the confidence of a seen item; an unseen item has 1
    iterations: int = Field(15, ge=1)
    seed: Seed = 0
    fallback: FallbackWeight = None


@dataclass
class Als(Model):
    factors: int
    l2: float
    alpha: float
    iterations: int
    seed: int

    solves_for_users = True

    def fit(self, fit: Fit) -> None:
        load_openmp()
        # Imported here, because serving needs neither `implicit` nor SciPy.
        from implicit.cpu.als import AlternatingLeastSquares
        from implicit.recommender_base import ModelFitError

        from ncf.models._item_item import build_user_item_matrix

        shape = fit.rows.shape
        counts = build_user_item_matrix(fit.rows.items_by_user, shape.items)
        require_memory(BYTES_PER_WEIGHT * sum(shape) * self.factors, "ALS", "Lower als.factors.")
        bar = create_progress_bar(fit.label, self.iterations, "iterations", bool(fit.label))
        with bar, threadpool_limits(1, "blas"):  # more BLAS threads would change the rounding
            solver = AlternatingLeastSquares(
                factors=self.factors,
                regularization=self.l2,
                alpha=self.alpha,
                iterations=self.iterations,
                num_threads=get_thread_count(),
                random_state=self.seed,
            )
            try:
                solver.fit(counts, show_progress=False, callback=lambda *_: bar.update())
            except ModelFitError:
                raise UserError(
                    f"ALS diverged with als.l2 {self.l2:g} and als.alpha {self.alpha:g}. "
                    "Raise als.l2, or lower als.alpha."
                ) from None
        self.load({USER_FACTORS_KEY: solver.user_factors, ITEM_FACTORS_KEY: solver.item_factors})

    def score_catalogue(self, users: np.ndarray) -> np.ndarray:
        return self._catalog_scorer.score_users(self._user_factors[users])

    def score_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        user_vectors = self._user_factors.take(users, 0)  # (pairs, factors)
        item_vectors = self._item_factors.take(items, 0)
        return np.einsum("nf,nf->n", user_vectors, item_vectors)

    def score_events(self, users: np.ndarray, known: Sequences, repeats: bool) -> np.ndarray:
        """Solve each user's vector by one half-step of ALS, and return the catalog's scores."""
        user_vectors = np.empty((len(users), self.factors), np.float32)
        for row_index, (start, stop) in enumerate(pairwise(known.offsets)):
            seen_items, counts = np.unique(known.items[start:stop], return_counts=True)
            seen_vectors = self._item_factors[seen_items].astype(float)  # (seen, factors)
            confidence = self.alpha * counts
            gram = self._regularized_gram + (seen_vectors.T * (confidence - 1)) @ seen_vectors
            user_vectors[row_index] = np.linalg.solve(gram, confidence @ seen_vectors)
        return self._catalog_scorer.score_users(user_vectors)

    @cached_property
    def _regularized_gram(self) -> np.ndarray:
        """The part of the normal equations that all users share, (factors, factors)."""
        item_factors = self._item_factors.astype(float)
        return item_factors.T @ item_factors + self.l2 * np.eye(self.factors)

    def create_ranker(self, device: str) -> Ranker:
        # Imported here, because torch is slow to load.
        from ncf.protocol.ranking_torch import TorchRanker
        from ncf.training.factor_scorer import FactorScorer

        return TorchRanker(FactorScorer(self._user_factors, self._item_factors, device))

    def get_dot_product_factors(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the user and item vectors whose product is `score_catalogue`, for pruning."""
        return self._user_factors, self._item_factors

    def item_vectors(self) -> np.ndarray:
        return self._item_factors

    def weights(self) -> Weights:
        return {USER_FACTORS_KEY: self._user_factors, ITEM_FACTORS_KEY: self._item_factors}

    def load(self, weights: Weights) -> None:
        self._user_factors = weights[USER_FACTORS_KEY]
        self._item_factors = weights[ITEM_FACTORS_KEY]
        self._catalog_scorer = ItemFactors(self._item_factors)


def create(settings: Settings, shape: Shape, seed: int) -> Model:
    return Als(
        settings.factors, settings.l2, settings.alpha, settings.iterations, settings.seed + seed
    )
