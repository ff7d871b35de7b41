"""Number users and items from 0, in order of first appearance."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncf.core.arrow import build_string_array, build_table, to_arrow, to_numpy
from ncf.core.csv_escaping import unescape_ids
from ncf.core.files import write_json, write_table
from ncf.core.ids import find_ids
from ncf.core.progress import format_dropped_counts
from ncf.data.event_types import TYPE_NAMES_KEY
from ncf.data.metadata_keys import REINDEX_METADATA_FILE, DropReason, ReindexKey
from ncf.data.schema import EVENT, ITEM, USER
from ncf.ingest.event_log import EventLog
from ncf.ingest.source_schema import SCHEMA_FILE
from ncf.preprocessing.attributes import EVENT_ATTRIBUTES_FILE, ITEM_ATTRIBUTES_FILE


class ReindexResult(NamedTuple):
    interactions: pa.Table  # user, item, and the per-event columns
    users: pa.Table  # user, id
    items: pa.Table  # item, id, title
    negatives: pa.Table  # user, item; empty unless the source lists its test negatives
    metadata: dict[str, Any]
    item_attributes: pa.Table | None  # item, and the attributes of the items file


class _EncodedIds(NamedTuple):
    event_numbers: pa.ChunkedArray
    negative_numbers: pa.ChunkedArray
    ids: pa.Array  # indexed by number


def reindex_log(log: EventLog) -> ReindexResult:
    negatives = log.events.slice(0, 0) if log.negatives is None else log.negatives
    users = _encode_ids(log.events[USER], negatives[USER])
    items = _encode_ids(log.events[ITEM], negatives[ITEM])
    interactions = log.events.set_column(0, USER, users.event_numbers)
    interactions = interactions.set_column(1, ITEM, items.event_numbers)
    item_attributes = None
    if log.item_attributes is not None:
        item_ids, item_attributes = _number_listed_items(items.ids, log.item_attributes)
        items = items._replace(ids=item_ids)
    titles = _look_up_titles(items.ids, log.titles)
    dropped_counts = {DropReason.NO_USER: 0, DropReason.NO_ITEM: 0} | log.dropped_counts
    metadata = {
        ReindexKey.IS_MOVIELENS: log.is_movielens,
        ReindexKey.ROW_COUNT: len(interactions) + sum(dropped_counts.values()),
        ReindexKey.DROPPED: dropped_counts,
    }
    if EVENT in interactions.column_names:
        interactions, metadata[TYPE_NAMES_KEY] = _encode_event_types(interactions)
    return ReindexResult(
        interactions,
        build_table(user=np.arange(len(users.ids), dtype=np.int32), id=users.ids),
        build_table(item=np.arange(len(items.ids), dtype=np.int32), id=items.ids, title=titles),
        build_table(user=users.negative_numbers, item=items.negative_numbers),
        metadata,
        item_attributes,
    )


def _encode_event_types(interactions: pa.Table) -> tuple[pa.Table, list[str]]:
    """Return `interactions` with indices into the sorted type names as EVENT, and those names."""
    row_names = interactions[EVENT].cast(pa.string())
    type_names = sorted(pc.unique(row_names).to_pylist())
    codes = pc.index_in(row_names, build_string_array(type_names)).cast(pa.int16())
    column_index = interactions.column_names.index(EVENT)
    return interactions.set_column(column_index, EVENT, codes), type_names


def _number_listed_items(item_ids: pa.Array, attributes: pa.Table) -> tuple[pa.Array, pa.Table]:
    """Return `item_ids` followed by the other ids of `attributes`, and those with their numbers."""
    listed_ids = unescape_ids(attributes["id"], item_ids).cast(pa.string())
    new_ids = pc.unique(listed_ids.filter(pc.is_null(find_ids(listed_ids, item_ids))))
    all_ids = pa.concat_arrays([item_ids, new_ids])
    rows = find_ids(all_ids, listed_ids)
    numbers = np.flatnonzero(to_numpy(pc.is_valid(rows))).astype(np.int32)
    return all_ids, attributes.take(rows.drop_null()).set_column(0, ITEM, to_arrow(numbers))


def _encode_ids(event_ids: pa.ChunkedArray, negative_ids: pa.ChunkedArray) -> _EncodedIds:
    """Encode both columns with one dictionary."""
    all_ids = event_ids
    if len(negative_ids):
        all_ids = pa.chunked_array([*event_ids.chunks, *negative_ids.chunks])
    chunks = pc.dictionary_encode(all_ids).chunks
    numbers = pa.chunked_array([chunk.indices for chunk in chunks])
    unique_ids = chunks[-1].dictionary.cast(pa.string())
    return _EncodedIds(numbers[: len(event_ids)], numbers[len(event_ids) :], unique_ids)


def _look_up_titles(item_ids: pa.Array, titles: pa.Table | None) -> pa.Array | pa.ChunkedArray:
    """Return each item's title, or null if it has none."""
    if titles is None:
        return pa.nulls(len(item_ids), pa.string())
    return titles["title"].take(find_ids(item_ids, unescape_ids(titles["id"], item_ids)))


def write_reindexed(log: EventLog, data_directory: Path) -> str:
    """Write the reindex stage's outputs, and return its summary."""
    result = reindex_log(log)
    write_table(result.interactions, data_directory / "reindexed/interactions.parquet")
    write_table(result.users, data_directory / "reindexed/users.parquet")
    write_table(result.items, data_directory / "reindexed/items.parquet")
    write_table(result.negatives, data_directory / "reindexed/negatives.parquet")
    write_json(result.metadata, data_directory / REINDEX_METADATA_FILE)
    if result.item_attributes is not None:
        write_table(result.item_attributes, data_directory / ITEM_ATTRIBUTES_FILE)
    if log.event_attributes is not None:
        write_table(log.event_attributes, data_directory / EVENT_ATTRIBUTES_FILE)
    if log.schema:
        write_json(log.schema.model_dump(), data_directory / SCHEMA_FILE)
    title_count = len(result.items) - result.items["title"].null_count
    size_line = (
        f"{len(result.interactions):,} rows, {len(result.users):,} users, "
        f"{len(result.items):,} items ({title_count:,} with a title)"
    )
    dropped_lines = format_dropped_counts(result.metadata[ReindexKey.DROPPED])
    return "\n".join([*log.messages, size_line, *dropped_lines])
