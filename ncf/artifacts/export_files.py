"""The files of an export. Each is read once, and only bytes that match its checksum are used."""

import hashlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ncf.artifacts import keys
from ncf.core.files import translate_read_errors
from ncf.core.settings import DATA_DIRECTORY
from ncf.core.threads import map_in_threads

EXPORTS_DIRECTORY = DATA_DIRECTORY / "export"  # relative to the project's root
MANIFEST_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"
SEEN_FILE = "seen.safetensors"
USERS_FILE = "users.parquet"
ITEMS_FILE = "items.parquet"
EVENTS_FILE = "events.safetensors"  # absent in format 1
CATALOG_FILE = "catalog.parquet"  # only if the items have further columns
VECTORS_FILE = "item_vectors.parquet"  # for other programs: ncf never reads it
REQUIRED_FILES = (WEIGHTS_FILE, SEEN_FILE, USERS_FILE, ITEMS_FILE)
# These two install what serves the export. It loads without them.
REQUIREMENTS_FILE = "requirements.txt"
WHEELS_DIRECTORY = "wheels"
GITIGNORE_FILE = ".gitignore"
# Not checksummed, because a copy by glob or through an object store may lose it.
GITIGNORE_CONTENT = b"# This export holds users' ids and histories. Keep it out of git.\n*\n"

# In a directory that `ncf publish` writes. `ncf.artifacts.publication` has the layout.
PUBLISHED_MARKER_FILE = ".ncf-published"
CURRENT_LINK = "current"
VALIDATION_RANKS_FILE = keys.RANKS_FILE_PATTERN.format("validation")  # from the model directory


def resolve_export_directory(directory: Path) -> Path:
    """Return the current version of a published directory, and any other `directory` as it is."""
    current = directory / CURRENT_LINK
    if not all(map(os.path.lexists, [directory / PUBLISHED_MARKER_FILE, current])):
        return directory
    # A copy that followed links has a directory in place of the link.
    return directory / current.readlink() if current.is_symlink() else current


def validate_checksums(checksums: Mapping[str, str]) -> None:
    """Raise ValueError unless each key is a normalized relative path inside the export."""
    for name in checksums:
        if re.search(r"[\\:\0]", name) or {"", ".", ".."} & set(name.split("/")):
            raise ValueError(f"it lists {name!r}, which is not a path inside the export")


def read_regular_file(path: Path) -> bytes:
    """Return the content of `path`. A pipe or device is rejected, since a read may never end."""
    with translate_read_errors(path):
        if path.exists() and not path.is_file():
            raise ValueError("it is not a regular file")
        return path.read_bytes()


def read_verified_file(path: Path, expected_sha256: str) -> bytes:
    """Return the content of `path`. Callers parse these bytes, and never reopen the path."""
    content = read_regular_file(path)
    with translate_read_errors(path):
        if hashlib.sha256(content).hexdigest() != expected_sha256:
            raise ValueError(f"its checksum is not the one in {MANIFEST_FILE}")
    return content


def read_verified_files(export_directory: Path, checksums: Mapping[str, str]) -> dict[str, bytes]:
    """Return the content of each file of `checksums`, by relative path."""
    names = sorted(checksums)
    contents = map_in_threads(
        lambda name: read_verified_file(export_directory / name, checksums[name]), names
    )
    return dict(zip(names, contents, strict=True))


def get_change_stamp(export_directory: Path) -> tuple[int, ...]:
    """Return a value that changes when the directory, its symlink or its model.json is replaced."""
    stamp: list[int] = []
    with suppress(OSError):  # a missing file shortens the stamp
        for read_status in (
            export_directory.lstat,
            export_directory.stat,
            (export_directory / MANIFEST_FILE).stat,
        ):
            status = read_status()
            stamp += [status.st_ino, status.st_ctime_ns]
    return tuple(stamp)
