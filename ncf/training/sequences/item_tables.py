"""Create, compose and extend the stored item tables of a model that reads item features."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from ncf.data.histories import Interactions
from ncf.protocol.model import Weights
from ncf.training.sequences.feature_matrix import FeatureEncoder, FeatureMatrix
from ncf.training.sequences.numba.composition import ComposedTable, compose_rows
from ncf.training.sequences.weights import (
    BIAS_KEY,
    COUNT_SMOOTHING,
    FEATURES_PREFIX,
    IDS_PREFIX,
    INPUTS_KEY,
    OUTPUTS_KEY,
    REPEAT_BIAS_KEY,
    compute_initial_bias,
)
from ncf.training.settings import SequenceSettings

COLD_BIAS_KEY = "cold_bias"  # in the stored weights


class ItemComposer(NamedTuple):
    """The constants that turn trained weights and a catalog's attributes into item tables."""

    encoder: FeatureEncoder
    cold_bias: np.ndarray  # (1,): the bias of an item with no training rows

    @classmethod
    def fit(cls, interactions: Interactions, settings: SequenceSettings) -> Self | None:
        """Return None if `interactions` has no item attributes."""
        if interactions.item_attributes is None:
            return None
        events = interactions.all_events
        is_trained = events.item_counts() > 0
        log_count = np.array([math.log(COUNT_SMOOTHING)], np.float32)
        cold_bias = compute_initial_bias(log_count, len(events.user), is_trained.sum(), settings)
        return cls(FeatureEncoder.fit(interactions.item_attributes, is_trained), cold_bias)

    @classmethod
    def from_weights(cls, weights: Mapping[str, np.ndarray]) -> Self | None:
        encoder = FeatureEncoder.from_weights(weights)
        return None if encoder is None else cls(encoder, weights[COLD_BIAS_KEY])

    def to_weights(self) -> Weights:
        return self.encoder.to_weights() | {COLD_BIAS_KEY: self.cold_bias}

    def create_trained_tables(self, weights: Weights) -> Weights:
        """Return id rows that equal the item tables in `weights`, and feature rows of 0."""
        tables = {}
        for key in _list_table_keys(weights):
            tables[IDS_PREFIX + key] = weights[key]
            shape = (self.encoder.row_count, weights[key].shape[1])
            tables[FEATURES_PREFIX + key] = np.zeros(shape, np.float32)
        return tables

    def resize_catalog(self, weights: Weights, fitted_count: int, item_count: int) -> Weights:
        """Return the trained per-item arrays, with untrained items after the fitted ones."""
        new_count = item_count - fitted_count
        bias = np.append(weights[BIAS_KEY][:fitted_count], self.cold_bias.repeat(new_count))
        resized = {BIAS_KEY: bias}
        for key in weights:
            if key.startswith(IDS_PREFIX) or key == REPEAT_BIAS_KEY:
                resized[key] = np.zeros((item_count, *weights[key].shape[1:]), np.float32)
                resized[key][:fitted_count] = weights[key][:fitted_count]
        return resized


def compose_tables(weights: Weights, matrix: FeatureMatrix) -> Weights:
    """Return the item tables that the id rows and the feature rows in `weights` give."""
    tables = {}
    for key in _list_table_keys(weights):
        ids = weights[IDS_PREFIX + key]
        tables[key] = np.empty_like(ids)
        table = ComposedTable(tables[key], ids, weights[FEATURES_PREFIX + key])
        compose_rows(table, matrix, np.arange(len(ids)))
    return tables


def _list_table_keys(weights: Weights) -> list[str]:
    return [key for key in (INPUTS_KEY, OUTPUTS_KEY) if key in weights]
