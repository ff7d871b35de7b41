"""Build a Recommender from the pipeline's outputs: the tested model, or a refit on all data."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ncf.artifacts import keys
from ncf.artifacts.export_files import EXPORTS_DIRECTORY, VALIDATION_RANKS_FILE
from ncf.artifacts.model_directory import PRINTED_METRICS, WEIGHT_FILES, get_model_directory
from ncf.artifacts.stored_model import list_model_names, read_model, restore_model_spec
from ncf.core.arrow import build_table, filter_rows, get_column, to_arrow
from ncf.core.files import read_json, read_table
from ncf.data.dataset import Dataset
from ncf.data.dates import has_dates
from ncf.data.histories import Histories, Interactions, Shape
from ncf.data.id_map import IdMap
from ncf.data.metadata_keys import (
    BINARIZE_METADATA_FILE,
    SPLIT_METADATA_FILE,
    BinarizeKey,
    SplitKey,
)
from ncf.data.schema import EVENT, ITEM, TIME, USER
from ncf.data.split_files import SPLIT_NAMES
from ncf.data.trends import compute_trend_scores
from ncf.ingest.event_log import format_timestamp
from ncf.ingest.settings import SourceSettings
from ncf.ingest.source_schema import SCHEMA_FILE
from ncf.models import list_models
from ncf.pipeline.catalog_columns import add_available_catalog_columns, add_catalog_columns
from ncf.pipeline.dvc import get_current_commit
from ncf.pipeline.export_settings import ExportSettings
from ncf.pipeline.run_settings import SEEDS_FILE
from ncf.pipeline.serving_requirements import write_install_files
from ncf.protocol.cold_users import select_readable_events
from ncf.protocol.metrics import ALL_RANKINGS, compute_exact_mean, compute_metric_by_seed
from ncf.protocol.model import Fit, Model
from ncf.serving.recommender import Recommender
from ncf.serving.storage import write_recommender

TRENDING_MODEL = "trending"  # it serves the users of whom nothing is known
METRIC_DECIMAL_PLACES = 6
# The keys that an export copies from a model directory's metadata, in their stored order.
MODEL_KEYS = (
    keys.MODEL,
    keys.SEED,
    keys.SETTINGS,
    keys.USER_COUNT,
    keys.ITEM_COUNT,
    keys.EPOCHS,
    keys.MEMBERS,
)


def load_tested_recommender(model_directory: Path, source: SourceSettings) -> Recommender:
    """Return the model that gave the test metrics.

    Held-out items count as seen, although the model was not trained on them.
    """
    model, model_metadata = read_model(model_directory / WEIGHT_FILES["test"])
    dataset = Dataset(model_directory.parents[2])
    interactions = dataset.read_interactions(*SPLIT_NAMES)
    training_interactions = select_readable_events(
        model, dataset.read_interactions(*model_metadata[keys.FITTED_ON])
    )
    interactions = replace(interactions, item_attributes=training_interactions.item_attributes)
    fitted_users = training_interactions.user
    if model.reads_events:
        fitted_users = select_readable_events(model, interactions).user
    recommender = build_recommender(
        model, model_metadata, dataset, interactions, fitted_users, source
    )
    recommender = add_available_catalog_columns(recommender, source, dataset.directory.parent)
    recommender = _add_validation_means(recommender, model_directory)
    return replace(recommender, training_counts=training_interactions.item_counts())


def export_model(model_name: str, settings: ExportSettings, source: SourceSettings) -> str:
    """Refit the model on all rows before any split.test_until, export it, and return a message."""
    dataset = Dataset()
    interactions = dataset.read_interactions(*SPLIT_NAMES)
    model, model_metadata = _refit_model(model_name, settings.seed, interactions)
    fitted_users = select_readable_events(model, interactions).user
    recommender = build_recommender(
        model, model_metadata, dataset, interactions, fitted_users, source
    )
    recommender, warnings = add_catalog_columns(recommender, source)
    recommender = _add_validation_means(recommender, get_model_directory(model_name, settings.seed))
    times = interactions.all_events.time
    last_event = None if times is None else format_timestamp(times.max())
    export_directory = EXPORTS_DIRECTORY / model_name
    module_names = [list_models()[name] for name in list_model_names(model_metadata)]
    module_names.append(type(model).__module__)  # a model's `create` may import it lazily
    origin = {
        keys.COMMIT: get_current_commit(),
        keys.LAST_EVENT: last_event,
        keys.INSTALL_CHECKSUMS: write_install_files(module_names, export_directory),
    }
    write_recommender(recommender, origin, export_directory)

    message = "\n".join([f"Exported {model_name} to {export_directory}.", *warnings])
    data_until = recommender.metadata[keys.DATA_UNTIL]
    if data_until:
        message += (
            f"\nWarning: split.test_until leaves out every event from {data_until} on, with any "
            "newer items. To export a model of the whole log, set split.test_until to null."
        )
    return message


def build_recommender(
    model: Model,
    model_metadata: Mapping[str, Any],
    dataset: Dataset,
    interactions: Interactions,
    fitted_users: np.ndarray,
    source: SourceSettings,
) -> Recommender:
    """Return a Recommender whose stored events are `interactions`.

    `fitted_users` has the indices of the users that `model` can score, and may repeat them.
    """
    id_map = dataset.id_map
    users = _build_user_table(dataset, fitted_users)
    log = read_table(
        dataset.directory / "reindexed/interactions.parquet", [USER, ITEM, TIME, EVENT]
    )
    split_metadata = read_json(dataset.directory / SPLIT_METADATA_FILE)
    end_timestamp = split_metadata.get(SplitKey.END_TIMESTAMP, np.inf)
    is_after_end = get_column(log, TIME) >= end_timestamp
    is_in_catalog = np.isin(get_column(log, ITEM), id_map.items, kind="table")
    is_seen = is_in_catalog & ~is_after_end
    if dataset.event_types:
        is_seen &= dataset.event_types.mark_targets(get_column(log, EVENT))
    log = filter_rows(log, is_seen)
    data_until = format_timestamp(end_timestamp) if is_after_end.any() else None
    metadata = _build_metadata(model_metadata, dataset.directory, source, data_until)
    if dataset.event_types:
        metadata |= dataset.event_types.to_metadata()
    attributes = interactions.item_attributes if model.reads_item_attributes else None
    return Recommender(
        model=model,
        users=users,
        items=_build_item_table(dataset, interactions),
        seen=_build_seen_histories(log, users, id_map),
        events=interactions.get_sequences(model.event_columns),
        metadata=metadata,
        catalog=attributes.table if attributes else build_table(),
    )


def _add_validation_means(recommender: Recommender, model_directory: Path) -> Recommender:
    """Return `recommender` with the validation metrics of `model_directory` in its metadata."""
    ranks_path = model_directory / VALIDATION_RANKS_FILE
    means: dict[str, dict[str, float]] = {}
    if ranks_path.exists():
        ranks = read_table(ranks_path)
        for ranking, metric in product(ALL_RANKINGS, PRINTED_METRICS):
            values = compute_metric_by_seed([ranks], ranking, metric)[0]
            if len(values):
                mean = round(compute_exact_mean(values), METRIC_DECIMAL_PLACES)
                means.setdefault(ranking, {})[metric] = mean
    return replace(recommender, metadata={**recommender.metadata, keys.VALIDATION: means or None})


def _refit_model(
    model_name: str, seed: int, interactions: Interactions
) -> tuple[Model, Mapping[str, Any]]:
    """Return the model and its facts.json, fitted with the values that validation chose."""
    metadata = read_json(get_model_directory(model_name, seed) / keys.METADATA_FILE)
    spec = restore_model_spec(metadata)
    parent_weights = {}
    for parent_name in spec.parents:
        parent, _ = _refit_model(parent_name, spec.get_parent_seed(parent_name), interactions)
        parent_weights[parent_name] = parent.weights()
    model = spec.create_model(interactions.shape)
    fit = Fit(
        interactions,
        f"{model_name} for export",
        epochs=metadata[keys.EPOCHS],
        parents=parent_weights,
        fallback=metadata.get(keys.FALLBACK),
    )
    model.fit(fit)
    return model, metadata


def _build_user_table(dataset: Dataset, fitted_users: np.ndarray) -> pa.Table:
    """Return the table of users.parquet, with one row for each user of the source."""
    user_ids = read_table(dataset.directory / "reindexed/users.parquet")["id"]
    model_users = dataset.id_map.users
    # Users that binarize dropped come after the model's own, so that they too have a history.
    dropped_users = np.setdiff1d(np.arange(len(user_ids)), model_users)
    user_rows = np.argsort(np.append(model_users, dropped_users)).astype(np.int32)
    is_fitted = np.zeros(len(user_ids), bool)
    is_fitted[model_users[fitted_users]] = True
    columns = {
        keys.ID_COLUMN: user_ids,
        keys.ROW_COLUMN: user_rows,
        keys.IS_FITTED_COLUMN: is_fitted,
    }
    return build_table(**columns)


def _build_item_table(dataset: Dataset, interactions: Interactions) -> pa.Table:
    """Return the table of items.parquet, with one row for each item of the model's catalog."""
    source_items = read_table(dataset.directory / "reindexed/items.parquet")
    catalog = source_items.take(to_arrow(dataset.id_map.items))
    columns = {
        keys.ID_COLUMN: catalog["id"],
        keys.TITLE_COLUMN: catalog["title"],
        keys.POPULARITY_COLUMN: interactions.item_counts(),
    }
    half_life_days = _read_trend_half_life(dataset.directory)
    if half_life_days and has_dates(interactions.time):
        columns[keys.TREND_COLUMN] = compute_trend_scores(interactions, half_life_days)
    return build_table(**columns)


