"""NumPy's functions on complex numbers."""

from __future__ import annotations

import math
import sys
from functools import partial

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
    logic.equal: lambda c, a, b: a.real.eq(b.real) & a.imag.eq(b.imag),
    logic.not_equal: lambda c, a, b: a.real.ne(b.real) | a.imag.ne(b.imag),
    logic.isnan: lambda c, z: c.f.compare("uno", z.real, z.imag),
    logic.isinf: _is_infinite,
    logic.isfinite: lambda c, z: (c.absolute(z.real) < math.inf) & (c.absolute(z.imag) < math.inf),
}
if sys.platform != "win32":  # which passes complex numbers through memory
    _SYMBOLS = {transcendental.exp: "cexp", transcendental.log: "clog", arithmetic.sqrt: "csqrt"}
    COMPLEX.update({primitive: partial(call_complex_libm, symbol) for primitive, symbol in _SYMBOLS.items()})
