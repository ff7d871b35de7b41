"""Score each item by its recent events: the bestsellers of the last days or weeks."""

from typing import Annotated

import numpy as np
from pydantic import Field

from ncf.core import settings
from ncf.data.dates import SECONDS_PER_DAY, has_dates
from ncf.data.histories import Shape
from ncf.data.trends import compute_trend_scores
from ncf.models.popularity import COUNTS_KEY, Popularity
from ncf.protocol.capabilities import Capabilities
from ncf.protocol.model import Fit, Model
from ncf.protocol.selection import SELECTION_METRIC, select_on_validation

CAPABILITIES = Capabilities(supports_similar_items=False, complexity_rank=0.5, blend_rank=4)

HALF_LIFE_CHOICES = (0.25, 1.0, 3.0, 7.0, 14.0, 30.0, 90.0, 365.0, 3650.0)  # in days
MAX_HALF_LIFE_IN_SPANS = 4  # a longer half-life hardly decays within the log
DEFAULT_HALF_LIFE_DAYS = 14.0  # without enough validation users


class Settings(settings.Settings):
    space = {"half_life_days": {"low": 0.25, "high": 1000, "log": True}}
    tuning_metric = SELECTION_METRIC
    half_life_days: Annotated[float, Field(gt=0)] | None = None


class Trending(Popularity):
    def __init__(self, half_life_days: float | None) -> None:
        self._half_life_days = half_life_days

    def fit(self, fit: Fit) -> None:
        half_life_days = self._half_life_days
        if not has_dates(fit.rows.time):
            if fit.label:
                print(f"{fit.label}: the data has no dates, so every event counts equally")
        elif half_life_days is None:
            half_life_days = self._choose_half_life(fit)
            self.chosen_settings = {"half_life_days": half_life_days}
        self._count_events(fit, half_life_days)

    def _choose_half_life(self, fit: Fit) -> float:
        assert fit.rows.time is not None
        max_days = MAX_HALF_LIFE_IN_SPANS * np.ptp(fit.rows.time) / SECONDS_PER_DAY
        choices = [days for days in HALF_LIFE_CHOICES if days <= max_days]
        return select_on_validation(
            fit, choices, lambda days: self._count_events(fit, days), DEFAULT_HALF_LIFE_DAYS
        )

    def _count_events(self, fit: Fit, half_life_days: float | None) -> Model:
        self.load({COUNTS_KEY: compute_trend_scores(fit.rows, half_life_days)})
        return self


def create(settings: Settings, shape: Shape, seed: int) -> Model:
    return Trending(settings.half_life_days)
