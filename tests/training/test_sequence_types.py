"""Event types in the sequential models, and the per-event inputs of an encoder."""

import math

import numpy as np
import pytest
from safetensors.numpy import load, save
from torch import nn

from ncf.core.errors import UserError
from ncf.data.histories import Interactions, Shape
from ncf.data.schema import EVENT, TIME
from ncf.data.sequences import Sequences
from ncf.models import decay_net, sasrec
from ncf.protocol.model import Fit, Queries
from ncf.training.sequences.batch import build_batch
from ncf.training.sequences.event_types import EventTypes
from ncf.training.sequences.model import SequenceModel
from ncf.training.sequences.repeat_features import (
    build_query_pairs,
    build_training_pairs,
    find_excluded_pairs,
)
from ncf.training.sequences.repeat_layout import BASE_FEATURE_COUNT, SCALE_OFFSET, TAIL_SIZE
from ncf.training.settings import SequenceSettings
from tests.sequence_logs import CART, PURCHASE, VIEW, add_event_types, create_random_interactions

EVENT_TYPES = EventTypes(np.array([False, True, False]), targets_repeat=False)
SETTINGS = SequenceSettings(factors=8, epochs=1, batch_size=200, negatives=16)


def build_sequences(*histories):
    """Each history is a list of steps, and each step is a list of (item, type)."""
    steps = [step for history in histories for step in history]
    items, types = np.array([event for step in steps for event in step], np.int32).T.copy()
    offsets = np.cumsum([0, *(sum(map(len, history)) for history in histories)])
    is_step_start = np.concatenate([np.arange(len(step)) == 0 for step in steps])
    return Sequences(offsets, items, is_step_start, columns={EVENT: types.astype(np.int16)})


def test_batch_has_type_fractions_and_loss_weights():
    events = build_sequences(
        [[(1, VIEW)], [(1, CART), (2, CART), (3, PURCHASE), (4, VIEW)]], [[(5, CART)], [(5, VIEW)]]
    )
    batch = build_batch(events, 0, 7, 10, EventTypes(np.array([True, True, False])))
    assert batch.type_fractions.tolist() == [
        [0, 0, 1, 0.75, 0, 0.25],  # the next step's targets all count as the first target type
        [0.5, 0.25, 0.25, 1, 0, 0],
        [1, 0, 0, 0, 0, 1],
        [0, 0, 1, 1, 0, 0],
    ]
    assert batch.target_weights.tolist() == [0, 0.5, 0.5, 0.5, 0.25, 0, 0.5]


def test_repeat_features_match_hand_calculation():
    history = [[(7, VIEW)], [(7, CART), (8, CART)], [(7, PURCHASE)], [(8, VIEW)], [(7, VIEW)]]
    pairs, rows = build_query_pairs(build_sequences([[(8, PURCHASE)]], history), EVENT_TYPES)
    assert rows.tolist() == [0, 1, 1]
    shared, carts, purchases, views = np.split(
        pairs.features[1:, BASE_FEATURE_COUNT:], [5, 9, 13], 1
    )
    log2 = math.log(2)
    assert np.allclose(shared, [[1, 1, 0, 1 / 3, 1 / 2], [1, 0, 0, 1 / 3, 1 / 2]])
    assert np.allclose(carts, [[log2, 1 / 4, 1 / 2, 0], [log2, 1 / 4, 1, 1]])
    assert np.allclose(purchases, [[log2, 1 / 3, 1, 0], [0, 0, 0, 0]])
    assert np.allclose(views, [[math.log(3), 1, 1, 1], [log2, 1 / 2, 1 / 2, 1]])


@pytest.mark.parametrize(
    ("targets_repeat", "expected"), [(False, [(2, 7), (3, 7), (3, 8)]), (True, [])]
)
def test_earlier_target_is_excluded_only_before_a_target(targets_repeat, expected):
    events = build_sequences([[(7, PURCHASE)], [(8, CART)], [(9, VIEW)], [(8, PURCHASE)]])
    batch = build_batch(events, 0, 4, 10, EVENT_TYPES._replace(targets_repeat=targets_repeat))
    pairs, event_pairs = build_training_pairs(batch)
    excluded = find_excluded_pairs(batch, pairs, event_pairs)
    steps = pairs.expand_rows()[excluded]
    assert list(zip(steps, pairs.unique_items[pairs.slots[excluded]], strict=True)) == expected


