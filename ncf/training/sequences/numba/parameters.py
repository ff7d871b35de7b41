"""The arrays that hold decay_net's parameters, padded with zero channels to whole SIMD vectors."""

from typing import NamedTuple, Self

import numpy as np

from ncf.kernels.simd import NARROW_LANES, allocate_aligned_zeros, round_up
from ncf.protocol.model import Weights
from ncf.training.sequences import decay_net_weights as encoder_keys
from ncf.training.sequences import weights as keys
from ncf.training.sequences.decay_net_weights import RATE_COUNT
from ncf.training.sequences.numba.composition import ComposedTable
from ncf.training.sequences.repeat_layout import count_dense_parameters

DENSE_ROW_SIZE = 256  # the optimizer treats dense parameters as tables with rows of this size


class DenseParameters(NamedTuple):
    """Views of two tables: the matrices, which take weight decay, and the vectors."""

    matrices: np.ndarray  # (rows, DENSE_ROW_SIZE)
    vectors: np.ndarray  # (rows, DENSE_ROW_SIZE)
    hidden_weight: np.ndarray  # (hidden, RATE_COUNT * width)
    output_weight: np.ndarray  # (width, hidden)
    rate_offsets: np.ndarray  # (RATE_COUNT, width)
    mix: np.ndarray  # (RATE_COUNT, width)
    output_bias: np.ndarray  # (width,)
    type_scales: np.ndarray  # (types, width)
    repeat: np.ndarray  # see `repeat_layout`
    hidden_bias: np.ndarray  # (hidden,)
    type_vectors: np.ndarray  # (2 * types, hidden)


class Parameters(NamedTuple):
    inputs: np.ndarray  # (items, width)
    outputs: np.ndarray  # (items, width); the same array as `inputs` if the tables are tied
    bias: np.ndarray  # (items,)
    repeat_bias: np.ndarray  # (items,), or (0,) without repeats
    dense: DenseParameters
    factors: int  # `width` without its padding
    is_ordered: bool


class OptionalSizes(NamedTuple):
    """The sizes that depend on the data. 0 means that the model lacks that input."""

    repeat_items: int = 0
    feature_rows: int = 0
    types: int = 0

    @classmethod
    def from_weights(cls, weights: Weights) -> Self:
        feature_key = keys.FEATURES_PREFIX + keys.INPUTS_KEY
        size_keys = (keys.REPEAT_BIAS_KEY, feature_key, keys.TYPE_SCALES_KEY)
        return cls(*(len(weights.get(key, ())) for key in size_keys))


def _list_vector_sizes(width: int, hidden: int, type_count: int) -> list[int]:
    """Return the sizes of the fields of `DenseParameters` from `rate_offsets` on."""
    sizes = [RATE_COUNT * width, RATE_COUNT * width, width, type_count * width]
    return [*sizes, count_dense_parameters(type_count), hidden, 2 * type_count * hidden]


def view_dense_parameters(
    matrices: np.ndarray, vectors: np.ndarray, width: int, hidden: int, type_count: int
) -> DenseParameters:
    hidden_weight, output_weight, _ = np.split(
        matrices.reshape(-1), np.cumsum([hidden * RATE_COUNT * width, width * hidden])
    )
    rate_offsets, mix, output_bias, type_scales, repeat, hidden_bias, type_vectors, _ = np.split(
        vectors.reshape(-1), np.cumsum(_list_vector_sizes(width, hidden, type_count))
    )
    return DenseParameters(
        matrices=matrices,
        vectors=vectors,
        hidden_weight=hidden_weight.reshape(hidden, -1),
        output_weight=output_weight.reshape(width, hidden),
        rate_offsets=rate_offsets.reshape(RATE_COUNT, width),
        mix=mix.reshape(RATE_COUNT, width),
        output_bias=output_bias,
        type_scales=type_scales.reshape(type_count, width),
        repeat=repeat,
        hidden_bias=hidden_bias,
        type_vectors=type_vectors.reshape(2 * type_count, hidden),
    )


