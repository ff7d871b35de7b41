"""The steps of docs/shop.md, run on a small synthetic order log."""

import pandas as pd

from tests.doc_examples import read_code_blocks
from tests.logs import create_order_events

DOC_PATH = "docs/shop.md"
REPEATS_NOTICE = "Only first purchases count"


def write_order_files(data_directory):
    """Write orders.csv and today.csv with the ids that the page uses, and return the orders."""
    columns = ["CustomerID", "StockCode", "Quantity", "Date"]
    orders = pd.DataFrame(create_order_events(), columns=columns)
    orders["CustomerID"] += 17849
    stock_codes = {1: "POST", 5: "85123A", 9: "22423"}
    orders["StockCode"] = orders["StockCode"].astype(object).replace(stock_codes)
    orders["Date"] = pd.to_datetime(orders["Date"], unit="s")
    orders.to_csv(data_directory / "orders.csv", index=False)
    orders[-3:].assign(Date="2024-04-01 09:00").to_csv(data_directory / "today.csv", index=False)
    return orders


def test_shop_tutorial_runs_from_orders_to_recommendations(project, monkeypatch):
    orders = write_order_files(project.root / "data")
    project.set_params({"source.path": "data/orders.csv", "run.gmf": []})
    assert REPEATS_NOTICE in project.repro()
    report_header, _, _ = project.read("data/report.html").decode().partition("<h2>")
    assert REPEATS_NOTICE in report_header
    assert REPEATS_NOTICE in project.run("ncf", "metrics")

    project.set_params(
        {"run.decay_net": [0], "decay_net.batch_size": 256, "decay_net.epochs": 8, "run.blend": [0]}
    )
    repeats_params, export_params = read_code_blocks(DOC_PATH, "yaml")
    evaluate_script, export_script, new_events_script = read_code_blocks(DOC_PATH, "sh")
    project.set_params_from_yaml(repeats_params)
    assert REPEATS_NOTICE not in project.run_shell(evaluate_script)
    metrics = project.read_json("metrics/test.json")["buy_again"]
    recall = {ranking: metrics[ranking]["recall@10"] for ranking in ("new", "full", "repeat")}
    assert recall["new"] < recall["full"] < recall["repeat"]
    assert project.read_json("metrics/dataset.json")["split"]["method"] == "time"
    unseen_metrics = {
        name: values["unseen"]["ndcg@10"]
        for name, values in project.read_json("metrics/test.json").items()
    }
    assert unseen_metrics["blend"] > 2 * unseen_metrics["popularity"]

    project.set_params_from_yaml(export_params)
    project.commit()
    project.run_shell(export_script)
    recommended_items = pd.read_csv(project.root / "lists.csv", dtype=str)["item"]
    assert "POST" not in set(recommended_items)
    assert set(recommended_items[:10]) & set(orders["StockCode"][:4].astype(str))
    manifest = project.read_json("data/export/blend/model.json")
    assert manifest["source"]["path"] == "data/orders.csv"
    assert manifest["source_schema"]["header"] == list(orders.columns)
    assert manifest["data_until"] is None
    assert manifest["commit"] == project.run("git", "rev-parse", "HEAD").strip()
    assert pd.Timestamp(manifest["last_event"]) == orders["Date"].max()

    output = project.run_shell(new_events_script)
    for user_id in (orders["CustomerID"].max(), 17850, "visitor"):
        assert output.count(f"\n{user_id} ") == 10
    monkeypatch.chdir(project.root)
    namespace = {}
    exec(read_code_blocks(DOC_PATH, "python")[0], namespace)
    assert len(namespace["lists"]) == len(namespace["similar_items"]) == 5

    output = project.run("ncf", "recommend", "--user", "017850", "--after", "22423")
    assert "Did you mean '17850'?" in output
    output = project.run("ncf", "recommend", "--all", "lists.csv", "--events", "data/today.csv")
    assert "lists of 150 users" in output
