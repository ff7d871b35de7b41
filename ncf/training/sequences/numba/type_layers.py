"""The event types' layers of decay_net's encoder. Without types, these kernels do nothing."""

import numpy as np

from ncf.kernels.jit import inlined, kernel
from ncf.training.sequences.batch import BatchArrays
from ncf.training.sequences.numba.layers import fill_zeros
from ncf.training.sequences.numba.parameters import Parameters


@inlined
def _add_fraction(out: np.ndarray, fraction: float, values: np.ndarray) -> None:
    if fraction:
        for unit in range(len(out)):
            out[unit] += fraction * values[unit]


@kernel
def add_type_vectors(
    hidden: np.ndarray, vectors: np.ndarray, fractions: np.ndarray, output_steps: np.ndarray
) -> None:
    """Add fractions[output_steps] @ vectors to `hidden`."""
    for output, step in enumerate(output_steps):
        for row in range(len(vectors)):
            _add_fraction(hidden[output], fractions[step, row], vectors[row])


@kernel
def type_vectors_backward(
    grad_vectors: np.ndarray, grad_hidden: np.ndarray, fractions: np.ndarray
) -> None:
    fill_zeros(grad_vectors)
    for step in range(len(grad_hidden)):
        for row in range(len(grad_vectors)):
            _add_fraction(grad_vectors[row], fractions[step, row], grad_hidden[step])


@kernel
def type_scales_backward(
    gradients: np.ndarray, grad_scales: np.ndarray, parameters: Parameters, batch: BatchArrays
) -> None:
    """Replace the gradients of the events' scaled embeddings by those of their embeddings."""
    fill_zeros(grad_scales)
    for event, event_type in enumerate(batch.types):
        gradient = gradients[event]
        embedding = parameters.inputs[batch.items[event]]
        scales = parameters.dense.type_scales[event_type]
        grad_row = grad_scales[event_type]
        for channel in range(len(gradient)):
            grad_row[channel] += gradient[channel] * embedding[channel]
            gradient[channel] *= scales[channel]
