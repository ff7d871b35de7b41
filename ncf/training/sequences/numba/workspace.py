"""The buffers in which one thread computes a micro-batch's gradients."""

from typing import NamedTuple

import numpy as np

from ncf.kernels.simd import NARROW_LANES, allocate_aligned
from ncf.training.sequences.decay_net_weights import RATE_COUNT
from ncf.training.sequences.numba.encoder import Activations, GradientScratch, allocate_activations
from ncf.training.sequences.numba.layers import MatmulScratch, allocate_matmul_scratch
from ncf.training.sequences.numba.parameters import Parameters
from ncf.training.sequences.numba.softmax import Logits


class Workspace(NamedTuple):
    activations: Activations
    logits: Logits
    grad_states: np.ndarray  # (2, steps, width)
    gradient_scratch: GradientScratch
    matmul_scratch: MatmulScratch


def allocate_workspace(parameters: Parameters, event_count: int, column_count: int) -> Workspace:
    width, hidden = parameters.dense.output_weight.shape
    logits = Logits(
        negative_items=np.empty(column_count, np.int32),
        negative_embeddings=allocate_aligned(column_count, width),
        negative_biases=allocate_aligned(column_count),
        positive=allocate_aligned(event_count),
        negative=allocate_aligned(event_count, column_count),
        negative_weights=allocate_aligned(event_count, column_count),
        vector=allocate_aligned(NARROW_LANES),
    )
    layer_size = max(RATE_COUNT * width, hidden)
    return Workspace(
        activations=allocate_activations(parameters, event_count, event_count),
        logits=logits,
        grad_states=allocate_aligned(2, event_count, width),
        gradient_scratch=GradientScratch(
            allocate_aligned(event_count, RATE_COUNT, width), allocate_aligned(event_count, hidden)
        ),
        matmul_scratch=allocate_matmul_scratch(
            max(event_count, layer_size), max(column_count, layer_size)
        ),
    )
