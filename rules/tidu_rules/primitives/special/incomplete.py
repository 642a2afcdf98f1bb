"""Densities, and derivatives of the incomplete gamma and beta functions in their shapes, which have no closed form.

A tail is the integral of a density. So its derivative in a shape is the tail times the mean, over the tail, of the
density's own derivative over the density. That mean is taken by quadrature. As a ratio of two sums it needs no
normalising constant, and it keeps its digits however small the tail is.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import _ufuncs as special

from tidu_rules.built_in import Elementwise, in_double_precision, sample, where_rarely
from tidu_rules.primitives.gamma_ratios import polygamma, psi_rise
from tidu_rules.primitives.special.quadrature import (
    HALF_LINE_NODES,
    HALF_LINE_WEIGHTS,
    by_quadrature,
    mean,
    relative_derivative,
)

# Beyond this shape `a log(x) - x - gammaln(a)` loses three digits, and two terms of Stirling's series lose none.
_STIRLING_FROM = 1000.0
_LARGEST_EXPONENT = 700  # `exp` overflows a little above this


def _log_gamma_density(a: Any, x: Any, log_x: Any) -> Any:
    is_large = (a > _STIRLING_FROM) & (8 * x > a)

    def by_stirling() -> Any:
        large = np.where(is_large, a, 1)
        excess, inverse = np.where(is_large, x - a, 0), 1 / large
        remainder = inverse * (1 / 12 - inverse * inverse / 360) + np.log(2 * np.pi * large) / 2
        return (large - 1) * np.log1p(excess * inverse) - excess - remainder

    return where_rarely(is_large, by_stirling, (a - 1) * log_x - x - special.gammaln(a))


def _power_at_zero(x: Any, shape: Any) -> Any:
    """Elsewhere logarithms keep a density from overflowing. At 0 a plain power keeps its higher derivatives."""
    return np.where(x == 0, x, 1) ** (shape - 1)


@in_double_precision
def gamma_density(a: Any, x: Any) -> Any:
    logarithm = _log_gamma_density(a, np.where(x == np.inf, 1, x), np.log(np.where((x == 0) | (x == np.inf), 1, x)))
    return np.where(x == np.inf, 0, _power_at_zero(x, a) * np.exp(logarithm))


def log_beta_density(a: Any, b: Any, log_x: Any, log_y: Any) -> Any:
    """From the logarithms of `x` and `1 - x`. For large shapes it is a ratio of three gamma densities."""
    total = a + b
    is_large = (total > _STIRLING_FROM) & (log_x != 0) & (log_y != 0)

    def by_gamma() -> Any:
        def part(shape: Any, log_share: Any) -> Any:
            return _log_gamma_density(shape, total * np.exp(log_share), np.log(total) + log_share)

        return part(a, log_x) + part(b, log_y) - part(total, 0.0) + np.log(total)

    return where_rarely(is_large, by_gamma, (a - 1) * log_x + (b - 1) * log_y - special.betaln(a, b))


@in_double_precision
def beta_density(a: Any, b: Any, x: Any) -> Any:
    logarithm = log_beta_density(a, b, np.log(np.where(x == 0, 1, x)), np.log1p(np.where(x == 1, 0, -x)))
    overflows = ((x == 0) | (x == 1)) & (logarithm > _LARGEST_EXPONENT)  # the power is 0 then, and 0 * inf is NaN
    return _power_at_zero(x, a) * _power_at_zero(1 - x, b) * np.exp(np.where(overflows, 0, logarithm))


def _from_factor(name: str, value: Any, wrt: str, of_logarithm: Callable[[str], Any]) -> Any:
    """By Leibniz's rule, what the factor `value` adds to a relative derivative, if it is the variable `name`.

    It is kept out of the logarithm, whose derivatives would have poles at 0 that cancel.
    """
    return wrt.count(name) / value * relative_derivative(wrt.replace(name, "", 1), of_logarithm) if name in wrt else 0


def _gamma_logarithms(a: Any, log_t: Any) -> Callable[[str], Any]:
    """The derivatives of the logarithm of `t ** a / gamma(a + 1)`."""
    return functools.cache(lambda wrt: (log_t if wrt == "a" else 0) - polygamma(len(wrt) - 1, a + 1))


def _gammainc_derivative(a: Any, x: Any, *, wrt: str) -> Any:
    """The lower tail is that of shape `a + 1` and one more term. So its integrand falls fast, however small `a` is."""
    is_lower = x < a + 1
    tail = np.where(is_lower, special.gammainc(a, x), -special.gammaincc(a, x))
    x = np.where((x == 0) | (x == np.inf), 1, x)
    curvature = np.where(is_lower, x, np.maximum(a - 1, 0))
    width = 1 / (np.abs(x - a + np.where(is_lower, -1, 1)) + np.sqrt(curvature))
    # The lower tail is at `x exp(-step)`, and the upper one at `x (1 + step)`.
    step = width * HALF_LINE_NODES
    log_ratio = np.where(is_lower, -step, np.log1p(step))
    exponent = (a + np.where(is_lower, 1, -1)) * log_ratio - x * np.where(is_lower, np.expm1(-step), step)
    weights = HALF_LINE_WEIGHTS * np.exp(exponent)
    inside, at_end = _gamma_logarithms(a, np.log(x) + log_ratio), _gamma_logarithms(a, np.log(x))
    values = relative_derivative(wrt, inside) + np.where(is_lower, 0, _from_factor("a", a, wrt, inside))
    return tail * mean(values, weights, relative_derivative(wrt, at_end), np.where(is_lower, 1 / (x * width), 0))


@in_double_precision
def _gamma_density_derivative(a: Any, x: Any, *, wrt: str) -> Any:
    logarithms = _gamma_logarithms(a, np.log(np.where((x == np.inf) | ((x == 0) & (a > 1)), 1, x)))
    return gamma_density(a, x) * (relative_derivative(wrt, logarithms) + _from_factor("a", a, wrt, logarithms))


gammainc_derivative: Elementwise = by_quadrature(
    "gammainc_derivative",
    _gammainc_derivative,
    sample((2,), (2,), low=0.3, kinds="f", wrt="a"),
    lambda a, x, *, wrt: gammainc_derivative(a, x, wrt=wrt + "a"),
    _gamma_density_derivative,
)


def _beta_logarithms(a: Any, b: Any, log_t: Any, log_rest: Any, *, is_term: bool = False) -> Callable[[str], Any]:
    """The derivatives of the logarithm of `t ** a (1 - t) ** b gamma(a + b + 1) / (gamma(a + 1) gamma(b + 1))`.

    A term of the recurrence in a shape has this over `a + b`.
    """

    @functools.cache
    def derivative(wrt: str) -> Any:
        order = len(wrt) - 1
        if "a" in wrt and "b" in wrt:
            total = polygamma(order, a + b + 1)
        else:
            own, other, logarithm = (a, b, log_t) if "a" in wrt else (b, a, log_rest)
            total = psi_rise(own + 1, other, order=order) + (0 if order else logarithm)
        return total + math.factorial(order) * (-1 / (a + b)) ** (order + 1) if is_term else total

    return derivative


def _logarithms_of_shares(odds: Any) -> tuple[Any, Any]:
    return -np.log1p(1 / odds), -np.log1p(odds)


def _betainc_derivative(a: Any, b: Any, odds: Any, *, wrt: str) -> Any:
    """Like `_gammainc_derivative`. An upper tail is the lower one with the shapes swapped, to `near` and `far`."""
    is_lower = odds * (b + 1) < a + 1
    near, far, odds = np.where(is_lower, a, b), np.where(is_lower, b, a), np.where(is_lower, odds, 1 / odds)
    tail = np.where(is_lower, 1, -1) * _lower_beta_tail(near, far, odds)
    odds = np.where(odds < np.finfo(float).tiny, (near + 1) / (far + 2), odds)
    pull = np.maximum(far - 1, 0) * odds
    width = 1 / (near + 1 - pull + np.sqrt(pull * (1 + odds)))
    step = width * HALF_LINE_NODES
    rise = np.log1p(-odds * np.expm1(-step))
    weights = HALF_LINE_WEIGHTS * np.exp((far - 1) * rise - (near + 1) * step)

    def values(log_near: Any, log_far: Any, is_term: bool) -> Any:
        log_t, log_rest = np.where(is_lower, log_near, log_far), np.where(is_lower, log_far, log_near)
        logarithms = _beta_logarithms(a, b, log_t, log_rest, is_term=is_term)
        factors = _from_factor("b", b, wrt, logarithms), _from_factor("a", a, wrt, logarithms)
        return relative_derivative(wrt, logarithms) + np.where(is_lower, *factors)

    log_near, log_far = _logarithms_of_shares(odds)
    inside, at_end = values(log_near - step, log_far + rise, False), values(log_near, log_far, True)
    return tail * mean(inside, weights, at_end, 1 / ((a + b) * odds * width))


def _lower_beta_tail(a: Any, b: Any, odds: Any) -> Any:
    """A share very near 1 has lost digits to rounding, so there the other is used, although `betaincc` is slow."""
    is_near_one = odds > 100
    complement = special.betaincc(b, a, np.where(is_near_one, 1 / (1 + odds), 0))
    return np.where(is_near_one, complement, special.betainc(a, b, odds / (1 + odds)))


@in_double_precision
def _odds_density_derivative(a: Any, b: Any, odds: Any, *, wrt: str) -> Any:
    is_edge = (odds == np.inf) | ((odds == 0) & (a > 1))
    log_x, log_y = _logarithms_of_shares(np.where(is_edge, 1, odds))
    logarithms = _beta_logarithms(a, b, log_x, log_y, is_term=True)

    def with_factor_b(wrt: str) -> Any:
        return relative_derivative(wrt, logarithms) + _from_factor("b", b, wrt, logarithms)

    relative = with_factor_b(wrt) + (wrt.count("a") / a * with_factor_b(wrt.replace("a", "", 1)) if "a" in wrt else 0)
    return np.where(is_edge, 0, np.exp(log_beta_density(a, b, log_x, log_y) + 2 * log_y) * relative)


# Its last operand is `x / (1 - x)`, which has the digits of both ends.
betainc_derivative: Elementwise = by_quadrature(
    "betainc_derivative",
    _betainc_derivative,
    sample((2,), (2,), (2,), low=0.3, kinds="f", wrt="b"),
    lambda a, b, odds, *, wrt: betainc_derivative(a, b, odds, wrt="a" + wrt),
    lambda a, b, odds, *, wrt: betainc_derivative(a, b, odds, wrt=wrt + "b"),
    _odds_density_derivative,
)
