"""Derivatives of special functions that fall off like a power, where their usual recurrences cancel."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.special import _ufuncs as special

from tidu_rules.built_in import Elementwise, composite, in_double_precision, sample, where_rarely
from tidu_rules.primitives.transcendental import ERF_SLOPE_AT_ZERO

# The derivatives of erfcx obey `f[n + 1] = 2 x f[n] + 2 n f[n - 1]`, and Dawson's have the opposite sign. Far out that
# cancels when run upwards, and converges when run downwards: from 4 on erfcx's real axis, and from 12 anywhere.
_DOWNWARDS_FROM, _DOWNWARDS_ANYWHERE_FROM, _DOWNWARD_STEPS = 4.0, 12.0, 24


def _upwards(value: Any, slope: Any, x: Any, order: int, sign: int = 1) -> Any:
    for n in range(1, order):
        value, slope = slope, 2 * sign * (x * slope + n * value)
    return slope


def _downwards(value: Any, x: Any, order: int, sign: int = 1) -> Any:
    ratio = 0
    for n in range(order + _DOWNWARD_STEPS, 0, -1):
        ratio = 2 * sign * n / (ratio - 2 * sign * x)
        value = value * ratio if n <= order else value
    return value


def _erfcx_either_way(x: Any, order: int, far: Any) -> Any:
    value, small = special.erfcx(x), np.where(far, 0, x)
    upwards = _upwards(value, 2 * small * value - ERF_SLOPE_AT_ZERO, small, order)
    return where_rarely(far, lambda: _downwards(value, np.where(far, x, _DOWNWARDS_FROM), order), upwards)


@in_double_precision
def _erfcx_in_the_plane(z: Any, *, order: int) -> Any:
    """Far to the left, by `erfcx(z) = 2 exp(z^2) - erfcx(-z)`."""
    far = (np.abs(z) > _DOWNWARDS_ANYWHERE_FROM) | (z.real > _DOWNWARDS_FROM)
    reflects = far & (z.real < 0)
    result, left = _erfcx_either_way(np.where(reflects, -z, z), order, far), np.where(reflects, z, 0)
    growth = 2 * np.exp(np.square(left))
    return np.where(reflects, _upwards(growth, 2 * left * growth, left, order) - (-1) ** order * result, result)


def _erfcx_derivative(x: Any, *, order: int) -> Any:
    is_complex = x.dtype.kind == "c"
    return _erfcx_in_the_plane(x, order=order) if is_complex else _erfcx_either_way(x, order, x > _DOWNWARDS_FROM)


erfcx_derivative: Elementwise = composite(
    "erfcx_derivative",
    _erfcx_derivative,
    sample((5,), low=-1, high=8, kinds="f", order=2),
    lambda x, *, order: erfcx_derivative(x, order=order + 1),
)


@in_double_precision
def _dawsn_derivative(x: Any, *, order: int) -> Any:
    value, far = special.dawsn(x), np.abs(x) > _DOWNWARDS_ANYWHERE_FROM

    def far_out() -> Any:
        large = np.where(far, x, _DOWNWARDS_ANYWHERE_FROM)
        if x.dtype.kind != "c":
            return _downwards(value, large, order, -1)
        left, right = (turn**order * erfcx_derivative(turn * large, order=order) for turn in (-1j, 1j))
        return (left - right) / (2j * ERF_SLOPE_AT_ZERO)

    small = np.where(far, 0, x)
    return where_rarely(far, far_out, _upwards(value, 1 - 2 * small * value, small, order, -1))


dawsn_derivative: Elementwise = composite(
    "dawsn_derivative",
    _dawsn_derivative,
    sample((5,), low=-20, high=20, kinds="f", order=2),
    lambda x, *, order: dawsn_derivative(x, order=order + 1),
)

# Beyond both 30 and a quarter of the squared order, this many terms of Hankel's series give every digit.
_HANKEL_FROM, _HANKEL_TERMS = 30.0, 24


def _is_far(x: Any, v: Any) -> Any:
    return np.abs(x) > np.maximum(_HANKEL_FROM, v * v / 4)


def _hankel_series(x: Any, v: Any, *, order: int, in_v: int, kind: str) -> Any:
    """A derivative of `ive` or `kve` where `x` is far out, and 0 elsewhere."""
    far = _is_far(x, v)

    def series() -> Any:
        large = np.where(far, x, _HANKEL_FROM)
        inverse = 1 / large
        totals: list[Any] = [0] * (in_v + 1)  # the sum, and its derivatives in v
        step = -np.abs(inverse) if kind == "i" else inverse
        for k in reversed(range(_HANKEL_TERMS)):
            factors = [c / (k + 1) for c in ((v * v - (k + 0.5) ** 2) / 2, v, 1)[: in_v + 1]]
            for n in reversed(range(in_v + 1)):
                terms = [math.comb(n, j) * totals[n - j] * factor for j, factor in enumerate(factors[: n + 1])]
                totals[n] = step * sum(terms[1:], terms[0])
            totals[0] = totals[0] + math.prod(-(k + 0.5 + j) for j in range(order))
        total = totals[-1]
        if kind == "k":
            return total * inverse**order * math.sqrt(math.pi / 2) / np.sqrt(large)
        parity = np.where(large < 0, 1 - 2 * (v % 2), 1)
        return total * inverse**order * parity / np.sqrt(2 * np.pi * np.abs(large))

    return where_rarely(far, series, np.zeros_like(far, x.dtype))


hankel_series: Elementwise = composite(
    "hankel_series",
    _hankel_series,
    sample((5,), np.int64(2), low=31, high=60, kinds="f", order=1, in_v=0, kind="i"),
    lambda x, v, *, order, in_v, kind: hankel_series(x, v, order=order + 1, in_v=in_v, kind=kind),
    lambda x, v, *, order, in_v, kind: hankel_series(x, v, order=order, in_v=in_v + 1, kind=kind),
)


def scaled_bessel_slope(kind: str, v: Any, x: Any, near: Any, *, in_v: int = 0) -> Any:
    """The slope of `ive` or `kve` in `x`, or else in `v`, given what it is where `x` is not far out."""
    return np.where(_is_far(x, v), hankel_series(x, v, order=1 - in_v, in_v=in_v, kind=kind), near)
