"""The Python API, which takes and returns pandas DataFrames. Invalid input raises `UserError`.

Each function imports what it needs when it is called, so that serving an export loads neither the
pipeline nor the file readers.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from ncf.core.errors import UserError
from ncf.core.process import reuse_freed_memory
from ncf.serving.filters import ItemFilter
from ncf.serving.model_info import describe_model
from ncf.serving.recommender import Recommender

if TYPE_CHECKING:
    from ncf.data.event_batch import EventBatch
    from ncf.external.model import ExternalModel
    from ncf.external.split_tables import DatasetWithIds
    from ncf.ingest.stored_source import StoredSource
    from ncf.serving.similar import SimilarItemFinder

__all__ = ["FittedModel", "UserError", "evaluate", "load", "read_split", "score"]

# Takes users and items, as tensors or as arrays of ids, and returns a score for each pair.
ScoreFunction = Callable[[Any, Any], Any]


class FittedModel:
    """A loaded model. It is safe to call from several threads. Unknown ids give a warning.

    An argument that holds ids takes one id, a collection of ids, or a DataFrame with an id column.
    """

    def __init__(self, recommender: Recommender) -> None:
        reuse_freed_memory()
        self._recommender = recommender

    @cached_property
    def info(self) -> dict[str, Any]:
        """The model's name and version, the end of its data, its validation metrics and sizes."""
        return describe_model(self._recommender)

    def recommend(
        self,
        users: object = None,
        k: int = 10,
        items: object = None,
        include_seen: bool | None = None,
        *,
        events: pd.DataFrame | Sequence[Mapping[str, object]] | None = None,
        exclude: object = None,
        after: object = None,
        where: Mapping[str, object] | None = None,
        max_per: Mapping[str, int] | None = None,
        min_cold: int = 0,
        explain: bool = False,
    ) -> pd.DataFrame:
        """Return each user's top `k` items, as columns user, rank, item, title, score and source.

        An unknown user with no events gets the most popular items, with the source "popular".

        Args:
            users: The default is the users in `events`, or else all users.
            items: The only items that a list may hold.
            include_seen: Whether a list may hold a user's own items. None follows binarize.repeats.
            events: New events, which extend users' histories or are all that is known of visitors.
                With no user column, they belong to one user or visitor. A dict is one row.
            exclude: The items that no list may hold.
            after: One user's or visitor's basket: the latest events, which the list leaves out.
            where: By column of the catalog: a value, a list of values, or {"min": x, "max": y}.
            max_per: By column of the catalog: the most items of a list that may share a value.
            min_cold: The number of slots that are reserved for items with no training rows.
            explain: Whether to add the column `because`: the id of the user's item that adds most
                to the score, "(trending)" or "(new)".
        """
        recommender = self._recommender
        allowed_ids = self._parse_ids(items, "items", "item")
        excluded_ids = self._parse_ids(exclude, "exclude", "item")
        item_filter = ItemFilter(
            k, allowed_ids, excluded_ids, include_seen, where, max_per, min_cold
        )
        event_batch = None if events is None else self._parse_events(events)
        user_ids = self._parse_ids(users, "users", "user")
        basket_ids = self._parse_ids(after, "after", "item")
        request = recommender.build_request(user_ids, event_batch, basket_ids)
        _emit_warnings(recommender.get_request_warnings(request, event_batch, item_filter))
        _emit_warnings(recommender.get_basket_warnings(basket_ids))
        if explain:
            _emit_warnings(recommender.get_explanation_warnings())
        table = pa.concat_tables(recommender.recommend(request, item_filter, explain=explain))
        return table.to_pandas(use_threads=False)

    def similar(
        self,
        items: object = None,
        k: int = 10,
        *,
        among: object = None,
        exclude: object = None,
        where: Mapping[str, object] | None = None,
        max_per: Mapping[str, int] | None = None,
        min_cold: int = 0,
    ) -> pd.DataFrame:
        """Return each item's `k` nearest items, with the columns item, rank, similar, title, score.

        Args:
            items: The default is all items.
            among: The only items that a list may hold.
            exclude: The items that no list may hold.
            where, max_per, min_cold: As in `recommend`.
        """
        item_ids = self._parse_ids(items, "items", "item")
        allowed_ids = self._parse_ids(among, "among", "item")
        excluded_ids = self._parse_ids(exclude, "exclude", "item")
        item_filter = ItemFilter(k, allowed_ids, excluded_ids, None, where, max_per, min_cold)
        result = self._similar_item_finder.find_similar(item_ids, item_filter)
        _emit_warnings(result.warnings)
        return result.table.to_pandas(use_threads=False)

    def _parse_ids(
        self, values: object, parameter: str, kind: Literal["user", "item"]
    ) -> pa.Array | None:
        """Return the ids in the argument `parameter`. Plain strings and integers skip ingest."""
        if values is None:
            return None
        elements = values if isinstance(values, list | tuple) else [values]
        if all(type(element) in (str, int) for element in elements):
            return pa.array([str(element).strip() for element in elements], pa.string())

        from ncf.ingest.frames import parse_ids

        id_index = self._recommender.user_index if kind == "user" else self._recommender.item_index
        return parse_ids(values, parameter, self._source.build_id_schema(kind, id_index.ids))

    def _parse_events(self, events: object) -> "EventBatch":
        from ncf.ingest.event_batch import parse_event_batch
        from ncf.ingest.frames import read_frame, read_records

        table = read_records(events) if isinstance(events, list | tuple) else read_frame(events)
        return parse_event_batch(table, self._source.settings, self._source.schema)

    @cached_property
    def _source(self) -> "StoredSource":
        from ncf.ingest.stored_source import parse_stored_source

        return parse_stored_source(self._recommender.metadata)

    @cached_property
    def _similar_item_finder(self) -> "SimilarItemFinder":
        from ncf.serving.similar import SimilarItemFinder

        return SimilarItemFinder(self._recommender)


