"""Print the test metrics of the blend and of its members on several logs, as means over seeds."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

from tabulate import tabulate

from benchmarks.arguments import parse_params
from benchmarks.datasets import build_params, prepare_dataset
from ncf.artifacts.model_directory import fit_and_write_model, get_model_directory, read_model_spec
from ncf.models._members import select_members
from ncf.results.aggregation import compute_metric_mean, read_run_results
from ncf.results.metric_types import RunsByModel

BLEND = "blend"


def measure_log(
    source: Path, overrides: Mapping[str, object], seeds: list[int], metric_names: list[str]
) -> list[dict[str, object]]:
    """Return a row for each metric: its mean on test for each member and the blend, and a ratio."""
    params = build_params(source, {"run.decay_net": seeds, **overrides})
    with prepare_dataset(source, overrides) as dataset:
        directories: dict[str, list[Path]] = {}
        for blend_seed in seeds:
            member_seeds = select_members(BLEND, params, blend_seed)
            for name, seed in [*member_seeds.items(), (BLEND, blend_seed)]:
                directory = get_model_directory(name, seed, dataset.directory)
                if not directory.exists():
                    spec = read_model_spec(name, seed, params, data_directory=dataset.directory)
                    fit_and_write_model(spec, dataset.directory)
                    directories.setdefault(name, []).append(directory)
        runs_by_model = read_run_results(directories, "test")
        user_count = len(dataset.read_candidates("test").users)
    return [
        {"Users": user_count, "Metric": name, **summarize_runs(runs_by_model, name)}
        for name in metric_names
    ]


def summarize_runs(runs_by_model: RunsByModel, metric_name: str) -> dict[str, float]:
    ranking, metric = metric_name.split(".")
    means = {
        name: fmean(compute_metric_mean([run.ranks], ranking, metric) for run in runs)
        for name, runs in runs_by_model.items()
    }
    best_member_mean = max(mean for name, mean in means.items() if name != BLEND)
    return {**means, "Over the best": means[BLEND] / (best_member_mean or 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    log_help = "a name, a path, and any params as KEY=VALUE"
    parser.add_argument("--log", nargs="+", action="append", required=True, help=log_help)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--figure", nargs="+", default=["full.ndcg@10"])
    options = parser.parse_args()
    rows = []
    for log_name, path, *assignments in options.log:
        overrides = parse_params(assignments)
        for cells in measure_log(Path(path), overrides, options.seeds, options.figure):
            rows.append({"Log": log_name, **cells})
            print(rows[-1], flush=True)
    print(tabulate(rows, "keys", "github", floatfmt=".4f"))


if __name__ == "__main__":
    main()
