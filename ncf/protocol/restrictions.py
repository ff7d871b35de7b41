"""The held-out items and the candidates of each ranking over the catalog.

To add a restricted ranking, name it in `RESTRICTED_RANKINGS`, and build it in `list_restrictions`.
"""

from typing import NamedTuple

import numpy as np

from ncf.data.dataset import Candidates
from ncf.data.histories import Histories, Interactions
from ncf.protocol.model import Model
from ncf.protocol.result_keys import COLD_RANK_COLUMN, FULL_RANK_COLUMN, UNSEEN_RANK_COLUMN


class Restriction(NamedTuple):
    """One ranking over the catalog. No target may be among its user's excluded items."""

    model: Model  # rankings with the same model share its scores
    is_target: np.ndarray  # (held-out items,): the others are not ranked
    seen: Histories | None = None  # excluded for their own user
    excluded_items: np.ndarray | None = None  # excluded for every user; below the item count


def list_restrictions(
    model: Model, candidates: Candidates, history: Interactions
) -> dict[str, Restriction]:
    """Return `full` and each restricted ranking that the data supports, by name."""
    all_targets = np.ones(len(candidates.held_out), bool)
    seen = None if history.repeats else history.histories
    restrictions = {FULL_RANK_COLUMN: Restriction(model, all_targets, seen)}
    if candidates.is_repeat is not None:
        restrictions[UNSEEN_RANK_COLUMN] = Restriction(
            model.get_unseen_model(), ~candidates.is_repeat, history.histories
        )
    if candidates.is_cold_item is not None:
        is_warm = ~candidates.is_cold_item[: candidates.item_count]
        restrictions[COLD_RANK_COLUMN] = Restriction(
            model, candidates.is_cold_item[candidates.held_out], seen, np.flatnonzero(is_warm)
        )
    return restrictions
