"""Sine, cosine and tangent, as vector code for all but huge arguments."""

from __future__ import annotations

import math
from fractions import Fraction

from tidu._backends.cpu.elements import coefficients
from tidu._backends.cpu.elements.context import Context
from tidu._backends.cpu.elements.libraries import call_libm, call_libm_where
from tidu._backends.cpu.llvm.builder import Value

_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472296")

# By precision and whether products are fused: log2 of the largest argument, and the bits in each part of pi / 2.
# Without fusing, the leading parts must be short enough for their products with the quadrant to be exact.
_REDUCTIONS = {
    (32, True): (16, (24, 24, 24)),
    (64, True): (30, (53, 53, 53)),
    (32, False): (12, (12, 12, 12, 24)),
    (64, False): (20, (33, 33, 33, 53)),
}


def sin(c: Context, x: Value) -> Value:
    magnitude, is_huge = _shifted_sine(c, c.absolute(x), 0)
    return call_libm_where("sin", c, is_huge, _times_sign(c, magnitude, x), x)


def cos(c: Context, x: Value) -> Value:
    result, is_huge = _shifted_sine(c, c.absolute(x), 1)
    return call_libm_where("cos", c, is_huge, result, x)


def tan(c: Context, x: Value) -> Value:
    if not c.target.fused_multiply_add:  # where the errors of the sine and cosine add up to too much
        return call_libm("tan", c, x)
    (sine, is_huge), (cosine, _) = _shifted_sine(c, c.absolute(x), 0), _shifted_sine(c, c.absolute(x), 1)
    return call_libm_where("tan", c, is_huge, _times_sign(c, sine / cosine, x), x)


def _times_sign(c: Context, value: Value, x: Value) -> Value:
    return c.from_bits(c.to_bits(value) ^ (c.to_bits(x) & c.bits_of(-0.0)))


def _shifted_sine(c: Context, x: Value, quarter_turns: int) -> tuple[Value, Value]:
    """`sin(x + quarter_turns * pi / 2)`, and the lanes where `x` is too large for that to be right.

    The shift comes last, so that a kernel with the sine and the cosine of one argument shares all the arithmetic.
    """
    limit, widths = _REDUCTIONS[c.bits, c.target.fused_multiply_add]
    rounded = c.multiply_add(x, 2 / math.pi, c.rounder)
    n, r = rounded - c.rounder, x
    for part in _parts_of_half_pi(widths):
        r = c.multiply_add(n, -part, r)
    z = r * r
    square = z * z
    sine = c.multiply_add(r * z, c.polynomial(coefficients.SINE[c.bits], z, square), r)
    cosine = c.multiply_add(z, c.polynomial(coefficients.COSINE[c.bits], z, square), 1.0)
    quadrant = c.to_bits(rounded) + quarter_turns
    value = c.f.select((quadrant << c.bits - 1) < 0, cosine, sine)
    sign = (quadrant << c.bits - 2) & c.bits_of(-0.0)
    return c.from_bits(c.to_bits(value) ^ sign), x > 2.0**limit


def _parts_of_half_pi(widths: tuple[int, ...]) -> list[float]:
    parts, rest = [], _HALF_PI
    for width in widths:
        unit = Fraction(2) ** (math.frexp(rest)[1] - width)
        part = round(rest / unit) * unit
        parts.append(float(part))
        rest -= part
    return parts
