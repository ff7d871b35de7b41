"""AdamW for torch that updates only the table rows that a batch used.

On a GPU no shape depends on the data, so a CUDA graph can replay a step. That rules out
`torch.optim.SparseAdam`, whose results this gives. Gradients are summed in a fixed order.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

# On a GPU, one masked pass over a whole table is faster than gathering and scattering its used
# rows, up to this many rows for each lookup.
GPU_ROWS_PER_LOOKUP = 16
DENSE_MOMENTS_KEY = ""  # in a checkpoint; a table's moments have the table's name


class SparseGradient(NamedTuple):
    indices: Tensor  # any shape; a row may occur several times
    values: Tensor  # the shape of `indices`, then that of a row


class _RowGroups(NamedTuple):
    """The lookups of a step, grouped by row."""

    rows: Tensor | None  # (groups,), or None if there is one group for each row of the table
    order: Tensor  # (lookups,): sorts the lookups by row
    indptr: Tensor  # (groups + 1,); a group may be empty
    counts: Tensor  # (groups, 1): the lookups of the group's row
    first_groups: Tensor | None  # (groups,): the one non-empty group with the same row


class LazyAdam:
    """Matrices and tables take `weight_decay`, and vectors do not."""

    def __init__(
        self,
        dense: Mapping[str, Tensor],
        tables: Mapping[str, Tensor],
        betas: tuple[float, float],
        weight_decay: float = 0,
    ) -> None:
        # Not detached, because a module may give a parameter new memory by setting its `data`.
        self._dense = list(dense.values())
        self._tables = dict(tables)
        self.has_fixed_shapes = not all(table.is_cpu for table in tables.values())
        self._betas = betas
        self.table_decays = {
            name: weight_decay if table.ndim > 1 else 0 for name, table in tables.items()
        }
        self._weight_decay = weight_decay
        self._moments = {
            name: table.new_zeros(2, len(table), table[0].numel()) for name, table in tables.items()
        }
        if self._dense:
            # One flat vector, so that a step launches few kernels however many layers there are.
            decays = [
                torch.full_like(parameter, weight_decay if parameter.ndim > 1 else 0)
                for parameter in self._dense
            ]
            self._dense_decays = _concatenate_flat(decays)
            self._moments[DENSE_MOMENTS_KEY] = self._dense_decays.new_zeros(
                2, len(self._dense_decays)
            )

    def get_state(self) -> dict[str, np.ndarray]:
        return {name: moments.cpu().numpy() for name, moments in self._moments.items()}

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        for name, moments in self._moments.items():
            moments.copy_(torch.from_numpy(state[name]))

    @torch.no_grad()
    def update_dense(self, gradients: Sequence[Tensor | None], coefficients: Tensor) -> None:
        """Take one step on the dense parameters. A gradient of None counts as zero.

        `coefficients`, (3,), holds the fields of `AdamCoefficients`.
        """
        if not self._dense:
            return
        step_size, epsilon, learning_rate = coefficients
        gradient = _concatenate_flat(
            [
                torch.zeros_like(parameter) if gradient is None else gradient
                for parameter, gradient in zip(self._dense, gradients, strict=True)
            ]
        )
        weights = _concatenate_flat(self._dense)
        if self._weight_decay:
            weights.addcmul_(weights, self._dense_decays * learning_rate, value=-1)
        self._apply_adam(weights, self._moments[DENSE_MOMENTS_KEY], gradient, step_size, epsilon)
        flat_values = weights.split([parameter.numel() for parameter in self._dense])
        updated_values = [
            values.view_as(parameter)
            for values, parameter in zip(flat_values, self._dense, strict=True)
        ]
        torch._foreach_copy_(self._dense, updated_values)

    @torch.no_grad()
    def update_tables(
        self,
        gradients: Mapping[str, Sequence[SparseGradient]],
        coefficients: Tensor,
        l2: float = 0,
        padding_rows: Mapping[str, int] | None = None,
    ) -> None:
        """Take one step on the rows that have gradients, except for `padding_rows`.

        Each lookup of a row adds `l2` times that row to its gradient.
        """
        groups_by_indices: dict[tuple[int, ...], _RowGroups] = {}  # tables often share indices
        for name, lookups in gradients.items():
            table = self._tables[name]
            key = (len(table), *(id(lookup.indices) for lookup in lookups))
            if key not in groups_by_indices:
                indices = _concatenate_flat([lookup.indices for lookup in lookups])
                if self.has_fixed_shapes:
                    groups_by_indices[key] = _group_in_fixed_shapes(indices, len(table))
                else:
                    groups_by_indices[key] = _group_by_used_row(indices)
            groups = groups_by_indices[key]
            values = _concatenate_flat([lookup.values for lookup in lookups])
            values = values.view(len(groups.order), -1)  # (lookups, row width)
            gradient_sums = functional.embedding_bag(
                groups.order, values, groups.indptr, mode="sum", include_last_offset=True
            )
            padding_row = (padding_rows or {}).get(name)
            self._update_rows(name, groups, gradient_sums, coefficients, l2, padding_row)

    def _update_rows(
        self,
        name: str,
        groups: _RowGroups,
        gradient_sums: Tensor,
        coefficients: Tensor,
        l2: float,
        padding_row: int | None,
    ) -> None:
        step_size, epsilon, learning_rate = coefficients
        table = self._tables[name].view(len(self._tables[name]), -1)
        weights = table
        moments = self._moments[name]
        mask: Tensor | float = 1.0  # or (groups, 1), with 0 for a row that must not move
        if groups.rows is None:
            mask = groups.counts.clamp(max=1)
        else:
            weights = weights.index_select(0, groups.rows)
            moments = moments.index_select(1, groups.rows)
        if groups.first_groups is not None:
            gradient_sums = gradient_sums.index_select(0, groups.first_groups)
        if padding_row is not None:
            rows = groups.rows
            if rows is None:
                rows = torch.arange(len(table), device=table.device)
            mask = mask * (rows != padding_row)[:, None]
        if l2:
            gradient_sums.addcmul_(weights, groups.counts, value=l2)
        if self.table_decays[name]:
            weights.addcmul_(weights, mask * learning_rate, value=-self.table_decays[name])
        self._apply_adam(weights, moments, gradient_sums, mask * step_size, epsilon, mask)
        if groups.rows is not None:
            with _allow_write_races():  # a row that occurs twice gets the same values twice
                table.index_copy_(0, groups.rows, weights)
                self._moments[name].index_copy_(1, groups.rows, moments)

    def _apply_adam(
        self,
        weights: Tensor,
        moments: Tensor,
        gradient: Tensor,
        step_size: Tensor,
        epsilon: Tensor,
        mask: Tensor | float = 1.0,
    ) -> None:
        mean, square = moments
        mean.lerp_(gradient, mask * (1 - self._betas[0]))
        square.lerp_(gradient * gradient, mask * (1 - self._betas[1]))
        weights.addcdiv_(mean * step_size, square.sqrt().add_(epsilon), value=-1)


def _concatenate_flat(tensors: Sequence[Tensor]) -> Tensor:
    """Return a 1-D tensor. For a single contiguous tensor, it is a view."""
    flat_tensors = [tensor.reshape(-1) for tensor in tensors]
    return flat_tensors[0] if len(flat_tensors) == 1 else torch.cat(flat_tensors)


def _group_by_used_row(indices: Tensor) -> _RowGroups:
    """Return one group for each distinct row. That is the least work, but its shape varies."""
    sorted_rows, order = indices.int().sort(stable=True)
    rows, counts = sorted_rows.unique_consecutive(return_counts=True)
    indptr = functional.pad(counts.cumsum(0), (1, 0))
    return _RowGroups(rows.long(), order, indptr, counts[:, None].float(), None)


def _group_in_fixed_shapes(indices: Tensor, row_count: int) -> _RowGroups:
    sorted_rows, order = indices.int().sort(stable=True)
    if row_count <= len(indices) * GPU_ROWS_PER_LOOKUP:
        all_rows = torch.arange(row_count + 1, dtype=torch.int32, device=indices.device)
        indptr = torch.searchsorted(sorted_rows, all_rows)
        return _RowGroups(None, order, indptr, indptr.diff()[:, None].float(), None)
    # One group for each sorted lookup. The first of a row holds all of that row's lookups.
    starts = torch.searchsorted(sorted_rows, sorted_rows)
    stops = torch.searchsorted(sorted_rows, sorted_rows, right=True)
    is_first = starts == torch.arange(len(indices), device=indices.device)
    indptr = torch.cat([starts.where(is_first, stops), stops[-1:]])
    return _RowGroups(sorted_rows.long(), order, indptr, (stops - starts)[:, None].float(), starts)


@contextmanager
def _allow_write_races() -> Iterator[None]:
    """Suspend deterministic mode, in which a scatter first sorts its indices."""
    mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("default")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)
