"""`evaluate` reads attributes from `items` and from the columns of `events`."""

import pandas as pd
import pytest

from ncf.api import UserError, evaluate

MODELS = {"popularity": {}}
ITEMS = pd.DataFrame({"sku": [f"i{n}" for n in range(40)], "brand": ["a", "b"] * 20})
# Each user's last item has no other event.
EVENTS = pd.DataFrame(
    [
        (f"u{user}", f"i{20 + user if step == 5 else (user + 3 * step) % 20}", step, "red")
        for user in range(12)
        for step in range(6)
    ],
    columns=["user", "item", "time", "color"],
)


def test_attributes_of_both_frames_give_the_cold_ranking():
    events = EVENTS.assign(user=EVENTS["user"].mask(EVENTS.index == 0))
    items = pd.concat([ITEMS, ITEMS[:1].assign(brand="c")])
    source = {"item_columns": {"features": ["brand", "color"]}}
    with pytest.warns(UserWarning, match="1 id.s. have rows with conflicting values"):
        metrics = evaluate(events, MODELS, items=items, source=source, negatives={"count": 5})
    assert set(metrics.query("ranking == 'cold' and part == 'test'")["users"]) == {12}


def test_items_without_named_attributes_are_rejected():
    with pytest.raises(UserError, match=r"none of its columns is named.*'brand'"):
        evaluate(EVENTS, MODELS, items=ITEMS)
