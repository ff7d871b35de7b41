"""A catalog for serving has the named attributes, and every other column to filter by."""

import pandas as pd
import pyarrow as pa
import pytest

from ncf.core.errors import UserError
from ncf.ingest.catalog import parse_catalog, read_catalog, read_source_catalog
from ncf.ingest.frames import read_frame
from ncf.ingest.reader import read_source
from ncf.ingest.settings import SourceSettings
from tests.ingest.file_builders import build_parquet, build_zip

SETTINGS = SourceSettings(
    item_columns={"item": "code", "features": ["brand", "size"], "text": ["title"], "vector": "e"}
)


def test_catalog_has_attributes_and_filter_columns(tmp_path):
    path = tmp_path / "new.csv"
    path.write_text(
        "Stock;e;Brand;title;code;other\n3,0;1 2;Acme;Cup;A;0.5 0.5\n;;Zed;;A;\n0;;;;B;\n"
    )
    table, warnings = read_catalog(path, SETTINGS)
    assert table.to_pydict() == {
        "id": ["A", "B"],
        "title": ["Cup", None],
        "feature:brand": ["Acme", None],
        "text:title": ["Cup", None],
        "vector:e": [[1, 2], None],
        "column:Stock": ["3", "0"],
        "column:Brand": ["Acme", None],
    }
    [warning] = warnings
    assert "1 id(s) have rows with conflicting values" in warning


def test_frame_may_name_its_id_otherwise_and_hold_nested_columns():
    frame = pd.DataFrame({"specs": [{"a": 1}], "size": [2.0], "item": [7]}).set_index("item")
    table, [warning] = parse_catalog(read_frame(frame), SETTINGS)
    assert table.to_pylist() == [{"id": "7", "feature:size": "2", "column:size": "2"}]
    assert warning.startswith('Column "specs" of The DataFrame is left out')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "does not exist"),
        ("code,brand\n", "has no rows"),
        ("code,brand\n,Acme\n", "has no item id"),
        ("id,sku,brand\n1,2,Acme\n", "could each be the item.*one `item` column"),
        ("code,e\nA,1 2\nB,1 2 3\n", "line 3"),
    ],
)
def test_invalid_catalog_is_rejected(tmp_path, text, message):
    if text:
        (tmp_path / "new.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read_catalog(tmp_path / "new.csv", SETTINGS)


def test_source_catalog_skips_columns_that_reindex_does_not_read(tmp_path):
    path = tmp_path / "items.csv"
    path.write_text('sku,title,weight,note,note\nA,Cup,1.299,"a" b,x\nB,Tray,950,c,y\n')
    table = read_source_catalog(SourceSettings(path="log.csv", items=str(path))).table
    assert table.select(["id", "title", "column:4"]).to_pylist()[1] == {
        "id": "B",
        "title": "Tray",
        "column:4": "y",
    }
    assert "column:weight" not in table.column_names
    assert read_source_catalog(SourceSettings(path="log.csv")) is None


def test_log_as_items_file_gives_only_titles(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("user,item,title,email\nu,A,Cup,u@example.com\n")
    table = read_source_catalog(SourceSettings(path=str(path), items=str(path))).table
    assert table.to_pylist() == [{"id": "A", "title": "Cup"}]


def test_source_catalog_of_movielens_archive(tmp_path):
    path = tmp_path / "ml.zip"
    path.write_bytes(build_zip({"ratings.dat": "1::1::5::9\n", "movies.dat": "1::M (1931)::War\n"}))
    assert read_source_catalog(SourceSettings(path=str(path))).table.to_pylist() == [
        {"id": "1", "title": "M (1931)", "column:genres": "War", "column:year": "1931"}
    ]


@pytest.mark.parametrize("row_count", [0, 1, 2])
def test_unnamed_column_of_any_type_never_fails(tmp_path, row_count):
    columns = {
        "sku": pa.array(["B", "A"]),
        "title": pa.array([None, "Cup"]),
        "map": pa.array([None, [("a", 1)]], pa.map_(pa.string(), pa.int8())),
        "records": pa.array([[], [{"a": 1}]]),
        "image": pa.array([None, b"\xff\x00"]),
        "empty": pa.nulls(2),
        "added": pa.array([None, 10**9], pa.timestamp("ns", "Europe/Oslo")),
        "length": pa.array([None, 90], pa.duration("s")),
        "opens": pa.array([None, 60], pa.time32("s")),
        "half": pa.array([None, 0.5]).cast(pa.float16()),
        "large": pa.array([None, ["a"]], pa.large_list(pa.large_string())),
    }
    path = tmp_path / "items.parquet"
    path.write_bytes(build_parquet({name: array[:row_count] for name, array in columns.items()}))
    (tmp_path / "log.csv").write_text("user,item\nu,A\n")
    settings = SourceSettings(path=str(tmp_path / "log.csv"), items=str(path))
    assert len(read_source(settings).events) == 1
    table = read_source_catalog(settings).table
    assert table["column:added"].to_pylist() == [None, "1"][:row_count]
    assert table["column:large"].to_pylist() == [None, "a"][:row_count]
