"""`expm` and its derivative as matrix products: `exp(a)` is `exp(a / 2**s)`, from its series, squared `s` times.

The choice of `s` and the care for triangular matrices follow Al-Mohy and Higham (2009), as SciPy's do.
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np

from tidu._transforms.control.loops import while_loop

_BLOCK, _BLOCKS = 4, 5  # the series is a polynomial in the fourth power, of degree 20 in all
_RADIUS = 1.2  # within which the rest of the series, and of its derivative, is below the rounding of a double

# A matrix, and then its tangent if there is one.
Jet: TypeAlias = tuple[Any, ...]


def matrix_exponential(a: Any, *tangent: Any, name: str) -> Any:
    """A lowering for `matrix_function` and, given a tangent, for `frechet_derivative`."""
    if name != "expm" or not isinstance(a.shape[-1], int) or not a.shape[-1]:
        return NotImplemented
    is_finite = np.all(np.isfinite(a), axis=(-2, -1), keepdims=True)
    a, is_diagonal = np.where(is_finite, a, 0), np.eye(a.shape[-1], dtype=bool)
    powers, halvings = _scaled_powers((a, *tangent))
    is_triangular = (_norm(np.tril(a, -1)) == 0) | (_norm(np.triu(a, 1)) == 0)
    eigenvalues = np.diagonal(a, axis1=-2, axis2=-1)[..., None, :]

    def square(state: tuple[Jet, Any]) -> tuple[Jet, Any]:
        """Squaring doubles the error of a slow mode. On a triangular matrix's diagonal that can be avoided."""
        x, left = state
        value, *rest = (np.where(left > 0, new, old) for new, old in zip(_product(x, x), x))
        diagonal = np.exp(eigenvalues * np.exp2(-np.maximum(left - 1, 0)))
        return (np.where(is_triangular & is_diagonal & (left > 0), diagonal, value), *rest), left - 1

    result, _ = while_loop(lambda state: np.any(state[1] > 0), square, (_series(powers, is_diagonal), halvings))
    return np.where(is_finite, result[-1], np.nan)


def _product(x: Jet, y: Jet) -> Jet:
    return x[0] @ y[0], *(dx @ y[0] + x[0] @ dy for dx, dy in zip(x[1:], y[1:]))


def _scaled(x: Jet, factor: Any) -> Jet:
    return tuple(part * factor for part in x)


def _norm(a: Any) -> Any:
    return np.max(np.sum(np.abs(a), axis=-2, keepdims=True), axis=-1, keepdims=True)


def _halvings(size: Any, limit: float) -> Any:
    """How many bring `size` down to `limit`."""
    return np.ceil(np.log2(np.clip(size / limit, 1, np.finfo(size.dtype).max)))


def _scaled_powers(a: Jet) -> tuple[list[Jet], Any]:
    """The first powers of `a / 2**s`, and `s`. The norms of powers bound the series better than that of `a` does."""
    against_overflow = _halvings(_norm(a[0]), float(np.finfo(a[0].dtype).max) ** (1 / (_BLOCK + 1)))
    powers = [_scaled(a, np.exp2(-against_overflow))]
    while len(powers) < _BLOCK:
        powers.append(_product(powers[-1], powers[0]))
    halvings = _halvings(np.maximum(*(_norm(powers[k - 1][0]) ** (1 / k) for k in (_BLOCK - 1, _BLOCK))), _RADIUS)
    return [_scaled(x, np.exp2(-k * halvings)) for k, x in enumerate(powers, 1)], against_overflow + halvings


def _series(powers: list[Jet], identity: Any) -> Jet:
    """By Horner's rule in the highest of the `powers`, with sums of the others as coefficients."""
    total = _scaled(powers[-1], 1 / math.factorial(_BLOCK * _BLOCKS))
    for first in reversed(range(0, _BLOCK * _BLOCKS, _BLOCK)):
        terms = [_scaled(powers[k - 1], 1 / math.factorial(first + k)) for k in reversed(range(1, _BLOCK))]
        value, *rest = (sum(parts[1:], parts[0]) for parts in zip(total, *terms))
        total = np.where(identity, value + 1 / math.factorial(first), value), *rest
        total = _product(total, powers[-1]) if first else total
    return total
