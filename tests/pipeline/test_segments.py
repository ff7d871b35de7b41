"""Segments in a project: what reruns, what goes into git, and `--by` on earlier revisions."""

import io
import json

import pandas as pd
import pytest

from tests.logs import create_order_events
from tests.project import parse_executed_stages

MARKUP = "<script>x</script>"


def test_new_segment_retrains_nothing_and_applies_to_earlier_revisions(project):
    log = pd.DataFrame(create_order_events(), columns=["user", "item", "rating", "time"])
    log["Country"] = [MARKUP if user <= 50 else "Peru" for user in log["user"]]
    log.loc[log["user"] == 150, "Country"] = "Tuvalu"
    log["user"] = "customer" + log["user"].astype(str)
    log.to_csv(project.root / "log.csv", index=False)
    baselines = ["popularity", "buy_again"]
    project.set_params(
        {
            "source.path": "log.csv",
            "binarize.repeats": "keep",
            "run.gmf": [],
            "run.baselines": baselines,
        }
    )
    project.repro()
    project.commit()
    unlisted_output = project.run("ncf", "metrics", "--by", "Country")

    project.set_params({"evaluate.segments": ["Contry"]})
    output = project.repro(fails=True)
    assert "Did you mean `Country`?" in output
    assert not parse_executed_stages(output)
    project.set_params({"evaluate.segments": ["Country"]})
    assert parse_executed_stages(project.repro()) == {"evaluate", "report"}
    assert project.run("ncf", "metrics", "--by", "Country") == unlisted_output

    segments = project.read_json("metrics/segments.json")["test"]["Country"]
    user_counts = {label: segment["users"]["full"] for label, segment in segments.items()}
    assert user_counts == {"Peru": 99, MARKUP: 50, "(other)": 1}
    means = {
        label: segments[label]["models"]["buy_again"]["full"]["ndcg@10"]["mean"]
        for label in segments
    }
    overall_mean = project.read_json("metrics/test.json")["buy_again"]["full"]["ndcg@10"]
    weighted_sum = sum(means[label] * count for label, count in user_counts.items())
    assert weighted_sum / 150 == pytest.approx(overall_mean, abs=1e-5)
    assert b"Tuvalu" not in project.read("metrics/segments.json")
    assert b"customer" not in project.read("metrics/segments.json")
    page = project.read("data/report.html").decode()
    assert "&lt;script&gt;x" in page
    assert MARKUP not in page
    assert "Unseen ranking" in page
    assert "unseen" in segments["Peru"]["models"]["buy_again"]

    arguments = ["HEAD", "HEAD", "--models", *baselines, "--by", "Country", "--json"]
    comparisons = json.loads(project.run("ncf", "compare", *arguments))["comparisons"]
    verdicts = {row["segment"]: row["verdict"] for row in comparisons if row["ranking"] == "full"}
    assert verdicts == {"(all)": "better", "Peru": "better", MARKUP: "better", "(other)": None}
    output = project.run("ncf", "table", "HEAD", "--test", "--by", "Country", "--csv")
    table = pd.read_csv(io.StringIO(output)).query("model == 'buy_again'")
    assert dict(zip(table["segment"], table["full.ndcg@10"], strict=True)) == means
