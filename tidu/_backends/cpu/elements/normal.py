"""The tails of the normal distribution, and its quantiles, in double precision."""

from __future__ import annotations

import math

from tidu._backends.cpu.elements import coefficients, exponentials, logarithms
from tidu._backends.cpu.elements.context import MODERATE, Context
from tidu._backends.cpu.elements.libraries import call_scipy_where
from tidu._backends.cpu.llvm.builder import Value

_ROOT_PI_TIMES = {1.0: 1.772453850905516, 0.5: 1.2533141373155003}  # sqrt(pi * factor), rounded only once
_LEAST_PRODUCT_OF_TAILS = math.exp(-37)  # which `erfinv` passes only at -1 and 1


def erfcx(c: Context, x: Value) -> Value:
    right = 0.5 / _half_over_erfcx(c, 1.0, x)
    return c.f.select(x < 0.0, c.multiply_add(_exp_of_square(c, 1.0, x), 2.0, -right), right)


def erfc(c: Context, x: Value) -> Value:
    tail = _exp_of_square(c, -1.0, x) / (_half_over_erfcx(c, 1.0, x) * 2.0)
    return c.f.select(x < 0.0, 2.0 - tail, tail)


def ndtr(c: Context, x: Value) -> Value:
    tail, _ = _tail(c, x)
    return c.f.select(x > 0.0, 1.0 - tail, tail)


def log_ndtr(c: Context, x: Value) -> Value:
    """On the left the tail would underflow, so its numerator and denominator each give a term."""
    tail, denominator = _tail(c, x)
    logarithm = logarithms.log1p(c, c.f.select(x > 0.0, -tail, denominator - 1.0))
    return c.f.select(x > 0.0, logarithm, c.multiply_add(x * -0.5, x, -logarithm))


def erfinv(c: Context, y: Value) -> Value:
    return _quantile("erfinv", c, y, y + 0.0, (1.0 - y) * (1.0 + y), 1.0)  # SciPy gives +0 at -0


def erfcinv(c: Context, p: Value) -> Value:
    return _quantile("erfcinv", c, p, -(p - 1.0), p * (2.0 - p), 1.0)


def ndtri(c: Context, p: Value) -> Value:
    return _quantile("ndtri", c, p, (p + p) - 1.0, (p * 4.0) * (1.0 - p), 2.0)


def _tail(c: Context, x: Value) -> tuple[Value, Value]:
    """The probability beyond `|x|`, and what `exp(-x**2 / 2)` was divided by to give it."""
    denominator = _half_over_erfcx(c, 0.5, x) * 4.0
    return _exp_of_square(c, -0.5, x) / denominator, denominator


def _half_over_erfcx(c: Context, factor: float, x: Value) -> Value:
    """`0.5 / erfcx(sqrt(factor) * |x|)`, which is finite wherever `x` is."""
    x, root = c.absolute(x), math.sqrt(factor)
    shortfall = c.rational(coefficients.ERFCX, c.at_most(x, MODERATE) * root)
    return c.multiply_add(x, c.multiply_add(shortfall, -root / 2, _ROOT_PI_TIMES[factor] / 2), 0.5)


def _exp_of_square(c: Context, factor: float, x: Value) -> Value:
    """`exp(factor * x**2)`, for a power of two. The square is in two parts, since `exp` would magnify its rounding."""
    x = c.at_most(c.absolute(x), 40.0)  # where the result has long been 0 or infinite
    high = c.leading_bits(x, 26)
    return exponentials.exp(c, high * high * factor, (x - high) * (x + high) * factor)


def _quantile(name: str, c: Context, operand: Value, y: Value, product_of_tails: Value, factor: float) -> Value:
    """`sqrt(factor) * erfinv(y)`, given `(1 - y) * (1 + y)` with all its digits. SciPy's `name` serves the far ends."""
    w = -logarithms.log_of_normal(c, product_of_tails)
    square = c.multiply_add(w, 1.0 - c.rational(coefficients.ERFINV, w), math.pi / 4)
    result = y * c.f.intrinsic("sqrt", square * factor)
    return call_scipy_where(name, c, ~(product_of_tails > _LEAST_PRODUCT_OF_TAILS), result, operand)
