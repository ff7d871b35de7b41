"""A published directory always serves a whole export, and never touches other files."""

import json
import multiprocessing
import os
import shutil
import signal
import stat
import subprocess
import sys
from itertools import count

import pytest

from ncf.artifacts import export
from ncf.artifacts.export import read_export
from ncf.artifacts.export_files import get_change_stamp
from ncf.artifacts.publication import open_publication
from ncf.artifacts.rollback import roll_back
from ncf.core.errors import UserError
from ncf.pipeline.publishing import Candidate
from tests.project import ROOT

SAMPLE = ROOT / "tests/serving/format-2/buy_again"
FILE_SYSTEM_EVENTS = {"open", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.symlink"}
FORK_CONTEXT = multiprocessing.get_context("fork")


def publish(directory, label, export_directory=SAMPLE):
    """Publish the sample with `label` as its commit."""
    manifest = json.loads((SAMPLE / "model.json").read_text()) | {"commit": label}
    candidate = Candidate(export_directory, json.dumps(manifest).encode(), None)
    with open_publication(directory) as publication:
        publication.check_ownership()
        publication.add_version(candidate.iterate_files())


def read_label(directory):
    return read_export(directory).metadata["commit"]


def list_stored_labels(directory):
    return sorted(map(read_label, (directory / "versions").iterdir()))


def run_until_killed(step_index, function, *arguments):
    """Return whether `function` was killed before its file system call number `step_index`."""
    steps = count()

    def kill_at_step(event, event_arguments):
        is_read = event == "open" and not event_arguments[2] & (os.O_WRONLY | os.O_RDWR)
        is_read = is_read and event_arguments[1] is not None  # a directory is opened to sync it
        if event in FILE_SYSTEM_EVENTS and not is_read and next(steps) == step_index:
            os.kill(os.getpid(), signal.SIGKILL)

    def run_child():
        sys.addaudithook(kill_at_step)
        function(*arguments)

    process = FORK_CONTEXT.Process(target=run_child)
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return bool(process.exitcode)


@pytest.fixture
def directory(tmp_path):
    """A directory that serves "b", and keeps "a"."""
    for label in "ab":
        publish(tmp_path / "served", label)
    return tmp_path / "served"


def test_publish_keeps_previous_version_for_one_rollback(directory):
    stamps = [get_change_stamp(directory)]
    publish(directory, "c")
    stamps.append(get_change_stamp(directory))
    assert list_stored_labels(directory) == ["b", "c"]
    with pytest.raises(UserError, match="serves buy_again, not gmf"):
        roll_back(directory, "gmf")
    roll_back(directory, "buy_again")
    assert read_label(directory) == "b"
    assert len({*stamps, get_change_stamp(directory)}) == 3
    with pytest.raises(UserError, match="no intact earlier export"):
        roll_back(directory)
    publish(directory, "d")
    assert list_stored_labels(directory) == ["b", "d"]


def test_damaged_version_is_never_the_previous_one(directory):
    (directory / "current/items.parquet").write_bytes(b"")
    publish(directory, "c")
    assert list_stored_labels(directory) == ["a", "c"]


def test_damaged_export_is_not_published(directory, tmp_path):
    export_directory = shutil.copytree(SAMPLE, tmp_path / "export")
    (export_directory / "users.parquet").write_bytes(b"")
    with pytest.raises(UserError, match=r"users\.parquet is damaged"):
        publish(directory, "c", export_directory)
    assert read_label(directory) == "b"
    assert list_stored_labels(directory) == ["a", "b"]


@pytest.mark.slow
@pytest.mark.parametrize("initial_label", [None, "a", "b"])
def test_killed_publish_leaves_whole_export(initial_label, directory, tmp_path):
    if initial_label == "a":
        roll_back(directory)
    served_labels = set()
    for step_index in count():
        copy = tmp_path / str(step_index)
        if initial_label:
            shutil.copytree(directory, copy, symlinks=True)
        if not run_until_killed(step_index, publish, copy, "c"):
            break
        label = read_label(copy) if (copy / "model.json").exists() else None
        served_labels.add(label)
        publish(copy, "d")
        assert list_stored_labels(copy) == [*filter(None, [label]), "d"]
    assert served_labels == {initial_label, "c"}


def test_killed_rollback_leaves_whole_export(directory, tmp_path):
    served_labels = set()
    for step_index in count():
        copy = shutil.copytree(directory, tmp_path / str(step_index), symlinks=True)
        if not run_until_killed(step_index, roll_back, copy):
            break
        served_labels.add(read_label(copy))
    assert served_labels == {"a", "b"}


def test_concurrent_publishes_run_in_turn(tmp_path):
    directory = tmp_path / "served"
    processes = [FORK_CONTEXT.Process(target=publish, args=(directory, name)) for name in "abcdef"]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 6
    assert sorted(path.name for path in (directory / "versions").iterdir()) == ["5", "6"]
    assert len(set(list_stored_labels(directory))) == 2


@pytest.mark.parametrize(("new_labels", "expected"), [("c", "b"), ("cd", "d")])
def test_load_survives_publishes(new_labels, expected, directory, monkeypatch):
    read_verified_files = export.read_verified_files

    def publish_then_read(*arguments):
        monkeypatch.undo()
        for label in new_labels:
            publish(directory, label)
        return read_verified_files(*arguments)

    monkeypatch.setattr(export, "read_verified_files", publish_then_read)
    assert read_label(directory) == expected


@pytest.mark.parametrize("name", ["notes", "versions/notes", "versions/1/notes", "model.json"])
def test_publish_refuses_added_file(name, directory):
    (directory / name).unlink(missing_ok=True)
    (directory / name).write_text("mine")
    with pytest.raises(UserError, match=f"holds {name}, which"):
        publish(directory, "c")
    assert (directory / name).read_text() == "mine"
    assert read_label(directory) == "b"


def test_publish_refuses_foreign_directory_but_accepts_new_volume(tmp_path):
    export_directory = shutil.copytree(SAMPLE, tmp_path / "export")
    with pytest.raises(UserError, match="did not create"):
        publish(export_directory, "a")
    with pytest.raises(UserError, match="Nothing is published"):
        roll_back(export_directory)
    assert sorted(os.listdir(export_directory)) == sorted(os.listdir(SAMPLE))  # noqa: PTH208
    with pytest.raises(UserError, match="not a directory"):
        publish(export_directory / "model.json", "a")
    (tmp_path / "volume/lost+found").mkdir(parents=True)
    publish(tmp_path / "volume", "a")
    assert (tmp_path / "volume/lost+found").is_dir()


def test_published_directory_can_be_moved_or_copied(directory, tmp_path):
    moved = directory.rename(tmp_path / "mounted")
    absent_files = shutil.ignore_patterns("requirements.txt", "wheels")  # the sample has neither
    copy = shutil.copytree(moved, tmp_path / "copy", ignore=absent_files)  # follows links
    assert read_label(moved) == read_label(copy) == "b"


@pytest.mark.parametrize("umask", [0o022, 0o027])
def test_modes_follow_umask_and_git_ignores_everything(umask, tmp_path):
    export_directory = shutil.copytree(SAMPLE, tmp_path / "export")
    for path in export_directory.iterdir():
        path.chmod(0o400)
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    original_umask = os.umask(umask)
    try:
        publish(tmp_path / "served", "a", export_directory)
    finally:
        os.umask(original_umask)
    versions = tmp_path / "served/versions"
    modes = {stat.S_IMODE(path.stat().st_mode) for path in [versions, *versions.rglob("*")]}
    assert modes == {0o777 & ~umask, 0o666 & ~umask}
    assert not subprocess.check_output(["git", "status", "--porcelain", "served"], cwd=tmp_path)
