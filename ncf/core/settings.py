"""Parse and validate the blocks of params.yaml as typed settings."""

import sys
from collections.abc import Mapping
from copy import deepcopy
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from ncf.core.errors import UserError

PARAMS_FILE = Path("params.yaml")
DATA_DIRECTORY = Path("data")
PROJECT_MARKER_FILES = (PARAMS_FILE, Path("dvc.yaml"), Path("stages/train.py"))

Params = Mapping[str, Any]
# The weight of popularity in a model's scores. None selects it on the validation split.
FallbackWeight = Annotated[float, Field(ge=0)] | None
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Settings(BaseModel):
    """One block of params.yaml. Unknown keys are rejected."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)
    extends: ClassVar[str | None] = None  # the name of a block that supplies default values
    space: ClassVar[dict[str, Any]] = {}  # the search space: choices, or low, high and log
    tuning_metric: ClassVar[str] = "sampled.ndcg@10"  # for a search, if there is no `stop_on`

    @field_validator("*", mode="before")
    @classmethod
    def _reject_booleans_as_numbers(cls, value: object, info: ValidationInfo) -> object:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and bool not in (annotation, *get_args(annotation)):
            raise ValueError("true and false are not allowed here")
        return value

    def check_against(self, params: Params) -> None:
        """Raise UserError if these settings conflict with another block of `params`."""

    def resolve_defaults(self, interactions: Any) -> Self:
        """Return these settings with each null value derived from the training `Interactions`."""
        return self


SettingsT = TypeVar("SettingsT", bound=Settings)


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the top-level mapping of a YAML file, as a copy that the caller may modify."""
    try:
        content = deepcopy(parse_yaml(path.read_bytes()))
    except FileNotFoundError:
        raise UserError(f"{path} not found. Run this command in the project's root.") from None
    except YAMLError as error:
        raise UserError(f"{path} is not valid YAML. Correct it:\n{error}") from None
    if not isinstance(content, dict):
        raise UserError(f"Invalid {path}: expected a mapping, with lines of the form `key: value`.")
    return content


@lru_cache(4)
def parse_yaml(content: bytes) -> Any:
    """Return the parsed document. It is cached, so the caller must not modify it."""
    return YAML(typ="safe").load(content)  # DVC's parser, so that both see the same values


def find_project_root(*start_paths: Path) -> Path | None:
    """Return the project that contains a start path, the working directory or the main script."""
    search_paths = [*start_paths, Path.cwd()]
    script_path = Path(getattr(sys.modules["__main__"], "__file__", "")).absolute()
    if not script_path.is_relative_to(sys.prefix):  # an installed script belongs to no project
        search_paths.append(script_path)
    for path in search_paths:
        for directory in (path, *path.parents):
            if all((directory / marker).is_file() for marker in PROJECT_MARKER_FILES):
                return directory
    return None


def load_settings(params: Params, block_name: str, settings_class: type[SettingsT]) -> SettingsT:
    """Return the validated settings of one block of `params`, merged over the block it extends."""
    if block_name not in params:
        raise UserError(f"params.yaml has no `{block_name}` block. Add one.")
    values = params[block_name] or {}
    if settings_class.extends and isinstance(values, dict):
        values = {**(params.get(settings_class.extends) or {}), **values}
    return parse_settings(values, block_name, settings_class)


def parse_settings(values: object, block_name: str, settings_class: type[SettingsT]) -> SettingsT:
    """Return `values` as settings, or raise UserError with one line per invalid key."""
    try:
        return settings_class.model_validate(values)
    except ValidationError as error:
        lines = [_format_error(details, block_name, settings_class) for details in error.errors()]
        raise UserError("\n".join(lines)) from None


def format_suggestion(unknown_name: str, valid_names: list[str]) -> str:
    """Return a sentence that suggests the closest valid name, or lists them all."""
    close_matches = get_close_matches(unknown_name, valid_names, n=1)
    if close_matches:
        return f"Did you mean `{close_matches[0]}`?"
    return f"Choose from: {', '.join(valid_names)}."


def _format_error(
    details: Mapping[str, Any], block_name: str, settings_class: type[Settings]
) -> str:
    """Return the message for one entry of pydantic's `ValidationError.errors()`."""
    location = [str(component) for component in details["loc"]]
    key = ".".join([block_name, *location])
    if details["type"] == "extra_forbidden":
        valid_names = _list_field_names(settings_class, location[:-1])
        hint = format_suggestion(location[-1], valid_names) if valid_names else "Remove it."
        return f"{key} is not a setting. {hint}"
    if details["type"] == "missing":
        return f"{key} is missing. Add it."
    reason = details["msg"].removeprefix("Value error, ")
    reason = reason[0].lower() + reason[1:]
    if not location and details["type"] == "value_error":  # the input is the whole block
        return f"{key}: {reason}."
    return f"{key} is {details['input']!r}: {reason}."


def _list_field_names(settings_class: type[Settings], location: list[str]) -> list[str]:
    """Return the fields of the nested model at `location`, or none if it is not a model."""
    annotation: Any = settings_class
    for field_name in location:
        annotation = annotation.model_fields[field_name].annotation
    return list(getattr(annotation, "model_fields", []))
