"""Events that arrive after training, identified by the source's ids."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ncf.core.arrow import to_arrow
from ncf.data.schema import RATING, TIME


class EventBatch(NamedTuple):
    items: pa.Array  # (events,): item ids
    # None for a visitor's events. Otherwise each user of the file once, even if `where` dropped
    # all of that user's rows, so the array may be empty.
    users: pa.Array | None = None
    user_indices: np.ndarray | None = None  # (events,): indices into `users`
    # The per-event columns of the schema that the input has, each of shape (events,).
    columns: Mapping[str, np.ndarray] = MappingProxyType({})
    warnings: tuple[str, ...] = ()  # one message for each reason that rows were dropped
    type_names: pa.Array | None = None  # (events,): normalized, if the input has event types

    def filter_events(self, keep_mask: np.ndarray) -> "EventBatch":
        """Return the events that are set in `keep_mask`, (events,). Every user stays."""
        if keep_mask.all():
            return self
        arrow_mask = to_arrow(keep_mask)
        return self._replace(
            items=self.items.filter(arrow_mask),
            user_indices=None if self.user_indices is None else self.user_indices[keep_mask],
            columns={name: values[keep_mask] for name, values in self.columns.items()},
            type_names=None if self.type_names is None else self.type_names.filter(arrow_mask),
        )

    @property
    def time(self) -> np.ndarray | None:
        return self.columns.get(TIME)

    @property
    def rating(self) -> np.ndarray | None:
        return self.columns.get(RATING)
