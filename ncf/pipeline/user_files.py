"""Protect users' files from the pipeline's deletions, and keep their data out of git."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ncf.core.errors import UserError
from ncf.models import list_models

# DVC deletes each of these before it runs the stage that writes it.
PIPELINE_OUTPUTS = [
    "data/fingerprints",
    "data/ncf-downloads",
    "data/reindexed",
    "data/binarized",
    "data/split",
    "data/negatives",
    "data/evaluation",
    "data/report.html",
    "metrics/dataset.json",
    "metrics/details.json",
    "metrics/segments.json",
    "metrics/test.json",
    "metrics/validation.json",
    "metrics/users.json",
    "metrics/versions.json",
    "metrics/curves.csv",
]
# Output of `git check-ignore --verbose` for a rule, not negated, in a .gitignore of the work tree.
SHARED_RULE_PATTERN = r'(?!"?/).*?\.gitignore"?:\d+:[^!]'


def run_git(directory: Path, *arguments: str | Path) -> str:
    """Return the stripped output of git in `directory`. Raises UserError if git fails."""
    if not shutil.which("git"):
        raise UserError("git is not on PATH, and an ncf project requires it. Install git.")
    result = subprocess.run(
        ["git", *arguments],
        cwd=directory,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode:
        raise UserError(f"git failed in {directory}: {result.stderr.strip()}")
    return result.stdout.strip()


def find_git_root(directory: Path) -> Path | None:
    try:
        return Path(run_git(directory, "rev-parse", "--show-toplevel"))
    except (UserError, FileNotFoundError):  # no repository, or no git
        return None


def exclude_from_git(path: Path, project_root: Path = Path()) -> None:
    """Make git ignore `path`, unless it is outside the repository of `project_root`."""
    git_root = find_git_root(project_root)
    for location in _resolve_link_and_target(path):
        if git_root and git_root in location.parents:
            _exclude_path(location, git_root)


def iterate_pipeline_outputs(root: Path = Path()) -> Iterator[Path]:
    """Yield each path that some params make an output. Seed directories count if they exist."""
    for name in PIPELINE_OUTPUTS:
        yield root / name
    for model_name in list_models(root):
        yield root / "data/export" / model_name
        for path in root.glob(f"data/models/{model_name}/*"):
            if path.name.isdecimal():
                yield path


def check_outside_pipeline_outputs(path: Path, label: str, root: Path = Path()) -> None:
    """Raise UserError, naming `label`, if a run would delete `path` or the file it links to."""
    locations = _resolve_link_and_target(path)
    for output in iterate_pipeline_outputs(root):
        if any(location.is_relative_to(output.resolve()) for location in locations):
            raise UserError(
                f"{label} is inside {output.relative_to(root)}, which the pipeline deletes and "
                "rewrites. Use another location, such as directly under data/."
            )


def _resolve_link_and_target(path: Path) -> set[Path]:
    """Return the real location of `path`, and that of its target if it is a symlink."""
    return {path.resolve(), path.absolute().parent.resolve() / path.name}


def _exclude_path(path: Path, git_root: Path) -> None:
    if path.is_dir() and any(path.rglob("*.dvc")):  # git must still track the .dvc files
        for child in path.iterdir():
            if child.suffix != ".dvc" and child.name != ".gitignore":
                _exclude_path(child, git_root)
        return
    relative_path = path.relative_to(git_root).as_posix()
    if run_git(git_root, "--literal-pathspecs", "ls-files", "--", relative_path):
        hint = "To keep users' data out of git, use `git rm --cached`, then `dvc add`."
        print(f"Git tracks {relative_path}. {hint}", file=sys.stderr)
    elif not _is_ignored_in_every_clone(relative_path, git_root):
        _append_ignore_rule(path.name, path.with_name(".gitignore"))
        # The clone's exclude file survives a checkout or a stash of the .gitignore.
        exclude_file = git_root / run_git(git_root, "rev-parse", "--git-path", "info/exclude")
        _append_ignore_rule(relative_path, exclude_file)


def _is_ignored_in_every_clone(relative_path: str, git_root: Path) -> bool:
    try:
        rule = run_git(git_root, "check-ignore", "--verbose", "--", f"./{relative_path}")
    except UserError:  # no rule matches
        return False
    return bool(re.match(SHARED_RULE_PATTERN, rule))


def _append_ignore_rule(relative_path: str, ignore_file: Path) -> None:
    escaped_path = re.sub(r"[][*?\\ ]", r"\\\g<0>", relative_path)
    rule = b"/" + escaped_path.encode(errors="surrogateescape")
    ignore_file.parent.mkdir(parents=True, exist_ok=True)
    content = ignore_file.read_bytes() if ignore_file.exists() else b""
    if rule in content.splitlines():
        return
    separator = b"\n" if content and not content.endswith(b"\n") else b""
    try:
        with ignore_file.open("ab") as file:
            file.write(separator + rule + b"\n")
    except OSError:
        with suppress(OSError):  # a partial rule, left by a full disk, would match other files
            os.truncate(ignore_file, len(content))
        raise
