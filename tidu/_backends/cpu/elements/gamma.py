"""The logarithm of the gamma function and its derivatives, in double precision. SciPy serves negative arguments."""

from __future__ import annotations

import math
from functools import partial

from tidu._backends.cpu.elements import coefficients, logarithms
from tidu._backends.cpu.elements.context import Context
from tidu._backends.cpu.elements.libraries import call_scipy_where
from tidu._backends.cpu.llvm.builder import I1, Value

_STIRLING_FROM, _STIRLING_CONSTANT = 8.0, (math.log(math.tau) - 1) / 2
_ZERO_OF_DIGAMMA = 1.4616321449683622, 9.549995429965697e-17  # in two parts


def gammaln(c: Context, x: Value) -> Value:
    """Up to Stirling's series the zeros at 1 and 2 are factors. Below a half, `gammaln(x + 1) - log(x)`."""
    select, is_small, logarithm = c.f.select, x < 0.5, logarithms.log_of_normal(c, x)
    t = x + select(is_small, c.like(x, 0.5), -0.5)
    divisor = c.multiply_add(t, 0.375, c.rational(coefficients.LOG_GAMMA, t)) + 1.25
    near = (x - 1.0) * select(is_small, x, x - 2.0) / divisor
    inverse = 1.0 / x
    rest = c.multiply_add(inverse, c.polynomial(coefficients.STIRLING, inverse * inverse), _STIRLING_CONSTANT)
    far = c.multiply_add(x - 0.5, logarithm - 1.0, rest)
    result = select(x > _STIRLING_FROM, far, near + select(is_small, -logarithm, 0.0))
    return call_scipy_where("gammaln", c, ~c.is_moderate(x), result, x)


def digamma(c: Context, x: Value) -> Value:
    """A term for the growth and one for the pole. Both have the sign of the distance from the zero, so none cancels."""
    distance = (x - _ZERO_OF_DIGAMMA[0]) - _ZERO_OF_DIGAMMA[1]
    weight = c.rational(coefficients.DIGAMMA, x) + 0.6875
    result = c.multiply_add(distance / x, weight, logarithms.log1p(c, distance * 0.5))
    return call_scipy_where("psi", c, ~c.is_moderate(x), result, x)


def hurwitz_zeta(c: Context, s: Value, x: Value) -> Value:
    """The whole orders that the first derivatives of `digamma` need run in lanes."""
    result, is_hard = x, c.f.constant(I1.times(x.type.lanes), True)
    for order in coefficients.ZETA:
        is_served = s.eq(order) & c.is_moderate(x)
        result = c.where_needed(is_served, partial(_whole_zeta, c, order, x), result)
        is_hard &= ~is_served
    return call_scipy_where("_zeta", c, is_hard, result, s, x)


def _whole_zeta(c: Context, order: int, x: Value) -> Value:
    scaled = c.multiply_add(x, 1 / (order - 1) - c.rational(coefficients.ZETA[order], x), 1.0)
    return scaled / math.prod([x] * (order - 1), start=x)
