"""Create a project from the template, atomically."""

import os
import shutil
from pathlib import Path

from ncf.core.errors import UserError
from ncf.core.settings import parse_yaml
from ncf.pipeline.user_files import (
    exclude_from_git,
    find_git_root,
    iterate_pipeline_outputs,
    run_git,
)
from ncf.project.initial_params import InitialParams, choose_initial_params
from ncf.project.line_files import (
    is_broad_rule,
    is_data_directory_rule,
    merge_lines,
    narrow_attributes,
)
from ncf.project.template import LINE_FILES, build_template
from ncf.project.transaction import apply_changes
from ncf.project.yaml_editing import dump_yaml, parse_with_overrides

ALLOWED_EXISTING_FILES = [*LINE_FILES, ".dvc/config", "models/__init__.py"]


def create_project(directory: Path, source: str | None) -> list[str]:
    """Create a project in `directory` that reads the log `source`, or else the default data set.

    Returns lines on the params chosen for that log. Raises UserError, and writes nothing, if it or
    a later run would overwrite an existing file.
    """
    files = build_template()
    _check_no_conflicts(directory, list(files))
    project_root = directory.resolve()
    existing_ancestor = next(
        path for path in (project_root, *project_root.parents) if path.is_dir()
    )
    repository = find_git_root(existing_ancestor)
    initial_params = InitialParams({}, [])
    if source and source not in files:
        source_path = Path(source).expanduser()
        source = _format_source_path(source_path, project_root, repository)
        baselines = parse_yaml(files["params.yaml"])["run"]["baselines"]
        initial_params = choose_initial_params(source_path, baselines)

    changes = {
        name: content for name, content in files.items() if not (project_root / name).exists()
    }
    changes |= _plan_line_files(files, project_root, repository, source)
    if source:
        overrides = {"source.path": source, **initial_params.overrides}
        changes["params.yaml"] = dump_yaml(parse_with_overrides(files["params.yaml"], overrides))
    with apply_changes(changes, project_root):
        if repository:
            _stage_files(project_root, list(files), source)
        else:
            _create_repository(project_root, list(files), source)
    return initial_params.messages


def _check_no_conflicts(directory: Path, names: list[str]) -> None:
    paths = [directory / name for name in names]
    allowed_files = {
        directory / name for name in ALLOWED_EXISTING_FILES if (directory / name).is_file()
    }
    conflicts = [path for path in paths if os.path.lexists(path) and path not in allowed_files]
    conflicts += [parent for path in paths for parent in path.parents if parent.is_file()]
    conflicts += [
        path
        for path in iterate_pipeline_outputs(directory)
        if path.is_file() or any(path.glob("*"))
    ]
    if conflicts:
        raise UserError(
            f"{conflicts[0]} conflicts with the new project ({len(set(conflicts))} conflict(s) in "
            "total), so nothing was written. Move it, or choose another directory."
        )


def _format_source_path(source: Path, directory: Path, repository: Path | None) -> str:
    """Return source.path: relative inside the project or its repository, so that clones work."""
    if not source.exists():
        raise UserError(f"--source is {str(source)!r}, which does not exist. Correct the path.")
    # Where the source, or its directory, is a symlink out of the repository, keep the link's path.
    candidates = [source.resolve(), source.parent.resolve() / source.name, source.absolute()]
    for candidate in candidates:
        if candidate.is_relative_to(repository or directory) and ".." not in candidate.parts:
            return Path(os.path.relpath(candidate, directory)).as_posix()
    return source.resolve().as_posix()


def _plan_line_files(
    files: dict[str, bytes], directory: Path, repository: Path | None, source: str | None
) -> dict[str, bytes]:
    """Return the content of each of LINE_FILES, without rules for a repository's other files."""
    lines = {name: files[name].decode().splitlines() for name in LINE_FILES}
    project_paths = {directory / name for name in [*ALLOWED_EXISTING_FILES, ".dvc", source or "."]}
    has_other_files = bool(set(directory.glob("*")) - project_paths)
    if directory == repository or (repository and has_other_files):
        lines[".gitattributes"] = narrow_attributes(lines[".gitattributes"])
        lines[".gitignore"] = [line for line in lines[".gitignore"] if not is_broad_rule(line)]
        if set(directory.glob("data/*")) - project_paths:
            lines[".gitignore"] = [
                line for line in lines[".gitignore"] if not is_data_directory_rule(line)
            ]
    changes = {}
    for name in LINE_FILES:
        path = directory / name
        current = path.read_bytes() if path.exists() else b""
        changes[name] = merge_lines(name, current, [], lines[name])
    return changes


def _stage_files(directory: Path, names: list[str], source: str | None) -> None:
    """Add `names` to git's index, because DVC's experiments see only tracked files."""
    if source and not source.endswith((".yaml", ".yml")):
        exclude_from_git(directory / source, directory)
    run_git(directory, "add", "--force", "--", *names)


def _create_repository(directory: Path, names: list[str], source: str | None) -> None:
    """Create a repository with one commit, which DVC's experiments need as their baseline."""
    git_directory = directory / ".git"
    had_git_directory = os.path.lexists(git_directory)
    try:
        run_git(directory, "init", "--quiet")
        _stage_files(directory, names, source)
        has_identity = "user.email" in run_git(directory, "config", "--list", "--name-only")
        identity = [] if has_identity else ["-c", "user.name=ncf init", "-c", "user.email="]
        run_git(directory, *identity, "commit", "--quiet", "--message", "Start an ncf project")
    except BaseException:
        if not had_git_directory:
            shutil.rmtree(git_directory, ignore_errors=True)
        raise
