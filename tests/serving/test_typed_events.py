"""Models, exports and new events of a log with event types."""

import math
from functools import cache

import numpy as np
import pandas as pd
import pytest

from ncf.api import FittedModel, load
from ncf.artifacts.model_directory import fit_and_write_model, get_model_directory
from ncf.data.schema import EVENT, IS_TARGET
from ncf.external.export_model import DataLeakageError, ExportModel
from ncf.external.model import evaluate_external_model
from ncf.external.split_tables import DatasetWithIds
from ncf.ingest.event_batch import parse_event_batch
from ncf.ingest.frames import read_frame
from ncf.models import load_model_spec
from ncf.pipeline.exporting import load_tested_recommender
from ncf.protocol.cold_users import support_cold_users
from ncf.protocol.model import Fit, Queries
from ncf.protocol.runner import run_protocol
from ncf.serving.event_merge import merge_events
from ncf.serving.service import ListService
from ncf.serving.storage import write_recommender
from tests.typed_logs import COLUMNS, SOURCE, START, create_funnel_events, create_typed_dataset

EXTRA_EVENTS = [
    ("browser", "i1", "cart", START),
    ("browser", "never sold", "cart", START + 1),
    ("browser", "i3", "view", START + 2),
    ("impulse", "i1", "view", START),
    ("impulse", "i2", "purchase", START + 1),
    ("buyer", "i1", "cart", START),
    ("buyer", "i2", "cart", START + 1),
    ("buyer", "i2", "purchase", START + 2),
]
EVENTS = create_funnel_events() + EXTRA_EVENTS


@cache
def get_dataset(repeats="drop"):
    return create_typed_dataset(EVENTS, {"repeats": repeats})


def fit_recommender(dataset, model_name, **settings):
    fit_and_write_model(load_model_spec(model_name, {model_name: settings}), dataset.directory)
    return load_tested_recommender(get_model_directory(model_name, 0, dataset.directory), SOURCE)


@cache
def get_recommender(model_name):
    settings = {"half_life": 4} if model_name == "buy_again" else {}
    return fit_recommender(get_dataset(), model_name, **settings)


def list_items(model, users=None, k=99, **columns):
    events = pd.DataFrame(columns) if columns else None
    return model.recommend(users, k, events=events)["item"].tolist()


def test_export_lists_carted_items_first_and_hides_only_targets(tmp_path):
    write_recommender(get_recommender("buy_again"), {}, tmp_path)
    model = load(tmp_path)
    assert list_items(model, "browser", 3) == ["never sold", "i1", "i3"]
    assert list_items(model, "buyer", 1) == ["i1"]
    assert "i2" not in list_items(model, "buyer")
    items = list_items(model, "browser", item=["i1", "i5"], event=["Purchase", "cart"])
    assert items[0] == "i5"
    assert "i1" not in items
    assert "i5" not in list_items(model, "browser", item=["i5"])  # a target, without a type


def test_service_reads_types_and_names_a_carted_item_as_its_own_cause():
    recommender = get_recommender("buy_again")
    events = [{"item": "i1", "event": "Purchase"}, {"item": "i5", "event": "cart"}]
    options = {"events": events, "after": ["i3"], "explain": True}
    rows = ListService(recommender).recommend("browser", **options).items
    expected = FittedModel(recommender).recommend("browser", **options)
    assert [row["item"] for row in rows] == expected["item"].tolist()
    assert (rows[0]["item"], rows[0]["because"]) == ("i5", "i5")
    assert not {"i1", "i3"} & set(expected["item"])


def test_unknown_type_is_skipped_with_warning():
    model = FittedModel(get_recommender("buy_again"))
    with pytest.warns(UserWarning, match="1 event.*'carts'. Did you mean `cart`"):
        items = list_items(model, item=["i1", "i2"], event=["cart", "carts"])
    assert items == list_items(model, item=["i1"], event=["cart"])


def test_model_without_types_gets_only_targets(tmp_path):
    write_recommender(get_recommender("ease"), {}, tmp_path)
    model = load(tmp_path)
    with pytest.warns(UserWarning, match="Skipped 1 event.*ease cannot read event types"):
        items = list_items(model, item=["i1", "i2"], event=["purchase", "cart"])
    assert items == list_items(model, item=["i1"])
    assert "i2" in items
    assert set(model.recommend("browser")["source"]) == {"popular"}


@pytest.mark.parametrize(("model_name", "expected"), [("buy_again", True), ("ease", False)])
def test_item_is_trained_if_model_read_its_events(model_name, expected, tmp_path):
    write_recommender(get_recommender(model_name), {}, tmp_path)
    for recommender in (get_recommender(model_name), load(tmp_path)._recommender):
        index = recommender.item_index.ids.to_pylist().index("never sold")
        assert recommender.is_item_trained[index] == expected


