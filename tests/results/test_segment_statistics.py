"""Verdicts by segment: none for small segments, and no more false positives for many."""

import numpy as np
import pyarrow as pa
import pytest

from ncf.report.tables import format_csv, format_table
from ncf.results.comparison import ResultPair, SegmentedPair, compare_results, compare_segments
from ncf.results.comparison_table import format_comparisons
from ncf.results.metric_types import MetricName
from ncf.results.records import serialize_comparisons
from ncf.results.revision import Revision
from ncf.results.run_table import build_run_table
from ncf.results.segment_metrics import summarize_segments
from ncf.results.segment_table import format_segments
from ncf.results.segmentation import Segmentation, select_segment

METRIC = MetricName("full", "hr@10")
USERS = np.arange(120)
MASKS = {"a": USERS < 50, "b": (USERS >= 50) & (USERS < 91), "small": USERS >= 91}


def build_ranks(is_hit, digest="same"):
    columns = {"user": np.arange(len(is_hit)), "full": np.where(is_hit, 1, 99)}
    return [pa.table(columns, metadata={"full": digest})]


def compare(old, new, masks):
    return compare_segments([SegmentedPair("gmf", ResultPair(old, new), [METRIC], masks)])


def build_segment_table(old, new, masks):
    revisions = [
        Revision(name, {}, {"gmf": ranks}, [], {"gmf": [0]}, {})
        for name, ranks in [("old", old), ("new", new)]
    ]
    segmentations = dict.fromkeys(["old", "new"], Segmentation("shop", "", masks))
    return build_run_table(revisions, [METRIC], None, segmentations)


def has_verdict(comparisons):
    return any(comparison.verdict in ("better", "worse") for comparison in comparisons)


def test_opposite_changes_get_their_own_verdicts_and_a_small_segment_none():
    comparisons = compare(build_ranks(USERS < 50), build_ranks(USERS >= 50), MASKS)
    records = serialize_comparisons("old", "new", "test", comparisons, [], "shop")
    assert records["by"] == "shop"
    assert [(row["segment"], row["users"], row["verdict"]) for row in records["comparisons"]] == [
        ("a", (50, 50), "worse"),
        ("b", (41, 41), "better"),
        ("small", (29, 29), None),
    ]


def test_runs_with_different_held_out_items_are_not_segmented():
    [comparison] = compare(build_ranks(USERS[:70] < 5, "other"), build_ranks(USERS < 5), MASKS)
    assert (comparison.segment, comparison.verdict) == ("(all)", "not comparable")


@pytest.mark.slow
@pytest.mark.parametrize(("segment_count", "hit_rate"), [(1, 0.3), (20, 0.3), (20, 0.05)])
def test_equal_models_differ_in_at_most_one_run_in_twenty(segment_count, hit_rate):
    run_count = 400
    rng = np.random.default_rng(0)
    users = np.arange(800)
    masks = {str(index): users % segment_count == index for index in range(segment_count)}
    alarm_count = 0
    for _ in range(run_count):
        old, new = (build_ranks(rng.random(len(users)) < hit_rate) for _ in range(2))
        alarm_count += has_verdict(compare(old, new, masks))
    assert alarm_count <= 29  # the 98th percentile of Binomial(400, 0.05)


def test_many_segments_raise_false_positives_only_if_tested_separately():
    rng = np.random.default_rng(0)
    users = np.arange(800)
    masks = {str(index): users % 20 == index for index in range(20)}
    separate_count = 0
    joint_count = 0
    table_count = 0
    for _ in range(20):
        old, new = (build_ranks(rng.random(len(users)) < 0.3) for _ in range(2))
        pairs = [
            ResultPair(select_segment(old, mask), select_segment(new, mask))
            for mask in masks.values()
        ]
        separate_count += any(
            has_verdict(compare_results({"gmf": pair}, [METRIC])) for pair in pairs
        )
        joint_count += has_verdict(compare(old, new, masks))
        rows = build_segment_table(old, new, masks).rows
        table_count += any(not row.cells[METRIC].mark for row in rows)
    assert separate_count >= 8  # 1 - 0.95^20 is 64%
    assert joint_count <= 3
    assert table_count == joint_count


def test_table_marks_the_best_row_within_each_large_segment():
    table = build_segment_table(build_ranks(USERS < 50), build_ranks(USERS >= 50), MASKS)
    rows = [line.split(",") for line in format_csv(table).splitlines()]
    assert [[*row[:6], row[-1]] for row in rows] == [
        ["segment", "revision", "model", "seeds", "users", "full.hr@10", "full.hr@10 mark"],
        ["a", "old", "gmf", "1", "50", "1.0", "best"],
        ["a", "new", "gmf", "1", "50", "0.0", ""],
        ["b", "old", "gmf", "1", "41", "0.0", ""],
        ["b", "new", "gmf", "1", "41", "1.0", "best"],
        ["small", "old", "gmf", "1", "29", "0.0", ""],
        ["small", "new", "gmf", "1", "29", "1.0", ""],
    ]


def test_labels_stay_text_in_every_output():
    masks = {"=1+1\x1b[2J\n<b>": USERS < 100, "007": USERS >= 100}
    old = build_ranks(USERS < 50)
    new = build_ranks(USERS >= 50)
    table = build_segment_table(old, new, masks)
    details = summarize_segments({"gmf": new}, Segmentation("shop", "", masks), [METRIC], 0)
    texts = [
        format_segments(details, "shop"),
        format_comparisons(compare(old, new, masks), [], "shop"),
        format_table(table, "text", "test"),
    ]
    for text in texts:
        assert "=1+1 [2J <b>" in text
        assert "007" in text
    assert "20 !" in texts[0]
    assert r"\[2J \<b\>" in format_comparisons(compare(old, new, masks), [], "shop", True)
    assert "\n'=1+1 [2J <b>," in format_csv(table)
