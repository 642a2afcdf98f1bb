"""The error function, the normal distribution and their relatives."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.special import _ufuncs as special

from tidu_rules.built_in import Elementwise, composite, sample
from tidu_rules.primitives.special.defining import (
    ANYWHERE,
    COMPLEX,
    FRACTION,
    define,
)
from tidu_rules.primitives.tails import dawsn_derivative, erfcx_derivative
from tidu_rules.primitives.transcendental import ERF_SLOPE_AT_ZERO

_ROOT_TWO_PI = math.sqrt(2 * math.pi)

define(special.erfc, COMPLEX, lambda x: -ERF_SLOPE_AT_ZERO * np.exp(-np.square(x)))
define(special.erfi, COMPLEX, lambda x: ERF_SLOPE_AT_ZERO * np.exp(np.square(x)))
define(special.erfcx, COMPLEX, lambda x: erfcx_derivative(x, order=1))
define(special.wofz, sample((5,), low=-1.5, high=1.5, kinds="c"), lambda z: -1j * erfcx_derivative(-1j * z, order=1))
define(special.dawsn, COMPLEX, lambda x: dawsn_derivative(x, order=1))
define(special.erfinv, FRACTION, lambda y: np.exp(np.square(special.erfinv(y))) / ERF_SLOPE_AT_ZERO)
define(special.erfcinv, FRACTION, lambda y: np.exp(np.square(special.erfcinv(y))) / -ERF_SLOPE_AT_ZERO)
define(special.ndtr, COMPLEX, lambda x: np.exp(-0.5 * np.square(x)) / _ROOT_TWO_PI)
define(special.ndtri, FRACTION, lambda p: np.exp(0.5 * np.square(special.ndtri(p))) * _ROOT_TWO_PI)
define(special.log_ndtr, ANYWHERE, lambda x: log_ndtr_slope(x))
define(special.ndtri_exp, sample((5,), high=-0.3, kinds="f"), lambda y: 1 / log_ndtr_slope(special.ndtri_exp(y)))


def _log_ndtr_slope(x: Any) -> Any:
    return (2 / _ROOT_TWO_PI) / special.erfcx(x * -math.sqrt(0.5))


def _log_ndtr_curvature(x: Any) -> Any:
    """`-slope * (x + slope)` cancels in the left tail, and erfcx overflows in the right one."""
    slope, left = log_ndtr_slope(x), np.real(x) < 0
    bend = erfcx_derivative(np.where(left, x, 0) * -math.sqrt(0.5), order=1) / ERF_SLOPE_AT_ZERO
    return slope * np.where(left, slope * bend, -np.where(x == np.inf, 0, x + slope))


log_ndtr_slope: Elementwise = composite("log_ndtr_slope", _log_ndtr_slope, ANYWHERE, _log_ndtr_curvature)
