"""Bessel functions. The slopes of those that are finite at 0 do not divide by x there."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import _ufuncs as special

from tidu_rules.built_in import Sample
from tidu_rules.errors import MissingRuleError
from tidu_rules.primitives.special.defining import (
    ANYWHERE,
    COMPLEX,
    IN_LANES,
    POSITIVE,
    TWO_POSITIVE,
    define,
    define_several,
    with_parameters,
)
from tidu_rules.primitives.special.orders import iv_order_slope, ive_order_slope, kv_order_slope, kve_order_slope
from tidu_rules.primitives.tails import scaled_bessel_slope

_SERIES_TERMS = 12  # below 1, these give every digit of the first few derivatives


def _neighbours(ufunc: np.ufunc, below: float, above: float) -> Callable[..., Any]:
    """A slope that is the sum of these multiples of a function's neighbours in order."""
    return lambda v, x: below * ufunc(v - 1, x) + above * ufunc(v + 1, x)


def _first_order_over_x(ufunc: np.ufunc, x: Any) -> Any:
    """`j1`, `i1` or `i1e` over `x`. Near 0 the quotient's derivatives would cancel, so its power series serves."""
    is_near = np.abs(x) < 1
    near, far = np.where(is_near, x, 0), np.where(is_near, 1, x)
    step = np.square(near) * (-0.25 if ufunc is special.j1 else 0.25)
    series: Any = 0
    for k in reversed(range(_SERIES_TERMS)):
        series = series * step + 0.5 / (math.factorial(k) * math.factorial(k + 1))
    return np.where(is_near, series * np.exp(-np.abs(near)) if ufunc is special.i1e else series, ufunc(x) / far)


def _of_real_numbers(name: str, slope: Callable[..., Any]) -> Callable[..., Any]:
    def checked(v: Any, x: Any) -> Any:
        if x.dtype.kind == "c":
            raise MissingRuleError(
                f"{name} has no complex derivative, since its scale is not analytic. Use {name[:2]}."
            )
        return slope(v, x)

    return checked


_FIXED_ORDER = with_parameters(1)
_ufunc: np.ufunc

for _ufunc in (special.jv, special.yv, special.hankel1, special.hankel2):
    define(_ufunc, _FIXED_ORDER, "its order", _neighbours(_ufunc, 0.5, -0.5))
for _ufunc in (special.jve, special.yve):
    define(_ufunc, _FIXED_ORDER, "its order", _of_real_numbers(_ufunc.__name__, _neighbours(_ufunc, 0.5, -0.5)))
define(special.iv, TWO_POSITIVE, iv_order_slope, _neighbours(special.iv, 0.5, 0.5))
define(special.kv, TWO_POSITIVE, kv_order_slope, _neighbours(special.kv, -0.5, -0.5))
# These two drop the fraction of their order.
define(special.yn, _FIXED_ORDER, None, lambda n, x: _neighbours(special.yn, 0.5, -0.5)(np.trunc(n), x))
define(special.kn, _FIXED_ORDER, None, lambda n, x: _neighbours(special.kn, -0.5, -0.5)(np.trunc(n), x))
define(special.j0, ANYWHERE, lambda x: -special.j1(x))
define(special.j1, ANYWHERE, lambda x: special.j0(x) - _first_order_over_x(special.j1, x))
define(special.y0, POSITIVE, lambda x: -special.y1(x))
define(special.y1, POSITIVE, lambda x: special.y0(x) - special.y1(x) / x)
define(special.i0, ANYWHERE, special.i1, cost=IN_LANES)
define(special.i1, ANYWHERE, lambda x: special.i0(x) - _first_order_over_x(special.i1, x), cost=IN_LANES)
define(special.k0, POSITIVE, lambda x: -special.k1(x))
define(special.k1, POSITIVE, lambda x: -special.k0(x) - special.k1(x) / x)


