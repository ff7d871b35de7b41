"""Parse the cutoffs of a time split, and resolve them to timestamps."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

import numpy as np
from pydantic import Field, Strict

from ncf.core.errors import UserError
from ncf.data.dates import has_dates

Quantile = Annotated[float, Field(gt=0, lt=1)]
Offset = Annotated[timedelta, Strict(), Field(lt=timedelta(0))]  # from the log's last event
Cutoff = Annotated[Quantile | Offset | datetime, Field(union_mode="left_to_right")]

OFFSET_UNITS = {"h": timedelta(hours=1), "d": timedelta(days=1), "w": timedelta(weeks=1)}
OFFSET_PATTERN = re.compile(rf"(-\d{{1,6}}(?:\.\d+)?)([{''.join(OFFSET_UNITS)}])")


def parse_offset(value: object) -> object:
    """Return the timedelta of a text such as "-7d", and any other `value` unchanged."""
    match = OFFSET_PATTERN.fullmatch(value) if isinstance(value, str) else None
    return float(match[1]) * OFFSET_UNITS[match[2]] if match else value


def resolve_cutoff(key: str, cutoff: Cutoff, time: np.ndarray) -> float:
    """Return the timestamp of split.`key`: a date (UTC by default), an offset or a quantile."""
    if isinstance(cutoff, datetime):
        return cutoff.replace(tzinfo=cutoff.tzinfo or UTC).timestamp()
    if not isinstance(cutoff, timedelta):
        return np.quantile(time, cutoff, method="higher")
    if not has_dates(time):
        raise UserError(
            f"split.{key} counts back from the last event, but the log's times are not dates: "
            f"they run from {time.min():.15g} to {time.max():.15g}. Use a fraction of the rows, "
            "such as 0.9, or name a column of dates in source.columns.time."
        )
    return time.max() + cutoff.total_seconds()
