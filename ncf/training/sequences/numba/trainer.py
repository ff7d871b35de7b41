"""Train decay_net on CPU threads.

The micro-batches and the order of sums are fixed, so the thread count changes no byte.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from ncf.core.csr import sort_unique
from ncf.core.threads import get_thread_count
from ncf.data.histories import Interactions
from ncf.data.sequences import Sequences
from ncf.kernels.simd import NARROW_LANES, round_up
from ncf.training.adam import SEQUENCE_BETAS, compute_adam_coefficients
from ncf.training.sequences.batch import (
    EventRange,
    MicroBatch,
    build_batch,
    count_micro_batches,
    split_into_batches,
)
from ncf.training.sequences.event_types import EventTypes
from ncf.training.sequences.feature_matrix import FeatureMatrix
from ncf.training.sequences.negatives import NegativeSampler
from ncf.training.sequences.numba.adamw import OptimizedTable, create_optimized_table, update_shard
from ncf.training.sequences.numba.composition import ComposedTable
from ncf.training.sequences.numba.encoder import encode, encode_backward
from ncf.training.sequences.numba.feature_tables import FeatureTableTrainer
from ncf.training.sequences.numba.parameters import Parameters, view_dense_parameters
from ncf.training.sequences.numba.repeat_term import (
    EXCLUDED_SCORE,
    pool_seen_pairs,
    score_seen_pairs,
    seen_pairs_backward,
)
from ncf.training.sequences.numba.softmax import (
    RowGradients,
    compute_logits,
    compute_softmax_loss,
    logits_backward,
)
from ncf.training.sequences.numba.workspace import allocate_workspace
from ncf.training.sequences.repeat_features import build_training_pairs, find_excluded_pairs
from ncf.training.sequences.repeat_layout import SCALE_OFFSET, TAIL_SIZE
from ncf.training.sequences.threads import map_strided
from ncf.training.sequences.weights import (
    FEATURES_PREFIX,
    INPUTS_KEY,
    OUTPUTS_KEY,
    compute_id_weight_decay,
    uses_base_score,
)
from ncf.training.settings import SequenceSettings

# The checkpoint key of each table's moments, in the order of `Tables`.
STATE_KEYS = ("outputs", "inputs", "bias", "repeat_bias", "matrices", "vectors")


class Tables(NamedTuple):
    """With item features, `outputs` and `inputs` are the id rows."""

    outputs: OptimizedTable
    inputs: OptimizedTable  # has no rows if the tables are tied
    bias: OptimizedTable
    repeat_bias: OptimizedTable
    matrices: OptimizedTable
    vectors: OptimizedTable


class NumbaSequenceTrainer:
    chunk_size = 1 << 16

    def __init__(
        self,
        parameters: Parameters,
        interactions: Interactions,
        negative_sampler: NegativeSampler,
        settings: SequenceSettings,
        seed: int,
        composed_tables: dict[str, ComposedTable],
        feature_matrix: FeatureMatrix | None,
    ) -> None:
        self._parameters = parameters
        self._negative_sampler = negative_sampler
        self._settings = settings
        self._seed = seed
        self._event_types = EventTypes.from_interactions(interactions)
        self._learns_scale = uses_base_score(interactions)
        self._has_repeats = len(parameters.repeat_bias) > 0
        self._micro_batch_count = count_micro_batches(settings.batch_size)
        self._thread_count = min(get_thread_count(), self._micro_batch_count)
        event_count = math.ceil(settings.batch_size / self._micro_batch_count) + 1
        column_count = round_up(negative_sampler.count, NARROW_LANES)
        seen_count = 0
        if self._has_repeats:
            column_count += NARROW_LANES
            max_user_events = int(np.diff(interactions.all_events.items_by_user.offsets).max())
            seen_count = min(len(parameters.bias), event_count + max_user_events)
        item_tables = {INPUTS_KEY: parameters.inputs, OUTPUTS_KEY: parameters.outputs}
        item_tables |= {key: table.ids for key, table in composed_tables.items()}
        self._item_decay = compute_id_weight_decay(interactions, settings)
        self.tables = self._create_tables(item_tables, event_count, column_count, seen_count)
        input_table = self.tables.outputs if settings.tied else self.tables.inputs
        id_tables = {INPUTS_KEY: input_table, OUTPUTS_KEY: self.tables.outputs}
        self._feature_trainers = {
            key: FeatureTableTrainer(
                table, feature_matrix, id_tables[key], settings.weight_decay or 0
            )
            for key, table in composed_tables.items()
            if feature_matrix
        }
        self._tables_by_key = dict(zip(STATE_KEYS, self.tables, strict=True))
        for key, trainer in self._feature_trainers.items():
            self._tables_by_key[FEATURES_PREFIX + key] = trainer.features
        width, hidden = parameters.dense.output_weight.shape
        self._dense_gradients = [
            view_dense_parameters(
                matrices, vectors, width, hidden, len(parameters.dense.type_scales)
            )
            for matrices, vectors in zip(
                self.tables.matrices.entry_gradients,
                self.tables.vectors.entry_gradients,
                strict=True,
            )
        ]
        self._workspaces = [
            allocate_workspace(parameters, event_count, column_count)
            for _ in range(self._thread_count)
        ]
        self._all_steps = np.arange(event_count)

    def train(self, chunk: EventRange, first_step: int, rates: np.ndarray) -> float:
        batches = split_into_batches(
            chunk, first_step, len(rates), self._micro_batch_count, self._seed
        )
        shard_count = 1 << (self._thread_count.bit_length() - 1)
        tables = tuple(self._tables_by_key.values())
        losses: list[float] = []
        with ThreadPoolExecutor(max(1, self._thread_count - 1)) as pool:
            for index, micro_batches in enumerate(batches):
                rate = rates[index].item()
                count = len(micro_batches)
                compute = partial(self._compute_gradients, chunk.events, micro_batches)
                losses += map_strided(pool, compute, count, self._thread_count)
                coefficients = compute_adam_coefficients(SEQUENCE_BETAS, first_step + index, rate)
                update = partial(update_shard, tables, count, coefficients, shard_count)
                map_strided(pool, update, shard_count, shard_count)
        return math.fsum(losses)

    def get_state(self) -> dict[str, np.ndarray]:
        return {key: table.moments for key, table in self._tables_by_key.items()}

    def load_state(self, state: dict[str, np.ndarray]) -> None:
        for name, moments in self.get_state().items():
            moments[:] = state[name]

    def _compute_gradients(
        self, events: Sequences, micro_batches: list[MicroBatch], index: int
    ) -> float:
        """Write micro-batch `index`'s gradients to the tables' entries, and return its loss."""
        parameters = self._parameters
        settings = self._settings
        tables = self.tables
        start, stop, rng_key = micro_batches[index]
        workspace = self._workspaces[index % self._thread_count]
        activations, logits, grad_states, gradient_scratch, scratch = workspace
        states = activations.states
        grad_dense = self._dense_gradients[index]
        grad_rows = RowGradients(
            tables.outputs.entry_rows[index],
            tables.outputs.entry_gradients[index],
            tables.bias.entry_gradients[index].reshape(-1),
        )

        batch = build_batch(events, start, stop, settings.history, self._event_types)
        negatives = self._negative_sampler.sample(batch, rng_key)
        if self._feature_trainers:
            known_items = batch.context.items if self._has_repeats else batch.items
            used_items = sort_unique(np.append(known_items, negatives.items))
            for trainer in self._feature_trainers.values():
                trainer.compose_rows(used_items)
        arrays = batch.arrays
        all_steps = self._all_steps[: len(batch.positions)]
        encode(parameters, arrays, all_steps, settings.dropout, rng_key, activations, scratch)
        compute_logits(logits, parameters, arrays, negatives, states, scratch)
        seen_count = 0
        if self._has_repeats:
            pairs, event_pairs = build_training_pairs(batch)
            scores = score_seen_pairs(parameters, states, pairs)
            scores.final[find_excluded_pairs(batch, pairs, event_pairs)] = EXCLUDED_SCORE
            pool_seen_pairs(logits, scores, pairs, event_pairs)
        loss = compute_softmax_loss(logits, arrays, settings.batch_size)

        if self._has_repeats:
            seen_count = len(pairs.unique_items)
            tables.repeat_bias.entry_counts[index] = seen_count
            tables.repeat_bias.entry_rows[index, :seen_count] = pairs.unique_items
            seen_pairs_backward(
                grad_states[1],
                grad_rows,
                tables.repeat_bias.entry_gradients[index].reshape(-1),
                grad_dense.repeat,
                logits,
                scores,
                parameters,
                states,
                pairs,
                event_pairs,
            )
            if not self._learns_scale:
                grad_dense.repeat[SCALE_OFFSET - TAIL_SIZE] = 0
        entry_count = logits_backward(
            grad_states, grad_rows, seen_count, logits, parameters, arrays, states, scratch
        )
        tables.bias.entry_counts[index] = entry_count
        tables.outputs.entry_counts[index] = entry_count
        input_table = tables.outputs if settings.tied else tables.inputs
        first_entry = entry_count if settings.tied else 0
        input_entries = slice(first_entry, first_entry + len(batch.items))
        input_table.entry_counts[index] = input_entries.stop
        input_table.entry_rows[index, input_entries] = batch.items
        encode_backward(
            input_table.entry_gradients[index, input_entries],
            grad_dense,
            grad_states[0],
            parameters,
            arrays,
            activations,
            gradient_scratch,
            scratch,
        )
        for trainer in self._feature_trainers.values():
            trainer.write_gradients(index)
        return loss * settings.batch_size

    def _create_tables(
        self,
        item_tables: dict[str, np.ndarray],
        event_count: int,
        column_count: int,
        seen_count: int,
    ) -> Tables:
        parameters = self._parameters
        weight_decay = self._settings.weight_decay or 0
        output_rows = self._allocate_entry_rows(column_count + seen_count + 2 * event_count)
        inputs = item_tables[INPUTS_KEY]
        outputs = inputs if self._settings.tied else item_tables[OUTPUTS_KEY]
        untied_inputs = inputs[:0] if self._settings.tied else inputs
        return Tables(
            outputs=self._create_table(outputs, output_rows, self._item_decay),
            inputs=self._create_table(
                untied_inputs, self._allocate_entry_rows(event_count), self._item_decay
            ),
            bias=self._create_table(parameters.bias, output_rows, 0),
            repeat_bias=self._create_table(
                parameters.repeat_bias, self._allocate_entry_rows(seen_count), 0
            ),
            matrices=self._create_dense_table(parameters.dense.matrices, weight_decay),
            vectors=self._create_dense_table(parameters.dense.vectors, 0),
        )

    def _allocate_entry_rows(self, capacity: int) -> np.ndarray:
        return np.zeros((self._micro_batch_count, capacity), np.int32)

    def _create_table(
        self, weights: np.ndarray, entry_rows: np.ndarray, weight_decay: float
    ) -> OptimizedTable:
        entry_counts = np.zeros(self._micro_batch_count, np.int64)
        return create_optimized_table(weights, entry_counts, entry_rows, weight_decay)

    def _create_dense_table(self, weights: np.ndarray, weight_decay: float) -> OptimizedTable:
        """Every micro-batch has an entry for every row."""
        table = self._create_table(weights, self._allocate_entry_rows(len(weights)), weight_decay)
        table.entry_rows[:] = np.arange(len(weights))
        table.entry_counts[:] = len(weights)
        return table
