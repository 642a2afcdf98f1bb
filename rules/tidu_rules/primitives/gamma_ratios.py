"""Slopes of `beta`, `poch` and `binom`.

The slope of a ratio of gamma functions is the ratio times a difference of digammas. That difference cancels where the
operands are of unequal size, and is infinite at a zero of the ratio.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.special import _ufuncs as special

from tidu_rules.built_in import Elementwise, composite, in_double_precision, sample, where_rarely

_SHORT_STEP = 0.01  # a longer step, relative to its start, loses no more than three digits to the subtraction
SERIES_FROM = 12
BERNOULLI = {1: 1 / 2, 2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730}


def polygamma(order: int, x: Any) -> Any:
    return (-1) ** (order + 1) * math.factorial(order) * special._zeta(order + 1.0, x) if order else special.psi(x)


def _falls(x: Any, step: Any, count: int) -> list[Any]:
    """`x ** -p - (x + step) ** -p` for `p` from 0 to `count`, without subtracting."""
    start, end = 1 / x, 1 / (x + step)
    falls = [0, term := step * start * end]
    for _ in range(count - 1):
        term = term * start
        falls.append(falls[-1] * end + term)
    return falls


def _short_rise(x: Any, step: Any, order: int) -> Any:
    """By the recurrence up to `SERIES_FROM`, and then the asymptotic series, term by term."""
    far = x + SERIES_FROM
    falls = _falls(far, step, max(BERNOULLI) + order)
    total = math.factorial(order - 1) * falls[order] if order else np.log1p(step / far)
    for k, number in BERNOULLI.items():
        total = total + number * math.factorial(k + order - 1) / math.factorial(k) * falls[k + order]
    for k in reversed(range(SERIES_FROM)):
        total = total + math.factorial(order) * _falls(x + k, step, order + 1)[-1]
    return (-1) ** order * total


@in_double_precision
def _psi_rise(x: Any, step: Any, *, order: int) -> Any:
    # Over a whole number of steps on the left, the poles at the two ends cancel.
    reflects = (step == np.rint(step)) & (x < 0.5) & (x + step < 0.5)
    x, step = np.where(reflects, 1 - x, x), np.where(reflects, -step, step)
    is_short = np.abs(step) < _SHORT_STEP * x
    rise = where_rarely(
        is_short,
        lambda: _short_rise(np.where(is_short, x, 1), np.where(is_short, step, 0), order),
        polygamma(order, x + step) - polygamma(order, x),
    )
    return np.where(reflects, -rise, rise) if order % 2 else rise


# `polygamma(order, x + step) - polygamma(order, x)`
psi_rise: Elementwise = composite(
    "psi_rise",
    _psi_rise,
    sample((2, 3), (3,), low=0.3, kinds="f", order=0),
    lambda x, step, *, order: psi_rise(x, step, order=order + 1),
    lambda x, step, *, order: polygamma(order + 1, x + step),
)


def betaln_slope(a: Any, b: Any) -> Any:
    return -psi_rise(a, b, order=0)


def _to_pole(x: Any) -> Any:
    """How far `x` is from a pole of gamma. All of the right side counts as infinitely far."""
    left = np.minimum(x, 0.5)
    return np.where(x < 0.5, np.abs(left - np.rint(left)), np.inf)


def _reflected_slope(x: Any, rest: Any, log_slope: Any) -> Any:
    """The slope in `x` of `sin(pi x) / pi * rest`. A ratio takes this form when its `1 / gamma(x)` is reflected."""
    whole = np.rint(x)
    angle = np.pi * (x - whole)
    return (1 - 2 * (whole % 2)) * rest * (np.cos(angle) + np.sin(angle) / np.pi * log_slope)


def _split(is_reflected: Any, *operands: Any) -> tuple[list[Any], list[Any]]:
    """The operands for the plain formula and for the reflected one, with a harmless number where each is not used."""
    return [np.where(is_reflected, 0.3, x) for x in operands], [np.where(is_reflected, x, 0.3) for x in operands]


def beta_slope(a: Any, b: Any) -> Any:
    is_reflected = 2 * _to_pole(a + b) < np.minimum(_to_pole(a), _to_pole(b))
    plain, (a, b) = _split(is_reflected, a, b)
    rest = special.gamma(a) * special.gamma(b) * special.gamma(1 - (a + b))
    reflected = _reflected_slope(a + b, rest, special.psi(a) - special.psi(1 - (a + b)))
    return np.where(is_reflected, reflected, special.beta(*plain) * betaln_slope(*plain))


def poch_slope(z: Any, m: Any) -> Any:
    is_reflected = 2 * _to_pole(z) < _to_pole(z + m)
    plain, (z, m) = _split(is_reflected, z, m)
    rest = special.gamma(z + m) * special.gamma(1 - z)
    reflected = _reflected_slope(z, rest, special.psi(z + m) - special.psi(1 - z))
    return np.where(is_reflected, reflected, special.poch(*plain) * psi_rise(*plain, order=0))


def binom_slope_in_n(n: Any, k: Any) -> Any:
    is_reflected = 2 * _to_pole(n - k + 1) < _to_pole(n + 1)
    (plain_n, plain_k), (n, k) = _split(is_reflected, n, k)
    x = np.where(is_reflected, n - k + 1, 0)
    reflected = _reflected_slope(x, special.beta(1 - x, n + 1), special.psi(n + 1) - special.psi(1 - x))
    plain = special.binom(plain_n, plain_k) * psi_rise(plain_n - plain_k + 1, plain_k, order=0)
    return np.where(is_reflected, reflected, plain)


def binom_slope_in_k(n: Any, k: Any) -> Any:
    """The ratio is the same at `k` and `n - k`, and the one that is nearer to a pole is reflected."""
    is_first = _to_pole(k + 1) < _to_pole(n - k + 1)
    x = np.where(is_first, k, n - k) + 1
    is_reflected = 2 * _to_pole(x) < _to_pole(n + 1)
    (plain_n, plain_k, _), (n, _, x) = _split(is_reflected, n, k, x)
    reflected = _reflected_slope(x, special.beta(1 - x, n + 1), psi_rise(1 - x, n + 1, order=0))
    plain = special.binom(plain_n, plain_k) * psi_rise(plain_k + 1, plain_n - 2 * plain_k, order=0)
    return np.where(is_reflected, np.where(is_first, reflected, -reflected), plain)
