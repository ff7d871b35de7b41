"""decay_net's encoder, from item ids to one state for each step, forward and backward."""

from typing import NamedTuple

import numpy as np

from ncf.kernels.jit import inlined, kernel
from ncf.kernels.simd import allocate_aligned
from ncf.training.sequences.batch import BatchArrays
from ncf.training.sequences.decay_net_weights import INITIAL_RATES, RATE_COUNT
from ncf.training.sequences.numba.dropout import allocate_random_words, fill_dropout_scales
from ncf.training.sequences.numba.layers import (
    MatmulScratch,
    add_weighted_sum,
    compute_decayed_sums,
    copy_vector,
    decayed_sums_backward,
    fill_zeros,
    layer_norm,
    layer_norm_backward,
    linear,
    linear_backward,
    multiply_in_place,
    weighted_sum_backward,
)
from ncf.training.sequences.numba.parameters import DenseParameters, Parameters
from ncf.training.sequences.numba.type_layers import (
    add_type_vectors,
    type_scales_backward,
    type_vectors_backward,
)


class Activations(NamedTuple):
    """Buffers whose first rows a batch uses. The backward pass reads what the forward pass left."""

    decay: np.ndarray  # (3, RATE_COUNT, width): the decay factors, then two scratch rows
    input_scales: np.ndarray  # (events, width): the dropout mask
    step_inputs: np.ndarray  # (steps, width)
    sums: np.ndarray  # (steps, RATE_COUNT, width)
    normalized_sums: np.ndarray  # (outputs, RATE_COUNT, width)
    sum_scales: np.ndarray  # (outputs, RATE_COUNT)
    hidden: np.ndarray  # (outputs, hidden)
    hidden_scales: np.ndarray  # (outputs, hidden): the dropout mask, times ReLU's
    states: np.ndarray  # (outputs, width)
    state_scales: np.ndarray  # (outputs,)
    random_words: np.ndarray


class GradientScratch(NamedTuple):
    sums: np.ndarray  # (steps, RATE_COUNT, width)
    hidden: np.ndarray  # (steps, hidden)


def allocate_activations(
    parameters: Parameters, event_count: int, output_count: int
) -> Activations:
    width, hidden = parameters.dense.output_weight.shape
    return Activations(
        decay=allocate_aligned(3, RATE_COUNT, width),
        input_scales=allocate_aligned(event_count, width),
        step_inputs=allocate_aligned(event_count, width),
        sums=allocate_aligned(event_count, RATE_COUNT, width),
        normalized_sums=allocate_aligned(output_count, RATE_COUNT, width),
        sum_scales=np.empty((output_count, RATE_COUNT), np.float32),
        hidden=allocate_aligned(output_count, hidden),
        hidden_scales=allocate_aligned(output_count, hidden),
        states=allocate_aligned(output_count, width),
        state_scales=np.empty(output_count, np.float32),
        random_words=allocate_random_words(max(event_count * width, output_count * hidden)),
    )


@inlined
def _compute_rate_terms(parameters: Parameters, k: int, channel: int) -> tuple[float, float, float]:
    """Return the initial rate, the base of the fourth power, and its cube."""
    initial_rate = INITIAL_RATES[k, 0] * np.float32(parameters.is_ordered)
    base = np.float32(1) + parameters.dense.rate_offsets[k, channel] / np.float32(4)
    return initial_rate, base, base * base * base


