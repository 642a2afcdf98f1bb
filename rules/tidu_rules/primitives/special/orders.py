"""Derivatives of the modified Bessel functions in their order.

Each function is an integral or a sum of positive terms. So a derivative is the function times a weighted mean.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import _ufuncs as special

from tidu_rules.built_in import Elementwise, sample
from tidu_rules.primitives.gamma_ratios import polygamma
from tidu_rules.primitives.special.defining import (
    no_slope,
)
from tidu_rules.primitives.special.quadrature import by_quadrature, mean, relative_derivative, total
from tidu_rules.primitives.tails import scaled_bessel_slope

_SAMPLE = sample((2,), (2,), low=0.3, kinds="f", order=1)
_NEGLIGIBLE = 42.0  # a term this far below the greatest, in the exponent, changes no digit
_EDGE = 10.0  # the integrand of `kv` may have a long plateau, but it dies away within this length of the end
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(40)
_TERMS, _TERMS_BEFORE_PEAK = np.arange(80.0), 34  # those of the series of `iv` that are summed


def _kve_derivative(v: Any, x: Any, *, order: int) -> Any:
    """`kv` is the integral of `cosh(v t) exp(-x cosh(t))` from 0. Gauss's rule takes it in two parts."""
    value, sign, v = special.kve(v, x), np.sign(v) if order % 2 else 1, np.abs(v)
    radius = np.hypot(v, x)
    peak, depth = np.arcsinh(v / x), _NEGLIGIBLE / radius
    start = np.maximum(peak - depth / 2 - np.sqrt(depth) * np.sqrt(depth / 4 + 2), 0)
    end = peak + 2 * np.arcsinh(np.sqrt(depth / 2))
    middle = np.maximum((start + end) / 2, end - _EDGE)
    is_first = np.repeat([True, False], len(_NODES))
    half = np.where(is_first, middle - start, end - middle) / 2
    t = np.where(is_first, start, middle) + half * np.tile(1 + _NODES, 2)
    exponent = v * (t - peak) - 2 * x * np.sinh((t + peak) / 2) * np.sinh((t - peak) / 2)
    weights, mirrored = half * np.tile(_WEIGHTS, 2) * np.exp(exponent), np.expm1(-2 * v * t)
    moment = total(weights * t**order * (-mirrored if order % 2 else 2 + mirrored)) / total(weights * (2 + mirrored))
    return np.where(x == np.inf, 0, sign * value * np.where(x == 0, 1, moment))


def _kve_mixed(v: Any, x: Any, *, order: int) -> Any:
    """The slope of `kve_derivative` in `x`, by the recurrence in the order."""
    below, here, above = (kve_derivative(v + step, x, order=order) for step in (-1, 0, 1))
    return here - (below + above) / 2


kve_derivative: Elementwise = by_quadrature(
    "kve_derivative", _kve_derivative, _SAMPLE, lambda v, x, *, order: kve_derivative(v, x, order=order + 1), _kve_mixed
)


def _ive_derivative(v: Any, x: Any, *, order: int) -> Any:
    """For `v >= 0`. The terms of the power series form a bell. If that is wide, every `stride`th term is enough."""
    value, x = special.ive(v, x), np.where(((x == 0) & (v > 0)) | (x == np.inf), 1, x)
    radius = np.hypot(v, x)
    peak = x / 2 * (x / (radius + v))
    stride = np.floor(x / np.sqrt(radius) / 8) + 1  # a quarter of the standard deviation
    k = np.maximum(np.floor(peak - _TERMS_BEFORE_PEAK * stride), 0) + stride * _TERMS
    exponent = 2 * k * np.log(x / 2) - special.gammaln(k + 1) - special.gammaln(k + v + 1)

    def of_logarithm(wrt: str) -> Any:
        return (np.log(x / 2) if wrt == "v" else 0) - polygamma(len(wrt) - 1, k + v + 1)

    weights = np.exp(exponent - np.max(exponent, axis=-1, keepdims=True))
    return value * mean(relative_derivative("v" * order, of_logarithm), weights)


def _ive_mixed(v: Any, x: Any, *, order: int) -> Any:
    """The slope of `ive_derivative` in `x`, by the recurrence in the order."""
    here, lower = (
        ive_derivative(v, x, order=order),
        ive_derivative(v, x, order=order - 1) if order > 1 else special.ive(v, x),
    )
    return (
        ive_derivative(v + 1, x, order=order) - here + (v * here + order * lower) / np.where((x == 0) & (v > 1), 1, x)
    )


ive_derivative: Elementwise = by_quadrature(
    "ive_derivative", _ive_derivative, _SAMPLE, lambda v, x, *, order: ive_derivative(v, x, order=order + 1), _ive_mixed
)


def _require_real(name: str, x: Any) -> None:
    if x.dtype.kind == "c":
        raise no_slope(f"complex {name}", "its order")


def kve_order_slope(v: Any, x: Any, name: str = "kve") -> Any:
    _require_real(name, x)
    return scaled_bessel_slope("k", v, x, kve_derivative(v, x, order=1), in_v=1)


def kv_order_slope(v: Any, x: Any) -> Any:
    return kve_order_slope(v, x, "kv") * np.exp(-x)


def ive_order_slope(v: Any, x: Any, name: str = "ive") -> Any:
    """A negative order is reflected, by `iv(-w) = iv(w) + 2 / pi sin(pi w) kv(w)`."""
    _require_real(name, x)
    reflects = v < 0
    w, at = np.where(reflects, -v, 0), np.where(reflects, x, 1)
    whole = np.rint(w)
    angle, factor = np.pi * (w - whole), (2 - 4 * (whole % 2)) * np.exp(-2 * at)
    rest = factor * (np.cos(angle) * special.kve(w, at) + np.sin(angle) / np.pi * kve_derivative(w, at, order=1))
    slope = ive_derivative(np.where(reflects, -v, v), x, order=1)
    slope = scaled_bessel_slope("i", v, x, np.where(reflects, -slope - rest, slope), in_v=1)
    return slope * np.where(x < 0, np.nan, 1)  # there only the whole orders are real


def iv_order_slope(v: Any, x: Any) -> Any:
    return ive_order_slope(v, x, "iv") * np.exp(x)
