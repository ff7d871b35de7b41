"""Copy a Parquet log without a random part of its items, except as a user's last event."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd


def hide_items(events: pd.DataFrame, time_column: str, fraction: float) -> pd.DataFrame:
    """Return `events`, in which the `latest` split leaves the hidden items no training row."""
    items = np.sort(events["item"].unique())
    hidden_items = np.random.default_rng(0).choice(items, round(fraction * len(items)), False)
    is_last = events[time_column] == events.groupby("user")[time_column].transform("max")
    return events[is_last | ~events["item"].isin(hidden_items)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path, help="with the columns user and item")
    parser.add_argument("output", type=Path)
    parser.add_argument("--time", default="position", help="the column that orders the events")
    parser.add_argument("--fraction", type=float, default=0.05)
    options = parser.parse_args()
    events = hide_items(pd.read_parquet(options.log), options.time, options.fraction)
    events.to_parquet(options.output, index=False)


if __name__ == "__main__":
    main()
