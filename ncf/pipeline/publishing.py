"""Check that an export is up to date and good enough, and copy it to a published directory."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from ncf.artifacts import keys
from ncf.artifacts.export_files import (
    EXPORTS_DIRECTORY,
    GITIGNORE_CONTENT,
    GITIGNORE_FILE,
    MANIFEST_FILE,
    VALIDATION_RANKS_FILE,
    read_regular_file,
    read_verified_file,
)
from ncf.artifacts.model_directory import get_model_directory
from ncf.artifacts.publication import (
    check_publishable,
    is_intact,
    open_publication,
    parse_file_checksums,
)
from ncf.artifacts.rollback import list_reinstall_notice
from ncf.core.errors import UserError
from ncf.core.files import read_table
from ncf.core.settings import PARAMS_FILE, Params, load_settings, read_yaml
from ncf.pipeline.dvc import is_tracked, open_dvc_repo, require_up_to_date
from ncf.pipeline.export_settings import ExportSettings
from ncf.pipeline.quality_gate import Reference, check_quality
from ncf.pipeline.run_settings import RunSettings
from ncf.pipeline.user_files import check_outside_pipeline_outputs
from ncf.protocol.metrics import compute_metric_by_seed
from ncf.results.aggregation import EvaluateSettings
from ncf.results.metric_types import MetricName
from ncf.results.model_ranking import sort_by_simplicity

PUBLISHED_LABEL = "the published model"


class Candidate(NamedTuple):
    """An export to publish. Its files are copied only if they match `manifest_content`."""

    directory: Path
    manifest_content: bytes
    ranks_content: bytes | None  # of its run's ranks-validation.parquet

    def parse_ranks(self) -> pa.Table | None:
        if self.ranks_content is None:
            return None
        return read_table(VALIDATION_RANKS_FILE, content=self.ranks_content)

    def is_copied_to(self, version: Path) -> bool:
        """Return whether `version` is an intact copy of this export."""
        return (
            is_intact(version) and (version / MANIFEST_FILE).read_bytes() == self.manifest_content
        )

    def iterate_files(self) -> Iterator[tuple[str, bytes]]:
        """Yield the relative path and the content of each file of the published copy."""
        yield GITIGNORE_FILE, GITIGNORE_CONTENT
        for name, checksum in parse_file_checksums(self.manifest_content, self.directory).items():
            yield name, read_verified_file(self.directory / name, checksum)
        if self.ranks_content is not None:
            yield VALIDATION_RANKS_FILE, self.ranks_content
        yield MANIFEST_FILE, self.manifest_content


def publish_model(model_name: str, directory: Path, root: Path, allow_worse: bool) -> list[str]:
    """Publish the export of `model_name` from the project at `root`, and return the messages."""
    params = read_yaml(root / PARAMS_FILE)
    settings = load_settings(params, "export", ExportSettings)
    if model_name not in settings.models:
        raise UserError(
            f"export.models does not list {model_name!r}, so it has no export. Add it there and "
            f"run `dvc repro`, or publish a listed model: {', '.join(settings.models) or 'none'}."
        )
    settings.check_against(params)
    _check_destination(directory, root)

    # Read before the staleness check, so that it covers what is published.
    candidate = _read_candidate(model_name, settings.seed, root)
    baseline_directories = {} if allow_worse else _list_baseline_directories(model_name, params)
    require_up_to_date(EXPORTS_DIRECTORY / model_name, *baseline_directories.values(), root=root)
    metric = load_settings(params, "evaluate", EvaluateSettings).primary_metric
    metric_name = MetricName("full", metric)
    ranks = candidate.parse_ranks()

    with open_publication(directory) as publication:
        publication.check_ownership()
        current = publication.get_current_version()
        if current and candidate.is_copied_to(current):
            publication.remove_unused_versions()
            return [f"{directory} already serves this export of {model_name}."]
        lines = ["--allow-worse skips the comparisons on validation."]
        if not allow_worse:
            references = []
            if ranks is not None:
                references.append(_select_baseline(baseline_directories, metric_name, root))
                references.append(_read_published_reference(current))
            lines = check_quality(model_name, ranks, references, metric_name)
        version = publication.add_version(candidate.iterate_files())
        lines.append(f"Published {model_name} to {directory} as version {version.name}.")
        return lines + list_reinstall_notice(publication.find_previous_version(), version)


def _check_destination(directory: Path, root: Path) -> None:
    check_outside_pipeline_outputs(directory, str(directory), root)
    with open_dvc_repo(root) as repo:
        if any(is_tracked(repo, path) for path in (directory.absolute(), directory.resolve())):
            raise UserError(
                f"{directory} overlaps an output of DVC, which DVC may delete or replace. Publish "
                "to a directory of its own, such as one outside the project."
            )
    check_publishable(directory)


def _read_candidate(model_name: str, seed: int, root: Path) -> Candidate:
    export_directory = root / EXPORTS_DIRECTORY / model_name
    manifest_content = read_regular_file(export_directory / MANIFEST_FILE)
    parse_file_checksums(manifest_content, export_directory)  # rejects a damaged model.json
    manifest = json.loads(manifest_content)
    if keys.INSTALL_CHECKSUMS not in manifest:
        raise UserError(
            f"{export_directory} is out of date: an earlier version of ncf wrote it. Run "
            "`ncf upgrade` and `dvc repro`."
        )
    ranks_content = None
    if manifest[keys.VALIDATION]:
        model_directory = root / get_model_directory(model_name, seed)
        ranks_content = read_regular_file(model_directory / VALIDATION_RANKS_FILE)
    return Candidate(export_directory, manifest_content, ranks_content)


def _list_baseline_directories(model_name: str, params: Params) -> dict[str, Path]:
    """Return the directories of the baselines other than `model_name`, the simplest first."""
    names = sort_by_simplicity(load_settings(params, "run", RunSettings).baselines)
    return {name: get_model_directory(name, 0) for name in names if name != model_name}


def _select_baseline(
    directories: dict[str, Path], metric_name: MetricName, root: Path
) -> Reference:
    """Return the baseline of `directories` that is best on validation."""
    if not directories:
        return Reference("a baseline", None, "run.baselines lists no other model")
    ranks = {
        name: read_table(root / path / VALIDATION_RANKS_FILE) for name, path in directories.items()
    }
    # All have the same users, so sums order them as means do.
    best_name = max(
        ranks, key=lambda name: compute_metric_by_seed([ranks[name]], *metric_name).sum()
    )
    return Reference(f"the best baseline ({best_name})", ranks[best_name])


def _read_published_reference(version: Path | None) -> Reference:
    if version is None:
        return Reference(PUBLISHED_LABEL, None, "there is none yet")
    try:
        return Reference(PUBLISHED_LABEL, read_table(version / VALIDATION_RANKS_FILE))
    except UserError:
        return Reference(PUBLISHED_LABEL, None, "it has no readable validation ranks")
