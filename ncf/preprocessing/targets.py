"""Match `binarize.targets` to the event types of a log."""

from collections.abc import Sequence
from difflib import get_close_matches

import numpy as np
import pyarrow as pa

from ncf.core.arrow import get_column
from ncf.core.errors import UserError
from ncf.data.event_types import EventTypes, normalize_type_name
from ncf.data.schema import EVENT

NO_TYPES_MESSAGE = (
    "binarize.targets is set, but the source has no event types. Set source.columns.event to the "
    "column that holds them, or set binarize.targets to null."
)


def resolve_event_types(
    interactions: pa.Table, type_names: Sequence[str], targets: Sequence[str] | None
) -> EventTypes | None:
    """Return the types and their targets, or None for a log without `type_names`."""
    if not type_names:
        if targets:
            raise UserError(NO_TYPES_MESSAGE)
        return None
    type_list = _format_type_counts(count_event_types(interactions, type_names))
    if not targets:
        raise UserError(
            "source.columns.event is set, but binarize.targets is null. List the event types to "
            f"predict there, from: {type_list}."
        )
    for target in targets:
        name = normalize_type_name(target)
        if name not in type_names:
            hints = [
                f"Did you mean {match!r}? " for match in get_close_matches(name, type_names, 1)
            ]
            raise UserError(
                f"binarize.targets has {target!r}, but no row that the source keeps has that "
                f"type. {''.join(hints)}Choose from: {type_list}."
            )
    return EventTypes(tuple(type_names), tuple(dict.fromkeys(map(normalize_type_name, targets))))


def count_event_types(interactions: pa.Table, type_names: Sequence[str]) -> dict[str, int]:
    """Return the number of rows of each type, by name."""
    counts = np.bincount(get_column(interactions, EVENT), minlength=len(type_names))
    return dict(zip(type_names, counts.tolist(), strict=True))


def _format_type_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name!r} ({count:,})" for name, count in counts.items())