def allocate_parameters(
    item_count: int, factors: int, hidden: int, is_tied: bool, sizes: OptionalSizes
) -> Parameters:
    width = round_up(factors, NARROW_LANES)
    matrix_size = round_up((RATE_COUNT + 1) * width * hidden, DENSE_ROW_SIZE)
    vector_size = round_up(sum(_list_vector_sizes(width, hidden, sizes.types)), DENSE_ROW_SIZE)
    matrices = allocate_aligned_zeros(matrix_size).reshape(-1, DENSE_ROW_SIZE)
    vectors = allocate_aligned_zeros(vector_size).reshape(-1, DENSE_ROW_SIZE)
    inputs = allocate_aligned_zeros(item_count, width)
    return Parameters(
        inputs=inputs,
        outputs=inputs if is_tied else allocate_aligned_zeros(item_count, width),
        bias=np.zeros(item_count, np.float32),
        repeat_bias=np.zeros(sizes.repeat_items, np.float32),
        dense=view_dense_parameters(matrices, vectors, width, hidden, sizes.types),
        factors=factors,
        is_ordered=True,
    )


def allocate_composed_tables(parameters: Parameters, feature_rows: int) -> dict[str, ComposedTable]:
    """Return the sources of each item table by its key. Without features there are none."""
    if not feature_rows:
        return {}
    tables = {keys.INPUTS_KEY: parameters.inputs}
    if parameters.outputs is not parameters.inputs:
        tables[keys.OUTPUTS_KEY] = parameters.outputs
    return {
        key: ComposedTable(
            composed=table,
            ids=allocate_aligned_zeros(*table.shape),
            features=allocate_aligned_zeros(feature_rows, table.shape[1]),
        )
        for key, table in tables.items()
    }


def export_weights(parameters: Parameters, composed_tables: dict[str, ComposedTable]) -> Weights:
    """Return the unpadded parameters in their stored shapes. Some are views."""
    weights = _view_unpadded(parameters, composed_tables)
    for key in (encoder_keys.RATE_OFFSETS_KEY, encoder_keys.MIX_KEY):
        weights[keys.ENCODER_PREFIX + key] = weights[keys.ENCODER_PREFIX + key].reshape(-1)
    key = keys.ENCODER_PREFIX + encoder_keys.HIDDEN_WEIGHT_KEY
    weights[key] = weights[key].reshape(len(weights[key]), -1)
    weights[keys.IS_ORDERED_KEY] = np.array([parameters.is_ordered])
    return {key: np.ascontiguousarray(array) for key, array in weights.items()}


def import_weights(
    parameters: Parameters, composed_tables: dict[str, ComposedTable], weights: Weights
) -> Parameters:
    """Copy `weights` into the arrays of `parameters`, and return them with the stored flag."""
    for key, view in _view_unpadded(parameters, composed_tables).items():
        view[:] = weights[key].reshape(view.shape)
    return parameters._replace(is_ordered=bool(weights[keys.IS_ORDERED_KEY][0]))


def _view_unpadded(parameters: Parameters, composed_tables: dict[str, ComposedTable]) -> Weights:
    dense = parameters.dense
    factors = parameters.factors
    hidden_weight = dense.hidden_weight.reshape(len(dense.hidden_weight), RATE_COUNT, -1)
    encoder_views = {
        encoder_keys.RATE_OFFSETS_KEY: dense.rate_offsets[:, :factors],
        encoder_keys.MIX_KEY: dense.mix[:, :factors],
        encoder_keys.HIDDEN_WEIGHT_KEY: hidden_weight[:, :, :factors],
        encoder_keys.HIDDEN_BIAS_KEY: dense.hidden_bias,
        encoder_keys.OUTPUT_WEIGHT_KEY: dense.output_weight[:factors],
        encoder_keys.OUTPUT_BIAS_KEY: dense.output_bias[:factors],
    }
    views = {keys.ENCODER_PREFIX + key: view for key, view in encoder_views.items()}
    views[keys.INPUTS_KEY] = parameters.inputs[:, :factors]
    views[keys.BIAS_KEY] = parameters.bias
    if parameters.outputs is not parameters.inputs:
        views[keys.OUTPUTS_KEY] = parameters.outputs[:, :factors]
    if len(parameters.repeat_bias):
        views[keys.REPEAT_DENSE_KEY] = dense.repeat
        views[keys.REPEAT_BIAS_KEY] = parameters.repeat_bias
    for key, table in composed_tables.items():
        views[keys.IDS_PREFIX + key] = table.ids[:, :factors]
        views[keys.FEATURES_PREFIX + key] = table.features[:, :factors]
    if len(dense.type_scales):
        views[keys.TYPE_SCALES_KEY] = dense.type_scales[:, :factors]
        views[keys.TYPE_VECTORS_KEY] = dense.type_vectors
    return views
