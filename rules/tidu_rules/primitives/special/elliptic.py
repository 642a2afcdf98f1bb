"""Elliptic integrals and Jacobi's elliptic functions."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import _ufuncs as special

from tidu_rules.built_in import in_double_precision
from tidu_rules.primitives.special.defining import (
    FRACTION,
    TWO_POSITIVE,
    define,
    define_several,
    fractions,
)

# Each step takes the square root of the ratio between the operands, and then divides their differences by 4.
_DUPLICATIONS = 14


@in_double_precision
def _carlson_d(x: Any, y: Any, z: Any) -> Any:
    """`elliprd` of the squares of these, by duplication. Unlike its recurrences, that is smooth where two are equal."""
    total = 0
    for step in range(_DUPLICATIONS):
        total = total + 3 / 4**step / (z * (z + x) * (z + y))
        x, y, z = (np.sqrt(a + b) * np.sqrt(a + c) / 2 for a, b, c in ((x, y, z), (y, z, x), (z, x, y)))
    return total + (5 / (x + y + 3 * z)) ** 3 / 4**_DUPLICATIONS


def _ellipk_slope(m: Any) -> Any:
    """The closed forms cancel near 0. SciPy's `hyp2f1` is infinite far to the left, and just short of 1."""
    is_near = np.abs(m) < 0.5
    near, far = np.where(is_near, m, 0), np.where(is_near, 0.5, m)
    closed = (special.ellipe(far) / (1 - far) - special.ellipk(far)) / (2 * far)
    return np.where(is_near, np.pi / 8 * special.hyp2f1(1.5, 1.5, 2.0, near), closed)


def _ellipe_slope(m: Any) -> Any:
    is_near = np.abs(m) < 0.5
    near, far = np.where(is_near, m, 0), np.where(is_near, 0.5, m)
    closed = (special.ellipe(far) - special.ellipk(far)) / (2 * far)
    return np.where(is_near, -np.pi / 8 * special.hyp2f1(0.5, 1.5, 2.0, near), closed)


define(special.ellipkm1, FRACTION, lambda p: _carlson_d(np.zeros_like(p), np.ones_like(p), np.sqrt(p)) / -6)
define(special.ellipk, FRACTION, _ellipk_slope)
define(special.ellipe, FRACTION, _ellipe_slope)


def _delta(phi: Any, m: Any) -> Any:
    """`sqrt(1 - m sin(phi) ** 2)`, in a form that does not cancel for `m` near 1."""
    square = np.square(np.sin(phi))
    return np.sqrt(np.where(m < 0.5, 1 - m * square, np.square(np.cos(phi)) + (1 - m) * square))


def _incomplete_slope(phi: Any, m: Any, *, is_first_kind: bool) -> Any:
    """The slope in `m` of `ellipkinc` or `ellipeinc`. Each half turn of the angle adds two complete integrals."""
    turns, delta = np.rint(phi / np.pi), _delta(phi, m)
    sign, one = 1 - 2 * (turns % 2), np.ones_like(delta)
    others = (one, delta) if is_first_kind else (delta, one)
    part = sign * np.sin(phi) ** 3 * _carlson_d(sign * np.cos(phi), *others) / 6
    complete = (_ellipk_slope if is_first_kind else _ellipe_slope)(np.where(turns == 0, 0, m))
    return (part if is_first_kind else -part) + 2 * turns * complete


def _jacobi_slopes_in_m(u: Any, m: Any, sn: Any, cn: Any, dn: Any, phi: Any) -> tuple[Any, ...]:
    """The amplitude is the inverse of `ellipkinc`."""
    slope = -dn * _incomplete_slope(phi, m, is_first_kind=True)
    return cn * slope, -sn * slope, -sn * (sn / 2 + m * cn * slope) / dn, slope


define(
    special.ellipkinc,
    fractions(2),
    lambda phi, m: 1 / _delta(phi, m),
    lambda phi, m: _incomplete_slope(phi, m, is_first_kind=True),
)
define(special.ellipeinc, fractions(2), _delta, lambda phi, m: _incomplete_slope(phi, m, is_first_kind=False))
define_several(
    special.ellipj,
    fractions(2),
    lambda u, m, sn, cn, dn, phi: (cn * dn, -sn * dn, -m * sn * cn, dn),
    _jacobi_slopes_in_m,
)


def _carlson_f_slope(x: Any, y: Any, z: Any) -> Any:
    """The slope of `elliprf` in `z`. The function is symmetric, so this gives the other two as well."""
    return _carlson_d(np.sqrt(x), np.sqrt(y), np.sqrt(z)) / -6


def _agm_slope(a: Any, b: Any) -> Any:
    ratio = a / b
    return (
        2
        / (3 * np.pi)
        * np.square(special.agm(a, b) / b)
        * ratio
        * _carlson_d(np.zeros_like(ratio), np.ones_like(ratio), ratio)
    )


define(
    special.elliprf,
    fractions(3),
    lambda x, y, z: _carlson_f_slope(y, z, x),
    lambda x, y, z: _carlson_f_slope(z, x, y),
    _carlson_f_slope,
)
define(special.agm, TWO_POSITIVE, _agm_slope, lambda a, b: _agm_slope(b, a))
