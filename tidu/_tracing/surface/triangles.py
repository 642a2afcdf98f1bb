"""Diagonals and triangles of matrices."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.surface.creation import array, new_array, require_cpu, zeros
from tidu._tracing.surface.selection import flat_or_axis, positions, where
from tidu_rules.errors import ShapeError
from tidu_rules.primitives import gathers, shapes
from tidu_rules.selections import Selection
from tidu_rules.sizes import Size, assume_nonnegative
from tidu_rules.types import as_shape


def diagonal_view(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    """A diagonal as the last axis of a view that can be written to."""
    if a.ndim < 2:
        raise ShapeError(f"a diagonal needs at least 2 axes, and this array has the shape {a.shape}.")
    axes, offset = normalize_axis_tuple((axis1, axis2), a.ndim), operator.index(offset)
    rows, columns = (a.shape[axis] for axis in axes)
    row, column = max(-offset, 0), max(offset, 0)
    length = min(rows - row, columns - column)
    length = length if assume_nonnegative(length) else 0
    if isinstance(rows, Size) or isinstance(columns, Size):
        places = (positions(length) + row)._read(), (positions(length) + column)._read()
        return np.moveaxis(np.moveaxis(a, axes, (0, 1))._select(Selection(gathers.gather.bind(), places)), 0, -1)
    a = np.moveaxis(a, axes, (-2, -1))
    flat = a._select(Selection(shapes.reshape.bind(shape=(*a.shape[:-2], rows * columns))))
    start = row * columns + column
    return flat[..., start : start + length * (columns + 1) : columns + 1]


@implements(np.diagonal, aliases=True)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    view = diagonal_view(asarray(a), offset, axis1, axis2)
    view._locked = "it is a diagonal, which NumPy makes read-only. Use np.fill_diagonal, or write to a copy"
    return view


@implements(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return np.sum(diagonal(a, offset, axis1, axis2), -1, dtype)


@implements(np.diag, aliases=True)
def diag(v: Any, k: int = 0) -> Any:
    v, k = asarray(v), operator.index(k)
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ShapeError(f"diag needs a vector or a matrix, and was given the shape {v.shape}.")
    # A selection and not a write, so that compiled code fuses it into the sum that usually follows.
    n = v.size + abs(k)
    column = np.pad(v, (max(-k, 0), max(k, 0))) if k else v
    return new_array(where(eye(n, k=k, dtype=bool), column[:, None], v.dtype.type(0))._read())


implements(np.diagflat)(lambda v, k=0: diag(flat_or_axis(v, None)[0], k))


def _rows_and_columns(rows: Any, columns: Any) -> tuple[Any, Any]:
    rows, columns = as_shape((rows, rows if columns is None else columns))
    return positions(rows)[:, None], positions(columns)


@implements(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C", *, device: Any = None) -> Any:
    require_cpu(device)
    rows, columns = _rows_and_columns(N, M)
    return array(rows + k == columns, np.dtype(dtype), order=order)


implements(np.identity)(lambda n, dtype=None: eye(n, dtype=dtype))


@implements(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    rows, columns = _rows_and_columns(N, M)
    return array(rows + k >= columns, np.dtype(dtype))


def _below(m: Any, k: Any) -> Any:
    if m.ndim == 0:
        raise ShapeError("a scalar has no triangle.")
    return tri(m.shape[-2:][0], m.shape[-1], k, bool)


implements(np.tril)(lambda m, k=0: where(_below(asarray(m), k), m, zeros((), asarray(m).dtype)))
implements(np.triu)(lambda m, k=0: where(_below(asarray(m), k - 1), zeros((), asarray(m).dtype), m))


@implements(np.diag_indices_from)
def diag_indices_from(arr: Any) -> tuple[Any, ...]:
    if arr.ndim < 2 or len(set(arr.shape)) > 1:
        raise ShapeError(f"diag_indices_from needs at least 2 axes of one size, and was given the shape {arr.shape}.")
    return (positions(arr.shape[0]),) * arr.ndim


def _matrix_shape(a: Any) -> Any:
    if a.ndim != 2:
        raise ShapeError(f"the indices of a triangle need a matrix, and this array has the shape {a.shape}.")
    return {"n": a.shape[0], "m": a.shape[1]}


implements(np.tril_indices_from)(lambda arr, k=0: np.tril_indices(k=k, **_matrix_shape(arr)))
implements(np.triu_indices_from)(lambda arr, k=0: np.triu_indices(k=k, **_matrix_shape(arr)))
