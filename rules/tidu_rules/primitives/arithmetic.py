"""Arithmetic, rounding and extrema, entry by entry."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tidu_rules.built_in import Elementwise, Sample, composite, sample
from tidu_rules.derived_rules import sum_of_terms
from tidu_rules.values import Linear

ONE, TWO = sample((5,)), sample((2, 3), (3,))
ONE_REAL, TWO_REAL = sample((5,), kinds="f"), sample((2, 3), (3,), kinds="f")


def _with_operator(ufunc: np.ufunc, fast: Any, inputs: Sample, **options: Any) -> Elementwise:
    """On float scalars Python's operator gives the ufunc's bits in a tenth of the time."""
    scalars = (np.float64, np.float32)
    primitive = Elementwise(
        ufunc, inputs, impl=lambda a, b: fast(a, b) if type(a) in scalars else ufunc(a, b), **options
    )
    primitive._operator = fast
    return primitive


add = _with_operator(np.add, operator.add, TWO, cost=1, harmless=True)
add.linear_in((0, 1))
add.def_jvp(sum_of_terms(lambda da, a, b: da, lambda db, a, b: db))
add.def_transpose(lambda builder, cotangents, inputs: [cotangents[0], cotangents[0]])

subtract = _with_operator(np.subtract, operator.sub, TWO, cost=1, harmless=True)
subtract.linear_in((0, 1))
subtract.def_jvp(sum_of_terms(lambda da, a, b: da, lambda db, a, b: -db))
subtract.def_transpose(lambda builder, cotangents, inputs: [cotangents[0], -cotangents[0]])

negative = Elementwise(np.negative, ONE, cost=1, harmless=True)
negative.linear_in((0,))
negative.def_transpose(lambda builder, cotangents, inputs: [-cotangents[0]])

multiply = _with_operator(np.multiply, operator.mul, TWO, scales=True, cost=1, harmless=True)
multiply.linear_in((0,), (1,))


@multiply.def_transpose
def _(builder: Any, cotangents: Any, inputs: Any) -> list[Any]:
    (ct,), (a, b) = cotangents, inputs
    return [ct * np.conj(b.primal), None] if isinstance(a, Linear) else [None, ct * np.conj(a.primal)]


divide = _with_operator(np.divide, operator.truediv, sample((2, 3), (3,), low=0.5), scales=True, cost=3)
divide.linear_in((0,))
divide.def_jvp(sum_of_terms(lambda da, a, b: da / b, lambda db, a, b: db * -(a / b / b)))
divide.def_transpose(lambda builder, cotangents, inputs: [cotangents[0] / np.conj(inputs[1].primal), None])

reciprocal = Elementwise(np.reciprocal, sample((5,), low=0.5), cost=3)
reciprocal.def_derivative(lambda x: -np.square(np.reciprocal(x)))

square = Elementwise(np.square, ONE, cost=1, harmless=True)
square.def_derivative(lambda x: x + x)

sqrt = Elementwise(np.sqrt, sample((5,), low=0.1), cost=4)
sqrt.def_derivative(lambda x: 0.5 / np.sqrt(x))

cbrt = Elementwise(np.cbrt, sample((5,), low=0.1, kinds="f"))
cbrt.def_derivative(lambda x: 1 / (3 * np.square(np.cbrt(x))))

# x ** 0 is constant even at 0, and 0 ** y is constant for positive y. Both are selected, so no 0 * inf arises.
# An integer to a negative power raises.
power = Elementwise(np.power, sample((2, 3), (3,), low=0.3), may_fail=True)
power.def_derivative(
    lambda x, y: y * np.power(x, np.where((y == 0) & (x == 0), 1, y - 1)),
    lambda x, y: np.power(x, y) * np.log(np.where((x == 0) & (np.real(y) > 0), 1, x)),
)

hypot = Elementwise(np.hypot, TWO_REAL)
hypot.def_derivative(lambda a, b: hypot_slope(a, b), lambda a, b: hypot_slope(b, a))


def _direction(part: Any, length: Any) -> Any:
    """`part / length`, and 0 at the origin."""
    return np.where(length == 0, 0, part / np.where(length == 0, 1, length))


hypot_slope: Elementwise = composite(
    "hypot_slope",
    lambda a, b: _direction(a, np.hypot(a, b)),
    TWO_REAL,
    lambda a, b: _direction(np.square(hypot_slope(b, a)), np.hypot(a, b)),
    lambda a, b: _direction(-hypot_slope(a, b) * hypot_slope(b, a), np.hypot(a, b)),
)

absolute = Elementwise(np.absolute, ONE, cost=1, harmless=True)
absolute.def_jvp(sum_of_terms(lambda dx, x: dx * np.conj(np.sign(x))))

sign = Elementwise(np.sign, ONE, cost=1)


@sign.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any) -> list[Any]:
    (z,), (unit,), (dz,) = primals, outputs, tangents
    if z.dtype.kind != "c":
        return [None]
    return [1j * unit * np.imag(dz * _direction(np.conj(unit), np.abs(z)))]


copysign = Elementwise(np.copysign, TWO_REAL, cost=1)
copysign.def_derivative(lambda a, b: np.sign(a) * np.copysign(1, b), None)

nextafter = Elementwise(np.nextafter, TWO_REAL)
nextafter.def_jvp(sum_of_terms(lambda da, a, b: da, None))

floor, ceil, trunc, rint = (Elementwise(ufunc, ONE_REAL, cost=1) for ufunc in (np.floor, np.ceil, np.trunc, np.rint))
for _rounding in (floor, ceil, trunc, rint):
    _rounding.def_derivative(None)

floor_divide = Elementwise(np.floor_divide, sample((2, 3), (3,), low=0.5, kinds="f"), cost=8)
floor_divide.def_derivative(None, None)

remainder = Elementwise(np.remainder, sample((2, 3), (3,), low=0.5, kinds="f"), cost=8)
remainder.def_jvp(sum_of_terms(lambda da, a, b: da, lambda db, a, b: db * -np.floor_divide(a, b)))

fmod = Elementwise(np.fmod, sample((2, 3), (3,), low=0.5, kinds="f"), cost=8)
fmod.def_jvp(sum_of_terms(lambda da, a, b: da, lambda db, a, b: db * -np.rint((a - np.fmod(a, b)) / b)))


def _extremum(ufunc: np.ufunc, loses: Any) -> Elementwise:
    """The operand that loses is discarded, and a tie is shared equally."""

    def share(tangent: Any, mine: Any, other: Any) -> Any:
        half, whole = tangent.dtype.type(0.5), tangent.dtype.type(1)
        return np.where(loses(mine, other), 0, tangent * np.where(mine == other, half, whole))

    primitive = Elementwise(ufunc, TWO_REAL, cost=1, harmless=True)
    primitive.def_jvp(sum_of_terms(share, lambda db, a, b: share(db, b, a)))
    return primitive


maximum = _extremum(np.maximum, lambda mine, other: mine < other)
minimum = _extremum(np.minimum, lambda mine, other: mine > other)
fmax = _extremum(np.fmax, lambda mine, other: (mine < other) | np.isnan(mine))
fmin = _extremum(np.fmin, lambda mine, other: (mine > other) | np.isnan(mine))
