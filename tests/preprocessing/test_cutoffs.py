"""Cutoffs that count back from the last event."""

import pytest

from ncf.core.errors import UserError
from ncf.core.settings import parse_settings
from ncf.preprocessing.split_settings import SplitSettings
from tests.logs import list_pairs
from tests.preprocessing.test_split import DAILY_EVENTS, DAY, split_events

START_TIME = 1_700_000_000


def list_day_ranges(day_count, **cutoffs):
    """Return the first and last day of each split of a log with one event a day."""
    events = [(0, day, 1, START_TIME + day * DAY) for day in range(day_count)]
    tables = split_events(events, method="time", **cutoffs).values()
    return [(list_pairs(table)[0][1], list_pairs(table)[-1][1]) for table in tables]


@pytest.mark.parametrize(
    ("cutoffs", "expected"),
    [
        ({"test_from": "-7d"}, [(0, 84), (85, 91), (92, 99)]),
        ({"test_from": "-1w"}, [(0, 84), (85, 91), (92, 99)]),
        ({"test_from": "-36h", "validation_from": "-2.5d"}, [(0, 96), (97, 97), (98, 99)]),
        ({"test_from": "-10d", "test_until": "-7d"}, [(0, 85), (86, 88), (89, 91)]),
        ({"test_from": 0.9, "validation_from": "-4w"}, [(0, 70), (71, 89), (90, 99)]),
        ({"test_from": "-79d"}, [(0, 9), (10, 19), (20, 99)]),  # half of the earlier rows train
    ],
)
def test_relative_cutoffs_match_worked_examples(cutoffs, expected):
    assert list_day_ranges(100, **cutoffs) == expected


def test_relative_cutoffs_move_with_last_event():
    assert list_day_ranges(107, test_from="-7d") == [(0, 91), (92, 98), (99, 106)]


@pytest.mark.parametrize("key", ["test_from", "validation_from", "test_until"])
def test_relative_cutoff_needs_dates(key):
    with pytest.raises(UserError, match=rf"split\.{key} counts back.*not dates.*fraction"):
        split_events(DAILY_EVENTS, method="time", **{key: "-2d"})


@pytest.mark.parametrize("value", ["7d", "-0d", "-7m", "-7 days", "-P7D", "-9999999999999w"])
def test_invalid_offset_error_lists_units(value):
    with pytest.raises(UserError, match=r'split\.test_from is .*"-12h", "-7d" or "-2w"'):
        parse_settings({"test_from": value}, "split", SplitSettings)


def test_offset_before_first_event_error_gives_time_range():
    with pytest.raises(UserError, match="The log runs from 2023-11-14"):
        list_day_ranges(10, test_from="-30d")
