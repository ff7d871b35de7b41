"""The unseen ranking, against a sort and against the lists that serving returns."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ncf import api
from ncf.core.errors import UserError
from ncf.external.list_model import ListModel
from ncf.external.model import evaluate_external_model
from ncf.external.split_tables import DatasetWithIds
from ncf.ingest.frames import read_frame
from ncf.ingest.rankings import parse_rankings
from ncf.ingest.settings import SourceSettings
from ncf.models import load_model_spec
from ncf.pipeline.exporting import build_recommender
from ncf.pipeline.tune_settings import TuneSettings
from ncf.protocol.metrics import NOT_RANKED, compute_metric_by_seed, get_ranking_depth
from ncf.protocol.ranking import rank_catalog
from ncf.protocol.restrictions import Restriction, list_restrictions
from ncf.protocol.result_tables import build_result_tables
from ncf.protocol.runner import Validator, run_protocol
from tests.logs import create_clustered_events, create_dataset, create_order_events
from tests.protocol.test_ranking import ScoreTable

EVENTS = create_order_events(user_count=90, item_count=80)
DATASET = create_dataset(EVENTS, repeats="keep")
CANDIDATES = DATASET.read_candidates("test")
HISTORY = DATASET.read_interactions("train", "validation")
SMALL_GMF = {"factors": 8, "epochs": 3, "batch_size": 256}


class CountingScoreTable(ScoreTable):
    scored_user_count = 0
    unseen_model = None

    def score_catalogue(self, users):
        self.scored_user_count += len(users)
        return super().score_catalogue(users)

    def get_unseen_model(self):
        return self.unseen_model or self


def draw_scores(seed, levels=10**6):
    return np.random.default_rng(seed).integers(levels, size=HISTORY.shape).astype(np.float32)


def rank_by_sorting(scores, is_candidate):
    """Return the rank of each held-out item among the true cells of its row of `is_candidate`."""
    ranks = []
    held_out_lists = np.split(CANDIDATES.held_out, CANDIDATES.held_out_indptr[1:-1])
    for user, held_out in zip(CANDIDATES.users, held_out_lists, strict=True):
        items = np.flatnonzero(is_candidate[user])
        order = items[np.lexsort((np.isin(items, held_out), -scores[user, items]))].tolist()
        ranks += [order.index(item) + 1 if item in order else NOT_RANKED for item in held_out]
    return ranks


def mark_unseen():
    is_unseen = np.ones(HISTORY.shape, bool)
    is_unseen[HISTORY.user, HISTORY.item] = False
    return is_unseen


def build_rank_table(model):
    return build_result_tables(model, CANDIDATES, HISTORY, DATASET.id_map).ranks


@given(st.integers(0, 99), st.sampled_from([3, 10**6]))
def test_unseen_and_full_ranks_equal_sort(seed, levels):
    scores = draw_scores(seed, levels)
    ranks = build_rank_table(ScoreTable(scores))
    assert ranks["unseen"].to_pylist() == rank_by_sorting(scores, mark_unseen())
    assert ranks["full"].to_pylist() == rank_by_sorting(scores, np.ones(HISTORY.shape, bool))


def test_restriction_excludes_items_for_all_users():
    scores = draw_scores(0, 5)
    is_candidate = np.arange(HISTORY.shape.items) % 7 == 0
    restriction = Restriction(
        ScoreTable(scores), is_candidate[CANDIDATES.held_out], None, np.flatnonzero(~is_candidate)
    )
    ranks = rank_catalog({"subset": restriction}, CANDIDATES, HISTORY).ranks_by_name["subset"]
    expected = rank_by_sorting(scores, np.broadcast_to(is_candidate, HISTORY.shape))
    assert ranks.rank.tolist() == expected


def test_one_model_scores_each_user_once():
    model = CountingScoreTable(draw_scores(0))
    rank_catalog(list_restrictions(model, CANDIDATES, HISTORY), CANDIDATES, HISTORY)
    assert model.scored_user_count == len(CANDIDATES.users)


def test_unseen_ranking_uses_unseen_model():
    model = CountingScoreTable(draw_scores(0))
    model.unseen_model = ScoreTable(draw_scores(1))
    ranks = build_rank_table(model)
    assert ranks["unseen"].to_pylist() == rank_by_sorting(draw_scores(1), mark_unseen())
    assert ranks["full"] == build_rank_table(ScoreTable(draw_scores(0)))["full"]
    expected = compute_metric_by_seed([ranks], "unseen", "ndcg@10").mean()
    assert Validator(CANDIDATES, HISTORY)(model, "unseen.ndcg@10") == pytest.approx(expected)


@pytest.mark.parametrize("refit", [True, False])
def test_unseen_ranks_equal_served_lists_without_seen_items(refit):
    spec = load_model_spec("gmf", {"gmf": SMALL_GMF | {"refit": refit}})
    _, result = run_protocol(spec, DATASET)
    metadata = {"model": "gmf", "seed": 0, "settings": {}, "epochs": None}
    metadata |= HISTORY.shape.to_metadata()
    recommender = build_recommender(
        result.model, metadata, DATASET, HISTORY, HISTORY.user, SourceSettings()
    )
    # A project's recommender has seen the test period too.
    padding = (0, len(recommender.users) - HISTORY.shape.users)
    seen = HISTORY.histories._replace(offsets=np.pad(HISTORY.histories.offsets, padding, "edge"))
    lists = api.FittedModel(replace(recommender, seen=seen)).recommend(k=80, include_seen=False)
    served_ranks = lists.astype({"user": int, "item": int})[["user", "item", "rank"]]
    ranks = result.ranks.to_pandas().merge(served_ranks, how="left").fillna(NOT_RANKED)
    assert 0 < (ranks["unseen"] > 0).mean() < 1
    assert ranks["unseen"].tolist() == ranks["rank"].tolist()


def test_stop_on_unseen_chooses_epoch_by_stored_metric():
    spec = load_model_spec("gmf", {"gmf": SMALL_GMF | {"stop_on": "unseen.ndcg@10", "fallback": 0}})
    result = next(run_protocol(spec, DATASET))
    expected = compute_metric_by_seed([result.ranks], "unseen", "ndcg@10").mean()
    best_value = max(epoch.validation for epoch in result.training_history.curve)
    assert best_value == pytest.approx(expected)


def test_subsampled_validator_keeps_unseen_ranking():
    model = ScoreTable(draw_scores(0))
    ranks = build_rank_table(model).to_pandas()
    ranks = ranks[ranks["user"].isin(DATASET.id_map.users[CANDIDATES.users[::2]])]
    expected = (ranks[ranks["unseen"] > 0].groupby("user")["unseen"].min() <= 10).mean()
    validator = Validator(CANDIDATES.subsample_users(2), HISTORY)
    assert validator(model, "unseen.hr@10") == pytest.approx(expected)


def test_unseen_metric_without_repeats_is_rejected():
    events = pd.DataFrame(EVENTS, columns=["user", "item", "rating", "time"])
    with pytest.raises(UserError, match=r"stop_on is unseen\.hr@5.*repeats: keep.*full\.hr@5"):
        api.evaluate(events, {"gmf": {"stop_on": "unseen.hr@5"}})
    with pytest.raises(UserError, match=r"tune\.figure is unseen"):
        TuneSettings(figure="unseen.hr@5").check_against({"binarize": {"repeats": "drop"}})
    TuneSettings(figure="unseen.hr@5").check_against({"binarize": {"repeats": "keep"}})

    dataset = create_dataset(create_clustered_events())
    validator = Validator(dataset.read_candidates("validation"), dataset.train)
    with pytest.raises(UserError, match=r"unseen\.hr@5 cannot be measured"):
        validator(ScoreTable(np.ones(dataset.id_map.shape)), "unseen.hr@5")


@pytest.mark.parametrize(("seen_count", "expected_depth"), [(0, 12), (2, 10), (6, 6)])
def test_external_lists_support_unseen_to_their_unseen_length(seen_count, expected_depth):
    scores = draw_scores(0)
    is_unseen = mark_unseen()
    rows = []
    for user, user_number in enumerate(DATASET.id_map.users):
        order = np.argsort(-scores[user])
        items = [*order[~is_unseen[user, order]][:seen_count], *order[is_unseen[user, order]]][:12]
        rows += [(user_number, DATASET.id_map.items[i], rank + 1) for rank, i in enumerate(items)]
    frame = read_frame(pd.DataFrame(rows, columns=["user", "item", "rank"]))
    model = ListModel(parse_rankings(frame, "test")["test"], DatasetWithIds(DATASET), "test")
    ranks = evaluate_external_model(model, "lists", "test", DATASET).ranks
    assert get_ranking_depth(ranks, "unseen") == expected_depth
    tables = [ranks, build_rank_table(ScoreTable(scores))]
    actual, expected = compute_metric_by_seed(tables, "unseen", f"ndcg@{expected_depth}")
    assert expected.any()
    assert actual == pytest.approx(expected)
