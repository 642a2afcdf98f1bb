"""Exponential integrals, hypergeometric functions and their kin."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import _ufuncs as special

from tidu_rules.built_in import sample
from tidu_rules.primitives.sinc import sine_ratio
from tidu_rules.primitives.special.defining import (
    ANYWHERE,
    COMPLEX,
    POSITIVE,
    define,
    define_several,
    with_parameters,
)

define(special.expi, POSITIVE, lambda x: np.exp(x) / x)
define(special.exp1, POSITIVE, lambda x: -np.exp(-x) / x)
define_several(special.sici, sample((5,), low=0.3), lambda x, si, ci: (sine_ratio(x, order=0), np.cos(x) / x))
define_several(special.shichi, sample((5,), low=0.3), lambda x, shi, chi: (sine_ratio(1j * x, order=0), np.cosh(x) / x))
define(special.exprel, ANYWHERE, lambda x: special.hyp1f1(2.0, 3.0, x) / 2)


def _scaled(factor: Any, value: Any) -> Any:
    """`factor * value`, and 0 if the factor is. A series with a parameter of 0 is constant, but `value` may diverge."""
    return factor * np.where(factor == 0, 0, value)


define(special.hyp0f1, with_parameters(1), "v", lambda v, x: special.hyp0f1(v + 1, x) / v)
define(special.hyp1f1, with_parameters(2), "a", "b", lambda a, b, x: _scaled(a / b, special.hyp1f1(a + 1, b + 1, x)))
define(
    special.hyp2f1,
    with_parameters(3, 0.7),
    "a",
    "b",
    "c",
    lambda a, b, c, x: _scaled(a * b / c, special.hyp2f1(a + 1, b + 1, c + 1, x)),
)
define(special.hyperu, with_parameters(2), "a", "b", lambda a, b, x: _scaled(-a, special.hyperu(a + 1, b + 1, x)))


def _expn_slope(n: Any, x: Any) -> Any:
    is_first = n < 1
    at = np.where(is_first, x, 1)
    return -np.where(is_first, np.exp(-at) * (1 + 1 / at) / at, special.expn(np.where(is_first, 1, n) - 1, x))


def _spence_slope(z: Any) -> Any:
    """The closed form is 0 / 0 at 1."""
    is_near = np.abs(1 - z) < 0.5
    near, far = np.where(is_near, z, 1), np.where(is_near, 2, z)
    return np.where(is_near, -special.hyp2f1(1.0, 1.0, 2.0, 1 - near), np.log(far) / (1 - far))


define(special.expn, with_parameters(1), None, _expn_slope)  # it drops the fraction of its order
define(special.spence, sample((5,), low=0.3), _spence_slope)


def _lambertw_slope(z: Any, branch: Any, tolerance: Any) -> Any:
    """Not `w / (z * (1 + w))`, which is 0 / 0 at the origin."""
    w = special._lambertw(z, branch, tolerance)
    return np.exp(-w) / (1 + w)


define(special._lambertw, sample((5,), np.int64(0), np.float64(1e-8), low=0.1, kinds="c"), _lambertw_slope, None, None)
define(special.wrightomega, COMPLEX, lambda z: special.wrightomega(z) / (1 + special.wrightomega(z)))