def fit_shop_model(module, build_history):
    """Fit on 400 users, whose three events `build_history` makes from two distinct items."""
    rng = np.random.default_rng(0)
    events = [event for _ in range(400) for event in build_history(*rng.choice(10, 2, False), rng)]
    items, types = np.array(events, np.int32).T.copy()
    users = np.arange(400, dtype=np.int32).repeat(3)
    interactions = Interactions(users, items, Shape(400, 30), {TIME: np.arange(1200.0)}, True)
    settings = module.Settings(
        factors=16, epochs=12, batch_size=100, negatives=16, dropout=0, learning_rate=0.03
    )
    fitted = module.create(settings, interactions.shape, 0)
    fitted.fit(Fit(add_event_types(interactions, types)))
    model = module.create(settings, interactions.shape, 0)
    model.load(load(save(fitted.weights())))
    assert fitted.event_columns == model.event_columns == (EVENT,)
    return model


def find_top_items(model, *histories):
    events = build_sequences(*([[event] for event in history] for history in histories))
    return model.score(Queries(np.zeros(len(histories), int), events)).argmax(1).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("module", [decay_net, sasrec])
def test_carted_item_outranks_viewed_item(module):
    def build_history(carted, viewed, rng):
        return [*rng.permutation([(carted, CART), (viewed, VIEW)]), (carted, PURCHASE)]

    model = fit_shop_model(module, build_history)
    histories = [[(1, CART), (2, VIEW)], [(1, VIEW), (2, CART)], [(25, CART), (2, VIEW)]]
    assert find_top_items(model, *histories) == [1, 2, 25]
    assert model.weights()["repeat.dense"][SCALE_OFFSET - TAIL_SIZE] == 0


@pytest.mark.slow
@pytest.mark.parametrize("module", [decay_net, sasrec])
def test_query_predicts_a_target_and_not_the_likeliest_event(module):
    def build_history(first, second, rng):
        last = (second + 10, PURCHASE) if rng.random() < 0.25 else (second + 20, VIEW)
        return [(first, VIEW), (second, VIEW), last]

    model = fit_shop_model(module, build_history)
    assert find_top_items(model, [(1, VIEW), (2, VIEW)], [(5, VIEW), (3, VIEW)]) == [12, 13]


class FunctionEncoder(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, steps):
        return self.function(x, steps)


def fit_encoder(function, interactions, event_columns=None):
    model = SequenceModel(
        lambda: FunctionEncoder(function), SETTINGS, interactions.shape, 0, None, event_columns
    )
    model.fit(Fit(interactions))
    return model


def test_steps_give_items_types_and_times():
    interactions = create_random_interactions(300, has_baskets=True, has_types=True)
    calls = []

    def record_events(x, steps):
        columns = (steps.items, steps.event_types, steps.times)
        calls.append(set(zip(*(column.tolist() for column in columns), strict=True)))
        return x

    model = fit_encoder(record_events, interactions, [TIME])
    events = interactions.all_events
    expected = set(zip(events.item, events.columns[EVENT], events.time, strict=True))
    assert calls[-1] | calls[-2] == expected  # the two batches
    users = np.arange(interactions.shape.users)
    model.score(Queries.from_sequences(users, model.get_query_sequences(interactions)))
    assert calls[-1] == expected


@pytest.mark.parametrize("name", ["items", "event_types"])
def test_encoder_that_reads_the_next_event_is_rejected(name):
    interactions = create_random_interactions(300, has_types=True)
    with pytest.raises(UserError, match="is not causal"):
        fit_encoder(lambda x, steps: x + getattr(steps, name).roll(-1)[:, None], interactions)


def test_undeclared_times_name_the_remedy():
    with pytest.raises(UserError, match=r"event_columns=\['time'\]"):
        fit_encoder(lambda x, steps: x * steps.times[:, None], create_random_interactions(300))
