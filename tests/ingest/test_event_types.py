import pandas as pd
import pytest
from ruamel.yaml import YAML

from ncf.core.errors import UserError
from ncf.ingest.event_batch import read_event_batch
from ncf.ingest.settings import SourceSettings
from ncf.preprocessing.reindex import reindex_log
from tests.ingest.reading import read_log

LOG = "user,item,kind,time\nu,a,View,1\nu,a, add  to Cart ,2\nv,b,,3\nv,a,PURCHASE,4\nv,b,view,5\n"
TYPED = {"columns": {"event": "kind"}}


def list_types(log):
    result = reindex_log(log)
    names = result.metadata["event_types"]
    return [names[code] for code in result.interactions["event"].to_pylist()]


def test_names_ignore_case_and_spaces_and_blanks_are_counted(tmp_path):
    log = read_log(tmp_path / "a.csv", LOG, **TYPED)
    assert list_types(log) == ["view", "add to cart", "purchase", "view"]
    assert reindex_log(log).metadata["event_types"] == ["add to cart", "purchase", "view"]
    assert log.dropped_counts["no_event_type"] == 1


def test_numeric_codes_are_equal_as_floats_and_as_text(tmp_path):
    frame = pd.DataFrame({"user": list("uuv"), "item": list("aba"), "kind": [1, None, 4]})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "a.csv", index=False)
    for name in ("a.parquet", "a.csv"):
        assert list_types(read_log(tmp_path / name, **TYPED)) == ["1", "4"]


def test_column_without_header_shifts_later_fields(tmp_path):
    text = "1,buy,7,1700000000\n2,pv,8,1700000100\n"
    log = read_log(tmp_path / "a.csv", text, columns={"event": 1})
    assert log.schema.field_indices == {"user": 0, "event": 1, "item": 2, "time": 3}


def test_where_and_types_combine(tmp_path):
    log = read_log(tmp_path / "a.csv", LOG, where={"kind": ["view", "PURCHASE"]}, **TYPED)
    assert list_types(log) == ["purchase", "view"]


@pytest.mark.parametrize("reference", [None, "none"])
def test_column_is_never_detected(tmp_path, reference):
    text = "user,item,event\nu,a,view\nv,b,buy\n"
    log = read_log(tmp_path / "a.csv", text, columns={"event": reference}, where={})
    assert log.events.column_names == ["user", "item", "rating", "time"]


def test_blank_quantity_is_allowed_but_text_is_not(tmp_path):
    text = "user;item;kind;quantity\nu;a;view;\nu;b;view;NULL\nv;a;buy;2,5\n"
    log = read_log(tmp_path / "a.csv", text, **TYPED)
    assert str(log.events["rating"].to_pylist()) == "[nan, nan, 2.5]"
    assert log.schema.decimal == ","
    with pytest.raises(UserError, match='line 3: "many"'):
        read_log(tmp_path / "a.csv", text.replace("NULL", "many"), **TYPED)


def test_column_of_ids_is_rejected(tmp_path):
    text = "user,item,kind\n" + "".join(f"u{n % 9},i{n % 7},k{n}\n" for n in range(101))
    with pytest.raises(UserError, match="101 distinct values"):
        read_log(tmp_path / "a.csv", text, **TYPED)


@pytest.mark.parametrize(
    ("values", "targets"), [(("view", "view", "Buy"), ["buy"]), (("1", "4", "1"), ["4"])]
)
def test_mixed_events_get_types_offered_before_where(tmp_path, values, targets):
    text = "user,item,behavior_type,time\nu,a,{},1\nu,b,{},2\nv,a,{},3\n".format(*values)
    with pytest.raises(UserError) as error:
        read_log(tmp_path / "a.csv", text, columns={"rating": "none"})
    message, _, block = str(error.value).partition("\n\n")
    assert message.index("`targets: ") < message.index("`where: ")
    params = YAML(typ="safe").load(block)
    assert params["source"]["columns"]["event"] == "behavior_type"
    assert params["binarize"] == {"targets": targets}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("user,item,kind,time\nu,a,VIEW,9\nu,b,,9\n", ["view"]),
        ("item,event\na,view\nb,Purchase\n", ["view", "purchase"]),
        ("u,a,view,9\n", ["view"]),
        ("user,item,time\nu,a,9\n", None),
    ],
)
def test_new_events_carry_types(tmp_path, text, expected):
    schema = read_log(tmp_path / "a.csv", LOG, **TYPED).schema
    (tmp_path / "new.csv").write_text(text)
    batch = read_event_batch(tmp_path / "new.csv", SourceSettings(**TYPED), schema)
    assert (batch.type_names and batch.type_names.to_pylist()) == expected


@pytest.mark.parametrize("text", ["item,action\na,view\n", "user,item,what\nu,a,3\n"])
def test_new_events_with_renamed_type_column_are_rejected(tmp_path, text):
    schema = read_log(tmp_path / "a.csv", LOG, **TYPED).schema
    (tmp_path / "new.csv").write_text(text)
    with pytest.raises(UserError, match="Name that column `event`"):
        read_event_batch(tmp_path / "new.csv", SourceSettings(**TYPED), schema)
