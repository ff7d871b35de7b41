"""A directory that serves one export at a time, and switches between exports atomically.

    .ncf-published           marks the directory as ncf's; nothing else is written before it
    versions/N/              a whole export, which is never modified
    current -> versions/N    replacing this link is the only step that changes what is served
    model.json, requirements.txt, wheels -> current/...

All links are relative, so the directory can be moved or mounted. A version is assembled, and
deleted, under a temporary name, so a killed process leaves no partial one.
"""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from filelock import FileLock

from ncf.artifacts import keys
from ncf.artifacts.export_files import (
    CURRENT_LINK,
    GITIGNORE_CONTENT,
    GITIGNORE_FILE,
    MANIFEST_FILE,
    PUBLISHED_MARKER_FILE,
    REQUIREMENTS_FILE,
    VALIDATION_RANKS_FILE,
    WHEELS_DIRECTORY,
    read_regular_file,
    read_verified_file,
    validate_checksums,
)
from ncf.core.errors import UserError
from ncf.core.files import translate_read_errors

VERSIONS_DIRECTORY = "versions"
LOCK_FILE = ".ncf-lock"
LINKED_NAMES = (MANIFEST_FILE, REQUIREMENTS_FILE, WHEELS_DIRECTORY)
VERSION_PATTERN = r"[1-9][0-9]*"
TEMPORARY_PATTERN = r"\.tmp-[0-9a-f]{32}"
SYSTEM_ENTRY_PATTERN = r"lost\+found|\.DS_Store|\.nfs[0-9a-f]+"  # left alone


def parse_file_checksums(manifest_content: bytes, export_directory: Path) -> dict[str, str]:
    """Return the checksum of each file that an export's model.json lists, by relative path."""
    with translate_read_errors(export_directory / MANIFEST_FILE, KeyError, TypeError):
        manifest = json.loads(manifest_content)
        checksums = {**manifest[keys.CHECKSUMS], **manifest.get(keys.INSTALL_CHECKSUMS, {})}
        validate_checksums(checksums)
    return checksums


def check_publishable(directory: Path) -> None:
    """Raise UserError if `directory` holds anything that publishing did not create."""
    if os.path.lexists(directory) and not directory.is_dir():
        raise UserError(f"{directory} is not a directory. Publish to a new or empty directory.")
    entries = sorted(directory.iterdir()) if directory.exists() else []
    # After the listing, because a concurrent publish writes the marker first.
    if not (directory / PUBLISHED_MARKER_FILE).is_file():
        _reject_foreign_paths(directory, entries)


@contextmanager
def open_publication(directory: Path) -> Iterator["Publication"]:
    """Create or open `directory`, and hold its lock. A second process waits for the first."""
    check_publishable(directory)
    directory.mkdir(parents=True, exist_ok=True)
    if not (directory / PUBLISHED_MARKER_FILE).exists():
        (directory / PUBLISHED_MARKER_FILE).touch()
    with FileLock(directory / LOCK_FILE):
        yield Publication(directory)


