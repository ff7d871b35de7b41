"""The torch ranker against the Numba ranker."""

from contextlib import nullcontext
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ncf.core.errors import UserError
from ncf.models import als
from ncf.models.popularity import Popularity
from ncf.protocol import ranking_torch
from ncf.protocol.model import CatalogFilter, Queries
from ncf.protocol.ranking import rank_catalog, rank_full, rank_sampled
from ncf.protocol.ranking_torch import TorchRanker
from ncf.protocol.restrictions import list_restrictions
from tests.devices import DEVICES
from tests.logs import (
    create_basket_events,
    create_clustered_events,
    create_dataset,
    create_order_events,
)
from tests.models.test_contract import ALL_QUERIES, get_split_results
from tests.models.test_contract import DATASET as CONTRACT_DATASET

SPLITS = {
    "baskets": lambda: create_dataset(create_basket_events(), negatives=20),
    "repeats": lambda: create_dataset(
        create_order_events(user_count=30), negatives=500, max_full_pairs=2000, repeats="keep"
    ),
    "time": lambda: create_dataset(
        create_clustered_events(user_count=20), method="time", test_from=0.6
    ),
    "no negatives": lambda: create_dataset(
        [(user, item, 1, item) for user in range(4) for item in range(6 - user)]
    ),
}


@cache
def load_split(name):
    dataset = SPLITS[name]()
    return dataset.read_candidates("validation"), dataset.train


class ScoreTable(Popularity):
    def __init__(self, scores, device):
        self.scores = scores
        self.device = device
        self.ranking_device = device

    def score_catalogue(self, users):
        return self.scores[users]

    def score_pairs(self, users, items):
        return self.scores[users, items]

    def create_ranker(self, device):
        return TorchRanker(self)

    def use_device(self):
        return nullcontext()

    def score_catalog_on_device(self, queries):
        return torch.tensor(self.scores[queries.users], device=self.device)

    def score_pairs_on_device(self, queries, rows, items):
        return self.score_catalog_on_device(queries)[rows, items]


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("split", SPLITS)
@given(
    seed=st.integers(0, 999), levels=st.sampled_from([1, 3, 9999]), k=st.sampled_from([0, 7, 999])
)
def test_ranks_ties_and_top_lists_match_numba(device, split, seed, levels, k):
    candidates, history = load_split(split)
    rng = np.random.default_rng(seed)
    signs = rng.choice([-1.0, 1.0], history.shape)  # so that both zeros occur
    scores = (rng.integers(levels, size=history.shape) * signs / 3).astype(np.float32)
    results = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranking_torch, "MAX_QUERIES_PER_BLOCK", 7 + seed % 40)
        for model in (ScoreTable(scores, None), ScoreTable(scores, device)):
            full_ranks, top_items = rank_full(model, candidates, history, length=k)
            arrays = [*rank_sampled(model, candidates, history), *full_ranks, top_items]
            results.append([array.tolist() for array in arrays])
    assert results[0] == results[1]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("block_size", [1, 1000])  # a block of one user may have no unseen target
@pytest.mark.parametrize("levels", [3, 9999])
def test_unseen_ranks_and_ties_match_numba(device, block_size, levels, monkeypatch):
    monkeypatch.setattr(ranking_torch, "MAX_QUERIES_PER_BLOCK", block_size)
    candidates, history = load_split("repeats")
    scores = np.random.default_rng(0).integers(levels, size=history.shape).astype(np.float32)
    results = []
    for model in (ScoreTable(scores, None), ScoreTable(scores, device)):
        restrictions = list_restrictions(model, candidates, history)
        ranks = rank_catalog(restrictions, candidates, history).ranks_by_name["unseen"]
        assert ranks.rank.any()
        results.append([array.tolist() for array in ranks])
    assert results[0] == results[1]


@pytest.mark.parametrize("rank_function", [rank_sampled, rank_full])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_non_finite_score_is_rejected(rank_function, value):
    candidates, history = load_split("baskets")
    scores = np.ones(history.shape, np.float32)
    scores[candidates.users[0], candidates.negatives[0]] = value
    with pytest.raises(UserError, match="NaN or infinite"):
        rank_function(ScoreTable(scores, "cpu"), candidates, history)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["gmf", "mlp", "neumf", "decay_net", "sasrec"])
def test_model_ranker_gives_model_scores(name, device):
    _, test_result = get_split_results(name)
    model = test_result.model
    item_count = CONTRACT_DATASET.id_map.shape.items
    expected = model.score(ALL_QUERIES)
    item_bias = np.linspace(0, 1, item_count, dtype=np.float32)
    ranker = model.create_ranker(device).with_item_bias(item_bias)
    top_items, _ = ranker.rank_catalog(ALL_QUERIES, CatalogFilter(item_count), item_count)
    model.create_ranker("cpu")  # the fit is shared with other tests
    expected = np.take_along_axis(expected + item_bias, top_items.items, 1)
    assert top_items.scores == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("device", DEVICES)
def test_als_ranker_gives_dot_products(device):
    model = als.create(als.Settings(factors=2), None, 0)
    model.load({"users": np.float32([[1, 2]]), "items": np.float32([[1, 0], [0, 1], [1, 1]])})
    item_filter = CatalogFilter(3, excluded_items=np.array([2]))
    top_items, _ = model.create_ranker(device).rank_catalog(Queries(np.array([0])), item_filter, 3)
    assert top_items.items.tolist() == [[1, 0, -1]]
    assert top_items.scores.tolist() == [[2, 1, -np.inf]]
