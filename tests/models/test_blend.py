"""The blend: its members, its cross-fitted weights, and how it is stored and served."""

from copy import copy
from functools import cache

import numpy as np
import pandas as pd
import pytest

from ncf.api import FittedModel, evaluate, load
from ncf.artifacts.model_directory import fit_and_write_model, get_model_directory, read_model_spec
from ncf.core.errors import UserError
from ncf.core.files import read_json
from ncf.core.settings import PARAMS_FILE, read_yaml
from ncf.ingest.settings import SourceSettings
from ncf.models._members import select_members
from ncf.pipeline.exporting import load_tested_recommender
from ncf.protocol.model import Fit
from ncf.protocol.runner import Validator, run_protocol
from ncf.report.blend_weights import build_blend_sections
from ncf.results.aggregation import compute_metric_mean, read_run_results
from ncf.serving.storage import write_recommender
from tests.logs import (
    SECONDS_PER_DAY,
    create_dataset,
    create_order_events,
    create_seasonal_events,
    create_session_events,
)

DEFAULT_PARAMS = read_yaml(PARAMS_FILE)
BUY_AGAIN = "the score of buy_again"
TIME_SPLIT = {"method": "time", "held_out": "next"}
LOGS = {
    "seasonal": (create_seasonal_events, TIME_SPLIT),
    "orders": (create_order_events, {"repeats": "keep"}),
    "sessions": (create_session_events, TIME_SPLIT | {"cold_users": "keep", "test_from": 0.8}),
}


def build_params(member_names, **blend_settings):
    run = {"blend": [0], "baselines": member_names}
    return DEFAULT_PARAMS | {"run": run, "blend": {"members": member_names} | blend_settings}


def build_blend_spec(dataset, params):
    """Fit and store the members, and return the blend's spec."""
    for name in params["blend"]["members"]:
        fit_and_write_model(read_model_spec(name, 0, params), dataset.directory)
    return read_model_spec("blend", 0, params, data_directory=dataset.directory)


@cache
def fit_blend(log_name, *member_names):
    """Return the data directory of a log whose blend and members are stored."""
    create_events, options = LOGS[log_name]
    dataset = create_dataset(create_events(), **options)
    spec = build_blend_spec(dataset, build_params(list(member_names)))
    fit_and_write_model(spec, dataset.directory)
    return dataset.directory


def read_runs(data_directory, name):
    return read_run_results({name: [get_model_directory(name, 0, data_directory)]}, "test")


def compute_test_ndcg(data_directory, name, ranking="full"):
    (run,) = read_runs(data_directory, name)[name]
    return compute_metric_mean([run.ranks], ranking, "ndcg@10")


def load_blend(data_directory):
    directory = get_model_directory("blend", 0, data_directory)
    return load_tested_recommender(directory, SourceSettings())


def test_blend_beats_members_that_each_know_half():
    # `transitions` knows a user's cluster, and `trending` the season.
    directory = fit_blend("seasonal", "transitions", "trending")
    best_member = max(compute_test_ndcg(directory, name) for name in ("transitions", "trending"))
    assert compute_test_ndcg(directory, "blend") > 1.2 * best_member


def test_cold_users_are_scored_from_their_events_by_every_member():
    directory = fit_blend("sessions", "item_knn", "trending")
    assert compute_test_ndcg(directory, "blend") > 2 * compute_test_ndcg(directory, "trending")


def create_random_events(seed, user_count=60, item_count=40, event_count=8):
    rng = np.random.default_rng(seed)
    return [
        (user, int(item), 1, 1_700_000_000 + int(rng.integers(30 * SECONDS_PER_DAY)))
        for user in range(user_count)
        for item in rng.choice(item_count, event_count, replace=False)
    ]


@pytest.mark.slow
def test_validation_does_not_beat_chance_on_random_log():
    # 34 items are unseen, so a held-out item is among 10 of them with probability 10 / 34.
    cross_fitted = []
    in_sample = []
    for seed in range(30):
        dataset = create_dataset(create_random_events(seed))
        spec = build_blend_spec(dataset, build_params(["transitions", "trending"], l2=0.01))
        validator = Validator.from_dataset(dataset)
        model = spec.create_model(dataset.id_map.shape)
        parents = spec.get_parent_weights("validation")
        model.fit(Fit(dataset.train, validate=validator, parents=parents))
        cross_fitted.append(validator(model, "full.hr@10"))
        leaking_model = copy(model)
        leaking_model._cross_fit = None
        in_sample.append(validator(leaking_model, "full.hr@10"))
    chance = 10 / 34
    limit = chance + 2.5 * np.sqrt(chance * (1 - chance) / (30 * 60))
    assert np.mean(cross_fitted) < limit < np.mean(in_sample)


def test_test_events_do_not_affect_weights():
    events = create_seasonal_events()
    cutoff = np.quantile([time for *_, time in events], 0.9, method="higher")
    last_rows = [row for row, event in enumerate(events) if event[3] >= cutoff]
    # Swapping two users' test items keeps the catalog, and changes what is held out.
    changed_events = list(events)
    for row, other_row in zip(last_rows, reversed(last_rows), strict=True):
        changed_events[row] = (events[row][0], events[other_row][1], *events[row][2:])
    fitted_weights = []
    for log in (events, changed_events):
        dataset = create_dataset(log, repeats="keep", **TIME_SPLIT)
        spec = build_blend_spec(dataset, build_params(["transitions", "trending"]))
        validation, test = run_protocol(spec, dataset)
        assert validation.settings.fitted == test.settings.fitted
        fitted_weights.append(test.settings.fitted.terms["full"])
    assert fitted_weights[0] == fitted_weights[1]


