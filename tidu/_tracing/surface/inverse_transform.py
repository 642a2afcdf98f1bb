"""Quantile functions, which turn one fraction `u` from (0, 1) into one draw. This imports SciPy.

Unlike rejection, this needs no loop, and a draw is a smooth function of the parameters, whose derivative is that of the
formula. All is float64. Each `where` hands the side that it discards a harmless operand, so that NumPy does not warn.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import _ufuncs as special

_LOG_EPSILON = -40.0  # a term of this relative size, as a logarithm, is lost in rounding
# From here on SciPy's incomplete gamma function loses digits in its lower tail, while the series of Cornish and Fisher
# is within 1e-9 of a standard deviation.
_LARGE_SHAPE = 1e5
_TAIL_WIDTH = 40.0  # so many standard deviations further on, no probability is left that a float can hold
_ROOT_EPSILON = 1e-8
_POISSON_STEPS = (16, 8, 4, 2, 1)  # the first guess is off by less than 16, for every rate and fraction


def _gamma_parts(u: Any, a: Any) -> tuple[Any, Any]:
    """The quantile as `factor * exp(exponent)`, since for a small shape it may be less than any float."""
    # Near 0 the distribution function is `x ** a / gamma(a + 1)`.
    exponent = (np.log(u) + special.gammaln(a + 1)) / a
    is_tiny, is_large = exponent < _LOG_EPSILON, a > _LARGE_SHAPE
    usual = special.gammaincinv(np.where(is_tiny | is_large, 1.0, a), u)
    z, root = special.ndtri(u), np.sqrt(np.where(is_large, a, 1.0))
    corrections = (z * z - 1) / 3 + (z * (z * z - 7) / 36 - (z * z * (3 * z * z + 7) - 16) / (810 * root)) / root
    large = a + (z * root + corrections)
    return np.where(is_tiny, 1.0, np.where(is_large, large, usual)), np.where(is_tiny, exponent, 0.0)


def gamma(u: Any, a: Any) -> Any:
    factor, exponent = _gamma_parts(u, a)
    return factor * np.exp(exponent)


def beta(u: Any, v: Any, a: Any, b: Any) -> Any:
    """The share of one gamma variate in the sum of two, from two fractions."""
    (first, first_exponent), (second, second_exponent) = _gamma_parts(u, a), _gamma_parts(v, b)
    return special.expit(np.log(first / second) + (first_exponent - second_exponent))


def poisson(u: Any, rate: Any) -> Any:
    """The least count whose distribution function reaches `u`, by bisection around the normal approximation."""
    z = special.ndtri(u)
    count = np.maximum(np.floor(rate + z * np.sqrt(rate) + (z * z + 2) / 6) - _POISSON_STEPS[0], 0)
    for step in _POISSON_STEPS:
        count = count + step * (special.pdtr(count + (step - 1), rate) < u)
    return count


def truncated_normal(u: Any, lower: Any, upper: Any) -> Any:
    """It works with logarithms in the left tail, where they keep their digits, and mirrors the right one."""
    is_mirrored = lower > -upper
    low, high = np.where(is_mirrored, -upper, lower), np.where(is_mirrored, -lower, upper)
    u = np.where(is_mirrored, 1 - u, u)
    high = np.minimum(high, _TAIL_WIDTH)
    low = np.maximum(low, np.minimum(high, 0) - _TAIL_WIDTH)
    # Across a narrow interval the density is constant. Far out in the tail, all draws round to the nearer bound.
    is_narrow, is_far = (high - low) * np.maximum(-high, 1) < _ROOT_EPSILON, high < -1 / _ROOT_EPSILON
    ends = [special.log_ndtr(np.where(is_far, 0.0, bound)) for bound in (low, high)]
    x = special.ndtri_exp(np.logaddexp(np.log1p(-u) + ends[0], np.log(u) + ends[1]))
    x = np.where(is_far, high, np.where(is_narrow, low + u * (high - low), np.clip(x, low, high)))
    return np.where(is_mirrored, -x, x)
