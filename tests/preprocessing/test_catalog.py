"""The candidates of each period of a time split, and independence from the file's row order."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ncf.api import evaluate
from ncf.artifacts.model_directory import fit_and_write_model, get_model_directory
from ncf.core.errors import UserError
from ncf.core.files import read_json
from ncf.data.split_files import SPLIT_NAMES
from ncf.external.function_model import FunctionModel
from ncf.external.list_model import ListModel
from ncf.external.model import evaluate_external_model
from ncf.external.split_tables import DatasetWithIds
from ncf.ingest.frames import read_frame
from ncf.ingest.rankings import parse_rankings
from ncf.ingest.settings import SourceSettings
from ncf.models import load_model_spec
from ncf.pipeline.exporting import load_tested_recommender
from ncf.protocol.runner import Validator, run_protocol
from ncf.results.aggregation import EvaluateSettings, compute_model_details
from tests.logs import create_dataset, create_order_events

DAY = 86_400
START = 1_704_067_200  # 2024-01-01
TIME_SPLIT = {
    "method": "time",
    "validation_from": datetime(2024, 1, 7),
    "test_from": datetime(2024, 1, 9),
}
TEST_UNTIL = {"test_until": datetime(2024, 1, 11)}
MODELS = {
    "popularity": {},
    "buy_again": {},
    "item_knn": {"neighbours": 3},
    "gmf": {"factors": 4, "epochs": 2},
}
# (user, item, day). Items 0 and 1 appear in train, 2 in validation, 3 and 4 in test, 5 afterwards.
SMALL_LOG = [
    (user, item, 1, START + day * DAY)
    for user, item, day in [(2, 5, 11), (1, 4, 9), (0, 3, 8), (0, 2, 6), (1, 1, 0), (0, 0, 0)]
]


def build_growing_log(seed=0):
    """Return 14 days of events, in random order. New users and items appear each day."""
    rng = np.random.default_rng(seed)
    day = rng.integers(14, size=2500)
    user = rng.integers(60 + 3 * day)
    item = 15 * day + rng.integers(80, size=len(day))
    return pd.DataFrame({"user": user, "item": item, "time": START + day * DAY})


def create_item_id_model(dataset):
    """Return a model whose score of an item is its id."""
    return FunctionModel(
        lambda users, items: items.astype(float), DatasetWithIds(dataset), by_id=True
    )


def get_item_numbers(dataset, indices):
    return sorted(dataset.id_map.items[indices].tolist())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("binarize", "held_out", "distribution"),
    [
        ({}, "all", "uniform"),
        ({"repeats": "keep"}, "next", "popularity"),
        ({"min_user_interactions": 8, "min_item_interactions": 4}, "all", "uniform"),
    ],
)
def test_test_until_gives_metrics_of_truncated_log(binarize, held_out, distribution):
    log = build_growing_log()
    split = TIME_SPLIT | {"held_out": held_out}
    params = {
        "binarize": binarize,
        "negatives": {"count": 20, "distribution": distribution},
        "evaluate_set": {"max_full_pairs": 10_000},
    }
    expected = evaluate(log[log["time"] < START + 10 * DAY], MODELS, split=split, **params)
    actual = evaluate(log, MODELS, split=split | TEST_UNTIL, **params)
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "params", [{"split": TIME_SPLIT}, {"binarize": {"repeats": "keep"}}], ids=["time", "repeats"]
)
def test_metrics_do_not_depend_on_row_order(params):
    log = build_growing_log().sort_values("time")
    expected = evaluate(log, MODELS, **params)
    pd.testing.assert_frame_equal(evaluate(log[::-1], MODELS, **params), expected, check_exact=True)


@pytest.mark.parametrize(
    ("split_name", "expected_negatives", "expected_top", "expected_rank"),
    [("validation", [1], [1, 2], 2), ("test", [1, 4], [1, 3, 4], 3)],
)
def test_candidates_match_worked_example(
    split_name, expected_negatives, expected_top, expected_rank
):
    dataset = create_dataset(SMALL_LOG, **TIME_SPLIT, **TEST_UNTIL)
    candidates = dataset.read_candidates(split_name)
    row_index = dataset.id_map.users[candidates.users].tolist().index(0)
    negatives = np.split(candidates.negatives, candidates.negative_indptr[1:-1])[row_index]
    assert get_item_numbers(dataset, negatives) == expected_negatives

    results = run_protocol(load_model_spec("popularity", {"popularity": {}}), dataset)
    result = next(result for result in results if result.split_name == split_name)
    assert sorted(result.top_items["items"][row_index].as_py()) == expected_top
    assert result.ranks["full"][row_index].as_py() == expected_rank


def test_epoch_validation_ignores_test_period_items():
    dataset = create_dataset(SMALL_LOG, **TIME_SPLIT)
    model = create_item_id_model(dataset)
    validator = Validator(dataset.read_candidates("validation").subsample_users(2), dataset.train)
    assert validator(model, "full.mrr@10") == 1


def test_validation_coverage_is_fraction_of_validation_items():
    dataset = create_dataset(SMALL_LOG, **TIME_SPLIT)
    model = create_item_id_model(dataset)
    result = evaluate_external_model(model, "", "validation", dataset)
    metrics = compute_model_details([result], EvaluateSettings(k=[1]))
    assert metrics["full"]["coverage@1"]["mean"] == pytest.approx(1 / 3, abs=1e-6)


def test_external_lists_skip_items_that_do_not_exist_yet():
    dataset_with_ids = DatasetWithIds(create_dataset(SMALL_LOG, **TIME_SPLIT, **TEST_UNTIL))
    items = (
        dict(dataset_with_ids.iterate_tables())["items"]
        .to_pandas()
        .set_index("item")["in_validation"]
    )
    assert items.to_dict() == {"0": True, "1": True, "2": True, "3": False, "4": False}

    lists = pd.DataFrame({"user": "0", "item": ["5", "3", "2", "1"], "rank": [1, 2, 3, 4]})
    ranking = parse_rankings(read_frame(lists), "validation")["validation"]
    model = ListModel(ranking, dataset_with_ids, "validation")
    result = evaluate_external_model(model, "", "validation", dataset_with_ids.dataset)
    assert result.ranks["full"].to_pylist() == [1]
    assert model.warnings[0].startswith("2 row(s) name an item outside")


def test_items_after_test_until_are_neither_counted_nor_served():
    dataset = create_dataset(SMALL_LOG, **TIME_SPLIT, **TEST_UNTIL)
    dataset_stats = read_json(dataset.directory.parent / "metrics/dataset.json")
    assert (dataset_stats["users"], dataset_stats["items"]) == (2, 5)
    fit_and_write_model(load_model_spec("popularity", {"popularity": {}}), dataset.directory)
    directory = get_model_directory("popularity", 0, dataset.directory)
    recommender = load_tested_recommender(directory, SourceSettings(path="log.csv"))
    assert sorted(recommender.items["id"].to_pylist()) == ["0", "1", "2", "3", "4"]


@settings(max_examples=10)
@given(st.integers(0, 1000), st.sampled_from(["drop", "keep"]))
def test_negatives_are_all_eligible_items_existing_by_end_of_period(seed, repeats):
    log = build_growing_log(seed)[:400].assign(rating=1)
    events = [*log[["user", "item", "rating", "time"]].itertuples(index=False)]
    dataset = create_dataset(events, negatives=999, repeats=repeats, **TIME_SPLIT, **TEST_UNTIL)
    interactions = dataset.read_interactions(*SPLIT_NAMES)
    for split_name, end_day in (("validation", 8), ("test", 10)):
        existing_items = set(log["item"][log["time"] < START + end_day * DAY])
        candidates = dataset.read_candidates(split_name)
        negatives = np.split(candidates.negatives, candidates.negative_indptr[1:-1])
        held_out = np.split(candidates.held_out, candidates.held_out_indptr[1:-1])
        for user, drawn, excluded in zip(candidates.users, negatives, held_out, strict=True):
            if repeats == "drop":
                excluded = interactions.item[interactions.user == user]
            expected = existing_items - set(get_item_numbers(dataset, excluded))
            assert get_item_numbers(dataset, drawn) == sorted(expected)


def test_test_until_before_every_row_is_rejected():
    with pytest.raises(UserError, match=r"No rows remain before split\.test_until"):
        create_dataset(create_order_events(), **TIME_SPLIT, **TEST_UNTIL)
