"""`sin(x) / x` and its derivatives, whose usual formulas lose every digit near 0."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tidu_rules.built_in import Elementwise, sample


def _series(x: Any, order: int) -> Any:
    """Taylor's series of the derivative, with enough terms for `abs(x) < (order + 1) / 2`."""
    total, square = 0.0, x * x
    for power in reversed(range(order % 2, 18 + 3 * order, 2)):
        total = total * square + (-1) ** ((power + order) // 2) / (math.factorial(power) * (power + order + 1))
    return total * x if order % 2 else total


def _sine_ratio(x: Any, *, order: int) -> Any:
    near = np.abs(x) < (order + 1) / 2 if order else x == 0
    far = np.where(near, 1, x)
    sine = np.sin(far)
    result = sine / far
    if order == 0:
        return np.where(near, 1, result)
    cosine = np.cos(far)
    for k in range(1, order + 1):  # Leibniz's rule on x * f(x) = sin(x)
        sine, cosine = cosine, -sine
        result = (sine - k * result) / far
    return np.where(near, _series(np.where(near, x, 0), order), result)


sine_ratio = Elementwise("sine_ratio", sample((5,), order=0), sample((5,), order=3), impl=_sine_ratio)
sine_ratio.def_derivative(lambda x, *, order: sine_ratio(x, order=order + 1))
sine_ratio.def_lowering(_sine_ratio)
