"""The exponential, and the functions made from one, as straight-line vector code.

All of them write `x = n log(2) + r` for an integer `n`, take `expm1(r)` from a polynomial, and build `2**n` by
shifting `n` into the exponent field. Nothing converts between integers and floats, which AVX2 cannot do at 64 bits.
"""

from __future__ import annotations

import math

from tidu._backends.cpu.elements import coefficients
from tidu._backends.cpu.elements.context import Context
from tidu._backends.cpu.llvm.builder import Value

LOG_2 = math.log(2)
# log(2) in two parts. The first is short, so that its product with any exponent is exact even when not fused.
LOG_2_PARTS = {32: (0.693145751953125, 1.4286068203094173e-06), 64: (0.6931471803691238, 1.9082149292705877e-10)}


def exp(c: Context, x: Value, low: Value | None = None) -> Value:
    """`low` is a small further part of the argument, whose digits `x` has no room for."""
    biased, r = _reduce(c, clamp(c, x, LOG_2), 2 * c.exponent_bias)
    r = r if low is None else r + low
    first, second = two_factors(c, biased)
    return c.multiply_add(_expm1_near_zero(c, r), first, first) * second


def exp2(c: Context, x: Value) -> Value:
    x, rounder = clamp(c, x, 1.0), c.rounder + 2 * c.exponent_bias
    rounded = x + rounder
    first, second = two_factors(c, c.to_bits(rounded))
    return c.multiply_add(_expm1_near_zero(c, (x - (rounded - rounder)) * LOG_2), first, first) * second


def exp_of_nonpositive(c: Context, x: Value) -> Value:
    """`exp` where it cannot overflow. The scale is built too large, so that a subnormal result rounds only once."""
    headroom = c.bits
    bias = c.exponent_bias + headroom
    biased, r = _reduce(c, c.at_least(x, -bias * LOG_2), bias)
    scale = _power_of_two(c, biased)
    return c.multiply_add(_expm1_near_zero(c, r), scale, scale) * 2.0**-headroom


def expm1(c: Context, x: Value) -> Value:
    # Half the result is computed, since 2**n overflows a little before the result does.
    biased, r = _reduce(c, c.at_most(c.at_least(x, -c.bits), (c.exponent_bias + 1.25) * LOG_2), c.exponent_bias - 1)
    scale = _power_of_two(c, biased)
    half = c.multiply_add(_expm1_near_zero(c, r), scale, scale - 0.5)
    return c.f.select(c.absolute(x) < 2.0**-c.bits, x, half + half)


def _quarter_of_exp(c: Context, x: Value) -> tuple[Value, Value]:
    """`p` and `scale` with `exp(|x|) / 4 == p * scale + scale`, which stays finite for as long as `cosh` does."""
    biased, r = _reduce(c, c.at_most(c.absolute(x), (c.exponent_bias + 2.25) * LOG_2), c.exponent_bias - 2)
    return _expm1_near_zero(c, r), _power_of_two(c, biased)


def cosh(c: Context, x: Value) -> Value:
    p, scale = _quarter_of_exp(c, x)
    quarter = c.multiply_add(p, scale, scale)
    return c.multiply_add(quarter, 2.0, 0.125 / quarter)


def sinh(c: Context, x: Value) -> Value:
    p, scale = _quarter_of_exp(c, x)
    grown = c.multiply_add(p, scale, scale - 0.25)
    magnitude = c.multiply_add(grown, 2.0, 0.5 * (grown / (grown + 0.25)))
    return c.f.select(c.absolute(x) < 2.0**-c.bits, x, c.with_sign_of(c.absolute(magnitude), x))


def tanh(c: Context, x: Value) -> Value:
    magnitude = c.at_most(c.absolute(x), c.by_precision(10.0, 20.0))  # where the result has long been 1
    biased, r = _reduce(c, magnitude + magnitude, c.exponent_bias)
    scale = _power_of_two(c, biased)
    grown = c.multiply_add(_expm1_near_zero(c, r), scale, scale - 1.0)
    return c.with_sign_of(grown / (grown + 2.0), x)


def expit(c: Context, x: Value) -> Value:
    decay = exp_of_nonpositive(c, -c.absolute(x))
    return c.f.select(x < 0.0, decay, 1.0) / (decay + 1.0)


def expit_slope(c: Context, x: Value) -> Value:
    decay = exp_of_nonpositive(c, -c.absolute(x))
    return decay / c.multiply_add(decay, decay + 2.0, 1.0)


def tanh_slope(c: Context, x: Value) -> Value:
    return expit_slope(c, x + x) * 4.0


def erf(c: Context, x: Value) -> Value:
    magnitude = c.at_most(c.absolute(x), c.by_precision(4.0, 6.0))  # where the result has long been 1
    near = c.multiply_add(magnitude, c.polynomial(coefficients.ERF[c.bits], magnitude * magnitude), magnitude)
    biased, r = _reduce(c, c.polynomial(coefficients.LOG_ERFC[c.bits], magnitude - 1.0), c.exponent_bias)
    scale = _power_of_two(c, biased)
    far = c.multiply_add(-_expm1_near_zero(c, r), scale, 1.0 - scale)
    return c.with_sign_of(c.f.select(magnitude > 1.0, far, near), x)


def clamp(c: Context, x: Value, log_2: float) -> Value:
    """Keeps `n` within reach of `two_factors`. At the bottom both are 0, so exp(-inf) makes no slow subnormal."""
    limit = 2 * c.exponent_bias * log_2
    return c.at_most(c.at_least(x, -limit), limit)


def nearest_exponent(c: Context, x: Value, bias: int) -> tuple[Value, Value]:
    """An integer whose low bits are `n + bias`, and `n` as a float."""
    rounded = c.multiply_add(x, 1 / LOG_2, c.rounder + bias)
    return c.to_bits(rounded), rounded - (c.rounder + bias)


def two_factors(c: Context, doubly_biased: Value) -> tuple[Value, Value]:
    """Factors of `2**n`, which are in range even where their product overflows or is subnormal."""
    half = c.f.binary("lshr", doubly_biased, 1)
    return _power_of_two(c, half), _power_of_two(c, doubly_biased - half)


def _reduce(c: Context, x: Value, bias: int) -> tuple[Value, Value]:
    """An integer whose low bits are `n + bias`, and `r`."""
    high, low = LOG_2_PARTS[c.bits]
    biased, n = nearest_exponent(c, x, bias)
    return biased, c.multiply_add(n, -low, c.multiply_add(n, -high, x))


def _power_of_two(c: Context, biased: Value) -> Value:
    """The float whose exponent field is the low bits of `biased`."""
    return c.from_bits(biased << c.fraction_bits)


def _expm1_near_zero(c: Context, r: Value) -> Value:
    square = r * r
    return c.multiply_add(c.polynomial(coefficients.EXPM1[c.bits], r, square), square, r)
