"""Aggregate the stored ranks of each model and seed into the files of metrics/."""

import csv
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

import pyarrow as pa
from pydantic import Field

from ncf.artifacts import keys as artifact_keys
from ncf.artifacts.run_result import RunResult
from ncf.core.files import read_json, read_table, write_json
from ncf.core.settings import DATA_DIRECTORY, Seed, Settings
from ncf.data.schema import ITEM, USER
from ncf.data.split_files import TRAINING_SPLITS, read_periods
from ncf.protocol.metrics import (
    METRICS,
    TOP_LIST_LENGTH,
    compute_exact_mean,
    compute_metric_by_seed,
    get_ranking_depth,
)
from ncf.results import keys
from ncf.results.metric_types import (
    Details,
    MetricMeans,
    MetricSummary,
    ModelDetails,
    RunsByModel,
    SeedRanks,
    SplitDetails,
)
from ncf.results.novelty import SelfInformation, compute_novelty, compute_self_information
from ncf.results.rankings import DISPLAY_ORDER
from ncf.results.segmentation import BUILT_IN_SEGMENTS
from ncf.results.statistics import Interval, compute_bootstrap_interval, compute_coverage

DECIMAL_PLACES = 6

# Relative to the project's root.
DETAILS_FILE = "metrics/details.json"
MEANS_FILE_PATTERN = "metrics/{}.json"  # takes the name of a split
USER_COUNTS_FILE = "metrics/users.json"
CURVES_FILE = "metrics/curves.csv"

# A number is the index of a column in a file with no header.
SegmentName = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]


class EvaluateSettings(Settings):
    k: list[Annotated[int, Field(ge=1, lt=2**31)]] = Field([10], min_length=1)
    metrics: list[Literal["hr", "ndcg", "recall", "mrr", "coverage", "novelty"]] = Field(
        ["hr", "ndcg"], min_length=1
    )
    segments: list[SegmentName] = list(BUILT_IN_SEGMENTS)
    seed: Seed = 0  # of the bootstrap

    @property
    def primary_k(self) -> int:
        """The cutoff at which models are ranked: 10 if it is evaluated, else the first in `k`."""
        return 10 if 10 in self.k else self.k[0]

    @property
    def primary_metric(self) -> str:
        """The metric that selects the best model."""
        return f"ndcg@{self.primary_k}"


def write_metrics(
    model_directories: Mapping[str, list[Path]], settings: EvaluateSettings, project_root: Path
) -> str:
    """Write the metrics over all users, and return the stage's summary."""
    details = {}
    for split_name in ("validation", "test"):
        runs_by_model = read_run_results(model_directories, split_name)
        information = read_self_information(project_root / DATA_DIRECTORY, split_name)
        details[split_name] = {
            model: compute_model_details(runs, settings, information)
            for model, runs in runs_by_model.items()
        }
        means = extract_metric_means(details[split_name], settings.metrics)
        write_json(means, project_root / MEANS_FILE_PATTERN.format(split_name))
    write_json(details, project_root / DETAILS_FILE)
    write_json({keys.USER_COUNTS: _count_users(details)}, project_root / USER_COUNTS_FILE)
    _write_curves(runs_by_model, project_root / CURVES_FILE)  # test, which every model has
    return "The metrics are in metrics/. `ncf metrics` shows them."


def read_run_results(
    model_directories: Mapping[str, list[Path]], split_name: str
) -> dict[str, list[RunResult]]:
    """Return each model's result for each seed. A model with no validation result is omitted."""
    ranks_file = artifact_keys.RANKS_FILE_PATTERN.format(split_name)
    return {
        model: [_read_run_result(directory, split_name) for directory in directories]
        for model, directories in model_directories.items()
        if split_name == "test" or (directories[0] / ranks_file).exists()
    }


def read_self_information(data_directory: Path, split_name: str) -> SelfInformation:
    """Return the items' self-information, from the events before `split_name`."""
    events = read_periods(data_directory, TRAINING_SPLITS[split_name], [USER, ITEM])
    return compute_self_information(events)


def compute_model_details(
    runs: list[RunResult], settings: EvaluateSettings, information: SelfInformation | None = None
) -> ModelDetails:
    """Return one model's entry in details.json, from its result for each seed.

    Without `information`, the entry has no novelty.
    """
    first_run = runs[0]
    rankings = [name for name in DISPLAY_ORDER if name in first_run.ranks.column_names]
    user_counts = {ranking: count_ranked_users(first_run.ranks, ranking) for ranking in rankings}
    return {
        keys.SEEDS: [run.metadata[artifact_keys.SEED] for run in runs],
        keys.USES_ORDER: first_run.metadata[artifact_keys.USES_ORDER],
        keys.BLENDS_POPULARITY: any(run.metadata.get(artifact_keys.FALLBACK) for run in runs),
        keys.USER_COUNTS: user_counts,
        **{
            ranking: _summarize_ranking(runs, ranking, settings, information)
            for ranking in rankings
        },
    }


