"""Train a `SequenceModule`: in micro-batches on CPU threads, or from a CUDA graph on a GPU."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ncf.core.threads import get_thread_count
from ncf.data.histories import Interactions
from ncf.data.sequences import Sequences
from ncf.training.adam import SEQUENCE_BETAS, compute_adam_coefficients
from ncf.training.cuda_graph import StepRunner
from ncf.training.device import seed_generators, use_one_thread
from ncf.training.lazy_adam import LazyAdam, SparseGradient
from ncf.training.sequences.batch import (
    EventRange,
    MicroBatch,
    build_batch,
    count_micro_batches,
    split_into_batches,
)
from ncf.training.sequences.event_types import EventTypes
from ncf.training.sequences.feature_matrix import FeatureMatrix
from ncf.training.sequences.inputs import (
    BatchInputs,
    BatchLayout,
    Capacity,
    build_inputs,
    grow_capacity,
)
from ncf.training.sequences.module import SequenceModule
from ncf.training.sequences.negatives import NegativeSampler
from ncf.training.sequences.steps import SegmentShape, Steps, measure_segments
from ncf.training.sequences.threads import map_strided
from ncf.training.sequences.weights import (
    BIAS_KEY,
    FEATURES_PREFIX,
    IDS_PREFIX,
    INPUTS_KEY,
    OUTPUTS_KEY,
    REPEAT_BIAS_KEY,
    compute_id_weight_decay,
    uses_base_score,
)
from ncf.training.settings import SequenceSettings

TABLE_KEYS = (INPUTS_KEY, OUTPUTS_KEY, BIAS_KEY, REPEAT_BIAS_KEY)
TABLE_PREFIXES = (IDS_PREFIX, FEATURES_PREFIX)
CAPACITY_KEY = "capacity"  # in a checkpoint, because dropout masks on a GPU follow the shapes
# The host prepares this much while the GPU trains on the previous upload.
BATCHES_PER_UPLOAD = 32
BYTES_PER_UPLOAD = 1 << 26


class Gradients(NamedTuple):
    loss: Tensor
    dense: Sequence[Tensor]
    sparse: list[tuple[str, SparseGradient]]  # with the table's key


class TorchSequenceTrainer:
    """The gradient and the update, which are the same on every device."""

    def __init__(
        self,
        module: SequenceModule,
        interactions: Interactions,
        negative_sampler: NegativeSampler,
        settings: SequenceSettings,
        seed: int,
        feature_matrix: FeatureMatrix | None = None,
    ) -> None:
        self._module = module
        self._negative_sampler = negative_sampler
        self._settings = settings
        self._seed = seed
        self._is_ordered = interactions.is_ordered
        self._feature_matrix = feature_matrix
        self._event_types = EventTypes.from_interactions(interactions)
        if module.repeat:
            module.repeat.learns_scale = uses_base_score(interactions)
        sequences = interactions.all_events.sequences
        self._has_baskets = sequences.has_baskets and not sequences.is_group_start.all()
        tables: dict[str, Tensor] = {}
        self._dense: dict[str, Tensor] = {}
        for name, parameter in module.named_parameters():
            if parameter.requires_grad:
                is_table = name in TABLE_KEYS or name.startswith(TABLE_PREFIXES)
                group = tables if is_table else self._dense
                group[name] = parameter
        self._optimizer = LazyAdam(self._dense, tables, SEQUENCE_BETAS, settings.weight_decay or 0)
        for name in tables:
            if name.removeprefix(IDS_PREFIX) in (INPUTS_KEY, OUTPUTS_KEY):
                self._optimizer.table_decays[name] = compute_id_weight_decay(interactions, settings)

    def get_state(self) -> dict[str, np.ndarray]:
        return self._optimizer.get_state()

    def load_state(self, state: dict[str, np.ndarray]) -> None:
        self._optimizer.load_state(state)

    def build_inputs(self, events: Sequences, micro_batch: MicroBatch) -> BatchInputs:
        batch = build_batch(
            events, micro_batch.start, micro_batch.stop, self._settings.history, self._event_types
        )
        negatives = self._negative_sampler.sample(batch, micro_batch.rng_key)
        has_repeats = self._module.repeat is not None
        return build_inputs(
            batch, negatives, self._settings.batch_size, has_repeats, self._feature_matrix
        )

    def compute_gradients(
        self, inputs: BatchInputs, segment_shape: SegmentShape, rng_key: int
    ) -> Gradients:
        lookups: list[tuple[str, Tensor, Tensor]] = []
        steps = Steps(
            position=inputs.positions,
            is_ordered=self._is_ordered,
            segment_shape=segment_shape,
            rng_key=rng_key,
            columns=inputs.columns,
            event_steps=inputs.event_steps if self._has_baskets else None,
            items=inputs.items,
            type_fractions=inputs.type_fractions if self._event_types else None,
        )
        with torch.enable_grad():
            loss = self._module(inputs, steps, partial(self._gather_leaves, lookups))
        leaves = [*self._dense.values(), *(rows for _, _, rows in lookups)]
        gradients = torch.autograd.grad(loss, leaves, materialize_grads=True)
        row_gradients = gradients[len(self._dense) :]
        sparse = [
            (key, SparseGradient(indices, gradient))
            for (key, indices, _), gradient in zip(lookups, row_gradients, strict=True)
        ]
        return Gradients(loss.detach(), gradients[: len(self._dense)], sparse)

    def _gather_leaves(
        self, lookups: list[tuple[str, Tensor, Tensor]], key: str, indices: Tensor
    ) -> Tensor:
        """Return the rows as autograd leaves, so that no gradient is as large as its table."""
        rows = self._module.gather_rows(key, indices).requires_grad_()
        lookups.append((key, indices, rows))
        return rows

    def _apply_gradients(self, results: Sequence[Gradients], coefficients: Tensor) -> None:
        sparse: dict[str, list[SparseGradient]] = {}
        for result in results:
            for key, gradient in result.sparse:
                sparse.setdefault(key, []).append(gradient)
        by_parameter = zip(*(result.dense for result in results), strict=True)
        dense = [sum(others, first) for first, *others in by_parameter]
        self._optimizer.update_tables(sparse, coefficients)
        self._optimizer.update_dense(dense, coefficients)

    def _compute_coefficients(self, first_step: int, rates: np.ndarray) -> Tensor:
        rows = [
            compute_adam_coefficients(SEQUENCE_BETAS, step, rate)
            for step, rate in enumerate(rates.tolist(), first_step)
        ]
        return torch.tensor(rows, device=self._settings.device)


class CpuSequenceTrainer(TorchSequenceTrainer):
    """Each micro-batch has one thread, so the thread count changes no byte."""

    chunk_size = 1 << 16
    uses_global_rng = False  # if the encoder does, its draws would follow the thread schedule

    def train(self, chunk: EventRange, first_step: int, rates: np.ndarray) -> float:
        count = count_micro_batches(self._settings.batch_size)
        thread_count = 1 if self.uses_global_rng else min(get_thread_count(), count)
        batches = split_into_batches(chunk, first_step, len(rates), count, self._seed)
        all_coefficients = self._compute_coefficients(first_step, rates)
        losses = []
        self._module.train()
        with ThreadPoolExecutor(max(1, thread_count - 1)) as pool:
            for micro_batches, coefficients in zip(batches, all_coefficients, strict=True):
                compute = partial(self._process_micro_batch, chunk.events, micro_batches)
                results = map_strided(pool, compute, len(micro_batches), thread_count)
                with use_one_thread():
                    self._apply_gradients(results, coefficients)
                losses += [result.loss.item() for result in results]
        self._module.eval()
        return math.fsum(losses) * self._settings.batch_size

    def _process_micro_batch(
        self, events: Sequences, micro_batches: list[MicroBatch], index: int
    ) -> Gradients:
        micro_batch = micro_batches[index]
        inputs = self.build_inputs(events, micro_batch)
        if self.uses_global_rng:
            seed_generators(micro_batch.rng_key, "cpu")
        with use_one_thread():
            tensors = inputs.map_arrays(torch.from_numpy)
            segment_shape = measure_segments(inputs.positions)
            return self.compute_gradients(tensors, segment_shape, micro_batch.rng_key)


class GpuSequenceTrainer(TorchSequenceTrainer):
    """Batches are padded to one shape and uploaded in groups. Only a chunk's loss comes back."""

    chunk_size = 1 << 20
    _layout: BatchLayout | None = None
    _capacity = Capacity()

    def train(self, chunk: EventRange, first_step: int, rates: np.ndarray) -> float:
        self._module.train()
        loss_sum = self.enqueue_steps(chunk, first_step, rates)
        self._module.eval()
        return loss_sum.item() * self._settings.batch_size

    def enqueue_steps(self, chunk: EventRange, first_step: int, rates: np.ndarray) -> Tensor:
        """Return the sum of the steps' losses, without waiting for the device."""
        device = self._settings.device
        batches = split_into_batches(chunk, first_step, len(rates), 1, self._seed)
        micro_batches = [micro_batch for (micro_batch,) in batches]
        seed_generators(micro_batches[0].rng_key, device)
        all_coefficients = iter(self._compute_coefficients(first_step, rates))
        if self._layout is None:
            self._loss_sum = torch.zeros((), dtype=torch.float64, device=device)
        self._loss_sum.zero_()
        for group in self._build_groups(chunk.events, micro_batches):
            layout = self._update_layout(group)
            rows = layout.pack(group, is_pinned=device.startswith("cuda"))
            for row in rows.to(device, non_blocking=True):
                self._runner.run(self._run_step, row, next(all_coefficients))
        return self._loss_sum

    def get_state(self) -> dict[str, np.ndarray]:
        return super().get_state() | {CAPACITY_KEY: np.array(self._capacity)}

    def load_state(self, state: dict[str, np.ndarray]) -> None:
        super().load_state(state)
        self._capacity = Capacity(*state[CAPACITY_KEY].tolist())

    def _build_groups(
        self, events: Sequences, micro_batches: list[MicroBatch]
    ) -> Iterator[list[BatchInputs]]:
        group: list[BatchInputs] = []
        max_bytes = 0
        for micro_batch in micro_batches:
            group.append(self.build_inputs(events, micro_batch))
            max_bytes = max(max_bytes, sum(array.nbytes for array in group[-1].list_arrays()))
            if len(group) == BATCHES_PER_UPLOAD or len(group) * max_bytes > BYTES_PER_UPLOAD:
                yield group
                group = []
        if group:
            yield group

    def _update_layout(self, group: list[BatchInputs]) -> BatchLayout:
        """Return a layout that holds `group`. A larger capacity needs a new CUDA graph."""
        settings = self._settings
        capacity = self._capacity._replace(events=settings.batch_size)
        self._capacity = grow_capacity(capacity, group, self._has_baskets, settings.history)
        if self._layout is None or self._layout.capacity != self._capacity:
            self._layout = BatchLayout(self._capacity, group[0], settings.shares_negatives)
            self._runner = StepRunner(self._module, settings.device, settings.batch_size)
        return self._layout

    def _run_step(self, row: Tensor, coefficients: Tensor) -> None:
        assert self._layout
        gradients = self.compute_gradients(self._layout.unpack(row), self._layout.segment_shape, 0)
        self._apply_gradients([gradients], coefficients)
        self._loss_sum += gradients.loss
