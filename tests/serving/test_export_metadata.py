"""What an export stores about its source, and how serving uses it."""

from datetime import date, timedelta
from pathlib import Path

import pandas as pd
import pytest

from ncf.api import load
from ncf.artifacts.export import read_export
from ncf.artifacts.model_directory import fit_and_write_model, get_model_directory, read_model_spec
from ncf.core.files import read_json
from ncf.core.settings import DATA_DIRECTORY
from ncf.ingest.reader import read_source
from ncf.ingest.settings import SourceSettings
from ncf.pipeline import exporting
from ncf.pipeline.export_settings import ExportSettings
from ncf.preprocessing.binarize import BinarizeSettings, write_binarized
from ncf.preprocessing.evaluation_set import EvaluateSetSettings, write_evaluation_sets
from ncf.preprocessing.negatives import NegativesSettings, write_negatives
from ncf.preprocessing.reindex import write_reindexed
from ncf.preprocessing.split import write_split
from ncf.preprocessing.split_settings import SplitSettings

SOURCE = SourceSettings(path="orders.csv", columns={"user": 1}, where={"channel": "web"})
HEADER = ["channel", "Billed To", "sku", "date"]
EXPORT_DIRECTORY = DATA_DIRECTORY / "export/item_knn"


@pytest.fixture(autouse=True)
def use_directory_without_dvc(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(exporting, "get_current_commit", lambda: None)


def export_order_log(test_until, source=SOURCE):
    """Export ItemKNN from 13 to 22 March of a day-first log, and return the stage's message."""
    rows = [
        ("web", f"c{user}", f"P{(user + day) % 20}", date(2024, 3, 13) + timedelta(day))
        for user in range(30)
        for day in range(10)
    ]
    rows += [("web", user, "late item", date(2024, 3, 22)) for user in ("c0", "late user")]
    orders = pd.DataFrame(rows, columns=HEADER).astype({"date": "datetime64[s]"})
    orders.to_csv(SOURCE.path, index=False, date_format="%d/%m/%Y")
    dates = {"validation_from": "2024-03-19", "test_from": "2024-03-20", "test_until": test_until}
    write_reindexed(read_source(source), DATA_DIRECTORY)
    write_binarized(BinarizeSettings(), DATA_DIRECTORY)
    write_split(SplitSettings(method="time", **dates), DATA_DIRECTORY)
    write_negatives(NegativesSettings(count=5), DATA_DIRECTORY)
    write_evaluation_sets(EvaluateSetSettings(), 5, DATA_DIRECTORY)
    spec = read_model_spec("item_knn", 0, {"item_knn": {}, "run": {"item_knn": [0]}})
    fit_and_write_model(spec, DATA_DIRECTORY)
    return exporting.export_model("item_knn", ExportSettings(), source)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("test_until", "expected"),
    [("2024-03-21", "2024-03-21T00:00:00"), ("2024-04-01", None), (None, None)],
)
def test_export_records_data_until(test_until, expected):
    message = export_order_log(test_until)
    assert ("split.test_until leaves out every event from 2024-03-21" in message) == bool(expected)
    assert read_json(EXPORT_DIRECTORY / "model.json")["data_until"] == expected
    recommender = exporting.load_tested_recommender(get_model_directory("item_knn", 0), SOURCE)
    assert recommender.metadata["data_until"] == expected


def test_truncated_export_omits_later_items():
    export_order_log("2024-03-21")
    with pytest.warns(UserWarning, match="2024-03-21"):
        lists = load(EXPORT_DIRECTORY).recommend(["c0", "late user"], k=99)
    items = lists.groupby("user")["item"].agg(set)
    assert items["c0"] == {f"P{item}" for item in range(8, 20)}
    assert items["late user"] == {f"P{item}" for item in range(20)}


def test_export_reads_events_with_source_settings():
    export_order_log(None)
    model = load(EXPORT_DIRECTORY)
    stored_items = model.recommend(["c1", "c2"], k=99).groupby("user")["item"].agg(set)
    rows = [("web", "c1", "P15"), ("shop", "c2", "P15"), ("web", None, "P16")]
    events = pd.DataFrame([(*row, "05/04/2024") for row in rows], columns=HEADER)
    with pytest.warns(UserWarning, match="skipped 1 of 3") as caught:
        items = model.recommend(events=events, k=99).groupby("user")["item"].agg(set)
    assert len(caught) == 2
    assert "P15" in stored_items["c1"] & stored_items["c2"]
    assert items.to_dict() == {"c1": stored_items["c1"] - {"P15"}, "c2": stored_items["c2"]}


def test_export_and_tested_model_have_catalog_columns_and_validation_means(monkeypatch):
    items_text = "sku,title,brand,price\nP1,One,acme,2.50\nP0,Zero,,10\nunsold,Other,acme,1\n"
    Path("items.csv").write_text(items_text)
    source = SOURCE.model_copy(update={"items": "items.csv"})
    export_order_log(None, source)
    model_directory = get_model_directory("item_knn", 0).resolve()
    ranks = pd.read_parquet(model_directory / "ranks-validation.parquet")
    expected_hit_rate = (ranks.groupby("user")["full"].min() <= 10).mean()
    exported = read_export(EXPORT_DIRECTORY)
    monkeypatch.chdir(DATA_DIRECTORY)  # a command may run in any directory of the project
    for model in (exported, exporting.load_tested_recommender(model_directory, source)):
        rows = dict(zip(model.items["id"].to_pylist(), model.catalog.to_pylist(), strict=True))
        assert rows["P1"] == {"column:brand": "acme", "column:price": "2.5"}
        assert rows["P0"] == {"column:brand": None, "column:price": "10"}
        assert rows["P2"] == {"column:brand": None, "column:price": None}
        hit_rate = model.metadata["validation"]["full"]["hr@10"]
        assert hit_rate == pytest.approx(expected_hit_rate, abs=1e-6)
