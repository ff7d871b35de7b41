"""Next-order prediction: every model on a log whose repeats are kept."""

from functools import cache

import numpy as np
import pytest

from ncf.data.histories import Interactions, Shape
from ncf.models import list_models, load_model_spec
from ncf.protocol.metrics import compute_user_metric
from ncf.protocol.model import Fit, Queries
from ncf.protocol.runner import run_protocol
from tests.logs import create_dataset, create_order_events
from tests.models.test_contract import build_small_spec

DATASET = create_dataset(create_order_events(), repeats="keep")


@cache
def get_test_result(name):
    _, test_result = run_protocol(build_small_spec(name), DATASET)
    return test_result


def measure_recall(name, ranking="full"):
    ranks = get_test_result(name).ranks
    users = ranks["user"].to_numpy()
    return compute_user_metric(users, ranks[ranking].to_numpy(), "recall@10").mean()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", sorted({*list_models()} - {"popularity", "trending", "content", "neumf_pretrained"})
)
def test_model_ranks_seen_items_and_beats_popularity(name):
    assert measure_recall(name) > 1.5 * measure_recall("popularity")
    assert measure_recall(name, "repeat") > 2 * measure_recall("popularity", "repeat")
    model = get_test_result(name).model
    queries = Queries.from_sequences(np.arange(50, dtype=np.int32), DATASET.train.sequences)
    row_indices, items = np.indices((50, DATASET.id_map.shape.items), np.int32).reshape(2, -1)
    expected = model.score(queries).ravel()
    assert model.score_items(queries, row_indices, items) == pytest.approx(expected, abs=1e-4)


def test_buy_again_predicts_only_repeats_and_decay_net_matches_it():
    assert measure_recall("buy_again", "new") < 0.1
    assert measure_recall("buy_again", "repeat") > 0.8
    assert measure_recall("decay_net") > 0.97 * measure_recall("buy_again")


@pytest.mark.parametrize(("half_life", "expected"), [(None, [0, 2, 1, 3, 4]), (1, [2, 1, 0, 3, 4])])
def test_buy_again_matches_worked_example(half_life, expected):
    # User 0's orders are [0], [0] and [1, 2]. User 1 has item 3 three times and item 2 once.
    users = np.array([0, 0, 0, 0, 1, 1, 1, 1], np.int32)
    items = np.array([0, 0, 1, 2, 3, 3, 3, 2], np.int32)
    columns = {"time": np.array([1.0, 2, 3, 3, 1, 2, 3, 4])}
    interactions = Interactions(users, items, Shape(2, 5), columns, is_ordered=True)
    spec = load_model_spec("buy_again", {"buy_again": {"half_life": half_life}})
    model = spec.create_model(interactions.shape)
    model.fit(Fit(interactions))
    scores = model.score(Queries.from_sequences(users[:1], interactions.sequences))[0]
    assert np.argsort(-scores).tolist() == expected
