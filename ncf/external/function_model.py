"""An external model that calls a user's scoring function."""

from collections.abc import Callable
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np

from ncf.core.errors import UserError
from ncf.external.model import ExternalModel
from ncf.external.split_tables import DatasetWithIds
from ncf.protocol.model import score_all_pairs

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

PAIRS_PER_CALL = 1 << 16


class FunctionModel(ExternalModel):
    """Scores pairs with `function(users, items)`, which one thread calls at a time.

    With `by_id`, the function receives arrays of the source's ids. Otherwise it receives int64
    tensors of the indices from `reindex`, as `training_loader` yields them.
    """

    def __init__(
        self, function: Callable[..., "ArrayLike"], dataset_with_ids: DatasetWithIds, by_id: bool
    ) -> None:
        self.warnings = []
        self.scores_cold_users = by_id
        if dataset_with_ids.dataset.has_cold_users and not by_id:
            self.warnings.append(
                "Users with no training rows get the popularity list, because training_loader "
                "yields none of their events. To score them yourself, pass by_id=True."
            )
        self._function = function
        self._by_id = by_id
        self._lock = Lock()
        if by_id:
            self._users = dataset_with_ids.user_ids.to_numpy()
            self._items = dataset_with_ids.item_ids.to_numpy()
        else:
            self._users = dataset_with_ids.dataset.id_map.users.astype(np.int64)
            self._items = dataset_with_ids.dataset.id_map.items.astype(np.int64)

    def score_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        scores = np.empty(len(users), np.float32)
        for start in range(0, len(users), PAIRS_PER_CALL):
            batch = slice(start, start + PAIRS_PER_CALL)
            scores[batch] = self._score_batch(self._users[users[batch]], self._items[items[batch]])
        return scores

    def score_catalogue(self, users: np.ndarray) -> np.ndarray:
        return score_all_pairs(self, users, len(self._items))

    def _score_batch(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the function's (pairs,) scores, or raise UserError if it gave another number."""
        call = self._function if self._by_id else self._call_with_tensors
        with self._lock:
            scores = np.asarray(call(users, items))
        if scores.size != len(users):
            raise UserError(
                f"The scoring function returned shape {scores.shape} for {len(users):,} pairs. "
                "Return one score for each pair of user and item."
            )
        return scores.ravel()

    def _call_with_tensors(self, users: np.ndarray, items: np.ndarray) -> "ArrayLike":
        """Call the function on its module's device, in evaluation mode and without gradients."""
        import torch  # imported lazily, because it is slow to load

        owner = getattr(self._function, "__self__", self._function)
        module = owner if isinstance(owner, torch.nn.Module) else torch.nn.Module()
        device = next(module.parameters(), torch.empty(0)).device
        training_modes = {submodule: submodule.training for submodule in module.modules()}
        module.eval()
        try:
            with torch.no_grad():
                scores = self._function(
                    torch.from_numpy(users).to(device), torch.from_numpy(items).to(device)
                )
        finally:
            for submodule, is_training in training_modes.items():
                submodule.training = is_training
        return scores.float().cpu() if isinstance(scores, torch.Tensor) else scores
