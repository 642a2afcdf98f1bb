"""NumPy's functions on floats whose results IEEE 754 fixes to the bit."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from tidu._backends.cpu.elements.context import Context, Emitter
from tidu._backends.cpu.elements.libraries import call_libm, call_libm_where
from tidu._backends.cpu.llvm.builder import I32, INTEGERS, Value
from tidu_rules.built_in import Elementwise
from tidu_rules.primitives import arithmetic, conversion, digits, logic


def _intrinsic(name: str, c: Context, *operands: Value) -> Value:
    return c.f.intrinsic(name, *operands)


def _extremum(name: str, beats: Callable[[Value, Value], Value], c: Context, a: Value, b: Value) -> Value:
    # Between zeros of opposite signs NumPy does as the machine does: x86 takes the second, and Arm orders them.
    if not c.is_x86:
        return c.f.intrinsic(name, a, b)
    return c.f.select(c.is_nan(a), a, c.f.select(beats(a, b), a, b))


def _extremum_ignoring_nan(beats: Callable[[Value, Value], Value], c: Context, a: Value, b: Value) -> Value:
    return c.f.select(c.is_nan(b), a, c.f.select(beats(a, b), a, b))


def _sign(c: Context, x: Value) -> Value:
    return c.f.select(x > 0.0, 1.0, c.f.select(x < 0.0, -1.0, c.absolute(x)))


def _fmod(c: Context, a: Value, b: Value) -> Value:
    if not c.target.fused_multiply_add:
        return call_libm("fmod", c, a, b)
    # While the quotient is a small integer it is right or one too large, and the fused remainder is exact.
    dividend, divisor = c.absolute(a), c.absolute(b)
    quotient = c.f.intrinsic("trunc", dividend / divisor)
    rest = c.multiply_add(-quotient, divisor, dividend)
    rest = c.f.select(rest < 0.0, rest + divisor, rest)
    is_hard = (quotient >= 2.0**c.fraction_bits) | divisor.eq(math.inf)
    return call_libm_where("fmod", c, is_hard, c.with_sign_of(rest, a), a, b)


def _rounded_up(truncated_remainder: Value, b: Value) -> Value:
    """Where a division that rounds toward zero has passed the floor."""
    return truncated_remainder.ne(0.0) & ((truncated_remainder < 0.0) ^ (b < 0.0))


def _remainder(c: Context, a: Value, b: Value) -> Value:
    rest = _fmod(c, a, b)
    return c.f.intrinsic("copysign", c.f.select(_rounded_up(rest, b), rest + b, rest), b)


def _floor_divide(c: Context, a: Value, b: Value) -> Value:
    rest = _fmod(c, a, b)
    quotient = (a - rest) / b
    quotient = c.f.select(_rounded_up(rest, b), quotient - 1.0, quotient)
    floor = c.f.intrinsic("floor", quotient)
    nearest = c.f.select(quotient - floor > 0.5, floor + 1.0, floor)  # the division may have just missed the integer
    plain = a / b
    return c.f.select(b.eq(0.0), plain, c.f.intrinsic("copysign", nearest, plain))


def _binary_exponent(c: Context, x: Value) -> Value:
    """A subnormal number is first scaled into the normal range."""
    f, magnitude = c.f, c.absolute(x)
    is_tiny, bias = magnitude < 2.0 ** (1 - c.exponent_bias), c.exponent_bias - 1
    field = c.to_bits(f.select(is_tiny, magnitude * 2.0**c.bits, magnitude)) >> c.fraction_bits
    exponent = f.convert("trunc", f.select(is_tiny, field - c.bits, field) - bias, I32)
    unspecified = int(np.frexp(math.inf)[1])  # C leaves open the exponent of what is not finite
    return f.select(magnitude < math.inf, f.select(magnitude > 0.0, exponent, 0), unspecified)


def _ldexp(c: Context, x: Value, n: Value) -> Value:
    """One product, where the power of two is itself a normal float."""
    f, limit = c.f, 4 * c.exponent_bias  # beyond which every result is zero or infinite
    n = f.convert("trunc", f.intrinsic("smin", f.intrinsic("smax", n, -limit), limit), I32)
    power = c.from_bits((f.convert("sext", n, INTEGERS[c.bits]) + c.exponent_bias) << c.fraction_bits)
    is_hard, name = (n <= -c.exponent_bias) | (n > c.exponent_bias), f"llvm.ldexp.{x.type.suffix}.{n.type.suffix}"
    return c.where_needed(is_hard, lambda: f.call(name, x.type, x, n), x * power, unlikely=True)


def logaddexp_by_libm(c: Context, a: Value, b: Value) -> Value:
    """`logaddexp` by NumPy's own steps and library calls, for where its very bits are wanted."""
    excess = call_libm("log1p", c, call_libm("exp", c, -c.absolute(a - b)))
    return c.f.select(a.eq(b), a + math.log(2), c.f.select(a > b, a, b) + excess)


FLOAT: dict[Elementwise, Emitter] = {
    arithmetic.sqrt: partial(_intrinsic, "sqrt"),
    arithmetic.copysign: partial(_intrinsic, "copysign"),
    arithmetic.floor: partial(_intrinsic, "floor"),
    arithmetic.ceil: partial(_intrinsic, "ceil"),
    arithmetic.trunc: partial(_intrinsic, "trunc"),
    arithmetic.rint: partial(_intrinsic, "rint"),
    conversion.conjugate: lambda c, x: x,
    arithmetic.add: lambda c, a, b: a + b,
    arithmetic.subtract: lambda c, a, b: a - b,
    arithmetic.multiply: lambda c, a, b: a * b,
    arithmetic.divide: lambda c, a, b: a / b,
    arithmetic.negative: lambda c, x: -x,
    arithmetic.reciprocal: lambda c, x: 1.0 / x,
    arithmetic.square: lambda c, x: x * x,
    arithmetic.absolute: Context.absolute,
    arithmetic.sign: _sign,
    logic.signbit: lambda c, x: c.to_bits(x) < 0,
    arithmetic.floor_divide: _floor_divide,
    arithmetic.remainder: _remainder,
    arithmetic.fmod: _fmod,
    arithmetic.nextafter: partial(call_libm, "nextafter"),
    digits.ldexp: _ldexp,
    digits.binary_exponent: _binary_exponent,
    arithmetic.maximum: partial(_extremum, "maximum", operator.gt),
    arithmetic.minimum: partial(_extremum, "minimum", operator.lt),
    arithmetic.fmax: partial(_extremum_ignoring_nan, operator.gt),
    arithmetic.fmin: partial(_extremum_ignoring_nan, operator.lt),
    logic.equal: lambda c, a, b: a.eq(b),
    logic.not_equal: lambda c, a, b: a.ne(b),
    logic.less: lambda c, a, b: a < b,
    logic.less_equal: lambda c, a, b: a <= b,
    logic.greater: lambda c, a, b: a > b,
    logic.greater_equal: lambda c, a, b: a >= b,
    logic.isnan: Context.is_nan,
    logic.isinf: lambda c, x: c.absolute(x).eq(math.inf),
    logic.isfinite: lambda c, x: c.absolute(x) < math.inf,
}
