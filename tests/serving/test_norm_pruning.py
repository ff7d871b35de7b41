"""Pruning by the norms of item vectors changes no list and no score."""

from dataclasses import replace

import numpy as np
import pytest

from ncf.models.als import Als
from ncf.protocol.fallback import PopularityFallback
from ncf.serving import norm_pruning
from ncf.serving.scorer import RequestScorer
from ncf.serving.service import ListService
from tests.serving.recommenders import fit_recommender


@pytest.mark.parametrize("prior_weight", [0, 0.5])
def test_pruned_lists_equal_full_lists(prior_weight, monkeypatch):
    recommender = fit_recommender("als")
    rng = np.random.default_rng(0)
    item_count = len(recommender.items)
    weights = {
        "users": rng.normal(size=(len(recommender.users), 4)),
        "items": rng.normal(size=(item_count, 4)) * rng.lognormal(size=(item_count, 1)),
    }
    if prior_weight:
        weights["fallback"] = prior_weight * rng.random(item_count)
    model = PopularityFallback(Als(4, 1, 1, 1, 0), None)
    model.load({key: array.astype(np.float32) for key, array in weights.items()})

    def list_results():
        service = ListService(replace(recommender, model=model))
        return [service.recommend(user, k=k) for user in service.sample_users(100) for k in (1, 3)]

    expected = list_results()
    full_requests = []
    score_request = RequestScorer.score_request

    def record_request(scorer, request):
        full_requests.append(request)
        return score_request(scorer, request)

    monkeypatch.setattr(RequestScorer, "score_request", record_request)
    monkeypatch.setattr(norm_pruning, "MIN_ITEM_COUNT", 0)
    assert list_results() == expected
    assert 0 < len(full_requests) < 0.9 * len(expected)
