"""Train a torch module that scores pairs, on a CPU or a GPU, with lazy Adam for its embeddings."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from ncf.kernels.rng import derive_seed
from ncf.training.adam import EPSILON, PAIR_BETAS, compute_adam_coefficients
from ncf.training.cuda_graph import StepRunner
from ncf.training.device import seed_generators
from ncf.training.lazy_adam import LazyAdam, SparseGradient
from ncf.training.pairs.losses import LOSSES, Loss
from ncf.training.pairs.sampler import Examples
from ncf.training.settings import TrainingSettings

DROPOUT_STREAM = 3
SparseGradients = dict[str, list[SparseGradient]]  # by the table's parameter name


class _AutogradContext(Protocol):
    indices: Tensor
    sink: list[SparseGradient]

    def mark_dirty(self, *tensors: Tensor) -> None: ...


class _RecordGradient(torch.autograd.Function):
    """An identity on looked-up rows whose backward pass appends their gradient to a list.

    No gradient is then as large as its table. It is marked in-place, so the rows are not copied.
    """

    @staticmethod
    def forward(
        context: _AutogradContext,
        rows: Tensor,
        table: Tensor,
        indices: Tensor,
        sink: list[SparseGradient],
    ) -> Tensor:
        context.indices = indices
        context.sink = sink
        context.mark_dirty(rows)
        return rows

    @staticmethod
    def backward(context: _AutogradContext, grad_rows: Tensor) -> tuple[None, ...]:
        context.sink.append(SparseGradient(context.indices, grad_rows))
        return None, None, None, None


class TorchPairTrainer:
    def __init__(
        self, module: nn.Module, settings: TrainingSettings, seed: int, loss: Loss | None = None
    ) -> None:
        self._module = module
        self._settings = settings
        self._seed = seed
        self._compute_loss = loss or LOSSES[settings.loss]
        self._device = torch.device(settings.device)
        trainable: dict[Tensor, str] = {
            parameter: name
            for name, parameter in module.named_parameters()
            if parameter.requires_grad and parameter.numel()
        }
        self._table_names = {
            layer: trainable[layer.weight]
            for layer in module.modules()
            if type(layer) is nn.Embedding and layer.weight in trainable
        }
        self._tables = {name: layer.weight for layer, name in self._table_names.items()}
        self._padding_rows = {
            name: layer.padding_idx
            for layer, name in self._table_names.items()
            if layer.padding_idx is not None
        }
        self._dense = {
            name: parameter for parameter, name in trainable.items() if name not in self._tables
        }
        self._optimizer = LazyAdam(self._dense, self._tables, PAIR_BETAS)
        self._loss_sum = torch.zeros((), dtype=torch.float64, device=self._device)
        self._runner = StepRunner(module, settings.device, settings.batch_size)
        self.chunk_size = 1 << (17 if settings.device == "cpu" else 24)

    def train(self, examples: Examples, first_step: int, learning_rates: np.ndarray) -> float:
        seed_generators(derive_seed(self._seed, DROPOUT_STREAM, first_step), self._settings.device)
        dense_coefficients = [
            compute_adam_coefficients(PAIR_BETAS, step, learning_rate)
            for step, learning_rate in enumerate(learning_rates.tolist(), first_step)
        ]
        # (steps, 2, 3): for the dense parameters as in Adam, and for the tables as in SparseAdam.
        coefficients = torch.tensor(
            [(dense, dense._replace(epsilon=EPSILON)) for dense in dense_coefficients],
            device=self._device,
        )
        users, items, labels = (torch.from_numpy(array).to(self._device) for array in examples)
        columns = [users.long(), items.long(), labels]
        batches = [column.split(self._settings.batch_size) for column in columns]
        self._module.train()
        self._loss_sum.zero_()
        for inputs in zip(*batches, coefficients, strict=True):
            self._runner.run(self._run_step, *inputs)
        self._module.eval()
        return self._loss_sum.item()

    def get_state(self) -> dict[str, np.ndarray]:
        return self._optimizer.get_state()

    def load_state(self, state: dict[str, np.ndarray]) -> None:
        self._optimizer.load_state(state)

    def _run_step(self, users: Tensor, items: Tensor, labels: Tensor, coefficients: Tensor) -> None:
        autocast: AbstractContextManager = nullcontext()
        if self._settings.precision == "bf16":
            autocast = torch.autocast(self._device.type, torch.bfloat16, cache_enabled=False)
        with self._record_lookups() as sparse_gradients, autocast:
            logits = self._module(users, items)
        loss = self._compute_loss(logits.float(), labels)
        loss.backward()
        with torch.no_grad():
            self._loss_sum += loss * len(labels)
            l2 = self._settings.l2 / len(labels)
            for name, table in self._tables.items():
                if table.grad is not None:  # the module also reads the table without a lookup
                    rows = torch.arange(len(table), device=self._device)
                    # Cancel the L2 penalty that the optimizer adds, because this is not a lookup.
                    gradient = table.grad.sub_(table, alpha=l2)
                    sparse_gradients[name].append(SparseGradient(rows, gradient))
            table_gradients = {
                name: lookups for name, lookups in sparse_gradients.items() if lookups
            }
            dense_gradients = [parameter.grad for parameter in self._dense.values()]
            dense_coefficients, table_coefficients = coefficients
            self._optimizer.update_tables(
                table_gradients, table_coefficients, l2, self._padding_rows
            )
            self._optimizer.update_dense(dense_gradients, dense_coefficients)
        for parameter in (*self._dense.values(), *self._tables.values()):
            parameter.grad = None

    @contextmanager
    def _record_lookups(self) -> Iterator[SparseGradients]:
        """Yield a dict that the backward pass fills."""
        gradients: SparseGradients = {name: [] for name in self._tables}
        hooks = [
            layer.register_forward_hook(partial(_record_lookup, gradients[name]))
            for layer, name in self._table_names.items()
        ]
        try:
            yield gradients
        finally:
            for hook in hooks:
                hook.remove()


def _record_lookup(
    sink: list[SparseGradient], layer: nn.Embedding, inputs: tuple[Tensor, ...], rows: Tensor
) -> Tensor:
    return _RecordGradient.apply(rows.detach(), layer.weight, inputs[0], sink)
