import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ncf.data.item_features import BUCKET_COUNT, FeatureVocabulary
from ncf.data.tokenization import parse_numbers, split_tags, split_words
from tests.logs import build_attributes


def list_tokens(split, values):
    lists = split(pa.chunked_array([values], pa.string()))
    return [
        [lists.tokens[code] for code in lists.codes[lists.rows == row]]
        for row in range(len(values))
    ]


def list_features(features):
    return [set(row.tolist()) for row in np.split(features.indices, features.indptr[1:-1])]


def encode(columns, trained_count=None):
    attributes = build_attributes(columns)
    item_count = len(attributes.table)
    is_trained = np.arange(item_count) < (trained_count or item_count)
    return FeatureVocabulary.fit(attributes, is_trained).encode(attributes)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Red MUG, 0.5-litre", ["red", "mug", "0", "5", "litre"]),
        ("Straße STRASSE", ["strasse", "strasse"]),
        ("cafe\u0301 caf\u00e9", ["caf\u00e9", "caf\u00e9"]),
        ("Красная кружка", ["красная", "кружка"]),
        ("हिन्दी किताब", ["हिन्दी", "किताब"]),  # with combining vowel signs
        ("红色杯子USB线", ["红色", "色杯", "杯子", "usb", "线"]),
        ("\uff35\uff33\uff22 コーヒー", ["usb", "コー", "ーヒ", "ヒー"]),  # full-width letters
        (" ... ", []),
        (None, []),
    ],
)
def test_split_words(text, expected):
    assert list_tokens(split_words, ["first", text]) == [["first"], expected]


def test_split_tags_keeps_integers_and_skips_blanks_and_fractions():
    values = ["Action| Sci-Fi |", None, "007", "9.99", "Home & Garden"]
    expected = [["action", "sci-fi"], [], ["007"], [], ["home & garden"]]
    assert list_tokens(split_tags, values) == expected


def test_parse_numbers_gives_nan_for_other_values():
    values = pa.chunked_array([["-12.5", "3", "XL", None, "nan", "1|2", "1e3"]])
    expected = [-12.5, 3, np.nan, np.nan, np.nan, np.nan, 1000]
    np.testing.assert_array_equal(parse_numbers(values), expected)


def test_word_needs_three_trained_items_and_category_one():
    columns = {
        "text:title": ["red mug", "red mug", "red pan", "red mug", "mug"],
        "feature:brand": ["a", "b", None, "a", "new"],
    }
    first, second, third, fourth, fifth = list_features(encode(columns, trained_count=3))
    assert len(third) == 1  # red
    assert len(first - third) == len(second - third) == 1  # the brand
    assert first != second
    assert fourth == first
    assert fifth == set()


def test_equal_values_of_different_columns_are_different_features():
    features = list_features(encode({"feature:a": ["x", None], "feature:b": [None, "x"]}))
    assert features[0].isdisjoint(features[1])


def test_numbers_fall_into_equal_quantile_buckets_and_outliers_into_the_outer_ones():
    prices = [f"{price}.5" for price in range(10 * BUCKET_COUNT)]
    features = encode({"feature:price": [*prices, "-1.5", "999.5"]}, len(prices))
    expected = [*np.repeat(range(BUCKET_COUNT), 10), 0, BUCKET_COUNT - 1]
    assert features.indices.tolist() == expected


def test_vectors_are_centered_on_trained_items_and_missing_ones_are_zero():
    features = encode({"vector:v": [[1, 1], [3, 1], None, [2, 5]]}, trained_count=3)
    assert features.vectors.tolist() == [[-1, 0], [1, 0], [0, 0], [0, 1]]


@given(st.lists(st.tuples(st.none() | st.text(), st.none() | st.floats(-9, 9)), min_size=2))
def test_untrained_items_change_no_feature_of_trained_ones(rows):
    def encode_rows(rows, trained_count):
        texts = [text for text, _ in rows]
        numbers = [None if number is None else f"{number:.1f}" for _, number in rows]
        columns = {"text:t": texts, "feature:f": texts, "feature:n": numbers}
        return list_features(encode(columns, trained_count))

    trained_rows = rows[:1] * 3 + rows[1 : len(rows) // 2]
    count = len(trained_rows)
    assert encode_rows(trained_rows + rows, count)[:count] == encode_rows(trained_rows, count)
