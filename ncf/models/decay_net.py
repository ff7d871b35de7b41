"""NeuMF with the user's embedding replaced by decayed sums of the items in their history."""

from functools import partial

from ncf.core.settings import FallbackWeight
from ncf.data.histories import Shape
from ncf.protocol.capabilities import Capabilities
from ncf.protocol.model import Model
from ncf.training.settings import DecayNetSettings, LearningRate

CAPABILITIES = Capabilities(suggestion_rank=0, blend_rank=0)


class Settings(DecayNetSettings):
    space = DecayNetSettings.space | {"hidden": [128, 256, 512]}

    learning_rate: LearningRate = 0.008
    fallback: FallbackWeight = None


def create(settings: Settings, shape: Shape, seed: int) -> Model:
    # Imported here, so that the params check does not load Numba.
    from ncf.training.sequences.numba.model import NumbaDecayNet

    return NumbaDecayNet(settings, shape, seed, partial(create_torch_model, settings, shape, seed))


def create_torch_model(settings: Settings, shape: Shape, seed: int) -> Model:
    # Imported here, because torch is slow to load and serving does not need it.
    from ncf.models._decay_net_torch import DecayNetEncoder
    from ncf.training.sequences.model import SequenceModel

    return SequenceModel(partial(DecayNetEncoder, settings, seed), settings, shape, seed)
