"""Orthogonal polynomials and Legendre's functions. The slope of a polynomial is one of the degree below."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.special
from scipy.special import _ufuncs as special

from tidu_rules.built_in import Elementwise, in_double_precision, sample
from tidu_rules.primitives.special.defining import (
    define,
    with_parameters,
)


def _below(ufunc: np.ufunc, n: Any, *rest: Any) -> Any:
    """`ufunc` at degree `n - 1`, and 0 where that would be -1."""
    return np.where(n == 0, 0, ufunc(np.where(n == 0, 0, n - 1), *rest))


def _legendre_slope(n: Any, x: Any) -> Any:
    return _below(special.eval_gegenbauer, np.where(2 * n < -1, -1 - n, n), 1.5, x)


def _chebyu_slope(n: Any, x: Any) -> Any:
    reflects = n < -1
    slope = 2 * _below(special.eval_gegenbauer, np.where(reflects, -2 - n, np.where(n == -1, 0, n)), 2.0, x)
    return np.where(reflects, -slope, slope)


_ONE, _TWO, _THREE = (with_parameters(count, 0.9) for count in (1, 2, 3))

define(special.eval_legendre, _ONE, "its degree", _legendre_slope)
define(special.eval_chebyt, _ONE, "its degree", lambda n, x: np.abs(n) * _below(special.eval_chebyu, np.abs(n), x))
define(special.eval_chebyu, _ONE, "its degree", _chebyu_slope)
define(special.eval_hermite, _ONE, None, lambda n, x: 2 * n * _below(special.eval_hermite, n, x))
define(special.eval_hermitenorm, _ONE, None, lambda n, x: n * _below(special.eval_hermitenorm, n, x))
define(
    special.eval_genlaguerre,
    _TWO,
    "its degree",
    "alpha",
    lambda n, a, x: -_below(special.eval_genlaguerre, n, a + 1, x),
)
define(
    special.eval_gegenbauer,
    _TWO,
    "its degree",
    "alpha",
    lambda n, a, x: 2 * a * _below(special.eval_gegenbauer, n, a + 1, x),
)
define(
    special.eval_jacobi,
    _THREE,
    "its degree",
    "alpha",
    "beta",
    lambda n, a, b, x: (n + a + b + 1) / 2 * _below(special.eval_jacobi, n, a + 1, b + 1, x),
)


@in_double_precision
def _lpmv_slope(m: Any, v: Any, x: Any) -> Any:
    """The function is a power of `1 - x * x` times one of Gegenbauer's. That form is right at the ends too."""
    v, order = np.where(2 * v < -1, -1 - v, v), np.abs(m)
    n, alpha = v - order, order + 0.5
    is_whole = n == np.floor(n)

    def gegenbauer(n: Any, alpha: Any) -> Any:
        """SciPy uses the stable recurrence only for a degree of an integer type."""
        polynomial = special.eval_gegenbauer(np.where(is_whole, n, 0).astype(int), alpha, x)
        return np.where(is_whole, polynomial, special.eval_gegenbauer(np.where(is_whole, 0, n), alpha, x))

    scale = 2**order * special.poch(0.5, order) * np.where(m < 0, 1 / special.poch(n + 1, 2 * order), 1 - 2 * (m % 2))
    square = (1 - x) * (1 + x)
    outer = order * x * square ** np.where(m == 0, 0, order / 2 - 1) * gegenbauer(n, alpha)
    return np.where(
        is_whole & (n < 0), 0, scale * (square ** (order / 2) * 2 * alpha * gegenbauer(n - 1, alpha + 1) - outer)
    )


define(special.lpmv, _TWO, "its order", "its degree", _lpmv_slope)


def _spherical_legendre(n: Any, m: Any, theta: Any) -> Any:
    return scipy.special.sph_legendre_p(n, m, theta)[0].astype(theta.dtype)


def _spherical_legendre_slope(n: Any, m: Any, theta: Any) -> Any:
    """SciPy takes the size of the sine, so the function is even about each pole."""

    def neighbour(step: int) -> Any:
        weight = np.sqrt(np.maximum((n - step * m) * (n + step * m + 1), 0))
        return weight * spherical_legendre(n, m + step, theta)

    return np.where(np.sin(theta) < 0, -0.5, 0.5) * (neighbour(1) - neighbour(-1))


spherical_legendre = Elementwise(
    "sph_legendre_p",
    sample(np.int64(3), np.int64(1), (5,), low=0.2, kinds="f"),
    impl=_spherical_legendre,
    dtype=lambda n, m, theta: theta,
)
spherical_legendre.def_derivative(None, None, _spherical_legendre_slope)

associated_legendre = Elementwise(
    "assoc_legendre_p",
    sample(np.int64(3), np.int64(1), (5,), low=-0.9, high=0.9, kinds="f"),
    impl=lambda n, m, x: scipy.special.assoc_legendre_p(n, m, x)[0].astype(x.dtype),
    dtype=lambda n, m, x: x,
)
associated_legendre.def_derivative(None, None, lambda n, m, x: np.where(n < 0, 0, _lpmv_slope(m.astype(float), n, x)))
