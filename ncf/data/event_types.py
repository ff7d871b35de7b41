"""The names of a log's event types, and which of them are targets."""

import unicodedata
from collections.abc import Mapping
from typing import Any, Final, NamedTuple, Self

import numpy as np
import pyarrow as pa

from ncf.core.arrow import get_column
from ncf.core.ids import normalize_id
from ncf.data.schema import EVENT, IS_TARGET

TYPE_COLUMNS: Final = (EVENT, IS_TARGET)  # after the per-event columns, from binarize on
# The column of an evaluation set with event types and without repeats: whether the user's history
# has an event on the held-out item.
HAS_EARLIER_EVENT: Final = "has_earlier_event"

# In the metadata of binarize, of the split and of an export, only with event types.
TYPE_NAMES_KEY: Final = "event_types"  # reindex stores it too
TARGETS_KEY: Final = "targets"


class EventTypes(NamedTuple):
    names: tuple[str, ...]  # sorted; the column EVENT indexes them
    targets: tuple[str, ...]  # in the order of binarize.targets

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> Self | None:
        """Return the stored types, or None if the log has none."""
        if TARGETS_KEY not in metadata:
            return None
        return cls(tuple(metadata[TYPE_NAMES_KEY]), tuple(metadata[TARGETS_KEY]))

    def to_metadata(self) -> dict[str, list[str]]:
        return {TYPE_NAMES_KEY: list(self.names), TARGETS_KEY: list(self.targets)}

    @property
    def target_codes(self) -> list[int]:
        """The values of EVENT that are targets, in ascending order."""
        return sorted(map(self.names.index, self.targets))

    def mark_targets(self, codes: np.ndarray) -> np.ndarray:
        """Return whether each of `codes`, which are values of EVENT, is a target."""
        return np.isin(codes, self.target_codes)


def normalize_type_name(name: str) -> str:
    """Return `name` in lower case, with single spaces, and with a code such as 4.0 as 4."""
    return normalize_id(" ".join(unicodedata.normalize("NFKC", name).casefold().split()))


def mark_target_rows(events: pa.Table) -> np.ndarray:
    """Return whether each row is a target, (rows,). Without event types, every row is one."""
    if IS_TARGET in events.column_names:
        return get_column(events, IS_TARGET)
    return np.ones(len(events), bool)
