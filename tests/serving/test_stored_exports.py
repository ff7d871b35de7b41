"""Exports that earlier releases stored load and give the same lists. Damaged ones are rejected."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from ncf.api import UserError, load
from ncf.serving import list_builder
from ncf.serving.storage import write_recommender
from tests.serving.recommenders import FORMAT_1_SAMPLES, FORMAT_2_SAMPLES, fit_recommender

NEUMF_SAMPLE = FORMAT_1_SAMPLES / "neumf"


def read_expected_lists(export_directory):
    return json.loads(export_directory.with_name("lists.json").read_text())[export_directory.name]


@pytest.mark.parametrize("sample", sorted(FORMAT_1_SAMPLES.glob("*/")), ids=lambda path: path.name)
def test_format_1_export_reproduces_stored_lists(sample, monkeypatch):
    monkeypatch.setattr(list_builder, "count_users_per_block", lambda item_count: 2)
    monkeypatch.setattr(list_builder, "ROWS_PER_TABLE", 1)
    expected = read_expected_lists(sample)
    actual = load(sample).recommend(k=2)
    assert list(actual["item"]) == expected["item"]
    assert list(actual["score"]) == pytest.approx(expected["score"], abs=1e-5)


@pytest.mark.parametrize("model_name", ["decay_net", "sasrec", "gmf", "buy_again", "blend"])
def test_format_2_export_reproduces_stored_lists(model_name):
    expected = read_expected_lists(FORMAT_2_SAMPLES / model_name)
    actual = load(FORMAT_2_SAMPLES / model_name).recommend([1, 2, 3, 4], k=2)
    assert list(actual["item"]) == expected["item"]
    assert list(actual["score"]) == pytest.approx(expected["score"], abs=1e-4)


def test_unknown_user_gets_most_popular_items():
    model = load(NEUMF_SAMPLE)
    with pytest.warns(UserWarning, match=r"does not know 1 user.*popular.*'nobody'"):
        frame = model.recommend(["nobody", "u0"], k=1)
    assert frame[["user", "source"]].to_numpy().tolist() == [["nobody", "popular"], ["u0", "model"]]
    assert frame["item"][0] == "everyone's"
    assert model.recommend([]).empty


@pytest.mark.parametrize("file_name", sorted(path.name for path in NEUMF_SAMPLE.glob("*")))
def test_load_rejects_damaged_or_missing_file(file_name, tmp_path):
    export_directory = shutil.copytree(NEUMF_SAMPLE, tmp_path / "model")
    path = export_directory / file_name
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(UserError, match=f"{file_name} is damaged"):
        load(export_directory)
    path.unlink()
    with pytest.raises(UserError, match=f"{file_name} is missing"):
        load(export_directory)


def test_load_rejects_newer_format(tmp_path):
    (tmp_path / "model.json").write_text('{"format": 3}')
    with pytest.raises(UserError, match=r"format 3.*Upgrade"):
        load(tmp_path)


def test_export_with_catalog_and_event_types_reproduces_stored_lists():
    samples = FORMAT_2_SAMPLES.with_name("format-2-catalog")
    model = load(samples / "blend")
    users = ["u1", "u2", "u3", "u4"]
    lists = {
        "blend": model.recommend(users, k=2),
        "filtered": model.recommend(users, k=2, where={"brand": ["b1"], "price": {"max": 30}}),
        "cart": model.recommend(events=[{"item": "i3", "event": "cart"}], k=2),
    }
    for name, actual in lists.items():
        expected = read_expected_lists(samples / name)
        assert list(actual["item"]) == expected["item"]
        assert list(actual["score"]) == pytest.approx(expected["score"], abs=1e-4)


def test_probe_scores_are_of_evenly_spaced_users_with_or_without_events(tmp_path):
    # As in every release: on a time split, an export of 0.2.0 may have users with no events.
    recommender = fit_recommender("decay_net")
    events = recommender.events.filter_events(recommender.events.expand_row_indices() > 0)
    write_recommender(replace(recommender, events=events), {}, tmp_path)
    queries = recommender.model.build_queries(np.array([0, 66, 132, 199]), events)
    expected = np.sort(recommender.model.score(queries))[:, -16:]
    assert json.loads((tmp_path / "model.json").read_text())["scores"] == expected.tolist()
