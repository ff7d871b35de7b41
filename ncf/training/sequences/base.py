"""The part of a sequential model that does not depend on the backend."""

import math
from abc import abstractmethod

from ncf.core.memory import require_memory
from ncf.core.threads import get_thread_count
from ncf.data.histories import Interactions, Shape
from ncf.data.item_attributes import ItemAttributes
from ncf.data.schema import EVENT
from ncf.protocol.model import Fit, Model, TrainingHistory, Weights
from ncf.training.loop import Trainer, train_model
from ncf.training.sequences.batch import MICRO_BATCH_EVENTS, SequenceSampler
from ncf.training.sequences.event_types import EventTypes
from ncf.training.sequences.feature_matrix import FeatureMatrix
from ncf.training.sequences.item_tables import ItemComposer, compose_tables
from ncf.training.sequences.negatives import NegativeSampler
from ncf.training.sequences.weights import create_initial_weights, create_type_weights
from ncf.training.settings import SequenceSettings

TABLE_COPIES = 7  # the weights, two moments, gradient sums, the best epoch, and a checkpoint
LOGIT_COPIES = 6  # the logits, their weights and masks, and their gradients


class BaseSequenceModel(Model):
    reads_events = True

    def __init__(self, settings: SequenceSettings, shape: Shape, seed: int) -> None:
        self._settings = settings
        self._shape = shape
        self._seed = seed
        self._require_table_memory(shape.items)
        self.refits = settings.refit
        self._composer: ItemComposer | None = None
        self._event_types: EventTypes | None = None
        self._feature_matrix: FeatureMatrix | None = None  # only during a fit

    def fit(self, fit: Fit) -> TrainingHistory:
        interactions = fit.rows
        events = interactions.all_events
        settings = self._settings.resolve_defaults(interactions)
        # Batches of equal size, because Adam would take a full step on a short last batch.
        batch_count = math.ceil(len(events.user) / settings.batch_size)
        batch_size = math.ceil(len(events.user) / batch_count)
        settings = settings.model_copy(update={"batch_size": batch_size})
        if fit.label and not interactions.is_ordered:
            print(
                f"{fit.label}: the data has no times or a random split, so event order is ignored"
            )
        negative_sampler = NegativeSampler(events.item_counts(), settings)
        if settings.device == "cpu":
            concurrent_events = min(batch_size, get_thread_count() * MICRO_BATCH_EVENTS)
            require_memory(
                4 * LOGIT_COPIES * concurrent_events * negative_sampler.count,
                f"A batch with {negative_sampler.count:,} negatives",
                "Lower the model's negatives or batch_size.",
            )
        self.load(self._create_initial_weights(interactions, settings))
        if self._composer and interactions.item_attributes:
            self._feature_matrix = self._composer.encoder.encode(interactions.item_attributes)
        trainer = self._create_trainer(interactions, negative_sampler, settings)
        sampler = SequenceSampler(interactions, self._seed, self.event_columns)
        training_history = train_model(self, trainer, sampler, settings, fit)
        self._feature_matrix = None
        return training_history

    def set_item_attributes(self, attributes: ItemAttributes) -> None:
        if self._composer is None:
            raise ValueError("The model was fitted without item attributes.")
        item_count = len(attributes.table)
        if item_count < self._shape.items:
            raise ValueError(
                f"attributes has {item_count} rows, but the model was fitted on "
                f"{self._shape.items} items."
            )
        weights = self._export_parameters()
        weights |= self._composer.resize_catalog(weights, self._shape.items, item_count)
        matrix = self._composer.encoder.encode(attributes)
        self._import_parameters(weights | compose_tables(weights, matrix))

    def weights(self) -> Weights:
        return self._export_parameters() | self._export_constants()

    def load(self, weights: Weights) -> None:
        self._composer = ItemComposer.from_weights(weights)
        self._event_types = EventTypes.from_weights(weights)
        self.reads_item_attributes = self._composer is not None
        if self._event_types:
            self._declare_event_types()
        constants = self._export_constants()
        self._import_parameters({key: weights[key] for key in weights if key not in constants})

    def weights_changed(self) -> None:
        if self._feature_matrix:  # a training step composes only the rows that it uses
            weights = self._export_parameters()
            self._import_parameters(weights | compose_tables(weights, self._feature_matrix))

    def _declare_event_types(self) -> None:
        """Ask for the events of all types, in training and in queries."""
        if EVENT not in self.event_columns:
            self.event_columns = (*self.event_columns, EVENT)

    def _export_constants(self) -> Weights:
        """Return the stored arrays that are not parameters of the backend."""
        constants = self._composer.to_weights() if self._composer else {}
        return constants | (self._event_types.to_weights() if self._event_types else {})

    def _create_initial_weights(
        self, interactions: Interactions, settings: SequenceSettings
    ) -> Weights:
        weights = create_initial_weights(interactions, settings, self._seed)
        if composer := ItemComposer.fit(interactions, settings):
            self._require_table_memory(self._shape.items + composer.encoder.row_count)
            weights |= composer.to_weights() | composer.create_trained_tables(weights)
        if event_types := EventTypes.from_interactions(interactions):
            width = self._get_type_vector_width()
            weights |= create_type_weights(
                event_types.type_count, settings.factors, width, self._seed
            )
            weights |= event_types.to_weights()
        return weights | self._get_initial_encoder_weights()

    def _require_table_memory(self, row_count: int) -> None:
        table_size = (1 if self._settings.tied else 2) * row_count * self._settings.factors
        require_memory(4 * TABLE_COPIES * table_size, "This model", "Lower its factors.")

    @abstractmethod
    def _export_parameters(self) -> Weights:
        """Return the backend's arrays under their stored keys. They may be views."""

    @abstractmethod
    def _import_parameters(self, weights: Weights) -> None:
        """Copy `weights` in. Unless a shape changes, the arrays that a trainer holds stay valid."""

    @abstractmethod
    def _get_type_vector_width(self) -> int | None:
        """Return the width of the hidden layer that takes the types' vectors, if one does."""

    @abstractmethod
    def _get_initial_encoder_weights(self) -> Weights:
        """Return the encoder's weights before training, under their stored keys."""

    @abstractmethod
    def _create_trainer(
        self,
        interactions: Interactions,
        negative_sampler: NegativeSampler,
        settings: SequenceSettings,
    ) -> Trainer:
        """Return a trainer of the loaded weights. No value in `settings` is null."""
