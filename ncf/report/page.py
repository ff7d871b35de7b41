"""Render the report from the template page.html."""

from collections.abc import Mapping
from pathlib import Path

import jinja2
import numpy as np

from ncf.artifacts.run_result import RunResult
from ncf.core.arrow import get_column
from ncf.core.files import read_json, read_table
from ncf.data.event_types import TYPE_NAMES_KEY
from ncf.data.metadata_keys import DATASET_STATS_FILE, SPLIT_METADATA_FILE
from ncf.data.schema import EVENT, ITEM, TIME, USER
from ncf.data.split_files import SPLIT_NAMES, read_history_events, read_periods
from ncf.preprocessing.binarize import format_repeats_notice
from ncf.protocol.metrics import MIN_RELIABLE_USERS
from ncf.protocol.result_keys import NEW_RANK_COLUMN, REPEAT_RANK_COLUMN, TIES_COLUMNS
from ncf.report import charts
from ncf.report.blend_weights import build_blend_sections
from ncf.report.segment_sections import build_segment_sections
from ncf.report.summary import (
    describe_best_model,
    describe_launch_split,
    describe_restricted_rankings,
    describe_task,
)
from ncf.report.user_examples import UserExample, sample_user_examples
from ncf.results.aggregation import DETAILS_FILE, EvaluateSettings, read_run_results
from ncf.results.leaderboard import build_leaderboard
from ncf.results.metric_types import RunsByModel, SplitDetails
from ncf.results.model_ranking import collect_metric_means
from ncf.results.rankings import DESCRIPTIONS, NEW_TARGETS_DESCRIPTION
from ncf.results.segment_metrics import SEGMENTS_FILE
from ncf.results.segmenter import Segmenter

TEMPLATE_PATH = Path(__file__).with_name("page.html")


def write_report(
    model_directories: Mapping[str, list[Path]],
    baseline_names: list[str],
    external_names: list[str],
    settings: EvaluateSettings,
    segmenter: Segmenter,
    source_path: str,
    data_directory: Path,
) -> str:
    """Write report.html to `data_directory`, and return the stage's summary."""
    runs_by_split = {
        split_name: read_run_results(model_directories, split_name)
        for split_name in ("validation", "test")
    }
    details = read_json(data_directory.parent / DETAILS_FILE)
    dataset_stats = read_json(data_directory.parent / DATASET_STATS_FILE)
    segment_details = read_json(data_directory.parent / SEGMENTS_FILE)["test"]
    leaderboard = build_leaderboard(
        details, runs_by_split, settings.primary_metric, baseline_names, external_names
    )
    test_runs = {model: runs_by_split["test"][model] for model in leaderboard.models}
    tie_fractions = {
        model: [_compute_tie_fraction(runs, ranking) for ranking in leaderboard.rankings]
        for model, runs in test_runs.items()
    }
    all_times = get_column(read_periods(data_directory, SPLIT_NAMES, [TIME], all_types=True), TIME)
    test_times = get_column(read_table(data_directory / "split/test.parquet", [TIME]), TIME)
    first_model_details = details["test"][leaderboard.models[0]]
    page = _load_template().render(
        k=settings.primary_k,
        conclusions=[
            *describe_best_model(leaderboard, details, settings.primary_metric),
            *describe_launch_split(dataset_stats, all_times),
        ],
        restricted_conclusions=describe_restricted_rankings(
            leaderboard, details, settings.primary_metric
        ),
        ranking_descriptions=DESCRIPTIONS,
        task_description=describe_task(dataset_stats, source_path, all_times, test_times),
        has_repeats=REPEAT_RANK_COLUMN in first_model_details,
        has_new=NEW_RANK_COLUMN in first_model_details,
        new_description=NEW_TARGETS_DESCRIPTION,
        notices=format_repeats_notice(dataset_stats),
        min_reliable_users=MIN_RELIABLE_USERS,
        leaderboard=leaderboard,
        details=details,
        dataset_stats=dataset_stats,
        chart_sections=_build_chart_sections(
            test_runs, details["test"], leaderboard.rankings, settings.primary_k
        ),
        segment_sections=build_segment_sections(
            segment_details, segmenter, test_runs, leaderboard, settings.primary_metric
        ),
        blend_sections=build_blend_sections(test_runs),
        colors=charts.assign_colors(leaderboard.models),
        tie_fractions=tie_fractions,
        examples=_read_user_examples(test_runs, data_directory),
    )
    report_path = data_directory / "report.html"
    report_path.write_bytes(page.encode())
    return f"The report is {report_path}."


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string(TEMPLATE_PATH.read_text("utf-8"))


def _build_chart_sections(
    test_runs: RunsByModel, test_details: SplitDetails, rankings: list[str], k: int
) -> dict[str, list[charts.Chart]]:
    """Return the charts under each heading."""
    cutoff_charts = []
    for ranking in rankings:
        supported_models = collect_metric_means(test_details, ranking, f"hr@{k}")
        supported_runs = {
            model: runs for model, runs in test_runs.items() if model in supported_models
        }
        cutoff_charts.append(charts.build_cutoff_chart(supported_runs, ranking))
    return {
        "Hit rate by cutoff": cutoff_charts,
        "Learning curves": charts.build_learning_curve_charts(test_runs),
    }


def _compute_tie_fraction(runs: list[RunResult], ranking: str) -> float:
    """Return the fraction of ranked held-out items whose score equals another candidate's."""
    tied_count = sum(np.count_nonzero(get_column(run.ranks, TIES_COLUMNS[ranking])) for run in runs)
    ranked_count = sum(np.count_nonzero(get_column(run.ranks, ranking)) for run in runs)
    return tied_count / max(1, ranked_count)


def _read_user_examples(test_runs: RunsByModel, data_directory: Path) -> list[UserExample]:
    history = read_history_events(data_directory, "test", [USER, ITEM, TIME, EVENT], all_types=True)
    type_names = read_json(data_directory / SPLIT_METADATA_FILE).get(TYPE_NAMES_KEY, ())
    users = read_table(data_directory / "reindexed/users.parquet")
    items = read_table(data_directory / "reindexed/items.parquet")
    return sample_user_examples(test_runs, history, users, items, type_names)
