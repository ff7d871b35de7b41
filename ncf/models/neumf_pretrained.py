"""NeuMF, initialized from a GMF and an MLP fitted on the same interactions with the same seed."""

from collections.abc import Mapping
from functools import partial

from pydantic import Field

from ncf.core.errors import UserError
from ncf.core.settings import Params, load_settings
from ncf.data.histories import Shape
from ncf.models import gmf, mlp, neumf
from ncf.protocol.capabilities import Capabilities
from ncf.protocol.fallback import remove_fallback_weights
from ncf.protocol.model import Model, Weights
from ncf.training.pairs import weight_keys as keys
from ncf.training.settings import Epochs, LearningRate, Penalty

CAPABILITIES = Capabilities(supports_new_events=False, extra_params_blocks=("neumf", "gmf", "mlp"))

PARENTS = ("gmf", "mlp")


class Settings(neumf.Settings):
    extends = "neumf"
    space = {
        "alpha": {"low": 0.3, "high": 1},
        "learning_rate": {"low": 3e-05, "high": 0.003, "log": True},
        "l2": {"low": 0.0003, "high": 0.03, "log": True},
        "dropout": {"low": 0, "high": 0.5},
    }
    alpha: float = Field(0.8, ge=0, le=1)  # GMF's fraction of the output weights
    learn_output: bool = True
    epochs: Epochs = 6
    learning_rate: LearningRate = 0.00005
    l2: Penalty = 0.01

    def check_against(self, params: Params) -> None:
        super().check_against(params)
        if not _get_seeds(params, "neumf_pretrained"):
            return
        gmf_factors = load_settings(params, "gmf", gmf.Settings).factors
        mlp_layers = load_settings(params, "mlp", mlp.Settings).layers
        errors = [
            *_list_parent_errors(params, "gmf", "factors", self.factors, gmf_factors),
            *_list_parent_errors(params, "mlp", "layers", self.layers, mlp_layers),
        ]
        if errors:
            raise UserError("\n".join(errors))


def _get_seeds(params: Params, model_name: str) -> set[int]:
    return {int(seed) for seed in params["run"].get(model_name, [])}


def _list_parent_errors(
    params: Params, parent: str, size_key: str, size: object, parent_size: object
) -> list[str]:
    errors = []
    missing_seeds = sorted(_get_seeds(params, "neumf_pretrained") - _get_seeds(params, parent))
    if missing_seeds:
        errors.append(
            f"Each seed in run.neumf_pretrained requires a {parent} with the same seed. "
            f"Add {missing_seeds} to run.{parent}."
        )
    if size != parent_size:
        errors.append(
            f"neumf_pretrained is initialized from {parent}, but neumf.{size_key} is {size} and "
            f"{parent}.{size_key} is {parent_size}. Set them to the same value."
        )
    return errors


def mix_parent_weights(alpha: float, parents: Mapping[str, Weights]) -> Weights:
    """Return NeuMF weights whose logit is alpha * GMF's + (1 - alpha) * the MLP's."""
    gmf_weights = parents["gmf"]
    mlp_weights = parents["mlp"]
    bias = alpha * gmf_weights[keys.BIAS_KEY] + (1 - alpha) * mlp_weights[keys.BIAS_KEY]
    return remove_fallback_weights(mlp_weights) | {
        keys.GMF_USERS_KEY: gmf_weights[keys.GMF_USERS_KEY],
        keys.GMF_ITEMS_KEY: gmf_weights[keys.GMF_ITEMS_KEY],
        keys.GMF_OUTPUT_KEY: alpha * gmf_weights[keys.GMF_OUTPUT_KEY],
        keys.MLP_OUTPUT_KEY: (1 - alpha) * mlp_weights[keys.MLP_OUTPUT_KEY],
        keys.BIAS_KEY: bias,
    }


def create(settings: Settings, shape: Shape, seed: int) -> Model:
    model = neumf.create(settings, shape, seed)
    model.start_from = partial(mix_parent_weights, settings.alpha)
    return model
