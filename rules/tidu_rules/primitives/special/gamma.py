"""The gamma function, its derivatives, and ratios of it."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import _ufuncs as special

from tidu_rules.built_in import sample
from tidu_rules.errors import MissingRuleError
from tidu_rules.primitives.gamma_ratios import beta_slope, betaln_slope, binom_slope_in_k, binom_slope_in_n, poch_slope
from tidu_rules.primitives.special.defining import (
    ANYWHERE,
    POSITIVE,
    TWO_POSITIVE,
    define,
    with_parameters,
)


def _trigamma(x: Any) -> Any:
    if x.dtype.kind == "c":
        raise MissingRuleError("the derivative of psi is not available for complex numbers, since SciPy lacks it.")
    return special._zeta(2.0, x)


def _rgamma_slope(x: Any) -> Any:
    """By reflection on the left, where the zeros of 1 / gamma meet the poles of psi."""
    reflects = np.real(x) < 0.5
    left, right = np.where(reflects, x, 0), np.where(reflects, 1, x)
    reflected = np.cos(np.pi * left) - np.sin(np.pi * left) * special.psi(1 - left) / np.pi
    return np.where(reflects, special.gamma(1 - left) * reflected, -special.rgamma(right) * special.psi(right))


define(special.gamma, POSITIVE, lambda x: special.gamma(x) * special.psi(x))
define(special.rgamma, ANYWHERE, _rgamma_slope)
define(special.gammaln, POSITIVE, special.psi)
define(special.loggamma, POSITIVE, special.psi)
define(special.gammasgn, POSITIVE, None)
define(special.psi, POSITIVE, _trigamma)
define(special._zeta, with_parameters(1), "x", lambda s, q: -s * special._zeta(s + 1, q))
define(special._riemann_zeta, sample(np.arange(2, 5), kinds="f"), "x")
define(special.betaln, TWO_POSITIVE, betaln_slope, lambda a, b: betaln_slope(b, a))
define(special.beta, TWO_POSITIVE, beta_slope, lambda a, b: beta_slope(b, a))
define(special.poch, TWO_POSITIVE, poch_slope, lambda z, m: special.poch(z, m) * special.psi(z + m))
define(special.binom, TWO_POSITIVE, binom_slope_in_n, binom_slope_in_k)
