"""Show commits and experiments as one table, labeled by the params that differ."""

import re
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from ncf.cli.parser import SEGMENT_HELP
from ncf.core.errors import UserError

if TYPE_CHECKING:
    from ncf.results.metric_types import MetricName
    from ncf.results.revision import Revision

FORMAT_LABELS = {"csv": "CSV", "md": "Markdown", "latex": "LaTeX"}
PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "revisions",
        nargs="*",
        metavar="REV",
        help="a commit, an experiment or `workspace`; the default is HEAD and its experiments",
    )
    parser.add_argument("--test", action="store_true", help="show test, not validation")
    parser.add_argument("--model", action="append", help="show only this model; may be repeated")
    parser.add_argument(
        "--figure",
        action="append",
        metavar="METRIC",
        help="show only this metric, such as full.ndcg@10; may be repeated",
    )
    parser.add_argument("--by", metavar="SEGMENT", help=f"show metrics {SEGMENT_HELP}")
    format_group = parser.add_mutually_exclusive_group()
    for name, label in FORMAT_LABELS.items():
        format_group.add_argument(
            f"--{name}", dest="format_name", action="store_const", const=name, help=f"print {label}"
        )
    parser.add_argument(
        "--plot",
        type=Path,
        metavar="FILE",
        help="also plot the first metric, to a .png, .svg or .pdf file",
    )
    parser.add_argument("-x", metavar="PARAM", help="the plot's x axis, such as gmf.factors")
    parser.add_argument("--force", action="store_true", help="let --plot overwrite any file")


def run_command(options: Namespace) -> None:
    from ncf.pipeline.revisions import read_segmentation
    from ncf.report.tables import format_csv, format_table
    from ncf.results.run_table import build_run_table

    metric_names = [_parse_metric_name(text) for text in options.figure or []]
    if options.plot and options.plot.suffix.lower() not in PLOT_SUFFIXES:
        raise UserError(f"Invalid --plot {options.plot}: expected a .png, .svg or .pdf file.")
    split_name = "test" if options.test else "validation"
    if options.revisions:
        revisions = [_read_up_to_date_revision(name, split_name) for name in options.revisions]
    else:
        revisions = _read_default_revisions(split_name)
    segmentations = {}
    if options.by is not None:
        for revision in revisions:
            segmentations[revision.name] = read_segmentation(revision, options.by, split_name)
    metric_names = metric_names or _list_default_metrics(revisions, bool(segmentations))
    table = build_run_table(revisions, metric_names, options.model, segmentations)
    if not table.metric_names:
        raise UserError("No run supports the requested metrics. Pass another --figure.")
    if options.plot:
        from ncf.project.output_files import write_output_file
        from ncf.report.table_plot import write_plot  # matplotlib is slow to load

        with write_output_file(options.plot, [], options.force) as temporary_path:
            write_plot(table, options.x, split_name, temporary_path)
    if options.format_name == "csv":
        print(format_csv(table))
    else:
        print(format_table(table, options.format_name or "text", split_name))


def _parse_metric_name(text: str) -> "MetricName":
    from ncf.protocol.metrics import ALL_RANKINGS, METRICS
    from ncf.results.metric_types import MetricName

    ranking_pattern = "|".join(ALL_RANKINGS)
    metric_pattern = "|".join(METRICS)
    if not re.fullmatch(rf"({ranking_pattern})\.({metric_pattern})@[1-9]\d*", text):
        raise UserError(
            f"Invalid --figure {text!r}: expected RANKING.METRIC@K, such as full.ndcg@10."
        )
    ranking, metric = text.split(".")
    return MetricName(ranking, metric)


def _list_default_metrics(revisions: list["Revision"], is_by_segment: bool) -> list["MetricName"]:
    """Return the stored metrics in the order of their rankings, each with NDCG first."""
    from ncf.results.rankings import CATALOG_RANKINGS, MAIN_RANKINGS

    rankings = CATALOG_RANKINGS if is_by_segment else MAIN_RANKINGS
    names = []
    for revision in revisions:
        names += [name for name in revision.list_per_user_metrics() if name.ranking in rankings]
    return sorted(
        dict.fromkeys(names),
        key=lambda name: (rankings.index(name.ranking), not name.metric.startswith("ndcg")),
    )


def _read_default_revisions(split_name: str) -> list["Revision"]:
    """Return HEAD and its experiments, skipping with a warning those with no usable results."""
    from ncf.pipeline.dvc import list_head_experiments

    revisions = []
    for name in ["HEAD", *list_head_experiments()]:
        try:
            revisions.append(_read_up_to_date_revision(name, split_name))
        except UserError as error:
            print(f"Skipped: {error}", file=sys.stderr)
    if not revisions:
        raise UserError("There is no run to show. Run `dvc exp run`, or pass `workspace`.")
    return revisions


def _read_up_to_date_revision(name: str, split_name: str) -> "Revision":
    """Return the revision, or raise UserError if it is stale: its params would mislabel it."""
    from ncf.pipeline.revisions import read_revision

    revision = read_revision(name, split_name)
    if revision.stale_stages:
        raise UserError(
            f"{name} was committed before {revision.stale_stages[0]} ran on its changes. Run "
            "`dvc repro` there, and commit."
        )
    return revision
