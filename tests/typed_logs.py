"""Logs with event types, as lists of (user, item, event, time), and datasets built from them."""

from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd

from ncf.data.dataset import Dataset
from ncf.ingest.reader import read_source
from ncf.ingest.settings import SourceSettings
from ncf.preprocessing.binarize import BinarizeSettings, write_binarized
from ncf.preprocessing.evaluation_set import EvaluateSetSettings, write_evaluation_sets
from ncf.preprocessing.negatives import NegativesSettings, write_negatives
from ncf.preprocessing.reindex import write_reindexed
from ncf.preprocessing.split import write_split
from ncf.preprocessing.split_settings import SplitSettings
from tests.logs import SCRATCH_DIRECTORY

COLUMNS = ["user", "item", "event", "time"]
SOURCE_COLUMNS = {name: name for name in COLUMNS}
SOURCE = SourceSettings(columns=SOURCE_COLUMNS)
START = 1_704_067_200  # 2024-01-01
HOUR = 3600


def create_funnel_events(seed=0, user_count=60, item_count=40):
    """Return visits of three views, a cart, and often its purchase. Some times are equal."""
    rng = np.random.default_rng(seed)
    events = []
    for user in range(user_count):
        for start in rng.choice(np.arange(0, 1000, 10), 1 + user % 5, replace=False):
            items = rng.integers(item_count, size=3)
            visit = [(item, "view") for item in items] + [(items[0], "cart")]
            if rng.random() < 0.8:
                visit += [(items[0], "purchase"), (items[1], "view")]
            hours = start + np.cumsum(rng.random(len(visit)) < 0.8)
            for (item, event), hour in zip(visit, hours, strict=True):
                events.append((f"u{user}", f"i{item}", event, START + HOUR * int(hour)))
    return events


def create_typed_dataset(events, binarize=None, columns=COLUMNS, **split_settings):
    """Run the data stages. `events` may also be a dict of a given split's lists, by file stem."""
    root = Path(mkdtemp(dir=SCRATCH_DIRECTORY.name))
    source_path = root / ("source" if isinstance(events, dict) else "source.csv")
    files = {source_path: events}
    if isinstance(events, dict):
        source_path.mkdir()
        files = {source_path / f"{stem}.csv": rows for stem, rows in events.items()}
    for path, rows in files.items():
        pd.DataFrame(rows, columns=columns).to_csv(path, index=False)
    source = SourceSettings(path=str(source_path), columns={name: name for name in columns})
    directory = root / "data"
    write_reindexed(read_source(source), directory)
    write_binarized(BinarizeSettings(**{"targets": ["purchase"], **(binarize or {})}), directory)
    write_split(SplitSettings(**split_settings), directory)
    write_negatives(NegativesSettings(count=9, distribution="popularity"), directory)
    write_evaluation_sets(EvaluateSetSettings(), 9, directory)
    return Dataset(directory)


def list_events(dataset, interactions):
    """Return the sorted (user, item, event, time) of `interactions`, of all types."""
    events = interactions.all_events
    users, items = (
        pd.read_parquet(dataset.directory / f"reindexed/{name}.parquet")["id"].to_numpy()
        for name in ("users", "items")
    )
    return sorted(
        zip(
            users[dataset.id_map.users[events.user]],
            items[dataset.id_map.items[events.item]],
            [dataset.event_types.names[code] for code in events.columns["event"]],
            [None] * len(events.user) if events.time is None else events.time.tolist(),
            strict=True,
        )
    )
