"""Baskets, explanations and events as dicts, through the service, the API and the command."""

import json
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from ncf import __main__ as cli
from ncf.api import FittedModel, load
from ncf.core.arrow import build_string_array
from ncf.data.event_batch import EventBatch
from ncf.pipeline.model_selection import apply_catalog_file
from ncf.serving.event_records import EventRecordParser
from ncf.serving.explanation import build_cause_labels
from ncf.serving.filters import ItemFilter
from ncf.serving.id_index import IdIndex
from ncf.serving.service import FieldError, ListService
from ncf.serving.storage import read_recommender
from tests.serving.recommenders import fit_recommender
from tests.serving.test_catalog import export_model

HISTORY = ["3", "7", "10", "11"]
SOURCE_METADATA = {
    "source": {"where": {"status": ["paid"]}, "missing_ids": ["0"]},
    "source_schema": {
        "header": ["Customer", "SKU", "Day", "status", "price"],
        "field_indices": {"user": 0, "item": 1, "time": 2},
        "where_indices": {"status": 3},
        "time_format": "%d.%m.%Y",
    },
}


def score_history(recommender, item_ids):
    request = recommender.build_request(None, EventBatch(build_string_array(item_ids)))
    return recommender.score(request).scores[0]


def list_items(result):
    return [row["item"] for row in result.items]


@pytest.fixture
def catalog_path(tmp_path):
    """Items 1 to 160, and one new item in each of their four clusters."""
    rows = [f"{n},c{n % 4},{n}.50,b{n % 3}" for n in range(1, 161)]
    rows += [f"new-{n},c{n},1,b0" for n in range(4)]
    path = tmp_path / "catalog.csv"
    path.write_text("\n".join(["item,cluster,price,brand", *rows]))
    return path


@pytest.mark.parametrize(
    ("model_name", "log_name"),
    [
        *((name, "films") for name in ("blend", "decay_net", "transitions", "als", "gmf", "ease")),
        ("buy_again", "orders"),
        ("blend", "orders"),
        ("content", None),
        ("blend", None),  # with als as a member
    ],
)
def test_removing_the_cause_lowers_the_score_most(model_name, log_name):
    if log_name:
        recommender = fit_recommender(model_name, log_name)
    else:
        recommender = read_recommender(export_model(model_name))
    events = [{"item": item} for item in HISTORY]
    rows = ListService(recommender).recommend(events=events, k=4, explain=True).items
    scores = score_history(recommender, HISTORY)
    drops = {
        removed: scores - score_history(recommender, [item for item in HISTORY if item != removed])
        for removed in HISTORY
    }
    rows = [row for row in rows if row["because_kind"] == "item"]
    assert rows
    for row in rows:
        index = recommender.item_index.find_index(row["item"])
        assert drops[row["because"]][index] > 0
        largest_drop = max(drop[index] for drop in drops.values())
        assert drops[row["because"]][index] == pytest.approx(largest_drop, abs=1e-4)


def test_marker_differs_from_every_item_id():
    labels = build_cause_labels(IdIndex(pa.chunked_array([["(new)", "((new))"]]), "item"))
    assert set(labels.values()) == {"(trending)", "(((new)))"}


def test_empty_events_and_basket_change_no_list():
    model = FittedModel(fit_recommender("als"))
    pd.testing.assert_frame_equal(model.recommend("1", events=[], after=[]), model.recommend("1"))


def test_cause_without_a_usable_history():
    def list_causes(model_name, user):
        result = ListService(fit_recommender(model_name)).recommend(user, k=3, explain=True)
        return {row["because"] for row in result.items}, " ".join(result.warnings)

    assert list_causes("trending", "1") == ({"(trending)"}, "")
    assert list_causes("als", "stranger")[0] == {"(trending)"}
    causes, warning = list_causes("mlp", "1")
    assert causes == {None}
    assert "reads no history" in warning


@pytest.mark.parametrize("user", ["5", "stranger", None])
def test_basket_is_scored_as_events_and_left_out(user):
    service = ListService(fit_recommender("buy_again", "orders"))
    events = [{"item": item, "time": time} for time, item in enumerate(HISTORY)]
    expected = list_items(service.recommend(user, events=events, k=11))
    assert HISTORY[-1] in expected
    expected.remove(HISTORY[-1])
    result = service.recommend(user, events=events[:-1], after=HISTORY[-1:], include_seen=True)
    assert list_items(result) == expected


