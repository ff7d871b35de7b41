"""Time recommendations from exported models of a log with 50,000 items, and from `implicit`."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from implicit.cpu.als import AlternatingLeastSquares
from tabulate import tabulate
from threadpoolctl import threadpool_limits

from benchmarks.arguments import resolve_path
from benchmarks.timing import measure_command, measure_median_seconds
from benchmarks.workspace import create_workspace
from ncf.api import load
from ncf.artifacts.keys import ID_COLUMN
from ncf.models._item_item import build_user_item_matrix
from ncf.serving.storage import read_recommender

BASELINES = ["als", "item_knn", "transitions", "trending", "buy_again"]
MODEL_NAMES = ["blend", "decay_net", "gmf", *BASELINES]
PARAMS: dict[str, object] = {
    "split.validation": False,
    "run.gmf": [0],
    "run.decay_net": [0],
    "run.blend": [0],
    "blend.members": ["decay_net", "transitions", "trending"],
    "run.baselines": BASELINES,
    "export.models": MODEL_NAMES,
    # Only serving is timed, so training and evaluation are kept short.
    "evaluate_set.max_full_pairs": 1e7,
    "decay_net.epochs": 1,
    "gmf.epochs": 2,
    "gmf.negatives": 4,
    "als.iterations": 3,
}
LATENCY_RUN_COUNT = 300
HEADERS = ["Model", "One list (ms)", "`--user` (s)", "All users (s)", "Against implicit"]


def measure_latency_milliseconds(function: Callable[[], object]) -> float:
    """Return the median duration of a call. Unlike timeit, this keeps garbage collection on."""
    durations = []
    for _ in range(LATENCY_RUN_COUNT):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return 1000 * median(durations)


def measure_implicit_seconds(export_directory: Path) -> float:
    """Return `implicit`'s time for all users with the export's ALS factors.

    It gets one BLAS thread or all cores, whichever is faster.
    """
    recommender = read_recommender(export_directory)
    weights = recommender.model.weights()
    als = AlternatingLeastSquares(64)
    als.user_factors = weights["users"]
    als.item_factors = weights["items"]
    seen_items = build_user_item_matrix(recommender.seen, len(recommender.items))
    recommend_all = partial(als.recommend, np.arange(seen_items.shape[0]), seen_items)
    durations = []
    for thread_count in (1, os.cpu_count()):
        with threadpool_limits(thread_count, "blas"):
            durations.append(measure_median_seconds(recommend_all))
    return min(durations)


def measure_export(export_directory: Path, implicit_seconds: float) -> list[object]:
    """Return the table row of one exported model."""
    model = load(export_directory)
    user_id = pd.read_parquet(export_directory / "users.parquet")[ID_COLUMN][0]
    item_ids = pd.read_parquet(export_directory / "items.parquet")[ID_COLUMN]
    events = pd.DataFrame({"user": user_id, "item": item_ids[100:103]})
    arguments = ["recommend", "--model", export_directory, "--user", user_id]
    run_command = partial(
        subprocess.run, [sys.executable, "-m", "ncf", *arguments], check=True, capture_output=True
    )
    all_users_seconds = measure_median_seconds(model.recommend)
    return [
        export_directory.name,
        measure_latency_milliseconds(partial(model.recommend, [user_id], events=events)),
        measure_median_seconds(run_command),
        all_users_seconds,
        f"{implicit_seconds / all_users_seconds:.1f}x",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=resolve_path, help="the output of `benchmarks.logs 2m-wide`")
    options = parser.parse_args()
    with create_workspace(PARAMS | {"source.path": options.log}) as root:
        measure_command(root, "dvc", "repro", "export")
        exports_directory = root / "data/export"
        implicit_seconds = measure_implicit_seconds(exports_directory / "als")
        rows = [measure_export(exports_directory / name, implicit_seconds) for name in MODEL_NAMES]
    rows.append(["implicit's ALS", None, None, implicit_seconds, None])
    print(tabulate(rows, HEADERS, "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
