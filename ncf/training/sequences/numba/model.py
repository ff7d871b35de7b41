"""decay_net as a model of the protocol. It scores without torch, however it was trained."""

from collections.abc import Callable

import numpy as np

from ncf.data.histories import Interactions, Shape
from ncf.data.sequences import Sequences
from ncf.kernels.item_factors import ItemFactors
from ncf.kernels.jit import kernel
from ncf.kernels.vector_ops import dot
from ncf.protocol.model import Fit, Model, Queries, Ranker, TrainingHistory, Weights, look_up_scores
from ncf.training.sequences.base import BaseSequenceModel
from ncf.training.sequences.batch import iter_query_batches
from ncf.training.sequences.decay_net_weights import RATE_COUNT, create_encoder_weights
from ncf.training.sequences.negatives import NegativeSampler
from ncf.training.sequences.numba.composition import ComposedTable
from ncf.training.sequences.numba.encoder import allocate_activations, encode
from ncf.training.sequences.numba.layers import allocate_matmul_scratch
from ncf.training.sequences.numba.parameters import (
    OptionalSizes,
    Parameters,
    allocate_composed_tables,
    allocate_parameters,
    export_weights,
    import_weights,
)
from ncf.training.sequences.numba.repeat_term import score_seen_pairs
from ncf.training.sequences.numba.trainer import NumbaSequenceTrainer
from ncf.training.sequences.repeat_features import build_query_pairs
from ncf.training.sequences.weights import BIAS_KEY, ENCODER_PREFIX
from ncf.training.settings import DecayNetSettings, SequenceSettings

EVENTS_PER_CALL = 2048


class NumbaDecayNet(BaseSequenceModel):
    """`create_torch_model` gives the same model in torch, for settings that the kernels lack."""

    parameters: Parameters
    _composed_tables: dict[str, ComposedTable]
    _sizes: OptionalSizes

    def __init__(
        self,
        settings: DecayNetSettings,
        shape: Shape,
        seed: int,
        create_torch_model: Callable[[], Model],
    ) -> None:
        super().__init__(settings, shape, seed)
        self._hidden = settings.hidden
        self._needs_torch = settings.needs_torch
        self._create_torch_model = create_torch_model
        self._allocate_parameters(shape.items, OptionalSizes())
        self._item_factors: ItemFactors | None = None

    def fit(self, fit: Fit) -> TrainingHistory:
        if not self._needs_torch:
            return super().fit(fit)
        torch_model = self._create_torch_model()
        history = torch_model.fit(fit)
        assert history
        self.load(torch_model.weights())
        self.ranking_device = torch_model.ranking_device
        return history

    def create_ranker(self, device: str) -> Ranker | None:
        torch_model = self._create_torch_model()
        torch_model.load(self.weights())
        return torch_model.create_ranker(device)

    def score(self, queries: Queries) -> np.ndarray:
        assert queries.events
        item_factors = self._item_factors or ItemFactors(
            self.parameters.outputs, self.parameters.bias
        )
        self._item_factors = item_factors
        states = self._encode(queries.events)
        scores = item_factors.score_users(states)
        if len(self.parameters.repeat_bias):
            rows, items, seen_scores = self._score_seen_items(queries.events, states)
            scores[rows, items] = seen_scores
        return scores

    def score_items(self, queries: Queries, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        assert queries.events
        states = self._encode(queries.events)
        scores = np.empty(len(items), np.float32)
        _score_pairs(scores, self.parameters, states, rows, items)
        if len(self.parameters.repeat_bias):
            return look_up_scores(
                self._score_seen_items(queries.events, states), rows, items, scores
            )
        return scores

    def item_vectors(self) -> np.ndarray:
        return np.ascontiguousarray(self.parameters.outputs[:, : self.parameters.factors])

    def weights_changed(self) -> None:
        super().weights_changed()
        self._item_factors = None

    def _export_parameters(self) -> Weights:
        return export_weights(self.parameters, self._composed_tables)

    def _import_parameters(self, weights: Weights) -> None:
        sizes = OptionalSizes.from_weights(weights)
        item_count = len(weights[BIAS_KEY]) if sizes.feature_rows else self._shape.items
        if sizes != self._sizes or item_count != len(self.parameters.bias):
            self._allocate_parameters(item_count, sizes)
        self.parameters = import_weights(self.parameters, self._composed_tables, weights)
        self.uses_order = self.parameters.is_ordered
        self._item_factors = None

    def _allocate_parameters(self, item_count: int, sizes: OptionalSizes) -> None:
        self._sizes = sizes
        self.parameters = allocate_parameters(
            item_count, self._settings.factors, self._hidden, self._settings.tied, sizes
        )
        self._composed_tables = allocate_composed_tables(self.parameters, sizes.feature_rows)

    def _get_type_vector_width(self) -> int:
        return self._hidden

    def _get_initial_encoder_weights(self) -> Weights:
        weights = create_encoder_weights(self._settings.factors, self._hidden, self._seed)
        return {ENCODER_PREFIX + key: array for key, array in weights.items()}

    def _create_trainer(
        self,
        interactions: Interactions,
        negative_sampler: NegativeSampler,
        settings: SequenceSettings,
    ) -> NumbaSequenceTrainer:
        return NumbaSequenceTrainer(
            self.parameters,
            interactions,
            negative_sampler,
            settings,
            self._seed,
            self._composed_tables,
            self._feature_matrix,
        )

    def _encode(self, events: Sequences) -> np.ndarray:
        """Return the state after each row's last step, (rows, width). An empty row gives zeros."""
        width = self.parameters.inputs.shape[1]
        states = np.zeros((len(events.offsets) - 1, width), np.float32)
        query_batches = iter_query_batches(
            events, self._settings.history, EVENTS_PER_CALL, self._event_types
        )
        for rows, batch, output_steps in query_batches:
            activations = allocate_activations(self.parameters, len(batch.items), len(rows))
            scratch = allocate_matmul_scratch(len(rows), max(RATE_COUNT * width, self._hidden))
            encode(self.parameters, batch.arrays, output_steps, 0.0, 0, activations, scratch)
            states[rows] = activations.states
        return states

    def _score_seen_items(
        self, events: Sequences, states: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the row, the item and the score of each distinct item in each history."""
        pairs, rows = build_query_pairs(events, self._event_types)
        nonempty_states = states[np.diff(events.offsets) > 0]
        scores = score_seen_pairs(self.parameters, nonempty_states, pairs).final
        return rows, pairs.unique_items[pairs.slots], scores[: len(rows)]


@kernel
def _score_pairs(
    out: np.ndarray, parameters: Parameters, states: np.ndarray, rows: np.ndarray, items: np.ndarray
) -> None:
    for index, item in enumerate(items):
        out[index] = dot(states[rows[index]], parameters.outputs[item]) + parameters.bias[item]
