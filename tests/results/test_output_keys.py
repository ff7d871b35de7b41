"""Pin the stored and printed keys as literals, so that renaming a field cannot change them."""

import json

import numpy as np
import pyarrow as pa
import pytest

from ncf.core.files import read_json, write_json, write_table
from ncf.report.tables import format_csv
from ncf.results.aggregation import EvaluateSettings, write_metrics
from ncf.results.comparison import ResultPair, compare_results
from ncf.results.metric_types import MetricName
from ncf.results.records import serialize_comparisons
from ncf.results.revision import Revision
from ncf.results.run_table import build_run_table

USER_COUNT = 100
METRIC = MetricName("full", "hr@10")


def build_ranks(hit_count, digest="same"):
    users = np.arange(USER_COUNT)
    columns = {"user": users, "full": np.where(users < hit_count, 1, 99)}
    return pa.table(columns, metadata={"full": digest})


@pytest.fixture
def metrics_directory(tmp_path):
    model_directories = [tmp_path / "0", tmp_path / "1"]
    for seed, directory in enumerate(model_directories):
        metadata = {
            "seed": seed,
            "items": 99,
            "uses_order": False,
            "settings": {"stop_on": "full.ndcg@10"},
            "curve": [{"epoch": 1, "loss": 0.5, "validation": 0.25}],
        }
        write_json(metadata, directory / "facts.json")
        write_table(build_ranks(50), directory / "ranks-test.parquet")
        write_table(pa.table({"items": [[0]] * USER_COUNT}), directory / "top-test.parquet")
    for split_name in ("train", "validation"):
        events = pa.table({"user": [0, 1], "item": [0, 1]})
        write_table(events, tmp_path / f"data/split/{split_name}.parquet")
    write_metrics({"gmf": model_directories}, EvaluateSettings(), tmp_path)
    return tmp_path / "metrics"


def test_details_keys(metrics_directory):
    details = read_json(metrics_directory / "details.json")
    assert list(details) == ["validation", "test"]
    model_details = details["test"]["gmf"]
    assert list(model_details) == ["seeds", "uses_order", "leans_on_popularity", "users", "full"]
    assert list(model_details["full"]) == [
        f"{name}@10" for name in ("hr", "ndcg", "recall", "mrr", "coverage", "novelty")
    ]
    assert list(model_details["full"]["hr@10"]) == ["mean", "low", "high", "seed_sd"]


def test_dvc_metrics_keys(metrics_directory):
    expected = {"gmf": {"full": {"hr@10": 0.5, "ndcg@10": 0.5}}}
    assert read_json(metrics_directory / "test.json") == expected
    assert read_json(metrics_directory / "validation.json") == {}
    assert read_json(metrics_directory / "users.json") == {"users": {"test": {"full": 100}}}


def test_curves_columns(metrics_directory):
    assert (metrics_directory / "curves.csv").read_text().splitlines() == [
        "model,seed,epoch,loss,validation,figure",
        "gmf,0,1,0.5,0.25,full.ndcg@10",
        "gmf,1,1,0.5,0.25,full.ndcg@10",
    ]


@pytest.mark.parametrize(
    ("digest", "difference", "verdict"), [("same", 0, "no clear difference"), ("other", None, None)]
)
def test_compare_json_keys(digest, difference, verdict):
    pair = ResultPair([build_ranks(50)], [build_ranks(50, digest)])
    comparisons = compare_results({"gmf": pair}, [METRIC])
    expected_comparison = {
        "model": "gmf",
        "ranking": "full",
        "metric": "hr@10",
        "old": 0.5,
        "new": 0.5,
        "users": [100, 100],
        "is_unchanged": digest == "same",
        "difference": difference,
        "low": difference,
        "high": difference,
        "verdict": verdict,
    }
    text = json.dumps(serialize_comparisons("HEAD", "workspace", "test", comparisons, []))
    assert json.loads(text) == {
        "old": "HEAD",
        "new": "workspace",
        "part": "test",
        "comparisons": [expected_comparison],
        "notes": [],
    }


def test_table_csv_columns():
    revisions = [
        Revision(name, {}, {"gmf": [build_ranks(hit_count)]}, [], {"gmf": [0]}, {})
        for name, hit_count in [("old", 50), ("new", 51)]
    ]
    header, old_row, new_row = format_csv(build_run_table(revisions, [METRIC], None)).splitlines()
    assert header.split(",") == [
        "revision",
        "model",
        "seeds",
        "full.hr@10",
        "full.hr@10 low",
        "full.hr@10 high",
        "full.hr@10 seed_sd",
        "full.hr@10 mark",
    ]
    assert old_row.endswith(",,not clearly worse")
    assert new_row.startswith("new,gmf,1,0.51,")
    assert new_row.endswith(",,best")
