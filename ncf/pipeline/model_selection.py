"""Open the model or the dataset that a command names, or choose the project's default model.

The pipeline's modules are imported lazily: an export directory needs none, and DVC loads slowly.
"""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ncf.artifacts.export_files import EXPORTS_DIRECTORY
from ncf.core.errors import UserError
from ncf.core.files import read_json
from ncf.core.settings import (
    DATA_DIRECTORY,
    PARAMS_FILE,
    Params,
    find_project_root,
    format_suggestion,
    load_settings,
    read_yaml,
)
from ncf.models import get_capabilities
from ncf.protocol.capabilities import Feature
from ncf.serving.catalog import CatalogUpdate, apply_catalog
from ncf.serving.recommender import Recommender
from ncf.serving.storage import read_recommender

if TYPE_CHECKING:
    from ncf.data.dataset import Dataset


class SelectedModel(NamedTuple):
    recommender: Recommender
    description: str  # tells the user which model was opened


def open_recommender(
    model: str | Path | None, required_feature: Feature | None = None, *, trust_code: bool = False
) -> SelectedModel:
    """Open `model`, which is an export directory or the name of a model in the current project.

    The default is the first of export.models, else the best model on validation, else the first
    model in `run`. Models that have `required_feature` take precedence.
    `trust_code` allows an export outside the current project to run the code that it contains.
    """
    if model and (Path(model).is_dir() or not str(model).isidentifier()):
        return SelectedModel(read_recommender(Path(model), trust_code=trust_code), str(model))
    root = _require_project_root(
        "Run from a project directory, or pass an export directory as the model."
    )
    return _open_project_model(root, str(model or ""), required_feature)


def apply_catalog_file(recommender: Recommender, path: Path) -> CatalogUpdate:
    """Return the recommender with the items of the file, and warnings. Its model is changed."""
    from ncf.ingest.catalog import read_catalog
    from ncf.ingest.stored_source import parse_stored_source

    table, read_warnings = read_catalog(path, parse_stored_source(recommender.metadata).settings)
    recommender, update_warnings = apply_catalog(recommender, table)
    return CatalogUpdate(recommender, read_warnings + update_warnings)


def open_current_dataset() -> "Dataset":
    """Return the current project's dataset. Raise UserError if it is out of date."""
    from ncf.data.dataset import Dataset
    from ncf.pipeline.dvc import require_up_to_date

    root = _require_project_root("Run from a project directory.")
    require_up_to_date("data/evaluation", root=root)
    return Dataset(root / DATA_DIRECTORY)


def _require_project_root(hint: str) -> Path:
    root = find_project_root()
    if root is None:
        raise UserError(f"No ncf project found in {Path.cwd()} or its parents. {hint}")
    return root


def _has_feature(model_name: str, feature: Feature | None) -> bool:
    return feature is None or get_capabilities(model_name).has_feature(feature)


def _open_project_model(root: Path, model_name: str, feature: Feature | None) -> SelectedModel:
    """Open the export of `model_name`, or else its tested model. An empty name is the default."""
    from ncf.ingest.settings import SourceSettings
    from ncf.pipeline.dvc import require_up_to_date
    from ncf.pipeline.export_settings import ExportSettings
    from ncf.pipeline.exporting import load_tested_recommender
    from ncf.pipeline.run_settings import get_trained_model_directories

    params = read_yaml(root / PARAMS_FILE)
    export_settings = load_settings(params, "export", ExportSettings)
    model_directories = get_trained_model_directories(params)
    if not model_name:
        capable_names = (name for name in export_settings.models if _has_feature(name, feature))
        model_name = next(capable_names, "")
    if model_name in export_settings.models:
        export_settings.check_against(params)
        export_directory = EXPORTS_DIRECTORY / model_name
        require_up_to_date(export_directory, root=root)
        recommender = read_recommender(root / export_directory, trust_code=True)
        return SelectedModel(recommender, str(export_directory))

    if not model_directories:
        raise UserError("`run` selects no model to train. Give one a seed, as in `gmf: [0]`.")
    if not model_name:
        model_name = _select_best_model(root, params, model_directories, feature)
    if model_name not in model_directories:
        suggestion = format_suggestion(model_name, list(model_directories))
        raise UserError(f"`run` selects no model `{model_name}`. {suggestion}")
    model_directory = model_directories[model_name][0]
    require_up_to_date(model_directory, root=root)
    source = load_settings(params, "source", SourceSettings)
    return SelectedModel(
        load_tested_recommender(root / model_directory, source),
        f"{model_name} as tested, which was not trained on the held-out rows (see export.models)",
    )


def _select_best_model(
    root: Path, params: Params, model_names: Collection[str], feature: Feature | None
) -> str:
    """Return the best of `model_names` on validation, preferring those that have `feature`."""
    from ncf.pipeline.dvc import require_up_to_date
    from ncf.results.aggregation import DETAILS_FILE, EvaluateSettings
    from ncf.results.model_ranking import rank_models

    require_up_to_date(DETAILS_FILE, root=root)
    metric = load_settings(params, "evaluate", EvaluateSettings).primary_metric
    validation_details = read_json(root / DETAILS_FILE)["validation"]
    ranked_names = [name for name in rank_models(validation_details, metric) if name in model_names]
    candidates = ranked_names or list(model_names)  # nothing is ranked without a validation split
    return next((name for name in candidates if _has_feature(name, feature)), candidates[0])
