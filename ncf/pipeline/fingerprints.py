"""Fingerprints: the digests of the files that a stage imports, and the versions of its libraries.

A stage lists its fingerprint in its deps, so it reruns only when code that it imports changes.
"""

from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from ncf.core.files import compute_file_hash, read_json, write_json
from ncf.core.import_graph import compute_import_closure, resolve_source_path

FINGERPRINT_DIRECTORY = Path("data/fingerprints")
VERSIONS_FILE = "metrics/versions.json"
DIGEST_LENGTH = 16
# Packages whose version cannot affect an output. Every other imported package is recorded.
IGNORED_PACKAGES = {
    "dvc",
    "dvc_data",
    "dvc_objects",
    "filelock",
    "platformdirs",
    "proclimits",
    "psutil",
    "pydantic",
    "requests",
    "ruamel",
    "tabulate",
    "threadpoolctl",
    "tqdm",
    "urllib3",
}
# The keys of a stored fingerprint.
CODE_KEY = "code"
LIBRARIES_KEY = "libraries"


class Fingerprint(NamedTuple):
    file_digests: dict[str, str]  # by relative path
    library_versions: dict[str, str]  # by distribution name

    def merge(self, other: "Fingerprint") -> "Fingerprint":
        return Fingerprint(
            self.file_digests | other.file_digests, self.library_versions | other.library_versions
        )


def read_fingerprint(path: Path) -> Fingerprint:
    document = read_json(path)
    return Fingerprint(document[CODE_KEY], document[LIBRARIES_KEY])


def write_fingerprint(fingerprint: Fingerprint, path: Path) -> None:
    document = {CODE_KEY: fingerprint.file_digests, LIBRARIES_KEY: fingerprint.library_versions}
    write_json(document, path)


def compute_fingerprint(modules: list[str]) -> Fingerprint:
    """Return the fingerprint of `modules` and of everything that they import."""
    closure = compute_import_closure(modules)
    packages = set(closure.packages) - IGNORED_PACKAGES
    distributions = {name for package in packages for name in find_distributions(package)}
    return Fingerprint(
        compute_file_digests(closure.files),
        {name: get_installed_version(name) for name in sorted(distributions)},
    )


def compute_file_digests(files: list[str]) -> dict[str, str]:
    return {file: _compute_digest(resolve_source_path(file, Path())) for file in files}


def find_mismatches(fingerprint_path: Path) -> list[str]:
    """Return the files and libraries of this process that differ from a stored fingerprint."""
    fingerprint = read_fingerprint(fingerprint_path)
    mismatches = [
        file
        for file, digest in fingerprint.file_digests.items()
        if _compute_digest(resolve_source_path(file, Path())) != digest
    ]
    for name, version in fingerprint.library_versions.items():
        if get_installed_version(name) != version:
            mismatches.append(f"{name} ({version} -> {get_installed_version(name)})")
    return mismatches


def has_project_code_changed(fingerprint_path: Path, root: Path) -> bool:
    """Return whether a file in the project at `root` differs from a stored fingerprint.

    Installed libraries do not count, ncf included: installing one leaves a result valid.
    """
    is_ncf_checkout = (root / "ncf/__init__.py").is_file()
    return any(
        _compute_digest(root / file) != digest
        for file, digest in read_fingerprint(fingerprint_path).file_digests.items()
        if is_ncf_checkout or not file.startswith("ncf/")
    )


@cache
def get_installed_version(name: str) -> str:
    """Return the version of the distribution `name`, or "" if it is not installed.

    A local suffix such as +cpu is dropped: it differs between machines with equal results.
    """
    for distribution in metadata.distributions(name=name):
        return distribution.version.partition("+")[0]
    return ""


@cache
def find_distributions(package: str) -> list[str]:
    """Return the names of the installed distributions that provide the top-level `package`."""
    if get_installed_version(package):  # most share the package's name, which avoids a slow search
        return [package]
    return metadata.packages_distributions().get(package, [])


def _compute_digest(path: Path) -> str:
    return compute_file_hash(path)[:DIGEST_LENGTH] if path.is_file() else ""
