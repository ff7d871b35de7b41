"""`where`, `max_per` and `min_cold`, against a brute-force reference."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ncf.cli.list_conditions import merge_conditions, parse_condition
from ncf.protocol.top_k import NO_ITEM
from ncf.serving.catalog_columns import CatalogColumns
from ncf.serving.errors import FieldError
from ncf.serving.filters import ItemFilter
from ncf.serving.id_index import IdIndex

TAGS = st.sampled_from("abcd")
ITEMS = st.fixed_dictionaries(
    {
        "score": st.integers(-3, 3),
        "tags": st.lists(TAGS, max_size=3),
        "brand": st.lists(TAGS, max_size=1),
        "price": st.none() | st.sampled_from([0.5, 1, 2.25, 3]),
        "is_cold": st.booleans(),
    }
)
CATALOG = pa.table(
    {
        "column:category": ["Kitchen", "garden|kitchen", "Pots, pans", None, "1..2"],
        "column:size": ["5", "2.5", "007", "9007199254740993", "-1"],
        "column:is_listed": ["true", "false", "true", None, "false"],
        "column:added": ["1704067200", "1706745600", None, None, None],  # 1 January, 1 February
    }
)


def select_list(catalog, scores, item_filter, cold_items=()):
    item_index = IdIndex(pa.chunked_array([list(map(str, range(len(scores))))]), "item")
    columns = CatalogColumns(catalog, len(scores))
    rules = item_filter.resolve(item_index, columns, np.array(cold_items, int))
    [items] = rules.select_lists(np.array([scores], np.float32)).items
    return items[items != NO_ITEM].tolist(), rules.warnings


def select_matches(where):
    return select_list(CATALOG, [0] * len(CATALOG), ItemFilter(10, where=where))


def select_by_brute_force(items, k, tags, min_price, max_per, min_cold):
    ranking = sorted(range(len(items)), key=lambda index: -items[index]["score"])
    if tags is not None:
        ranking = [index for index in ranking if set(tags) & set(items[index]["tags"])]
    if min_price is not None:
        ranking = [index for index in ranking if (items[index]["price"] or 0) >= min_price]
    selected = set()
    cold_ranking = [index for index in ranking if items[index]["is_cold"]]
    for length, candidates in ((min_cold, cold_ranking), (k, ranking)):
        for candidate in candidates:
            trial = selected | {candidate}
            counts = Counter(
                (name, value) for name in max_per for i in trial for value in set(items[i][name])
            )
            if len(trial) <= length and all(n <= max_per[name] for (name, _), n in counts.items()):
                selected = trial
    return [index for index in ranking if index in selected]


@settings(max_examples=150)
@given(
    items=st.lists(ITEMS, min_size=1, max_size=8) | st.lists(ITEMS, min_size=25, max_size=30),
    k=st.integers(1, 6),
    tags=st.none() | st.lists(TAGS, max_size=3),
    min_price=st.none() | st.sampled_from([0.5, 2.25]),
    max_per=st.dictionaries(st.sampled_from(["tags", "brand"]), st.integers(1, 2)),
    min_cold=st.integers(0, 3),
)
def test_lists_match_brute_force(items, k, tags, min_price, max_per, min_cold):
    cells = {
        "column:tags": ["|".join(item["tags"]) or None for item in items],
        "column:brand": ["|".join(item["brand"]) or None for item in items],
        "column:price": [item["price"] and str(item["price"]) for item in items],
    }
    catalog = pa.table({name: pa.array(values, pa.string()) for name, values in cells.items()})
    where = {} if tags is None else {"tags": tags}
    if min_price is not None:
        where["price"] = {"min": min_price}
    min_cold = min(min_cold, k)
    item_filter = ItemFilter(k, where=where, max_per=max_per, min_cold=min_cold)
    cold_items = [index for index, item in enumerate(items) if item["is_cold"]]
    actual, _ = select_list(catalog, [item["score"] for item in items], item_filter, cold_items)
    assert actual == select_by_brute_force(items, k, tags, min_price, max_per, min_cold)


def test_cap_fills_list_from_far_down_the_ranking():
    catalog = pa.table({"column:brand": ["a"] * 500 + ["b"] * 500 + ["c"]})
    item_filter = ItemFilter(3, max_per={"brand": 1})
    assert select_list(catalog, -np.arange(1001), item_filter) == ([0, 500, 1000], [])


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"category": " KITCHEN"}, [0, 1]),
        ({"category": np.array(["garden", "Pots, pans"])}, [1, 2]),
        ({"category": []}, []),
        ({"size": "5.0"}, [0]),
        ({"size": [5.0, "2.50"]}, [0, 1]),
        ({"size": "007"}, [2]),
        ({"size": 9007199254740993}, [3]),
        ({"size": {"min": None, "max": "2.5"}}, [1, 4]),
        ({"is_listed": True}, [0, 2]),
        ({"is_listed": "TRUE", "category": "kitchen"}, [0]),
        ({"added": "2024-02-01"}, [1]),
        ({"added": {"max": "2024-01-31T23:00:00Z"}}, [0]),
    ],
)
def test_values_compare_as_normalized(where, expected):
    assert select_matches(where) == (expected, [])


@pytest.mark.parametrize("value", [7, 9007199254740992, "five"])
def test_value_that_no_item_has_warns(value):
    items, [warning] = select_matches({"size": [value, 5]})
    assert items == [0]
    assert f"No item has '{value}' in column 'size'" in warning


@pytest.mark.parametrize(
    ("options", "field", "message"),
    [
        ({"where": {"categroy": "a"}}, "where.categroy", "Did you mean `category`"),
        ({"where": {"size": None}}, "where.size", "expected text"),
        ({"where": {"size": {"low": 1}}}, "where.size", "`min`, `max` or both"),
        ({"where": {"size": {"min": 2, "max": 1}}}, "where.size", "exceeds"),
        ({"where": {"size": {"min": float("nan")}}}, "where.size.min", "finite number"),
        ({"where": {"category": {"min": 1}}}, "where.category", "needs numbers"),
        ({"where": "size=5"}, "where", "expected a dict"),
        ({"max_per": {"size": 0}}, "max_per.size", "1 or more"),
        ({"min_cold": 4}, "min_cold", "at most k"),
    ],
)
def test_invalid_filter_names_its_field(options, field, message):
    with pytest.raises(FieldError, match=message) as error:
        select_list(CATALOG, [0] * len(CATALOG), ItemFilter(3, **options))
    assert error.value.field == field


def test_min_cold_warns_if_it_cannot_be_met():
    item_filter = ItemFilter(2, where={"is_listed": True}, min_cold=1)
    assert "has no item without training" in select_list(CATALOG, [0] * 5, item_filter)[1][0]
    assert "0 of the model's 1 item" in select_list(CATALOG, [0] * 5, item_filter, [4])[1][0]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["category=Pots, pans"], [2]),
        (["category=garden", "category=Pots, pans"], [1, 2]),
        (["category=garden|Pots, pans"], [1, 2]),
        (["category==1..2"], [4]),
        (["size=-1..2.5"], [1, 4]),
        (["size=..2"], [4]),
        (["size >= 2.5", "size<7"], [0, 1]),
        (["size>2.5", "size<=5"], [0]),
        (["added=2024-01-15.."], [1]),
    ],
)
def test_command_line_conditions(arguments, expected):
    assert select_matches(merge_conditions(list(map(parse_condition, arguments)))) == (expected, [])
