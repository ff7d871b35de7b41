"""The contract that every built-in model must meet."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from ncf.core.tensor_files import read_weights, write_weights
from ncf.models import import_model_module, list_models
from ncf.models._members import has_members
from ncf.protocol.metrics import compute_user_metric
from ncf.protocol.model import Queries
from ncf.protocol.model_spec import ModelSpec
from ncf.protocol.runner import run_protocol
from tests.logs import create_clustered_events, create_dataset

EVENTS = create_clustered_events(user_count=200)
DATASET = create_dataset(EVENTS)
# An item's cluster is its id modulo 4.
DESCRIBED_DATASET = create_dataset(
    EVENTS, item_attributes={"feature:cluster": [f"c{item % 4}" for item in range(161)]}
)
ALL_QUERIES = Queries.from_sequences(np.arange(200, dtype=np.int32), DATASET.train.sequences)
SMALL_SETTINGS = {
    "factors": 8,
    "layers": [32, 16],
    "epochs": 12,
    "batch_size": 128,
    "learning_rate": 0.01,
}
MODEL_OVERRIDES = {"als": {"l2": 3}, "item_knn": {"neighbours": 40}, "sasrec": {"factors": 16}}
BLEND_MEMBERS = ["decay_net", "transitions", "trending"]

for_each_model = pytest.mark.parametrize("name", list_models())


def build_small_spec(name):
    module = import_model_module(name)
    fields = module.Settings.model_fields
    values = {key: value for key, value in SMALL_SETTINGS.items() if key in fields}
    settings = module.Settings(**values | MODEL_OVERRIDES.get(name, {}))
    spec = ModelSpec(
        name, module.create, settings, 0, dict.fromkeys(getattr(module, "PARENTS", ()))
    )
    if has_members(name):
        spec = spec.with_members([build_small_spec(member) for member in BLEND_MEMBERS])
    parents = {
        parent: {result.split_name: result.model.weights() for result in get_split_results(parent)}
        for parent in spec.parents
    }
    return replace(spec, parents=parents)


def get_dataset(name):
    return DESCRIBED_DATASET if name == "content" else DATASET


@cache
def get_split_results(name):
    """Return the model's results on validation and on test. They are computed once."""
    return list(run_protocol(build_small_spec(name), get_dataset(name)))


def score_all_users(model):
    return model.score(ALL_QUERIES)


@pytest.mark.parametrize(
    "name", sorted(set(list_models()) - {"popularity", "trending", "buy_again"})
)
def test_model_learns_user_clusters(name):
    # A user's cluster has 25 of their 145 unseen items, so HR@25 is 0.17 by chance and 1 at best.
    ranks = get_split_results(name)[1].ranks
    hit_rates = compute_user_metric(ranks["user"].to_numpy(), ranks["full"].to_numpy(), "hr@25")
    assert hit_rates.mean() > 0.85


@for_each_model
def test_pair_scores_match_catalog_scores(name):
    model = get_split_results(name)[1].model
    rng = np.random.default_rng(0)
    users = rng.integers(DATASET.id_map.shape.users, size=500, dtype=np.int32)
    items = rng.integers(DATASET.id_map.shape.items, size=500, dtype=np.int32)
    expected = score_all_users(model)[users, items]
    assert model.score_items(ALL_QUERIES, users, items) == pytest.approx(expected, abs=1e-5)
    assert len(model.score_items(ALL_QUERIES, users[:0], items[:0])) == 0


@for_each_model
def test_stored_weights_reproduce_scores(name, tmp_path):
    result = get_split_results(name)[1]
    fitted_model = result.model
    write_weights(fitted_model.weights(), {}, tmp_path / "model.safetensors")
    spec = replace(build_small_spec(name), settings=result.settings)
    loaded_model = spec.create_model(DATASET.id_map.shape)
    loaded_model.load(read_weights(tmp_path / "model.safetensors")[0])
    assert (score_all_users(loaded_model) == score_all_users(fitted_model)).all()


@pytest.mark.slow
@for_each_model
@pytest.mark.parametrize("thread_count", ["1", "5"])
def test_results_do_not_depend_on_thread_count(name, thread_count, monkeypatch):
    expected = get_split_results(name)[1]
    monkeypatch.setenv("OMP_NUM_THREADS", thread_count)
    _, actual = run_protocol(build_small_spec(name), get_dataset(name))
    assert score_all_users(actual.model).tobytes() == score_all_users(expected.model).tobytes()
    assert actual.ranks == expected.ranks
