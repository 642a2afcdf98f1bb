"""NumPy's functions on complex numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tidu._backends.cpu import system
from tidu._backends.cpu.elements import angles, exponentials, logarithms, trigonometry
from tidu._backends.cpu.elements.context import Context, Emitter
from tidu._backends.cpu.elements.element import Complex
from tidu._backends.cpu.elements.libraries import call_complex_libm_where
from tidu._backends.cpu.llvm.builder import I32, Value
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
    real, imag = c.f.select(is_wide, 1.0, ratio) / denominator, -c.f.select(is_wide, ratio, 1.0) / denominator
    with np.errstate(all="ignore"):
        at_zero = np.reciprocal(0j).real  # infinite in NumPy 2.6, and NaN in earlier releases
    return Complex(c.f.select(is_wide & larger.eq(0.0), at_zero, real), imag)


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
    return call_complex_libm_where(symbol, c, is_hard, Complex(*parts), z)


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


def _tanh(c: Context, z: Complex) -> Complex:
    """The denominator is `|cosh(z)|**2` as a sum of squares, which does not cancel near a pole."""
    sinh, cosh = exponentials.sinh(c, z.real), exponentials.cosh(c, z.real)
    sine, cosine = trigonometry.sin(c, z.imag), trigonometry.cos(c, z.imag)
    denominator = c.multiply_add(sinh, sinh, cosine * cosine)
    result = Complex(sinh * cosh / denominator, sine * cosine / denominator)
    is_hard = ~((c.absolute(z.real) < c.by_precision(40.0, 350.0)) & (c.absolute(z.imag) < math.inf))
    return call_complex_libm_where("ctanh", c, is_hard, result, z)


def _tan(c: Context, z: Complex) -> Complex:
    return Complex(*_tanh(c, Complex(z.imag, z.real))[::-1])


def _squared_length(c: Context, z: Complex) -> tuple[Value, Value]:
    """`|z|**2`, and the lanes where it is too near the ends of the range of floats, or is NaN."""
    square, limit = c.multiply_add(z.real, z.real, z.imag * z.imag), c.by_precision(2.0**100, 2.0**900)
    return square, ~((square > 1 / limit) & (square < limit))


def _log(c: Context, z: Complex) -> Complex:
    """The real part comes from `|z|**2 - 1`, so that it keeps its digits near 1."""
    (square, is_hard), (_, larger, smaller) = _squared_length(c, z), _by_size(c, z)
    excess = c.multiply_add(larger - 1.0, larger + 1.0, smaller * smaller)
    magnitude = logarithms.log1p(c, c.absolute(excess) / c.at_most(square, 1.0)) * 0.5
    result = Complex(c.with_sign_of(magnitude, excess), angles.arctan2(c, z.imag, z.real))
    return call_complex_libm_where("clog", c, is_hard, result, z)


def _sqrt(c: Context, z: Complex) -> Complex:
    """The larger part comes from a sum, and the smaller from it, so nothing cancels."""
    f, (square, is_hard), is_left = c.f, _squared_length(c, z), z.real < 0.0
    larger = f.intrinsic("sqrt", (f.intrinsic("sqrt", square) + c.absolute(z.real)) * 0.5)
    smaller = c.absolute(z.imag) / (larger + larger)
    result = Complex(f.select(is_left, smaller, larger), c.with_sign_of(f.select(is_left, larger, smaller), z.imag))
    return call_complex_libm_where("csqrt", c, is_hard, result, z)


def _power(c: Context, z: Complex, w: Complex) -> Complex:
    """As NumPy's: whole exponents below 100 by products, and others by the C function."""
    is_whole = w.imag.eq(0.0) & (c.absolute(w.real) < 100.0) & c.f.intrinsic("rint", w.real).eq(w.real)
    is_zero, (zero, nan) = z.real.eq(0.0) & z.imag.eq(0.0), (c.like(z.real, number) for number in (0.0, math.nan))
    n = c.f.convert("fptosi", c.f.select(is_whole, w.real, 0.0), I32)
    product = _power_of_magnitude(c, z, n)
    result = choose(c, w.real < 0.0, _divide(c, Complex(c.like(zero, 1.0), zero), product), product)
    of_zero = c.f.select(w.real > 0.0, zero, nan)
    result = choose(c, is_zero & (w.real.ne(0.0) | w.imag.ne(0.0)), Complex(of_zero, of_zero), result)
    return call_complex_libm_where("cpow", c, ~(is_whole | is_zero), result, z, w)


def _power_of_magnitude(c: Context, z: Complex, n: Value) -> Complex:
    """`z ** |n|` by repeated squaring. From 1 to 3 NumPy does not start from 1, whose product with inf holds a NaN."""
    f, is_short, n = c.f, (n > 0) & (n < 4), c.f.select(n < 0, -n, n)
    state = [f.variable(z.real.type, x) for x in (1.0, 0.0, *z)]
    bit = f.variable(I32, 1)
    with f.forever() as done:
        f.break_if(~c.any_lane(n >= bit.get()), done)
        parts = [variable.get() for variable in state]
        product, factor = Complex(*parts[:2]), Complex(*parts[2:])
        longer = choose(c, is_short & (n & bit.get() - 1).eq(0), factor, _multiply(c, product, factor))
        product = choose(c, (n & bit.get()).ne(0), longer, product)
        for variable, part in zip(state, (*product, *_multiply(c, factor, factor))):
            variable.set(part)
        bit.set(bit.get() << 1)
    return Complex(state[0].get(), state[1].get())


def choose(c: Context, mask: Value, a: Complex, b: Complex) -> Complex:
    return Complex(c.f.select(mask, a.real, b.real), c.f.select(mask, a.imag, b.imag))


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
if system.PASSES_COMPLEX_IN_REGISTERS:  # as the C functions that these call for hard lanes must
    COMPLEX |= {
        transcendental.exp: partial(_in_lanes, "cexp", _exp, 1),
        transcendental.sin: partial(_in_lanes, "csin", _sin, 0),
        transcendental.cos: partial(_in_lanes, "ccos", _cos, 0),
        transcendental.sinh: partial(_in_lanes, "csinh", _sinh, 1),
        transcendental.cosh: partial(_in_lanes, "ccosh", _cosh, 1),
        transcendental.tan: _tan,
        transcendental.tanh: _tanh,
        transcendental.log: _log,
        arithmetic.sqrt: _sqrt,
        arithmetic.power: _power,
    }
