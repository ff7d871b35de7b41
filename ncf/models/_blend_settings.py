"""The `blend` block of params.yaml, and the weights that a fit adds to it."""

from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field

from ncf.core import settings
from ncf.core.errors import UserError
from ncf.core.settings import Params
from ncf.protocol import blend_keys as keys
from ncf.protocol.selection import SELECTION_METRIC


class FittedWeights(BaseModel):
    """A signal's weight is its base term, plus each scaled context times that context's term.

    The names of the fields are stored. `ncf.protocol.blend_keys` has them for other readers.
    """

    validation_users: int  # on whom they were fitted; 0 for the default weights
    context_ranges: dict[str, tuple[float, float]]  # the values that are scaled to -1 and 1
    terms: dict[str, dict[str, dict[str, float]]]  # by ranking, then term, then signal
    # By ranking, then signal: its standard deviation among one user's candidates.
    spreads: dict[str, dict[str, float]] = {}
    # How many candidates had the cold signal, if there is that signal.
    cold_items: int | None = Field(None, exclude_if=lambda count: count is None)

    def get_coefficients(self, ranking: str, signal_names: list[str]) -> np.ndarray:
        """Return the terms of `ranking` as a matrix, (1 + contexts, signals)."""
        terms = [self.terms[ranking][name] for name in [keys.BASE_TERM, *self.context_ranges]]
        return np.array([[term.get(name, 0.0) for name in signal_names] for term in terms])


class BlendSettings(settings.Settings):
    tuning_metric = SELECTION_METRIC
    members: list[str] | None = None
    l2: Annotated[float, Field(gt=0)] = 3
    candidates: int = Field(50, ge=1, le=10_000)
    fitted: FittedWeights | None = None  # set by the first fit, for the refit and the export

    def check_against(self, params: Params) -> None:
        if self.fitted:
            raise UserError("blend.fitted is a result of the fit, not a setting. Remove it.")
