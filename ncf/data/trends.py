"""Count each item's events with weights that decay with their age."""

import math

import numpy as np

from ncf.data.dates import SECONDS_PER_DAY, has_dates
from ncf.data.histories import Interactions
from ncf.kernels.elementary import compute_affine_log, compute_exp2
from ncf.kernels.jit import kernel

COUNT_SMOOTHING = 0.3
NO_EVENTS_SCORE = np.float32(math.log(COUNT_SMOOTHING))
# Each event also has this weight for ever, so that items without recent events do not all tie.
LASTING_WEIGHT = 2.0**-16


def compute_trend_scores(interactions: Interactions, half_life_days: float | None) -> np.ndarray:
    """Return the log of each item's smoothed, decayed event count as float32, (items,).

    Ages count back from the last event of `interactions`, so no later event affects a score.
    Nothing decays if `half_life_days` is None, or if the interactions have no dates.
    """
    counts = interactions.item_counts().astype(float)
    times = interactions.time
    if half_life_days is not None and times is not None and has_dates(times):
        counts *= LASTING_WEIGHT
        half_life = half_life_days * SECONDS_PER_DAY
        _add_decayed_counts(counts, interactions.item, times, times.max(), half_life)
    return compute_affine_log(counts, COUNT_SMOOTHING)


@kernel
def _add_decayed_counts(
    counts: np.ndarray, items: np.ndarray, times: np.ndarray, end_time: float, half_life: float
) -> None:
    for event, item in enumerate(items):
        counts[item] += compute_exp2((times[event] - end_time) / half_life)
