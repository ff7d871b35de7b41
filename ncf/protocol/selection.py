"""Choose the value of a setting on validation, for a model that is cheap to reconfigure."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from ncf.protocol.metrics import MIN_RELIABLE_USERS
from ncf.protocol.model import Fit, Model

ValueT = TypeVar("ValueT")

SELECTION_METRIC = "full.ndcg@10"
MAX_SELECTION_USERS = 5000


def select_on_validation(
    fit: Fit, choices: Sequence[ValueT], configure: Callable[[ValueT], Model], default: ValueT
) -> ValueT:
    """Return the choice whose model is best on validation. On a tie, the earlier choice wins.

    `configure` returns the model for a choice. With too few validation users, return `default`.
    """
    validate = fit.validate
    if not choices or not validate or validate.user_count < MIN_RELIABLE_USERS:
        return default
    validate = validate.subsample_users(MAX_SELECTION_USERS)
    return max(choices, key=lambda choice: validate(configure(choice), SELECTION_METRIC))