def _define_scaled(
    ufunc: np.ufunc, inputs: Sample, kind: str, v: float, near: Callable[[Any], Any], **facts: Any
) -> None:
    """For `ive` or `kve` of the fixed order `v`. The slope is `near`, except at a large `x`, where that cancels."""
    define(ufunc, inputs, lambda x: scaled_bessel_slope(kind, v, x, near(x)), **facts)


def _i1e_slope(x: Any) -> Any:
    return special.i0e(x) - np.sign(x) * special.i1e(x) - _first_order_over_x(special.i1e, x)


def _ive_slope(v: Any, x: Any) -> Any:
    near = (special.ive(v - 1, x) + special.ive(v + 1, x)) / 2 - np.sign(x) * special.ive(v, x)
    return scaled_bessel_slope("i", v, x, near)


def _kve_slope(v: Any, x: Any) -> Any:
    return scaled_bessel_slope("k", v, x, special.kve(v, x) - (special.kve(v - 1, x) + special.kve(v + 1, x)) / 2)


_define_scaled(special.i0e, ANYWHERE, "i", 0.0, lambda x: special.i1e(x) - np.sign(x) * special.i0e(x), cost=IN_LANES)
_define_scaled(special.i1e, ANYWHERE, "i", 1.0, _i1e_slope, cost=IN_LANES)
_define_scaled(special.k0e, POSITIVE, "k", 0.0, lambda x: special.k0e(x) - special.k1e(x))
_define_scaled(special.k1e, POSITIVE, "k", 1.0, lambda x: special.k1e(x) * (1 - 1 / x) - special.k0e(x))
define(special.ive, TWO_POSITIVE, ive_order_slope, _of_real_numbers("ive", _ive_slope))
define(special.kve, TWO_POSITIVE, kve_order_slope, _kve_slope)


def _scaled_hankel(ufunc: np.ufunc, turn: complex) -> None:
    define(ufunc, _FIXED_ORDER, "its order", lambda v, x: _neighbours(ufunc, 0.5, -0.5)(v, x) + turn * ufunc(v, x))


_scaled_hankel(special.hankel1e, -1j)
_scaled_hankel(special.hankel2e, 1j)

# The signs of the neighbours below and above, in the slope of each spherical function.
SPHERICAL = {
    special._spherical_jn: (1, -1),
    special._spherical_yn: (1, -1),
    special._spherical_in: (1, 1),
    special._spherical_kn: (-1, -1),
}


def spherical_slope(ufunc: np.ufunc, n: Any, x: Any) -> Any:
    below, above = SPHERICAL[ufunc]
    lower = np.where(n == 0, 0, ufunc(np.where(n == 0, 0, n - 1), x))
    return (below * n * lower + above * (n + 1) * ufunc(n + 1, x)) / (2 * n + 1)


for _ufunc in SPHERICAL:
    define(_ufunc, _FIXED_ORDER, None, functools.partial(spherical_slope, _ufunc))

define_several(special.airy, COMPLEX, lambda x, ai, aip, bi, bip: (aip, x * ai, bip, x * bi))


def _struve(ufunc: np.ufunc, sign: int) -> None:
    def slope(v: Any, x: Any) -> Any:
        """Near 0 the recurrence must not divide by `x`, nor reach an order that has a pole there."""
        is_near = np.abs(x) < 1
        factor, v = np.where(v == -1, sign, 1), np.where(v == -1, 1, v)  # order -1 is a constant + sign * order 1
        near, far = np.where(is_near, x, 0.5), np.where(is_near, 1, x)
        rest = sign * ufunc(v + 1, near) + (near / 2) ** v * special.rgamma(v + 1.5) / math.sqrt(math.pi)
        below = ufunc(np.where(is_near & (v == 0), 1, v - 1), x)
        return factor * np.where(is_near, np.where(v == 0, rest, (below + rest) / 2), below - v * ufunc(v, far) / far)

    define(ufunc, _FIXED_ORDER, "its order", slope)


_struve(special.struve, -1)
_struve(special.modstruve, 1)