@kernel
def encode(
    parameters: Parameters,
    batch: BatchArrays,
    output_steps: np.ndarray,
    dropout: float,
    rng_key: int,
    activations: Activations,
    scratch: MatmulScratch,
) -> None:
    """Write the state after each of `output_steps` to the first rows of `activations.states`."""
    dense = parameters.dense
    step_count = len(batch.positions)
    output_count = len(output_steps)
    width = parameters.inputs.shape[1]
    words = activations.random_words

    input_scales = activations.input_scales[: len(batch.items)]
    fill_dropout_scales(input_scales.reshape(-1), dropout, rng_key + 1, words)
    step_inputs = activations.step_inputs[:step_count]
    fill_zeros(step_inputs)
    for event, item in enumerate(batch.items):
        step_input = step_inputs[batch.event_steps[event]]
        embedding = parameters.inputs[item]
        scales = input_scales[event]
        if len(batch.types):
            type_scales = dense.type_scales[batch.types[event]]
            for channel in range(width):
                step_input[channel] += embedding[channel] * type_scales[channel] * scales[channel]
        else:
            for channel in range(width):
                step_input[channel] += embedding[channel] * scales[channel]

    decay_factors = activations.decay[0]
    for k in range(RATE_COUNT):
        for channel in range(width):
            initial_rate, base, cube = _compute_rate_terms(parameters, k, channel)
            decay_factors[k, channel] = np.float32(1) / (np.float32(1) + initial_rate * cube * base)
    compute_decayed_sums(activations.sums[:step_count], step_inputs, decay_factors, batch.positions)
    normalized_sums = activations.normalized_sums[:output_count]
    for output, step in enumerate(output_steps):
        sum_scales = activations.sum_scales[output]
        layer_norm(normalized_sums[output], sum_scales, activations.sums[step], parameters.factors)

    hidden = activations.hidden[:output_count]
    flat_sums = normalized_sums.reshape(output_count, RATE_COUNT * width)
    linear(hidden, flat_sums, dense.hidden_weight, dense.hidden_bias, scratch)
    add_type_vectors(hidden, dense.type_vectors, batch.type_fractions, output_steps)
    flat_hidden = hidden.reshape(-1)
    hidden_scales = activations.hidden_scales[:output_count].reshape(-1)
    fill_dropout_scales(hidden_scales, dropout, rng_key + 2, words)
    for index in range(len(flat_hidden)):
        scale = hidden_scales[index] if flat_hidden[index] > 0 else np.float32(0)
        hidden_scales[index] = scale
        flat_hidden[index] *= scale

    states = activations.states[:output_count]
    linear(states, hidden, dense.output_weight, dense.output_bias, scratch)
    add_weighted_sum(states, normalized_sums, dense.mix)
    layer_norm(states, activations.state_scales, states, parameters.factors)


@kernel
def encode_backward(
    grad_inputs: np.ndarray,
    grad_dense: DenseParameters,
    grad_states: np.ndarray,
    parameters: Parameters,
    batch: BatchArrays,
    activations: Activations,
    gradient_scratch: GradientScratch,
    scratch: MatmulScratch,
) -> None:
    """Write each event's input gradient and the encoder's gradients. Overwrites `grad_states`.

    The forward pass must have had every step as an output.
    """
    dense = parameters.dense
    step_count = len(batch.positions)
    width = parameters.inputs.shape[1]
    normalized_sums = activations.normalized_sums[:step_count]
    grad_sums = gradient_scratch.sums[:step_count]
    grad_hidden = gradient_scratch.hidden[:step_count]
    grad_states = grad_states[:step_count]

    layer_norm_backward(
        grad_states, activations.states, activations.state_scales, parameters.factors
    )
    linear_backward(
        grad_hidden,
        grad_dense.output_weight,
        grad_dense.output_bias,
        grad_states,
        activations.hidden[:step_count],
        dense.output_weight,
        scratch,
    )
    multiply_in_place(grad_hidden, activations.hidden_scales)
    type_vectors_backward(grad_dense.type_vectors, grad_hidden, batch.type_fractions)
    linear_backward(
        grad_sums.reshape(step_count, RATE_COUNT * width),
        grad_dense.hidden_weight,
        grad_dense.hidden_bias,
        grad_hidden,
        normalized_sums.reshape(step_count, RATE_COUNT * width),
        dense.hidden_weight,
        scratch,
    )
    weighted_sum_backward(grad_sums, grad_dense.mix, grad_states, normalized_sums, dense.mix)
    layer_norm_backward(
        grad_sums.reshape(step_count * RATE_COUNT, width),
        normalized_sums.reshape(step_count * RATE_COUNT, width),
        activations.sum_scales.reshape(-1),
        parameters.factors,
    )

    decay_factors = activations.decay[0]
    grad_decay = activations.decay[1]
    grad_steps = grad_states
    decayed_sums_backward(
        grad_steps,
        grad_decay,
        grad_sums,
        activations.sums[:step_count],
        decay_factors,
        batch.positions,
        activations.decay[2],
    )
    for k in range(RATE_COUNT):
        for channel in range(width):
            initial_rate, _, cube = _compute_rate_terms(parameters, k, channel)
            factor = decay_factors[k, channel]
            gradient = -grad_decay[k, channel] * factor * factor * initial_rate * cube
            grad_dense.rate_offsets[k, channel] = gradient
    for event, step in enumerate(batch.event_steps):
        copy_vector(grad_inputs[event], grad_steps[step])
    multiply_in_place(grad_inputs[: len(batch.items)], activations.input_scales)
    type_scales_backward(grad_inputs, grad_dense.type_scales, parameters, batch)
