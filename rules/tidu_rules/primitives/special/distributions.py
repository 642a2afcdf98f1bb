"""The incomplete gamma and beta functions, the distributions that are those in disguise, and their inverses."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.special import _ufuncs as special

from tidu_rules.built_in import in_double_precision, sample
from tidu_rules.primitives.gamma_ratios import psi_rise
from tidu_rules.primitives.special.defining import TWO_POSITIVE, define, define_complement, define_inverse, fractions
from tidu_rules.primitives.special.incomplete import (
    beta_density,
    betainc_derivative,
    gamma_density,
    gammainc_derivative,
    log_beta_density,
)

# A count is rounded down, so the slope in it is 0. These are away from the steps.
_ONE_COUNT = sample(np.int64(2), (3,), low=0.2, high=0.8, kinds="f")
_TWO_COUNTS = sample(np.int64(2), np.int64(5), (3,), low=0.2, high=0.8, kinds="f")


def _gamma_slope(a: Any, x: Any) -> Any:
    return gammainc_derivative(a, x, wrt="a")


define(special.gammainc, TWO_POSITIVE, _gamma_slope, gamma_density)
define_complement(special.gammaincc, special.gammainc)
define_inverse(special.gammaincinv, "ap", special.gammainc, "ax")
define_inverse(special.gammainccinv, "ap", special.gammaincc, "ax")

define(
    special.chdtr,
    TWO_POSITIVE,
    lambda v, x: _gamma_slope(v / 2, x / 2) / 2,
    lambda v, x: gamma_density(v / 2, x / 2) / 2,
)
define_complement(special.chdtrc, special.chdtr)
define_inverse(special.chdtri, "vp", special.chdtrc, "vx")


def _noncentral_density(x: Any, df: Any, nc: Any) -> Any:
    """The series in `x * nc` holds at 0, and the scaled Bessel function does not overflow."""
    is_small = x * nc < 4 * (df + 25)
    series = gamma_density(df / 2, x / 2) * np.exp(-nc / 2) * special.hyp0f1(df / 2, np.where(is_small, x * nc, 0) / 4)
    s, t = (np.sqrt(np.where(is_small, 1, each)) for each in (x, nc))
    bessel = special.ive(df / 2 - 1, s * t) * np.exp((df / 2 - 1) * np.log(s / t) - np.square(s - t) / 2)
    return np.where(x == np.inf, 0, np.where(is_small, series, bessel) / 2)


_FIXED_DEGREES = sample((2,), np.int64(3), (2,), low=0.2, high=0.8, kinds="f")
define(special.chndtr, _FIXED_DEGREES, _noncentral_density, "df", lambda x, df, nc: -_noncentral_density(x, df + 2, nc))

define(
    special.gdtr,
    fractions(3),
    lambda a, b, x: np.where(((x == 0) & (b < 1)) | (x == np.inf), 0, x * gamma_density(b, a * x)),
    lambda a, b, x: _gamma_slope(b, a * x),
    lambda a, b, x: a * gamma_density(b, a * x),
)
define_complement(special.gdtrc, special.gdtr)
define_inverse(special.gdtrix, "abp", special.gdtr, "abx")

define(special.pdtr, _ONE_COUNT, None, lambda k, m: np.where(k == np.inf, 0, -gamma_density(np.floor(k) + 1.0, m)))
define_complement(special.pdtrc, special.pdtr)
define_inverse(special.pdtri, "kp", special.pdtr, "km", _ONE_COUNT)


def _odds(x: Any) -> Any:
    return np.where(x == 1, np.inf, x / np.where(x == 1, 1, 1 - x))


define(
    special.betainc,
    fractions(3),
    lambda a, b, x: betainc_derivative(a, b, _odds(x), wrt="a"),
    lambda a, b, x: betainc_derivative(a, b, _odds(x), wrt="b"),
    beta_density,
)
define_complement(special.betaincc, special.betainc)
define_inverse(special.betaincinv, "abp", special.betainc, "abx")
define_inverse(special.betainccinv, "abp", special.betaincc, "abx")


def _binomial_slope(k: Any, n: Any, p: Any) -> Any:
    k, n = np.floor(k), np.floor(n)
    return np.where(k == n, 0, -beta_density(k + 1.0, np.where(k == n, 1.0, n - k), p))


define(special.bdtr, _TWO_COUNTS, None, None, _binomial_slope)
define(special.bdtrc, _TWO_COUNTS, None, None, lambda k, n, p: np.where(k < 0, 0, -_binomial_slope(abs(k), n, p)))
define_inverse(special.bdtri, "knp", special.bdtr, "knx", _TWO_COUNTS)
define(special.nbdtr, _TWO_COUNTS, None, None, lambda k, n, p: beta_density(np.floor(n) * 1.0, np.floor(k) + 1.0, p))
define_complement(special.nbdtrc, special.nbdtr)
define_inverse(special.nbdtri, "knp", special.nbdtr, "knx", _TWO_COUNTS)


@in_double_precision
def _f_density(m: Any, n: Any, x: Any) -> Any:
    odds = np.where((x == 0) | (x == np.inf), 1, m * x / n)
    inside = np.exp(log_beta_density(m / 2, n / 2, -np.log1p(1 / odds), -np.log1p(odds)) - 2 * np.log1p(odds))
    small = np.where(x == 0, m * x / n, 1)
    at_zero = beta_density(m / 2, n / 2, small / (1 + small)) / np.square(1 + small)
    return m / n * np.where(x == 0, at_zero, np.where(x == np.inf, 0, inside))


def _f_slope(m: Any, n: Any, x: Any, *, wrt: str) -> Any:
    """Each number of degrees of freedom is twice a shape, and scales the odds too."""
    stretch = np.where((x == 0) | (x == np.inf), 0, x * _f_density(m, n, x))
    return betainc_derivative(m / 2, n / 2, m * x / n, wrt=wrt) / 2 + stretch / (m if wrt == "a" else -n)


define(
    special.fdtr,
    fractions(3),
    lambda *point: _f_slope(*point, wrt="a"),
    lambda *point: _f_slope(*point, wrt="b"),
    _f_density,
)
define_complement(special.fdtrc, special.fdtr)
define_inverse(special.fdtri, "mnp", special.fdtr, "mnx")

# The slope of Student's distribution in `df` is a difference of terms that are `df` times as large. From here on
# its expansion in `1 / df` loses fewer digits.
_NEARLY_NORMAL_FROM = 1e5
_PEAK_SERIES_FROM = 1e3  # `betaln` loses three digits here
_GAUSS_NODES, _GAUSS_WEIGHTS = (0.5 - math.sqrt(0.15), 0.5, 0.5 + math.sqrt(0.15)), (5 / 18, 8 / 18, 5 / 18)


@in_double_precision
def _student_density(df: Any, t: Any) -> Any:
    is_large, square = df > _PEAK_SERIES_FROM, np.square(np.where(np.isinf(t), 0, t))
    finite = np.where(df == np.inf, 1, df)
    fall = np.where(df == np.inf, square, (finite + 1) * np.log1p(square / finite)) / 2
    inverse = 1 / df
    series = inverse * (inverse * inverse / 24 - 1 / 4) - math.log(2 * math.pi) / 2
    log_peak = np.where(is_large, series, -special.betaln(0.5, finite / 2) - np.log(finite) / 2)
    return np.where(np.isinf(t), 0, np.exp(log_peak - fall))


def _student_score(df: Any, t: Any) -> Any:
    """The slope in `df` of the logarithm of the density."""
    square = np.square(t)
    return (psi_rise(df / 2, 0.5, order=0) - np.log1p(square / df) + (square - 1) / (df + square)) / 2


def _nearly_normal_slope(df: Any, t: Any) -> Any:
    t = np.where(np.abs(t) > 50, 0, t)  # the density is 0 there, and the series might overflow
    s, u = np.square(t), 1 / df
    higher = (((s - 1) * s - 1) * s - 3) / 24 + u * s * (((3 - 3 * s) * s + 1) * s - 5) / 120
    return t * _student_density(df, t) * np.square(u) * ((s + 1) / 4 + u * (s * (1 - s) / 12 + u * higher))


@in_double_precision
def _student_slope(df: Any, t: Any) -> Any:
    """The odds are `t * t / df`, which hides the sign of `t`. So near 0 the density's slope is integrated instead."""
    t = np.where(np.isinf(t), 0, t)
    is_large, is_central = df > _NEARLY_NORMAL_FROM, np.square(t) < 1e-4 * np.minimum(df, 1)
    moderate, near, far = np.where(is_large, 1, df), np.where(is_central, t, 0), np.where(is_central, 1, t)
    points = [(near * node, weight) for node, weight in zip(_GAUSS_NODES, _GAUSS_WEIGHTS)]
    central = near * sum(weight * _student_density(moderate, s) * _student_score(moderate, s) for s, weight in points)
    in_shape = betainc_derivative(0.5, moderate / 2, np.square(far) / moderate, wrt="b")
    outer = np.sign(far) * in_shape / 4 - far * _student_density(moderate, far) / (2 * moderate)
    return np.where(is_large, _nearly_normal_slope(df, t), np.where(is_central, central, outer))


define(special.stdtr, TWO_POSITIVE, _student_slope, _student_density)
define_inverse(special.stdtrit, "np", special.stdtr, "nt")
