"""A training step meets the requirements of a CUDA graph. These tests need no GPU."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ncf.models import decay_net, sasrec
from ncf.training.cuda_graph import StepRunner
from ncf.training.pairs.architecture import Architecture
from ncf.training.pairs.network import Network
from ncf.training.pairs.sampler import PairSampler
from ncf.training.pairs.torch_trainer import TorchPairTrainer
from ncf.training.sequences.batch import SequenceSampler
from ncf.training.sequences.feature_matrix import FeatureEncoder
from ncf.training.sequences.model import SequenceModel
from ncf.training.sequences.negatives import NegativeSampler
from ncf.training.sequences.torch_trainer import CpuSequenceTrainer, GpuSequenceTrainer
from ncf.training.settings import TrainingSettings
from tests.sequence_logs import create_random_interactions

BATCH_COUNT = 6


class Gru(nn.Module):
    def __init__(self, factors):
        super().__init__()
        self.cell = nn.GRU(factors, factors, batch_first=True)

    def forward(self, x, steps):
        return steps.packed(self.cell(steps.padded(x))[0])


def create_gru(settings, shape, seed):
    return SequenceModel(lambda: Gru(settings.factors), settings, shape, seed)


MODELS = {
    "decay_net": (decay_net.create_torch_model, decay_net.Settings),
    "sasrec": (sasrec.create, sasrec.Settings),
    "gru": (create_gru, sasrec.Settings),
}
CASES = pytest.mark.parametrize(
    ("name", "log", "changes"),
    [
        ("decay_net", {}, {}),
        ("decay_net", {"has_baskets": True, "repeats": True}, {"tied": False}),
        ("decay_net", {"repeats": True}, {"negatives": "all"}),
        ("sasrec", {"has_baskets": True}, {"negatives": 1, "loss": "bpr"}),
        ("sasrec", {}, {"negatives": 2, "loss": "log"}),
        ("gru", {"has_baskets": True}, {}),
        ("decay_net", {"has_features": True, "has_types": True}, {"tied": False}),
        ("gru", {"has_features": True, "has_types": True, "has_baskets": True}, {"negatives": 2}),
    ],
)


class OperationLog(TorchDispatchMode):
    """Records each operation with its arguments, of which tensors are reduced to their shapes."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        leaves = tree_leaves((args, kwargs))
        arguments = [leaf.shape if torch.is_tensor(leaf) else leaf for leaf in leaves]
        self.operations.append((operation, arguments))
        return operation(*args, **(kwargs or {}))


@pytest.fixture
def step_logs(monkeypatch):
    logs = []

    def run_logged(runner, step, *inputs):
        with OperationLog() as operation_log:
            step(*(tensor.clone() for tensor in inputs))
        logs.append(operation_log.operations)

    monkeypatch.setattr(StepRunner, "run", run_logged)
    return logs


def create_trainer(trainer_type, name, log, changes, device):
    """Return the model, its trainer, and the arguments that train one epoch."""
    interactions = create_random_interactions(event_count=200 * BATCH_COUNT, **log)
    create_model, settings_type = MODELS[name]
    values = {"factors": 12, "batch_size": 200, "history": 10, "negatives": 16} | changes
    settings = settings_type(**values).model_copy(update={"device": device, "weight_decay": 1})
    model = create_model(settings, interactions.shape, 0)
    model.load(model._create_initial_weights(interactions, settings))
    encoder = FeatureEncoder.from_weights(model.weights())
    matrix = encoder and encoder.encode(interactions.item_attributes)
    negative_sampler = NegativeSampler(interactions.all_events.item_counts(), settings)
    module = model.module.to(device)
    trainer = trainer_type(module, interactions, negative_sampler, settings, 0, matrix)
    chunk = next(SequenceSampler(interactions, 0, model.event_columns).iter_epoch(0, 10**6))
    return model, trainer, (chunk, 0, np.full(BATCH_COUNT, 0.01))


@pytest.mark.slow
@CASES
def test_sequence_step_has_fixed_shapes_and_never_synchronizes(name, log, changes, step_logs):
    # A meta tensor has no values, so an operation that reads one, or is shaped by one, raises.
    _, trainer, arguments = create_trainer(GpuSequenceTrainer, name, log, changes, "meta")
    assert trainer.enqueue_steps(*arguments).is_meta
    assert len(step_logs) == BATCH_COUNT
    assert all(operations == step_logs[0] for operations in step_logs)


@pytest.mark.slow
@CASES
def test_padding_changes_no_update(name, log, changes):
    results = []
    for trainer_type in (CpuSequenceTrainer, GpuSequenceTrainer):
        values = changes | {"dropout": 0}
        model, trainer, arguments = create_trainer(trainer_type, name, log, values, "cpu")
        loss = trainer.train(*arguments)
        # Attention ignores the bias of its keys, so Adam amplifies that gradient's rounding error.
        state = model.module.state_dict()
        arrays = [tensor.numpy().ravel() for key, tensor in state.items() if "attend" not in key]
        results.append((loss, np.concatenate(arrays)))
    (expected_loss, expected_weights), (loss, weights) = results
    assert loss == pytest.approx(expected_loss, 1e-5)
    assert weights == pytest.approx(expected_weights, abs=1e-3)  # a tenth of one update
    assert np.abs(weights - expected_weights).mean() < 1e-5


@pytest.mark.parametrize("item_count", [50, 50_000], ids=["masked pass", "gathered rows"])
def test_pair_step_has_fixed_shapes_and_never_synchronizes(item_count, step_logs, monkeypatch):
    interactions = create_random_interactions(event_count=150, item_count=item_count)
    settings = TrainingSettings(batch_size=100, l2=0.1).model_copy(update={"device": "meta"})
    module = Network(interactions.shape, Architecture(8, [8, 4], dropout=0.1), 0).to("meta")
    examples = next(PairSampler(interactions, 4, 0).iter_epoch(0, 100 * BATCH_COUNT))
    with pytest.raises(RuntimeError, match=r"item\(\) cannot be called on meta"):  # the final loss
        TorchPairTrainer(module, settings, 0).train(examples, 0, np.full(BATCH_COUNT, 0.01))
    assert len(step_logs) == BATCH_COUNT
    assert all(operations == step_logs[0] for operations in step_logs)
