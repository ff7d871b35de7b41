"""The pipeline on a log with event types."""

import pandas as pd

from tests.typed_logs import COLUMNS, START, create_funnel_events


def test_typed_log_from_source_to_export(project):
    events = create_funnel_events()
    events += [(f"u{user}", "gift", "purchase", START + 10**7) for user in range(9)]
    log = pd.DataFrame(events, columns=COLUMNS).rename(columns={"event": "action"})
    log.assign(shop=log["action"].map({"purchase": "till"})).to_csv(
        project.root / "log.csv", index=False
    )
    project.set_params(
        {
            "source.path": "log.csv",
            "source.columns.event": "action",
            "binarize.targets": ["purchase"],
            **{f"run.{name}": [] for name in ("gmf", "mlp", "neumf", "decay_net", "blend")},
            "run.baselines": ["transitions", "buy_again"],
            "evaluate.segments": ["user_activity", "shop"],
            "export.models": ["buy_again"],
        }
    )
    assert "new NDCG@10" in project.repro()
    assert project.read_json("metrics/details.json")["test"]["buy_again"]["users"]["new"] == 9
    assert list(project.read_json("metrics/segments.json")["test"]["shop"]) == ["till"]
    assert "had no earlier event on" in project.run("ncf", "metrics")
    assert "had no earlier event on" in (project.root / "data/report.html").read_text("utf-8")

    (project.root / "new.csv").write_text("item,action\ni7,Cart\ngift,purchase\n")
    output = project.run(
        "ncf", "recommend", "--model", "data/export/buy_again", "--events", "new.csv", "-k", "1"
    )
    assert "i7" in output
