"""The first stage: validate the params, keep inputs out of git, and write the fingerprints."""

from pathlib import Path

from ncf.core.errors import UserError
from ncf.core.files import write_json
from ncf.core.settings import Params, load_settings
from ncf.ingest.settings import SourceSettings
from ncf.models import list_models
from ncf.models._members import list_required_modules
from ncf.pipeline.check_params import check_params
from ncf.pipeline.dvc import FIRST_STAGE, read_stages
from ncf.pipeline.external_settings import ExternalSettings
from ncf.pipeline.fingerprints import (
    VERSIONS_FILE,
    Fingerprint,
    compute_fingerprint,
    write_fingerprint,
)
from ncf.pipeline.guard import STAGE_CACHE_FILE
from ncf.pipeline.run_settings import (
    SEEDS_FILE,
    get_trained_model_directories,
    suggest_typed_baseline,
)
from ncf.pipeline.serving_requirements import compute_install_fingerprint
from ncf.pipeline.user_files import exclude_from_git


def run_preflight(params: Params) -> str:
    """Run the first stage, and return its summary line."""
    # Before validation, so that a log stays out of git even if the params are invalid.
    for path in load_settings(params, "source", SourceSettings).private_input_paths:
        exclude_from_git(path)
    check_params(params)
    for path in load_settings(params, "outside", ExternalSettings).paths.values():
        exclude_from_git(path)
    _write_fingerprints(params)
    _write_seed_lists(params)
    return "\n".join(["The params are valid.", *suggest_typed_baseline(params)])


def _write_fingerprints(params: Params) -> None:
    stages = read_stages()
    library_versions: dict[str, str] = {}
    for path in sorted({path for stage in stages.values() for path in stage.fingerprint_paths}):
        script_name, _, model_name = path.name.partition("-")  # such as split, or train-gmf
        module_names = _list_model_modules(script_name, model_name, params)
        fingerprint = compute_fingerprint([f"stages.{script_name}", *module_names])
        if script_name == "export":
            fingerprint = fingerprint.merge(compute_install_fingerprint(module_names))
        _check_code_is_tracked(fingerprint, model_name or script_name, stages[FIRST_STAGE].deps)
        write_fingerprint(fingerprint, path)
        library_versions |= fingerprint.library_versions
    entries = {name: stage.to_json() for name, stage in stages.items() if stage.fingerprint_paths}
    write_json(entries, STAGE_CACHE_FILE)
    write_json(dict(sorted(library_versions.items())), VERSIONS_FILE)


def _write_seed_lists(params: Params) -> None:
    """Write the seeds that `run` selects into the directory of each model that dvc.yaml lists.

    DVC has no optional dependency. With this file, the directory exists even if no seed is trained.
    """
    model_directories = get_trained_model_directories(params)
    for path in map(Path, read_stages()[FIRST_STAGE].outs):
        if path.name == SEEDS_FILE:
            directories = model_directories.get(path.parent.name, [])
            write_json([int(directory.name) for directory in directories], path)


def _list_model_modules(script_name: str, model_name: str, params: Params) -> list[str]:
    """Return the modules of the models that a stage script imports by name."""
    models = list_models()
    if script_name == "outside":  # an external export may hold any built-in model
        return [module for module in models.values() if module.startswith("ncf.")]
    return list_required_modules(model_name, params) if model_name in models else []


def _check_code_is_tracked(fingerprint: Fingerprint, label: str, tracked_paths: list[str]) -> None:
    """Reject a file whose edits would not rerun the first stage, and so update no fingerprint."""
    for file in fingerprint.file_digests:
        if not any(Path(file).is_relative_to(path) for path in ["ncf", *tracked_paths]):
            raise UserError(
                f"{label} imports {file}, which DVC does not check for changes. Move it into "
                f"models/, or add it to the deps of {FIRST_STAGE} in dvc.yaml."
            )
