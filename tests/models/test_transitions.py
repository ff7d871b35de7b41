"""`transitions`: its counts against a direct enumeration, its scores, and its limits."""

import math
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ncf.data.histories import Interactions, Shape
from ncf.models import transitions
from ncf.models._transition_counts import count_transitions
from ncf.protocol.model import Fit, Queries
from tests.serving.recommenders import fit_model

ITEM_COUNT = 6
baskets = st.lists(st.integers(0, ITEM_COUNT - 1), min_size=1, max_size=3, unique=True)
histories = st.lists(st.lists(baskets, min_size=1, max_size=6), min_size=1, max_size=5)


def build_interactions(user_histories, item_count=ITEM_COUNT, has_baskets=True):
    """Return the interactions of `user_histories`, each a list of baskets."""
    users, items, times = np.array(
        [
            (user, item, time)
            for user, history in enumerate(user_histories)
            for time, basket in enumerate(history)
            for item in basket
        ],
        np.int32,
    ).T.copy()
    shape = Shape(len(user_histories), item_count)
    columns = {"time": times.astype(float)}
    return Interactions(users, items, shape, columns, True, has_baskets, repeats=True)


def count_as_dense(interactions, max_lag, row_limit):
    item_count = interactions.shape.items
    events = interactions.sequences.gather_shuffled(np.arange(interactions.shape.users), 1)
    matrix = count_transitions(events, item_count, max_lag, row_limit)
    dense = np.zeros((item_count, item_count))
    dense[np.repeat(np.arange(item_count), np.diff(matrix.indptr)), matrix.items] = matrix.values
    return dense


def enumerate_counts(user_histories, max_lag):
    counts = np.zeros((ITEM_COUNT, ITEM_COUNT))
    for history in user_histories:
        for (step, basket), (later_step, later_basket) in product(enumerate(history), repeat=2):
            lag = later_step - step
            for item, later_item in product(basket, later_basket):
                if 0 <= lag <= max_lag and (lag or item != later_item):
                    counts[item, later_item] += (
                        max(1, lag) * len(basket) * len(later_basket)
                    ) ** -0.5
    return counts


@given(histories, st.integers(1, 4))
def test_counts_match_enumeration(user_histories, max_lag):
    actual = count_as_dense(build_interactions(user_histories), max_lag, ITEM_COUNT)
    assert actual == pytest.approx(enumerate_counts(user_histories, max_lag), rel=1e-5)


@given(histories, st.integers(1, 4))
def test_row_limit_keeps_largest_counts(user_histories, row_limit):
    interactions = build_interactions(user_histories)
    counts = count_as_dense(interactions, 3, ITEM_COUNT)
    limited_counts = count_as_dense(interactions, 3, row_limit)
    for row, limited_row in zip(counts, limited_counts, strict=True):
        threshold = np.sort(row)[-row_limit - 1]
        assert np.count_nonzero(limited_row) <= row_limit
        assert (limited_row == row)[row > threshold + 1e-4].all()
        assert not limited_row[row < threshold].any()


def test_scores_follow_formula():
    interactions = build_interactions([[[0], [1], [2]], [[0], [1]]], item_count=3)
    model = transitions.Transitions(transitions.Settings(tau=6, recency=0.5))
    model.fit(Fit(interactions))
    # The history 0, 1 has the weights 1/4 and 1/2. C[0, 1] = 2, C[0, 2] = 1 / sqrt(2), C[1, 2] = 1.
    expected = [0, math.log(2) / 4, math.log(1 + 0.5**0.5 / 2) / 4 + math.log(1.5) / 2]
    actual = model.score(Queries.from_sequences(np.array([1]), interactions.sequences))
    assert actual[0] == pytest.approx(expected, abs=2e-3)


def test_tied_rows_do_not_teach_their_order():
    # Every user has the items 0 and 1 at one time, in that order, and ties are separate steps.
    interactions = build_interactions([[[0, 1]]] * 400, has_baskets=False)
    counts = count_as_dense(interactions, 10, ITEM_COUNT)
    assert counts[0, 1] + counts[1, 0] == 400
    assert 160 < counts[0, 1] < 240


def test_large_basket_gives_linear_number_of_counts():
    model = transitions.Transitions(transitions.Settings())
    model.fit(Fit(build_interactions([[range(4000)]], item_count=4000)))
    assert 4000 < len(model.weights()["items"]) <= 256 * 4000


def test_new_events_and_similar_items_stay_in_cluster():
    model = fit_model("transitions")  # items belong together if their ids are equal modulo 4
    events = pd.DataFrame({"item": ["2", "6"]})
    assert {int(item) % 4 for item in model.recommend(events=events)["item"]} == {2}
    assert {int(item) % 4 for item in model.similar("3")["similar"]} == {3}
