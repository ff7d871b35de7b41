"""Show the current metrics, with one row for each model."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ncf.cli.parser import SEGMENT_HELP


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--validation", action="store_true", help="show validation, not test")
    parser.add_argument(
        "--all", action="store_true", help="show every metric, with its confidence interval"
    )
    parser.add_argument("--by", metavar="SEGMENT", help=f"show metrics {SEGMENT_HELP}")


def run_command(options: Namespace) -> None:
    from ncf.core.files import read_json
    from ncf.core.settings import PARAMS_FILE, read_yaml
    from ncf.data.metadata_keys import DATASET_STATS_FILE, EvaluationKey
    from ncf.pipeline.dvc import require_up_to_date
    from ncf.pipeline.run_settings import suggest_typed_baseline
    from ncf.preprocessing.binarize import format_repeats_notice
    from ncf.protocol.metrics import MIN_RELIABLE_USERS
    from ncf.results.aggregation import DETAILS_FILE, MEANS_FILE_PATTERN
    from ncf.results.metrics_table import format_all_metrics, format_leaderboard

    require_up_to_date(DETAILS_FILE)
    split_name = "validation" if options.validation else "test"
    metric_means = read_json(MEANS_FILE_PATTERN.format(split_name))
    split_details = read_json(DETAILS_FILE)[split_name]
    if not metric_means:
        print("There is no validation split.")
        return
    dataset_stats = read_json(DATASET_STATS_FILE)
    split_stats = dataset_stats[split_name]
    user_count = split_stats[EvaluationKey.USER_COUNT]
    has_few_users = user_count < MIN_RELIABLE_USERS

    if options.by is not None:
        table = _format_by_segment(options.by, split_name, options.all)
    elif options.all or has_few_users:
        table = format_all_metrics(split_details)
    else:
        table = format_leaderboard(metric_means, split_details)
    print(f"On {split_name}, with {user_count:,} {'users' if user_count > 1 else 'user'}:")
    print(table)

    if has_few_users:
        print("That is too few users to tell models apart. Check the columns and the split.")
    full_ranking_count = split_stats[EvaluationKey.FULL_RANKING_USER_COUNT]
    if full_ranking_count < user_count:
        print(f"Full ranking is on {full_ranking_count:,} sampled users of {user_count:,}.")
    no_negatives_count = split_stats[EvaluationKey.NO_NEGATIVES_USER_COUNT]
    if no_negatives_count:
        print(f"Sampled ranking omits {no_negatives_count:,} of them, who have no negatives.")
    baseline_hints = suggest_typed_baseline(read_yaml(PARAMS_FILE))
    for line in [*format_repeats_notice(dataset_stats), *baseline_hints]:
        print(line)


def _format_by_segment(name: str, split_name: str, has_all_metrics: bool) -> str:
    """Return the tables of segmentation `name`, which is computed unless the run stored it."""
    from ncf.core.files import read_json
    from ncf.core.settings import PARAMS_FILE, load_settings, read_yaml
    from ncf.pipeline.revisions import WORKSPACE, read_revision, read_segmentation
    from ncf.results.aggregation import EvaluateSettings
    from ncf.results.segment_metrics import SEGMENTS_FILE, list_segment_metrics, summarize_segments
    from ncf.results.segment_table import format_segments

    if Path(SEGMENTS_FILE).exists() and not has_all_metrics:
        stored_details = read_json(SEGMENTS_FILE)[split_name]
        if name in stored_details:
            return format_segments(stored_details[name], name)
    settings = load_settings(read_yaml(PARAMS_FILE), "evaluate", EvaluateSettings)
    revision = read_revision(WORKSPACE, split_name)
    segmentation = read_segmentation(revision, name, split_name)
    metric_names = list_segment_metrics(settings, has_all_metrics)
    return format_segments(
        summarize_segments(revision.ranks, segmentation, metric_names, settings.seed), name
    )
