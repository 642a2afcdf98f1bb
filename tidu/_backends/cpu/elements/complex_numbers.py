"""NumPy's functions on complex numbers."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import partial

from tidu._backends.cpu.elements import exponentials, trigonometry
from tidu._backends.cpu.elements.context import Context, Emitter
from tidu._backends.cpu.elements.element import Complex
from tidu._backends.cpu.elements.libraries import call_complex_libm
from tidu._backends.cpu.llvm.builder import Value
from tidu_rules.built_in import Elementwise
from tidu_rules.primitives import arithmetic, conversion, logic, transcendental


def _multiply(c: Context, a: Complex, b: Complex) -> Complex:
    # NumPy's vector loop fuses the same two products, so the results agree where the terms cancel or overflow.
    return Complex(c.multiply_add(a.real, b.real, -(a.imag * b.imag)), c.multiply_add(a.real, b.imag, a.imag * b.real))


def _by_size(c: Context, z: Complex) -> tuple[Value, Value, Value]:
    """Whether the real part is the larger; the larger part; and the smaller."""
    is_wide = c.absolute(z.real) >= c.absolute(z.imag)
    return is_wide, c.f.select(is_wide, z.real, z.imag), c.f.select(is_wide, z.imag, z.real)


def _divide(c: Context, a: Complex, b: Complex) -> Complex:
    """Smith's method, which squares nothing, and so overflows only near where the quotient does."""
    select = c.f.select
    is_wide, larger, smaller = _by_size(c, b)
    ratio = smaller / larger
    scale = 1.0 / (larger + smaller * ratio)
    real = select(is_wide, a.real + a.imag * ratio, a.real * ratio + a.imag) * scale
    imag = select(is_wide, a.imag - a.real * ratio, a.imag * ratio - a.real) * scale
    is_zero = is_wide & larger.eq(0.0)
    return Complex(select(is_zero, a.real * math.inf, real), select(is_zero, a.imag * math.inf, imag))


def _reciprocal(c: Context, z: Complex) -> Complex:
    is_wide, larger, smaller = _by_size(c, z)
    ratio = smaller / larger
    denominator = larger + smaller * ratio
    return Complex(c.f.select(is_wide, 1.0, ratio) / denominator, -c.f.select(is_wide, ratio, 1.0) / denominator)


def _absolute(c: Context, z: Complex) -> Value:
    _, larger, smaller = _by_size(c, z)
    ratio = c.f.select(smaller.eq(0.0), 0.0, smaller / larger)
    length = c.absolute(larger) * c.f.intrinsic("sqrt", c.multiply_add(ratio, ratio, 1.0))
    return c.f.select(_is_infinite(c, z), math.inf, length)


def _is_infinite(c: Context, z: Complex) -> Value:
    return c.absolute(z.real).eq(math.inf) | c.absolute(z.imag).eq(math.inf)


def _sign(c: Context, z: Complex) -> Complex:
    """At an infinite length NumPy gives the direction of the axis, or NaN if both parts are infinite."""
    select, length = c.f.select, _absolute(c, z)
    is_real, is_imaginary = (c.absolute(part).eq(math.inf) for part in z)
    real, imag = (c.with_sign_of(c.like(part, 1.0), part) for part in z)
    axis = select(is_real, real, 0.0), select(is_real, 0.0, imag)
    limits = [select(is_real & is_imaginary, math.nan, part) for part in axis]
    parts = [select(length.eq(math.inf), limit, part / length) for limit, part in zip(limits, z)]
    return Complex(*[select(length.eq(0.0), 0.0, part) for part in parts])


def _in_lanes(
    symbol: str, formula: Callable[..., tuple[Value, Value]], turning: int, c: Context, z: Complex
) -> Complex:
    """A function that is periodic in the part `turning`, and exponential in the other.

    `formula` takes the context, that other part, and the sine and cosine of the first. The C function serves the lanes
    where a factor would leave the range of floats.
    """
    angle, exponent = z[turning], z[1 - turning]
    parts = formula(c, exponent, trigonometry.sin(c, angle), trigonometry.cos(c, angle))
    is_hard = ~((c.absolute(exponent) < c.by_precision(80.0, 700.0)) & (c.absolute(angle) < math.inf))
    results = [c.f.variable(part.type, part) for part in parts]
    with c.f.when(c.any_lane(is_hard), unlikely=True):
        for result, part, exact in zip(results, parts, call_complex_libm(symbol, c, z)):
            result.set(c.f.select(is_hard, exact, part))
    return Complex(*[result.get() for result in results])


def _exp(c: Context, x: Value, sine: Value, cosine: Value) -> tuple[Value, Value]:
    length = exponentials.exp(c, x)
    return length * cosine, length * sine


def _sin(c: Context, y: Value, sine: Value, cosine: Value) -> tuple[Value, Value]:
    return exponentials.cosh(c, y) * sine, exponentials.sinh(c, y) * cosine


def _cos(c: Context, y: Value, sine: Value, cosine: Value) -> tuple[Value, Value]:
    return _sin(c, y, cosine, -sine)


def _sinh(c: Context, x: Value, sine: Value, cosine: Value) -> tuple[Value, Value]:
    return _sin(c, x, sine, cosine)[::-1]


def _cosh(c: Context, x: Value, sine: Value, cosine: Value) -> tuple[Value, Value]:
    return _sin(c, x, cosine, sine)


COMPLEX: dict[Elementwise, Emitter] = {
    arithmetic.add: lambda c, a, b: Complex(a.real + b.real, a.imag + b.imag),
    arithmetic.subtract: lambda c, a, b: Complex(a.real - b.real, a.imag - b.imag),
    arithmetic.multiply: _multiply,
    arithmetic.divide: _divide,
    arithmetic.negative: lambda c, z: Complex(-z.real, -z.imag),
    conversion.conjugate: lambda c, z: Complex(z.real, -z.imag),
    arithmetic.reciprocal: _reciprocal,
    arithmetic.square: lambda c, z: _multiply(c, z, z),
    arithmetic.absolute: _absolute,
    arithmetic.sign: _sign,
    logic.equal: lambda c, a, b: a.real.eq(b.real) & a.imag.eq(b.imag),
    logic.not_equal: lambda c, a, b: a.real.ne(b.real) | a.imag.ne(b.imag),
    logic.isnan: lambda c, z: c.f.compare("uno", z.real, z.imag),
    logic.isinf: _is_infinite,
    logic.isfinite: lambda c, z: (c.absolute(z.real) < math.inf) & (c.absolute(z.imag) < math.inf),
}
if sys.platform != "win32":  # which passes complex numbers through memory
    COMPLEX |= {
        transcendental.exp: partial(_in_lanes, "cexp", _exp, 1),
        transcendental.sin: partial(_in_lanes, "csin", _sin, 0),
        transcendental.cos: partial(_in_lanes, "ccos", _cos, 0),
        transcendental.sinh: partial(_in_lanes, "csinh", _sinh, 1),
        transcendental.cosh: partial(_in_lanes, "ccosh", _cosh, 1),
        transcendental.log: partial(call_complex_libm, "clog"),
        arithmetic.sqrt: partial(call_complex_libm, "csqrt"),
    }
