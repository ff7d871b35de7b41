"""The settings of the neural models. This imports no torch, so that the params check is fast."""

from collections.abc import Callable
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from ncf.core.settings import FallbackWeight, Params, Settings
from ncf.data.histories import Interactions
from ncf.protocol.metric_check import check_ranking_exists
from ncf.protocol.metrics import METRIC_NAME_PATTERN

Epochs = Annotated[int, Field(ge=1, le=100_000)]
Negatives = Annotated[int, Field(ge=1, le=1000)]
BatchSize = Annotated[int, Field(ge=1, le=2**26)]
LearningRate = Annotated[float, Field(gt=0, le=10)]
Penalty = Annotated[float, Field(ge=0, le=1000)]
Dropout = Annotated[float, Field(ge=0, lt=1)]
Factors = Annotated[int, Field(ge=1, le=65536)]
NegativeCount = Annotated[int, Field(ge=1, le=65536)] | Literal["all"]
History = Annotated[int, Field(ge=1, le=100_000)]

MIN_SHARED_NEGATIVES = 8


class LoopSettings(Settings):
    """The settings of the training loop."""

    warmup_fraction: ClassVar[float] = 0  # of all steps, during which the learning rate rises
    epochs: Epochs = 20
    batch_size: BatchSize = 1024  # examples, negatives included
    learning_rate: LearningRate = 0.005
    schedule: Literal["linear", "constant"] = "linear"  # linear decays to 0 over `epochs`
    stop_on: str = Field("sampled.ndcg@10", pattern=METRIC_NAME_PATTERN)
    patience: int = Field(10, ge=1)  # epochs without improvement on validation before stopping
    refit: bool = True
    fallback: FallbackWeight = 0
    device: str = Field("cpu", pattern=r"^(cpu|cuda(:\d+)?)$")

    def check_against(self, params: Params) -> None:
        check_ranking_exists("A model's stop_on", self.stop_on, params)


class TrainingSettings(LoopSettings):
    """The settings of a model that scores (user, item) pairs."""

    space = {
        "learning_rate": {"low": 0.001, "high": 0.02, "log": True},
        "l2": {"low": 0.0001, "high": 0.03, "log": True},
        "negatives": [4, 8],
    }
    loss: Literal["log", "bpr"] = "log"
    negatives: Negatives = 4  # for each positive, redrawn in each epoch
    l2: Penalty = 0.0  # each example adds l2 / 2 times its embeddings' squared norm
    stepper: Literal["auto", "torch"] = "auto"
    precision: Literal["float32", "bf16"] = "float32"

    @model_validator(mode="after")
    def _validate_bpr_batch_size(self) -> Self:
        if self.loss == "bpr" and self.batch_size % 2:
            raise ValueError(
                f"batch_size is {self.batch_size}, but must be even: bpr takes examples in pairs"
            )
        return self


class SequenceSettings(LoopSettings):
    """The settings of a sequential model."""

    warmup_fraction = 0.03
    space = {
        "factors": [64, 128],
        "dropout": {"low": 0, "high": 0.6},
        "learning_rate": {"low": 0.001, "high": 0.02, "log": True},
        "weight_decay": {"low": 0.01, "high": 5, "log": True},
    }
    epochs: Epochs | None = None  # type: ignore[assignment]
    batch_size: BatchSize = 2048  # events
    stop_on: str = Field("full.ndcg@10", pattern=METRIC_NAME_PATTERN)
    factors: Factors = 64
    tied: bool = True  # whether inputs and outputs share one item embedding table
    dropout: Dropout = 0.2
    weight_decay: float | None = Field(None, ge=0, le=100)
    loss: Literal["softmax", "log", "bpr"] = "softmax"
    negatives: NegativeCount = 256
    history: History = 1000  # the maximum number of input steps

    @field_validator("negatives", mode="wrap")
    @classmethod
    def _validate_negatives(cls, value: object, parse: Callable[[object], object]) -> object:
        try:
            return parse(value)
        except ValidationError:
            raise ValueError("expected an integer from 1 to 65536, or all") from None

    @property
    def shares_negatives(self) -> bool:
        """Whether the steps of a batch share their negatives. Otherwise each draws its own."""
        return self.negatives == "all" or self.negatives >= MIN_SHARED_NEGATIVES

    def resolve_defaults(self, interactions: Interactions) -> Self:
        event_count = len(interactions.all_events.user)
        epochs = self.epochs or min(30, max(2, round(8000 / event_count**0.5)))
        weight_decay = self.weight_decay
        if weight_decay is None:
            weight_decay = _compute_default_weight_decay(interactions)
        return self.model_copy(update={"epochs": epochs, "weight_decay": weight_decay})


def _compute_default_weight_decay(interactions: Interactions) -> float:
    """Return more decay for larger baskets, which leave fewer steps to learn from."""
    sequences = interactions.all_events.sequences
    mean_step_size = 1.0
    if sequences.has_baskets:
        mean_step_size = float(len(sequences.items) / sequences.is_group_start.sum())
    return round(min(3 if interactions.repeats else 1, 0.1 * mean_step_size**2), 2)


class DecayNetSettings(SequenceSettings):
    hidden: Factors = 128
    stepper: Literal["auto", "torch"] = "auto"

    @property
    def needs_torch(self) -> bool:
        """Whether Numba cannot train it. The kernels support only shared-negative CPU softmax."""
        allows_numba = self.stepper == "auto" and self.device == "cpu"
        return not (allows_numba and self.loss == "softmax" and self.shares_negatives)


class LayeredSettings(TrainingSettings):
    """The settings of a pair model with a multilayer perceptron."""

    space = TrainingSettings.space | {
        "layers": [[64, 32, 16, 8], [128, 64, 32, 16], [128, 64]],
        "dropout": {"low": 0, "high": 0.5},
    }
    layers: list[Annotated[int, Field(ge=1, le=65536)]] = Field([64, 32, 16, 8], min_length=1)
    dropout: Dropout = 0.0

    @field_validator("layers")
    @classmethod
    def _validate_first_layer(cls, layers: list[int]) -> list[int]:
        if layers[0] < 2:
            raise ValueError("the first layer holds two embeddings, so it must be at least 2")
        return layers
