"""Parse --where, --max-per and --min-cold into the values that `ncf.api` takes."""

import math
import re
from argparse import ArgumentParser, ArgumentTypeError
from typing import NamedTuple

from ncf.cli.parser import parse_positive_int
from ncf.core.errors import UserError

CONDITION_PATTERN = re.compile(r"([^<>=]*[^<>=!\s])\s*(==|=|>=|<=|>|<)(.+)", re.DOTALL)
RANGE_SEPARATOR = ".."


class Condition(NamedTuple):
    column: str
    value: str | None  # None for a range
    bounds: dict[str, float]  # any of "min" and "max"


def add_condition_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--where",
        action="append",
        default=[],
        type=parse_condition,
        metavar="CONDITION",
        help="list only items that match, as in category=kitchen, price=10..50 or 'stock>=1'; "
        "may be repeated",
    )
    parser.add_argument(
        "--max-per",
        action="append",
        default=[],
        type=_parse_cap,
        metavar="COLUMN=N",
        help="list at most N items with the same value in COLUMN; may be repeated",
    )
    parser.add_argument(
        "--min-cold",
        type=int,
        default=0,
        metavar="N",
        help="reserve N slots for items with no training rows",
    )


def parse_condition(text: str) -> Condition:
    from ncf.serving.values import parse_number_or_date

    match = CONDITION_PATTERN.fullmatch(text.strip())
    if not match:
        raise ArgumentTypeError(
            f"expected COLUMN=VALUE, COLUMN=MIN..MAX or 'COLUMN>=MIN' in quotes, got {text!r}"
        )
    column, operator, value = match.groups()
    if operator in ("=", "=="):
        low, separator, high = value.strip().partition(RANGE_SEPARATOR)
        limits = {key: limit for key, limit in (("min", low), ("max", high)) if limit}
        numbers = {key: parse_number_or_date(limit) for key, limit in limits.items()}
        bounds = {key: number for key, number in numbers.items() if number is not None}
        if operator == "=" and separator and limits and len(bounds) == len(limits):
            return Condition(column, None, bounds)
        return Condition(column, value, {})
    bound = parse_number_or_date(value)
    if bound is None:
        raise ArgumentTypeError(
            f"expected a number such as 19.99 or a date such as 2024-01-31 after {operator}, "
            f"got {text!r}"
        )
    is_minimum = operator.startswith(">")
    if not operator.endswith("="):
        bound = math.nextafter(bound, math.inf if is_minimum else -math.inf)
    return Condition(column, None, {"min" if is_minimum else "max": bound})


def merge_conditions(conditions: list[Condition]) -> dict[str, object]:
    """Return `where`. A column's values are alternatives, and its bounds form one range."""
    values: dict[str, list[str]] = {}
    ranges: dict[str, dict[str, float]] = {}
    for column, value, bounds in conditions:
        if value is not None:
            values.setdefault(column, []).append(value)
        elif bounds.keys() & ranges.setdefault(column, {}).keys():
            raise UserError(f"--where gives column {column!r} two ranges. Pass one range.")
        else:
            ranges[column] |= bounds
        if column in values and column in ranges:
            raise UserError(f"--where gives column {column!r} values and a range. Pass either.")
    return {**values, **ranges}


def merge_caps(caps: list[tuple[str, int]]) -> dict[str, int]:
    """Return `max_per`."""
    if len(dict(caps)) < len(caps):
        raise UserError("--max-per names a column twice. Pass one count for each column.")
    return dict(caps)


def _parse_cap(text: str) -> tuple[str, int]:
    column, _, count = text.rpartition("=")
    if not column.strip():
        raise ArgumentTypeError(f"expected COLUMN=N, such as brand=2, got {text!r}")
    return column.strip(), parse_positive_int(count.strip())
