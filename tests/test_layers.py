"""Checks of the import graph beyond import-linter's contracts in pyproject.toml."""

import re
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions

import grimp
import pytest
from packaging.utils import canonicalize_name

from tests.project import ROOT

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


@pytest.fixture(scope="module")
def import_graph():
    return grimp.build_graph("ncf", include_external_packages=True, cache_dir=None)


def test_modules_have_no_import_cycle(import_graph):
    imports = {
        module: import_graph.find_modules_directly_imported_by(module)
        for module in import_graph.modules
    }
    order = list(TopologicalSorter(imports).static_order())  # raises CycleError
    assert order.index("ncf.core.errors") < order.index("ncf.api")


def test_architecture_page_lists_packages_in_layer_order():
    layers = PYPROJECT["tool"]["importlinter"]["contracts"][0]["layers"]
    expected = [name for name in reversed(layers) if (ROOT / "ncf" / name).is_dir()]
    page = (ROOT / "docs/architecture.md").read_text()
    assert re.findall(r"(?m)^\| `(\w+)/` ", page) == expected


def test_declared_dependencies_match_imports(import_graph):
    extras = PYPROJECT["project"]["optional-dependencies"]
    requirements = [*PYPROJECT["project"]["dependencies"], *extras["tune"], *extras["cluster"]]
    declared = {canonicalize_name(re.match(r"[\w.-]+", line)[0]) for line in requirements}
    packages = {module.partition(".")[0] for module in import_graph.modules}
    distributions = packages_distributions()
    imported = {
        canonicalize_name(distribution)
        for package in packages - sys.stdlib_module_names - {"ncf"}
        for distribution in distributions[package]
    }
    used_indirectly = {"httptools", "ncf", "pip", "ruamel-yaml-clib", "uvloop"}
    assert imported | used_indirectly == declared
