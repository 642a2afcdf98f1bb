"""Formulas for the hooks that end in compiled code, select with masks, or have the wrong slope at some point.

Every other hook is SciPy's own, followed.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import stats

from tidu import special
from tidu._scipy.stats.hooks import choose, define, refuse_at
from tidu._scipy.stats.numerical import found_by, integral, inverse

_LOG_TWO, _LOG_PI = math.log(2), math.log(math.pi)
_LOG_ROOT_TWO_PI = (_LOG_TWO + _LOG_PI) / 2


def _magnitude(x: Any) -> Any:
    """`abs`, with the slope 1 at 0. A smooth even function of it keeps its curvature there."""
    return np.where(x < 0, -x, x)


def log_one_minus_exp(x: Any) -> Any:
    return np.where(x < -_LOG_TWO, np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _normal_logpdf(x: Any) -> Any:
    return -0.5 * np.square(x) - _LOG_ROOT_TWO_PI


# Distributions with a centre or a peak


def _student_logpdf(x: Any, df: Any) -> Any:
    at_zero = np.log(special.poch(df / 2, 0.5)) - (np.log(df) + _LOG_PI) / 2
    return choose(df != np.inf, at_zero - (df + 1) / 2 * np.log1p(np.square(x) / df), lambda: _normal_logpdf(x))


def _cauchy_logpdf(x: Any) -> Any:
    is_huge = np.abs(x) > 1e100  # its square may overflow, and 1 is nothing beside it
    return -_LOG_PI - np.where(is_huge, 2, 1) * np.log1p(np.where(is_huge, np.abs(x), np.square(x)))


def _cauchy_ppf(q: Any) -> Any:
    tails = np.where(q < 0.5, -1, 1) / np.tan(np.pi * np.minimum(q, 1 - q))
    return np.where(np.abs(q - 0.5) < 0.25, np.tan(np.pi * (q - 0.5)), tails)


def _laplace_logcdf(x: Any) -> Any:
    return np.where(x < 0, x - _LOG_TWO, np.log1p(-np.exp(-x) / 2))


def _logistic_logpdf(x: Any) -> Any:
    return -_magnitude(x) - 2 * np.log1p(np.exp(-_magnitude(x)))


def _gennorm_logpdf(x: Any, beta: Any) -> Any:
    return np.log(beta / 2) - special.gammaln(1 / beta) - np.where(beta > 1, _magnitude(x), np.abs(x)) ** beta


def _gennorm_cdf(x: Any, beta: Any) -> Any:
    """At 0 the slope of the incomplete gamma function is infinite, and that of the power is 0."""
    tail = special.gammaincc(1 / beta, np.abs(x) ** beta) / 2
    return np.where(x == 0, 0.5 + x * beta / 2 / special.gamma(1 / beta), np.where(x < 0, tail, 1 - tail))


def _two_sided(tail: Callable[..., Any], x: Any, *shapes: Any) -> Any:
    half = tail(_magnitude(x), *shapes) / 2
    return np.where(x < 0, half, 1 - half)


def _triangle(x: Any, c: Any, rising: Any, falling: Any) -> Any:
    return np.where((x < c) | (c == 1), rising, falling)


define(stats.t, logpdf=_student_logpdf, pdf=lambda x, df: np.exp(_student_logpdf(x, df)))
define(stats.cauchy, logpdf=_cauchy_logpdf, ppf=_cauchy_ppf, isf=lambda q: -_cauchy_ppf(q))
define(stats.laplace, logpdf=lambda x: -np.abs(x) - _LOG_TWO, logcdf=_laplace_logcdf)
define(stats.laplace, logsf=lambda x: _laplace_logcdf(-x))
define(stats.logistic, logpdf=_logistic_logpdf)
define(stats.uniform, logpdf=lambda x: np.zeros_like(x))
define(
    stats.triang,
    pdf=lambda x, c: _triangle(x, c, 2 * x / c, 2 * (1 - x) / (1 - c)),
    cdf=lambda x, c: _triangle(x, c, x * x / c, (x * (2 - x) - c) / (1 - c)),
)
define(stats.gennorm, logpdf=_gennorm_logpdf, cdf=_gennorm_cdf)
for _family, _tail in [
    (stats.dgamma, lambda x, a: special.gammaincc(a, x)),
    (stats.dweibull, lambda x, c: np.exp(-(x**c))),
]:
    define(_family, cdf=partial(_two_sided, _tail), sf=lambda x, c, tail=_tail: _two_sided(tail, -x, c))
    found_by(inverse, _family, "ppf isf")
define(stats.genlogistic, logpdf=lambda x, c: np.log(c) + c * special.log_expit(x) + special.log_expit(-x))
found_by(inverse, stats.gennorm, "ppf")


# Relatives of the normal distribution


def _log_normal_cdf(x: Any) -> Any:
    """An infinite bound has no slope, whatever it was computed from."""
    return np.where(np.isinf(x), np.where(x > 0, 0.0, -np.inf), special.log_ndtr(x))


def _log_normal_mass(a: Any, b: Any) -> Any:
    """That between `a` and `b`, reflected into the left tail, where the cdf has all its digits."""
    upper, lower = _log_normal_cdf(np.where(a > -b, -a, b)), _log_normal_cdf(np.where(a > -b, -b, a))
    return upper + np.where(lower == -np.inf, 0, log_one_minus_exp(lower - upper))


def _truncnorm_logcdf(x: Any, a: Any, b: Any) -> Any:
    below, above = (_log_normal_mass(*ends) - _log_normal_mass(a, b) for ends in [(a, x), (x, b)])
    return np.where(below < above, below, np.log1p(-np.exp(above)))


def _truncnorm_ppf(q: Any, a: Any, b: Any) -> Any:
    left = np.logaddexp(_log_normal_cdf(a), np.log(q) + _log_normal_mass(a, b))
    right = np.logaddexp(_log_normal_cdf(-b), np.log1p(-q) + _log_normal_mass(a, b))
    return np.where(left < right, 1, -1) * special.ndtri_exp(np.where(left < right, left, right))


def _truncnorm_moment(order: int, a: Any, b: Any) -> Any:
    """By parts, each from the one of two orders lower."""
    if order < 1:
        return 1.0
    at_a, at_b = (
        np.where(np.isinf(x), 0, x ** (order - 1) * np.exp(_normal_logpdf(x) - _log_normal_mass(a, b))) for x in (a, b)
    )
    return (order - 1) * _truncnorm_moment(order - 2, a, b) + at_a - at_b


def _double_pareto_cdf(z: Any, s: Any, a: Any, b: Any) -> Any:
    """SciPy's takes the logarithm of the difference, which may be 0."""
    up, down = (np.exp(w * (w / 2 - x) + special.log_ndtr(x - w)) for x, w in [(z, a * s), (-z, b * s)])
    return special.ndtr(z) - (b * up - a * down) / (a + b)


