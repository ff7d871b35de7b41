"""What a built-in model declares about itself, read without importing its module.

Importing a model can load torch, Numba or SciPy, which takes seconds. So a model's
`CAPABILITIES = Capabilities(...)` takes only literal keyword arguments, and is parsed from source.
"""

import ast
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Feature = Literal["new_events", "similar_items"]


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """The defaults exclude a model from nothing, because serving still checks the loaded model."""

    supports_new_events: bool = True  # can score events that it was not trained on
    supports_similar_items: bool = True
    # Among baselines that are equally good, the report prefers the lowest rank.
    complexity_rank: float = math.inf
    # Its position among the default members of the blend. None is a member only on request.
    blend_rank: int | None = None
    # The blend's default for a further weight of its score, at most 1, on items with no training
    # rows. None gives it no such weight.
    cold_blend_weight: float | None = None
    # The blocks of params.yaml, beside its own, that affect its results.
    extra_params_blocks: tuple[str, ...] = ()
    # Its position among the models that an error message suggests. None is never suggested.
    suggestion_rank: int | None = None

    def has_feature(self, feature: Feature) -> bool:
        return self.supports_new_events if feature == "new_events" else self.supports_similar_items


def read_capabilities(module_path: Path) -> Capabilities:
    """Return the `CAPABILITIES` that a module's source assigns, or else the defaults."""
    for statement in ast.parse(module_path.read_bytes()).body:
        match statement:
            case ast.Assign([ast.Name("CAPABILITIES")], ast.Call(keywords=keywords)):
                arguments = {
                    str(keyword.arg): ast.literal_eval(keyword.value) for keyword in keywords
                }
                return Capabilities(**arguments)
    return Capabilities()
