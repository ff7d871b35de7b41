"""The torch definition of a sequential model against a reference, and Numba against torch."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from ncf.data.histories import Interactions, Shape
from ncf.data.sequences import Sequences
from ncf.models import decay_net
from ncf.protocol.model import Fit, Queries
from ncf.training.adam import SEQUENCE_BETAS, compute_adam_coefficients
from ncf.training.lazy_adam import LazyAdam, SparseGradient
from ncf.training.sequences.batch import build_batch
from ncf.training.sequences.inputs import build_inputs
from ncf.training.sequences.negatives import NegativeSampler
from ncf.training.sequences.numba import adamw, layers
from ncf.training.sequences.numba.dropout import create_dropout_scales
from ncf.training.sequences.repeat_layout import HIDDEN_UNITS
from ncf.training.sequences.scan import compute_decayed_sums
from ncf.training.sequences.steps import Steps, measure_segments
from ncf.training.sequences.weights import create_initial_weights
from tests.sequence_logs import create_random_interactions

ITEM_COUNT = 30


def create_steps(positions):
    return Steps(torch.tensor(positions), True, measure_segments(np.array(positions)))


def compute_reference_features(item, history):
    gaps = [len(history) - 1 - index for index, step in enumerate(history) if item in step]
    features = []
    for half_life, divisor in [(1, 1), (4, 2), (16, 5)]:
        features.append(sum(2 ** (-gap / half_life) for gap in gaps) / divisor)
    events = [event for step in history for event in step]
    features += [
        math.log(len(gaps)),
        len(gaps) / len(history),
        math.log(len(history)),
        math.log(1 + min(gaps)),
        1 - len(set(events)) / len(events),
    ]
    return torch.tensor(features).double()


def compute_reference_score(module, state, item, history):
    base_score = state @ module.outputs[item] + module.bias[item]
    if not (module.repeat and any(item in step for step in history)):
        return base_score
    *hidden_weight, hidden_bias, output_weight, scalars = module.repeat.dense.split(HIDDEN_UNITS)
    features = compute_reference_features(item, history)
    hidden = (features @ torch.stack(hidden_weight) + hidden_bias).relu()
    return scalars[0] * base_score + scalars[1] + module.repeat.bias[item] + hidden @ output_weight


def compute_reference_loss(module, loss_name, users, skipped_steps, negatives):
    """Return the loss, computed item by item. The first `skipped_steps` steps are only context."""
    loss = 0
    step_index = 0
    for user, steps in enumerate(users):
        start = skipped_steps if user == 0 else 0
        x = torch.stack([module.inputs[step].sum(0) for step in steps[start:]])
        states = module.encoder(x, create_steps(range(len(x))))
        for offset, state in enumerate(states[:-1]):
            history = steps[: start + offset + 1]
            targets = steps[start + offset + 1]
            seen = {item for step in history for item in step}
            row = 0 if len(negatives.items) == 1 else step_index + offset
            drawn = zip(negatives.items[row].tolist(), negatives.weights[row].tolist(), strict=True)
            candidates = [(item, weight) for item, weight in drawn if item not in seen]
            if module.repeat:
                candidates += [(item, 1) for item in seen]
            scored = [
                (compute_reference_score(module, state, item, history), weight)
                for item, weight in candidates
                if item not in targets
            ]
            for item in targets:
                positive = compute_reference_score(module, state, item, history)
                if loss_name == "softmax":
                    others = sum(weight * score.exp() for score, weight in scored)
                    term = (positive.exp() + others).log() - positive
                elif loss_name == "log":
                    term = -positive.sigmoid().log()
                    term = term - sum((1 - score.sigmoid()).log() for score, _ in scored)
                else:
                    terms = [-(positive - score).sigmoid().log() for score, _ in scored]
                    term = sum(terms) / negatives.items.shape[1]
                loss = loss + term / len(targets) ** 0.5
        step_index += len(states)
    return loss


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss_name", "negatives", "has_repeats"),
    [
        ("softmax", 16, False),
        ("softmax", 16, True),
        ("softmax", "all", True),
        ("softmax", 3, False),
        ("log", 1, False),
        ("log", 9, False),
        ("bpr", 1, False),
        ("bpr", 2, False),
    ],
)
@pytest.mark.parametrize("seed", range(2))
def test_module_matches_step_by_step_reference(loss_name, negatives, has_repeats, seed):
    rng = np.random.default_rng(seed)
    users = [
        [rng.choice(ITEM_COUNT, rng.integers(1, 5), False).tolist() for _ in range(length)]
        for length in (9, 1, 6)
    ]
    baskets = [basket for steps in users for basket in steps]
    event_items = np.concatenate(baskets).astype(np.int32)
    is_step_start = np.concatenate([np.arange(len(basket)) == 0 for basket in baskets])
    indptr = np.cumsum([0, *(sum(map(len, steps)) for steps in users)])
    events = Sequences(indptr, event_items, is_step_start)
    batch = build_batch(events, sum(map(len, baskets[:2])), len(event_items), history=1000)

    settings = decay_net.Settings(
        factors=10, hidden=7, dropout=0, tied=False, loss=loss_name, negatives=negatives
    )
    shape = Shape(1, ITEM_COUNT)
    items = np.arange(ITEM_COUNT, dtype=np.int32)
    interactions = Interactions(np.zeros_like(items), items, shape, repeats=has_repeats)
    model = decay_net.create_torch_model(settings, shape, seed)
    model.load(model.weights() | create_initial_weights(interactions, settings, seed))
    module = model.module.double()
    for parameter in module.parameters():
        parameter.data += torch.tensor(0.1 * rng.standard_normal(parameter.shape))
    samples = NegativeSampler(np.ones(ITEM_COUNT), settings).sample(batch, 5)
    inputs = build_inputs(batch, samples, 1, has_repeats).map_arrays(torch.from_numpy)
    inputs = inputs.map_arrays(lambda x: x.double() if x.is_floating_point() else x)
    steps = create_steps(batch.positions)
    steps.event_steps = inputs.event_steps
    actual = module(inputs, steps, lambda key, indices: module.get_parameter(key)[indices])
    expected = compute_reference_loss(module, loss_name, users, 2, samples)
    assert actual.item() == pytest.approx(expected.item(), 1e-6)
    torch.testing.assert_close(
        torch.autograd.grad(actual, list(module.parameters())),
        torch.autograd.grad(expected, list(module.parameters())),
        atol=1e-5,
        rtol=1e-5,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("log", "changes"),
    [
        ({}, {"dropout": 0.3}),
        ({"has_baskets": True, "repeats": True}, {"dropout": 0.3}),
        ({"is_ordered": False, "repeats": True}, {"tied": False, "history": 4}),
        ({"has_baskets": True}, {"factors": 13, "hidden": 5, "negatives": 11}),
        ({"repeats": True}, {"factors": 100, "negatives": "all"}),
        ({"has_features": True}, {"dropout": 0.3}),
        ({"has_features": True, "repeats": True}, {"tied": False}),
        ({"has_types": True}, {"dropout": 0.3, "hidden": 5}),
        (
            {"has_types": True, "has_features": True, "has_baskets": True, "repeats": True},
            {"factors": 13},
        ),
    ],
)
def test_numba_fit_matches_torch_fit(log, changes):
    # Every item is in every batch, so that both optimizers update the same rows.
    interactions = create_random_interactions(event_count=6000, item_count=40, **log)
    values = {"factors": 16, "epochs": 2, "dropout": 0, "weight_decay": 1} | changes
    numba_model = decay_net.create(decay_net.Settings(**values), interactions.shape, 3)
    torch_model = decay_net.create_torch_model(decay_net.Settings(**values), interactions.shape, 3)
    numba_losses = [epoch.loss for epoch in numba_model.fit(Fit(interactions)).curve]
    torch_losses = [epoch.loss for epoch in torch_model.fit(Fit(interactions)).curve]
    assert numba_losses == pytest.approx(torch_losses, 1e-4)
    torch.testing.assert_close(
        numba_model.weights(), torch_model.weights(), atol=2e-3, rtol=0, equal_nan=True
    )

    numba_model.load(torch_model.weights())
    sequences = torch_model.get_query_sequences(interactions)
    queries = Queries.from_sequences(np.arange(interactions.shape.users), sequences)
    expected = torch_model.score(queries)
    assert numba_model.score(queries) == pytest.approx(expected, abs=1e-4)
    rows, items = np.indices(expected.shape, np.int32).reshape(2, -1)
    for model in (numba_model, torch_model):
        assert model.score_items(queries, rows, items) == pytest.approx(expected.ravel(), abs=1e-4)


@pytest.mark.slow
@given(row_count=st.integers(1, 150), width=st.integers(1, 150))
def test_linear_kernels_match_autograd_at_any_size(row_count, width):
    rng = np.random.default_rng(row_count)
    unit_count = row_count + 3
    shapes = [(row_count, width), (unit_count, width), unit_count, (row_count, unit_count)]
    x, weight, bias, grad_out = (rng.standard_normal(shape, np.float32) for shape in shapes)
    out, grad_x, grad_weight, grad_bias = map(np.empty_like, (grad_out, x, weight, bias))
    scratch = layers.allocate_matmul_scratch(unit_count, max(width, unit_count))
    layers.linear(out, x, weight, bias, scratch)
    layers.linear_backward(grad_x, grad_weight, grad_bias, grad_out, x, weight, scratch)

    leaves = [torch.tensor(array).double().requires_grad_() for array in (x, weight, bias)]
    expected = functional.linear(*leaves)
    gradients = torch.autograd.grad(expected, leaves, torch.tensor(grad_out).double())
    actual = [out, grad_x, grad_weight, grad_bias]
    for array, tensor in zip(actual, [expected, *gradients], strict=True):
        assert np.allclose(array, tensor.detach(), atol=1e-3)


def test_decayed_sums_match_hand_calculation():
    x = np.array([1, 2, 4, 8], np.float32).repeat(8).reshape(4, 8)
    decay_factors = np.full((1, 8), 0.5, np.float32)
    positions = [0, 1, 2, 0]
    sums = np.empty((4, 1, 8), np.float32)
    layers.compute_decayed_sums(sums, x, decay_factors, np.array(positions))
    assert sums[:, 0, 0].tolist() == [1, 2.5, 5.25, 8]
    scanned = compute_decayed_sums(*map(torch.tensor, (x, decay_factors)), create_steps(positions))
    assert scanned[:, 0, 0].tolist() == [1, 2.5, 5.25, 8]


@given(st.lists(st.integers(1, 9), min_size=1, max_size=4))
def test_scan_gradient_matches_finite_differences(segment_lengths):
    steps = create_steps([position for length in segment_lengths for position in range(length)])
    generator = torch.Generator().manual_seed(0)
    x = torch.rand(sum(segment_lengths), 1, generator=generator).double().requires_grad_()
    decay_factors = torch.rand(2, 1, generator=generator).double().requires_grad_()
    assert torch.autograd.gradcheck(compute_decayed_sums, (x, decay_factors, steps))


def test_dropout_keeps_expected_fraction_and_follows_key():
    scales = create_dropout_scales(20_000, 0.25, 1)
    assert np.unique(scales) == pytest.approx([0, 4 / 3])
    assert scales.mean() == pytest.approx(1, abs=0.02)
    assert (scales == create_dropout_scales(20_000, 0.25, 1)).all()
    is_different = scales != create_dropout_scales(20_000, 0.25, 2)
    assert is_different.mean() == pytest.approx(0.375, abs=0.02)


@pytest.mark.parametrize("has_fixed_shapes", [False, True])
@pytest.mark.parametrize("row_count", [4, 400], ids=["masked pass", "gathered rows"])
def test_lazy_adamw_matches_torch_on_used_rows_and_keeps_others(row_count, has_fixed_shapes):
    rng = np.random.default_rng(0)
    initial = rng.standard_normal((row_count, 5), np.float32)
    rows = np.array([0, 2, 0, 1, 2, 2], np.int32)
    reference = torch.tensor(initial[:3], requires_grad=True)
    reference_optimizer = torch.optim.AdamW([reference], 0.01, (0.9, 0.98), 1e-8, 0.3)
    table = adamw.create_optimized_table(initial.copy(), np.array([3, 3]), rows.reshape(2, 3), 0.3)
    tensor = torch.tensor(initial)
    dense = torch.tensor(initial[:3])
    optimizer = LazyAdam({"dense": dense}, {"table": tensor}, SEQUENCE_BETAS, 0.3)
    optimizer.has_fixed_shapes = has_fixed_shapes
    for step in range(5):
        gradients = torch.tensor(rng.standard_normal((6, 5), np.float32))
        reference.grad = torch.zeros(3, 5).index_add(0, torch.tensor(rows), gradients)
        reference_optimizer.step()
        coefficients = compute_adam_coefficients(SEQUENCE_BETAS, step, 0.01)
        table.entry_gradients[:] = gradients.view(2, 3, 5)
        for shard in range(2):
            adamw.update_shard((table,), 2, coefficients, 2, shard)
        sparse_gradient = SparseGradient(torch.tensor(rows), gradients)
        optimizer.update_tables({"table": [sparse_gradient]}, torch.tensor(coefficients))
        optimizer.update_dense([reference.grad], torch.tensor(coefficients))
    expected = np.vstack([reference.detach(), initial[3:]])
    assert table.weights == pytest.approx(expected, abs=1e-6)
    assert tensor.numpy() == pytest.approx(expected, abs=1e-6)
    assert dense.numpy() == pytest.approx(expected[:3], abs=1e-6)
