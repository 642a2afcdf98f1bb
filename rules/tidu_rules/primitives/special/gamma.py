"""The gamma function, its derivatives, and ratios of it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.polynomial import polynomial
from scipy.special import _ufuncs as special

from tidu_rules.built_in import Elementwise, composite, in_double_precision, sample
from tidu_rules.primitives.gamma_ratios import (
    BERNOULLI,
    SERIES_FROM,
    beta_slope,
    betaln_slope,
    binom_slope_in_k,
    binom_slope_in_n,
    poch_slope,
)
from tidu_rules.primitives.special.defining import (
    ANYWHERE,
    IN_LANES,
    POSITIVE,
    TWO_POSITIVE,
    define,
    no_slope,
)

_RIGHT_HALF = sample((5,), low=0.3)


@in_double_precision
def _complex_polygamma(z: Any, *, order: int) -> Any:
    """By reflection to the right, the recurrence, and then the asymptotic series."""
    reflects = z.real < 0
    right = np.where(reflects, 1 - z, z)
    inverse = 1 / (right + SERIES_FROM)
    series = sum(b * math.factorial(k + order - 1) / math.factorial(k) * inverse**k for k, b in BERNOULLI.items())
    steps = sum((1 / (right + k)) ** (order + 1) for k in range(SERIES_FROM))
    size = (math.factorial(order - 1) + series) * inverse**order + math.factorial(order) * steps
    powers = np.array([0, np.pi])  # `pi cot(pi z)` and its derivatives are polynomials in the cotangent
    for _ in range(order):
        powers = polynomial.polymul(polynomial.polyder(powers), [-np.pi, 0, -np.pi])
    cotangent = 1 / np.tan(np.pi * np.where(reflects, z - np.rint(z.real), 0.25))
    poles = sum(c * cotangent**k for k, c in enumerate(powers) if c)
    return np.where(reflects, -size - poles, (-1) ** (order + 1) * size)


# SciPy has the derivatives of psi only on the real line.
complex_polygamma: Elementwise = composite(
    "complex_polygamma",
    _complex_polygamma,
    sample((5,), kinds="c", order=1),
    lambda z, *, order: complex_polygamma(z, order=order + 1),
)


def _trigamma(x: Any) -> Any:
    return complex_polygamma(x, order=1) if x.dtype.kind == "c" else special._zeta(2.0, x)


def _no_slope_in_order(n: Any) -> Any:
    raise no_slope("polygamma", "n")


# The sign in `polygamma(n, x) = (-1) ** (n + 1) n! zeta(n + 1, x)`. It is real only for whole `n`, so it has no slope.
polygamma_sign = composite(
    "polygamma_sign", lambda n: (-np.ones_like(n)) ** (n + 1), sample(np.arange(3)), _no_slope_in_order
)


def _rgamma_slope(x: Any) -> Any:
    """By reflection on the left, where the zeros of 1 / gamma meet the poles of psi."""
    reflects = np.real(x) < 0.5
    left, right = np.where(reflects, x, 0), np.where(reflects, 1, x)
    reflected = np.cos(np.pi * left) - np.sin(np.pi * left) * special.psi(1 - left) / np.pi
    return np.where(reflects, special.gamma(1 - left) * reflected, -special.rgamma(right) * special.psi(right))


define(special.gamma, _RIGHT_HALF, lambda x: special.gamma(x) * special.psi(x))
define(special.rgamma, ANYWHERE, _rgamma_slope)
define(special.gammaln, POSITIVE, special.psi, cost=IN_LANES)
define(special.loggamma, _RIGHT_HALF, special.psi)
define(special.gammasgn, POSITIVE, None)
define(special.psi, _RIGHT_HALF, _trigamma, cost=IN_LANES)
define(special.betaln, TWO_POSITIVE, betaln_slope, lambda a, b: betaln_slope(b, a))
define(special.beta, TWO_POSITIVE, beta_slope, lambda a, b: beta_slope(b, a))
define(special.poch, TWO_POSITIVE, poch_slope, lambda z, m: special.poch(z, m) * special.psi(z + m))
define(special.binom, TWO_POSITIVE, binom_slope_in_n, binom_slope_in_k)


@in_double_precision
def _zeta_slope(s: Any, q: Any = 1.0) -> Any:
    """The derivative of the Euler-Maclaurin formula, term by term."""
    if s.dtype.kind == "c":
        raise no_slope("zeta", "a complex x")
    far = q + SERIES_FROM
    factor, slope = far / (s - 1) + 1 / 2, -far / np.square(s - 1)
    term, its_slope = s / far, 1 / far
    for k in range(2, max(BERNOULLI) + 1, 2):
        factor, slope = (x + BERNOULLI[k] / math.factorial(k) * y for x, y in ((factor, term), (slope, its_slope)))
        for step in (s + (k - 1), s + k):
            term, its_slope = term * step / far, (its_slope * step + term) / far
    head = sum(np.log(q + k) * (q + k) ** -s for k in range(SERIES_FROM))
    return (slope - np.log(far) * factor) * far**-s - head


def _riemann_slope(s: Any) -> Any:
    """On the left the terms of that formula grow, so the functional equation is used."""
    reflects = np.real(s) < -0.5
    t = np.where(reflects, 1 - s, 2)
    angle, value = np.pi / 2 * (t % 4 if s.dtype.kind == "f" else t), special._riemann_zeta(t)
    slope = _zeta_slope(np.where(reflects, t, s))
    inner = (
        np.cos(angle) * (slope + (special.psi(t) - math.log(2 * math.pi)) * value) - np.sin(angle) * value * np.pi / 2
    )
    return np.where(reflects, -2 * np.exp(special.loggamma(t) - t * math.log(2 * math.pi)) * inner, slope)


_ABOVE_ONE = sample((3,), low=1.5, kinds="f")
define(
    special._zeta,
    sample((3,), (3,), low=1.5, kinds="f"),
    _zeta_slope,
    lambda s, q: -s * special._zeta(s + 1, q),
    cost=IN_LANES,
)
define(special._riemann_zeta, _ABOVE_ONE, _riemann_slope)
define(special.zetac, _ABOVE_ONE, _riemann_slope)
