"""The unseen ranking in each consumer of ranks, beside results that lack its column."""

import numpy as np
import pyarrow as pa

from ncf.artifacts.run_result import RunResult
from ncf.report.summary import describe_restricted_rankings
from ncf.results.aggregation import EvaluateSettings, compute_model_details, extract_metric_means
from ncf.results.comparison import ResultPair, compare_results
from ncf.results.leaderboard import build_leaderboard
from ncf.results.metric_types import MetricName
from ncf.results.metrics_table import format_leaderboard
from ncf.results.rankings import DESCRIPTIONS, MAIN_RANKINGS
from ncf.results.revision import Revision
from ncf.results.run_table import build_run_table

USERS = np.arange(100)
METRIC_NAMES = [MetricName("full", "hr@10"), MetricName("unseen", "hr@10")]


def build_ranks(full_hit_count, unseen_hit_count=None):
    """Return ranks in which 50 users have an unseen item, or no such column for a count of None."""
    columns = {"user": USERS, "full": np.where(full_hit_count > USERS, 1, 99)}
    if unseen_hit_count is not None:
        columns["unseen"] = np.where(unseen_hit_count > USERS, 1, 99) * (USERS < 50)
    return pa.table(columns, metadata={"full": "same"})


def test_every_main_ranking_has_a_description():
    assert set(DESCRIPTIONS) == set(MAIN_RANKINGS)


def test_unseen_has_its_own_metrics_best_model_and_baseline():
    hit_counts = {"buy_again": (80, 5), "als": (30, 10), "gmf": (20, 30)}
    metadata = {"items": 99, "seed": 0, "uses_order": False}
    top_items = pa.table({"items": [[0]] * len(USERS)})
    runs = {
        model: [RunResult(metadata, build_ranks(*counts), top_items)]
        for model, counts in hit_counts.items()
    }
    split_details = {
        model: compute_model_details(runs[model], EvaluateSettings()) for model in runs
    }
    means = extract_metric_means(split_details, ["hr"])
    assert means["gmf"] == {"full": {"hr@10": 0.2}, "unseen": {"hr@10": 0.6}}
    assert "unseen ranks among the items that the user never had" in format_leaderboard(
        means, split_details
    )

    details = {"validation": split_details, "test": split_details}
    leaderboard = build_leaderboard(details, {"test": runs}, "ndcg@10", ["buy_again", "als"])
    assert leaderboard.selections == {"full": ("buy_again", "buy_again"), "unseen": ("gmf", "als")}
    assert leaderboard.sort_models("unseen") == ["gmf", "als", "buy_again"]
    [text] = describe_restricted_rankings(leaderboard, details, "ndcg@10")
    assert "gmf leads on validation, and reaches 0.600 on test. That is 200% above als" in text


def test_comparison_finds_a_drop_in_unseen_alone():
    pair = ResultPair([build_ranks(50, 40)], [build_ranks(50, 10)])
    verdicts = [comparison.verdict for comparison in compare_results({"gmf": pair}, METRIC_NAMES)]
    assert verdicts == ["no clear difference", "worse"]


def test_results_without_the_column_still_compare_and_tabulate():
    old = [build_ranks(20)]
    new = [build_ranks(50, 10)]
    [comparison] = compare_results({"gmf": ResultPair(old, new)}, METRIC_NAMES)
    assert (comparison.metric_name.ranking, comparison.verdict) == ("full", "better")
    revisions = [
        Revision("new", {}, {"gmf": new}, [], {"gmf": [0]}, {}),
        Revision("old", {}, {"gmf": old}, [], {"gmf": [1]}, {}),
    ]
    rows = build_run_table(revisions, METRIC_NAMES, None).rows
    assert [[cell.mean for cell in row.cells.values()] for row in rows] == [[0.5, 0.2], [0.2]]
