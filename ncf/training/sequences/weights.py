"""The stored weights of a sequential model, and their initial values in every backend."""

import math

import numpy as np

from ncf.data.histories import Interactions
from ncf.protocol.model import Weights
from ncf.training.sequences.repeat_layout import SCALE_OFFSET, TAIL_SIZE, count_dense_parameters
from ncf.training.settings import SequenceSettings

INPUTS_KEY = "inputs"
OUTPUTS_KEY = "outputs"  # absent if the tables are tied
BIAS_KEY = "bias"
IS_ORDERED_KEY = "is_ordered"
ENCODER_PREFIX = "encoder."
REPEAT_DENSE_KEY = "repeat.dense"  # this and the next are absent without repeats or event types
REPEAT_BIAS_KEY = "repeat.bias"
# With item features, each item table is composed from two tables, whose keys have these prefixes.
IDS_PREFIX = "ids."
FEATURES_PREFIX = "features."
# The next two exist only with event types.
TYPE_SCALES_KEY = "types.scales"  # (types, factors)
TYPE_VECTORS_KEY = "types.vectors"  # (2 * types, width): of a step's type, then of the next step's

INITIAL_SCALE = np.float32(0.05)  # the standard deviation of an id row
INITIAL_HIDDEN_SCALE = np.float32(0.5)  # about that of a hidden unit's input
COUNT_SMOOTHING = 0.5
# Id rows take further weight decay: this number divided by the mean events per item, up to a limit.
ID_DECAY_EVENTS = 40
MAX_ID_DECAY = 3


def list_table_keys(is_tied: bool) -> list[str]:
    return [INPUTS_KEY] if is_tied else [INPUTS_KEY, OUTPUTS_KEY]


def create_initial_weights(
    interactions: Interactions, settings: SequenceSettings, seed: int
) -> Weights:
    """Return the item tables, the bias and the repeat term.

    NumPy draws them, as torch's depend on the CPU.
    """
    events = interactions.all_events
    item_count = events.shape.items
    has_id_row = np.ones(item_count, bool)
    if interactions.item_attributes:
        has_id_row = events.item_counts() > 0
    id_count = int(has_id_row.sum())
    rng = np.random.default_rng(seed)
    weights: Weights = {}
    for key in list_table_keys(settings.tied):
        weights[key] = np.zeros((item_count, settings.factors), np.float32)
        weights[key][has_id_row] = rng.standard_normal((id_count, settings.factors), np.float32)
        weights[key] *= INITIAL_SCALE
    weights[BIAS_KEY] = compute_initial_bias(
        events.compute_log_counts(COUNT_SMOOTHING), len(events.user), id_count, settings
    )
    weights[IS_ORDERED_KEY] = np.array([interactions.is_ordered])
    if events.repeats:
        type_count = len(interactions.typed_events.type_names) if interactions.typed_events else 0
        dense = np.zeros(count_dense_parameters(type_count), np.float32)
        scale_index = len(dense) - TAIL_SIZE + SCALE_OFFSET
        uniform = np.random.default_rng([seed, 2]).random(scale_index, np.float32)
        dense[:scale_index] = uniform * 0.6 - 0.3
        dense[scale_index] = uses_base_score(interactions)
        weights[REPEAT_DENSE_KEY] = dense
        weights[REPEAT_BIAS_KEY] = np.zeros(item_count, np.float32)
    return weights


def uses_base_score(interactions: Interactions) -> bool:
    """Return whether the repeat term learns the scale of the base score. Otherwise it stays 0.

    If only a non-target can precede a target on an item, each training label has raised its own
    item's bias and row. The base score then predicts training repeats, but not held-out ones.
    """
    return interactions.repeats


def compute_id_weight_decay(interactions: Interactions, settings: SequenceSettings) -> float:
    """Return the id rows' weight decay. With features or types, it is higher on a sparse log."""
    weight_decay = settings.weight_decay or 0
    if not (interactions.item_attributes or interactions.typed_events):
        return weight_decay
    counts = interactions.all_events.item_counts()
    events_per_item = int(counts.sum()) / int(np.count_nonzero(counts))
    return weight_decay + min(MAX_ID_DECAY, ID_DECAY_EVENTS / events_per_item)


def compute_initial_bias(
    log_counts: np.ndarray, event_count: int, item_count: int, settings: SequenceSettings
) -> np.ndarray:
    log_frequencies = log_counts - np.float32(math.log(event_count))
    if settings.loss == "log" and settings.negatives != "all":
        log_frequencies += np.float32(math.log(item_count / settings.negatives))  # the log odds
    return log_frequencies


def create_type_weights(
    type_count: int, factors: int, hidden_width: int | None, seed: int
) -> Weights:
    """The vectors go to the encoder's layer of `hidden_width` units, or else to its input."""
    vectors = np.zeros((2 * type_count, hidden_width or factors), np.float32)
    # Random, so that the encoder can tell from the first step which type it predicts.
    vectors[type_count:] = np.random.default_rng([seed, 3]).standard_normal(
        vectors[type_count:].shape, np.float32
    )
    vectors *= INITIAL_HIDDEN_SCALE if hidden_width else INITIAL_SCALE
    return {TYPE_SCALES_KEY: np.ones((type_count, factors), np.float32), TYPE_VECTORS_KEY: vectors}
