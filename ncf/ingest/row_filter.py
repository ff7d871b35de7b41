"""Apply `source.where`, and require it or `source.columns.event` for mixed event types."""

import re
from collections.abc import Iterable, Mapping

import numpy as np

from ncf.core.arrow import to_arrow
from ncf.core.errors import UserError
from ncf.data.event_types import normalize_type_name
from ncf.data.schema import EVENT
from ncf.ingest.column_lookup import find_where_index, get_column_reference
from ncf.ingest.column_names import normalize_name
from ncf.ingest.column_profile import ColumnProfile
from ncf.ingest.errors import TARGETS_SETTING, AmbiguousInputError
from ncf.ingest.formats.raw_table import RawTable
from ncf.ingest.ids import IdColumn, read_ids
from ncf.ingest.raw_column import RawColumn

EVENT_TYPE_COLUMN_PATTERN = (
    "(user)?(event|action|activity|behaviou?r|interaction)s?(type|name|kind)?|btag"
)
PURCHASE_WORDS = "purchase|buy|bought|transaction|order|checkout|paid"
NEGATIVE_WORDS = "remove|refund|return|cancel|dislike|unlike|skip|delete"
EVENT_TYPE_PATTERN = (
    f"(product|item|page|detail)?({PURCHASE_WORDS}|{NEGATIVE_WORDS}|view|pv|click|impression|cart"
    "|add(ed)?to|basket|fav(ou?rite)?|wish(list)?|like|play|share|bookmark)(e?d|s|l?ed)?"
    "(from)?(cart|basket|wishlist|item|product|out)?"
)
MAX_EVENT_TYPES = 30


def compute_where_mask(
    table: RawTable, where: Mapping[str | int, list[str]], is_full_log: bool
) -> np.ndarray:
    """Return a (rows,) mask of the rows that have an allowed value in every column of `where`.

    In a full log, an allowed value that never occurs is an error, because it is probably a typo.
    """
    keep_mask = np.ones(1, bool)
    for key, allowed_values in where.items():
        column = _read_categories(table, find_where_index(table, key))
        for value in allowed_values:
            if is_full_log and not column.is_in([value]).any():
                raise UserError(
                    f"source.where keeps {value!r}, which never occurs in column {key!r} of "
                    f"{table.label}. Choose from: {_format_value_counts(column)}."
                )
        keep_mask = keep_mask & column.is_in(allowed_values)
    return keep_mask


def check_event_types(table: RawTable, indices: Iterable[int]) -> None:
    """Raise AmbiguousInputError if a column at one of `indices` holds several event types."""
    for index in indices:
        has_name = has_event_type_name(table, index)
        sample = set(ColumnProfile(table.head[index]).values)
        if len(sample) > MAX_EVENT_TYPES:
            continue
        if not has_name and not select_matches(EVENT_TYPE_PATTERN, sample):
            continue
        column = _read_categories(table, index)
        values = [value for value in column.unique_ids[: MAX_EVENT_TYPES + 1].to_pylist() if value]
        if not 1 < len(values) <= MAX_EVENT_TYPES:
            continue
        if has_name or len(select_matches(EVENT_TYPE_PATTERN, values)) > max(1, len(values) / 2):
            reference = get_column_reference(table, index)
            raise AmbiguousInputError(
                f"{table.label}: column {table.format_column_label(index)} holds event types: "
                f"{_format_value_counts(column)}. With source.columns.event, every row is history, "
                "and only the types in binarize.targets are predicted. Without it, each row that "
                "source.where keeps counts as interest in its item.",
                {f"columns.{EVENT}": reference, TARGETS_SETTING: _suggest_targets(column)},
                *({"where": {reference: subset}} for subset in _suggest_event_types(values)),
                {"where": {}},
            )


def has_event_type_name(table: RawTable, index: int) -> bool:
    if not table.column_names:
        return False
    return bool(re.fullmatch(EVENT_TYPE_COLUMN_PATTERN, normalize_name(table.column_names[index])))


def select_matches(pattern: str, values: Iterable[str]) -> list[str]:
    """Return the values whose normalized form fully matches `pattern`."""
    return [value for value in values if re.fullmatch(pattern, normalize_name(value))]


def _suggest_targets(column: IdColumn) -> list[str]:
    """Return the purchases, or else the rarest type that is not negative."""
    rarest_first = column.unique_ids.take(to_arrow(np.argsort(column.counts, kind="stable")))
    event_types = [name for name in rarest_first.to_pylist() if name]
    positive_types = _select_positive_types(event_types) or event_types
    targets = _select_purchase_types(positive_types) or positive_types[:1]
    return sorted(set(map(normalize_type_name, targets)))


def _suggest_event_types(event_types: list[str]) -> list[list[str]]:
    """Return the subsets to keep: the purchases, and then all types that are not negative."""
    positive_types = _select_positive_types(event_types)
    purchase_types = _select_purchase_types(positive_types)
    subsets = []
    if purchase_types:
        subsets.append(purchase_types)
    if positive_types not in (event_types, purchase_types):
        subsets.append(positive_types)
    return subsets


def _select_positive_types(event_types: list[str]) -> list[str]:
    negative_types = select_matches(f".*({NEGATIVE_WORDS}).*", event_types)
    return [name for name in event_types if name not in negative_types]


def _select_purchase_types(event_types: list[str]) -> list[str]:
    return select_matches(f".*({PURCHASE_WORDS}).*", event_types)


def _read_categories(table: RawTable, index: int) -> IdColumn:
    values = table.read_columns([index])[0]
    label = table.format_column_label(index)
    return read_ids(RawColumn(values, label, "source.where", table.locate_row))


def _format_value_counts(column: IdColumn) -> str:
    codes = np.argsort(-column.counts, kind="stable")[:MAX_EVENT_TYPES]
    return ", ".join(
        f"{column.unique_ids[code].as_py()[:40]!r} ({column.counts[code]:,})" for code in codes
    )
