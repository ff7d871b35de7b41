"""`read_source` reads the attributes that source.item_columns names, and suggests the others."""

import json
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from ncf.core.errors import UserError
from ncf.ingest.formats.raw_table import build_raw_table
from ncf.ingest.item_tables import merge_item_rows
from ncf.ingest.items_file import ItemsFile
from ncf.ingest.reader import read_source
from ncf.ingest.settings import SourceSettings
from tests.ingest.file_builders import build_delimited, build_parquet, build_xlsx, build_zip
from tests.ingest.reading import read_log

LOG = "user,item,rating,brand,Description\nu,A,5,log,Tin cup\n,B,4,log,Lost\nv,B,3,log,\n"
HEADER = ["sku", "brand", "price", "organic", "tags", "blurb", "embedding"]
ROWS = [
    ["A", "007", 5.0, True, ["tea", "green"], "Loose leaf", [0.5, 1.5]],
    ["B", None, 1299.5, False, None, None, None],
    ["C", "Acme", None, None, ["cup"], "Tin", [2.5, -0.25]],
]
ITEM_COLUMNS = {"features": HEADER[1:5], "text": ["blurb"], "vector": "embedding"}
EXPECTED = {
    "id": ["A", "B", "C"],
    "feature:brand": ["007", None, "Acme"],
    "feature:price": ["5", "1299.5", None],
    "feature:organic": ["true", "false", None],
    "feature:tags": ["tea|green", None, "cup"],
    "text:blurb": ["Loose leaf", None, "Tin"],
    "vector:embedding": [[0.5, 1.5], None, [2.5, -0.25]],
}
FLAT_ROWS = [[str(cell) if isinstance(cell, list) else cell for cell in row] for row in ROWS]
ITEMS_FILES = {
    "items.csv": build_delimited([["Export"], HEADER, *FLAT_ROWS]).encode(),
    "items.xlsx": build_xlsx([HEADER, *FLAT_ROWS]),
    "items.parquet": build_parquet(dict(zip(HEADER, zip(*ROWS, strict=True), strict=True))),
    "items.jsonl": "\n".join(
        json.dumps(dict(zip(HEADER, row, strict=True))) for row in ROWS
    ).encode(),
}
U_ITEM_FLAGS = "|".join("1" if index in (3, 18) else "0" for index in range(19))
ARCHIVES = {
    "100k": {
        "u.data": "1\t1\t5\t9\n",
        "u.item": f"1|Rango (2011)||||{U_ITEM_FLAGS}\n2|Other||||1{'|0' * 18}\n",
    },
    "1m": {
        "ratings.dat": "1::1::5::9\n",
        "movies.dat": "1::Rango (2011)::Animation|Western\n2::Other::\n",
    },
    "32m": {
        "ratings.csv": "userId,movieId,rating,timestamp\n1,1,5,9\n",
        "movies.csv": "movieId,title,genres\n1,Rango (2011),Animation|Western\n"
        "2,Other,(no genres listed)\n",
    },
    "recbole": {
        "ml-100k.inter": "user_id:token\titem_id:token\tr\tt\n1\t1\t5\t9\n",
        "ml-100k.item": "a\tb\tc\td\n1\tRango\t2011\tAnimation Western\n2\tOther\tV\tunknown\n",
    },
}


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_with_items(items_text, **item_columns):
    Path("items.csv").write_text(items_text)
    return read_log(Path("log.csv"), LOG, items="items.csv", item_columns=item_columns)


@pytest.mark.parametrize("file_name", ITEMS_FILES)
def test_every_format_gives_the_same_attributes(file_name):
    Path(file_name).write_bytes(ITEMS_FILES[file_name])
    log = read_log(Path("log.csv"), LOG, items=file_name, item_columns=ITEM_COLUMNS)
    assert log.item_attributes.to_pydict() == EXPECTED
    assert log.event_attributes is None
    assert log.titles is None
    summary = f'  feature: column "price" of {file_name}: 2 of 3 items have a value'
    assert f"{summary}, such as '5', '1299.5'" in log.messages


def test_columns_of_a_file_without_header_are_indices():
    log = read_with_items("A,3,Tin cup\nB,4,Oak tray\n", features=[1], text=[2])
    assert log.item_attributes.to_pylist()[1] == {"id": "B", "feature:1": "4", "text:2": "Oak tray"}
    assert log.titles is None


@pytest.mark.parametrize(("title", "expected"), [("", ["A"]), ("Yogurt", ["A", "Total"])])
def test_row_of_totals_is_not_an_item(title, expected):
    log = read_with_items(f"sku,title,price\nA,Cup,3\nTotal,{title},3\n", features=["price"])
    assert log.item_attributes["id"].to_pylist() == expected
    assert any("holds totals" in message for message in log.messages) == (not title)


def test_title_takes_precedence_over_description():
    log = read_with_items("sku,description,title\nA,Holds tea,Cup\n", text=["description"])
    assert log.titles.to_pylist() == [{"id": "A", "title": "Cup"}]


@pytest.mark.parametrize("items", ["data/sources/no-titles.txt", "log.csv"])
def test_log_columns_are_never_known_in_advance(items):
    log = read_log(Path("log.csv"), LOG, items=items, item_columns={"text": ["description"]})
    assert log.event_attributes.to_pydict() == {"text:description": ["Tin cup", None]}
    assert log.item_attributes.to_pydict() == {"id": []}
    assert '  columns not read: "brand"' in log.messages


