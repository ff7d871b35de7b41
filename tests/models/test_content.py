"""The content baseline, and how the blend ranks items with no training rows."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ncf.artifacts.model_directory import fit_and_write_model, get_model_directory, read_model_spec
from ncf.artifacts.stored_model import read_model
from ncf.core.errors import UserError
from ncf.core.settings import PARAMS_FILE, read_yaml
from ncf.data.histories import Interactions, Shape
from ncf.data.item_attributes import ItemAttributes
from ncf.models import content
from ncf.protocol.metric_check import check_ranking_exists
from ncf.protocol.model import Fit
from tests.logs import build_attributes, create_clustered_events, create_dataset, create_news_events
from tests.models.test_blend import TIME_SPLIT, build_params, compute_test_ndcg

MEMBERS = ["transitions", "content", "trending"]
ARTICLE_COUNT = 320


def fit_content(columns, items, recency=0.5):
    """Return the model and a query of one user, whose events are `items` in order."""
    attributes = build_attributes(columns)
    interactions = Interactions(
        np.zeros(len(items), np.int32),
        np.array(items, np.int32),
        Shape(1, len(attributes.table)),
        {"time": np.arange(len(items), dtype=float)},
        is_ordered=True,
        item_attributes=attributes,
    )
    model = content.Content(recency)
    model.fit(Fit(interactions))
    return model, model.build_queries(np.zeros(1, np.int32), interactions.sequences)


def test_scores_match_worked_example():
    # Of 4 described items, 2 have each of red and mug, and 1 has each other word.
    model, query = fit_content({"text:t": ["red mug", "tea", "red pan", "mug", None]}, [0, 1])
    common = np.log(5 / 2)
    rare = np.log(5)
    cosines_to_first = np.array([1, 0, common / 2**0.5 / np.hypot(common, rare), 0.5**0.5, 0])
    cosines_to_last = np.array([0, 1, 0, 0, 0])
    expected = np.sqrt(0.25 * cosines_to_first + 0.5 * cosines_to_last)
    assert model.score(query)[0] == pytest.approx(expected, abs=2e-3)
    similarities = model.similarities(np.array([0]))[0]
    assert similarities == pytest.approx(np.where(cosines_to_first, cosines_to_first, -np.inf))


def test_words_and_vector_each_give_half_of_cosine():
    vectors = [[1, 0], [-1, 0], [0, 1], [0, -1]]
    model, _ = fit_content({"text:t": ["a", "b", "a", "b"], "vector:v": vectors}, [0])
    assert model.similarities(np.array([0]))[0] == pytest.approx([1, -np.inf, 0.5, -np.inf])


@given(st.lists(st.text("abc ", max_size=8), min_size=3, max_size=9), st.integers(0, 9))
def test_pair_scores_match_catalog_scores(titles, seed):
    vectors = np.random.default_rng(seed).normal(size=(len(titles), 3)).tolist()
    model, query = fit_content({"text:t": titles, "vector:v": vectors}, [2, 0])
    items = np.arange(len(titles), dtype=np.int32)
    pair_scores = model.score_items(query, np.zeros_like(items), items)
    # The square root magnifies rounding errors near 0.
    assert pair_scores == pytest.approx(model.score(query)[0], abs=1e-3)


def test_new_items_are_similar_by_word_that_no_fitted_item_has():
    model, _ = fit_content({"text:t": ["mug", "pan"]}, [0])
    model.set_item_attributes(build_attributes({"text:t": ["mug", "pan", "zorb", "zorb"]}))
    assert model.similarities(np.array([2]))[0] == pytest.approx([-np.inf, -np.inf, 1, 1])


def test_content_and_cold_ranking_need_attributes():
    params = read_yaml(PARAMS_FILE)
    with pytest.raises(UserError, match="content needs item attributes"):
        read_model_spec("content", 0, params)
    with pytest.raises(UserError, match="the cold ranking needs item attributes"):
        check_ranking_exists("gmf.stop_on", "cold.hr@10", params)


def fit_blend(events, topics, **split):
    dataset = create_dataset(events, item_attributes={"feature:topic": topics}, **split)
    params = build_params(MEMBERS) | {"source": {"item_columns": {"features": ["topic"]}}}
    for name in [*MEMBERS, "blend"]:
        spec = read_model_spec(name, 0, params, data_directory=dataset.directory)
        fit_and_write_model(spec, dataset.directory)
    model, _ = read_model(get_model_directory("blend", 0, dataset.directory) / "model.safetensors")
    return dataset, model


@cache
def fit_news_blend():
    topics = [f"t{item % 8}" for item in range(ARTICLE_COUNT)]
    return fit_blend(create_news_events(), topics, **TIME_SPLIT, test_from=0.85)


def list_top_items(model, dataset):
    """Return each test user's top 10 among the items that they have not had."""
    history = dataset.read_history("test")
    users = dataset.read_candidates("test").users
    queries = model.build_queries(users, history.get_sequences(model.event_columns))
    scores = model.score(queries)
    scores[queries.events.expand_row_indices(), queries.events.items] = -np.inf
    return np.argsort(-scores, axis=1)[:, :10]


