"""The length and the angle of a point in the plane, and the angle of a sine or cosine, as straight-line vector code."""

from __future__ import annotations

import math

from tidu._backends.cpu.elements import coefficients
from tidu._backends.cpu.elements.context import Context
from tidu._backends.cpu.llvm.builder import Value


def _sorted_magnitudes(c: Context, a: Value, b: Value) -> tuple[Value, Value, Value]:
    """The smaller, the larger, and whether that is `a`. A NaN ends up in one of them."""
    a, b = c.absolute(a), c.absolute(b)
    first_is_larger = a > b
    return c.f.select(first_is_larger, b, a), c.f.select(first_is_larger, a, b), first_is_larger


def hypot(c: Context, a: Value, b: Value) -> Value:
    """Scaling by a power of two keeps the squares in range."""
    select, (small, large, _) = c.f.select, _sorted_magnitudes(c, a, b)
    limit, factor = c.by_precision((2.0**50, 2.0**90), (2.0**400, 2.0**600))

    def scale(up: float) -> Value:
        return select(large > limit, c.like(a, 1 / up), select(large < 1 / limit, c.like(a, up), 1.0))

    x, y = small * scale(factor), large * scale(factor)
    length = c.f.intrinsic("sqrt", c.multiply_add(y, y, x * x)) * scale(1 / factor)
    return select(small.eq(math.inf) | large.eq(math.inf), math.inf, length)


def _first_octant(c: Context, slope: Value) -> Value:
    """The angle of a slope from 0 to 1. Beyond an eighth of a half turn it is measured from the diagonal."""
    is_steep = slope > math.tan(math.pi / 8)
    t = c.f.select(is_steep, (slope - 1.0) / (slope + 1.0), slope)
    square = t * t
    angle = c.multiply_add(t * square, c.polynomial(coefficients.ARCTAN[c.bits], square), t)
    return c.f.select(is_steep, angle + math.pi / 4, angle)


def arctan2(c: Context, y: Value, x: Value) -> Value:
    select, (small, large, is_steep) = c.f.select, _sorted_magnitudes(c, y, x)
    # 0 / 0 stands for the slope 0, and inf / inf for 1.
    slope = select(small.eq(large), select(large.eq(0.0), c.like(x, 0.0), 1.0), small / large)
    angle = _first_octant(c, slope)
    angle = select(is_steep, math.pi / 2 - angle, angle)
    return c.with_sign_of(c.absolute(select(c.to_bits(x) < 0, math.pi - angle, angle)), y)


def arctan(c: Context, x: Value) -> Value:
    return arctan2(c, x, c.like(x, 1.0))


def _small_arcsin(c: Context, x: Value) -> tuple[Value, Value]:
    """`arcsin(|x|)` up to a half, and from there on half of `arccos(|x|)`; and whether it is the latter."""
    magnitude = c.absolute(x)
    is_large = magnitude > 0.5
    square = c.f.select(is_large, c.multiply_add(magnitude, -0.5, 0.5), x * x)
    sine = c.f.select(is_large, c.f.intrinsic("sqrt", square), magnitude)
    return c.multiply_add(sine * square, c.polynomial(coefficients.ARCSIN[c.bits], square), sine), is_large


def arcsin(c: Context, x: Value) -> Value:
    angle, is_large = _small_arcsin(c, x)
    return c.with_sign_of(c.f.select(is_large, c.multiply_add(angle, -2.0, math.pi / 2), angle), x)


def arccos(c: Context, x: Value) -> Value:
    angle, is_large = _small_arcsin(c, x)
    steep = c.f.select(x < 0.0, c.multiply_add(angle, -2.0, math.pi), angle + angle)
    return c.f.select(is_large, steep, math.pi / 2 - c.with_sign_of(angle, x))
