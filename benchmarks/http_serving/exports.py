"""Build the exports that the benchmark serves: 100,000 users and 50,000 items with columns."""

import shutil
from pathlib import Path

import pyarrow.parquet as pq
from pyarrow import csv

from benchmarks.logs import SHAPES, generate_items, generate_log
from benchmarks.timing import measure_command
from benchmarks.workspace import create_workspace
from ncf.artifacts.export_files import EXPORTS_DIRECTORY
from ncf.artifacts.keys import ID_COLUMN

SHAPE = SHAPES["2m-wide"]
MODEL_NAMES = ["als", "blend"]
PARAMS: dict[str, object] = {
    "source.path": "log.csv",
    "source.items": "items.csv",
    "source.item_columns.item": "item",
    "source.item_columns.title": "title",
    "split.validation": False,
    "run.decay_net": [0],
    "run.blend": [0],
    "blend.members": ["decay_net", "transitions", "trending"],
    "run.baselines": ["als", "transitions", "trending"],
    "export.models": MODEL_NAMES,
    "als.fallback": 0,  # the peers' scores have no popularity term
    # Only serving is timed, so training and evaluation are kept short.
    "evaluate_set.max_full_pairs": 1e7,
    "decay_net.epochs": 1,
    "als.iterations": 3,
}


def build_exports(output_directory: Path) -> None:
    """Write an export for each of MODEL_NAMES, unless `output_directory` has them already."""
    if all((output_directory / name).exists() for name in MODEL_NAMES):
        return
    with create_workspace(PARAMS) as root:
        csv.write_csv(generate_log(SHAPE), root / "log.csv")
        csv.write_csv(generate_items(SHAPE), root / "items.csv")
        measure_command(root, "dvc", "repro", "export")
        shutil.copytree(root / EXPORTS_DIRECTORY, output_directory, dirs_exist_ok=True)


def read_ids(path: Path) -> list[str]:
    """Return the ids of an export's users.parquet or items.parquet, in the model's order."""
    return pq.read_table(path, columns=[ID_COLUMN])[ID_COLUMN].to_pylist()
