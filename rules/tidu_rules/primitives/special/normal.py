"""The error function, the normal distribution and their relatives."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.special import _ufuncs as special

from tidu_rules.built_in import Elementwise, composite, in_double_precision, sample
from tidu_rules.primitives.special.defining import (
    ANYWHERE,
    COMPLEX,
    FRACTION,
    IN_LANES,
    TWO_POSITIVE,
    define,
    define_several,
    fractions,
)
from tidu_rules.primitives.tails import dawsn_derivative, erfcx_derivative
from tidu_rules.primitives.transcendental import ERF_SLOPE_AT_ZERO

_ROOT_TWO_PI = math.sqrt(2 * math.pi)

define(special.erfc, COMPLEX, lambda x: -ERF_SLOPE_AT_ZERO * np.exp(-np.square(x)), cost=IN_LANES)
define(special.erfi, COMPLEX, lambda x: ERF_SLOPE_AT_ZERO * np.exp(np.square(x)))
define(special.erfcx, COMPLEX, lambda x: erfcx_derivative(x, order=1), cost=IN_LANES)
define(special.wofz, sample((5,), low=-1.5, high=1.5, kinds="c"), lambda z: -1j * erfcx_derivative(-1j * z, order=1))
define(special.dawsn, COMPLEX, lambda x: dawsn_derivative(x, order=1))
define(special.erfinv, FRACTION, lambda y: np.exp(np.square(special.erfinv(y))) / ERF_SLOPE_AT_ZERO, cost=IN_LANES)
define(special.erfcinv, FRACTION, lambda y: np.exp(np.square(special.erfcinv(y))) / -ERF_SLOPE_AT_ZERO, cost=IN_LANES)
define(special.ndtr, COMPLEX, lambda x: np.exp(-0.5 * np.square(x)) / _ROOT_TWO_PI, cost=IN_LANES)
define(special.ndtri, FRACTION, lambda p: np.exp(0.5 * np.square(special.ndtri(p))) * _ROOT_TWO_PI, cost=IN_LANES)
define(special.log_ndtr, ANYWHERE, lambda x: log_ndtr_slope(x), cost=IN_LANES)
define(special.ndtri_exp, sample((5,), high=-0.3, kinds="f"), lambda y: 1 / log_ndtr_slope(special.ndtri_exp(y)))


def _log_ndtr_slope(x: Any) -> Any:
    return (2 / _ROOT_TWO_PI) / special.erfcx(x * -math.sqrt(0.5))


def _log_ndtr_curvature(x: Any) -> Any:
    """`-slope * (x + slope)` cancels in the left tail, and erfcx overflows in the right one."""
    slope, left = log_ndtr_slope(x), np.real(x) < 0
    bend = erfcx_derivative(np.where(left, x, 0) * -math.sqrt(0.5), order=1) / ERF_SLOPE_AT_ZERO
    return slope * np.where(left, slope * bend, -np.where(x == np.inf, 0, x + slope))


log_ndtr_slope: Elementwise = composite("log_ndtr_slope", _log_ndtr_slope, ANYWHERE, _log_ndtr_curvature)

define(
    special.owens_t,
    TWO_POSITIVE,
    lambda h, a: (
        np.exp(-0.5 * np.square(h))
        * special.erf(np.where((h == 0) & np.isinf(a), 0, a) * h * math.sqrt(0.5))
        / (-2 * _ROOT_TWO_PI)
    ),
    lambda h, a: np.exp(-0.5 * (np.square(h) + np.square(a * h))) / (2 * np.pi * (1 + np.square(a))),
)
define_several(special.fresnel, COMPLEX, lambda x, s, c: (np.sin(np.pi / 2 * x * x), np.cos(np.pi / 2 * x * x)))


@in_double_precision
def _voigt_derivative(x: Any, sigma: Any, gamma: Any, *, in_x: int, in_gamma: int) -> Any:
    """The profile is the real part of a function of `gamma - i x`. Where `sigma` is negligible that is a pole."""
    order, point = in_x + in_gamma, gamma - 1j * x
    is_cauchy = np.abs(sigma) <= 1e-9 * np.abs(point)
    scale = math.sqrt(0.5) / np.where(is_cauchy, 1, sigma)
    smooth = erfcx_derivative(point * scale, order=order) * scale ** (order + 1) / math.sqrt(math.pi)
    pole = -math.factorial(order) / np.pi * (-1 / np.where(is_cauchy, point, 1)) ** (order + 1)
    return np.real((-1j) ** in_x * np.where(is_cauchy, pole, smooth))


# The slope in `sigma` comes from the heat equation.
_VOIGT_PARTIALS = (
    lambda *point, in_x=0, in_gamma=0: voigt_derivative(*point, in_x=in_x + 1, in_gamma=in_gamma),
    lambda *point, in_x=0, in_gamma=0: point[1] * voigt_derivative(*point, in_x=in_x + 2, in_gamma=in_gamma),
    lambda *point, in_x=0, in_gamma=0: voigt_derivative(*point, in_x=in_x, in_gamma=in_gamma + 1),
)
voigt_derivative: Elementwise = composite(
    "voigt_derivative",
    _voigt_derivative,
    sample((2,), (2,), (2,), low=0.3, kinds="f", in_x=1, in_gamma=0),
    *_VOIGT_PARTIALS,
)
define(special.voigt_profile, fractions(3), *_VOIGT_PARTIALS)
