"""`numpy.linalg`: chains of products, and the array API's stricter names for functions that `numpy` has too."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.surface.linalg_operands import MatrixShapeError, described
from tidu_rules.costs import estimate
from tidu_rules.errors import ShapeError


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Any]) -> Any:
    arrays = [asarray(a) for a in arrays]
    if len(arrays) < 2:
        raise ShapeError(f"multi_dot needs at least two arrays, and was given {len(arrays)}.")
    if len(arrays) == 2:
        return np.dot(*arrays)
    first, *middle, last = arrays
    chain = [first[None] if first.ndim == 1 else first, *middle, last[:, None] if last.ndim == 1 else last]
    if wrong := [a for a in chain if a.ndim != 2]:
        raise MatrixShapeError(f"multi_dot needs matrices, and was given {described(wrong[0])}.")
    sides = [estimate(n) for n in (chain[0].shape[0], *(a.shape[1] for a in chain))]

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The least cost of a part of the chain, and where to split it for that."""
        costs = (
            (cheapest(start, cut)[0] + cheapest(cut, stop)[0] + sides[start] * sides[cut] * sides[stop], cut)
            for cut in range(start + 1, stop)
        )
        return min(costs, default=(0, start))

    def product(start: int, stop: int) -> Any:
        cut = cheapest(start, stop)[1]
        return chain[start] if cut == start else product(start, cut) @ product(cut, stop)

    return product(0, len(chain))[0 if first.ndim == 1 else slice(None), 0 if last.ndim == 1 else slice(None)]


@implements(np.linalg.outer)
def outer(x1: Any, x2: Any, /) -> Any:
    x1, x2 = asarray(x1), asarray(x2)
    if x1.ndim != 1 or x2.ndim != 1:
        raise ShapeError(f"linalg.outer needs two vectors, and was given {described(x1)} and {described(x2)}.")
    return x1[:, None] * x2


@implements(np.linalg.cross)
def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    x1, x2 = asarray(x1), asarray(x2)
    if x1.shape[axis] != 3 or x2.shape[axis] != 3:
        raise ShapeError(f"linalg.cross needs vectors of three, and was given {described(x1)} and {described(x2)}.")
    return np.cross(x1, x2, axis=axis)


implements(np.linalg.matmul)(lambda x1, x2, /: np.matmul(x1, x2))
implements(np.linalg.vecdot)(lambda x1, x2, /, *, axis=-1: np.vecdot(x1, x2, axis=axis))  # type: ignore[call-overload]
implements(np.linalg.tensordot)(lambda x1, x2, /, *, axes=2: np.tensordot(x1, x2, axes))
implements(np.linalg.trace)(lambda x, /, *, offset=0, dtype=None: np.trace(x, offset, -2, -1, dtype))
implements(np.linalg.diagonal, aliases=True)(lambda x, /, *, offset=0: np.diagonal(x, offset, -2, -1))
implements(np.linalg.matrix_transpose, aliases=True)(lambda x, /: np.swapaxes(x, -1, -2))
