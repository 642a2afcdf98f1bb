"""`expm` and its derivative as matrix products: `exp(a)` is `exp(a / 2**s)`, from its series, squared `s` times.

Each squaring would double the error of a diagonal entry that is near 1, as those of slow modes are. So such an entry is
held without its 1, as `expm1` would give it, for as long as it stays near.
"""

from __future__ import annotations

import itertools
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
    sizes, limits = np.abs(a), np.finfo(a.dtype)
    norm = np.max(np.sum(sizes, axis=-2, keepdims=True), axis=-1, keepdims=True)
    halvings = np.ceil(np.log2(np.maximum(np.where(np.isfinite(norm), norm, 0) / _RADIUS, 1)))
    scale = np.exp2(-halvings)
    is_lost = (sizes * scale < limits.tiny) & (sizes * norm > limits.eps)  # an entry that matters would underflow

    def square(state: tuple[Jet, Any, Any]) -> tuple[Jet, Any, Any]:
        """The matrix so far is `x` plus the diagonal matrix of `ones`, which is a row of zeros and ones."""
        x, ones, left = state
        x = tuple(np.where(left > 0, new + (ones + ones.mT) * old, old) for new, old in zip(_product(x, x), x))
        is_far = np.abs(np.diagonal(x[0], axis1=-2, axis2=-1))[..., None, :] > 0.5
        return _plus_diagonal(x, np.where(is_far, ones, 0)), np.where(is_far, 0, ones), left - 1

    start = _series(_scaled((a, *tangent), scale)), np.ones_like(sizes[..., :1, :]), halvings
    x, ones, _ = while_loop(lambda state: np.any(state[-1] > 0), square, start)
    has_failed = ~np.isfinite(norm) | np.any(is_lost, axis=(-2, -1), keepdims=True)
    return np.where(has_failed, np.nan, _plus_diagonal(x, ones)[-1])


def _product(x: Jet, y: Jet) -> Jet:
    return x[0] @ y[0], *(dx @ y[0] + x[0] @ dy for dx, dy in zip(x[1:], y[1:]))


def _scaled(x: Jet, factor: Any) -> Jet:
    return tuple(part * factor for part in x)


def _plus_diagonal(x: Jet, diagonal: Any) -> Jet:
    return np.where(np.eye(x[0].shape[-1], dtype=bool), x[0] + diagonal, x[0]), *x[1:]


def _series(a: Jet) -> Jet:
    """`exp(a)` less the identity, by Horner's rule in a power of `a`, with sums of the lower powers as coefficients."""
    powers = list(itertools.accumulate([a] * _BLOCK, _product))
    total = _scaled(powers[-1], 1 / math.factorial(_BLOCK * _BLOCKS))
    for first in reversed(range(0, _BLOCK * _BLOCKS, _BLOCK)):
        terms = [_scaled(powers[k - 1], 1 / math.factorial(first + k)) for k in reversed(range(1, _BLOCK))]
        total = tuple(sum(parts[1:], parts[0]) for parts in zip(total, *terms))
        if first:
            total = _product(_plus_diagonal(total, 1 / math.factorial(first)), powers[-1])
    return total
