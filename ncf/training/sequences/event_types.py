"""The event types of a log, as a sequential model reads them."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from ncf.data.histories import Interactions

IS_TARGET_KEY = "types.is_target"  # in the stored weights
NON_TARGET_WEIGHT = 0.5  # in the loss, relative to a target


class EventTypes(NamedTuple):
    is_target: np.ndarray  # (types,)
    # Whether an item may be a user's target twice. It matters only in training, and is not stored.
    targets_repeat: bool = True

    @classmethod
    def from_interactions(cls, interactions: Interactions) -> Self | None:
        typed_events = interactions.typed_events
        if typed_events is None:
            return None
        is_target = np.isin(np.arange(len(typed_events.type_names)), typed_events.target_types)
        return cls(is_target, interactions.repeats)

    @classmethod
    def from_weights(cls, weights: Mapping[str, np.ndarray]) -> Self | None:
        return cls(np.array(weights[IS_TARGET_KEY])) if IS_TARGET_KEY in weights else None

    def to_weights(self) -> dict[str, np.ndarray]:
        return {IS_TARGET_KEY: self.is_target}

    @property
    def type_count(self) -> int:
        return len(self.is_target)

    @property
    def next_target_column(self) -> int:
        """The column of `compute_fractions` that has the targets of the next step."""
        return self.type_count + int(self.is_target.argmax())

    def compute_fractions(
        self, types: np.ndarray, event_steps: np.ndarray, step_users: np.ndarray
    ) -> np.ndarray:
        """Return each type's fraction of each step, then of the next step, (steps, 2 * types).

        A query predicts any target. So in the next step all targets count as the first target
        type, and a user's last step is followed by a target.
        """
        step_count = len(step_users)
        cells = np.bincount(
            event_steps * self.type_count + types, minlength=step_count * self.type_count
        )
        counts = np.zeros((step_count, 2 * self.type_count))
        own_counts, next_counts = np.hsplit(counts, 2)
        own_counts[:] = cells.reshape(step_count, self.type_count)
        next_counts[:-1] = own_counts[1:] * ~self.is_target
        counts[:-1, self.next_target_column] = own_counts[1:, self.is_target].sum(1)
        is_last_step = np.append(step_users[1:] != step_users[:-1], True)
        next_counts[is_last_step] = 0
        counts[is_last_step, self.next_target_column] = 1
        for half in (own_counts, next_counts):
            half /= half.sum(1, keepdims=True)
        return counts.astype(np.float32)

    def compute_loss_weights(self, types: np.ndarray) -> np.ndarray:
        return np.where(self.is_target, 1, NON_TARGET_WEIGHT).astype(np.float32)[types]
