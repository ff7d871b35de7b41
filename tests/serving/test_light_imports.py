"""Exports and catalogs are served without the libraries that an install for serving lacks."""

import subprocess
import sys

import pandas as pd

from ncf.serving.storage import write_recommender
from tests.serving.recommenders import FORMAT_2_SAMPLES, fit_recommender
from tests.serving.test_catalog import export_model

SCRIPT = """
import sys
from pathlib import Path

class BlockingFinder:
    def find_spec(self, name, path, target=None):
        if name in {"pandas", "duckdb", "torch", "dvc", "scipy", "python_calamine", "implicit",
                    "charset_normalizer", "jinja2", "matplotlib", "optuna", "pooch"}:
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, BlockingFinder())

from ncf.__main__ import main
from ncf.pipeline.model_selection import apply_catalog_file
from ncf.serving.service import ListService
from ncf.serving.storage import read_recommender

def run_command(*arguments):
    sys.argv = ["ncf", *arguments, "--model", exports[0]]
    try:
        main()
    except SystemExit as error:
        return str(error)

exports = sys.argv[1:]
for export in exports:
    service = ListService(read_recommender(Path(export)))
    service.warm_up()
    if service.info["accepts_events"]:
        events = [{"item": service.search_items("", 1)[0]["item"], "time": 1706745600}]
        assert service.recommend(events=events, explain=True).items[0]["source"] == "model"

for name in ("comma.csv", "semicolon.csv", "catalog.parquet"):
    recommender, warnings = apply_catalog_file(read_recommender(Path(exports[0])), Path(name))
    where = {"price": {"min": 2.5}, "added": {"min": "2024-02-01"}}
    items = ListService(recommender).recommend(where=where).items
    assert [(row["item"], row["title"]) for row in items] == [("2", "Pot; big, red")], warnings

Path("ids.txt").write_text("item\\n1\\n2\\n")
Path("events.csv").write_text("user,item,time\\n1,2,2024-01-01 10:00:00\\n")
assert not run_command("similar", "1", "--catalog", "comma.csv", "--where", "price=1..9")
assert not run_command("recommend", "--after", "1", "--explain", "--exclude", "ids.txt")
assert not run_command("recommend", "--all", "lists.csv", "--events", "events.csv")
assert "pip install duckdb" in run_command("similar", "1", "--catalog", "catalog.jsonl")
assert "pip install python-calamine" in run_command("similar", "1", "--catalog", "catalog.xlsx")
"""


def test_serving_needs_no_library_of_the_pipeline(tmp_path):
    catalog = pd.DataFrame(
        {
            "item": [1, 2, 3],
            "title": ["Pan", "Pot; big, red", "Cup"],
            "price": [1.5, 2.5, 3.5],
            "added": pd.to_datetime(["2024-02-01", "2024-02-01", "2024-01-31"]),
        }
    )
    catalog.to_csv(tmp_path / "comma.csv", index=False)
    catalog.to_csv(tmp_path / "semicolon.csv", index=False, sep=";", decimal=",")
    catalog.to_parquet(tmp_path / "catalog.parquet")
    catalog.to_json(tmp_path / "catalog.jsonl", orient="records", lines=True, date_format="iso")
    catalog.to_excel(tmp_path / "catalog.xlsx", index=False)
    exports = [export_model(name) for name in ("blend", "content", "als")]
    exports += [FORMAT_2_SAMPLES / name for name in ("blend", "buy_again", "decay_net", "gmf")]
    for name in ("mlp", "neumf", "popularity", "trending", "transitions"):
        exports.append(tmp_path / name)
        write_recommender(fit_recommender(name), {}, tmp_path / name)
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT, *exports],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
