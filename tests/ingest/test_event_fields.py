"""A per-event column needs one entry in the data schema and one in `event_fields`."""

import json
import subprocess
import sys

import pytest

from ncf.data.schema import EVENT_COLUMNS, list_columns
from ncf.ingest.event_fields import EVENT_FIELDS
from ncf.ingest.settings import Columns
from tests.ingest.reading import read_log
from tests.project import ROOT

# Other modules copy both tables on import, so the entries are added in a new process. The first
# import of `event_fields` needs its entry already, so the program inserts that into the source.
NEW_COLUMN_PROGRAM = """
import importlib.util, json, pathlib, sys
from ncf.data.schema import EVENT_COLUMNS, ColumnSpec

EVENT_COLUMNS["price"] = ColumnSpec("float64", 0.0)
table = "EVENT_FIELDS: dict[str, EventField] = {"
entry = '"price": EventField("(unit)?price", lambda c, s: ParsedColumn(read_numbers(c, None))),'
spec = importlib.util.find_spec("ncf.ingest.event_fields")
module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
exec(spec.loader.get_source(spec.name).replace(table, table + entry), vars(module))

from ncf.ingest.event_batch import read_event_batch
from ncf.ingest.settings import SourceSettings
from tests.ingest.reading import read_log

path = pathlib.Path(sys.argv[1])
logs = {
    "detected": read_log(path, "user,Unit Price,item\\nu,2.5,i\\n"),
    "selected": read_log(path, "user,item,paid\\nu,i,3\\n", columns={"price": "paid"}),
    "absent": read_log(path, "user,item,country\\nu,i,SE\\n"),
    "headerless": read_log(path, "1,2,3,4,5\\n"),
}
result = {name: log.events["price"].to_pylist() for name, log in logs.items()}
path.write_text("item,price\\ni,4\\n")
batch = read_event_batch(path, SourceSettings(), logs["detected"].schema)
result["batch"] = batch.columns["price"].tolist()
result["summary"] = logs["detected"].messages[-1]
print(json.dumps(result))
"""


def test_fields_and_settings_cover_the_schema():
    assert EVENT_FIELDS.keys() == EVENT_COLUMNS.keys()
    assert list(Columns.model_fields) == [*list_columns(), "event"]


def test_source_schema_keys_are_stable(tmp_path):
    text = "user;item;rating;date;shop\nu;i;2,5;31.01.2024;a\n"
    schema = read_log(tmp_path / "a.csv", text, where={"shop": "a"}).schema
    assert schema.model_dump() == {
        "header": ["user", "item", "rating", "date", "shop"],
        "column_count": 5,
        "field_indices": {"user": 0, "item": 1, "rating": 2, "time": 3},
        "where_indices": {"shop": 4},
        "delimiter": ";",
        "time_format": "%d.%m.%Y",
        "decimal": ",",
    }


@pytest.mark.slow
def test_new_column_is_read_from_source_and_new_events(tmp_path):
    command = [sys.executable, "-c", NEW_COLUMN_PROGRAM, tmp_path / "a.csv"]
    assert json.loads(subprocess.check_output(command, cwd=ROOT)) == {
        "detected": [2.5],
        "selected": [3.0],
        "absent": [None],
        "headerless": [None],
        "batch": [4.0],
        "summary": "  price: column \"Unit Price\": 1 distinct, such as '2.5'",
    }
