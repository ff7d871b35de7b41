"""A shop with attributes and event types, from its files to a list that holds a new item."""

import pandas as pd

from ncf.api import load
from tests.doc_examples import read_code_blocks
from tests.logs import create_news_events


def write_shop(directory):
    """Each purchase follows a cart. Item i is in category i % 8, as are the items of user i."""
    directory.mkdir()
    purchases = pd.DataFrame(create_news_events(), columns=["user", "item", "event", "time"])
    carts = purchases.assign(event="cart", time=purchases["time"] - 60)[::5]
    pd.concat([purchases.assign(event="purchase"), carts]).to_csv(
        directory / "log.csv", index=False
    )
    items = pd.DataFrame({"item": range(320)})
    items["category"] = "c" + (items["item"] % 8).astype(str)
    items.assign(brand="own", title="A " + items["category"]).to_csv(
        directory / "products.csv", index=False
    )


def test_blend_learns_from_attributes_and_types_and_serves_new_item(project):
    write_shop(project.root / "data/shop")
    project.set_params_from_yaml(read_code_blocks("docs/event-types.md", "yaml")[0])
    project.set_params_from_yaml(read_code_blocks("docs/new-items.md", "yaml")[0])
    project.set_params(
        {
            "source.path": "data/shop/log.csv",
            "source.columns.event": "event",
            "split.method": "time",
            "split.held_out": "next",
            "run.gmf": [],
            "run.decay_net": [0],
            "run.blend": [0],
            "run.baselines": ["trending", "content", "buy_again"],
            "decay_net.epochs": 2,
            "export.models": ["blend"],
        }
    )
    project.repro()
    metrics = project.read_json("metrics/test.json")
    assert metrics["trending"]["cold"]["hr@10"] == 0
    assert metrics["content"]["cold"]["hr@10"] > 0.9
    assert metrics["blend"]["new"]["ndcg@10"] > 2 * metrics["trending"]["new"]["ndcg@10"]
    assert "item has no training rows" in project.read("data/report.html").decode()

    catalog = pd.DataFrame({"item": ["x", "y"], "category": ["c3", "c4"], "brand": "own"})
    model = load(project.root / "data/export/blend", catalog=catalog.assign(title="New"))
    events = pd.DataFrame({"item": ["y", 4], "event": ["cart", "purchase"]})
    assert model.recommend(3, items=["x", "y"])["item"].tolist() == ["x", "y"]
    assert model.recommend(events=events, items=["x", "y", 4])["item"].tolist() == ["y", "x"]
