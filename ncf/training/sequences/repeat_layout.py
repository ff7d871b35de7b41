"""The sizes of the repeat term's inputs, and the layout of its stored weights."""

import math

import numpy as np

BASE_FEATURE_COUNT = 8
# With event types, these follow: first those that all types share, then those of each type.
SHARED_FEATURE_COUNT = 5
FEATURES_PER_TYPE = 4

HIDDEN_UNITS = 16
# The stored weight `repeat.dense` is a (features, units) matrix, then a tail with this layout.
HIDDEN_BIAS_OFFSET = 0
OUTPUT_WEIGHT_OFFSET = HIDDEN_BIAS_OFFSET + HIDDEN_UNITS
SCALE_OFFSET = OUTPUT_WEIGHT_OFFSET + HIDDEN_UNITS
OUTPUT_BIAS_OFFSET = SCALE_OFFSET + 1
TAIL_SIZE = SCALE_OFFSET + 8

MAX_COUNT = 1024  # larger counts and gaps are clipped
# A table, because the last digit of NumPy's log depends on the CPU.
LOG_TABLE = np.array([math.log(max(1, count)) for count in range(MAX_COUNT + 1)], np.float32)


def count_features(type_count: int) -> int:
    """`type_count` is 0 without event types."""
    if not type_count:
        return BASE_FEATURE_COUNT
    return BASE_FEATURE_COUNT + SHARED_FEATURE_COUNT + FEATURES_PER_TYPE * type_count


def count_dense_parameters(type_count: int) -> int:
    return count_features(type_count) * HIDDEN_UNITS + TAIL_SIZE
