"""Formulas for the distributions whose densities hold a Bessel function."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import stats

from tidu import special
from tidu._scipy.stats.hooks import define
from tidu._scipy.stats.numerical import found_by, integral, inverse

_NEGLIGIBLE_EXPONENT = 45  # a density that has fallen by `exp(-45)` adds no digit to an integral
_GAUSS_NODES = 48


def _log_bessel_series(v: Any, y: Any) -> Any:
    """The logarithm of the sum of `y ** j / (j! * gamma(v + j + 1))`."""
    scaled = special.ive(v, 2 * np.sqrt(y))
    is_small = (y < 1) | (scaled < 1e-250)
    small = np.log(special.hyp0f1(v + 1, np.where(is_small, y, 0))) - special.gammaln(v + 1)
    return np.where(is_small, small, np.log(scaled) + 2 * np.sqrt(y) - v / 2 * np.log(y))


def _ncx2_logpdf(x: Any, df: Any, nc: Any) -> Any:
    return special.xlogy(df / 2 - 1, x / 2) - (x + nc) / 2 - math.log(2) + _log_bessel_series(df / 2 - 1, nc * x / 4)


def _rice_logpdf(x: Any, b: Any) -> Any:
    return np.log(x) - np.square(x - b) / 2 + _log_i0e(x * b)


def _skellam_logpmf(k: Any, mu1: Any, mu2: Any) -> Any:
    return np.abs(k) * np.log(np.where(k < 0, mu2, mu1)) - mu1 - mu2 + _log_bessel_series(1.0 * np.abs(k), mu1 * mu2)


def _skellam_pmf(k: Any, mu1: Any, mu2: Any) -> Any:
    return np.exp(_skellam_logpmf(np.floor(k), mu1, mu2))


def _von_mises_slope(x: Any, kappa: Any) -> Any:
    """That of the cdf in `kappa`, by Gauss's rule over the nearer tail, as far as the density matters."""
    x = np.remainder(x + np.pi, 2 * np.pi) - np.pi
    start, kappa = np.expand_dims(np.where(x < 0, -x, x), -1), np.expand_dims(kappa, -1)
    lowest = np.cos(start) - _NEGLIGIBLE_EXPONENT / kappa
    width = np.where(lowest > -0.9, np.arccos(lowest), np.pi) - start
    nodes, weights = np.polynomial.legendre.leggauss(_GAUSS_NODES)
    t = start + width * (nodes + 1) / 2
    score = np.cos(t) - special.i1e(kappa) / special.i0e(kappa)
    return np.where(x < 0, 1, -1) * np.sum(score * np.exp(_von_mises_logpdf(t, kappa)) * width * weights / 2, axis=-1)


def _log_i0e(x: Any) -> Any:
    """With its slope from the right at 0, where `i0e` has a kink."""
    return np.where(x < 1, np.log(special.i0(x)) - x, np.log(special.i0e(x)))


def _von_mises_logpdf(x: Any, kappa: Any) -> Any:
    return -2 * kappa * np.square(np.sin(x / 2)) - (_log_i0e(kappa) + math.log(2 * math.pi))


for _family in (stats.vonmises, stats.vonmises_line):
    define(_family, logpdf=_von_mises_logpdf, pdf=lambda x, kappa: np.exp(_von_mises_logpdf(x, kappa)))
found_by(integral, stats.vonmises, "cdf", slopes=[_von_mises_slope])
define(stats.ncx2, logpdf=_ncx2_logpdf, pdf=lambda *operands: np.exp(_ncx2_logpdf(*operands)))
define(stats.rice, logpdf=_rice_logpdf, pdf=lambda x, b: np.exp(_rice_logpdf(x, b)))
define(stats.skellam, logpmf=_skellam_logpmf, pmf=_skellam_pmf)
found_by(integral, stats.ncx2, "cdf sf", slopes=[None, lambda x, df, nc: -np.exp(_ncx2_logpdf(x, df + 2, nc))])
found_by(integral, stats.rice, "cdf sf", slopes=[lambda x, b: -x * np.exp(-((x - b) ** 2) / 2) * special.i1e(x * b)])
found_by(
    integral, stats.skellam, "cdf", slopes=[lambda *at: -_skellam_pmf(*at), lambda k, *mu: _skellam_pmf(k + 1, *mu)]
)
found_by(inverse, stats.ncx2, "ppf isf")
found_by(inverse, stats.rice, "ppf isf")
