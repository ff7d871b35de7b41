"""Summarize each model's metrics within each segment, as metrics/segments.json stores them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ncf.core.files import write_json
from ncf.protocol.metrics import METRICS
from ncf.results import keys
from ncf.results.aggregation import (
    EvaluateSettings,
    count_ranked_users,
    read_run_results,
    summarize_metric,
)
from ncf.results.metric_types import MetricName, SeedRanks
from ncf.results.rankings import CATALOG_RANKINGS
from ncf.results.segmentation import Segmentation, select_segment
from ncf.results.segmenter import Segmenter

SEGMENTS_FILE = "metrics/segments.json"  # split name -> segmentation name -> SegmentDetails

# label -> {"users": ranking -> count, "models": model -> ranking -> metric -> MetricSummary}
SegmentDetails = dict[str, dict[str, Any]]


def write_segment_metrics(
    model_directories: Mapping[str, list[Path]],
    settings: EvaluateSettings,
    segmenter: Segmenter,
    project_root: Path,
) -> None:
    """Write SEGMENTS_FILE, for each of `settings.segments` on each split."""
    document: dict[str, dict[str, SegmentDetails]] = {}
    for split_name in ("validation", "test"):
        ranks_by_model = {
            model: [run.ranks for run in runs]
            for model, runs in read_run_results(model_directories, split_name).items()
        }
        document[split_name] = {}
        if not ranks_by_model:
            continue
        first_ranks = next(iter(ranks_by_model.values()))[0]
        for name in settings.segments:
            segmentation = segmenter.build_segmentation(name, split_name, first_ranks)
            document[split_name][name] = summarize_segments(
                ranks_by_model, segmentation, list_segment_metrics(settings), settings.seed
            )
    write_json(document, project_root / SEGMENTS_FILE)


def list_segment_metrics(settings: EvaluateSettings, has_all: bool = False) -> list[MetricName]:
    """Return the per-user metrics that `settings` selects, or all, and always the primary one."""
    metrics = [
        f"{name}@{k}"
        for k in settings.k
        for name in METRICS
        if has_all or name in settings.metrics or f"{name}@{k}" == settings.primary_metric
    ]
    return [
        MetricName(ranking, metric)
        for ranking in CATALOG_RANKINGS
        for metric in dict.fromkeys(metrics)
    ]


def summarize_segments(
    ranks_by_model: Mapping[str, SeedRanks],
    segmentation: Segmentation,
    metric_names: Sequence[MetricName],
    bootstrap_seed: int,
) -> SegmentDetails:
    """Return each segment's user counts, and the metrics that each model supports in it."""
    details: SegmentDetails = {}
    for label, mask in segmentation.masks.items():
        user_counts: dict[str, int] = {}
        summaries: dict[str, dict[str, Any]] = {}
        for model, seed_ranks in ranks_by_model.items():
            segment_ranks = select_segment(seed_ranks, mask)
            for ranking, metric in metric_names:
                summary = summarize_metric(segment_ranks, ranking, metric, bootstrap_seed)
                if summary:
                    summaries.setdefault(model, {}).setdefault(ranking, {})[metric] = summary
                    if ranking not in user_counts:
                        user_counts[ranking] = count_ranked_users(segment_ranks[0], ranking)
        if summaries:
            details[label] = {keys.USER_COUNTS: user_counts, keys.MODELS: summaries}
    return details
