"""Formulas for the discrete distributions, and for the beta distribution, whose probabilities are theirs."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import stats

from tidu import special
from tidu._scipy.stats.hooks import call, define
from tidu._scipy.stats.numerical import constant, found_by, logarithm
from tidu._tracing.array.traced_array import asarray


def _beta_pdf(x: Any, a: Any, b: Any) -> Any:
    # Slow to import, and the commonest densities do without it.
    from tidu_rules.primitives.special.incomplete import beta_density

    return beta_density(*(asarray(operand).astype(float) for operand in (a, b, x)))


def _betaprime_ppf(q: Any, a: Any, b: Any) -> Any:
    x = special.betaincinv(a, b, q)
    return x / np.where(x < 0.5, 1 - x, special.betainccinv(b, a, q))


def _poisson_pmf(k: Any, mu: Any) -> Any:
    at_zero = mu**k * np.exp(-mu - special.gammaln(k + 1))
    return np.where(mu == 0, at_zero, np.exp(call(stats.poisson, "_logpmf", k, mu)))


define(stats.beta, pdf=_beta_pdf, ppf=lambda q, a, b: special.betaincinv(a, b, q))
define(stats.betaprime, ppf=_betaprime_ppf)
define(stats.bernoulli, logpmf=lambda k, p: np.where(k == 1, np.log(p), np.log1p(-p)))
define(
    stats.binom,
    pmf=lambda k, n, p: _beta_pdf(p, k + 1, n - k + 1) / (n + 1),
    cdf=lambda k, n, p: special.betaincc(np.floor(k) + 1, n - np.floor(k), p),
    sf=lambda k, n, p: special.betainc(np.floor(k) + 1, n - np.floor(k), p),
)
define(
    stats.nbinom,
    pmf=lambda k, n, p: _beta_pdf(p, n, k + 1) * p / (n + k),
    cdf=lambda k, n, p: special.betainc(n, np.floor(k) + 1, p),
    sf=lambda k, n, p: special.betaincc(n, np.floor(k) + 1, p),
    logcdf=lambda k, n, p: logarithm("_cdf", "_sf", stats.nbinom, k, n, p),
)
define(stats.poisson, pmf=_poisson_pmf)

found_by(constant, stats.hypergeom, "pmf cdf sf logcdf logsf")  # all its parameters are whole numbers
for _family in (stats.binom, stats.nbinom, stats.poisson, stats.skellam):
    found_by(constant, _family, "ppf isf")
