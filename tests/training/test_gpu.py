"""Training on a GPU. The tests that mock CUDA also run without one."""

import gc
import io
import zipfile
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.numpy import save
from torch import nn

from ncf.core.errors import UserError
from ncf.data.histories import Shape
from ncf.models import load_model_spec
from ncf.protocol.model import Fit, Queries
from ncf.protocol.runner import run_protocol
from ncf.training import device
from ncf.training.neural import NeuralModel
from ncf.training.pairs.architecture import Architecture
from ncf.training.pairs.network import Network
from ncf.training.sequences.model import SequenceModel
from ncf.training.settings import SequenceSettings, TrainingSettings
from ncf.tuning.workers import start_local_workers
from tests.devices import DEVICES, needs_gpu
from tests.logs import create_clustered_events, create_dataset
from tests.sequence_logs import create_random_interactions
from tests.training.test_fixed_shapes import CASES, MODELS, create_gru

# Applied to a module's logits. All but the first synchronize, which prevents a graph capture.
LOGIT_TRANSFORMS = {
    "identity": lambda logits, items: logits,
    "mask": lambda logits, items: logits + logits[items > 80].mean(),
    "unique": lambda logits, items: logits / len(items.unique()),
    "item": lambda logits, items: logits / (1 + logits.abs().max().item()),
    "new tensor": lambda logits, items: logits + torch.tensor([0.5], device=items.device),
}


class DotProduct(nn.Module):
    def __init__(self, shape, transform_logits):
        super().__init__()
        self.users = nn.Embedding(shape.users, 8)
        self.items = nn.Embedding(shape.items, 8)
        self.transform_logits = transform_logits

    def forward(self, users, items):
        return self.transform_logits((self.users(users) * self.items(items)).sum(1), items)


def fit_dot_product(device_name, transform_logits=LOGIT_TRANSFORMS["identity"]):
    """Return the weights of a fitted `DotProduct`."""
    interactions = create_dataset(create_clustered_events()).train
    shape = interactions.shape
    settings = TrainingSettings(epochs=2, batch_size=256, device=device_name)
    model = NeuralModel(lambda: DotProduct(shape, transform_logits), settings, shape, 0)
    model.fit(Fit(interactions))
    return model.weights()


def reallocate_parameters(module, *_):
    """Give each parameter new memory, as a cuDNN layer's `flatten_parameters` does."""
    for parameter in module.parameters():
        parameter.data = parameter.data.clone()


class ReallocatingLinear(nn.Linear):
    """Reallocates its parameters in each call of `to`, as a cuDNN layer does."""

    def _apply(self, *arguments):
        reallocate_parameters(self)
        return super()._apply(*arguments)

    def forward(self, x, steps):
        return super().forward(x)


def create_small_model(kind, shape, device_name):
    values = {"epochs": 3, "batch_size": 200, "device": device_name}
    if kind == "pair":
        build = partial(Network, shape, Architecture(4, [8, 4]), 0)
        return NeuralModel(build, TrainingSettings(**values), shape, 0)
    settings = SequenceSettings(**values, factors=8)
    return SequenceModel(partial(ReallocatingLinear, 8, 8), settings, shape, 0)


def fit_and_serialize(spec, fit):
    model = spec.create_model(fit.rows.shape)
    model.fit(fit)
    return save({key: array.copy() for key, array in model.weights().items()})


def collect_garbage_during_capture(logits, items):
    if torch.cuda.is_current_stream_capturing():
        gc.collect()
    return logits


def raise_driver_error(index):
    raise RuntimeError("The NVIDIA driver on your system is too old.\nMore lines")


@pytest.fixture
def graph_replays(monkeypatch):
    """A list that gains an entry at each replay of a CUDA graph."""
    replays = []
    replay = torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    return replays


@needs_gpu
@pytest.mark.parametrize("transform_name", LOGIT_TRANSFORMS)
def test_cuda_custom_module_matches_cpu(transform_name, graph_replays):
    actual = fit_dot_product("cuda", LOGIT_TRANSFORMS[transform_name])
    expected = fit_dot_product("cpu", LOGIT_TRANSFORMS[transform_name])
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)
    assert bool(graph_replays) == (transform_name == "identity")


@needs_gpu
def test_cuda_garbage_collection_during_capture_frees_no_earlier_graph():
    gc.disable()
    try:
        first_weights = save(fit_dot_product("cuda", collect_garbage_during_capture))
        assert save(fit_dot_product("cuda", collect_garbage_during_capture)) == first_weights
    finally:
        gc.enable()


@needs_gpu
def test_cuda_out_of_memory_raises_user_error():
    with pytest.raises(UserError, match=r"cuda ran out of memory\. Lower"):
        fit_dot_product("cuda", lambda logits, items: logits + logits.new_ones(1 << 40).sum())


@needs_gpu
@pytest.mark.parametrize("name", ["gmf", "neumf", "decay_net", "sasrec"])
def test_cuda_fits_are_reproducible_and_load_on_cpu(name):
    spec = load_model_spec(name, {name: {"device": "cuda", "epochs": 3, "batch_size": 128}})
    dataset = create_dataset(create_clustered_events())
    _, first = run_protocol(spec, dataset)
    _, second = run_protocol(spec, dataset)
    assert save(first.model.weights()) == save(second.model.weights())
    assert first.ranks == second.ranks
    cpu_model = spec.create_model(dataset.id_map.shape)
    cpu_model.load(first.model.weights())
    sequences = cpu_model.get_query_sequences(first.interactions)
    queries = Queries.from_sequences(np.arange(9, dtype=np.int32), sequences)
    assert cpu_model.score(queries) == pytest.approx(first.model.score(queries), abs=1e-3)


