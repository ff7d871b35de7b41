"""The `tune` block of params.yaml."""

from typing import Any, Self

from pydantic import Field, model_validator

from ncf.core.errors import UserError
from ncf.core.settings import Params, Seed, Settings, parse_settings
from ncf.models import import_model_module, load_model_spec
from ncf.protocol.metric_check import check_ranking_exists
from ncf.protocol.metrics import METRIC_NAME_PATTERN


class SearchRange(Settings):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.low > self.high or (self.log and self.low <= 0):
            raise ValueError("low must be at most high, and above 0 on a log scale")
        return self


SearchSpace = dict[str, SearchRange | list[Any]]  # a range or a list of choices, by setting name


class TuneSettings(Settings):
    figure: str | None = Field(None, pattern=METRIC_NAME_PATTERN)  # the metric to maximize
    round: int = Field(8, ge=1)  # trials per round
    seed: Seed = 0
    prune: bool = True
    spaces: dict[str, dict[str, Any]] = {}

    def build_search_space(self, model_name: str, params: Params) -> SearchSpace:
        """Return the model's default space with the overrides of `spaces`.

        Raises UserError unless each choice and each bound is a valid value of its setting.
        """
        default_entries = import_model_module(model_name).Settings.space
        space: SearchSpace = {}
        for setting_name, entry in (default_entries | self.spaces.get(model_name, {})).items():
            if entry is None:
                continue
            domain = _parse_domain(entry, f"tune.spaces.{model_name}.{setting_name}")
            values = domain if isinstance(domain, list) else [domain.low, domain.high]
            for value in values:
                _check_setting(model_name, setting_name, value, params)
            space[setting_name] = domain
        return space

    def check_against(self, params: Params) -> None:
        if self.figure:
            check_ranking_exists("tune.figure", self.figure, params)
        for model_name in self.spaces:
            self.build_search_space(model_name, params)


def _parse_domain(entry: object, key: str) -> SearchRange | list[Any]:
    if isinstance(entry, dict):
        return parse_settings(entry, key, SearchRange)
    if isinstance(entry, list) and entry:
        return entry
    raise UserError(f"{key} is {entry!r}: expected a list of choices, {{low, high}}, or null.")


def _check_setting(model_name: str, setting_name: str, value: object, params: Params) -> None:
    block = {**(params.get(model_name) or {}), setting_name: value}
    try:
        load_model_spec(model_name, {**params, model_name: block})
        if setting_name == "stop_on":
            check_ranking_exists(f"{model_name}.stop_on", str(value), params)
    except UserError as error:
        raise UserError(f"In tune.spaces: {error}") from None