def test_files_of_a_given_split_are_aligned_by_column_name():
    Path("split").mkdir()
    Path("split/train.csv").write_text("user,item,price\nu,A,1.299\n,A,7\nv,B,2\n")
    Path("split/test.parquet").write_bytes(
        build_parquet({"price": [0.5], "item": ["B"], "user": ["u"]})
    )
    log = read_log(Path("split"), item_columns={"features": ["price"]})
    assert log.event_attributes.to_pydict() == {"feature:price": ["1.299", "2", "0.5"]}


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.sampled_from(["a", "b", ""]), st.sampled_from([None, 1, 2, 3]))))
def test_conflicts_match_counter_reference(rows):
    counts = {item: Counter() for item, _ in rows if item}
    for item, value in rows:
        if item and value:
            counts[item][value] += 1
    selected = [count.most_common(1)[0][0] if count else None for count in counts.values()]

    def build_columns(values):
        return {
            "text": pa.chunked_array([[value and str(value) for value in values]], pa.string()),
            "vector": pa.chunked_array(
                [[value and [0, value] for value in values]], pa.large_list(pa.float32())
            ),
        }

    ids = pa.table({"id": pa.array([item for item, _ in rows], pa.string())})
    file = ItemsFile(build_raw_table(ids, "items", ["id"], str), 0, None)
    table, warnings = merge_item_rows(file, build_columns([value for _, value in rows]))
    expected = pa.table({"id": pa.array(list(counts), pa.string()), **build_columns(selected)})
    assert table.to_pydict() == expected.to_pydict()
    conflict_count = sum(len(count) > 1 for count in counts.values())
    reported = [int(warning.split()[1]) for warning in warnings if "conflicting" in warning]
    assert reported == ([conflict_count] if conflict_count else [])


@pytest.mark.parametrize(
    ("item_columns", "message"),
    [
        ({"features": ["user"]}, "is the user of each event"),
        ({"text": ["rating"]}, "is the rating of each event"),
        ({"features": ["sku"]}, "is the item id"),
        ({"features": ["size", "Size"]}, 'names column "size" of items.csv twice'),
        ({"features": ["embedding"]}, "holds vectors"),
        ({"vector": "size"}, "is one number, not a vector"),
        ({"features": ["sise"]}, "not a column of log.csv or items.csv. Did you mean `size`"),
    ],
)
def test_unsuitable_column_is_rejected(item_columns, message):
    with pytest.raises(UserError, match=message):
        read_with_items("sku,size,embedding\nA,1,0.5 0.5\n", **item_columns)


def test_unmatched_ids_are_reported():
    with pytest.raises(UserError, match=r"has none of the log's 2 items. It lacks 'A', 'B'"):
        read_with_items("sku,size\na,1\n", features=["size"])
    text = "user,item\nu,A\nu,B\nv,a\n"
    log = read_log(Path("log.csv"), text, items="items.csv", item_columns={"features": ["size"]})
    assert log.messages[-1].startswith("items.csv has only 1 of the log's 3 items.")


@pytest.mark.parametrize("layout", ARCHIVES)
def test_movielens_archive_has_genres_and_year(layout):
    item_columns = {"features": ["genres", "year"], "text": ["title"]}
    log = read_log(Path("ml.zip"), build_zip(ARCHIVES[layout]), item_columns=item_columns)
    attributes = log.item_attributes.to_pydict()
    assert attributes["feature:genres"] == ["Animation|Western", None]
    assert attributes["feature:year"] == ["2011", None]
    assert attributes["text:title"][1] == "Other"
    plain_log = read_log(Path("ml.zip"))
    assert plain_log.item_attributes is None
    assert yaml.safe_load(plain_log.messages[-1])["source"]["item_columns"] == item_columns


def test_items_file_is_joined_to_an_archive():
    Path("items.csv").write_text("item,studio\n3,X\n1.0,Y\n")
    options = {"items": "items.csv", "item_columns": {"features": ["studio", "year"]}}
    log = read_log(Path("ml.zip"), build_zip(ARCHIVES["1m"]), **options)
    assert log.item_attributes.to_pydict() == {
        "id": ["3", "1.0", "2"],
        "feature:studio": ["X", "Y", None],
        "feature:year": [None, "2011", None],
    }


def test_suggested_params_read_the_source():
    header = ["sku", "name", "brand", "price", "ean", "image", "units_sold", "notes", "embedding"]
    rows = [
        [
            item,
            f"Cup {n}",
            f"b{n % 3}",
            n + 0.5,
            10**12 + n,
            f"{n}.png",
            n,
            f"Holds {n} cl",
            "0.5 0.5",
        ]
        for n, item in enumerate("ABCDEFGHIJKLMNOPQRSTUVWX")
    ]
    messages = read_with_items(build_delimited([header, *rows])).messages
    assert "add `content` to run.baselines" in messages[-2]
    source = yaml.safe_load(messages[-1])["source"]
    expected = {"features": ["brand", "price"], "text": ["name", "notes"], "vector": "embedding"}
    assert source["item_columns"] == expected
    assert read_source(SourceSettings(**source)).item_attributes.num_columns == 6
    source["item_columns"]["text"] = []
    messages = read_source(SourceSettings(**source)).messages
    assert messages[-1] == "  not in source.item_columns: 'name', 'notes'"


def test_title_in_the_log_is_suggested():
    source = yaml.safe_load(read_log(Path("log.csv"), LOG).messages[-1])["source"]
    assert source["item_columns"] == {"text": ["Description"]}
