"""Small fitted recommenders, and the paths of the stored sample exports."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ncf.api import FittedModel
from ncf.artifacts.stored_model import describe_model
from ncf.ingest.settings import SourceSettings
from ncf.pipeline.exporting import build_recommender
from ncf.protocol.model import Fit
from tests.logs import create_clustered_events, create_dataset, create_order_events
from tests.models.test_contract import build_small_spec

FORMAT_1_SAMPLES = Path(__file__).with_name("format-1")
FORMAT_2_SAMPLES = Path(__file__).with_name("format-2")
EVENT_COLUMNS = ["user", "item", "rating", "time"]


class SampleLog(NamedTuple):
    events: list[tuple]  # of EVENT_COLUMNS
    dataset_options: dict[str, str]


def create_tied_events():
    events = create_clustered_events()
    return [(user, item, rating, time // 300_000) for user, item, rating, time in events]


LOGS = {
    "films": SampleLog(create_clustered_events(user_count=200), {}),
    "ties": SampleLog(create_tied_events(), {"ties": "first"}),
    "orders": SampleLog(create_order_events(), {"repeats": "keep"}),
}


def get_event_frame(log_name):
    return pd.DataFrame(LOGS[log_name].events, columns=EVENT_COLUMNS)


@cache
def fit_recommender(model_name, log_name="films", **overrides):
    """Return a recommender that is fitted on the whole log. `overrides` change its settings."""
    log = LOGS[log_name]
    dataset = create_dataset(log.events, **log.dataset_options)
    interactions = dataset.read_interactions("train", "validation", "test")
    spec = build_small_spec(model_name)
    spec = replace(spec, settings=spec.settings.model_copy(update=overrides))
    spec = spec.resolve_defaults(interactions)
    members = {name: fit_recommender(name, log_name).model.weights() for name in spec.members or ()}
    model = (
        spec.factory(spec.settings, interactions.shape, 0)
        if not members
        else spec.create_model(interactions.shape)
    )
    model.fit(Fit(interactions, parents=members))
    metadata = describe_model(spec.apply_chosen_settings(model)) | {"epochs": None}
    metadata |= interactions.shape.to_metadata()
    return build_recommender(
        model, metadata, dataset, interactions, interactions.user, SourceSettings()
    )


def fit_model(*arguments, **overrides):
    return FittedModel(fit_recommender(*arguments, **overrides))