def test_items_without_training_rows_rank_last():
    recommender = load_blend(fit_blend("seasonal", "transitions", "trending"))
    scores, _ = recommender.score(recommender.build_request(None))
    is_trained = recommender.is_item_trained
    assert not is_trained.all()
    assert scores[:, ~is_trained].max() < scores[:, is_trained].min()


def test_idle_time_is_a_context_only_on_time_split():
    def read_contexts(directory):
        metadata = read_json(get_model_directory("blend", 0, directory) / "facts.json")
        return set(metadata["settings"]["fitted"]["context_ranges"])

    assert "idle-days" in read_contexts(fit_blend("seasonal", "transitions", "trending"))
    assert "idle-days" not in read_contexts(fit_blend("orders", "buy_again", "transitions"))


def test_unseen_shelf_has_its_own_weights():
    directory = fit_blend("orders", "buy_again", "transitions")
    full, unseen = build_blend_sections(read_runs(directory, "blend"))
    assert (full.ranking, unseen.ranking) == ("full", "unseen")
    assert {signal.description: signal.weight for signal in full.signals}[BUY_AGAIN] > 0.5
    assert {signal.description: signal.share for signal in unseen.signals}[BUY_AGAIN] == 0
    assert unseen.signals[0].description == "the score of transitions"
    assert unseen.signals[0].effect.startswith("raises an item")
    assert unseen.signals[-1].effect == "hardly matters"

    recommender = load_blend(directory)
    served = FittedModel(recommender).recommend("1", include_seen=False)
    request = recommender.build_request(recommender.user_index.ids.combine_chunks()[1:2])
    queries = recommender.model.build_queries(request.user_rows, recommender.events)
    expected = recommender.model.get_unseen_model().score(queries)[0]
    item_indices = [recommender.items["id"].to_pylist().index(item) for item in served["item"]]
    assert served["score"].tolist() == expected[item_indices].tolist()
    assert served["score"].tolist() != recommender.model.score(queries)[0, item_indices].tolist()


def test_export_is_one_directory_that_takes_new_events(tmp_path):
    recommender = load_blend(fit_blend("seasonal", "transitions", "trending"))
    write_recommender(recommender, {}, tmp_path / "export")
    exported = load(tmp_path / "export")
    scores = []
    for cluster in range(3):
        events = pd.DataFrame({"item": range(30 + cluster, 36, 3)})
        actual = exported.recommend(events=events, items=["39", "40", "41"])
        expected = FittedModel(recommender).recommend(events=events, items=["39", "40", "41"])
        pd.testing.assert_frame_equal(actual, expected)
        scores.append(actual.sort_values("item")["score"])
    assert np.argmax(scores, axis=0).tolist() == [0, 1, 2]  # item 39 + n is in cluster n
    assert {int(item) % 3 for item in exported.similar("31")["similar"][:5]} == {1}


def test_without_validation_first_member_decides(capsys):
    dataset = create_dataset(create_order_events(), validation=False)
    spec = build_blend_spec(dataset, build_params(["transitions", "trending"]))
    (result,) = run_protocol(spec, dataset)
    (member_run,) = read_runs(dataset.directory, "transitions")["transitions"]
    assert result.ranks["full"] == member_run.ranks["full"]
    assert "too few validation users" in capsys.readouterr().out


def test_blend_without_members_follows_trend():
    directory = fit_blend("seasonal")
    trending = compute_test_ndcg(fit_blend("seasonal", "transitions", "trending"), "trending")
    assert compute_test_ndcg(directory, "blend") > 0.9 * trending


@pytest.mark.parametrize(
    ("run", "seed", "expected"),
    [
        ({}, 0, {"decay_net": 0, "transitions": 0, "trending": 0}),
        ({"decay_net": [0, 1], "baselines": ["als"]}, 1, {"decay_net": 1}),
        ({"decay_net": [3, 4], "baselines": ["buy_again"]}, 0, {"decay_net": 3, "buy_again": 0}),
        ({"decay_net": [], "baselines": []}, 0, {}),
    ],
)
def test_default_members_are_those_that_run(run, seed, expected):
    params = DEFAULT_PARAMS | {"run": DEFAULT_PARAMS["run"] | run}
    assert list(select_members("blend", params, seed).items()) == list(expected.items())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("transition", "Did you mean `transitions`"),
        ("sasrec", "not another model that `run` trains"),
        ("blend", "not another model"),
        ("mlp", "cannot score new events"),
    ],
)
def test_invalid_member_is_rejected(name, message):
    with pytest.raises(UserError, match=message):
        select_members("blend", DEFAULT_PARAMS | {"blend": {"members": [name]}}, 0)


def test_evaluate_fits_members_first():
    events = pd.DataFrame(create_seasonal_events(), columns=["user", "item", "rating", "time"])
    metrics = evaluate(events, {"blend": {}, "transitions": {}, "trending": {}}, split=TIME_SPLIT)
    means = metrics.query("part == 'test' and ranking == 'full' and metric == 'ndcg@10'")
    assert means.set_index("model")["mean"].idxmax() == "blend"
