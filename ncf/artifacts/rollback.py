"""Serve a published directory's previous export again. This needs neither a project nor DVC."""

from pathlib import Path

from ncf.artifacts import keys
from ncf.artifacts.export_files import MANIFEST_FILE, PUBLISHED_MARKER_FILE, REQUIREMENTS_FILE
from ncf.artifacts.publication import open_publication
from ncf.core.errors import UserError
from ncf.core.files import read_json


def roll_back(directory: Path, model_name: str | None = None) -> list[str]:
    """Activate the previous version, and return the messages. `model_name` must be the current."""
    if not (directory / PUBLISHED_MARKER_FILE).is_file():
        raise UserError(
            f"Nothing is published in {directory}. Pass a directory that `ncf publish` wrote."
        )
    with open_publication(directory) as publication:
        current = publication.get_current_version()
        previous = publication.find_previous_version()
        if not (current and previous):
            raise UserError(
                f"{directory} has no intact earlier export to roll back to, so nothing was "
                "changed. Check out an earlier commit, run `dvc repro`, and publish its export."
            )
        if model_name and model_name != _read_model_name(current):
            raise UserError(
                f"{directory} serves {_read_model_name(current)}, not {model_name}, so nothing "
                "was changed. To roll it back, pass only the directory."
            )
        publication.activate_version(previous)
        summary = (
            f"Rolled {directory} back to version {previous.name} ({_read_model_name(previous)})."
        )
        return [summary, *list_reinstall_notice(current, previous)]


def list_reinstall_notice(old_version: Path | None, new_version: Path) -> list[str]:
    """Return one line if the two versions have different requirements, and else none."""
    if old_version is None or not (old_version / REQUIREMENTS_FILE).is_file():
        return []
    old_requirements = (old_version / REQUIREMENTS_FILE).read_bytes()
    if old_requirements == (new_version / REQUIREMENTS_FILE).read_bytes():
        return []
    return [f"{REQUIREMENTS_FILE} has changed. Install it again, and restart the server."]


def _read_model_name(version: Path) -> str:
    return read_json(version / MANIFEST_FILE)[keys.MODEL]
