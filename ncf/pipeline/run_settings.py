"""The `run` block of params.yaml, and the model directories that it selects."""

import shutil
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import AfterValidator, ConfigDict, StringConstraints

from ncf.artifacts import keys
from ncf.core.errors import UserError
from ncf.core.files import read_json
from ncf.core.settings import DATA_DIRECTORY, Params, Seed, Settings, load_settings
from ncf.pipeline.dvc import is_restorable_from_cache

MODELS_DIRECTORY = Path("data/models")
SEEDS_FILE = "seeds.json"  # beside the seed directories of a model
T = TypeVar("T")


def _reject_duplicates(values: list[T]) -> list[T]:
    if len(set(values)) < len(values):
        raise ValueError("each entry may appear only once")
    return values


Seeds = Annotated[list[Seed], AfterValidator(_reject_duplicates)]
ModelName = Annotated[str, StringConstraints(pattern=r"^\w+$")]  # DVC puts it in a shell command
ModelNames = Annotated[list[ModelName], AfterValidator(_reject_duplicates)]


class RunSettings(Settings):
    """Each key but `baselines` and `outside` names a model, and lists its training seeds."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Seeds]
    baselines: ModelNames = []
    outside: ModelNames = []

    @property
    def seeds(self) -> dict[str, list[int]]:
        return dict(self.model_extra or {})

    def get_model_directories(self, data_directory: Path = DATA_DIRECTORY) -> dict[str, list[Path]]:
        """Return the directory of each seed, for each model that has a seed."""
        seeds_by_model = self.seeds | {name: [0] for name in self.baselines + self.outside}
        return {
            name: [data_directory / "models" / name / str(seed) for seed in seeds]
            for name, seeds in seeds_by_model.items()
            if seeds
        }


def get_selected_model_directories(params: Params) -> dict[str, list[Path]]:
    """Return the directories of every model in `run`, external ones included."""
    return load_settings(params, "run", RunSettings).get_model_directories()


def get_trained_model_directories(params: Params) -> dict[str, list[Path]]:
    """Return the directories of the models in `run` that the pipeline trains."""
    settings = load_settings(params, "run", RunSettings)
    return {
        name: directories
        for name, directories in settings.get_model_directories().items()
        if name not in settings.outside
    }


def remove_unselected_models(params: Params) -> None:
    """Delete the model directories that `run` does not select, if DVC's cache can restore them.

    They would enter the hash of data/models, and so make dvc.lock differ between colleagues.
    """
    unselected_directories = set(MODELS_DIRECTORY.glob("*/*/"))
    for directories in get_selected_model_directories(params).values():
        unselected_directories.difference_update(directories)
    for directory in sorted(unselected_directories):
        if _is_stage_output(directory) and is_restorable_from_cache(directory):
            shutil.rmtree(directory)
            print(f"Removed {directory}, which `run` no longer selects. DVC's cache keeps it.")


def _is_stage_output(directory: Path) -> bool:
    """Return whether `directory` is at the path that its metadata names, not a copy or a link."""
    try:
        metadata = read_json(directory / keys.METADATA_FILE)
        expected_path = MODELS_DIRECTORY / metadata[keys.MODEL] / str(metadata[keys.SEED])
    except (UserError, KeyError, TypeError):
        return False
    return directory.resolve() == Path.cwd() / expected_path


def suggest_typed_baseline(params: Params) -> list[str]:
    """Return one line if event types are in use and `run` lacks their baseline, and else none."""
    has_targets = (params.get("binarize") or {}).get("targets") is not None
    if not has_targets or "buy_again" in get_trained_model_directories(params):
        return []
    return [
        "With event types, add buy_again to run.baselines. It lists each user's latest carted or "
        "viewed items that they have not bought, which is hard to beat."
    ]
