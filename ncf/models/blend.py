"""A weighted sum of other models' scores, trends and popularity, fitted on validation."""

from collections.abc import Mapping

from ncf.data.histories import Shape
from ncf.models._blend_settings import BlendSettings
from ncf.protocol.capabilities import Capabilities
from ncf.protocol.model import Model

CAPABILITIES = Capabilities(
    extra_params_blocks=("decay_net", "sasrec", "buy_again", "transitions", "content", "trending")
)
HAS_MEMBERS = True  # `create` also takes the models that `members` selects


class Settings(BlendSettings):
    space = {"l2": {"low": 0.1, "high": 300, "log": True}, "candidates": [20, 50, 100, 300]}


def create(settings: Settings, shape: Shape, seed: int, members: Mapping[str, Model]) -> Model:
    # Imported here, so that the params check does not load Numba.
    from ncf.models._blend_model import Blend

    return Blend(settings, seed, members)