def test_model_without_events_leaves_basket_out_and_warns():
    model = FittedModel(fit_recommender("mlp"))
    first, *others = model.recommend("1", k=4)["item"]
    with pytest.warns(UserWarning, match="left out of the list but change no score"):
        assert model.recommend("1", k=3, after=first)["item"].tolist() == others


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("user", ["5", "stranger"])
@pytest.mark.parametrize("has_events", [False, True])
def test_service_and_api_give_the_same_lists(user, has_events, catalog_path):
    recommender, _ = apply_catalog_file(read_recommender(export_model("blend")), catalog_path)
    options = {"k": 5, "where": {"price": {"max": 90}}, "max_per": {"brand": 2}, "min_cold": 1}
    model = FittedModel(recommender)
    service = ListService(recommender)
    assert [row["item"] for row in service.similar("7", **options).items] == list(
        model.similar("7", **options)["similar"]
    )
    options |= {"explain": True, "exclude": ["9"]}
    if has_events:
        options["after"] = ["12"]
        options["events"] = [
            {"item": 7, "time": "2024-01-02T00:00:00Z", "rating": 5},
            {"item": "3", "time": "2024-01-01T00:00:00Z", "rating": 4},
            {"item": "8", "time": "2024-01-03T00:00:00Z", "rating": 0},
        ]
    frame = model.recommend(user, **options)
    rows = service.recommend(user, **options).items
    names = ["item", "score", "source", "because"]
    assert [[row[name] for name in names] for row in rows] == (
        frame[names].astype(object).replace({np.nan: None}).to_numpy().tolist()
    )
    assert len(rows) == 5
    assert any(row["item"].startswith("new") and row["because"] == "(new)" for row in rows)
    json.dumps([rows, service.info, service.describe_columns()], allow_nan=False)
    if has_events:
        options["events"] = pd.DataFrame(options["events"])
        pd.testing.assert_frame_equal(model.recommend(user, **options), frame)


@pytest.mark.parametrize("max_per", [None, {"brand": 1}])
def test_ranker_applies_where_and_caps(max_per, catalog_path):
    recommender, _ = apply_catalog_file(fit_recommender("gmf"), catalog_path)
    request = recommender.build_request(build_string_array(["1", "2"]))
    item_filter = ItemFilter(3, where={"cluster": "c1"}, max_per=max_per)
    [expected] = recommender.recommend(request, item_filter)
    [actual] = recommender.recommend(request, item_filter, ranker=recommender.create_ranker("cpu"))
    assert actual["item"] == expected["item"]
    assert [int(item) % 4 for item in actual["item"].to_pylist()] == [1] * 6


def test_command_writes_filtered_and_explained_lists(catalog_path, tmp_path, monkeypatch):
    path = tmp_path / "lists.csv"
    arguments = ["--model", export_model("content"), "--catalog", catalog_path, "--all", path]
    arguments += ["-k", 3, "--where", "price=1..99", "--max-per", "brand=1", "--min-cold", 1]
    monkeypatch.setattr(sys, "argv", ["ncf", "recommend", *map(str, arguments), "--explain"])
    monkeypatch.setattr(cli, "prepare_process", lambda: None)
    monkeypatch.chdir(tmp_path)
    cli.main()
    lists = pd.read_csv(path).merge(pd.read_csv(catalog_path))
    assert lists["price"].max() <= 99
    assert set(lists.groupby("user")["brand"].nunique()) == {3}
    assert set(lists[lists["item"].str.startswith("new")]["because"]) == {"(new)"}


def test_version_changes_only_with_the_export_or_the_catalog(catalog_path):
    def get_version(model_name, catalog=None):
        return load(export_model(model_name), catalog=catalog).info["version"]

    catalog = pd.read_csv(catalog_path)[:9]
    versions = [get_version("content"), get_version("als"), get_version("als", catalog)]
    versions.append(get_version("als", catalog.assign(price=1)))
    assert len(set(versions)) == 4
    assert get_version("als", catalog.copy()) == versions[2]


def test_search_puts_exact_id_first_and_hints_reveal_no_user():
    service = ListService(fit_recommender("als"))
    service.warm_up()
    matches = [row["item"] for row in service.search_items("15", 50)]
    assert matches[0] == "15"
    assert set(matches) == {"15", "115", *map(str, range(150, 160))}
    assert len(service.search_items(" ", 7)) == 7
    [warning] = service.recommend("0012").warnings
    assert "does not know 1 user" in warning


@pytest.mark.parametrize(
    "time", ["2024-02-01", "2024-02-01T01:00:00+01:00", "01.02.2024", 1706745600, "1706745600000"]
)
def test_event_records_follow_the_source(time):
    records = [
        {"Customer": 17, "SKU": " a", "Day": time, "status": "paid", "price": 3},
        {"item": "b", "time": time, "status": "refunded"},
        {"item": 0, "time": time},
    ]
    user, batch = EventRecordParser(SOURCE_METADATA).parse_events(records, None)
    assert (user, batch.items.to_pylist(), batch.time.tolist()) == ("17", ["a"], [1706745600])
    assert "Skipped 2 event(s)" in batch.warnings[0]


@pytest.mark.parametrize(
    ("record", "field"),
    [
        ({"item": "a", "time": 1, "ratng": 1}, "events.1.ratng"),
        ({"item": "a", "time": "yesterday"}, "events.1.time"),
        ({"item": "a", "time": 10**400}, "events.1.time"),
        ({"item": "a"}, "events.1.time"),
        ({"item": ["a"], "time": 1}, "events.1.item"),
        ({"time": 1}, "events.1.item"),
        ({"item": "a", "SKU": "b"}, "events.1.SKU"),
        ({"item": "a", "time": 1, "rating": "high"}, "events.1.rating"),
        ({"item": "a", "time": 1, "user": "other"}, "events.1.user"),
        ({"item": "a", "time": 1, "event": "view"}, "events.1.event"),
        ("a", "events.1"),
    ],
)
def test_invalid_event_record_names_its_field(record, field):
    with pytest.raises(FieldError) as error:
        EventRecordParser(SOURCE_METADATA).parse_events([{"item": "a", "time": 1}, record], "17")
    assert error.value.field == field
