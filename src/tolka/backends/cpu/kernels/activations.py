"""GELU and swish, each of which is x times a smooth step from 0 to 1."""

import math

from tolka.backends.cpu.kernels.common import exp
from tolka.backends.cpu.layout import GELU, SWISH
from tolka.backends.cpu.simd.vectors import Vector, absolute, maximum, multiply_add, with_sign_of
from tolka.jit import kernel

_TANH_SLOPE = 2 * math.sqrt(2 / math.pi)
_ERF_SLOPE = 0.3275911 / math.sqrt(2)


@kernel
def smooth_step(x: Vector, activation: int) -> Vector:
    if activation == GELU:  # The normal distribution, by Abramowitz and Stegun's 7.1.26: within 1e-7.
        t = 1.0 / multiply_add(absolute(x), _ERF_SLOPE, 1.0)
        series = multiply_add(multiply_add(t, 1.061405429, -1.453152027), t, 1.421413741)
        series = multiply_add(multiply_add(series, t, -0.284496736), t, 0.254829592)
        return 0.5 + with_sign_of(0.5 - 0.5 * t * series * exp(x * x * -0.5), x)
    if activation != SWISH:  # (1 + tanh(u)) / 2 is the logistic function of 2u.
        x = x * multiply_add(x * x, 0.044715 * _TANH_SLOPE, _TANH_SLOPE)
    return 1.0 / (1.0 + exp(0.0 - maximum(x, -60.0)))
