"""With event types, every event is history, and only targets are held out."""

import pandas as pd
import pytest

from ncf.core.errors import UserError
from ncf.core.files import read_json
from ncf.data.split_files import SPLIT_NAMES, TRAINING_SPLITS
from ncf.external.split_tables import DatasetWithIds
from ncf.pipeline.run_settings import suggest_typed_baseline
from ncf.preprocessing.binarize import BinarizeSettings
from tests.typed_logs import COLUMNS, HOUR, create_funnel_events, create_typed_dataset, list_events

TIME_SPLIT = {"method": "time", "validation_from": 0.5, "test_from": 0.75}
SPLITS = [
    {},
    {"ties": "first"},
    {"method": "random"},
    {"method": "random", "ties": "first"},
    TIME_SPLIT,
    TIME_SPLIT | {"held_out": "next"},
    TIME_SPLIT | {"cold_users": "keep", "test_until": 0.95},
    TIME_SPLIT | {"held_out": "next", "cold_users": "keep", "ties": "first"},
]
EVENTS = [
    ("u", "a", "purchase", 1),
    ("u", "b", "view", 2),
    ("u", "b", "purchase", 3),
    ("u", "c", "view", 3),
    ("u", "c", "cart", 4),
    ("u", "c", "purchase", 5),
    ("u", "d", "view", 5),
    ("v", "a", "view", 1),
    ("v", "b", "purchase", 2),
    ("w", "a", "purchase", 1),
    ("w", "b", "view", 1),
]


def read_stats(dataset):
    return read_json(dataset.directory.parent / "metrics/dataset.json")


def read_tables(dataset):
    return {name: table.to_pandas() for name, table in DatasetWithIds(dataset).iterate_tables()}


def list_inputs(dataset, split_name):
    """Return the events that the fit gets, and those that the queries get."""
    training = dataset.read_interactions(*TRAINING_SPLITS[split_name])
    return list_events(dataset, training), list_events(dataset, dataset.read_history(split_name))


def test_latest_split_of_worked_example():
    dataset = create_typed_dataset(EVENTS)
    expected_train = [*EVENTS[:2], EVENTS[7], *EVENTS[9:]]
    assert list_events(dataset, dataset.train) == expected_train
    assert len(dataset.train.user) == 2
    assert list_inputs(dataset, "test")[1] == sorted(expected_train + EVENTS[2:5])
    assert list_events(dataset, dataset.read_interactions(*SPLIT_NAMES)) == sorted(EVENTS)
    tables = read_tables(dataset)
    assert tables["test"][COLUMNS].values.tolist() == [list(EVENTS[8]), list(EVENTS[5])]
    assert tables["before_test_events"]["event"].value_counts().to_dict() == {
        "view": 4,
        "purchase": 3,
        "cart": 1,
    }
    candidates = dataset.read_candidates("test")
    user_ids = tables["users"]["user"][candidates.users]
    assert dict(zip(user_ids, candidates.has_earlier_event, strict=True)) == {"u": True, "v": False}


@pytest.mark.parametrize("repeats", ["drop", "keep"])
@pytest.mark.parametrize(("seed", "split"), list(enumerate(SPLITS)))
def test_non_targets_from_held_out_time_on_reach_no_fit_and_no_query(seed, split, repeats):
    events = create_funnel_events(seed)
    dataset = create_typed_dataset(events, {"repeats": repeats}, **split)
    stats = read_stats(dataset)
    tables = read_tables(dataset)
    split_counts = [
        count
        for key, count in stats["split"].items()
        if key.split("-")[0] in (*SPLIT_NAMES, "left_out")
    ]
    assert sum(split_counts) + sum(stats["dropped"].values()) == len(events)
    for split_name in TRAINING_SPLITS:
        held_out = tables[split_name]
        assert set(held_out["event"]) == {"purchase"}
        start_times = held_out.groupby("user")["time"].min().to_dict()
        inputs = list_inputs(dataset, split_name)
        for user, _, event, time in inputs[1]:
            assert event == "purchase" or time < start_times.get(user, float("inf"))
        added_events = [
            (user, item, event, time + delay)
            for user, item, _, time in held_out[COLUMNS].values
            for event, delay in (("cart", 0), ("view", 1), ("view", 50 * HOUR))
        ]
        if split_name == "validation":  # they must stay before the next period
            added_events = [event for event in added_events if event[2] == "cart"]
        changed = create_typed_dataset(events + added_events, {"repeats": repeats}, **split)
        assert list_inputs(changed, split_name) == inputs
        assert read_stats(changed)[split_name] == stats[split_name]


