"""Give a loaded model new items and changed attributes, with no retraining."""

import hashlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncf.artifacts import keys
from ncf.core.arrow import build_table, filter_rows, to_arrow
from ncf.core.errors import UserError
from ncf.data.item_attributes import (
    ATTRIBUTE_PREFIXES,
    VECTOR_PREFIX,
    ItemAttributes,
    take_attribute_rows,
)
from ncf.data.trends import NO_EVENTS_SCORE
from ncf.serving.id_index import UNKNOWN
from ncf.serving.recommender import Recommender


class CatalogUpdate(NamedTuple):
    recommender: Recommender
    warnings: list[str]


def apply_catalog(recommender: Recommender, update: pa.Table) -> CatalogUpdate:
    """Return the recommender with the rows of `update`, whose model it takes over and changes.

    `update` has `id`, and any of `title` and the columns of `Recommender.catalog`. Its cells
    replace those of known items, and other items and columns keep their values.
    """
    ids = recommender.item_index.unescape(update[keys.ID_COLUMN].combine_chunks())
    indices = recommender.item_index.find_indices(ids).astype(np.int64)
    is_new = indices == UNKNOWN
    warnings = []
    if not recommender.model.reads_item_attributes:
        if is_new.all():
            raise _build_no_match_error(recommender)
        warnings += recommender.item_index.describe_unknown(
            ids,
            f"{recommender.model_name} was not fitted with item attributes, so it skips {{}} new "
            "item(s) of the catalog",
        )
        update = filter_rows(update, ~is_new)
        indices = indices[~is_new]
        new_ids = ids[:0]
    else:
        new_ids = ids.filter(to_arrow(is_new))
        indices[is_new] = len(recommender.items) + np.arange(len(new_ids))
        warnings += _describe_missing_attributes(recommender.catalog, update, len(new_ids))

    update_rows = np.full(len(recommender.items) + len(new_ids), -1)
    update_rows[indices] = np.arange(len(update))
    catalog = _merge_columns(recommender.catalog, update, update_rows)
    if recommender.model.reads_item_attributes:
        _check_vector_lengths(recommender.catalog, update)
        attribute_names = [name for name in catalog if name.startswith(ATTRIBUTE_PREFIXES)]
        attributes = build_table(**{name: catalog[name] for name in attribute_names})
        recommender.model.set_item_attributes(ItemAttributes(lambda: attributes))
    training_counts = recommender.training_counts
    if training_counts is not None:
        training_counts = np.pad(training_counts, (0, len(new_ids)))
    updated = replace(
        recommender,
        items=_extend_items(recommender.items, new_ids, update, update_rows),
        catalog=build_table(**catalog),
        training_counts=training_counts,
        catalog_digest=_compute_digest(recommender.catalog_digest, update),
    )
    return CatalogUpdate(updated, warnings)


def _compute_digest(previous_digest: bytes, update: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, update.schema) as writer:
        writer.write_table(update.combine_chunks())
    digest = hashlib.sha256(previous_digest)
    digest.update(sink.getvalue())
    return digest.digest()


def _merge_columns(
    stored: pa.Table, update: pa.Table, update_rows: np.ndarray
) -> dict[str, pa.ChunkedArray]:
    """Return the new columns. Item i takes row update_rows[i] of `update`, unless it is -1."""
    stored_rows = np.arange(len(update_rows))
    stored_rows[stored_rows >= len(stored)] = -1
    columns = dict(
        zip(stored.column_names, take_attribute_rows(stored, stored_rows).columns, strict=True)
    )
    for name in update.column_names:
        if name in (keys.ID_COLUMN, keys.TITLE_COLUMN):
            continue
        values = take_attribute_rows(update.select([name]), update_rows)[name]
        if name in columns:
            values = pc.if_else(to_arrow(update_rows >= 0), values, columns[name].cast(values.type))
        columns[name] = values
    return columns


def _extend_items(
    items: pa.Table, new_ids: pa.Array, update: pa.Table, update_rows: np.ndarray
) -> pa.Table:
    """Return the table of items.parquet with `new_ids`, and with the titles of `update`."""
    new_columns = {
        keys.ID_COLUMN: new_ids,
        keys.TITLE_COLUMN: pa.nulls(len(new_ids), pa.string()),
        keys.POPULARITY_COLUMN: np.zeros(len(new_ids), np.int64),
    }
    if keys.TREND_COLUMN in items.column_names:
        new_columns[keys.TREND_COLUMN] = np.full(len(new_ids), NO_EVENTS_SCORE)
    items = pa.concat_tables([items, build_table(**new_columns).cast(items.schema)])
    if keys.TITLE_COLUMN in update.column_names:
        titles = take_attribute_rows(update.select([keys.TITLE_COLUMN]), update_rows)[0]
        title_index = items.column_names.index(keys.TITLE_COLUMN)
        titles = pc.coalesce(titles, items[title_index])
        items = items.set_column(title_index, keys.TITLE_COLUMN, titles)
    return items.combine_chunks()


def _describe_missing_attributes(stored: pa.Table, update: pa.Table, new_count: int) -> list[str]:
    missing_names = [
        repr(name.partition(":")[2])
        for name in stored.column_names
        if name.startswith(ATTRIBUTE_PREFIXES) and name not in update.column_names
    ]
    if not (missing_names and new_count):
        return []
    return [
        f"The catalog has no column {' or '.join(dict.fromkeys(missing_names))}, which the model "
        f"reads, so its {new_count:,} new item(s) have no such value."
    ]


def _check_vector_lengths(stored: pa.Table, update: pa.Table) -> None:
    for name in update.column_names:
        if name.startswith(VECTOR_PREFIX) and name in stored.column_names:
            expected = pc.max(pc.list_value_length(stored[name])).as_py()
            actual = pc.max(pc.list_value_length(update[name])).as_py()
            if expected and actual and actual != expected:
                raise UserError(
                    f"The catalog's vectors in {name.removeprefix(VECTOR_PREFIX)!r} have {actual} "
                    f"values, but the model was fitted with {expected}. Compute them with the same "
                    "embedding model, or fit the model again."
                )


def _build_no_match_error(recommender: Recommender) -> UserError:
    example_id = recommender.item_index.ids[0].as_py()
    return UserError(
        f"The catalog has none of the model's items, such as {example_id!r}, and "
        f"{recommender.model_name} cannot score new ones. Write the ids as the source has them, "
        "or fit a sequential model or content with attributes under source.item_columns."
    )
