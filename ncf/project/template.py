"""The files that this release writes into a project, and the origin file that describes them."""

import hashlib
import json
import re
import sys
from collections.abc import Mapping
from typing import Any

from ncf.core.import_graph import LIBRARY_ROOT
from ncf.pipeline.pins import format_installed_requirement, list_dependency_pins
from ncf.project.line_files import REQUIREMENTS_FILE, encode_lines
from ncf.project.yaml_editing import ROUND_TRIP_YAML

# Building a wheel copies the files from the checkout to here. See pyproject.toml.
_PACKAGED_TEMPLATE = LIBRARY_ROOT / "ncf/template"
TEMPLATE_ROOT = _PACKAGED_TEMPLATE if _PACKAGED_TEMPLATE.is_dir() else LIBRARY_ROOT
GIT_AND_DVC_RULE_FILES = [".gitignore", ".gitattributes", ".dvcignore", ".dvc/.gitignore"]
LINE_FILES = [*GIT_AND_DVC_RULE_FILES, REQUIREMENTS_FILE]  # merged line by line
COPIED_PATTERNS = [
    "dvc.yaml",
    "params.yaml",
    "stages/*.*",
    "models/__init__.py",
    ".dvc/config",
    "data/sources/ml-*.yaml",
    "data/sources/ncf-paper.yaml",
    "data/sources/no-titles.txt",
    *GIT_AND_DVC_RULE_FILES,
]

# Records what ncf wrote, so that an upgrade can detect the user's edits. Its keys are relative
# paths. The two below map to the parsed YAML, LINE_FILES to their lines, and others to a digest.
ORIGIN_FILE = ".ncf.json"
PARAMS_KEY = "params.yaml"
PIPELINE_KEY = "dvc.yaml"
DIGEST_LENGTH = 12

Origin = Mapping[str, Any]


def build_template() -> dict[str, bytes]:
    """Return the content of each file of a new project, by relative path."""
    paths = [path for pattern in COPIED_PATTERNS for path in sorted(TEMPLATE_ROOT.glob(pattern))]
    files = {path.relative_to(TEMPLATE_ROOT).as_posix(): path.read_bytes() for path in paths}
    # Unlike the checkout, a project has no ncf/ and no tests/.
    files[PIPELINE_KEY] = files[PIPELINE_KEY].replace(b", models, ncf]", b", models]")
    files[".gitignore"] = re.sub(rb"(?m)^!/tests/.*\n", b"", files[".gitignore"])
    files[REQUIREMENTS_FILE] = encode_lines(_list_requirements())
    return add_origin(files)


def add_origin(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return `files` with an ORIGIN_FILE that describes the others."""
    described = {name: content for name, content in files.items() if name != ORIGIN_FILE}
    origin = {name: _describe_file(name, content) for name, content in described.items()}
    return described | {ORIGIN_FILE: json.dumps(origin).encode() + b"\n"}


def compute_digest(content: bytes) -> str:
    """Return a digest of `content` that does not depend on its line endings."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:DIGEST_LENGTH]


def _describe_file(name: str, content: bytes) -> object:
    if name in (PARAMS_KEY, PIPELINE_KEY):
        return ROUND_TRIP_YAML.load(content)
    if name in LINE_FILES:
        return content.decode().splitlines()
    return compute_digest(content)


def _list_requirements() -> list[str]:
    """Return the lines of requirements.txt: ncf, and the installed version of each dependency."""
    source_files = sorted((LIBRARY_ROOT / "ncf").rglob("*.py"))
    digest = compute_digest(b"".join(file.read_bytes() for file in source_files))
    python_version = f"{sys.version_info.major}.{sys.version_info.minor}"
    return [
        f"# `ncf upgrade` rewrites these pins, and keeps lines that you add. ncf's code: {digest}",
        f"# Pinned on Python {python_version}. Another version may lack wheels for these pins.",
        format_installed_requirement("ncf"),
        *list_dependency_pins("ncf"),
    ]
