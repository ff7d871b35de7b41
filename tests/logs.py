"""Small synthetic logs, as lists of (user, item, rating, time), and datasets built from them."""

import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
import pyarrow as pa

from ncf.core.files import write_json, write_table
from ncf.data.dataset import Dataset
from ncf.data.item_attributes import VECTOR_PREFIX, ItemAttributes
from ncf.data.metadata_keys import REINDEX_METADATA_FILE, ReindexKey
from ncf.data.schema import EVENT_COLUMNS, ID_COLUMNS, INDEX_DTYPE, ITEM, USER
from ncf.preprocessing.binarize import BinarizeSettings, write_binarized
from ncf.preprocessing.evaluation_set import EvaluateSetSettings, write_evaluation_sets
from ncf.preprocessing.negatives import NegativesSettings, write_negatives
from ncf.preprocessing.split import write_split
from ncf.preprocessing.split_settings import SplitSettings

SCRATCH_DIRECTORY = TemporaryDirectory()
SECONDS_PER_DAY = 86_400


def create_clustered_events(
    user_count=120, item_count=160, events_per_user=16, group_count=4, seed=0
):
    """Return one event a day for each user, who draws only from the items of one group."""
    rng = np.random.default_rng(seed)
    events = []
    for user in range(user_count):
        group_items = np.arange(user % group_count, item_count, group_count)
        for day, item in enumerate(rng.choice(group_items, events_per_user, replace=False)):
            time = 1_000_000_000 + SECONDS_PER_DAY * day + user
            events.append((user + 1, int(item) + 1, int(rng.integers(1, 6)), time))
    return events