def _double_pareto_logcdf(z: Any, s: Any, a: Any, b: Any) -> Any:
    below = _double_pareto_cdf(z, s, a, b)
    return np.where(below < 0.5, np.log(below), np.log1p(-_double_pareto_cdf(-z, s, b, a)))


def _skewnorm_logpdf(x: Any, a: Any) -> Any:
    return _LOG_TWO + _normal_logpdf(x) + special.log_ndtr(choose(np.isfinite(x) | (a != 0), a * x, lambda: 0))


def _skewnorm_slope(x: Any, a: Any) -> Any:
    return -np.exp(-0.5 * np.square(x) * (1 + a * a)) / (np.pi * (1 + a * a))


define(
    stats.truncnorm,
    logpdf=lambda x, a, b: _normal_logpdf(x) - _log_normal_mass(a, b),
    logcdf=_truncnorm_logcdf,
    logsf=lambda x, a, b: _truncnorm_logcdf(-x, -b, -a),
    ppf=_truncnorm_ppf,
    isf=lambda q, a, b: -_truncnorm_ppf(q, -b, -a),
    stats=lambda a, b, moments: (None,) * 4,
    munp=_truncnorm_moment,
)
define(stats.dpareto_lognorm, logcdf=lambda x, u, s, a, b: _double_pareto_logcdf((np.log(x) - u) / s, s, a, b))
define(stats.skewnorm, logpdf=_skewnorm_logpdf, pdf=lambda x, a: np.exp(_skewnorm_logpdf(x, a)))
found_by(integral, stats.skewnorm, "cdf sf", slopes=[_skewnorm_slope])
found_by(inverse, stats.skewnorm, "ppf isf")
found_by(inverse, stats.invgauss, "ppf isf")


# Extreme values. At shape 0 SciPy branches to the limit, which has no slope in the shape.

_SERIES_WITHIN, _SERIES_TERMS = 0.02, 11


def _ratio(function: np.ufunc, coefficients: list[float], x: Any, c: Any) -> Any:
    u = c * x
    series = reduce(lambda total, coefficient: total * u + coefficient, reversed(coefficients))
    return np.where(np.abs(u) < _SERIES_WITHIN, x * series, function(u) / c)


def _log1p_ratio(x: Any, c: Any) -> Any:
    """`log1p(c * x) / c`."""
    return _ratio(np.log1p, [(-1) ** n / (n + 1) for n in range(_SERIES_TERMS)], x, c)


def _expm1_ratio(x: Any, c: Any) -> Any:
    """`expm1(c * x) / c`."""
    return _ratio(np.expm1, [1 / math.factorial(n + 1) for n in range(_SERIES_TERMS)], x, c)


def _genextreme_logpdf(x: Any, c: Any) -> Any:
    t, at_edge = -_log1p_ratio(x, -c), np.where((c == 1) & (x == 1), 0, -np.inf)
    return np.where(np.isinf(x) | (c * x == 1), at_edge, (1 - c) * t - np.exp(t))


def _genpareto_logpdf(x: Any, c: Any) -> Any:
    is_constant = np.isinf(x) | ((c == -1) & (x == 1))
    return np.where(is_constant, np.where(x == 1, 0, -np.inf), -(1 + c) * _log1p_ratio(x, c))


define(
    stats.genextreme,
    logpdf=_genextreme_logpdf,
    logcdf=lambda x, c: -np.exp(-_log1p_ratio(x, -c)),
    ppf=lambda q, c: -_expm1_ratio(np.log(-np.log(q)), c),
    isf=lambda q, c: -_expm1_ratio(np.log(-np.log1p(-q)), c),
)
define(
    stats.genpareto,
    logpdf=_genpareto_logpdf,
    cdf=lambda x, c: -np.expm1(-_log1p_ratio(x, c)),
    sf=lambda x, c: np.exp(-_log1p_ratio(x, c)),
    logsf=lambda x, c: -_log1p_ratio(x, c),
    ppf=lambda q, c: _expm1_ratio(-np.log1p(-q), c),
    isf=lambda q, c: _expm1_ratio(-np.log(q), c),
)
define(stats.pareto, logpdf=lambda x, b: np.log(b) - (b + 1) * np.log(x))
refuse_at(stats.kappa4, "logpdf logcdf ppf", h=lambda h: h == 0, k=lambda k: k == 0)
refuse_at(stats.pearson3, "logpdf cdf sf ppf", skew=lambda skew: np.abs(skew) < 2e-5)