class Publication:
    """The versions in a published directory. Only the holder of its lock may use this."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._versions_directory = directory / VERSIONS_DIRECTORY

    def get_current_version(self) -> Path | None:
        link = self._directory / CURRENT_LINK
        return self._versions_directory / link.readlink().name if link.is_symlink() else None

    def find_previous_version(self) -> Path | None:
        """Return the newest intact version that is older than the current one."""
        current = self.get_current_version()
        older_versions = [
            version
            for version in self._list_versions()
            if current and int(version.name) < int(current.name)
        ]
        return next(filter(is_intact, reversed(older_versions)), None)

    def check_ownership(self) -> None:
        """Raise UserError if an entry was added that a publish could delete or overwrite."""
        _reject_foreign_paths(self._directory, self._iterate_foreign_paths())

    def add_version(self, files: Iterable[tuple[str, bytes]]) -> Path:
        """Write `files`, which are (relative path, content) pairs, and serve them."""
        self._prepare_directory()
        self._remove_temporary_entries()
        staging_directory = self._get_temporary_path()
        try:
            for name, content in files:
                _write_synced_file(staging_directory / name, content)
            for path in [staging_directory, *staging_directory.rglob("*/")]:
                _sync_directory(path)
        except BaseException:
            shutil.rmtree(staging_directory, ignore_errors=True)
            raise
        number = max((int(version.name) for version in self._list_versions()), default=0) + 1
        # A version that was rolled back must not become the previous one.
        self._retire_unused_versions()
        version = staging_directory.rename(self._versions_directory / str(number))
        self.activate_version(version)
        self.remove_unused_versions()
        return version

    def activate_version(self, version: Path) -> None:
        link = self._get_temporary_path()
        link.symlink_to(version.relative_to(self._directory), target_is_directory=True)
        _sync_directory(self._versions_directory)
        link.replace(self._directory / CURRENT_LINK)
        _sync_directory(self._directory)

    def remove_unused_versions(self) -> None:
        """Delete all but the current and the previous version, and what a killed process left."""
        self._retire_unused_versions()
        self._remove_temporary_entries()

    def _retire_unused_versions(self) -> None:
        used_versions = {self.get_current_version(), self.find_previous_version()}
        for version in set(self._list_versions()) - used_versions:
            version.rename(self._get_temporary_path())

    def _remove_temporary_entries(self) -> None:
        for path in self._list_entries(TEMPORARY_PATTERN):
            if path.is_symlink():
                path.unlink()
            else:
                shutil.rmtree(path, ignore_errors=True)  # on NFS, a reader's open file remains

    def _prepare_directory(self) -> None:
        gitignore_path = self._directory / GITIGNORE_FILE
        if not (gitignore_path.exists() and gitignore_path.stat().st_size):
            _write_synced_file(gitignore_path, GITIGNORE_CONTENT)
        self._versions_directory.mkdir(exist_ok=True)
        for name in LINKED_NAMES:
            if not (self._directory / name).is_symlink():
                (self._directory / name).symlink_to(Path(CURRENT_LINK, name))

    def _get_temporary_path(self) -> Path:
        return self._versions_directory / f".tmp-{uuid4().hex}"

    def _list_entries(self, pattern: str) -> list[Path]:
        paths = self._versions_directory.glob("*")
        return [path for path in paths if re.fullmatch(pattern, path.name)]

    def _list_versions(self) -> list[Path]:
        """Return the versions, oldest first."""
        return sorted(self._list_entries(VERSION_PATTERN), key=lambda path: int(path.name))

    def _iterate_foreign_paths(self) -> Iterator[Path]:
        link_patterns = {name: re.escape(f"{CURRENT_LINK}/{name}") for name in LINKED_NAMES}
        link_patterns[CURRENT_LINK] = f"{VERSIONS_DIRECTORY}/{VERSION_PATTERN}"
        own_names = (PUBLISHED_MARKER_FILE, LOCK_FILE, GITIGNORE_FILE, VERSIONS_DIRECTORY)
        for path in sorted(self._directory.iterdir()):
            if path.is_symlink() and path.name in link_patterns:
                if not re.fullmatch(link_patterns[path.name], path.readlink().as_posix()):
                    yield path
            elif path.is_symlink() or path.name not in own_names:
                yield path
        yield from self._list_entries(f"(?!({VERSION_PATTERN}|{TEMPORARY_PATTERN})$).*")
        for version in self._list_versions():
            yield from _list_unlisted_files(version)


def is_intact(version: Path) -> bool:
    """Return whether each file of `version` matches its checksum."""
    try:
        for name, checksum in _read_file_checksums(version).items():
            read_verified_file(version / name, checksum)
    except UserError:
        return False
    return True


def _read_file_checksums(version: Path) -> Mapping[str, str]:
    return parse_file_checksums(read_regular_file(version / MANIFEST_FILE), version)


def _list_unlisted_files(version: Path) -> list[Path]:
    """Return the files in `version` that its model.json does not list, if that can be read."""
    if version.is_symlink() or not version.is_dir():
        return [version]
    try:
        own_names = {*_read_file_checksums(version)}
    except UserError:
        return []
    own_names |= {MANIFEST_FILE, GITIGNORE_FILE, VALIDATION_RANKS_FILE}
    return [
        path
        for path in sorted(version.rglob("*"))
        if not path.is_dir() and path.relative_to(version).as_posix() not in own_names
    ]


def _reject_foreign_paths(directory: Path, paths: Iterable[Path]) -> None:
    for path in paths:
        if not re.fullmatch(SYSTEM_ENTRY_PATTERN, path.name):
            raise UserError(
                f"{directory} holds {path.relative_to(directory)}, which `ncf publish` did not "
                "create, so nothing was changed. Move it, or publish to a new or empty directory."
            )


def _write_synced_file(path: Path, content: bytes) -> None:
    """Write a new file, whose mode follows the umask, and flush it to the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