def test_blend_favors_new_items_where_users_want_them():
    dataset, model = fit_news_blend()
    best_member = max(compute_test_ndcg(dataset.directory, name) for name in MEMBERS)
    assert compute_test_ndcg(dataset.directory, "blend") > 2 * best_member
    is_cold = dataset.read_candidates("test").is_cold_item
    assert is_cold[list_top_items(model, dataset)].mean() > 0.4


def test_dead_stock_in_items_file_does_not_flood_lists():
    # Nine in ten items never sell, and they have the same attributes as those that do.
    topics = [f"t{item % 4}" for item in range(1600)]
    dataset, model = fit_blend(create_clustered_events(user_count=200), topics)
    is_cold = dataset.read_candidates("test").is_cold_item
    assert is_cold.mean() > 0.89
    assert is_cold[list_top_items(model, dataset)].mean() < 0.01


def test_items_added_after_fit_share_probability_of_cold_items():
    dataset, _ = fit_news_blend()
    model, _ = read_model(get_model_directory("blend", 0, dataset.directory) / "model.safetensors")
    history = dataset.read_history("test")
    queries = model.build_queries(np.arange(20), history.get_sequences(model.event_columns))
    is_cold = dataset.read_candidates("test").is_cold_item
    table = history.item_attributes.table

    def measure_cold_probability(copy_count):
        rows = np.append(np.arange(len(table)), np.tile(np.flatnonzero(is_cold), copy_count))
        model.set_item_attributes(ItemAttributes(lambda: table.take(rows)))
        scores = model.score(queries).astype(float)
        items = np.arange(len(rows), dtype=np.int32)
        assert model.score_items(queries, 0 * items, items) == pytest.approx(scores[0], abs=1e-3)
        odds = np.exp(scores - scores.max())
        return odds[:, is_cold[rows]].sum() / odds.sum()

    assert measure_cold_probability(100) == pytest.approx(measure_cold_probability(2), abs=0.01)
    assert measure_cold_probability(100) < 0.98


def test_blend_keeps_order_of_cold_items_if_validation_holds_out_none():
    topics = [f"t{item % 4}" for item in range(400)]
    dataset, model = fit_blend(create_clustered_events(user_count=200), topics)
    is_cold = dataset.read_candidates("test").is_cold_item
    history = dataset.read_history("test")
    users = np.arange(200)
    scores = model.score(model.build_queries(users, history.get_sequences(model.event_columns)))
    best_items = dataset.id_map.items[is_cold][scores[:, is_cold].argmax(axis=1)]
    assert (best_items % 4 == dataset.id_map.users % 4).all()
