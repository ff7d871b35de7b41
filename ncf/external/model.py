"""The base class of external models, and their evaluation under the built-in models' protocol."""

from collections.abc import Mapping

import numpy as np

from ncf.artifacts import keys
from ncf.artifacts.run_result import RunResult
from ncf.data.dataset import Dataset
from ncf.data.split_files import TRAINING_SPLITS
from ncf.protocol.cold_users import support_cold_users
from ncf.protocol.model import Fit, Model, Weights
from ncf.protocol.result_tables import RankingCoverage, build_result_tables

EXTERNAL_SEED = 0  # an external model's results are stored like a single seed's


class ExternalModel(Model):
    """A model that is already fitted, and that the pipeline evaluates but never stores."""

    depths: Mapping[str, int] = {}  # by ranking: the largest K that it can be evaluated at
    scores_cold_users = True  # otherwise a user with no training rows gets popularity
    warnings: list[str]

    def is_ranked(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return a (pairs,) mask of the pairs that it ranks. The others get its lowest score."""
        return np.ones(len(users), bool)

    def fit(self, fit: Fit) -> None:
        raise TypeError("an external model is already fitted")

    def weights(self) -> Weights:
        raise TypeError("an external model has no weights to store")

    def load(self, weights: Weights) -> None:
        raise TypeError("an external model has no weights to load")


def evaluate_external_model(
    model: ExternalModel, name: str, split_name: str, dataset: Dataset, progress_label: str = ""
) -> RunResult:
    """Return the ranks of the held-out items of `split_name`, and each user's top items."""
    history = dataset.read_history(split_name)
    ranked_model: Model = model
    if dataset.has_cold_users and not model.scores_cold_users:
        training = dataset.read_interactions(*TRAINING_SPLITS[split_name])
        ranked_model = support_cold_users(model, training, history)
    ranks, top_items = build_result_tables(
        ranked_model,
        dataset.read_candidates(split_name),
        history,
        dataset.id_map,
        progress_label,
        RankingCoverage(model.depths, model.is_ranked),
    )
    metadata = {
        keys.MODEL: name,
        keys.SEED: EXTERNAL_SEED,
        keys.SETTINGS: {},
        keys.CURVE: [],
        keys.USER_COUNT: dataset.id_map.shape.users,
        keys.ITEM_COUNT: dataset.id_map.shape.items,
        keys.USES_ORDER: model.uses_order,
    }
    return RunResult(metadata, ranks, top_items)
