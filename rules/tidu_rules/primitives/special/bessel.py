"""Bessel functions. The recurrences in the order never divide by x, so they hold at 0."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import _ufuncs as special

from tidu_rules.built_in import Sample
from tidu_rules.errors import MissingRuleError
from tidu_rules.primitives.special.defining import (
    ANYWHERE,
    POSITIVE,
    define,
    with_parameters,
)
from tidu_rules.primitives.tails import scaled_bessel_slope


def _bessel(ufunc: np.ufunc, below: float, above: float) -> None:
    """Defines a function whose slope is the sum of these multiples of its neighbours in order."""
    define(ufunc, with_parameters(1), "its order", lambda v, x: below * ufunc(v - 1, x) + above * ufunc(v + 1, x))


_bessel(special.jv, 0.5, -0.5)
_bessel(special.yv, 0.5, -0.5)
_bessel(special.hankel1, 0.5, -0.5)
_bessel(special.hankel2, 0.5, -0.5)
_bessel(special.iv, 0.5, 0.5)
_bessel(special.kv, -0.5, -0.5)
define(special.j0, ANYWHERE, lambda x: -special.j1(x))
define(special.j1, ANYWHERE, lambda x: (special.j0(x) - special.jv(2.0, x)) / 2)
define(special.y0, POSITIVE, lambda x: -special.y1(x))
define(special.y1, POSITIVE, lambda x: special.y0(x) - special.y1(x) / x)
define(special.i0, ANYWHERE, special.i1)
define(special.i1, ANYWHERE, lambda x: (special.i0(x) + special.iv(2.0, x)) / 2)
define(special.k0, POSITIVE, lambda x: -special.k1(x))
define(special.k1, POSITIVE, lambda x: -special.k0(x) - special.k1(x) / x)


def _scaled(ufunc: np.ufunc, inputs: Sample, kind: str, v: float, near: Callable[[Any], Any]) -> None:
    define(ufunc, inputs, lambda x: scaled_bessel_slope(kind, v, x, near(x)))


def _ive_slope(v: Any, x: Any) -> Any:
    if x.dtype.kind == "c":
        raise MissingRuleError("ive has no complex derivative, since its scale is exp(-abs(z.real)). Use iv.")
    near = (special.ive(v - 1, x) + special.ive(v + 1, x)) / 2 - np.sign(x) * special.ive(v, x)
    return scaled_bessel_slope("i", v, x, near)


def _kve_slope(v: Any, x: Any) -> Any:
    return scaled_bessel_slope("k", v, x, special.kve(v, x) - (special.kve(v - 1, x) + special.kve(v + 1, x)) / 2)


_scaled(special.i0e, ANYWHERE, "i", 0.0, lambda x: special.i1e(x) - np.sign(x) * special.i0e(x))
_scaled(
    special.i1e, ANYWHERE, "i", 1.0, lambda x: (special.i0e(x) + special.ive(2.0, x)) / 2 - np.sign(x) * special.i1e(x)
)
_scaled(special.k0e, POSITIVE, "k", 0.0, lambda x: special.k0e(x) - special.k1e(x))
_scaled(special.k1e, POSITIVE, "k", 1.0, lambda x: special.k1e(x) * (1 - 1 / x) - special.k0e(x))
define(special.ive, with_parameters(1), "its order", _ive_slope)
define(special.kve, with_parameters(1), "its order", _kve_slope)
