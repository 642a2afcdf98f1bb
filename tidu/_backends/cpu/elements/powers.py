"""`power` and `cbrt` on floats. A power is `exp(y log(x))` with the logarithm in extra precision.

The error before the last rounding is under half a unit, so a power that is itself a float comes out exactly.
"""

from __future__ import annotations

import math
from fractions import Fraction

from tidu._backends.cpu.elements import coefficients, exponentials, logarithms
from tidu._backends.cpu.elements.context import Context
from tidu._backends.cpu.elements.libraries import call_libm, call_libm_where
from tidu._backends.cpu.llvm.builder import F32, F64, I32, Function, Operand, Value

_TWO_THIRDS_LOW = float(Fraction(2, 3) - Fraction(2 / 3))
_CUBE_ROOT_BIAS = round((127 * 2 / 3 - 1 / 30) * 2**23)  # restores the exponent's bias, and centres the error


def power(c: Context, x: Value, y: Value) -> Value:
    if c.bits == 64 and not c.target.fused_multiply_add:
        return call_libm("pow", c, x, y)
    f, base = c.f, c.absolute(x)
    magnitude = _through_doubles(c, base, y) if c.bits == 32 else _exp_of_product(c, y, *_log_in_two_parts(c, base))
    of_zero = f.select(y < 0.0, math.inf, f.select(y > 0.0, 0.0, c.like(y, 1.0)))
    magnitude = f.select(x.eq(0.0), of_zero, magnitude)
    is_whole, half = f.intrinsic("rint", y).eq(y), y * 0.5
    signed = f.select(is_whole & f.intrinsic("rint", half).ne(half), c.with_sign_of(magnitude, x), magnitude)
    is_subnormal = (base > 0.0) & (base < 2.0 ** (1 - c.exponent_bias))
    is_hard = is_subnormal | ~(base < math.inf) | ~(c.absolute(y) < 2.0**40)
    return call_libm_where("pow", c, is_hard, f.select((x < 0.0) & ~is_whole, math.nan, signed), x, y)


def cbrt(c: Context, x: Value) -> Value:
    """A guess so short that its cube is exact, times the series of the cube root of what that leaves."""
    magnitude = c.absolute(x)
    rough = c.f.convert("fpext", _rough_cube_root(c.f, c.f.convert("fptrunc", magnitude, F32)), x.type.scalar)
    guess = c.leading_bits(rough, (c.fraction_bits + 1) // 3)
    cube = guess * guess * guess
    excess = (magnitude - cube) / cube
    root = c.multiply_add(guess * excess, c.polynomial((1 / 3, -1 / 9, 5 / 81, -10 / 243), excess), guess)
    signed = c.f.select(x.eq(0.0), x, c.with_sign_of(root, x))
    return call_libm_where("cbrt", c, x.ne(0.0) & ~c.is_moderate(magnitude), signed, x)


def _rough_cube_root(f: Function, x: Value) -> Value:
    """To 15 bits, in float32. A float's bits are nearly its logarithm, so a third of them starts Halley's method."""
    third = f.convert("fptosi", f.convert("sitofp", f.convert("bitcast", x, I32), F32) * (1 / 3), I32)
    start = f.convert("bitcast", third + _CUBE_ROOT_BIAS, F32)
    cube = start * start * start
    return start * (cube + (x + x)) / (x + (cube + cube))


def _through_doubles(c: Context, base: Value, y: Value) -> Value:
    wide = c.in_double_precision
    logarithm = logarithms.log_of_normal(wide, c.f.convert("fpext", base, F64))
    return c.f.convert("fptrunc", exponentials.exp(wide, logarithm * c.f.convert("fpext", y, F64)), F32)


def _exact_sum(larger: Value, smaller: Value) -> tuple[Value, Value]:
    total = larger + smaller
    return total, (larger - total) + smaller


def _exact_product(c: Context, a: Value, b: Operand) -> tuple[Value, Value]:
    product = a * b
    return product, c.multiply_add(a, b, -product)


def _log_in_two_parts(c: Context, x: Value) -> tuple[Value, Value]:
    """The series of `2 atanh(s)`, keeping the rounding errors of its first two terms."""
    fma = c.multiply_add
    k, f = logarithms.split(c, x)
    denominator, denominator_low = _exact_sum(c.like(f, 2.0), f)
    inverse = 1.0 / denominator
    s = f * inverse
    s_low = fma(-s, denominator_low, fma(-s, denominator, f)) * inverse
    z, z_low = _exact_product(c, s, s)
    cube, cube_low = _exact_product(c, z, s)
    second, second_low = _exact_product(c, cube, 2 / 3)
    low = fma(fma(z_low, s, cube_low), 2 / 3, fma(cube, _TWO_THIRDS_LOW, second_low))
    low = fma(s_low + s_low, fma(z, z, z) + 1.0, low)  # times the slope of atanh
    low = fma(cube * z, c.polynomial(coefficients.ATANH_TAIL[64], z), low)
    log_2_high, log_2_low = exponentials.LOG_2_PARTS[64]
    series, series_low = _exact_sum(s + s, second)
    total, total_low = _exact_sum(k * -log_2_high, series)
    return _exact_sum(total, fma(k, -log_2_low, low + (series_low + total_low)))


def _exp_of_product(c: Context, y: Value, high: Value, low: Value) -> Value:
    product, product_low = _exact_product(c, y, high)
    x = exponentials.clamp(c, product, exponentials.LOG_2)
    biased, n = exponentials.nearest_exponent(c, x, 2 * c.exponent_bias)
    log_2_high, log_2_low = exponentials.LOG_2_PARTS[64]
    r_high = c.multiply_add(n, -log_2_high, x)
    r_low = c.multiply_add(n, -log_2_low, c.multiply_add(y, low, product_low))
    r = r_high + r_low
    square = r * r
    leading, leading_low = _exact_sum(c.like(r, 1.0), r_high)
    rest = c.multiply_add(c.polynomial(coefficients.EXPM1[64], r, square), square, r_low + leading_low)
    first, second = exponentials.two_factors(c, biased)
    return (leading + rest) * first * second
