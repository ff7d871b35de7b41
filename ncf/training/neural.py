"""Wrap a torch module that scores (user, item) pairs as a `Model`."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor, nn

from ncf.data.histories import Shape
from ncf.protocol.model import Fit, Model, Queries, Ranker, TrainingHistory, Weights
from ncf.protocol.ranking_torch import TorchRanker
from ncf.training.device import move_module, use_device, use_seed
from ncf.training.loop import train_model
from ncf.training.pairs.losses import Loss
from ncf.training.pairs.network import Network
from ncf.training.pairs.sampler import PairSampler
from ncf.training.pairs.torch_trainer import TorchPairTrainer
from ncf.training.settings import TrainingSettings

CPU_PAIRS_PER_CALL = 1 << 14
GPU_PAIRS_PER_CALL = 1 << 20


class NeuralModel(Model):
    """`build` returns a module whose `forward(users, items)` gives one logit for each pair.

    `loss` replaces the function that `settings.loss` names. That setting still selects the sampler.
    """

    def __init__(
        self,
        build: Callable[[], nn.Module],
        settings: TrainingSettings,
        shape: Shape,
        seed: int,
        loss: Loss | None = None,
    ) -> None:
        with use_seed(seed):
            self.module = build().eval()
        self.refits = settings.refit
        self.device = "cpu"  # until a fit or a ranker moves it, so a stored model needs no GPU
        self._settings = settings
        self._shape = shape
        self._seed = seed
        self._loss = loss

    def fit(self, fit: Fit) -> TrainingHistory:
        settings = self._settings.resolve_defaults(fit.rows)
        sampler = PairSampler(fit.rows, settings.negatives, self._seed, settings.loss == "bpr")
        with use_seed(self._seed, settings.device):
            self._move_module(settings.device)
            self.ranking_device = None if settings.device == "cpu" else settings.device
            if fit.label:
                print(f"{fit.label}: training with torch on {settings.device}")
            trainer = TorchPairTrainer(self.module, settings, self._seed, self._loss)
            return train_model(self, trainer, sampler, settings, fit)

    def create_ranker(self, device: str) -> Ranker:
        self._move_module(device)
        return TorchRanker(self)

    def use_device(self) -> AbstractContextManager[None]:
        return use_device(self.device)

    def score_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        with self.use_device():
            return (
                self._run_module(self._upload_indices(users), self._upload_indices(items))
                .cpu()
                .numpy()
            )

    def score_catalogue(self, users: np.ndarray) -> np.ndarray:
        with self.use_device():
            return self.score_catalog_on_device(Queries(users)).cpu().numpy()

    def score_pairs_on_device(self, queries: Queries, rows: Tensor, items: Tensor) -> Tensor:
        return self._run_module(self._upload_indices(queries.users)[rows], items)

    @torch.no_grad()
    def score_catalog_on_device(self, queries: Queries) -> Tensor:
        """Return the logits of every item, (queries, items)."""
        users = self._upload_indices(queries.users)
        items = torch.arange(self._shape.items, device=self.device)
        if type(self.module) is Network:
            return self.module.score_catalog(users, self._get_pairs_per_call())
        scores = torch.empty(len(users), len(items), device=self.device)
        block_size = max(1, self._get_pairs_per_call() // len(items))
        for block, out in zip(users.split(block_size), scores.split(block_size), strict=True):
            pair_users = block.repeat_interleave(len(items))
            pair_items = items.repeat(len(block))
            out.view(-1).copy_(self._run_module(pair_users, pair_items))
        return scores

    def weights(self) -> Weights:
        return {key: tensor.cpu().numpy() for key, tensor in self.module.state_dict().items()}

    def load(self, weights: Weights) -> None:
        self.module.load_state_dict({key: torch.tensor(array) for key, array in weights.items()})

    def _move_module(self, device: str) -> None:
        move_module(self.module, device)
        self.device = device

    def _upload_indices(self, indices: np.ndarray) -> Tensor:
        return torch.tensor(indices, device=self.device).long()

    def _get_pairs_per_call(self) -> int:
        return CPU_PAIRS_PER_CALL if self.device == "cpu" else GPU_PAIRS_PER_CALL

    @torch.no_grad()
    def _run_module(self, users: Tensor, items: Tensor) -> Tensor:
        scores = torch.empty(len(users), device=self.device)
        for start in range(0, len(users), self._get_pairs_per_call()):
            block = slice(start, start + self._get_pairs_per_call())
            scores[block] = self.module(users[block], items[block])
        return scores
