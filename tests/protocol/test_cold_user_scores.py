"""With `split.cold_users: keep`, a session is evaluated as serving answers it, without leakage."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from ncf.api import FittedModel
from ncf.external.export_model import DataLeakageError, ExportModel
from ncf.external.function_model import FunctionModel
from ncf.external.model import evaluate_external_model
from ncf.external.split_tables import DatasetWithIds
from ncf.ingest.settings import SourceSettings
from ncf.models import load_model_spec
from ncf.pipeline.exporting import build_recommender
from ncf.protocol.metrics import compute_metric_by_seed
from ncf.protocol.model import Fit
from ncf.protocol.runner import Validator, run_protocol
from ncf.tuning.task import TuningTask
from ncf.tuning.trial import run_trial
from tests.logs import create_dataset, create_session_events, replace_with_unseen_item
from tests.protocol.test_runner import serialize_weights

EVENTS = create_session_events()
# Both cutoffs fall between two sessions, so that every evaluated user is cold.
SPLIT = {"method": "time", "cold_users": "keep", "validation_from": "-99.5h", "test_from": "-49.5h"}
FIRST_TEST_SESSION = 350
DATASET = create_dataset(EVENTS, negatives=20, **SPLIT)
NEURAL_SETTINGS = {"epochs": 4, "batch_size": 64, "learning_rate": 0.03}
MODEL_SETTINGS = {
    "gmf": NEURAL_SETTINGS | {"factors": 8},
    "mlp": NEURAL_SETTINGS | {"layers": [8, 4]},
    "decay_net": NEURAL_SETTINGS | {"factors": 8, "hidden": 16},
    "als": {"factors": 4, "l2": 1},
    "ease": {"l2": 10, "half_life": 2},
    "popularity": {},
}


def build_spec(name, **settings):
    return load_model_spec(name, {name: MODEL_SETTINGS[name] | settings})


@cache
def get_results(name, **settings):
    return list(run_protocol(build_spec(name, **settings), DATASET))


def create_recommender(model, interactions):
    """Return the recommender of a model that knows only `interactions`."""
    metadata = {"model": "test", "seed": 0, "settings": {}, "epochs": None}
    metadata |= interactions.shape.to_metadata()
    return build_recommender(
        model, metadata, DATASET, interactions, interactions.user, SourceSettings()
    )


def list_session_prefixes():
    """Return each test session's events but the last."""
    log = pd.DataFrame(EVENTS, columns=["user", "item", "rating", "time"])
    log = log[log["user"] >= FIRST_TEST_SESSION]
    return log[log["time"] < log.groupby("user")["time"].transform("max")]


@pytest.mark.parametrize("name", ["gmf", "decay_net", "als", "ease"])
def test_top_items_equal_lists_served_to_visitors(name):
    _, result = get_results(name)
    prefixes = list_session_prefixes()
    served = FittedModel(create_recommender(result.model, result.interactions)).recommend(
        events=prefixes.assign(user="visitor" + prefixes["user"].astype(str)), k=5
    )
    served_lists = served["item"].astype(int).groupby(served["user"]).agg(list).to_dict()
    top_lists = {f"visitor{row['user']}": row["items"][:5] for row in result.top_items.to_pylist()}
    assert len(top_lists) == 40
    assert top_lists == served_lists
    # Chance is 10 / 21 and 10 / 57.
    assert compute_metric_by_seed([result.ranks], "sampled", "hr@10").mean() > 0.9
    assert compute_metric_by_seed([result.ranks], "full", "hr@10").mean() > 0.5


def test_model_that_cannot_use_events_gets_popularity():
    for result, expected in zip(get_results("mlp"), get_results("popularity"), strict=True):
        assert result.ranks == expected.ranks