@pytest.mark.parametrize("repeats", ["drop", "keep"])
def test_merged_events_equal_those_of_binarize(repeats):
    events = sorted(create_funnel_events(item_count=8), key=lambda event: event[3])
    cutoff = events[len(events) // 2][3]
    dataset = create_typed_dataset(events + events[-20:], {"repeats": repeats})
    recommender = fit_recommender(dataset, "buy_again")
    expected = recommender.events
    stored = expected.filter_events(expected.time < cutoff)
    frame = pd.DataFrame(events + events[-20:], columns=COLUMNS)  # half of them are stored
    request = recommender.build_request(None, parse_event_batch(read_frame(frame), SOURCE))
    merged = merge_events(
        stored, request.user_rows, request.new_events, request.event_rows, repeats == "keep", 0
    )
    expected = expected.select_rows(request.user_rows)
    for name in ("offsets", "items", "is_group_start"):
        np.testing.assert_array_equal(getattr(merged, name), getattr(expected, name))
    for name in (EVENT, IS_TARGET, "time"):
        np.testing.assert_array_equal(merged.columns[name], expected.columns[name])


@pytest.mark.parametrize("model_name", ["ease", "als"])
def test_user_with_only_non_targets_is_scored_by_popularity(model_name):
    dataset = get_dataset()
    train = dataset.train
    model = load_model_spec(model_name, {model_name: {}}).create_model(train.shape)
    model.fit(Fit(train))
    adapted = support_cold_users(model, train, train)
    user_ids = DatasetWithIds(dataset).user_ids.to_pylist()
    users = np.array([user_ids.index("buyer"), train.user[0]])
    queries = Queries.from_sequences(users, adapted.get_query_sequences(train))
    scores = adapted.score(queries)
    np.testing.assert_array_equal(scores[0], train.item_counts())
    np.testing.assert_allclose(scores[1], model.score(queries)[1], atol=1e-6)
    rows, items = np.array([1, 0, 1]), np.array([3, 4, 5])
    np.testing.assert_allclose(
        adapted.score_items(queries, rows, items), scores[rows, items], atol=1e-6
    )


def test_new_counts_only_targets_without_earlier_event():
    dataset = get_dataset()
    *_, result = run_protocol(load_model_spec("buy_again", {"buy_again": {}}), dataset)
    ranks = result.ranks.to_pandas()
    has_earlier_event = dataset.read_candidates("test").has_earlier_event
    assert 0.5 < has_earlier_event.mean() < 1
    assert ranks["new"].tolist() == ranks["full"].where(~has_earlier_event, 0).tolist()
    assert ranks["full"][has_earlier_event].median() == 1
    assert "repeat" not in ranks


def test_blend_member_scores_log_of_conversion_rate():
    events = [("u", "a", "cart", 1), ("u", "a", "purchase", 2), ("u", "b", "cart", 3)]
    dataset = create_typed_dataset([*events, ("u", "c", "purchase", 4)], validation=False)
    model = load_model_spec("buy_again", {"buy_again": {"half_life": None}}).create_model(None)
    model.fit(Fit(dataset.train))
    member = model.get_blend_member()
    queries = Queries.from_sequences(np.array([0]), member.get_query_sequences(dataset.train))
    scores = dict(
        zip(DatasetWithIds(dataset).item_ids.to_pylist(), member.score(queries)[0], strict=True)
    )
    # One of two carts converts, and no purchase recurs. The catalog has three items.
    expected = {"a": math.log1p(3 * 0.1 / 11), "b": math.log1p(3 * 1.1 / 12), "c": 0}
    assert scores == pytest.approx(expected, abs=1e-6)


def test_earlier_export_gets_later_non_targets_and_must_not_know_held_out_events():
    split = {"method": "time", "held_out": "next", "validation": False}
    dataset = create_typed_dataset(EVENTS, test_from=0.7, **split)
    with_ids = DatasetWithIds(dataset)
    early_events = [event for event in EVENTS if event[3] < np.median([e[3] for e in EVENTS])]
    early = fit_recommender(create_typed_dataset(early_events), "buy_again", half_life=1)
    model = ExportModel(early, with_ids, "test", "early")
    history_size = len(dataset.read_history("test").all_events.user)
    new_event_count = history_size - len(early.events.items)
    assert model.warnings[0].startswith(f"{new_event_count:,} later event(s)")
    assert np.median(evaluate_external_model(model, "early", "test", dataset).ranks["full"]) == 1
    with pytest.raises(DataLeakageError):
        ExportModel(get_recommender("buy_again"), with_ids, "test", "late")
