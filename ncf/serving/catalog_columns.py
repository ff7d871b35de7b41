"""Resolve `where` and `max_per` against the columns of a catalog."""

import math
from collections.abc import Collection, Mapping
from datetime import date
from functools import lru_cache, partial
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ncf.core.settings import format_suggestion
from ncf.data.item_attributes import FEATURE_PREFIX
from ncf.data.tokenization import TAG_SEPARATOR
from ncf.serving.column_index import ColumnIndex
from ncf.serving.errors import FieldError
from ncf.serving.selection import ValueCap, build_score_ceilings
from ncf.serving.values import MAX_QUOTED_LENGTH, parse_number_or_date, quote_value

COLUMN_PREFIX = "column:"  # strings, normalized as those of a feature
RANGE_DEFAULTS = {"min": -math.inf, "max": math.inf}
MAX_CACHE_BYTES = 1 << 24
MAX_CACHED_FILTERS = 256
MAX_EXAMPLES = 5


class _Condition(NamedTuple):
    """Hashable, so that equal filters share their cached result."""

    column: ColumnIndex
    codes: bytes = b""  # the int32 codes of the allowed values
    bounds: tuple[float, float] | None = None  # replaces `codes`


class CatalogColumns:
    """The columns of `Recommender.catalog` that lists can be filtered by. It is thread-safe."""

    def __init__(self, catalog: pa.Table, item_count: int) -> None:
        # An export that has only the model's features can be filtered by those.
        self._cells = {
            name.removeprefix(prefix): catalog[name]
            for prefix in (FEATURE_PREFIX, COLUMN_PREFIX)
            for name in catalog.column_names
            if name.startswith(prefix)
        }
        self._indexes: dict[str, ColumnIndex] = {}
        cache_size = min(MAX_CACHED_FILTERS, max(1, MAX_CACHE_BYTES // (4 * item_count)))
        self._compute_ceilings = lru_cache(cache_size)(partial(_compute_ceilings, item_count))

    def describe(self) -> list[dict[str, object]]:
        """Return each column's name, range and most frequent values. It builds every index."""
        return [{"name": name, **self._get_index(name, "where").describe()} for name in self._cells]

    def resolve_where(self, where: object) -> tuple[np.ndarray, list[str]]:
        """Return the read-only score ceilings of the items that match, and any warnings."""
        conditions = []
        warnings = []
        for name, value in _require_mapping(where, "where", '{"category": ["kitchen"]}').items():
            column = self._get_index(name, "where")
            if isinstance(value, Mapping):
                conditions.append(_Condition(column, bounds=_parse_range(name, column, value)))
                continue
            codes_by_text = {text: column.find_code(text) for text in _list_texts(name, value)}
            codes = sorted({code for code in codes_by_text.values() if code is not None})
            conditions.append(_Condition(column, np.array(codes, np.int32).tobytes()))
            if unknown_texts := [text for text, code in codes_by_text.items() if code is None]:
                warnings.append(
                    f"No item has {_format_examples(unknown_texts)} in column {name!r}, whose "
                    f"values include {_format_examples(column.frequent_values) or 'none'}."
                )
        return self._compute_ceilings(tuple(conditions)), warnings

    def resolve_max_per(self, max_per: object) -> tuple[ValueCap, ...]:
        caps = []
        for name, count in _require_mapping(max_per, "max_per", '{"brand": 2}').items():
            column = self._get_index(name, "max_per")
            caps.append(ValueCap(column, require_count(count, f"max_per.{name}", 1)))
        return tuple(caps)

    def _get_index(self, name: str, parameter: str) -> ColumnIndex:
        if name in self._indexes:
            return self._indexes[name]
        if name not in self._cells:
            hint = "Export the model with source.items, or give it a catalog with that column."
            if self._cells:
                hint = format_suggestion(str(name)[:MAX_QUOTED_LENGTH], list(self._cells))
            raise FieldError(
                f"{parameter}.{name}",
                f"Invalid {parameter}: the catalog has no column {quote_value(name)}. {hint}",
            )
        return self._indexes.setdefault(name, ColumnIndex(self._cells[name]))


def require_count(value: object, field: str, minimum: int) -> int:
    """Return `value`. Raise FieldError unless it is an integer of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, int | Integral) or int(value) < minimum:
        raise FieldError(
            field,
            f"Invalid {field} {quote_value(value)}: expected {minimum} or more, as an integer.",
        )
    return int(value)


def _compute_ceilings(item_count: int, conditions: tuple[_Condition, ...]) -> np.ndarray:
    is_match = np.ones(item_count, bool)
    for column, codes, bounds in conditions:
        if bounds is None:
            is_match &= column.mark_items_with_codes(np.frombuffer(codes, np.int32))
        else:
            is_match &= column.mark_items_in_range(*bounds)
    return build_score_ceilings(is_match)


def _require_mapping(value: object, parameter: str, example: str) -> Mapping[str, object]:
    if not isinstance(value, Mapping):
        raise FieldError(
            parameter, f"Invalid {parameter} {quote_value(value)}: expected a dict like {example}."
        )
    return value


def _list_texts(name: str, value: object) -> list[str]:
    """Return the text of one value, or of each value of a collection."""
    if hasattr(value, "tolist"):  # a NumPy scalar or array, or a Series
        value = value.tolist()
    is_collection = isinstance(value, Collection) and not isinstance(value, str | bytes)
    texts = []
    for element in value if isinstance(value, Collection) and is_collection else [value]:
        if not isinstance(element, str | Real | np.bool_ | date):
            raise FieldError(
                f"where.{name}",
                f"Invalid where.{name} {quote_value(element)}: expected text, a number, a boolean, "
                'a list of them, or a range like {"min": 1, "max": 5}.',
            )
        texts += str(element).split(TAG_SEPARATOR)
    return texts


def _parse_range(
    name: str, column: ColumnIndex, limits: Mapping[str, object]
) -> tuple[float, float]:
    field = f"where.{name}"
    bounds = dict(RANGE_DEFAULTS)
    if limits.keys() - bounds.keys() or all(limit is None for limit in limits.values()):
        raise FieldError(
            field, f"Invalid {field} {quote_value(limits)}: a range has `min`, `max` or both."
        )
    for key, limit in limits.items():
        if limit is None:
            continue
        bound = parse_number_or_date(limit)
        if bound is None:
            raise FieldError(
                f"{field}.{key}",
                f"Invalid {field}.{key} {quote_value(limit)}: expected a finite number such as "
                "19.99, or a date such as 2024-01-31.",
            )
        bounds[key] = bound
    if bounds["min"] > bounds["max"]:
        raise FieldError(field, f"Invalid {field}: the minimum exceeds the maximum. Swap them.")
    if column.frequent_values and not column.has_numbers:
        raise FieldError(
            field,
            f"Invalid {field}: a range needs numbers or dates, but the column has values such as "
            f"{_format_examples(column.frequent_values)}. List the allowed values.",
        )
    return bounds["min"], bounds["max"]


def _format_examples(texts: list[str]) -> str:
    return ", ".join(map(quote_value, texts[:MAX_EXAMPLES]))
