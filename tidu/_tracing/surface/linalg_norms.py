"""`numpy.linalg`: norms and condition numbers."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.operands import as_value
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu._tracing.surface.linalg_operands import MatrixShapeError, chosen, described, matrices
from tidu_rules.errors import ShapeError, located
from tidu_rules.primitives import determinants, linear_systems, norms
from tidu_rules.primitives.matrices import identity_like
from tidu_rules.primitives.reductions import kept_shape
from tidu_rules.sizes import same, untraced


def _largest(x: Any, axis: Any) -> Any:
    """Of magnitudes, so that it is 0 if there are none."""
    return np.sum(x, axis=axis) if same(x.size, 0) else np.max(x, axis=axis)


def _vector_norm(x: Any, ord: Any, axes: tuple[int, ...]) -> Any:
    if isinstance(ord, str):
        raise ValueError(located(f"vectors have no norm of order {ord!r}."))
    size = np.abs(x)
    if ord in (np.inf, -np.inf):
        return _largest(size, axes) if ord > 0 else np.min(size, axis=axes)
    if ord in (0, 1):
        return np.sum(size if ord else (x != 0).astype(size.dtype), axis=axes)
    total = np.sum(size ** float(ord), axis=axes)
    return np.where(total == 0, 0 if ord > 0 else np.inf, np.where(total == 0, 1, total) ** (1 / float(ord)))


def _matrix_norm(x: Any, ord: Any, axes: tuple[int, ...]) -> Any:
    reductions = {"nuc": np.sum, 2: _largest, 1: _largest, np.inf: _largest, -2: np.min, -1: np.min, -np.inf: np.min}
    reduce, x = chosen("the order of a matrix norm", ord, {"fro": None, **reductions}), np.moveaxis(x, axes, (-2, -1))
    sizes = np.linalg.svdvals(x) if ord in ("nuc", 2, -2) else np.sum(np.abs(x), axis=-2 if abs(ord) == 1 else -1)
    return reduce(sizes, -1)


def _norm(x: Any, ord: Any, axes: tuple[int, ...], keepdims: bool, of_matrices: bool) -> Any:
    x = x if x.dtype.kind in "fc" else x.astype(float)
    is_euclidean = ord is None or ord in (("fro", "f") if of_matrices else (2,))
    ordered = tuple(sorted(axes))
    found = (
        norms.norm(x, axes=ordered) if is_euclidean else (_matrix_norm if of_matrices else _vector_norm)(x, ord, axes)
    )
    shape = kept_shape(x.shape, axes) if keepdims else found.shape
    result = TracedArray(as_value(np.reshape(found, shape)))
    if is_euclidean:
        operand = TracedArray(x._read())
        result._square = result._read(), lambda: np.reshape(norms.sum_of_squares(operand, ordered), shape).copy()
    return result


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = asarray(x)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if len(axes) not in (1, 2) and (ord is not None or axis is not None):
        raise ShapeError(f"a norm is over one axis or two, and this is over {len(axes)} of {described(x)}.")
    return _norm(x, ord, axes, keepdims, of_matrices=len(axes) == 2)


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return _norm(x, ord, axes, keepdims, of_matrices=False)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Any:
    x = matrices("cond", x, square=p not in (None, 2, -2))
    if 0 in untraced(x.shape[-2:]):
        raise MatrixShapeError(f"cond is not defined for {described(x)}, which is empty.")
    if p in (None, 2, -2):
        s = np.linalg.svdvals(x)
        above, below = (s[..., -1], s[..., 0]) if p == -2 else (s[..., 0], s[..., -1])
        return np.where(below == 0, np.inf, above / np.where(below == 0, 1, below))[()]
    singular = determinants.slogdet(x)[0] == 0
    inverse = linear_systems.inverse(np.where(singular[..., None, None], identity_like(x), x))
    return np.where(singular, np.inf, matrix_norm(x, ord=p) * matrix_norm(inverse, ord=p))[()]
