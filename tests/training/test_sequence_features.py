"""Item features in the sequential models."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load, save

from ncf.data.histories import Interactions, Shape
from ncf.data.schema import TIME
from ncf.data.sequences import Sequences
from ncf.models import decay_net, sasrec
from ncf.protocol.model import CatalogFilter, Fit, Queries
from ncf.training import checkpoint
from ncf.training.sequences import feature_matrix
from ncf.training.sequences.feature_matrix import FeatureEncoder, FeatureMatrix
from ncf.training.sequences.numba.composition import (
    ComposedTable,
    compose_rows,
    write_feature_gradients,
)
from tests.logs import build_attributes
from tests.sequence_logs import add_attributes, create_attribute_columns, create_random_interactions

ITEM_COUNT = 60
MODULES = pytest.mark.parametrize("module", [decay_net, sasrec], ids=["decay_net", "sasrec"])


def create_model(module, shape, **changes):
    values = {"factors": 12, "epochs": 2, "batch_size": 300, "negatives": 16} | changes
    return module.create(module.Settings(**values), shape, 0)


def fit_model(module, interactions, **changes):
    model = create_model(module, interactions.shape, **changes)
    model.fit(Fit(interactions))
    return model


def create_log(columns=None, **log):
    """Return events on the first ITEM_COUNT items of the catalog that `columns` describes."""
    interactions = create_random_interactions(600, ITEM_COUNT, **log)
    return add_attributes(interactions, columns or create_attribute_columns(ITEM_COUNT))


def build_queries(*histories):
    offsets = np.cumsum([0, *map(len, histories)])
    items = np.concatenate(histories).astype(np.int32)
    return Queries(
        np.zeros(len(histories), int), Sequences(offsets, items, np.ones(len(items), bool))
    )


def serialize_weights(model):
    return save({key: array.copy() for key, array in model.weights().items()})


@given(seed=st.integers(0, 999), width=st.integers(1, 70), dimension_count=st.integers(0, 5))
def test_composition_and_its_gradient_match_dense_products(seed, width, dimension_count):
    rng = np.random.default_rng(seed)
    has_feature = rng.random((9, 6)) < 0.3
    scales = rng.random(9, np.float32)
    vectors = rng.standard_normal((9, dimension_count), np.float32)
    indptr = np.cumsum([0, *has_feature.sum(1)])
    rows = (has_feature.nonzero()[1] + dimension_count).astype(np.int32)
    matrix = FeatureMatrix(indptr, rows, scales, vectors)
    dense = np.hstack([vectors, has_feature * scales[:, None]])
    row_count = dense.shape[1]
    ids = rng.standard_normal((9, width), np.float32)
    table = ComposedTable(
        np.zeros_like(ids), ids, rng.standard_normal((row_count, width), np.float32)
    )
    compose_rows(table, matrix, np.arange(9))
    assert np.allclose(table.composed, ids + dense @ table.features, atol=1e-5)

    items = rng.integers(9, size=7, dtype=np.int32)
    gradients = rng.standard_normal((7, width), np.float32)
    entry_rows = np.empty(row_count, np.int32)
    entries = np.empty_like(table.features)
    scratch = np.full(row_count, -1, np.int32)
    count = write_feature_gradients(entry_rows, entries, items, gradients, matrix, scratch)
    actual = np.zeros_like(entries)
    actual[entry_rows[:count]] = entries[:count]
    assert np.allclose(actual, dense[items].T @ gradients, atol=1e-5)
    assert (scratch == -1).all()


def test_long_text_keeps_category_and_rarest_words(monkeypatch):
    monkeypatch.setattr(feature_matrix, "MAX_FEATURES_PER_ITEM", 3)
    titles = ["the of red wool", "red wool", "the of", "the of red wool", "the of", "the of"]
    attributes = build_attributes({"feature:kind": ["hat"] * 6, "text:title": titles})
    matrix = FeatureEncoder.fit(attributes, np.ones(6, bool)).encode(attributes)
    rows = [row.tolist() for row in np.split(matrix.rows, matrix.indptr[1:-1])]
    assert rows[0] == rows[1] == rows[3] != rows[2]
    assert matrix.scales == pytest.approx([3**-0.5] * 6)


@pytest.mark.slow
@MODULES
def test_cold_items_rank_by_their_category(module):
    # User u has items of category u % 4. The last eight items have no events.
    rng = np.random.default_rng(0)
    users = np.arange(200, dtype=np.int32).repeat(5)
    draws = np.concatenate([rng.choice(15, 5, replace=False) for _ in range(200)])
    items = (4 * draws + users % 4).astype(np.int32)
    interactions = Interactions(users, items, Shape(200, 60), {TIME: np.arange(1000.0)}, True)
    columns = {"feature:category": [f"c{item % 4}" for item in range(68)]}
    model = fit_model(module, add_attributes(interactions, columns), epochs=8)
    scores = model.score(build_queries([0, 4], [1, 5], [2, 6], [67]))
    assert (scores[:, 60:].argmax(1) % 4).tolist() == [0, 1, 2, 3]
    weights = model.weights()
    assert not weights["ids.inputs"][60:].any()
    assert weights["bias"][60:] == pytest.approx(np.log(0.5 / 1000))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "changes"), [(decay_net, {"tied": False}), (sasrec, {"loss": "log"})]
)
def test_dead_stock_changes_nothing_that_is_learned(module, changes):
    columns = create_attribute_columns(ITEM_COUNT)
    interactions = create_log(columns, repeats=True)
    dead_columns = create_attribute_columns(ITEM_COUNT, seed=1) | {"feature:brand": ["x"] * 60}
    padded_columns = {
        name: [value for pair in zip(dead_columns[name], values, strict=True) for value in pair]
        for name, values in columns.items()
    }
    padded = add_attributes(replace(interactions, item=2 * interactions.item + 1), padded_columns)
    expected = fit_model(module, interactions, **changes).weights()
    for key, array in fit_model(module, padded, **changes).weights().items():
        is_per_item = len(array) == 2 * ITEM_COUNT
        np.testing.assert_array_equal(array[1::2] if is_per_item else array, expected[key], key)


@pytest.mark.slow
@MODULES
def test_loaded_model_takes_new_and_changed_items(module):
    columns = create_attribute_columns(ITEM_COUNT + 3)
    fitted_columns = {name: values[:ITEM_COUNT] for name, values in columns.items()}
    interactions = create_log(fitted_columns, repeats=True)
    fitted = fit_model(module, interactions, tied=False)
    model = create_model(module, interactions.shape, tied=False)
    model.load(load(serialize_weights(fitted)))
    assert model.reads_item_attributes
    queries = build_queries([1, 2, 1], [3])
    old_scores = fitted.score(queries)
    assert np.array_equal(model.score(queries), old_scores)

    # The new items score as they do in a fit that lists them without events.
    model.set_item_attributes(build_attributes(columns))
    reference = fit_model(module, create_log(columns, repeats=True), tied=False)
    assert serialize_weights(model) == serialize_weights(reference)
    assert np.array_equal(model.score(queries)[:, :ITEM_COUNT], old_scores)
    assert np.array_equal(model.item_vectors(), reference.item_vectors())
    new_queries = build_queries([61, 2, 62], [60, 1])
    expected = reference.score(new_queries)
    assert model.score(new_queries) == pytest.approx(expected, abs=1e-5)
    rows, items = np.indices(expected.shape, np.int32).reshape(2, -1)
    assert model.score_items(new_queries, rows, items) == pytest.approx(expected.ravel(), abs=1e-5)
    top_items, _ = model.create_ranker("cpu").rank_catalog(new_queries, CatalogFilter(63), 63)
    assert top_items.scores == pytest.approx(np.sort(expected)[:, ::-1], abs=1e-4)

    fitted_columns["feature:brand"][9] = "brand 2"
    model.set_item_attributes(build_attributes(fitted_columns))
    assert np.flatnonzero((model.score(queries) != old_scores).any(0)).tolist() == [9]
    with pytest.raises(ValueError, match="has 59 rows"):
        model.set_item_attributes(build_attributes(create_attribute_columns(59)))


@pytest.mark.slow
@MODULES
def test_fit_without_any_known_feature(module):
    model = fit_model(module, create_log({"text:title": [f"w{item}" for item in range(61)]}))
    assert model.item_vectors()[:ITEM_COUNT].all()
    assert not model.item_vectors()[ITEM_COUNT].any()


@pytest.mark.slow
@MODULES
def test_thread_count_changes_no_byte(module, monkeypatch):
    interactions = create_random_interactions(4200, 300, has_features=True, has_types=True)
    results = set()
    for thread_count in ("1", "3"):
        monkeypatch.setenv("OMP_NUM_THREADS", thread_count)
        results.add(serialize_weights(fit_model(module, interactions, batch_size=4200)))
    assert len(results) == 1


@pytest.mark.slow
@MODULES
def test_resumed_fit_restores_the_validated_best_epoch(module, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(checkpoint, "TRAIN_TO_SAVE_TIME_RATIO", -1)
    interactions = create_random_interactions(600, ITEM_COUNT, has_features=True, has_types=True)
    metric_values = iter([0.1, 0.3, 0.2])
    validated = []

    def validate(model, metric_name):
        validated.append(serialize_weights(model))
        return next(metric_values)

    fit = Fit(interactions, validate=validate, checkpoint=tmp_path / "fit.safetensors")
    create_model(module, interactions.shape, epochs=3).fit(replace(fit, epochs=1))
    resumed = create_model(module, interactions.shape, epochs=3)
    resumed.fit(fit)
    assert "after epoch 1" in capsys.readouterr().out
    reference = create_model(module, interactions.shape, epochs=3)
    reference.fit(Fit(interactions, epochs=2))
    reference.set_item_attributes(interactions.item_attributes)  # recomposes every row
    assert serialize_weights(resumed) == validated[1] == serialize_weights(reference)
