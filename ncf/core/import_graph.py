"""Compute the transitive imports of modules by parsing their source, without running it."""

import ast
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ncf.core.errors import UserError

LIBRARY_ROOT = Path(__file__).parents[2]  # the directory that contains the `ncf` package


class ImportClosure(NamedTuple):
    files: list[str]  # relative paths, such as ncf/models/gmf.py or models/mine.py
    packages: list[str]  # third-party top-level packages


class _DirectDependencies(NamedTuple):
    module_names: list[str]
    data_files: list[str]


def resolve_source_path(relative_path: str, project_root: Path) -> Path:
    """Return where one of `ImportClosure.files` is: in the ncf package, or in the project."""
    root = LIBRARY_ROOT if relative_path.startswith("ncf/") else project_root
    return root / relative_path


def compute_import_closure(
    module_names: list[str], project_root: Path = Path(), skips_lazy_ncf_imports: bool = False
) -> ImportClosure:
    """Return the source files, data files and packages that these modules transitively use.

    With `skips_lazy_ncf_imports`, only the unconditional imports of ncf's own files count.
    """
    files: set[str] = set()
    packages: set[str] = set()
    pending_names = list(module_names)
    while pending_names:
        module_name = pending_names.pop()
        source_files = _find_source_files(module_name, project_root)
        top_level_name = module_name.partition(".")[0]
        if not source_files and top_level_name not in sys.stdlib_module_names:
            packages.add(top_level_name)
        for source_file in source_files - files:
            path = resolve_source_path(source_file, project_root)
            skips_nested = skips_lazy_ncf_imports and source_file.startswith("ncf/")
            dependencies = _parse_dependencies(
                source_file, path.absolute(), path.read_bytes(), skips_nested
            )
            files.add(source_file)
            files.update(dependencies.data_files)
            pending_names += dependencies.module_names
    return ImportClosure(sorted(files), sorted(packages))


def _find_source_files(module_name: str, project_root: Path) -> set[str]:
    """Return the files that an import of `module_name` runs, its parent packages' included."""
    components = module_name.split(".")
    candidates = []
    for depth in range(1, len(components) + 1):
        stem = "/".join(components[:depth])
        candidates += [f"{stem}/__init__.py", f"{stem}.py"]
    return {file for file in candidates if resolve_source_path(file, project_root).is_file()}


@cache
def _parse_dependencies(
    relative_path: str, path: Path, source: bytes, skips_nested: bool
) -> _DirectDependencies:
    """Return a file's imports, and the data files in its directory that its source names."""
    package = relative_path.split("/")[:-1]
    try:
        module_names = list(_iter_imports(ast.parse(source), package, skips_nested))
    except (SyntaxError, ValueError) as error:
        raise UserError(f"{relative_path} is not valid Python: {error}. Correct it.") from None
    data_files = [
        Path(relative_path).with_name(sibling.name).as_posix()
        for sibling in path.parent.iterdir()
        if sibling.suffix not in (".py", "")
        and sibling.is_file()
        and sibling.name.encode() in source
    ]
    return _DirectDependencies(module_names, data_files)


def _iter_imports(node: ast.AST, package: list[str], skips_nested: bool = False) -> Iterator[str]:
    """Yield the absolute dotted name of everything imported below `node`, or directly in it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import):
            yield from (alias.name for alias in child.names)
        elif isinstance(child, ast.ImportFrom):
            prefix = package[: len(package) + 1 - child.level] if child.level else []
            if child.module:
                prefix.append(child.module)
            yield from (".".join([*prefix, alias.name]) for alias in child.names)
        elif not (skips_nested or isinstance(child, ast.expr)):
            yield from _iter_imports(child, package)