def test_warm_users_keep_their_ranks():
    events = EVENTS + [(user, 59 - user, 1, EVENTS[-1][3] - user) for user in range(20)]
    ranks = {}
    for cold_users in ("drop", "keep"):
        dataset = create_dataset(events, 20, **SPLIT | {"cold_users": cold_users}, validation=False)
        (result,) = run_protocol(build_spec("gmf"), dataset)
        ranks[cold_users] = result.ranks.to_pandas().query("user < 20").reset_index(drop=True)
    assert len(ranks["drop"]) > 15
    assert ranks["keep"].equals(ranks["drop"])


def test_no_fit_reads_history_before_its_period_ends():
    def fit_weights(events):
        results = run_protocol(build_spec("gmf", epochs=1), create_dataset(events, 20, **SPLIT))
        return [serialize_weights(result.model) for result in results]

    def change_first_event(session):
        return replace_with_unseen_item(EVENTS, [event[0] for event in EVENTS].index(session))

    first, second = fit_weights(EVENTS)
    assert fit_weights(change_first_event(FIRST_TEST_SESSION + 4)) == [first, second]
    changed_first, changed_second = fit_weights(change_first_event(FIRST_TEST_SESSION - 1))
    assert changed_first == first
    assert changed_second != second


def test_model_without_refit_solves_for_users_of_validation_period():
    events = EVENTS + [(user, 59 - user % 4, 1, EVENTS[-1][3]) for user in range(320, 330)]
    dataset = create_dataset(events, 20, **SPLIT)
    _, result = run_protocol(build_spec("gmf", refit=False, fallback=0), dataset)
    (user,) = dataset.id_map.get_user_indices(np.array([320]))
    history = dataset.read_interactions("train", "validation").sequences.select_rows(user[None])
    (scores,) = result.model.score_events(np.array([-1]), history, False)
    scores[history.items] = -np.inf
    top_lists = {row["user"]: row["items"] for row in result.top_items.to_pylist()}
    assert top_lists[320][:10] == dataset.id_map.items[np.argsort(-scores)[:10]].tolist()


def test_tuning_trial_equals_validation_result():
    result, _ = get_results("gmf")
    task = TuningTask([build_spec("gmf")], Validator.from_dataset(DATASET), "full.ndcg@10", None)
    expected = compute_metric_by_seed([result.ranks], "full", "ndcg@10").mean()
    assert run_trial(task, {}, [])["metric_value"] == pytest.approx(expected)


def test_split_tables_separate_history_from_training_rows():
    tables = dict(DatasetWithIds(DATASET).iterate_tables())
    history = tables["test_history"].to_pandas().astype({"user": int, "item": int})
    assert history.to_numpy().tolist() == list_session_prefixes().to_numpy().tolist()
    assert len(tables["before_test"]) == sum(event[0] < FIRST_TEST_SESSION for event in EVENTS)


def test_export_is_given_history_as_new_events():
    _, result = get_results("als")
    recommender = create_recommender(result.model, result.interactions)
    model = ExportModel(recommender, DatasetWithIds(DATASET), "test", "export")
    assert evaluate_external_model(model, "export", "test", DATASET).ranks == result.ranks


def test_export_trained_on_test_history_is_rejected():
    late_session = [(399, 0, 1, 1.8e9), (399, 1, 1, 1.8e9 + 1)]
    split = SPLIT | {"validation_from": 0.5, "test_from": "-1h"}
    dataset = create_dataset(EVENTS[:-5] + late_session, **split)
    interactions = dataset.read_history("test")
    model = build_spec("popularity").create_model(interactions.shape)
    model.fit(Fit(interactions))
    with pytest.raises(DataLeakageError, match="the period that is now held out"):
        ExportModel(create_recommender(model, interactions), DatasetWithIds(dataset), "test", "x")


def test_function_of_user_indices_is_not_called_for_cold_users():
    model = FunctionModel(lambda users, items: 1 / 0, DatasetWithIds(DATASET), by_id=False)
    ranks = evaluate_external_model(model, "", "test", DATASET).ranks
    assert ranks["full"] == get_results("popularity")[1].ranks["full"]
    assert "popularity" in model.warnings[0]
