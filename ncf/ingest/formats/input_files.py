"""Inspect an input file, on disk or in a zip archive, and enforce the size limits."""

import zipfile
from collections.abc import Iterable
from pathlib import Path

from ncf.core.errors import UserError
from ncf.core.memory import require_memory
from ncf.ingest.settings import SourceSettings

XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
InputPath = Path | zipfile.Path
MAX_LISTED_FILES = 50


def has_signature(path: InputPath, signature: bytes) -> bool:
    """Return whether the file starts with the bytes of `signature`."""
    with path.open("rb") as file:
        return bool(file.read(len(signature)) == signature)


def get_file_size(path: InputPath) -> int:
    """Return the size in bytes, which for a member of an archive is the uncompressed size."""
    if isinstance(path, Path):
        return path.stat().st_size
    return path.root.getinfo(path.at).file_size


def check_size(
    path: InputPath, unpacked_bytes: int, memory_per_byte: float, settings: SourceSettings
) -> None:
    """Raise a UserError if the data exceeds source.max_unpacked_bytes or the available memory."""
    if unpacked_bytes > settings.max_unpacked_bytes:
        raise UserError(
            f"{path} exceeds {settings.max_unpacked_bytes:,.0f} bytes when decompressed. "
            "If that is expected, increase source.max_unpacked_bytes."
        )
    hint = "Set source.path to a file with fewer rows or columns."
    require_memory(unpacked_bytes * memory_per_byte, f"Reading {path}", hint)


def describe_unread_files(paths: Iterable[Path]) -> list[str]:
    """Return one line that names `paths`, or no line if all are hidden files such as .gitignore."""
    names = [str(path) for path in paths if not path.name.startswith(".")]
    if not names:
        return []
    if len(names) > MAX_LISTED_FILES:
        names[MAX_LISTED_FILES:] = [f"and {len(names) - MAX_LISTED_FILES:,} more"]
    return [f"Files not read: {', '.join(names)}"]
