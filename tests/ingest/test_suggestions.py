"""The suggested params follow from the columns' values, and read the expected rows."""

import csv
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from ncf.core.errors import UserError
from ncf.ingest.reader import read_source
from ncf.ingest.settings import SourceSettings


def build_order_lines(seed=0):
    """Return the lines of 4 orders for each of 20 users, with 3 of 40 items in an order."""
    generator = random.Random(seed)
    lines = []
    for user in range(20):
        for order_number in range(1, 5):
            day = 6 * order_number + generator.randrange(4)
            for line_number, item in enumerate(generator.sample(range(40), 3), 1):
                lines.append(
                    {
                        "row": len(lines),
                        "order": 5000 + 4 * user + order_number,
                        "order_number": order_number,
                        "line": line_number,
                        "user": 100 + user,
                        "email": f"u{user}@example.com",
                        "country": ["DE", "FR", "NL", "SE"][user % 4],
                        "item": 700 + item,
                        "category": f"c{item % 8}",
                        "event": generator.choice(["view", "purchase", "purchase"]),
                        "channel": generator.choice(["web", "app"]),
                        "time": 1_700_000_000 + 86_400 * day + 60 * user,
                    }
                )
    return lines


LINES = build_order_lines()


def write_log(path, keys, header, lines=LINES):
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        if header:
            writer.writerow(header)
        writer.writerows([line[key] for key in keys] for line in lines)
    return path


def get_error_message(path, needs_times=False, **options):
    with pytest.raises(UserError) as caught:
        read_source(SourceSettings(path=str(path), **options), needs_times)
    return str(caught.value)


def get_suggested_block(path, needs_times=False, **options):
    message = get_error_message(path, needs_times, **options)
    return YAML(typ="safe").load(message.partition("\n\n")[2])["source"]


def read_pairs(block):
    events = read_source(SourceSettings(**block)).events
    return list(zip(events["user"].to_pylist(), events["item"].to_pylist(), strict=True))


def list_pairs(lines, user_key="user"):
    return [(str(line[user_key]), str(line["item"])) for line in lines]


@pytest.mark.slow
@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(
    keys=st.permutations(["row", "order", "line", "user", "country", "item", "category", "time"]),
    seed=st.integers(0, 99),
)
def test_user_and_item_are_suggested_in_any_column_order(tmp_path_factory, keys, seed):
    lines = build_order_lines(seed)
    path = write_log(tmp_path_factory.mktemp("log") / "a.csv", keys, list("abcdefgh"), lines)
    assert read_pairs(get_suggested_block(path)) == list_pairs(lines)


def test_email_is_suggested_over_order_name(tmp_path):
    header = ["Name", "Email", "Created at", "Lineitem sku"]
    path = write_log(tmp_path / "a.csv", ["order", "email", "time", "item"], header)
    assert read_pairs(get_suggested_block(path)) == list_pairs(LINES, "email")


@pytest.mark.slow
@pytest.mark.parametrize("order_key", ["order", "order_number"])
@pytest.mark.parametrize(
    "header", [["CUSTOMER_ID", "ORDER_NUMBER", "MATERIAL_NUMBER"], ["a", "b", "c"], None]
)
def test_order_number_is_suggested_as_time_and_not_as_item(tmp_path, header, order_key):
    block = get_suggested_block(write_log(tmp_path / "a.csv", ["user", order_key, "item"], header))
    events = read_source(SourceSettings(**block)).events
    assert read_pairs(block) == list_pairs(LINES)
    assert events["time"].to_pylist() == [line[order_key] for line in LINES]
    assert events["rating"].null_count == len(LINES)


def test_headerless_order_id_is_not_read_as_user(tmp_path):
    path = write_log(tmp_path / "a.csv", ["order", "user", "item", "time"], None)
    assert read_pairs(get_suggested_block(path)) == list_pairs(LINES)


def test_headerless_position_is_not_read_as_rating(tmp_path):
    lines = [line | {"position": line["row"] % 12} for line in LINES]
    path = write_log(tmp_path / "a.csv", ["user", "item", "position"], None, lines)
    expected = {"time": 2, "user": 0, "item": 1, "rating": "none"}
    assert get_suggested_block(path)["columns"] == expected


def test_order_number_is_suggested_only_if_the_split_needs_times(tmp_path):
    keys = ["user", "item", "order_number"]
    path = write_log(tmp_path / "a.csv", keys, keys)
    assert read_pairs({"path": str(path)}) == list_pairs(LINES)
    assert get_suggested_block(path, needs_times=True)["columns"] == {"time": "order_number"}
    source = SourceSettings(path=str(path), columns={"time": "none"})
    assert read_source(source, needs_times=True).events["time"].null_count == len(LINES)


@pytest.mark.slow
@pytest.mark.parametrize("header", [["user", "kind", "thing", "time"], None])
@pytest.mark.parametrize("options", [{}, {"where": {1: ["purchase"]}}])
def test_event_type_is_not_suggested_as_item(tmp_path, header, options):
    path = write_log(tmp_path / "a.csv", ["user", "event", "item", "time"], header)
    lines = [line for line in LINES if line["event"] == "purchase" or not options]
    assert read_pairs(get_suggested_block(path, **options)) == list_pairs(lines)
    assert "`item: 1`" not in get_error_message(path, **options)
    assert '`item: "kind"`' not in get_error_message(path, **options)


def test_column_filtered_to_one_value_is_not_suggested_even_as_last_resort(tmp_path):
    keys = ["user", "channel", "time"]
    message = get_error_message(
        write_log(tmp_path / "a.csv", keys, keys), where={"channel": ["web"]}
    )
    assert message.endswith("Name one in source.columns.item.")


def test_headerless_times_with_slashes_and_t_are_read(tmp_path):
    text = "".join(f"U{n % 3},I{n % 5},2015/06/{13 + n}T19:30:37\n" for n in range(12))
    (tmp_path / "a.csv").write_text(text)
    events = read_source(SourceSettings(path=str(tmp_path / "a.csv"))).events
    assert events["time"].to_pylist() == [1_434_223_837 + 86_400 * n for n in range(12)]
