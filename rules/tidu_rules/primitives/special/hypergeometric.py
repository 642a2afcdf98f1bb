"""Exponential integrals, hypergeometric functions and their kin."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import _ufuncs as special

from tidu_rules.built_in import sample
from tidu_rules.primitives.special.defining import (
    ANYWHERE,
    FRACTION,
    POSITIVE,
    define,
    with_parameters,
)

define(special.expi, POSITIVE, lambda x: np.exp(x) / x)
define(special.exp1, POSITIVE, lambda x: -np.exp(-x) / x)
define(special.exprel, ANYWHERE, lambda x: special.hyp1f1(2.0, 3.0, x) / 2)
define(special.hyp0f1, with_parameters(1), "v", lambda v, x: special.hyp0f1(v + 1, x) / v)
define(special.hyp1f1, with_parameters(2), "a", "b", lambda a, b, x: a / b * special.hyp1f1(a + 1, b + 1, x))
define(
    special.hyp2f1,
    with_parameters(3, 0.7),
    *"abc",
    lambda a, b, c, x: a * b / c * special.hyp2f1(a + 1, b + 1, c + 1, x),
)


def _ellipk_slope(m: Any) -> Any:
    """The closed form cancels near 0, and SciPy's `hyp2f1` is infinite far to the left."""
    left = np.where(m < -1, m, -1)
    closed = (special.ellipe(left) / (1 - left) - special.ellipk(left)) / (2 * left)
    return np.where(m < -1, closed, np.pi / 8 * special.hyp2f1(1.5, 1.5, 2.0, m))


define(special.ellipk, FRACTION, _ellipk_slope)
define(special.ellipe, FRACTION, lambda m: -np.pi / 8 * special.hyp2f1(0.5, 1.5, 2.0, m))


def _lambertw_slope(z: Any, branch: Any, tolerance: Any) -> Any:
    """Not `w / (z * (1 + w))`, which is 0 / 0 at the origin."""
    w = special._lambertw(z, branch, tolerance)
    return np.exp(-w) / (1 + w)


define(special._lambertw, sample((5,), np.int64(0), np.float64(1e-8), low=0.1, kinds="c"), _lambertw_slope, None, None)
