from datetime import datetime

import pyarrow as pa
import pytest

from ncf.ingest.event_log import EventLog
from ncf.preprocessing.reindex import reindex_log
from tests.logs import SECONDS_PER_DAY, create_dataset

START = 1_704_067_200  # 2024-01-01
# (user, item, day, the log's label). Days 2 and 3 are validation and test in both methods.
ROWS = [
    (0, 0, 0, "old"),
    (1, 1, 0, None),
    (2, 1, 1, "only"),
    (0, 1, 2, None),
    (1, 0, 2, "new"),
    (2, 0, 2, "new"),
    (0, 2, 3, "sold"),
    (1, 2, 3, "sold"),
    (2, 3, 3, "sold"),
]
EVENTS = [(user, item, 1, START + day * SECONDS_PER_DAY) for user, item, day, _ in ROWS]
SPLITS = [
    {},
    {"method": "time", "validation_from": datetime(2024, 1, 3), "test_from": datetime(2024, 1, 4)},
]


def read_values(dataset, name, *split_names):
    values = dataset.read_interactions(*split_names).item_attributes.table[name].to_pylist()
    return dict(zip(dataset.id_map.items.tolist(), values, strict=True))


@pytest.mark.parametrize("split", SPLITS)
def test_column_of_log_is_known_only_from_rows_of_fit(split):
    labels = {"feature:label": [label for *_, label in ROWS]}
    dataset = create_dataset(EVENTS, event_attributes=labels, **split)
    assert read_values(dataset, "feature:label", "train") == {0: "old", 1: "only", 2: None, 3: None}
    expected = {0: "new", 1: "only", 2: None, 3: None}
    assert read_values(dataset, "feature:label", "train", "validation") == expected
    assert read_values(dataset, "feature:label", "train", "validation", "test")[2] == "sold"


@pytest.mark.parametrize("split", SPLITS)
def test_every_listed_item_is_a_candidate_in_every_period(split):
    brands = list("abcdef")
    dataset = create_dataset(EVENTS, item_attributes={"feature:brand": brands}, **split)
    assert read_values(dataset, "feature:brand", "train") == dict(enumerate(brands))
    for split_name in ("validation", "test"):
        candidates = dataset.read_candidates(split_name)
        assert candidates.item_count in (None, 6)
        assert sorted(dataset.id_map.items[candidates.is_cold_item]) == [2, 3, 4, 5]


def test_reindex_numbers_listed_items_after_those_of_log():
    events = pa.table({"user": ["u", "u", "u"], "item": ["7", "=b", "unlisted"]})
    listed = pa.table({"id": ["new", "'=b", "7.0"], "feature:brand": ["n", "b", "s"]})
    result = reindex_log(EventLog(events, item_attributes=listed))
    assert result.items["id"].to_pylist() == ["7", "=b", "unlisted", "new"]
    assert result.item_attributes.to_pydict() == {"item": [0, 1, 3], "feature:brand": list("sbn")}