@needs_gpu
@CASES
def test_cuda_sequence_fit_replays_graph_and_matches_cpu(
    name, log, changes, graph_replays, monkeypatch
):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    interactions = create_random_interactions(**log)
    create, settings_type = MODELS[name]
    values = {"factors": 12, "batch_size": 200, "epochs": 2, "dropout": 0} | changes
    queries = Queries.from_sequences(np.arange(50), interactions.sequences)
    scores = {}
    for device_name in ("cuda", "cpu"):
        model = create(settings_type(**values, device=device_name), interactions.shape, 0)
        model.fit(Fit(interactions))
        scores[device_name] = model.score(queries)
    assert scores["cuda"] == pytest.approx(scores["cpu"], abs=0.02)
    assert len(graph_replays) > 20


@needs_gpu
@pytest.mark.parametrize("name", ["neumf", "decay_net", "sasrec"])
def test_cuda_fit_resumes_to_same_bytes(name, tmp_path):
    interactions = create_random_interactions(has_baskets=True, repeats=True)
    spec = load_model_spec(name, {name: {"device": "cuda", "epochs": 3, "batch_size": 200}})
    checkpoint_path = tmp_path / "fit"
    fit_and_serialize(spec, Fit(interactions, checkpoint=checkpoint_path, epochs=1))
    resumed_weights = fit_and_serialize(spec, Fit(interactions, checkpoint=checkpoint_path))
    assert resumed_weights == fit_and_serialize(spec, Fit(interactions))


@pytest.mark.parametrize("device_name", DEVICES)
@pytest.mark.parametrize("kind", ["pair", "sequence"])
def test_module_that_reallocates_its_parameters_trains_alike(kind, device_name):
    interactions = create_random_interactions(event_count=1000)
    reference = create_small_model(kind, interactions.shape, device_name)
    reference.fit(Fit(interactions))
    model = create_small_model(kind, interactions.shape, device_name)
    model.module.register_forward_pre_hook(reallocate_parameters)
    model.fit(Fit(interactions))
    torch.testing.assert_close(model.weights(), reference.weights())


@pytest.mark.parametrize("device_name", DEVICES)
@pytest.mark.parametrize("kind", ["pair", "sequence"])
def test_ranker_on_current_device_moves_no_parameter(kind, device_name):
    model = create_small_model(kind, Shape(5, 5), device_name)
    model.module.extra = ReallocatingLinear(2, 2)
    model.create_ranker(device_name)
    weight = model.module.extra.weight.detach()
    model.create_ranker(device_name)
    assert model.module.extra.weight.data_ptr() == weight.data_ptr()


@needs_gpu
def test_cuda_recurrent_encoder_trains_alike_with_ranking_between_epochs():
    interactions = create_random_interactions()
    settings = SequenceSettings(epochs=3, batch_size=200, history=10, device="cuda")
    reference = create_gru(settings, interactions.shape, 0)
    reference.fit(Fit(interactions))
    model = create_gru(settings, interactions.shape, 0)
    model.fit(Fit(interactions, on_epoch=lambda _: model.create_ranker("cuda")))
    assert save(model.weights()) == save(reference.weights())


@needs_gpu
def test_cuda_fit_restores_deterministic_mode():
    fit_dot_product("cuda")
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize("caller_mode", [0, 1, 2])
def test_use_device_restores_caller_settings_after_error(caller_mode, monkeypatch):
    selected_indices = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "set_device", selected_indices.append)
    torch.set_deterministic_debug_mode(caller_mode)
    try:
        with suppress(KeyboardInterrupt), device.use_device("cuda:1"):
            assert torch.get_deterministic_debug_mode() == 2
            raise KeyboardInterrupt
        assert torch.get_deterministic_debug_mode() == caller_mode
    finally:
        torch.set_deterministic_debug_mode(0)
    assert torch.utils.deterministic.fill_uninitialized_memory
    assert selected_indices == [1, 0]


def test_old_cuda_driver_raises_user_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "set_device", raise_driver_error)
    with pytest.raises(UserError, match=r"too old\. Update the NVIDIA driver"):
        fit_dot_product("cuda")


def test_each_search_worker_gets_separate_cuda_device(monkeypatch):
    worker_script = (
        "import os, pickle, sys; out = sys.stdout.buffer; pickle.dump([], out); out.flush(); "
        "pickle.load(sys.stdin.buffer); pickle.dump(os.environ['CUDA_VISIBLE_DEVICES'], out)"
    )
    monkeypatch.setattr("ncf.tuning.processes.WORKER_SCRIPT", worker_script)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    code_archive = io.BytesIO()
    zipfile.ZipFile(code_archive, "w").close()
    gpus = device.list_visible_gpus()
    with start_local_workers(code_archive.getvalue(), b"", 2, gpus) as run_trials:
        results = run_trials({0: ({}, [], False), 1: ({}, [], False)})
        assert {gpu for _, gpu in results} == {"3", "5"}
