"""Score each item by its interaction count. Any useful model must beat this baseline."""

import numpy as np

from ncf.core import settings
from ncf.data.histories import Shape
from ncf.data.sequences import Sequences
from ncf.protocol.capabilities import Capabilities
from ncf.protocol.model import Fit, Model, Weights

# Read only for built-in models, so a copy in models/ can omit it.
CAPABILITIES = Capabilities(supports_similar_items=False, complexity_rank=0)
COUNTS_KEY = "counts"  # the key of the stored weights, (items,)


class Settings(settings.Settings):
    """Popularity has no settings."""


class Popularity(Model):
    solves_for_users = True
    ignores_user = True  # so it also scores a user who has no target

    def fit(self, fit: Fit) -> None:
        self._counts = fit.rows.item_counts().astype(np.float32)
        if fit.rows.repeats:  # break ties in catalog order, as a served list does
            self._counts += np.linspace(0.9, 0, len(self._counts))

    def score_catalogue(self, users: np.ndarray) -> np.ndarray:
        return np.tile(self._counts, (len(users), 1))

    def score_events(self, users: np.ndarray, known: Sequences, repeats: bool) -> np.ndarray:
        return self.score_catalogue(users)

    def score_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self._counts[items]

    def weights(self) -> Weights:
        return {COUNTS_KEY: self._counts}

    def load(self, weights: Weights) -> None:
        self._counts = weights[COUNTS_KEY]


def create(settings: Settings, shape: Shape, seed: int) -> Model:
    return Popularity()