def test_next_target_has_earlier_non_targets_of_its_period_as_history_only():
    events = [(f"u{n}", f"i{n % 3}", "purchase", n) for n in range(1, 4)] + [
        ("u1", "i2", "cart", 11),
        ("u2", "i1", "purchase", 10),
        ("u1", "i2", "purchase", 12),
        ("u1", "i0", "view", 13),
        ("new", "i0", "view", 12),
        ("new", "i0", "purchase", 13),
    ]
    split = {"method": "time", "held_out": "next", "test_from": 0.5, "validation": False}
    for cold_users, history_rows in (("drop", [3]), ("keep", [3, 7])):
        dataset = create_typed_dataset(events, cold_users=cold_users, **split)
        training, history = list_inputs(dataset, "test")
        assert training == events[:3]
        assert history == sorted(events[:3] + [events[row] for row in history_rows])
        assert read_stats(dataset)["test"]["users"] == 1 + len(history_rows)


def test_given_split_withholds_later_non_targets_of_training_file():
    files = {"train": [*EVENTS[:5], EVENTS[6], *EVENTS[9:]], "test": [EVENTS[5], EVENTS[7]]}
    dataset = create_typed_dataset(files, method="given")
    assert list_events(dataset, dataset.train) == [*EVENTS[:2], *EVENTS[9:]]
    assert list_inputs(dataset, "test")[1] == sorted([*EVENTS[:5], *EVENTS[9:]])


def test_log_without_times_needs_given_files():
    rows = [event[:3] for event in EVENTS]
    with pytest.raises(UserError, match="event types but no time column"):
        create_typed_dataset(rows, columns=COLUMNS[:3], method="random")
    files = {"train": rows[:5] + rows[7:], "test": rows[5:7]}
    dataset = create_typed_dataset(files, columns=COLUMNS[:3], method="given", validation=False)
    assert [event[:3] for event in list_events(dataset, dataset.train)] == sorted(files["train"])


def test_threshold_minimum_counts_and_duplicates():
    kept = [
        ("u", "a", "view", 1, None),
        ("u", "a", "cart", 1, 0),
        ("u", "a", "view", 2, None),
        ("u", "a", "purchase", 2, 1),
        ("u", "b", "purchase", 4, None),
        ("u", "only viewed", "view", 3, None),
    ]
    dropped = [
        ("u", "a", "view", 1, None),
        ("u", "a", "purchase", 3, 1),
        ("u", "c", "purchase", 3, -1),
        ("v", "a", "view", 1, None),
        ("v", "a", "purchase", 2, 1),
    ]
    dataset = create_typed_dataset(
        kept + dropped, {"min_user_interactions": 2}, [*COLUMNS, "rating"], validation=False
    )
    all_events = list_events(dataset, dataset.read_interactions(*SPLIT_NAMES))
    assert all_events == sorted(event[:4] for event in kept)
    assert {reason: count for reason, count in read_stats(dataset)["dropped"].items() if count} == {
        "rating_not_above_threshold": 1,
        "repeated_pair": 1,
        "repeated_non_target_at_one_time": 1,
        "user_below_minimum": 2,
    }


def test_row_order_has_no_effect():
    events = create_funnel_events()
    expected = read_tables(create_typed_dataset(events))
    for name, table in read_tables(create_typed_dataset(events[::-1])).items():
        pd.testing.assert_frame_equal(table, expected[name])


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        (None, r"from: 'cart' \(1\), 'purchase' \(5\), 'view' \(5\)"),
        (["Purchase ", "purchases"], "has 'purchases'.*Did you mean 'purchase'"),
    ],
)
def test_targets_must_name_types_of_log(targets, message):
    with pytest.raises(UserError, match=message):
        create_typed_dataset(EVENTS, {"targets": targets})


def test_params_check_suggests_buy_again_only_with_targets():
    params = {"binarize": {"targets": ["buy"]}, "run": {"baselines": ["popularity"]}}
    assert "add buy_again" in suggest_typed_baseline(params)[0]
    assert not suggest_typed_baseline(params | {"binarize": {}})
    assert not suggest_typed_baseline(params | {"run": {"baselines": ["buy_again"]}})


def test_targets_need_event_column():
    settings = BinarizeSettings(targets=4)
    settings.check_against({"source": {"columns": {"event": "kind"}}})
    with pytest.raises(UserError, match=r"Set source\.columns\.event"):
        settings.check_against({"source": {"columns": {"event": "none"}}})
