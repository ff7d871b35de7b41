"""The capabilities that built-in models declare."""

import subprocess
import sys
from pathlib import Path

import pytest

from ncf.core.settings import read_yaml
from ncf.models import (
    format_suggested_models,
    get_capabilities,
    import_model_module,
    list_builtin_models,
)
from ncf.models._members import has_members
from ncf.protocol.capabilities import Capabilities
from tests.models.test_contract import ALL_QUERIES, get_split_results


@pytest.mark.slow
@pytest.mark.parametrize("name", list_builtin_models())
def test_declaration_matches_module_and_fitted_model(name):
    capabilities = get_capabilities(name)
    module = import_model_module(name)
    assert capabilities == getattr(module, "CAPABILITIES", Capabilities())

    expected_blocks = {module.Settings.extends, *getattr(module, "PARENTS", ())} - {None}
    if has_members(name):
        deps = map(Path, read_yaml(Path("dvc.yaml"))["stages"][name]["do"]["deps"])
        expected_blocks = {path.name for path in deps if path.parent == Path("data/models")}
    assert set(capabilities.extra_params_blocks) == expected_blocks

    model = get_split_results(name)[1].model
    assert capabilities.supports_new_events == (model.reads_events or model.solves_for_users)
    has_vectors = model.item_vectors() is not None
    has_similarities = model.similarities(ALL_QUERIES.users[:1]) is not None
    assert capabilities.supports_similar_items == (has_vectors or has_similarities)


@pytest.mark.parametrize("name", ["removed_model", "__init__", "../api"])
def test_unknown_model_gets_defaults(name):
    assert get_capabilities(name) == Capabilities()


@pytest.mark.parametrize("feature", ["new_events", "similar_items"])
def test_suggested_models_follow_declared_ranks(feature):
    assert format_suggested_models(feature) == "decay_net, or else gmf, als, ease or item_knn"


def test_reading_capabilities_imports_no_model():
    script = """
import sys
from ncf.models import get_capabilities, list_builtin_models
for name in list_builtin_models():
    get_capabilities(name)
assert not {"torch", "numba", "scipy", *list_builtin_models().values()} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
