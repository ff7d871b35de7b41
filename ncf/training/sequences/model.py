"""A sequential model whose encoder is a torch module. It trains and scores on one device."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor, nn

from ncf.data.histories import Interactions, Shape
from ncf.data.schema import IS_TARGET, ITEM
from ncf.data.sequences import Sequences
from ncf.protocol.model import Fit, Queries, Ranker, TrainingHistory, Weights
from ncf.protocol.ranking_torch import TorchRanker
from ncf.training.device import move_module, use_device, use_seed
from ncf.training.loop import Trainer
from ncf.training.sequences.base import BaseSequenceModel
from ncf.training.sequences.batch import iter_query_batches
from ncf.training.sequences.causality import probe_encoder
from ncf.training.sequences.module import SequenceModule, score_pairs
from ncf.training.sequences.negatives import NegativeSampler
from ncf.training.sequences.repeat_features import build_query_pairs
from ncf.training.sequences.softmax import LOSSES, SequenceLoss
from ncf.training.sequences.steps import Steps, measure_segments
from ncf.training.sequences.torch_trainer import CpuSequenceTrainer, GpuSequenceTrainer
from ncf.training.sequences.weights import BIAS_KEY, ENCODER_PREFIX, INPUTS_KEY, IS_ORDERED_KEY
from ncf.training.settings import SequenceSettings

__all__ = ["SequenceModel", "Steps"]
CPU_EVENTS_PER_CALL = 1 << 11
GPU_EVENTS_PER_CALL = 1 << 15


class SequenceModel(BaseSequenceModel):
    """`build` returns a module whose `forward(x, steps)` maps (steps, factors) to the same shape.

    Row t of `x` is the sum of step t's item embeddings. Row t of the output predicts step t + 1,
    and may depend only on the rows up to t in the same segment. `loss` replaces `settings.loss`.
    The per-event columns named in `event_columns` reach the module as `steps.columns`.
    """

    def __init__(
        self,
        build: Callable[[], nn.Module],
        settings: SequenceSettings,
        shape: Shape,
        seed: int,
        loss: SequenceLoss | None = None,
        event_columns: Iterable[str] | None = None,
    ) -> None:
        super().__init__(settings, shape, seed)
        if event_columns is not None:
            self.event_columns = tuple(event_columns)
        with use_seed(seed):
            encoder = build()
        self.module = SequenceModule(encoder, shape.items, settings, loss or LOSSES[settings.loss])
        self.module.eval()
        self.device = "cpu"  # until a fit or a ranker moves it, so a stored model needs no GPU

    def fit(self, fit: Fit) -> TrainingHistory:
        settings = self._settings
        if fit.rows.typed_events:
            self._declare_event_types()
        sequences = fit.rows.get_sequences(self.event_columns).select_columns(self.event_columns)
        self._encoder_traits = probe_encoder(
            self.module.encoder,
            settings.factors,
            settings.history,
            fit.rows.is_ordered,
            {**sequences.columns, ITEM: sequences.items},
        )
        with use_seed(self._seed, settings.device):
            self._move_to(settings.device)
            self.ranking_device = None if settings.device == "cpu" else settings.device
            return super().fit(fit)

    def create_ranker(self, device: str) -> Ranker:
        self._move_to(device)
        return TorchRanker(self)

    def use_device(self) -> AbstractContextManager[None]:
        return use_device(self.device)

    def score(self, queries: Queries) -> np.ndarray:
        with self.use_device():
            return self.score_catalog_on_device(queries).cpu().numpy()

    def score_items(self, queries: Queries, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        with self.use_device():
            device_rows = self._upload(rows).long()
            device_items = self._upload(items).long()
            return self.score_pairs_on_device(queries, device_rows, device_items).cpu().numpy()

    @torch.no_grad()
    def score_catalog_on_device(self, queries: Queries) -> Tensor:
        assert queries.events
        states = self._encode(queries.events)
        outputs, bias = self._get_output_tables()
        # New items have a product of their own, so that they change no digit of the others' scores.
        fitted_count = self._shape.items
        scores = torch.addmm(bias[:fitted_count], states, outputs[:fitted_count].T)
        if len(bias) > fitted_count:
            new_scores = torch.addmm(bias[fitted_count:], states, outputs[fitted_count:].T)
            scores = torch.cat([scores, new_scores], 1)
        if self.module.repeat:
            rows, items, features = self._upload_seen_pairs(queries.events)
            biases = self.module.repeat.bias[items]
            scores[rows, items] = self.module.repeat(scores[rows, items], biases, features)
        return scores

    @torch.no_grad()
    def score_pairs_on_device(self, queries: Queries, rows: Tensor, items: Tensor) -> Tensor:
        assert queries.events
        scores = score_pairs(self._encode(queries.events), rows, *self._get_output_tables(), items)
        if not self.module.repeat or not len(queries.events.items):
            return scores
        seen_rows, seen_items, features = self._upload_seen_pairs(queries.events)
        item_count = len(self.module.repeat.bias)
        seen_keys, order = (seen_rows * item_count + seen_items).sort()
        keys = rows * item_count + items
        matches = torch.searchsorted(seen_keys, keys).clamp_max(len(seen_keys) - 1)
        biases = self.module.repeat.bias[items]
        repeat_scores = self.module.repeat(scores, biases, features[order[matches]])
        return repeat_scores.where(seen_keys[matches] == keys, scores)

    def item_vectors(self) -> np.ndarray:
        return self._get_output_tables()[0].numpy(force=True)

    def _export_parameters(self) -> Weights:
        return self.module.export_weights() | {IS_ORDERED_KEY: np.array([self.uses_order])}

    def _import_parameters(self, weights: Weights) -> None:
        self.uses_order = bool(weights[IS_ORDERED_KEY][0])
        self.module.import_weights({key: weights[key] for key in weights if key != IS_ORDERED_KEY})
        if any(parameter.is_cpu for parameter in self.module.parameters()):
            self._move_to(self.device)

    def _get_type_vector_width(self) -> int | None:
        return self.module.type_vector_width

    def _get_initial_encoder_weights(self) -> Weights:
        weights = self.weights()
        return {key: array for key, array in weights.items() if key.startswith(ENCODER_PREFIX)}

    def _create_trainer(
        self,
        interactions: Interactions,
        negative_sampler: NegativeSampler,
        settings: SequenceSettings,
    ) -> Trainer:
        arguments = self.module, interactions, negative_sampler, settings, self._seed
        if settings.device != "cpu":
            return GpuSequenceTrainer(*arguments, self._feature_matrix)
        trainer = CpuSequenceTrainer(*arguments, self._feature_matrix)
        trainer.uses_global_rng = self._encoder_traits.uses_global_rng
        return trainer

    def _move_to(self, device: str) -> None:
        move_module(self.module, device)
        self.device = device

    def _get_output_tables(self) -> tuple[Tensor, Tensor]:
        outputs = self.module.get_parameter(self.module.output_key)
        return outputs, self.module.get_parameter(BIAS_KEY)

    def _upload(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.device)

    def _upload_seen_pairs(self, events: Sequences) -> tuple[Tensor, Tensor, Tensor]:
        """Return the row, the item and the features of each distinct item in each history."""
        pairs, rows = build_query_pairs(events, self._event_types)
        items = self._upload(pairs.unique_items[pairs.slots]).long()
        return self._upload(rows), items, self._upload(pairs.features)

    def _encode(self, events: Sequences) -> Tensor:
        """Return the state after each row's last step, (rows, factors). An empty row gives 0."""
        states = torch.zeros(len(events.offsets) - 1, self._settings.factors, device=self.device)
        max_events = CPU_EVENTS_PER_CALL if self.device == "cpu" else GPU_EVENTS_PER_CALL
        query_batches = iter_query_batches(
            events, self._settings.history, max_events, self._event_types
        )
        column_names = {*self.event_columns, IS_TARGET}
        for rows, batch, output_steps in query_batches:
            has_baskets = len(batch.positions) < len(batch.items)
            items = self._upload(batch.items)
            steps = Steps(
                position=self._upload(batch.positions),
                is_ordered=self.uses_order,
                segment_shape=measure_segments(batch.positions),
                output_steps=self._upload(output_steps),
                columns={
                    name: self._upload(values)
                    for name, values in batch.columns.items()
                    if name in column_names
                },
                event_steps=self._upload(batch.event_steps) if has_baskets else None,
                items=items,
                type_fractions=self._upload(batch.type_fractions) if self._event_types else None,
            )
            embeddings = self.module.gather_rows(INPUTS_KEY, items)
            states[self._upload(rows)] = self.module.encode(embeddings, steps)
        return states
