"""`trending`: its formula, its half-life, and the lists of users of whom nothing is known."""

import math

import numpy as np
import pytest

from ncf.api import FittedModel
from ncf.artifacts.model_directory import fit_and_write_model, get_model_directory
from ncf.core.files import write_json
from ncf.data.histories import Interactions, Shape
from ncf.data.trends import compute_trend_scores
from ncf.ingest.settings import SourceSettings
from ncf.models import load_model_spec
from ncf.pipeline.exporting import load_tested_recommender
from ncf.protocol.runner import run_protocol
from tests.logs import SECONDS_PER_DAY, create_dataset, create_seasonal_events

START_TIME = 1_700_000_000


def build_interactions(items, times):
    users = np.zeros(len(items), np.int32)
    return Interactions(users, np.array(items), Shape(1, 3), {"time": np.array(times, float)})


def build_spec(name="trending", **settings):
    return load_model_spec(name, {name: settings})


def test_scores_follow_formula():
    # Item 0 is 0, 2 and 4 days old: 1 + 1/2 + 1/4. Item 1 is 6 days old. Item 2 has no event.
    times = [START_TIME - days * SECONDS_PER_DAY for days in (0, 2, 4, 6)]
    actual = compute_trend_scores(build_interactions([0, 0, 0, 1], times), 2)
    assert actual == pytest.approx([math.log(0.3 + n) for n in (1.75, 0.125, 0)], abs=1e-4)


@pytest.mark.parametrize("times", [[1, 2, 900_000], [math.nan] * 3], ids=["numbers", "none"])
def test_nothing_decays_without_dates(times):
    actual = compute_trend_scores(build_interactions([0, 0, 1], times), 0.25)
    assert actual == pytest.approx([math.log(0.3 + n) for n in (2, 1, 0)])


def test_items_without_recent_events_keep_order_of_popularity():
    times = [START_TIME] * 3 + [START_TIME + 1000 * SECONDS_PER_DAY]
    scores = compute_trend_scores(build_interactions([0, 1, 1, 2], times), 1)
    assert scores[0] < scores[1] < scores[2]


def test_validation_chooses_short_half_life_for_seasonal_log():
    dataset = create_dataset(create_seasonal_events(), method="time", held_out="next")
    validation, test = run_protocol(build_spec(), dataset)
    assert validation.settings.half_life_days == test.settings.half_life_days <= 7
    _, popularity = run_protocol(build_spec("popularity"), dataset)
    assert np.median(test.ranks["full"]) < np.median(popularity.ranks["full"]) / 3


@pytest.mark.parametrize("selected_seeds", [[0], []], ids=["selected", "deselected"])
def test_other_models_serve_unknown_users_from_trend(selected_seeds):
    events = create_seasonal_events()
    data_directory = create_dataset(events, method="time").directory
    fit_and_write_model(build_spec(half_life_days=1), data_directory)
    fit_and_write_model(build_spec("transitions"), data_directory)
    write_json(selected_seeds, data_directory / "models/trending/seeds.json")
    directory = get_model_directory("transitions", 0, data_directory)
    model = FittedModel(load_tested_recommender(directory, SourceSettings()))
    with pytest.warns(UserWarning, match="does not know 1 user"):
        listed_items = {int(item) for item in model.recommend("nobody", k=3)["item"]}
    last_day_start = max(time for *_, time in events) - SECONDS_PER_DAY
    current_items = {item for _, item, _, time in events if time > last_day_start}
    assert (listed_items <= current_items) == bool(selected_seeds)
