"""The options and the output that `recommend` and `similar` share."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ncf.cli.list_conditions import add_condition_arguments, merge_caps, merge_conditions
from ncf.cli.parser import parse_positive_int

if TYPE_CHECKING:
    import pyarrow as pa

    from ncf.protocol.capabilities import Feature
    from ncf.serving.filters import ItemFilter
    from ncf.serving.recommender import Recommender


def add_list_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-k", type=parse_positive_int, default=10, help="items in a list; the default is 10"
    )
    parser.add_argument("--model", help="a model's name, or an export directory")
    parser.add_argument(
        "--trust-code",
        action="store_true",
        help="run the Python files of an export that lies outside the current project",
    )
    parser.add_argument(
        "--catalog",
        action="append",
        type=Path,
        metavar="FILE",
        help="a table of new items and changed attributes; may be repeated",
    )
    for flag, effect in (("--items", "list only"), ("--exclude", "never list")):
        parser.add_argument(
            flag,
            action="append",
            type=Path,
            metavar="FILE",
            help=f"{effect} the ids in FILE; may be repeated",
        )
    add_condition_arguments(parser)


def load_recommender(options: Namespace, required_feature: "Feature | None") -> "Recommender":
    """Return the recommender that --model selects, and print which one it is."""
    from ncf.pipeline.model_selection import apply_catalog_file, open_recommender

    recommender, description = open_recommender(
        options.model, required_feature, trust_code=options.trust_code
    )
    print(f"Using {description}.", file=sys.stderr)
    print_warnings(recommender.get_load_warnings())
    for path in options.catalog or []:
        recommender, warnings = apply_catalog_file(recommender, path)
        print_warnings(warnings)
    return recommender


def build_item_filter(
    options: Namespace, recommender: "Recommender", include_seen: bool | None = None
) -> "ItemFilter":
    """Return the filter that the options of `add_list_arguments` describe."""
    from ncf.serving.filters import ItemFilter

    allowed_ids = _read_item_ids(options.items, recommender)
    excluded_ids = _read_item_ids(options.exclude, recommender)
    return ItemFilter(
        options.k,
        allowed_ids,
        excluded_ids,
        include_seen,
        merge_conditions(options.where),
        merge_caps(options.max_per),
        options.min_cold,
    )


def build_id_array(arguments: list[str]) -> "pa.Array":
    """Return the ids from the command line, without surrounding whitespace."""
    from ncf.core.arrow import build_string_array

    return build_string_array(map(str.strip, arguments))


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(warning, file=sys.stderr)


def print_rows(rows: Sequence[Mapping[str, object]]) -> None:
    from tabulate import tabulate

    if not rows:
        print("No item is left to list.")
        return
    formatted_rows = [{name: _format_value(value) for name, value in row.items()} for row in rows]
    print(tabulate(formatted_rows, "keys", disable_numparse=True))


def _read_item_ids(paths: list[Path] | None, recommender: "Recommender") -> "pa.Array | None":
    if not paths:
        return None
    import pyarrow as pa

    from ncf.ingest.id_lists import read_id_list
    from ncf.ingest.stored_source import parse_stored_source

    source = parse_stored_source(recommender.metadata)
    id_schema = source.build_id_schema("item", recommender.items["id"])
    return pa.concat_arrays([read_id_list(path, id_schema) for path in paths])


def _format_value(value: object) -> str:
    """Return `value` as text without control characters, which a terminal would interpret."""
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.4f}"
    return "".join(character if character.isprintable() else " " for character in str(value))