def _read_trend_half_life(data_directory: Path) -> float | None:
    """Return the half-life in days of the fitted `trending`, or None if `run` leaves it out."""
    model_directory = get_model_directory(TRENDING_MODEL, 0, data_directory)
    seeds_path = model_directory.with_name(SEEDS_FILE)
    if not model_directory.exists() or (seeds_path.exists() and not read_json(seeds_path)):
        return None
    return read_json(model_directory / keys.METADATA_FILE)[keys.SETTINGS].get("half_life_days")


def _build_seen_histories(log: pa.Table, users: pa.Table, id_map: IdMap) -> Histories:
    """Return each user's items in `log`. An item with a low rating is not positive, but is seen."""
    user_rows = get_column(users, keys.ROW_COLUMN)[get_column(log, USER)]
    item_indices = id_map.get_item_indices(get_column(log, ITEM))
    shape = Shape(len(users), id_map.shape.items)
    return Interactions(user_rows, item_indices, shape).items_by_user


def _build_metadata(
    model_metadata: Mapping[str, Any],
    data_directory: Path,
    source: SourceSettings,
    data_until: str | None,
) -> dict[str, Any]:
    binarize_metadata = read_json(data_directory / BINARIZE_METADATA_FILE)
    schema_path = data_directory / SCHEMA_FILE
    return {key: model_metadata[key] for key in MODEL_KEYS if key in model_metadata} | {
        keys.REPEATS: binarize_metadata[BinarizeKey.REPEATS],
        keys.THRESHOLD: binarize_metadata[BinarizeKey.THRESHOLD],
        keys.SOURCE: {"path": source.path} | source.model_dump(exclude_defaults=True),
        keys.SOURCE_SCHEMA: read_json(schema_path) if schema_path.exists() else None,
        keys.DATA_UNTIL: data_until,
    }
