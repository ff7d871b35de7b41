"""Restrict the length of a list, and the items that it may hold."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ncf.serving.catalog_columns import CatalogColumns, require_count
from ncf.serving.errors import FieldError
from ncf.serving.id_index import UNKNOWN, IdIndex
from ncf.serving.selection import ListRules, build_score_ceilings

NO_INDICES = np.empty(0, np.int64)


class ItemFilter(NamedTuple):
    k: int  # the maximum length of a list
    allowed_ids: pa.Array | None = None  # None allows the whole catalog
    excluded_ids: pa.Array | None = None
    include_seen: bool | None = None  # None follows binarize.repeats, as the evaluation did
    # By column: a value, a list of values, or {"min": x, "max": y}.
    where: Mapping[str, object] | None = None
    max_per: Mapping[str, int] | None = None  # by column: the most items that may share a value
    min_cold: int = 0  # the slots that are reserved for items with no training rows

    def resolve(
        self, item_index: IdIndex, columns: CatalogColumns, cold_items: np.ndarray
    ) -> ListRules:
        """Return the rules for a catalog. `cold_items` holds the candidates of `min_cold`."""
        k = require_count(self.k, "k", 1)
        min_cold = require_count(self.min_cold, "min_cold", 0)
        if min_cold > k:
            raise FieldError(
                "min_cold", f"Invalid min_cold {min_cold}: expected at most k, which is {k}."
            )
        warnings: list[str] = []
        ceilings = None
        if self.where is not None and self.where != {}:
            ceilings, warnings = columns.resolve_where(self.where)
        if self.allowed_ids is not None:
            allowed = _build_allowed_ceilings(self.allowed_ids, item_index)
            ceilings = allowed if ceilings is None else np.minimum(ceilings, allowed)
            warnings += _describe_unknown(self.allowed_ids, item_index, "list")
        excluded_indices = NO_INDICES
        if self.excluded_ids is not None:
            excluded_indices = item_index.find_known_indices(self.excluded_ids)
            warnings += _describe_unknown(self.excluded_ids, item_index, "exclude")
        caps = () if self.max_per is None else columns.resolve_max_per(self.max_per)

        k = min(k, len(item_index.ids))
        if min_cold:
            allowed_cold_items = cold_items[~np.isin(cold_items, excluded_indices)]
            if ceilings is not None:
                allowed_cold_items = allowed_cold_items[ceilings[allowed_cold_items] > 0]
            if len(allowed_cold_items) < min_cold:
                warnings.append(_describe_cold_shortage(len(cold_items), len(allowed_cold_items)))
            cold_items = allowed_cold_items
            min_cold = min(min_cold, len(cold_items))
        return ListRules(k, excluded_indices, ceilings, caps, min_cold, cold_items, warnings)


def _build_allowed_ceilings(allowed_ids: pa.Array, item_index: IdIndex) -> np.ndarray:
    indices = item_index.find_indices(allowed_ids)
    if len(indices) and (indices == UNKNOWN).all():
        raise FieldError(
            "items",
            "None of the given items is in the model's catalog: expected ids such as "
            f"{item_index.ids[:3].to_pylist()}. Write the ids as the source has them.",
        )
    is_allowed = np.zeros(len(item_index.ids), bool)
    is_allowed[indices[indices != UNKNOWN]] = True
    return build_score_ceilings(is_allowed)


def _describe_unknown(ids: pa.Array, item_index: IdIndex, purpose: str) -> list[str]:
    template = f"The model does not know {{}} of the items to {purpose}"
    return item_index.describe_unknown(ids, template)


def _describe_cold_shortage(cold_count: int, allowed_count: int) -> str:
    if not cold_count:
        return (
            "min_cold has no effect: the model has no item without training rows that it can "
            "list. Fit it with item attributes, and add new items with a catalog."
        )
    return (
        f"min_cold cannot be met: {allowed_count:,} of the model's {cold_count:,} item(s) without "
        "training rows can be listed under the filters. Other items fill the slots."
    )
