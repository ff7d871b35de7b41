"""Restore a model from its stored weights and their metadata."""

from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from ncf.artifacts import keys
from ncf.core.errors import UserError
from ncf.core.tensor_files import read_weights
from ncf.data.histories import Shape
from ncf.models import build_model_spec, import_model_module
from ncf.protocol.model import Model, Weights
from ncf.protocol.model_spec import ModelSpec

ModelImporter = Callable[[str], ModuleType]  # takes the name of a model


def describe_model(spec: ModelSpec) -> dict[str, Any]:
    """Return the metadata from which `restore_model_spec` rebuilds `spec`."""
    metadata = {
        keys.MODEL: spec.name,
        keys.SEED: spec.seed,
        keys.SETTINGS: spec.settings.model_dump(),
    }
    if spec.members is not None:
        metadata[keys.MEMBERS] = [describe_model(member) for member in spec.members.values()]
    return metadata


def list_model_names(metadata: Mapping[str, Any]) -> list[str]:
    """Return the name of the model that `metadata` describes, and those of its members."""
    return [model[keys.MODEL] for model in [metadata, *metadata.get(keys.MEMBERS, [])]]


def restore_model_spec(
    metadata: Mapping[str, Any], import_model: ModelImporter = import_model_module
) -> ModelSpec:
    """Return the spec that `metadata` describes. Its parents have no weights."""
    model_name = metadata[keys.MODEL]
    params = {model_name: metadata[keys.SETTINGS]}
    spec = build_model_spec(model_name, import_model(model_name), params, metadata[keys.SEED])
    if keys.MEMBERS not in metadata:
        return spec
    return spec.with_members(
        [restore_model_spec(member, import_model) for member in metadata[keys.MEMBERS]]
    )


def read_model(path: Path) -> tuple[Model, dict[str, Any]]:
    """Return the model in the weights file `path`, and the file's metadata."""
    weights, metadata = read_weights(path)
    return restore_model(weights, metadata, path), metadata


def restore_model(
    weights: Weights,
    metadata: Mapping[str, Any],
    path: Path,
    import_model: ModelImporter = import_model_module,
) -> Model:
    """Return the model that was stored in `path`."""
    shape = Shape(metadata[keys.USER_COUNT], metadata[keys.ITEM_COUNT])
    model = restore_model_spec(metadata, import_model).create_model(shape)
    try:
        model.load(weights)
    except (KeyError, RuntimeError, ValueError):
        raise UserError(
            f"The weights in {path} do not match the current code of {metadata[keys.MODEL]}. Load "
            "them at the commit that wrote them, or write them again with `dvc repro`."
        ) from None
    return model
