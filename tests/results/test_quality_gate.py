"""The paired comparisons that decide whether a model may be published."""

import numpy as np
import pyarrow as pa
import pytest

from ncf.core.errors import UserError
from ncf.pipeline.quality_gate import Reference, check_quality
from ncf.results.metric_types import MetricName

METRIC_NAME = MetricName("full", "ndcg@10")


def build_ranks(hit_count, user_count=100, digest="this week"):
    """Return ranks whose NDCG is 1 for the first `hit_count` users, and 0 for the others."""
    users = np.arange(user_count)
    columns = {"user": users, "full": np.where(users < hit_count, 1, 99)}
    return pa.table(columns, metadata={"full_alone": digest})


def test_gate_refuses_only_a_clear_loss():
    references = [Reference("a baseline", build_ranks(20)), Reference("the old", build_ranks(50))]
    baseline_line, old_line = check_quality("mine", build_ranks(49), references, METRIC_NAME)
    assert "a baseline: better" in baseline_line
    assert "0.4900 against 0.5000" in old_line
    with pytest.raises(UserError, match=r"(?s)--allow-worse.*the old: worse.*0.3000 against"):
        check_quality("mine", build_ranks(30), references, METRIC_NAME)


@pytest.mark.parametrize(
    ("ranks", "reference_ranks", "expected"),
    [
        (build_ranks(0), build_ranks(90, digest="last week"), "other held-out items"),
        (build_ranks(0, 20), build_ranks(20, 20), "fewer than 30 users"),
        (build_ranks(0), None, "there is none"),
        (None, build_ranks(90), "no validation split"),
    ],
)
def test_gate_says_why_it_cannot_judge(ranks, reference_ranks, expected):
    reference = Reference("the old", reference_ranks, "there is none")
    [line] = check_quality("mine", ranks, [reference], METRIC_NAME)
    assert line.startswith("Cannot judge")
    assert expected in line
