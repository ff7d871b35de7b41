"""The evaluation negatives, and the evaluation set that joins them to held-out items."""

from collections import Counter
from itertools import product

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from ncf.data.id_map import IdMap
from ncf.preprocessing.binarize import BinarizeSettings, binarize_interactions
from ncf.preprocessing.evaluation_set import EvaluateSetSettings, EvaluationSet
from ncf.preprocessing.negatives import NegativesSettings, draw_negatives, filter_given_negatives
from tests.logs import build_interaction_table, create_clustered_events, create_dataset, list_pairs
from tests.strategies import EVENT_LISTS


def draw_blocks(events, split_name="test", item_weights=None, **settings):
    result = binarize_interactions(build_interaction_table(events), BinarizeSettings())
    id_map = IdMap(result.users, result.items)
    seen = id_map.build_interactions(result.interactions)
    return list(
        draw_negatives(seen, id_map, split_name, NegativesSettings(**settings), item_weights)
    )


def draw_negatives_by_user(events, split_name="test", **options):
    table = pa.concat_tables(draw_blocks(events, split_name, **options))
    return dict(zip(table["user"].to_pylist(), table["negatives"].to_pylist(), strict=True))


def build_evaluation_set(train_events, test_events, item_count):
    """Return the evaluation set's table and its statistics."""
    held_out = build_interaction_table(test_events)
    training = build_interaction_table(train_events)
    evaluation_set = EvaluationSet(held_out, training, item_count, EvaluateSetSettings())
    blocks = evaluation_set.iter_blocks(draw_blocks(train_events + test_events), 99)
    return pa.concat_tables(blocks), evaluation_set.stats


@given(EVENT_LISTS, st.integers(1, 12))
def test_negatives_are_distinct_unseen_items_up_to_count(events, count):
    negatives_by_user = draw_negatives_by_user(events, count=count)
    assert set(negatives_by_user) == {user for user, *_ in events}
    catalog = {item for _, item, *_ in events}
    for user, negatives in negatives_by_user.items():
        unseen_items = catalog - {item for event_user, item, *_ in events if event_user == user}
        assert set(negatives) <= unseen_items
        assert len(negatives) == len(set(negatives)) == min(count, len(unseen_items))


def test_unseen_items_are_equally_likely():
    events = [(0, item, 1, 0) for item in range(20)]
    events += [(user, item, 1, 0) for user in range(1, 3000) for item in (0, 7, 8)]
    negatives_by_user = draw_negatives_by_user(events, count=5)
    counts = Counter(item for negatives in negatives_by_user.values() for item in negatives)
    assert len(counts) == 17
    assert chisquare(list(counts.values())).pvalue > 0.01


def test_negatives_depend_on_seed_and_split_but_not_block_size(monkeypatch):
    events = create_clustered_events()
    expected = draw_negatives_by_user(events)
    assert draw_negatives_by_user(events, "validation") != expected
    assert draw_negatives_by_user(events, seed=1) != expected
    monkeypatch.setattr("ncf.preprocessing.negatives.NEGATIVES_PER_BLOCK", 500)
    assert draw_negatives_by_user(events) == expected


def test_short_negative_lists_and_cold_items_are_kept_and_counted():
    train_events = [(0, item, 1, 0) for item in range(49)] + [(1, 0, 1, 0)]
    test_events = [(1, 3, 1, 1), (0, 49, 1, 1)]  # user 0 has then seen all 50, and 49 is cold
    table, stats = build_evaluation_set(train_events, test_events, item_count=50)
    assert list_pairs(table) == [(0, 49), (1, 3)]
    assert [len(negatives) for negatives in table["negatives"].to_pylist()] == [0, 48]
    for key in ("users_with_few_negatives", "users_with_no_negatives", "cold_items"):
        assert stats[key] == 1


def test_users_without_training_history_are_excluded_and_counted():
    train_events = [(0, 0, 1, 0)]
    test_events = [(0, 1, 1, 1), (1, 0, 1, 1), (1, 2, 1, 1)]
    table, stats = build_evaluation_set(train_events, test_events, item_count=3)
    assert list_pairs(table) == [(0, 1)]
    assert stats["users_left_out_with_no_history"] == 1


def test_weighted_negatives_follow_item_weights():
    events = [(0, item, 1, 0) for item in range(6)] + [(user, 1, 1, 0) for user in range(1, 6001)]
    negatives_by_user = draw_negatives_by_user(events, item_weights=np.array([1, 50, 0, 2, 3, 6]))
    del negatives_by_user[0]  # has seen every item
    assert all(sorted(negatives) == [0, 3, 4, 5] for negatives in negatives_by_user.values())
    first_draws = Counter(negatives[0] for negatives in negatives_by_user.values())
    observed_counts = [first_draws[item] for item in (0, 3, 4, 5)]
    assert chisquare(observed_counts, [500, 1000, 1500, 3000]).pvalue > 0.01


def test_unpersonalized_scores_rank_at_chance_among_popularity_negatives():
    """New items appear every day, and the newest are the most popular."""
    rng = np.random.default_rng(0)
    events = []
    for user, day in product(range(1500), range(10)):
        events.append((user, 200 * day + int(rng.integers(1, 400) * rng.random()), 1, day))
    dataset = create_dataset(events, 19, distribution="popularity", method="time")
    candidates = dataset.read_candidates("test")
    training_counts = dataset.read_interactions("train", "validation").item_counts()
    item_count = len(training_counts)
    target_counts = np.bincount(candidates.held_out, minlength=item_count)
    for base_scores in (training_counts, -training_counts, np.arange(item_count), -target_counts):
        scores = base_scores + rng.random(item_count) / 2
        negative_scores = scores[candidates.negatives.reshape(-1, 19)]
        higher_counts = (negative_scores > scores[candidates.held_out, None]).sum(1)
        assert np.mean(higher_counts < 10) == pytest.approx(0.5, abs=0.05)


def test_given_negatives_stay_with_their_users_in_reordered_catalog():
    id_map = IdMap(pa.table({"user": [1, 0]}), pa.table({"item": [0, 1, 2, 3]}))
    given = pa.table({"user": [0, 1, 1], "item": [1, 2, 3]})
    negatives = filter_given_negatives(given, pa.table({"user": [0], "item": [0]}), id_map)
    assert negatives.to_pydict() == {"user": [1, 0], "negatives": [[2, 3], [1]]}