def create_basket_events():
    """Return clustered events whose times are rounded, so that baskets have 1 to 5 items."""
    return [
        (user, item, rating, time // SECONDS_PER_DAY // (1 + user % 5))
        for user, item, rating, time in create_clustered_events(user_count=40)
    ]


def create_order_events(user_count=150, item_count=160, group_count=4, order_count=8):
    """Return weekly orders, each with three of its user's six favorites and two of their group."""
    rng = np.random.default_rng(0)
    events = []
    for user in range(user_count):
        group_items = np.arange(user % group_count, item_count, group_count) + 1
        favorites = rng.choice(group_items, 6, replace=False)
        for week in range(order_count):
            basket = {*rng.choice(favorites, 3, replace=False), *rng.choice(group_items, 2)}
            time = 1_706_500_000 + 7 * SECONDS_PER_DAY * week + 600 * user
            for item in sorted(basket):
                events.append((user + 1, int(item), int(rng.integers(1, 9)), time))
    return events


def create_seasonal_events(user_count=400, day_count=60, group_count=3):
    """Return events on the items of each user's group that are in season: item i around day i."""
    rng = np.random.default_rng(0)
    events = []
    for user in range(user_count):
        # Half of the events are in the first week, whose items so stay the most popular.
        for day in [*rng.uniform(0, 7, 6), *rng.uniform(0, day_count, 6)]:
            item = (int(day) + rng.integers(18)) // group_count * group_count + user % group_count
            events.append((user, int(item), 1, 1_700_000_000 + int(day * SECONDS_PER_DAY)))
    return events


def create_session_events(session_count=400, item_count=60, group_count=4):
    """Return hourly sessions, each of one to five items of one group, 30 seconds apart."""
    rng = np.random.default_rng(0)
    events = []
    for session in range(session_count):
        group_items = np.arange(rng.integers(group_count), item_count, group_count)
        for step, item in enumerate(rng.choice(group_items, 1 + session % 5, replace=False)):
            events.append((session, int(item), 1, 1_700_000_000 + 3600 * session + 30 * step))
    return events


def replace_with_unseen_item(events, row):
    """Return `events` with the item at `row` replaced by one that its user never had."""
    user, _, rating, time = events[row]
    all_items = {item for _, item, _, _ in events}
    seen_items = {item for other_user, item, _, _ in events if other_user == user}
    return [*events[:row], (user, min(all_items - seen_items), rating, time), *events[row + 1 :]]


def write_movielens_zip(path, events):
    rating_lines = ["::".join(map(str, event)) + "\n" for event in events]
    items = sorted({item for _, item, _, _ in events})
    title_lines = [f"{item}::Film {item}::Drama\n" for item in items]
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(zipfile.ZipInfo("ml-1m/ratings.dat"), "".join(rating_lines))
        archive.writestr(zipfile.ZipInfo("ml-1m/movies.dat"), "".join(title_lines))


def build_interaction_table(events):
    """Return the table that reindex would write for events whose ids are already numbers."""
    dtypes = dict.fromkeys(ID_COLUMNS, INDEX_DTYPE)
    dtypes |= {name: spec.dtype for name, spec in EVENT_COLUMNS.items()}
    columns = zip(dtypes.items(), zip(*events, strict=True), strict=True)
    return pa.table({name: pa.array(values, dtype) for (name, dtype), values in columns})


def build_attribute_table(columns):
    """Return the table of attributes for lists by column, such as {"text:title": ["Up", None]}."""
    vector_type = pa.large_list(pa.float32())
    return pa.table(
        {
            name: pa.array(values, vector_type if name.startswith(VECTOR_PREFIX) else pa.string())
            for name, values in columns.items()
        }
    )


def build_attributes(columns):
    return ItemAttributes(lambda: build_attribute_table(columns))


def list_pairs(table):
    return list(zip(table[USER].to_pylist(), table[ITEM].to_pylist(), strict=True))


def create_dataset(
    events,
    negatives=99,
    max_full_pairs=1e9,
    distribution="uniform",
    repeats="drop",
    item_attributes=None,
    event_attributes=None,
    **split_settings,
):
    """Run the stages after reindex, so that the events keep their user and item numbers.

    `item_attributes` has lists by column, such as "feature:brand", with the value of item number n
    at index n. `event_attributes` likewise has a value for each event.
    """
    directory = Path(mkdtemp(dir=SCRATCH_DIRECTORY.name), "data")
    interactions = build_interaction_table(events)
    tables = {"interactions": interactions, "negatives": interactions[:0]}
    id_counts = {name: np.max(interactions[name]) + 1 for name in ID_COLUMNS}
    if item_attributes or event_attributes:
        listed = build_attribute_table(item_attributes or {})
        numbers = pa.array(range(len(listed)), INDEX_DTYPE)
        tables["item_attributes"] = pa.table(
            {ITEM: numbers, **dict(zip(listed.column_names, listed.columns, strict=True))}
        )
        id_counts[ITEM] = max(id_counts[ITEM], len(listed))
    if event_attributes:
        tables["event_attributes"] = build_attribute_table(event_attributes)
    for name, count in id_counts.items():
        ids = [str(number) for number in range(count)]
        tables[f"{name}s"] = pa.table({name: range(len(ids)), "id": ids, "title": ids})
    for name, table in tables.items():
        write_table(table, directory / f"reindexed/{name}.parquet")
    metadata = {
        ReindexKey.IS_MOVIELENS: False,
        ReindexKey.ROW_COUNT: len(interactions),
        ReindexKey.DROPPED: {},
    }
    write_json(metadata, directory / REINDEX_METADATA_FILE)
    write_binarized(BinarizeSettings(repeats=repeats), directory)
    write_split(SplitSettings(**split_settings), directory)
    write_negatives(NegativesSettings(count=negatives, distribution=distribution), directory)
    write_evaluation_sets(EvaluateSetSettings(max_full_pairs=max_full_pairs), negatives, directory)
    return Dataset(directory)


def create_news_events(user_count=300, day_count=40, topic_count=8):
    """Return events on articles of the last two days. Article i has the topic i % topic_count."""
    rng = np.random.default_rng(0)
    events = []
    for user in range(user_count):
        for day in rng.uniform(1, day_count, 10):
            item = (int(day) - rng.integers(2)) * topic_count + user % topic_count
            events.append((user, int(item), 1, 1_700_006_400 + int(day * SECONDS_PER_DAY)))
    return events