class Split(dict[str, pd.DataFrame]):
    """DataFrames by name. Each is also an attribute."""

    def __getattr__(self, name: str) -> pd.DataFrame:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def load(
    model: str | Path | None = None,
    *,
    catalog: pd.DataFrame | None = None,
    trust_code: bool = False,
) -> FittedModel:
    """Load an export directory, or in a project a model by its name, or by default the best one.

    `catalog` is a table of new items and changed attributes, laid out like source.items.
    An export that holds Python files and lies outside the current project needs `trust_code`.
    """
    from ncf.pipeline.model_selection import open_recommender

    recommender = open_recommender(model, trust_code=trust_code).recommender
    _emit_warnings(recommender.get_load_warnings())
    if catalog is not None:
        from ncf.ingest.catalog import parse_catalog
        from ncf.ingest.frames import read_frame
        from ncf.ingest.stored_source import parse_stored_source
        from ncf.serving.catalog import apply_catalog

        source = parse_stored_source(recommender.metadata)
        table, read_warnings = parse_catalog(read_frame(catalog), source.settings)
        recommender, update_warnings = apply_catalog(recommender, table)
        _emit_warnings(read_warnings + update_warnings)
    return FittedModel(recommender)


def evaluate(
    events: pd.DataFrame,
    models: Mapping[str, Mapping[str, Any]],
    seed: int = 0,
    *,
    items: pd.DataFrame | None = None,
    **params: object,
) -> pd.DataFrame:
    """Train and test `models` on `events` with the pipeline's stages, in a temporary directory.

    `models` maps each model's name to its settings. `params` are other blocks of params.yaml, as in
    `split={"method": "random"}`. `items` is the items file, whose attributes are named as in
    `source={"item_columns": {"features": ["brand"]}}`. The result has the columns model, part,
    ranking, metric, mean, low, high and users.
    """
    from ncf.pipeline.frame_evaluation import evaluate_frame

    details, messages = evaluate_frame(events, items, models, seed, params)
    _emit_warnings(messages)
    rows = []
    for model_name in models:
        for split_name, split_details in details.items():
            if model_name in split_details:
                metric_rows = _list_metric_rows(split_name, split_details[model_name])
                rows += [{"model": model_name, **row} for row in metric_rows]
    return pd.DataFrame(rows)