def count_ranked_users(ranks: pa.Table, ranking: str) -> int:
    return compute_metric_by_seed([ranks], ranking, "hr@1").size


def summarize_metric(
    seed_ranks: SeedRanks, ranking: str, metric: str, bootstrap_seed: int
) -> MetricSummary | None:
    """Return the summary of a per-user metric, or None if the ranks do not support it."""
    values = compute_metric_by_seed(seed_ranks, ranking, metric)  # (seeds, users)
    if not values.size:
        return None
    seed_means = [compute_exact_mean(seed_values) for seed_values in values]
    interval = compute_bootstrap_interval(values.mean(axis=0), bootstrap_seed)
    return _build_summary(seed_means, interval)


def compute_metric_mean(seed_ranks: SeedRanks, ranking: str, metric: str) -> float:
    """Return the unrounded mean of a per-user metric over all seeds and users."""
    return compute_exact_mean(compute_metric_by_seed(seed_ranks, ranking, metric).ravel())


def extract_metric_means(split_details: SplitDetails, metrics: Sequence[str]) -> MetricMeans:
    """Return the means of `metrics`, which are names without a cutoff, such as "ndcg"."""
    means: MetricMeans = {}
    for model, model_details in split_details.items():
        means[model] = {}
        for ranking in model_details[keys.USER_COUNTS]:
            means[model][ranking] = {
                metric: summary[keys.MEAN]
                for metric, summary in model_details[ranking].items()
                if metric.partition("@")[0] in metrics
            }
    return means


def _read_run_result(model_directory: Path, split_name: str) -> RunResult:
    return RunResult(
        read_json(model_directory / artifact_keys.METADATA_FILE),
        read_table(model_directory / artifact_keys.RANKS_FILE_PATTERN.format(split_name)),
        read_table(model_directory / artifact_keys.TOP_FILE_PATTERN.format(split_name)),
    )


def _summarize_ranking(
    runs: list[RunResult],
    ranking: str,
    settings: EvaluateSettings,
    information: SelfInformation | None,
) -> dict[str, MetricSummary]:
    """Return the summary of each metric that the runs support, at each cutoff in `settings.k`."""
    seed_ranks = [run.ranks for run in runs]
    summaries = {}
    for k in dict.fromkeys(settings.k):
        for name in METRICS:
            summary = summarize_metric(seed_ranks, ranking, f"{name}@{k}", settings.seed)
            if summary:
                summaries[f"{name}@{k}"] = summary
        if ranking == "full" and _has_top_k(runs[0], k):
            top_tables = [run.top_items for run in runs]
            coverage = compute_coverage(top_tables, k, runs[0].item_count, settings.seed)
            summaries[f"coverage@{k}"] = _build_summary(coverage.seed_values, coverage.interval)
            novelty = information and compute_novelty(top_tables, k, information, settings.seed)
            if novelty:
                summaries[f"novelty@{k}"] = _build_summary(novelty.seed_values, novelty.interval)
    return summaries


def _has_top_k(run: RunResult, k: int) -> bool:
    """Return whether the stored top lists hold each user's best `k` items."""
    return k <= get_ranking_depth(run.ranks, "full") and min(k, run.item_count) <= TOP_LIST_LENGTH


def _build_summary(seed_means: list[float], interval: Interval) -> MetricSummary:
    summary = {
        keys.MEAN: statistics.fmean(seed_means),
        keys.LOW: interval.low,
        keys.HIGH: interval.high,
    }
    if len(seed_means) > 1:
        summary[keys.SEED_SD] = statistics.stdev(seed_means)
    return {key: round(value, DECIMAL_PLACES) for key, value in summary.items()}


def _count_users(details: Details) -> dict[str, dict[str, int]]:
    """Return the largest user count of any model, by split name and ranking."""
    max_counts = {}
    for split_name, split_details in details.items():
        model_counts = [model_details[keys.USER_COUNTS] for model_details in split_details.values()]
        if model_counts:
            max_counts[split_name] = {
                ranking: max(counts.get(ranking, 0) for counts in model_counts)
                for ranking in DISPLAY_ORDER
                if any(ranking in counts for counts in model_counts)
            }
    return max_counts


def _write_curves(runs_by_model: RunsByModel, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(keys.CURVE_COLUMNS)
        for model, runs in runs_by_model.items():
            for run in runs:
                writer.writerows(_build_curve_rows(model, run))


def _build_curve_rows(model: str, run: RunResult) -> list[tuple[object, ...]]:
    """Return one row of keys.CURVE_COLUMNS for each epoch of `run`."""
    seed = run.metadata[artifact_keys.SEED]
    rows: list[tuple[object, ...]] = []
    for record in run.metadata[artifact_keys.CURVE]:
        validation_value = record[keys.VALIDATION]
        if validation_value is not None:
            validation_value = round(validation_value, DECIMAL_PLACES)
        epoch = record[keys.EPOCH]
        loss = record[keys.LOSS]
        rows.append((model, seed, epoch, loss, validation_value, run.validation_metric))
    return rows
