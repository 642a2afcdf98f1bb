"""Logarithms, and the inverse hyperbolic functions, as vector code.

All of them write the argument as `(1 + f) / 2**k` with `1 + f` between `sqrt(1/2)` and `sqrt(2)`, and take
`log1p(f)` from the series of `2 atanh(s)` at `s = f / (2 + f)`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tidu._backends.cpu.elements import coefficients
from tidu._backends.cpu.elements.context import MODERATE, Context
from tidu._backends.cpu.elements.exponentials import LOG_2, exp_of_nonpositive
from tidu._backends.cpu.elements.libraries import call_libm_where, call_scipy_where
from tidu._backends.cpu.llvm.builder import Value

# log10(2) in two parts, the first short. With one part, log10 would miss the integer at some powers of ten.
_LOG10_2_PARTS = {32: (0.301025390625, 4.605038981195214e-06), 64: (0.30102999566361177, 3.694239077158931e-13)}


def log(c: Context, x: Value) -> Value:
    k, logarithm = _log_in_parts(c, x)
    return _mend_edges(c, x, c.multiply_add(k, -LOG_2, logarithm))


def log2(c: Context, x: Value) -> Value:
    k, logarithm = _log_in_parts(c, x)
    return _mend_edges(c, x, c.multiply_add(logarithm, 1 / LOG_2, -k))


def log10(c: Context, x: Value) -> Value:
    k, logarithm = _log_in_parts(c, x)
    high, low = _LOG10_2_PARTS[c.bits]
    return _mend_edges(c, x, c.multiply_add(k, -high, c.multiply_add(logarithm, math.log10(math.e), k * -low)))


def log1p(c: Context, x: Value) -> Value:
    # The rounded sum only chooses k; f comes from x itself, and so keeps the bits that the sum lost.
    total = x + 1.0
    field = _exponent_field(c, total)
    scale = c.from_bits((2 * c.exponent_bias + 2 - field) << c.fraction_bits) * 0.25  # 2**k may be subnormal
    f = c.multiply_add(x, scale, -(1.0 - scale))  # written so that -0.0 stays -0.0
    logarithm = _log1p_by_series(c, f, coefficients.ATANH[c.bits])
    return _mend_edges(c, total, c.multiply_add(_negated_exponent(c, field), -LOG_2, logarithm))


def xlogy(c: Context, x: Value, y: Value) -> Value:
    return c.f.select(x.eq(0.0) & y.eq(y), 0.0, x * log(c, y))


def xlog1py(c: Context, x: Value, y: Value) -> Value:
    return c.f.select(x.eq(0.0) & y.eq(y), 0.0, x * log1p(c, y))


def entr(c: Context, x: Value) -> Value:
    return c.f.select(x < 0.0, -math.inf, c.f.select(x.eq(0.0), 0.0, -x * log(c, x)))


def rel_entr(c: Context, x: Value, y: Value) -> Value:
    """Zeros in `x` are common. A ratio that is not a normal number is rare, and is left to SciPy."""
    logarithm = _log_of_ratio(c, x, y, x - y)
    is_usual = (y > 0.0) & (x.eq(0.0) | ((x / y > 2.0 ** (1 - c.exponent_bias)) & (x / y < math.inf)))
    return call_scipy_where("rel_entr", c, ~is_usual, c.f.select(x.eq(0.0), 0.0, x * logarithm), x, y)


def logit(c: Context, p: Value) -> Value:
    return _log_of_ratio(c, p, 1.0 - p, (p + p) - 1.0)


def _log_of_ratio(c: Context, x: Value, y: Value, difference: Value) -> Value:
    """Near 1 the ratio's rounding would be most of its logarithm, and there the `difference` is exact."""
    ratio = x / y
    return c.f.select((ratio > 0.5) & (ratio < 2.0), log1p(c, difference / y), log(c, ratio))


def log_expit(c: Context, x: Value) -> Value:
    return -logaddexp(c, c.like(x, 0.0), -x)


def logaddexp(c: Context, a: Value, b: Value) -> Value:
    gap = c.f.select(a.eq(b), 0.0, a - b)  # equal infinities have no difference
    decay = exp_of_nonpositive(c, -c.absolute(gap))
    return c.f.select(a > b, a, b) + _log1p_by_series(c, decay, coefficients.ATANH_WIDE[c.bits])


def arcsinh(c: Context, x: Value) -> Value:
    magnitude, square = c.absolute(x), x * x
    result = log1p(c, magnitude + square / (c.f.intrinsic("sqrt", square + 1.0) + 1.0))
    return call_libm_where("asinh", c, magnitude > MODERATE, c.with_sign_of(result, x), x)


def arccosh(c: Context, x: Value) -> Value:
    excess = x - 1.0
    result = log1p(c, excess + c.f.intrinsic("sqrt", c.multiply_add(excess, excess, excess + excess)))
    return call_libm_where("acosh", c, x > MODERATE, c.f.select(x < 1.0, math.nan, result), x)


def arctanh(c: Context, x: Value) -> Value:
    magnitude = c.absolute(x)
    result = log1p(c, (magnitude + magnitude) / (1.0 - magnitude)) * 0.5
    return c.f.select(magnitude > 1.0, math.nan, c.with_sign_of(result, x))


def log_of_normal(c: Context, x: Value) -> Value:
    """`log` for an `x` that is known to be positive, finite and not subnormal."""
    k, f = split(c, x)
    return c.multiply_add(k, -LOG_2, _log1p_by_series(c, f, coefficients.ATANH[c.bits]))


def split(c: Context, x: Value) -> tuple[Value, Value]:
    """`k` and `f`, exactly, for a positive normal `x`."""
    field = _exponent_field(c, x)
    significand = c.from_bits(c.to_bits(x) - ((field - c.exponent_bias) << c.fraction_bits))
    return _negated_exponent(c, field), significand - 1.0


def _exponent_field(c: Context, x: Value) -> Value:
    """The biased exponent of the power of two nearest to `x` in ratio."""
    return c.f.binary("lshr", c.to_bits(x) + (c.bits_of(1.0) - c.bits_of(math.sqrt(0.5))), c.fraction_bits)


def _negated_exponent(c: Context, field: Value) -> Value:
    """`k` as a float: the field is laid into the low bits of a constant, which is then taken away."""
    return (c.rounder + c.exponent_bias) - c.from_bits(field | c.bits_of(c.rounder))


def _log_in_parts(c: Context, x: Value) -> tuple[Value, Value]:
    """`k` and `log1p(f)`."""
    is_subnormal = x < 2.0 ** (1 - c.exponent_bias)
    k, f = split(c, c.f.select(is_subnormal, x * 2.0**c.bits, x))
    k = k + c.f.select(is_subnormal, c.like(x, c.bits), 0.0)
    return k, _log1p_by_series(c, f, coefficients.ATANH[c.bits])


def _log1p_by_series(c: Context, f: Value, series: Sequence[float]) -> Value:
    # 2 s is f - s f, so the leading term is f itself, and the rounding of s touches only the small terms.
    s = f / (f + 2.0)
    z = s * s
    return c.multiply_add(s, c.multiply_add(z, c.polynomial(series, z), -f), f)


def _mend_edges(c: Context, x: Value, logarithm: Value) -> Value:
    """`logarithm` where `x` is positive and finite, and what IEEE 754 asks for elsewhere."""
    bits = c.to_bits(c.f.select(x.eq(0.0), -math.inf, c.f.select(x < math.inf, logarithm, x)))
    return c.from_bits(bits | c.f.convert("sext", x < 0.0, bits.type.scalar))  # all ones is a NaN
