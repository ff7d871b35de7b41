"""Test whether each model's metrics changed significantly between two runs."""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from ncf.cli.parser import SEGMENT_HELP
from ncf.core.errors import UserError

if TYPE_CHECKING:
    from ncf.results.comparison import Comparison, ResultPair
    from ncf.results.metric_types import SeedRanks
    from ncf.results.revision import Revision

REVISION_HELP = "a commit, branch, tag or experiment; the default is {}"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("old", nargs="?", help=REVISION_HELP.format("HEAD"))
    parser.add_argument(
        "new", nargs="?", default="workspace", help=REVISION_HELP.format("workspace")
    )
    parser.add_argument(
        "--models",
        nargs=2,
        metavar=("OLD", "NEW"),
        help="compare two models with each other, by default both of the workspace",
    )
    parser.add_argument("--test", action="store_true", help="compare on test, not validation")
    parser.add_argument("--by", metavar="SEGMENT", help=f"also compare {SEGMENT_HELP}")
    parser.add_argument(
        "--fail-on-drop",
        action="store_true",
        help="exit 1 if any metric is worse, or a model has no verdict",
    )
    format_group = parser.add_mutually_exclusive_group()
    format_group.add_argument("--md", action="store_true", help="print Markdown")
    format_group.add_argument("--json", action="store_true", help="print JSON")


def run_command(options: Namespace) -> None:
    from ncf.pipeline.revisions import read_revision
    from ncf.results.comparison import compare_results
    from ncf.results.comparison_table import format_comparisons
    from ncf.results.records import serialize_comparisons

    split_name = "test" if options.test else "validation"
    old_name = options.old or (options.new if options.models else "HEAD")
    old = read_revision(old_name, split_name)
    new = old if options.new == old_name else read_revision(options.new, split_name)
    pairs = _pair_results(old, new, options.models, split_name)
    if options.by is None:
        comparisons = compare_results(pairs, new.list_per_user_metrics())
    else:
        comparisons = _compare_by_segment(pairs, new, options.by, split_name)
    notes = _collect_notes(comparisons, pairs, old, new)
    if options.json:
        record = serialize_comparisons(
            old.name, new.name, split_name, comparisons, notes, options.by
        )
        print(json.dumps(record, indent=2))
    else:
        heading = f"{old.name} -> {new.name}"
        print(f"`{heading}`" if options.md else heading, f"on {split_name}\n")
        print(format_comparisons(comparisons, notes, options.by, options.md))
    if options.fail_on_drop:
        _exit_with_check_status(comparisons, pairs, [old, new])


def _pair_results(
    old: "Revision", new: "Revision", model_names: list[str] | None, split_name: str
) -> dict[str, "ResultPair"]:
    """Return the results to compare, by label: the two `model_names`, or each shared model."""
    from ncf.results.comparison import ResultPair

    if model_names:
        old_model, new_model = model_names
        old_ranks = _get_model_ranks(old, old_model, split_name)
        new_ranks = _get_model_ranks(new, new_model, split_name)
        return {f"{old_model} -> {new_model}": ResultPair(old_ranks, new_ranks)}
    shared_models = [model for model in new.ranks if model in old.ranks]
    if not shared_models:
        raise UserError(
            f"{old.name} and {new.name} have no model in common. Run one model in both, or "
            "name two with --models."
        )
    return {model: ResultPair(old.ranks[model], new.ranks[model]) for model in shared_models}


def _get_model_ranks(revision: "Revision", model: str, split_name: str) -> "SeedRanks":
    if model not in revision.ranks:
        raise UserError(
            f"{revision.name} has no {split_name} results for {model}. Choose --models from "
            f"{', '.join(revision.ranks)}, or pass --test for a model that has only test results."
        )
    return revision.ranks[model]


def _compare_by_segment(
    pairs: Mapping[str, "ResultPair"], new: "Revision", segmentation_name: str, split_name: str
) -> list["Comparison"]:
    """Return the comparisons over all users and within each segment of `new`'s held-out items."""
    import numpy as np

    from ncf.pipeline.revisions import read_segmentation
    from ncf.results.comparison import SegmentedPair, compare_segments
    from ncf.results.rankings import CATALOG_RANKINGS
    from ncf.results.segmentation import ALL

    masks = read_segmentation(new, segmentation_name, split_name).masks
    masks = {ALL: np.ones_like(next(iter(masks.values()))), **masks}
    names = [name for name in new.list_per_user_metrics() if name.ranking in CATALOG_RANKINGS]
    return compare_segments(
        SegmentedPair(model, pair, names, masks) for model, pair in pairs.items()
    )


def _collect_notes(
    comparisons: list["Comparison"],
    pairs: Mapping[str, "ResultPair"],
    old: "Revision",
    new: "Revision",
) -> list[str]:
    """Return the caveats that apply to `comparisons`."""
    from ncf.protocol.metrics import MIN_RELIABLE_USERS
    from ncf.results.comparison import NOT_COMPARABLE, TOO_FEW_USERS

    notes = []
    for revision in (old, new):
        if revision.stale_stages:
            stage_names = ", ".join(revision.stale_stages)
            notes.append(f"{revision.name} was committed before {stage_names} ran on its changes.")

    skip_reasons = {comparison.skip_reason for comparison in comparisons}
    if TOO_FEW_USERS in skip_reasons:
        notes.append(f"A verdict needs at least {MIN_RELIABLE_USERS} tested users.")
    if NOT_COMPARABLE in skip_reasons:
        notes.append(
            "Not comparable: the two runs were not measured on the same held-out items and "
            "candidates, so there is no verdict."
        )

    tested_models = dict.fromkeys(
        comparison.model
        for comparison in comparisons
        if comparison.difference and not comparison.is_unchanged
    )
    if tested_models:
        notes.append("Intervals are at 95% for all comparisons together.")
    single_seed_models = [
        model for model in tested_models if len(pairs[model].old) == 1 or len(pairs[model].new) == 1
    ]
    unmatched_models = sorted(old.ranks.keys() ^ new.ranks.keys())
    test_only_models = [
        model for model in new.params["run"].get("outside", []) if model not in new.ranks
    ]
    old_rankings, new_rankings = (
        {name.ranking for name in revision.list_per_user_metrics()} for revision in (old, new)
    )
    for description, names in [
        ("With one seed, the variance between seeds is left out", single_seed_models),
        ("In only one of the runs", unmatched_models),
        (
            "Rankings in only one of the runs, and so not compared",
            sorted(old_rankings ^ new_rankings),
        ),
        ("On test alone, so pass --test", test_only_models),
    ]:
        if names:
            notes.append(f"{description}: {', '.join(names)}.")
    return notes


def _exit_with_check_status(
    comparisons: list["Comparison"], models: Iterable[str], revisions: list["Revision"]
) -> None:
    """Exit with 0 only if every model has a verdict, no run is stale, and no metric is worse."""
    from ncf.results.statistics import WORSE

    tested_models = {comparison.model for comparison in comparisons if comparison.difference}
    untested_models = sorted(set(models) - tested_models)
    if untested_models:
        raise UserError(
            f"There is no verdict on {', '.join(untested_models)}, so --fail-on-drop fails."
        )
    for revision in revisions:
        if revision.stale_stages:
            raise UserError(
                f"The results of {revision.name} are out of date, so --fail-on-drop fails. Run "
                "`dvc repro` there, and commit."
            )
    sys.exit(1 if any(comparison.verdict == WORSE for comparison in comparisons) else 0)
