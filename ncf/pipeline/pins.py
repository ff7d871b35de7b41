"""Pin the installed version of each transitive dependency of a distribution."""

import ast
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from importlib.metadata import distribution
from itertools import product

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ncf.pipeline.fingerprints import get_installed_version

# Marker comparisons that must all hold. A list of clauses holds if any one does.
Clause = frozenset[str]
OPERAND = r'(?:\w+|"[^"]*")'
COMPARISON = re.compile(rf"{OPERAND} (?:[=<>~!]+|in|not in) {OPERAND}")
# torch pins its own GPU libraries, which a machine without a GPU does not need.
GPU_LIBRARY = re.compile("nvidia-|cuda-|triton")


def list_dependency_pins(root_name: str) -> Iterator[str]:
    """Yield `name==version` for each dependency of `root_name`, with its environment marker.

    A dependency inherits the markers of the requirements that lead to it.
    """
    for name, marker in collect_markers([root_name]).items():
        if name == root_name:
            continue
        pin = f"{name}=={get_installed_version(name)}"
        if not marker:
            yield pin
        elif Marker(marker).evaluate():
            yield f"{pin}; {marker}"


def collect_markers(root_names: list[str]) -> dict[str, str]:
    """Return the marker, or "", of `root_names` and their installed dependencies, by name."""
    markers = {}
    for name, clauses in sorted(_collect_conditions(root_names).items()):
        if GPU_LIBRARY.match(name):
            continue
        minimal_clauses = [
            clause for clause in clauses if not any(other < clause for other in clauses)
        ]
        markers[name] = " or ".join(
            sorted(" and ".join(sorted(clause)) for clause in minimal_clauses)
        )
    return markers


def format_installed_requirement(name: str) -> str:
    """Return a requirement for `name` from the location that it was installed from."""
    direct_url = json.loads(distribution(name).read_text("direct_url.json") or "{}")
    if not direct_url:
        return f"{name}=={get_installed_version(name)}"
    if vcs_info := direct_url.get("vcs_info"):
        return f"{name} @ {vcs_info['vcs']}+{direct_url['url']}@{vcs_info['commit_id']}"
    return f"{name} @ {direct_url['url']}"


def _collect_conditions(root_names: list[str]) -> dict[str, set[Clause]]:
    """Return the clauses under which `root_names` need each installed distribution."""
    conditions: dict[str, set[Clause]] = defaultdict(set)
    visited: dict[tuple[str, str], list[Clause]] = defaultdict(list)
    pending = [(name, "", Clause()) for name in root_names]
    while pending:
        name, extra, clause = pending.pop()
        if any(earlier <= clause for earlier in visited[name, extra]):
            continue
        visited[name, extra].append(clause)
        conditions[name].add(clause)
        for requirement in map(Requirement, distribution(name).requires or []):
            for requirement_clause in _split_marker(requirement.marker, extra):
                if get_installed_version(requirement.name):
                    pending += [
                        (
                            canonicalize_name(requirement.name),
                            requested_extra,
                            clause | requirement_clause,
                        )
                        for requested_extra in ["", *requirement.extras]
                    ]
    return conditions


def _split_marker(marker: Marker | None, extra: str) -> list[Clause]:
    """Return `marker` in disjunctive normal form, with comparisons of `extra` already decided."""
    if marker is None:
        return [Clause()]
    # packaging exposes no syntax tree. With each comparison quoted, a marker is valid Python.
    expression = COMPARISON.sub(lambda match: repr(match[0]), str(marker))
    return _expand_expression(ast.parse(expression, mode="eval").body, extra)


def _expand_expression(node: ast.expr, extra: str) -> list[Clause]:
    if not isinstance(node, ast.BoolOp):
        comparison = ast.literal_eval(node)
        if not re.search("^extra | extra$", comparison):
            return [Clause([comparison])]
        return [Clause()] if Marker(comparison).evaluate({"extra": extra}) else []
    operands = [_expand_expression(value, extra) for value in node.values]
    if isinstance(node.op, ast.Or):
        return [clause for operand in operands for clause in operand]
    return [Clause().union(*combination) for combination in product(*operands)]
