"""The rules that form segments from counts and from a column's values."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ncf.core.errors import UserError
from ncf.results.column_values import group_cells
from ncf.results.segmentation import group_counts


def count_segments(texts, column_name="x", users=None, decimal_mark=None):
    """Return each segment's (label, row count), with one row and by default one user a text."""
    users = np.arange(len(texts)) if users is None else np.array(users)
    masks = group_cells(column_name, enumerate(texts), users, decimal_mark)
    return [(label, int(mask.sum())) for label, mask in masks.items()]


@given(st.lists(st.integers(0, 3000), min_size=1))
def test_each_count_is_in_the_one_range_that_its_label_states(counts):
    masks = group_counts(np.array(counts), np.array(counts))
    assert len(masks) <= 6
    assert (np.sum(list(masks.values()), axis=0) == 1).all()
    for label, mask in masks.items():
        bounds = [int(text) for text in re.findall(r"\d+", label.replace(",", ""))]
        high = np.inf if label.endswith("+") else bounds[-1]
        assert mask.tolist() == [bounds[0] <= count <= high for count in counts]


@given(st.lists(st.integers(-5000, 5000), min_size=11, unique=True))
def test_each_number_is_in_the_one_range_that_its_label_states(numbers):
    masks = group_cells("price", enumerate(map(str, numbers)), np.arange(len(numbers)))
    assert (np.sum(list(masks.values()), axis=0) == 1).all()
    for label, mask in masks.items():
        bounds = [int(text) for text in re.findall(r"-?\d+", label.replace(",", ""))]
        low = -np.inf if label.startswith("under") else bounds[0]
        high = np.inf if label.endswith("or more") else bounds[-1]
        assert mask.tolist() == [low <= number < high for number in numbers]


def test_tags_overlap_and_blank_values_are_missing():
    texts = ["a|b"] * 5 + [" b | NA "] * 6 + ["", "|"]
    assert count_segments(texts) == [("b", 11), ("NA", 6), ("a", 5), ("(missing)", 2)]


def test_value_of_under_five_users_is_never_named():
    texts = ["shared"] * 5 + ["ann@example.org"] * 9 + ["(all)"] * 5
    users = [*range(5), *[5, 6, 7, 8] * 2, 5, *range(5)]
    assert count_segments(texts, users=users) == [("shared", 5), ("(other)", 14)]


def test_only_the_twenty_largest_values_are_named():
    texts = [f"v{index}" for index in range(30) for _ in range(5 + index)]
    expected = [(f"v{index}", 5 + index) for index in range(29, 9, -1)]
    assert count_segments(texts) == [*expected, ("(other)", sum(range(5, 15)))]


def test_few_numbers_are_categories_in_numeric_order():
    texts = ["10"] * 7 + ["9"] * 5 + ["N/A"] * 6
    assert count_segments(texts) == [("9", 5), ("10", 7), ("(missing)", 6)]


def test_range_bounds_are_rounded_so_that_they_reveal_no_value():
    labels = [label for label, _ in count_segments([str(31_234 + 997 * n) for n in range(50)])]
    assert labels[0] == "under 41,000"
    assert labels[-1] == "71,000 or more"


@pytest.mark.parametrize(
    ("column_name", "prefix", "is_code"),
    [("store_id", "", True), ("StoreID", "", True), ("x", "0", True), ("amount_paid", "", False)],
)
def test_numeric_codes_are_categories(column_name, prefix, is_code):
    segments = count_segments([f"{prefix}{code}" for code in range(10, 22)] * 5, column_name)
    assert len(segments) == (12 if is_code else 5)


def test_stray_text_among_many_numbers_is_pooled_and_keeps_the_ranges():
    segments = count_segments([*map(str, range(20)), "#DIV/0!", "inf", "n/a"])
    assert segments[0] == ("under 4", 4)
    assert segments[-2:] == [("(other)", 2), ("(missing)", 1)]


def test_ambiguous_decimal_mark_needs_source_decimal():
    texts = [f"{number},250" for number in range(1, 21)] + ["unknown"]
    with pytest.raises(UserError, match=r"decimal mark.*source\.decimal"):
        count_segments(texts)
    assert count_segments(texts, decimal_mark=",")[0] == ("under 5.2", 4)
