"""The rows that `split.cold_users: keep` holds out, and the users that a split leaves out."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ncf.core.errors import UserError
from ncf.core.files import read_json
from ncf.core.settings import parse_settings
from ncf.preprocessing.split_settings import SplitSettings
from ncf.preprocessing.split_summary import describe_split
from tests.logs import create_dataset, create_session_events, list_pairs
from tests.preprocessing.test_split import split_events

CUTOFFS = {
    "method": "time",
    "validation_from": "1970-01-01T00:00:10",
    "test_from": "1970-01-01T00:00:20",
}
# User 0 spans all periods. Users 1 and 2 are new in test, where 2 has only one step.
WARM_EVENTS = [(0, 0, 1, 0), (0, 1, 1, 10), (0, 2, 1, 20), (0, 3, 1, 21)]
EVENTS = [*WARM_EVENTS, (1, 4, 1, 22), (1, 5, 1, 23), (1, 6, 1, 24), (1, 7, 1, 24), (2, 8, 1, 25)]
RANDOM_EVENTS = st.lists(
    st.tuples(st.integers(1, 8), st.integers(0, 9), st.just(1), st.integers(0, 29)),
    unique_by=lambda event: (event[0], event[1], event[3]),
    max_size=40,
)


def list_items(table):
    return [item for _, item in list_pairs(table)]


@pytest.mark.parametrize(
    ("settings", "test_items", "rest_items"),
    [
        ({}, [2, 3, 6, 7, 8], None),
        ({"held_out": "next"}, [2, 6, 7, 8], [3]),
        ({"held_out": "next", "ties": "first"}, [2, 6, 8], [3, 7]),
    ],
)
def test_cold_user_is_tested_on_last_step(settings, test_items, rest_items):
    tables = split_events(EVENTS, cold_users="keep", **CUTOFFS, **settings)
    assert list_items(tables["test-history"]) == [4, 5]
    assert list_items(tables["test"]) == test_items
    assert (list_items(tables["test-rest"]) if rest_items else None) == rest_items


@given(RANDOM_EVENTS, st.sampled_from(["all", "next"]), st.sampled_from(["first", "together"]))
def test_history_precedes_held_out_rows_and_changes_no_fit(events, held_out, ties):
    events = WARM_EVENTS + events
    dataset = create_dataset(
        events, repeats="keep", cold_users="keep", held_out=held_out, ties=ties, **CUTOFFS
    )
    log = pd.DataFrame(events, columns=["user", "item", "rating", "time"])
    for split_name, start, training_splits in (
        ("validation", 10, ["train"]),
        ("test", 20, ["train", "validation"]),
    ):
        training_times = dataset.read_interactions(*training_splits).time
        assert sorted(training_times) == sorted(log["time"][log["time"] < start])

        history = dataset.read_history(split_name)
        history_ends = pd.Series(history.time).groupby(dataset.id_map.users[history.user]).max()
        targets = pd.read_parquet(dataset.directory / f"split/{split_name}.parquet")
        assert not (targets["user"].map(history_ends) >= targets["time"]).any()

        times = log[log["time"] < start + 10].groupby("user")["time"]
        is_testable = (times.max() >= start) & (times.min() < times.max())
        users = dataset.id_map.users[dataset.read_candidates(split_name).users]
        assert sorted(users) == is_testable.index[is_testable].tolist()
    assert len(dataset.read_interactions("train", "validation", "test").user) == len(events)


def test_history_counts_as_seen_but_not_as_trained():
    events = [*EVENTS, (1, 4, 1, 24)]
    dataset = create_dataset(events, repeats="keep", cold_users="keep", **CUTOFFS)
    candidates = dataset.read_candidates("test")
    assert dataset.id_map.items[candidates.held_out[candidates.is_repeat]].tolist() == [4]
    stats = read_json(dataset.directory.parent / "metrics/dataset.json")["test"]
    assert (stats["users"], stats["cold_users"], stats["cold_items"]) == (2, 1, 5)
    assert stats["users_left_out_with_no_history"] == 1


@pytest.mark.parametrize("distribution", ["uniform", "popularity"])
def test_negatives_exclude_history(distribution):
    dataset = create_dataset(
        create_session_events(), 10, distribution=distribution, method="time", cold_users="keep"
    )
    candidates = dataset.read_candidates("test")
    history = dataset.read_history("test")
    for user, negatives in zip(candidates.users, candidates.negatives.reshape(-1, 10), strict=True):
        seen_items = set(history.item[history.user == user])
        assert seen_items
        assert seen_items.isdisjoint(negatives)


def test_session_log_error_names_cold_users():
    with pytest.raises(UserError, match=r"set split\.cold_users to keep"):
        split_events(create_session_events(session_count=50), method="time", test_from="-5.5h")


@pytest.mark.parametrize("cutoff", ["1999-01-01", "2099-01-01"])
def test_cutoff_outside_session_log_error_gives_time_range(cutoff):
    with pytest.raises(UserError, match="The log runs from"):
        split_events(create_session_events(), method="time", cold_users="keep", test_from=cutoff)


def test_cold_users_needs_time_split():
    with pytest.raises(UserError, match=r"method is latest\. Change it, or set `cold_users: drop`"):
        parse_settings({"cold_users": "keep"}, "split", SplitSettings)


@pytest.mark.parametrize(
    ("settings", "expected_lines"),
    [
        (
            CUTOFFS,
            [
                "Validation leaves out 2 of 3 users: 2 with no row in that period.",
                "Test leaves out 2 of 3 users: 2 with no history.",
                "To test 1 more user(s) or session(s) on their own earlier events, set "
                "`cold_users: keep` under `split` in params.yaml.",
            ],
        ),
        (
            CUTOFFS | {"cold_users": "keep", "validation": False},
            ["Test leaves out 1 of 3 users: 1 with no history."],
        ),
        (
            {"validation": False, "test_from": "-7d"},
            [
                "Test leaves out 1 of 3 users: 1 with too few rows at different times.",
                "Warning: split.test_from and split.validation_from have no effect with "
                "`method: latest`. To use them, set split.method to time.",
            ],
        ),
    ],
)
def test_summary_counts_left_out_users(settings, expected_lines):
    summary = describe_split(split_events(EVENTS, **settings), SplitSettings(**settings))
    assert summary.splitlines()[1:] == expected_lines
