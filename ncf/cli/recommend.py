"""Recommend items to users or to an anonymous visitor, or write all lists to a file."""

import re
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from ncf.cli.item_lists import (
    add_list_arguments,
    build_id_array,
    build_item_filter,
    load_recommender,
    print_rows,
    print_warnings,
)
from ncf.core.errors import UserError

if TYPE_CHECKING:
    from ncf.data.event_batch import EventBatch
    from ncf.serving.recommender import Recommender


def add_arguments(parser: ArgumentParser) -> None:
    users_group = parser.add_mutually_exclusive_group()
    users_group.add_argument("--user", action="append", metavar="ID", help="may be repeated")
    users_group.add_argument(
        "--all",
        nargs="?",
        const=Path("recommendations.parquet"),
        type=Path,
        metavar="FILE",
        help="write all lists to a .parquet or .csv file; the default is %(const)s",
    )
    parser.add_argument(
        "--after",
        action="extend",
        nargs="+",
        metavar="ITEM",
        help="the current basket, oldest first: new events that the list leaves out",
    )
    parser.add_argument(
        "--events",
        action="append",
        type=Path,
        metavar="FILE",
        help="a log of events since training",
    )
    add_list_arguments(parser)
    parser.add_argument(
        "--include-seen",
        action=BooleanOptionalAction,
        help="allow items already seen; the default follows binarize.repeats",
    )
    parser.add_argument(
        "--explain",
        action="store_true",
        help="add the column `because`: the user's item that adds most to each score",
    )
    parser.add_argument(
        "--device",
        type=_parse_device,
        default="cpu",
        help="where to score and rank: cpu, cuda or cuda:N; the default is cpu",
    )
    parser.add_argument("--force", action="store_true", help="let --all overwrite any file")


def run_command(options: Namespace) -> None:
    _validate_options(options)
    has_new_events = options.after or options.events
    recommender = load_recommender(options, "new_events" if has_new_events else None)
    item_filter = build_item_filter(options, recommender, options.include_seen)
    user_ids = build_id_array(options.user) if options.user else None
    new_events = _read_new_events(options, recommender)
    if options.all and new_events:
        if new_events.users is None:
            raise UserError(
                f"{options.events[0]} has no user column, so it holds one visitor's events and "
                "cannot be used with --all. Add a column `user`, or remove --all."
            )
        user_ids = recommender.list_all_users(new_events.users)

    basket_ids = build_id_array(options.after) if options.after else None
    request = recommender.build_request(user_ids, new_events, basket_ids)
    warnings = recommender.get_request_warnings(
        request, new_events, item_filter, hint_new_users=bool(options.user)
    )
    warnings += recommender.get_basket_warnings(basket_ids)
    if options.explain:
        warnings += recommender.get_explanation_warnings()
    ranker = None if options.device == "cpu" else recommender.create_ranker(options.device)
    progress_label = "Recommending" if options.all else ""
    tables = recommender.recommend(request, item_filter, progress_label, ranker, options.explain)
    if options.all:
        from ncf.project.output_files import write_tables

        item_ids = recommender.items["id"]
        known_ids = {"user": request.user_ids, "item": item_ids, "because": item_ids}
        write_tables(tables, options.all, _list_input_paths(options), options.force, known_ids)
        print(f"Wrote the lists of {len(request.user_ids):,} users to {options.all}.")
    elif len(request.user_ids):
        rows = [row for table in tables for row in table.to_pylist()]
        print_rows(rows)
        has_fallback_rows = any(row["source"] == "popular" for row in rows)
        if has_fallback_rows and (has_new_events or not warnings):
            warnings.append("A user with no history that the model can use gets popular items.")
    print_warnings(warnings)


def _parse_device(text: str) -> str:
    if not re.fullmatch(r"cpu|cuda(:\d+)?", text):
        raise ArgumentTypeError(f"expected cpu, cuda or cuda:N, got {text!r}")
    return text


def _validate_options(options: Namespace) -> None:
    if not (options.user or options.all or options.after or options.events):
        raise UserError("No user is given. Pass --user, --all, --after or --events.")
    if options.events and len(options.events) > 1:
        raise UserError("--events is given more than once. Combine the events into one file.")
    if options.all and options.after:
        raise UserError(
            "--after gives one user's or visitor's events, so it cannot be used with --all. "
            "Pass --user, or an --events file with a user column."
        )


def _read_new_events(options: Namespace, recommender: "Recommender") -> "EventBatch | None":
    """Return the events of --events, or None if it is not given."""
    if options.events:
        from ncf.ingest.event_batch import read_event_batch
        from ncf.ingest.stored_source import parse_stored_source

        source = parse_stored_source(recommender.metadata)
        return read_event_batch(options.events[0], source.settings, source.schema)
    return None


def _list_input_paths(options: Namespace) -> list[Path]:
    """Return the paths that the command reads, which --all must not overwrite."""
    paths: list[Path] = []
    for option_paths in (options.items, options.exclude, options.events, options.catalog):
        paths += option_paths or []
    if options.model:
        paths.append(Path(options.model))
    return paths
