"""Write an export's requirements.txt and wheel, which install only what serves that export."""

from collections.abc import Collection
from importlib.metadata import distribution
from pathlib import Path

from packaging.utils import canonicalize_name

from ncf.artifacts.export_files import REQUIREMENTS_FILE, WHEELS_DIRECTORY
from ncf.core.files import compute_file_hash
from ncf.core.import_graph import compute_import_closure
from ncf.pipeline.fingerprints import (
    Fingerprint,
    compute_file_digests,
    find_distributions,
    get_installed_version,
)
from ncf.pipeline.pins import collect_markers, format_installed_requirement
from ncf.pipeline.serving_wheel import build_wheel, list_wheel_files

# What the server and the commands import for any export. Their dependencies are added.
# uvicorn runs without uvloop, whose 14 MB would exceed the limit of 450 MB.
SERVING_LIBRARIES = frozenset(
    {
        "charset-normalizer",
        "fastapi",
        "filelock",
        "httptools",
        "numba",
        "numpy",
        "platformdirs",
        "proclimits",
        "prometheus-client",
        "psutil",
        "pyarrow",
        "pydantic",
        "ruamel-yaml",
        "safetensors",
        "tabulate",
        "threadpoolctl",
        "tqdm",
        "uvicorn",
    }
)
# The oldest releases that ncf supports and that have a wheel: 21 is 50 MB smaller than 27.
SMALL_PYARROW_LINES = [
    'pyarrow==21.0.0; python_version < "3.14"',
    'pyarrow==22.0.0; python_version >= "3.14"',
]
TORCH_LINKS_URL = "https://download.pytorch.org/whl/cpu/torch/"


def write_install_files(module_names: list[str], export_directory: Path) -> dict[str, str]:
    """Write the files for a model of `module_names`, and return their checksums by path."""
    wheel = build_wheel()
    lines = [
        "# Install into an empty environment with: pip install --no-deps -r requirements.txt",
        f"--find-links {WHEELS_DIRECTORY}",  # pip resolves it relative to this file
        f"ncf=={wheel.version}",
        *list_requirement_lines(module_names),
    ]
    files = {
        REQUIREMENTS_FILE: "".join(f"{line}\n" for line in lines).encode(),
        f"{WHEELS_DIRECTORY}/{wheel.file_name}": wheel.content,
    }
    (export_directory / WHEELS_DIRECTORY).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (export_directory / name).write_bytes(content)
    return {name: compute_file_hash(export_directory / name) for name in files}


def compute_install_fingerprint(module_names: list[str]) -> Fingerprint:
    """Return the files and the library versions that `write_install_files` depends on."""
    names = ["ncf", *_collect_serving_markers(_find_model_libraries(module_names))]
    versions = {name: get_installed_version(name) for name in names}
    return Fingerprint(compute_file_digests(list_wheel_files()), versions)


def list_requirement_lines(module_names: list[str]) -> list[str]:
    """Return the pins of the libraries that serve a model of `module_names`, without ncf."""
    model_libraries = _find_model_libraries(module_names)
    # A user's code may rely on the installed release of pyarrow.
    is_builtin = all(name.startswith("ncf.") for name in module_names)
    lines = []
    for name, marker in _collect_serving_markers(model_libraries).items():
        requirement = f"{name}=={get_installed_version(name)}"
        if name == "pyarrow" and is_builtin:
            lines += SMALL_PYARROW_LINES
        elif name == "torch":
            # Linux's default build does not import without 3 GB of CUDA libraries.
            lines += [
                f"--find-links {TORCH_LINKS_URL}",
                f'{requirement}+cpu; sys_platform == "linux"',
                f'{requirement}; sys_platform != "linux"',
            ]
        elif name in model_libraries and not _is_installed_by_conda(name):
            # On an index, the name of a private library could be a stranger's package.
            lines.append(format_installed_requirement(name))
        else:
            lines.append(f"{requirement}; {marker}" if marker else requirement)
    return lines


def _find_model_libraries(module_names: list[str]) -> set[str]:
    """Return the distributions beyond SERVING_LIBRARIES that the modules need to score."""
    # ncf imports lazily what only training needs. Of a user's files, every import counts.
    closure = compute_import_closure(module_names, skips_lazy_ncf_imports=True)
    names = {name for package in closure.packages for name in find_distributions(package)}
    return (
        {str(canonicalize_name(name)) for name in names}
        - SERVING_LIBRARIES
        - {"ncf", "ruamel-yaml-clib"}
    )


def _collect_serving_markers(model_libraries: Collection[str]) -> dict[str, str]:
    """Return the environment marker of each distribution to install, by name."""
    root_names = filter(get_installed_version, [*SERVING_LIBRARIES, *model_libraries])
    markers = collect_markers(list(root_names))
    if "setuptools" not in model_libraries:
        # torch needs it only to compile extensions, and its version is that of each machine.
        markers.pop("setuptools", None)
    return markers


def _is_installed_by_conda(name: str) -> bool:
    """Return whether conda installed `name`. Its recorded origin is then a build directory."""
    return (distribution(name).read_text("INSTALLER") or "").strip() == "conda"
