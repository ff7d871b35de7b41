"""Read the results of a git revision, a DVC experiment or the workspace."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import pyarrow as pa

from ncf.artifacts.keys import RANKS_FILE_PATTERN
from ncf.core.errors import UserError
from ncf.core.files import read_table
from ncf.core.settings import DATA_DIRECTORY, PARAMS_FILE, Params, parse_yaml, read_yaml
from ncf.ingest.settings import NO_TITLES_PATH
from ncf.pipeline.dvc import (
    find_stale_stages,
    open_dvc_filesystem,
    open_dvc_repo,
    require_up_to_date,
)
from ncf.results import keys
from ncf.results.aggregation import DETAILS_FILE, MEANS_FILE_PATTERN, compute_metric_mean
from ncf.results.revision import Revision
from ncf.results.segmentation import BUILT_IN_SEGMENTS, Segmentation
from ncf.results.segmenter import Segmenter

if TYPE_CHECKING:
    from dvc.repo import Repo

WORKSPACE = "workspace"
MEAN_TOLERANCE = 1e-5  # the stored means are rounded to 6 decimal places


def read_revision(name: str, split_name: str) -> Revision:
    """Return the results of revision `name`. Raise UserError if the workspace is out of date."""
    git_revision = None if name == WORKSPACE else name
    if git_revision is None:
        require_up_to_date(DETAILS_FILE)
    with open_dvc_repo(revision=git_revision) as repo:
        stale_stages = []
        if git_revision:
            stale_stages = find_stale_stages(repo, [DETAILS_FILE], is_revision=True)
        revision = _read_results(repo, name, split_name, stale_stages)
    _verify_means(revision)
    return revision


def read_segmentation(revision: Revision, name: str, split_name: str) -> Segmentation:
    """Return the segments of the revision's held-out items, whether its params list them or not.

    The split is the revision's own. A column is read from the source as it is on disk now.
    """
    ranks = next(iter(revision.ranks.values()))[0]
    if revision.name == WORKSPACE:
        segmenter = Segmenter(DATA_DIRECTORY, revision.params, "--by")
        return segmenter.build_segmentation(name, split_name, ranks)
    with TemporaryDirectory(prefix="ncf-") as directory_name:
        data_directory = Path(directory_name)
        _copy_split(revision.name, data_directory, has_ids=name not in BUILT_IN_SEGMENTS)
        segmenter = Segmenter(data_directory, {"source": _select_source(revision)}, "--by")
        return segmenter.build_segmentation(name, split_name, ranks)


def _copy_split(revision_name: str, output_directory: Path, has_ids: bool) -> None:
    """Copy the revision's data/split, and with `has_ids` its user and item ids, from DVC."""
    paths = ["reindexed/users.parquet", "reindexed/items.parquet"] if has_ids else []
    try:
        with open_dvc_repo(revision=revision_name) as repo, open_dvc_filesystem(repo) as filesystem:
            paths += [
                f"split/{Path(path).name}" for path in filesystem.ls("data/split", detail=False)
            ]
            for path in paths:
                (output_directory / path).parent.mkdir(exist_ok=True)
                (output_directory / path).write_bytes(filesystem.read_bytes(f"data/{path}"))
    except FileNotFoundError:
        raise _build_not_cached_error("data/split or data/reindexed", revision_name) from None


def _select_source(revision: Revision) -> Params:
    """Return the revision's `source` block, updated with the files that the workspace has now."""
    source = revision.params["source"]
    workspace_source = read_yaml(PARAMS_FILE)["source"]
    if not Path(source["path"]).exists():
        return workspace_source
    if source["path"] != workspace_source["path"] or workspace_source["items"] == NO_TITLES_PATH:
        return source
    return source | {key: workspace_source.get(key, {}) for key in ("items", "item_columns")}


def _build_not_cached_error(path: str, revision_name: str) -> UserError:
    return UserError(
        f"{path} of {revision_name} is neither in DVC's cache nor on a remote. Fetch it with "
        "`dvc pull`, or check that revision out and run `dvc repro`."
    )


def _read_results(repo: "Repo", name: str, split_name: str, stale_stages: list[str]) -> Revision:
    try:
        split_details = json.loads(_read_bytes(repo, DETAILS_FILE))[split_name]
        metric_means = json.loads(_read_bytes(repo, MEANS_FILE_PATTERN.format(split_name)))
    except FileNotFoundError:
        raise UserError(
            f"{name} has no metrics. Run `dvc repro`, and commit its results."
        ) from None
    if not split_details:
        raise UserError(f"{name} has no validation split. Pass --test.")
    seeds = {model: model_details[keys.SEEDS] for model, model_details in split_details.items()}
    ranks = {
        model: [_read_ranks(repo, name, model, seed, split_name) for seed in model_seeds]
        for model, model_seeds in seeds.items()
    }
    params = parse_yaml(_read_bytes(repo, PARAMS_FILE.name))
    return Revision(name, metric_means, ranks, stale_stages, seeds, params)


def _read_ranks(
    repo: "Repo", revision_name: str, model: str, seed: int, split_name: str
) -> pa.Table:
    path = f"data/models/{model}/{seed}/{RANKS_FILE_PATTERN.format(split_name)}"
    try:
        return read_table(path, content=_read_bytes(repo, path))
    except FileNotFoundError:
        raise _build_not_cached_error(path, revision_name) from None


def _read_bytes(repo: "Repo", path: str) -> bytes:
    with open_dvc_filesystem(repo) as filesystem:
        return filesystem.read_bytes(path)


def _verify_means(revision: Revision) -> None:
    """Raise UserError unless the stored ranks reproduce the means in metrics/."""
    for model, seed_ranks in revision.ranks.items():
        for ranking, metric in revision.list_per_user_metrics(model):
            stored_mean = revision.metric_means[model][ranking][metric]
            if abs(compute_metric_mean(seed_ranks, ranking, metric) - stored_mean) > MEAN_TOLERANCE:
                raise UserError(
                    f"In {revision.name}, metrics/ does not match data/models for {model}'s "
                    f"{ranking}.{metric}. Run `dvc repro`."
                )
