"""Exponentials and logarithms from basic arithmetic, because libm's last bit varies by platform."""

import math

import numpy as np

from ncf.kernels.jit import inlined, kernel

LOG_2 = 0.6931471805599453
SQRT_HALF = 0.7071067811865476
MIN_EXPONENT = -1000.0  # 2 to this power is still a normal float64


@inlined
def compute_exp2(x: float) -> float:
    """Return 2**x for x <= 0, with a relative error below 1e-12."""
    x = max(x, MIN_EXPONENT)
    exponent = math.floor(x + 0.5)
    remainder = (x - exponent) * LOG_2
    power = 1.0
    for order in range(10, 0, -1):  # the Taylor series, by Horner's rule
        power = 1 + power * remainder * (1 / order)
    return math.ldexp(power, exponent)


@inlined
def compute_log(x: float) -> float:
    """Return the natural logarithm of x > 0, with an absolute error below 1e-12."""
    mantissa, exponent = math.frexp(x)
    if mantissa < SQRT_HALF:
        mantissa *= 2
        exponent -= 1
    ratio = (mantissa - 1) / (mantissa + 1)
    series = 0.0
    for order in range(15, 0, -2):  # log(mantissa) = 2 * atanh(ratio)
        series = series * ratio * ratio + 1 / order
    return 2 * ratio * series + exponent * LOG_2


def compute_affine_log(values: np.ndarray, offset: float, scale: float = 1.0) -> np.ndarray:
    """Return log(`offset` + `scale` * `values`) as float32, for a 1-D array."""
    logs = np.empty(len(values), np.float32)
    _fill_affine_log(logs, values, float(offset), float(scale))
    return logs


@kernel
def _fill_affine_log(out: np.ndarray, values: np.ndarray, offset: float, scale: float) -> None:
    for index in range(len(values)):
        out[index] = compute_log(offset + scale * values[index])