def read_split() -> Split:
    """Return the tables that `ncf split` writes, by the names of their files."""
    from ncf.external.split_tables import DatasetWithIds
    from ncf.ingest.frames import convert_to_frame
    from ncf.pipeline.model_selection import open_current_dataset

    tables = DatasetWithIds(open_current_dataset()).iterate_tables()
    return Split({name: convert_to_frame(table) for name, table in tables})


def score(
    model: ScoreFunction | pd.DataFrame,
    part: str = "test",
    k: int | Sequence[int] | None = None,
    by_id: bool = False,
) -> pd.DataFrame:
    """Evaluate a function, or a DataFrame of user, item and rank or score, on the project's split.

    The function takes users and items as `training_loader` gives them, or with `by_id` as arrays
    of the source's ids, and returns a score for each pair. `k` defaults to evaluate.k.
    The result has the columns part, ranking, metric, mean, low, high and users.
    """
    from ncf.core.settings import PARAMS_FILE, parse_settings, read_yaml
    from ncf.data.split_files import TRAINING_SPLITS
    from ncf.external.model import evaluate_external_model
    from ncf.external.split_tables import DatasetWithIds
    from ncf.pipeline.model_selection import open_current_dataset
    from ncf.results.aggregation import (
        EvaluateSettings,
        compute_model_details,
        read_self_information,
    )

    dataset = open_current_dataset()
    if part not in TRAINING_SPLITS or not len(dataset.read_candidates(part).users):
        raise UserError(
            f"Invalid part {part!r}: expected 'test', or 'validation' if the split has that part."
        )
    evaluate_block = read_yaml(dataset.directory.parent / PARAMS_FILE)["evaluate"]
    if k is not None:
        evaluate_block["k"] = np.ravel(k).tolist()
    settings = parse_settings(evaluate_block, "evaluate", EvaluateSettings)
    external_model = _build_external_model(model, DatasetWithIds(dataset), part, by_id)
    _emit_warnings(external_model.warnings)
    result = evaluate_external_model(external_model, "", part, dataset)
    information = read_self_information(dataset.directory, part)
    rows = _list_metric_rows(part, compute_model_details([result], settings, information))
    if not rows:
        raise UserError(f"The lists are too short for k = {min(settings.k)}. Pass a lower k.")
    return pd.DataFrame(rows)


def _build_external_model(
    model: ScoreFunction | pd.DataFrame,
    dataset_with_ids: "DatasetWithIds",
    split_name: str,
    by_id: bool,
) -> "ExternalModel":
    from ncf.external.function_model import FunctionModel
    from ncf.external.list_model import ListModel
    from ncf.ingest.frames import read_frame
    from ncf.ingest.rankings import parse_rankings

    if callable(model):
        return FunctionModel(model, dataset_with_ids, by_id)
    rankings = parse_rankings(read_frame(model), split_name)
    if split_name not in rankings:
        raise UserError(f"The DataFrame has no rows for part {split_name!r}. Pass the other part.")
    return ListModel(rankings[split_name], dataset_with_ids, split_name)


def _list_metric_rows(split_name: str, model_details: Mapping[str, Any]) -> list[dict[str, object]]:
    """Return one row for each ranking and metric of a model's entry in details.json."""
    from ncf.results.keys import USER_COUNTS

    rows = []
    for ranking, user_count in model_details[USER_COUNTS].items():
        for metric, summary in model_details[ranking].items():
            labels = {"part": split_name, "ranking": ranking, "metric": metric}
            rows.append({**labels, **summary, "users": user_count})
    return rows


def _emit_warnings(messages: list[str]) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=3)  # attributed to the caller of the public function
