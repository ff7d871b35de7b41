"""An attribute's values are the same whichever program or locale wrote them."""

import json
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ncf.core.errors import UserError
from ncf.data.tokenization import parse_numbers
from ncf.ingest.attribute_values import read_feature_values, read_text_values
from ncf.ingest.attribute_vectors import BLOCK_ROW_COUNT, is_vector_column, read_vectors
from ncf.ingest.errors import AmbiguousInputError
from ncf.ingest.raw_column import RawColumn
from ncf.ingest.settings import SourceSettings

DAY = str(19_753 * 86_400)  # 31 January 2024
PROPERTY = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def build_column(values, label='"x"'):
    array = values if isinstance(values, pa.Array) else pa.array(values)
    chunks = pa.chunked_array([array[:1], array[1:]])
    return RawColumn(chunks, label, "source.item_columns", lambda row_index: f"row {row_index}")


def read_feature(values, **source):
    result = read_feature_values(build_column(values), SourceSettings(**source))
    assert result.type == pa.string()
    return result.to_pylist()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["5", "5.0", "5,0", " +5 ", "-0.0", "5.50"], ["5", "5", "5", "5", "0", "5.5"]),
        ([5.0, float("nan"), None, float("inf"), 1e12], ["5", None, None, None, "1000000000000"]),
        ([5, None], ["5", None]),
        (pa.array([19.99], pa.float32()), ["19.99"]),
        ([Decimal("19.90"), Decimal("5.00")], ["19.9", "5"]),
        (["$1,299.50", "1,299", "-$3", "US$ 4", "7 USD"], ["1299.5", "1299", "-3", "4", "7"]),
        (["1.299,50 €", "1.299", "1\u00a0000,5", "5,-"], ["1299.5", "1299", "1000.5", "5"]),
        (["CHF 1'299.00", "₹1,29,999", "12.5%", "1e-03"], ["1299", "129999", "0.125", "0.001"]),
        (["\uff11\uff12.\uff15", "green\u00a0tea"], ["12.5", "green tea"]),
        (["007", "12E3", "12345678901234567890", "1.2.3"], None),
        (["", " ", "NaN", "NULL", "#N/A", "\\N", "-", "NA", "tea"], [None] * 8 + ["tea"]),
        (["NA", "DE", "None"], None),
        (["NA", "None", "3.5"], [None, None, "3.5"]),
        ([True, False, None], ["true", "false", None]),
        (["TRUE", "False", "WAHR", "NA"], ["true", "false", "true", None]),
        (["True", "Blue"], None),
        ([date(2024, 1, 31), None], [DAY, None]),
        ([datetime(2024, 1, 31)], [DAY]),
        (["2024-01-31", "2024-01-31 00:00:00", "TBD", ""], [DAY, DAY, "TBD", None]),
        (["31/01/2024"], [DAY]),
        ([["a", None, " b"], [], None], ["a|b", None, None]),
        ([[["a"], ["b", "c"]], [["d"]]], ["a|b|c", "d"]),
        ([[1.0, 2.125], [3.0]], ["1|2.125", "3"]),
        (["a | b|", '["a","b"]', "['a', None, 'b']", "['a' 'b']", "[]"], ["a|b"] * 4 + [None]),
        (
            ["[1, 2.0]", '["a, b", "caf\\u00e9"]', "[PS4] A [EU]"],
            ["1|2", "a, b|café", "[PS4] A [EU]"],
        ),
        ([None, None], None),
    ],
)
def test_feature_values_are_canonical(values, expected):
    assert read_feature(values) == (expected or values)


@PROPERTY
@given(st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=5))
def test_prices_equal_their_numbers_in_every_locale(cents):
    numbers = [value / 100 for value in cents]
    expected = read_feature(numbers)
    assert parse_numbers(pa.chunked_array([expected])).tolist() == numbers
    english = [f"{number:,.2f}" for number in numbers]
    assert read_feature([f"${text}" for text in english]) == expected
    german = [text.translate(str.maketrans(".,", ",.")) for text in english]
    assert read_feature([f"{text} €" for text in german]) == expected


@PROPERTY
@given(st.lists(st.lists(st.text("ab é,'\"\\[]", min_size=1), max_size=3), min_size=1, max_size=4))
def test_printed_lists_equal_typed_lists(rows):
    rows = [[f"x{tag}x" for tag in tags] for tags in rows]
    expected = ["|".join(tags) or None for tags in rows]
    assert read_feature(pa.array(rows, pa.list_(pa.string()))) == expected
    assert read_feature(list(map(json.dumps, rows))) == expected
    assert read_feature(list(map(str, rows))) == expected


def test_ambiguous_values_need_a_setting():
    with pytest.raises(AmbiguousInputError, match=r'row 2: "1\.299"') as error:
        read_feature(["950", "950", "1.299"])
    assert error.value.overrides == [{"decimal": ","}, {"decimal": "."}]
    assert read_feature(["950", "1.299"], decimal=",") == ["950", "1299"]
    assert read_feature(["0.5", "1.299"], decimal=",") == ["0.5", "1.299"]
    with pytest.raises(UserError, match="dates as 2024-01-31"):
        read_feature(["01/02/2024"])
    assert read_feature(["01/02/2024"], time_format="%d/%m/%Y") == [str(int(DAY) + 86_400)]


def test_recbole_sequences_are_tags():
    column = build_column(["War Drama"], '"class:token_seq"')
    assert read_feature_values(column, SourceSettings()).to_pylist() == ["War|Drama"]


def test_text_keeps_numbers_and_dates():
    values = [" 5.0 ", "2024-01-31", "nan", "", None, '["a b", "c"]']
    expected = ["5.0", "2024-01-31", None, None, None, "a b|c"]
    assert read_text_values(build_column(values)).to_pylist() == expected


@pytest.mark.parametrize(
    "values",
    [
        [[0.5, -2.0], None, []],
        [[0.5, -2.0], [float("nan")] * 2, [None, None]],
        pa.array([[0.5, -2.0], None, None], pa.list_(pa.float32(), 2)),
        ["[0.5, -2]", "", "[]"],
        ["[ 5.0e-01\n -2. ]", "NaN", None],
        ["0.5 -2", "NA", "[null,null]"],
        ["0.5,-2", "", ""],
        ['["0.5","-2"]', "", ""],
        ["0,5; -2,0", "", ""],
    ],
)
def test_vectors_are_read_from_lists_and_text(values):
    vectors = read_vectors(build_column(values))
    assert vectors.type == pa.large_list(pa.float32())
    assert vectors.to_pylist() == [[0.5, -2.0], None, None]


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ("1 2 3", "does not have 2 elements"),
        ("1 ... 3", "is not a list of numbers"),
        ("1 nan", "not a finite float32"),
        ("1 1e99", "not a finite float32"),
    ],
)
def test_invalid_vector_is_located(value, problem):
    with pytest.raises(UserError, match=f"row {BLOCK_ROW_COUNT + 1}: .* {problem}"):
        read_vectors(build_column(["1 2"] * BLOCK_ROW_COUNT + ["", value]))


def test_prices_and_tags_are_not_vectors():
    assert is_vector_column(build_column([str(np.array([0.25, 0.5]))]))
    for values in (["1,5"], ["1.299,50"], ["7.5|8.5"], [[1, 2]], [0.5], [""], [{"a": 1}]):
        assert not is_vector_column(build_column(values)), values
