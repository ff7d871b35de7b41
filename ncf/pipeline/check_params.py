"""Validate params.yaml, and report all of its errors together."""

from collections.abc import Callable
from difflib import get_close_matches
from functools import partial
from pathlib import Path

from ncf.core.errors import UserError
from ncf.core.settings import Params, Settings, format_suggestion, load_settings
from ncf.ingest.settings import SourceSettings
from ncf.models import import_model_module, list_models
from ncf.models._members import select_members
from ncf.pipeline.check_segments import check_segment_names
from ncf.pipeline.dvc import read_stages
from ncf.pipeline.export_settings import ExportSettings
from ncf.pipeline.external_settings import ExternalSettings
from ncf.pipeline.fingerprints import FINGERPRINT_DIRECTORY
from ncf.pipeline.run_settings import (
    MODELS_DIRECTORY,
    RunSettings,
    get_selected_model_directories,
    get_trained_model_directories,
)
from ncf.pipeline.tune_settings import TuneSettings
from ncf.pipeline.user_files import check_outside_pipeline_outputs
from ncf.preprocessing.binarize import BinarizeSettings
from ncf.preprocessing.evaluation_set import EvaluateSetSettings
from ncf.preprocessing.negatives import NegativesSettings
from ncf.preprocessing.split_settings import SplitSettings
from ncf.results.aggregation import EvaluateSettings

PIPELINE_BLOCKS: dict[str, type[Settings]] = {
    "source": SourceSettings,
    "binarize": BinarizeSettings,
    "split": SplitSettings,
    "negatives": NegativesSettings,
    "evaluate_set": EvaluateSetSettings,
    "run": RunSettings,
    "outside": ExternalSettings,
    "evaluate": EvaluateSettings,
    "export": ExportSettings,
    "tune": TuneSettings,
}
MISSPELLING_SIMILARITY = 0.8  # difflib's ratio, from which an unused block counts as a typo


def check_params(params: Params) -> None:
    """Raise UserError if `params` is invalid. Imports only the models that `run` selects."""
    # The second group of checks reads these blocks, so they must parse first.
    _run_checks(
        [
            partial(load_settings, params, block_name, settings_class)
            for block_name, settings_class in PIPELINE_BLOCKS.items()
        ]
    )
    block_names = [*PIPELINE_BLOCKS, *get_trained_model_directories(params)]
    _run_checks(
        [
            *(partial(_check_block, params, block_name) for block_name in block_names),
            partial(_check_block_names, params),
            partial(_check_training_stages, params),
            partial(_check_input_paths, params),
            partial(check_segment_names, params),
        ]
    )


def _run_checks(checks: list[Callable[[], object]]) -> None:
    """Run every check, and raise one UserError with their distinct messages."""
    error_lines = []
    for check in checks:
        try:
            check()
        except UserError as error:
            error_lines += str(error).splitlines()
    if error_lines:
        raise UserError("\n  ".join(["params.yaml is invalid:", *dict.fromkeys(error_lines)]))


def _check_block(params: Params, block_name: str) -> None:
    settings_class = PIPELINE_BLOCKS.get(block_name) or import_model_module(block_name).Settings
    load_settings(params, block_name, settings_class).check_against(params)


def _check_block_names(params: Params) -> None:
    """Reject an unused block whose name resembles one of ncf's. Other blocks are the user's."""
    valid_names = [*PIPELINE_BLOCKS, *list_models()]
    pipeline_text = Path("dvc.yaml").read_text("utf-8")
    tracked_names = {name for stage in read_stages().values() for name in stage.param_blocks}
    for name in map(str, params.keys() - {*valid_names, *tracked_names}):
        is_similar = get_close_matches(name, valid_names, cutoff=MISSPELLING_SIMILARITY)
        if is_similar and name not in pipeline_text:
            raise UserError(
                f"Unknown block `{name}`: no stage reads it. {format_suggestion(name, valid_names)}"
            )


def _check_training_stages(params: Params) -> None:
    """Require a stage for each selected model, with the model's fingerprint in its deps."""
    stage_by_output = {Path(out): stage for stage in read_stages().values() for out in stage.outs}
    model_directories = get_selected_model_directories(params)
    if not model_directories:
        raise UserError("`run` selects no model. List a seed for one, such as `gmf: [0]`.")
    for model_name in model_directories.keys() & list_models():
        stage = stage_by_output.get(model_directories[model_name][0])
        if not stage:
            raise UserError(
                f"run.{model_name} has seeds, but dvc.yaml has no stage that trains {model_name}. "
                "Add one, or list the model under run.baselines."
            )
        fingerprint_path = FINGERPRINT_DIRECTORY / f"train-{model_name}"
        if fingerprint_path not in stage.fingerprint_paths:
            raise UserError(
                f"The stage that trains {model_name} would not rerun after a code change. "
                f"Add {fingerprint_path} to its deps in dvc.yaml."
            )
        for member_name in select_members(model_name, params, 0):
            member_directory = MODELS_DIRECTORY / member_name
            if member_directory not in map(Path, stage.deps):
                raise UserError(
                    f"The stage that trains {model_name} would not rerun after its member "
                    f"{member_name}. Add {member_directory.as_posix()} to its deps in dvc.yaml."
                )


def _check_input_paths(params: Params) -> None:
    # An input may be missing if a stage creates it, or if DVC tracks it and has yet to pull it.
    outputs = [out for stage in read_stages().values() for out in stage.outs]
    input_paths = dict(load_settings(params, "source", SourceSettings).input_paths)
    for name, external_path in load_settings(params, "outside", ExternalSettings).paths.items():
        input_paths[f"outside.{name}"] = str(external_path)
    for key, path in input_paths.items():
        check_outside_pipeline_outputs(Path(path), f"{key} ({path})")
        if Path(path).exists() or any(Path(path).is_relative_to(out) for out in outputs):
            continue
        hint = "Correct the path."
        if path.startswith("~"):
            hint = "Use the full path: DVC does not expand `~`."
        raise UserError(f"{key} is {path!r}, which does not exist. {hint}")
