"""Distinguish dates from the plain numbers that a time column may also hold."""

import numpy as np

SECONDS_PER_DAY = 86_400
MIN_EPOCH_SECONDS = 1e8  # in 1973; a smaller time is a plain number, such as an order number


def has_dates(times: np.ndarray | None) -> bool:
    """Return whether `times` are seconds since 1970, as opposed to plain numbers or NaN."""
    return times is not None and len(times) > 0 and bool(times.max() >= MIN_EPOCH_SECONDS)
