"""The modified Bessel functions of orders 0 and 1, in double precision. SciPy serves huge arguments.

Each is `exp(|x|)` over a square root, which halves the error of what is under it.
"""

from __future__ import annotations

import math

from tidu._backends.cpu.elements import coefficients, exponentials
from tidu._backends.cpu.elements.context import MODERATE, Context
from tidu._backends.cpu.elements.libraries import call_scipy_where
from tidu._backends.cpu.llvm.builder import Value

_FINITE_EXP_UP_TO = 700.0


def i0e(c: Context, x: Value) -> Value:
    return call_scipy_where("i0e", c, c.absolute(x) > MODERATE, 1.0 / _root_for_order_0(c, c.absolute(x)), x)


def i1e(c: Context, x: Value) -> Value:
    return call_scipy_where("i1e", c, c.absolute(x) > MODERATE, _scaled_order_1(c, x), x)


def i0(c: Context, x: Value) -> Value:
    magnitude = c.absolute(x)
    result = exponentials.exp(c, magnitude) / _root_for_order_0(c, magnitude)
    return call_scipy_where("i0", c, magnitude > _FINITE_EXP_UP_TO, result, x)


def i1(c: Context, x: Value) -> Value:
    magnitude = c.absolute(x)
    result = exponentials.exp(c, magnitude) * _scaled_order_1(c, x)
    return call_scipy_where("i1", c, magnitude > _FINITE_EXP_UP_TO, result, x)


def _root_for_order_0(c: Context, x: Value) -> Value:
    return c.f.intrinsic("sqrt", c.multiply_add(x, math.tau - c.rational(coefficients.BESSEL_0, x), 1.0))


def _scaled_order_1(c: Context, x: Value) -> Value:
    magnitude = c.absolute(x)
    leading = c.multiply_add(magnitude, math.tau, c.rational(coefficients.BESSEL_1, magnitude))
    root = c.f.intrinsic("sqrt", c.multiply_add(magnitude, c.multiply_add(magnitude, leading, 8.0), 4.0))
    return (x + 0.0) / root  # SciPy gives +0 at -0
