"""`ncf init --source` chooses the split and the baselines from the log."""

from pathlib import Path

import pandas as pd
import pytest

from ncf.core.settings import read_yaml
from ncf.preprocessing.split_settings import SplitSettings
from ncf.project.creation import create_project
from ncf.project.initial_params import choose_initial_params
from tests.logs import (
    create_basket_events,
    create_clustered_events,
    create_session_events,
    write_movielens_zip,
)

COLUMNS = ["user", "item", "rating", "time"]
TIME_SPLIT = {"split.method": "time", "split.held_out": "next"}
BASELINES = ["popularity", "trending", "als"]


def write_log(events, columns=COLUMNS):
    pd.DataFrame(events, columns=COLUMNS)[columns].to_csv("log.csv", index=False)
    return Path("log.csv")


def test_project_on_dated_log_is_split_by_time():
    (message,) = create_project(Path("shop"), str(write_log(create_clustered_events())))
    assert "split.method is time" in message
    split = SplitSettings(**read_yaml(Path("shop/params.yaml"))["split"])
    assert split == SplitSettings(method="time", held_out="next")


def test_session_log_keeps_cold_users():
    overrides, messages = choose_initial_params(write_log(create_session_events(600)), BASELINES)
    assert overrides == TIME_SPLIT | {"split.cold_users": "keep"}
    assert "split.cold_users is keep" in messages[-1]


def test_log_with_too_few_users_after_cutoffs_keeps_latest():
    overrides, (message,) = choose_initial_params(write_log(create_session_events(30)), BASELINES)
    assert overrides == {}
    assert "so split.method is latest" in message


def test_log_with_one_time_for_each_user_gets_hint():
    events = [(*event[:3], event[3] // 600 * 600) for event in create_session_events()]
    overrides, messages = choose_initial_params(write_log(events), BASELINES)
    assert overrides == {}
    assert "file_order" in messages[-1]


def test_small_log_gets_earlier_cutoffs():
    overrides, messages = choose_initial_params(write_log(create_session_events(100)), BASELINES)
    cutoffs = {"split.validation_from": 0.6, "split.test_from": 0.8}
    assert overrides == TIME_SPLIT | cutoffs | {"split.cold_users": "keep"}
    assert "The default cutoffs would evaluate only" in messages[1]


def test_movielens_and_descriptors_keep_defaults():
    write_movielens_zip("small.zip", create_clustered_events())
    assert choose_initial_params(Path("small.zip"), BASELINES) == ({}, [])
    assert choose_initial_params(Path("remote.yaml"), BASELINES) == ({}, [])


@pytest.mark.parametrize(("columns", "expected"), [(COLUMNS, "trending"), (COLUMNS[:2], "random")])
def test_log_without_dates_omits_trending(columns, expected):
    path = write_log(create_basket_events(), columns)
    overrides, messages = choose_initial_params(path, BASELINES)
    assert overrides == {"run.baselines": ["popularity", "als"]}
    assert expected in messages[-1]


def test_ambiguous_log_is_inspected_with_suggested_settings():
    log = pd.DataFrame(create_clustered_events(), columns=COLUMNS)
    log.assign(event_type=["view", "purchase"] * (len(log) // 2)).to_csv("log.csv", index=False)
    overrides, messages = choose_initial_params(Path("log.csv"), BASELINES)
    assert overrides == TIME_SPLIT
    assert 'columns: {event: "event_type"}\nbinarize:\n  targets: ["purchase"]' in messages[0]


@pytest.mark.parametrize("content", ["", "user,item,rating,time\na,b,0,2024-03-01\n"])
def test_unusable_log_keeps_defaults(content):
    Path("log.csv").write_text(content)
    overrides, (message,) = choose_initial_params(Path("log.csv"), BASELINES)
    assert overrides == {}
    assert "`dvc repro` prints the cause" in message
