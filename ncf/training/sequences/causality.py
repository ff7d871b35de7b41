"""Probe an encoder before a fit, to reject a non-causal one and to detect use of torch's RNG."""

import math
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ncf.core.errors import UserError
from ncf.data.schema import ITEM
from ncf.data.sequences import Columns
from ncf.training.device import use_seed
from ncf.training.sequences.steps import Steps, measure_segments

SEGMENT_LENGTHS = (7, 2, 5)
RELATIVE_TOLERANCE = 1e-4  # for rounding, as in a convolution by FFT


class EncoderTraits(NamedTuple):
    uses_global_rng: bool  # then threads cannot train on it repeatably


def probe_encoder(
    encoder: nn.Module, factors: int, history: int, is_ordered: bool, columns: Columns | None = None
) -> EncoderTraits:
    """Raise UserError if changing a later step changes an earlier step's output.

    `columns` holds real values of the per-event columns that the encoder reads, and under
    ITEM, of `steps.items`.
    """
    positions = np.concatenate([np.arange(length) % history for length in SEGMENT_LENGTHS])
    with use_seed(0), torch.no_grad():
        encoder = deepcopy(encoder).cpu()
        for parameter in encoder.parameters():  # a branch that starts at zero would hide a leak
            if parameter.is_floating_point():
                fan_in = math.prod(parameter.shape[1:]) or 1
                parameter.add_(torch.randn_like(parameter), alpha=0.1 / math.sqrt(fan_in))
        x, replacement = torch.randn(2, len(positions), factors)
    column_samples = {}  # each (2, steps): the values, and their replacements
    for name, values in (columns or {}).items():
        indices = np.linspace(0, len(values) - 1, 2 * len(positions)).astype(int)
        column_samples[name] = torch.tensor(values[indices]).view(2, -1)
    original_columns = {name: samples[0] for name, samples in column_samples.items()}
    uses_global_rng = False
    for is_training in (True, False):
        encoder.train(is_training)
        expected, has_drawn = _run_encoder(encoder, x, original_columns, positions, is_ordered)
        uses_global_rng |= has_drawn
        if expected.shape != x.shape:
            raise UserError(
                f"The encoder turned an input of shape {tuple(x.shape)} into an output of shape "
                f"{tuple(expected.shape)}. Return one row of size `factors` for each step."
            )
        for step in range(1, len(x)):
            changed_x = torch.cat([x[:step], replacement[step:]])
            changed_columns = {
                name: torch.cat([samples[0, :step], samples[1, step:]])
                for name, samples in column_samples.items()
            }
            actual, _ = _run_encoder(encoder, changed_x, changed_columns, positions, is_ordered)
            if (actual - expected)[:step].abs().max() > RELATIVE_TOLERANCE * expected.abs().max():
                raise UserError(
                    f"The encoder {type(encoder).__name__} is not causal: changing a later step "
                    "changes an earlier step's output, so training would see the item that it "
                    "predicts. Use a causal mask or a unidirectional layer, and LayerNorm instead "
                    "of BatchNorm."
                )
    return EncoderTraits(uses_global_rng)


def _run_encoder(
    encoder: nn.Module,
    x: Tensor,
    columns: dict[str, Tensor],
    positions: np.ndarray,
    is_ordered: bool,
) -> tuple[Tensor, bool]:
    """Return the output with fixed dropout masks, and whether torch's generator advanced."""
    rng_key = 0 if encoder.training else None
    steps = Steps(
        position=torch.tensor(positions),
        is_ordered=is_ordered,
        segment_shape=measure_segments(positions),
        rng_key=rng_key,
        columns={name: values for name, values in columns.items() if name != ITEM},
        items=columns.get(ITEM),
    )
    with use_seed(0), torch.no_grad():
        rng_state = torch.get_rng_state()
        output = deepcopy(encoder)(x.clone(), steps)  # a call may update running statistics
        return output, not torch.equal(rng_state, torch.get_rng_state())
