"""The `split` block of params.yaml."""

from collections.abc import Callable
from typing import Literal, Self

from pydantic import ValidationError, field_validator, model_validator

from ncf.core.settings import Seed, Settings
from ncf.preprocessing.cutoffs import Cutoff, parse_offset

TieRule = Literal["first", "together"]


class SplitSettings(Settings):
    method: Literal["latest", "random", "time", "given"] = "latest"
    ties: TieRule | None = None
    validation: bool = True
    seed: Seed = 0
    test_from: Cutoff = 0.9
    validation_from: Cutoff | None = None
    test_until: Cutoff | None = None
    held_out: Literal["all", "next"] = "all"
    cold_users: Literal["drop", "keep"] = "drop"

    @field_validator("test_from", "validation_from", "test_until", mode="wrap")
    @classmethod
    def _validate_cutoff(cls, value: object, parse: Callable[[object], object]) -> object:
        try:
            return parse(parse_offset(value))
        except ValidationError:  # it has one message for each member of the union
            raise ValueError(
                'expected a date such as "2024-03-01", a fraction between 0 and 1, or hours, days '
                'or weeks before the last event, such as "-12h", "-7d" or "-2w"'
            ) from None

    @model_validator(mode="after")
    def _validate_time_options(self) -> Self:
        changes = [
            f"`{key}: {default}`"
            for key, default, is_set in (
                ("test_until", "null", self.test_until is not None),
                ("held_out", "all", self.held_out == "next"),
                ("cold_users", "drop", self.cold_users == "keep"),
            )
            if is_set
        ]
        if self.method != "time" and changes:
            raise ValueError(
                "test_until, `held_out: next` and `cold_users: keep` need `method: time`, but "
                f"method is {self.method}. Change it, or set {' and '.join(changes)}"
            )
        return self
