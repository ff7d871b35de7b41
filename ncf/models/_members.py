"""Select the models whose fits another model combines, and the seed of each."""

from ncf.core.errors import UserError
from ncf.core.settings import Params, format_suggestion
from ncf.models import get_capabilities, import_model_module, list_models


def has_members(model_name: str) -> bool:
    return getattr(import_model_module(model_name), "HAS_MEMBERS", False)


def list_required_modules(model_name: str, params: Params) -> list[str]:
    """Return the modules of the model and of its members, which it imports only by name."""
    module_names = list_models()
    return [module_names[name] for name in [model_name, *select_members(model_name, params, 0)]]


def select_members(model_name: str, params: Params, seed: int) -> dict[str, int]:
    """Return the seed of each member of `model_name`, by name. Most models have no members.

    A member gives the fit with `seed` if `run` has one, and else the fit with its first seed.
    """
    if not has_members(model_name):
        return {}
    seeds_by_model = _list_trained_seeds(params)
    seeds_by_model.pop(model_name, None)
    member_names = (params.get(model_name) or {}).get("members")
    if member_names is None:
        member_names = [
            name for name in seeds_by_model if get_capabilities(name).blend_rank is not None
        ]
        member_names.sort(key=lambda name: get_capabilities(name).blend_rank or 0)
    for name in member_names:
        _validate_member(f"{model_name}.members", name, list(seeds_by_model))
    return {
        name: seed if seed in seeds_by_model[name] else seeds_by_model[name][0]
        for name in member_names
    }


def _list_trained_seeds(params: Params) -> dict[str, list[int]]:
    run = params.get("run") or {}
    seeds_by_model = {
        name: [int(seed) for seed in seeds]
        for name, seeds in run.items()
        if seeds and name not in ("baselines", "outside")
    }
    return seeds_by_model | {name: [0] for name in run.get("baselines", [])}


def _validate_member(key: str, name: str, trained_names: list[str]) -> None:
    if name not in trained_names:
        raise UserError(
            f"{key} names `{name}`, which is not another model that `run` trains. Select it in "
            f"`run`, or remove it. {format_suggestion(name, trained_names)}"
        )
    if not get_capabilities(name).supports_new_events:
        raise UserError(
            f"{key} names {name}, which cannot score new events as every member must. Remove it."
        )
