"""The leaderboard's selection of models, and the sentences that open the report."""

import numpy as np
import pyarrow as pa
import pytest

from ncf.artifacts.run_result import RunResult
from ncf.report.summary import describe_best_model, describe_launch_split
from ncf.results.aggregation import EvaluateSettings, compute_model_details
from ncf.results.leaderboard import build_leaderboard

USER_COUNT = 100
ITEM_COUNT = 999


def build_run(full_hit_count, sampled_hit_count):
    users = np.arange(USER_COUNT)
    columns = {
        "user": users,
        "full": np.where(users < full_hit_count, 1, ITEM_COUNT),
        "sampled": np.where(users < sampled_hit_count, 1, ITEM_COUNT),
    }
    ranks = pa.table(columns, metadata={"sampled": "same", "full": "same"})
    metadata = {"items": ITEM_COUNT, "seed": 0, "uses_order": False}
    return RunResult(metadata, ranks, pa.table({"items": [[0]] * USER_COUNT}))


def build_summary(validation_hits, test_hits, sampled_hits=None):
    """Return the leaderboard and the summary's text, from each model's hit counts."""
    sampled_hits = sampled_hits or test_hits
    runs_by_split = {}
    details = {}
    for split_name, full_hits in {"validation": validation_hits, "test": test_hits}.items():
        runs = {model: [build_run(full_hits[model], sampled_hits[model])] for model in full_hits}
        runs_by_split[split_name] = runs
        details[split_name] = {
            model: compute_model_details(runs[model], EvaluateSettings()) for model in runs
        }
    baseline_names = [model for model in test_hits if model not in ("gmf", "blend")]
    leaderboard = build_leaderboard(details, runs_by_split, "ndcg@10", baseline_names)
    return leaderboard, " ".join(describe_best_model(leaderboard, details, "ndcg@10"))


def test_validation_selects_the_best_model_and_the_strongest_baseline():
    leaderboard, text = build_summary(
        validation_hits={"gmf": 60, "als": 41, "item_knn": 40, "popularity": 10},
        test_hits={"gmf": 50, "als": 70, "item_knn": 25, "popularity": 26},
        sampled_hits={"gmf": 90, "als": 80, "item_knn": 25, "popularity": 26},
    )
    assert leaderboard.models[0] == "als"
    assert leaderboard.best_model == "gmf"
    assert leaderboard.baseline == "als"
    assert leaderboard.disagreements == [("gmf", "als")]
    assert text.startswith("Use gmf: it has the best NDCG@10 on validation, 0.600.")
    assert "29% below als, the strongest simple baseline, which has 0.700" in text
    assert "The difference is clear" in text


@pytest.mark.parametrize(
    ("validation_hits", "expected"),
    [
        ({"gmf": 60, "als": 40}, "may be chance"),
        ({"gmf": 40, "als": 40}, "Use als"),
        ({}, "no validation split selected it"),
    ],
)
def test_summary_qualifies_an_uncertain_result(validation_hits, expected):
    _, text = build_summary(validation_hits, test_hits={"gmf": 51, "als": 50})
    assert expected in text


def test_baseline_is_the_simpler_of_equals_and_never_a_model_outside_run_baselines():
    hits = {"blend": 60, "gmf": 50, "als": 40, "item_knn": 40}
    leaderboard, _ = build_summary(hits, test_hits=hits | {"als": 45})
    assert (leaderboard.best_model, leaderboard.baseline) == ("blend", "item_knn")


@pytest.mark.parametrize(
    ("method", "last_time", "expected_count"),
    [
        ("latest", 893_286_638, 1),
        ("random", 893_286_638, 1),
        ("time", 893_286_638, 0),
        ("given", 893_286_638, 0),
        ("latest", 12, 0),
        ("random", np.nan, 0),
    ],
)
def test_summary_recommends_the_time_split_only_for_dates(method, last_time, expected_count):
    sentences = describe_launch_split({"split": {"method": method}}, np.array([last_time]))
    assert len(sentences) == expected_count
    assert all("set split.method to time" in sentence for sentence in sentences)
