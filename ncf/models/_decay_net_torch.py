"""decay_net's encoder in torch, which is the reference that the Numba kernels are tested on."""

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, linear

from ncf.training.sequences import decay_net_weights as keys
from ncf.training.sequences.decay_net_weights import INITIAL_RATES, create_encoder_weights
from ncf.training.sequences.scan import compute_decayed_sums
from ncf.training.sequences.steps import Steps
from ncf.training.settings import DecayNetSettings


class DecayNetEncoder(nn.Module):
    initial_rates: Tensor  # (rates, 1)

    def __init__(self, settings: DecayNetSettings, seed: int) -> None:
        super().__init__()
        for key, values in create_encoder_weights(settings.factors, settings.hidden, seed).items():
            self.register_parameter(key, nn.Parameter(torch.tensor(values)))
        self.register_buffer("initial_rates", torch.tensor(INITIAL_RATES), persistent=False)
        self.dropout = settings.dropout
        self.type_vector_width = settings.hidden

    def forward(self, x: Tensor, steps: Steps) -> Tensor:
        """Map step inputs, (steps, factors), to states, (output steps, factors)."""
        weights = dict(self.named_parameters())
        factors = x.shape[1]
        rate_scales = (1 + weights[keys.RATE_OFFSETS_KEY].view(-1, factors) / 4) ** 4
        rates = self.initial_rates * rate_scales  # (rates, factors)
        decay_factors = (1 + (rates if steps.is_ordered else 0 * rates)).reciprocal()
        sums = compute_decayed_sums(x, decay_factors, steps)  # (steps, rates, factors)
        sums = layer_norm(steps.outputs(sums), [factors])
        hidden = linear(
            sums.flatten(1), weights[keys.HIDDEN_WEIGHT_KEY], weights[keys.HIDDEN_BIAS_KEY]
        )
        if steps.type_vectors is not None:
            hidden = hidden + steps.outputs(steps.type_vectors)
        hidden = steps.dropout(hidden.relu(), self.dropout)  # (steps, hidden)
        output = linear(hidden, weights[keys.OUTPUT_WEIGHT_KEY], weights[keys.OUTPUT_BIAS_KEY])
        mixed = (sums * weights[keys.MIX_KEY].view(-1, factors)).sum(1)  # (steps, factors)
        return layer_norm(mixed + output, [factors])
