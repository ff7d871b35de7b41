"""The order of events in `Sequences`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ncf.data.histories import Interactions, Shape
from ncf.data.schema import EVENT, IS_TARGET, TIME
from ncf.data.sequences import Sequences
from tests.strategies import EVENT_LISTS


@given(EVENT_LISTS, st.booleans(), st.integers(0, 3))
def test_events_are_chronological_and_basket_is_one_step(events, has_baskets, rng_key):
    time_by_pair = {(user, item): time for user, item, _, time in events}
    users, items = np.array([*time_by_pair], np.int32).T
    columns = {TIME: np.array([*time_by_pair.values()], float)}
    interactions = Interactions(users, items, Shape(6, 10), columns, True, has_baskets)
    sequences = interactions.sequences.gather_shuffled(np.arange(6), rng_key)
    for user in range(6):
        span = slice(*sequences.offsets[user : user + 2])
        assert sorted(sequences.items[span]) == sorted(items[users == user])
        times = [time_by_pair[user, item] for item in sequences.items[span]]
        assert times == sorted(times)
        expected = np.diff(times, prepend=-1) > 0 if has_baskets else np.ones(len(times), bool)
        assert sequences.is_step_start[span].tolist() == expected.tolist()


def test_tie_shuffle_is_uniform():
    users = np.arange(3000)
    interactions = Interactions(users.repeat(3), np.tile(np.arange(3), 3000), Shape(3000, 3))
    permutations = interactions.sequences.gather_shuffled(users, 1).items.reshape(-1, 3)
    _, counts = np.unique(permutations, axis=0, return_counts=True)
    assert counts == pytest.approx([500] * 6, rel=0.15)


def test_select_columns_without_event_type_keeps_only_targets_in_their_tie_groups():
    is_target = np.array([False, True, True, True, False])
    columns = {EVENT: is_target.astype(np.int16), IS_TARGET: is_target}
    is_group_start = np.array([True, False, False, True, True])
    sequences = Sequences(np.array([0, 4, 5]), np.arange(5), is_group_start, columns=columns)
    targets = sequences.select_columns(())
    assert targets.offsets.tolist() == [0, 3, 3]
    assert targets.items.tolist() == [1, 2, 3]
    assert targets.is_group_start.tolist() == [True, False, True]
    assert list(sequences.select_columns([EVENT]).columns) == [EVENT, IS_TARGET]
