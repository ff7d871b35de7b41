"""Join a column of the log or of the items file to the held-out items."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncf.core.arrow import (
    build_string_array,
    compute_table_pair_keys,
    get_column,
    to_arrow,
    to_numpy,
)
from ncf.core.csr import compute_pair_keys, find_sorted
from ncf.core.csv_escaping import unescape_ids
from ncf.core.errors import UserError
from ncf.core.files import read_json, read_table
from ncf.core.ids import find_ids
from ncf.data.event_types import EventTypes
from ncf.data.metadata_keys import SPLIT_METADATA_FILE
from ncf.data.schema import EVENT, ID_COLUMNS, ITEM, RATING, TIME, USER
from ncf.ingest.extra_columns import TAG_SEPARATOR, ColumnLocation, ExtraColumnReader
from ncf.results.column_values import group_cells
from ncf.results.segmentation import (
    BUILT_IN_SEGMENTS,
    MAX_NAMED_VALUES,
    MIN_USERS_TO_NAME,
    MISSING,
    OTHER,
    Segmentation,
)

MAX_DISTINCT_FRACTION = 0.5  # of the items; a column with more values identifies them
HINT = "Segment by a column whose values many users or items share."


def build_column_segmentation(
    name: str, reader: ExtraColumnReader, data_directory: Path, split_name: str, ranks: pa.Table
) -> Segmentation:
    """Return the segments of the rows of `ranks` by the source's column `name`."""
    location = reader.locate_column(name, list(BUILT_IN_SEGMENTS))
    description = f"column {location.table.format_column_label(location.column_index)} of "
    description += Path(location.table.label).name
    cells: Iterable[tuple[int, str]]
    identifies_items = False
    if location.is_in_log:
        if id_field := reader.get_id_field(location):
            raise UserError(f"Invalid segment {name!r}: it is the {id_field} id. {HINT}")
        log_rows = _find_held_out_rows(reader, data_directory, split_name, ranks)
        cells = enumerate(reader.read_log_column(location).take(to_arrow(log_rows)).to_pylist())
    else:
        texts_by_item = _read_item_texts(reader, location, data_directory)
        identifies_items = _is_near_unique(texts_by_item)
        items = ranks[ITEM].to_pylist()
        cells = (
            (row, text) for row, item in enumerate(items) for text in texts_by_item.get(item, ())
        )
    grouped = group_cells(
        location.name, cells, get_column(ranks, USER), reader.settings.decimal, not identifies_items
    )
    if not grouped:
        raise UserError(
            f"Invalid segment {name!r}: {description} has another value for most items. {HINT}"
        )
    if not grouped.keys() - {OTHER, MISSING}:
        raise UserError(
            f"Invalid segment {name!r}: no value in {description} is shared by "
            f"{MIN_USERS_TO_NAME} users of the {split_name} split. {HINT}"
        )
    return Segmentation(name, description, grouped)


def _read_ids(data_directory: Path, id_column: str) -> pa.ChunkedArray:
    """Return the source's id for each user or item number."""
    return read_table(data_directory / f"reindexed/{id_column}s.parquet", ["id"])["id"]


def _read_item_texts(
    reader: ExtraColumnReader, location: ColumnLocation, data_directory: Path
) -> dict[int, set[str]]:
    """Return the distinct texts in the rows of each item that the log has, by item number."""
    known_ids = _read_ids(data_directory, ITEM)
    item_ids, texts = reader.read_items_column(location)
    items = find_ids(unescape_ids(item_ids, known_ids), known_ids)
    texts_by_item: dict[int, set[str]] = {}
    for item, text in zip(items.to_pylist(), texts.to_pylist(), strict=True):
        if item is not None and text:
            texts_by_item.setdefault(item, set()).add(text)
    return texts_by_item


def _is_near_unique(texts_by_item: dict[int, set[str]]) -> bool:
    """Return whether most items have a value of their own, such as a title. Tags never count."""
    texts = set().union(*texts_by_item.values())
    has_tags = sum(TAG_SEPARATOR in text for text in texts) > len(texts) / 2
    max_count = max(MAX_NAMED_VALUES, MAX_DISTINCT_FRACTION * len(texts_by_item))
    return not has_tags and len(texts) > max_count


def _find_held_out_rows(
    reader: ExtraColumnReader, data_directory: Path, split_name: str, ranks: pa.Table
) -> np.ndarray:
    """Return, for each row of `ranks`, the index in the log of its earliest held-out event.

    Events match by their ids, time and rating, so the log may have grown since the split.
    """
    held_out = read_table(data_directory / f"split/{split_name}.parquet")
    held_out = held_out.take(to_arrow(np.argsort(get_column(held_out, TIME), kind="stable")))
    pair_keys, first_rows = np.unique(compute_table_pair_keys(held_out), return_index=True)

    events = reader.log.events
    users, items = (
        to_numpy(
            pc.index_in(events[name].cast(pa.string()), _read_ids(data_directory, name)).fill_null(
                -1
            )
        )
        for name in ID_COLUMNS
    )
    pair_indices = find_sorted(pair_keys, compute_pair_keys(users, items))  # (events,)
    log_rows = np.flatnonzero(pair_indices >= 0)
    if EVENT in held_out.column_names and EVENT in events.column_names:
        event_types = EventTypes.from_metadata(read_json(data_directory / SPLIT_METADATA_FILE))
        assert event_types
        type_names = events[EVENT].take(to_arrow(log_rows)).cast(pa.string())
        log_rows = log_rows[to_numpy(pc.is_in(type_names, build_string_array(event_types.targets)))]
    for name in (TIME, RATING):
        expected = get_column(held_out, name)[first_rows[pair_indices[log_rows]]]
        log_rows = log_rows[np.isnan(expected) | (get_column(events, name)[log_rows] == expected)]
    matched_pairs, first_matches = np.unique(pair_indices[log_rows], return_index=True)

    match_indices = find_sorted(pair_keys[matched_pairs], compute_table_pair_keys(ranks))
    if missing_count := np.count_nonzero(match_indices < 0):
        raise UserError(
            f"{reader.settings.path} lacks {missing_count:,} of the run's held-out events, so its "
            "columns cannot segment that run. Restore the log that the run used, or segment by "
            f"{' or '.join(BUILT_IN_SEGMENTS)}."
        )
    return log_rows[first_matches[match_indices]]
