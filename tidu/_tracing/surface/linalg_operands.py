"""From what users pass to linear algebra, to matrices of one dtype and one batch."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu._tracing.array.traced_array import asarray
from tidu_rules.errors import ShapeError, TraceError, located
from tidu_rules.sizes import Size, assume_nonnegative, element_count, same
from tidu_rules.types import ArrayType, broadcast_shapes


class MatrixShapeError(ShapeError, np.linalg.LinAlgError):
    """Both what tidu promises and what NumPy raises."""


def described(a: Any) -> ArrayType:
    return ArrayType(a.shape, a.dtype)


def working_dtype(name: str, *arrays: Any) -> np.dtype[Any]:
    dtypes = [a.dtype if a.dtype.kind in "fc" else np.dtype(float) for a in arrays]
    if unsupported := [dtype for dtype in dtypes if dtype.char not in "fdFD"]:
        raise TraceError(f"{name} is not defined for {unsupported[0]}. Convert with .astype first.")
    return np.result_type(*dtypes)


def matrices(name: str, a: Any, square: bool = False) -> Any:
    """`a` as a batch of matrices that LAPACK can take."""
    a = asarray(a)
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        raise MatrixShapeError(f"{name} needs {'square ' * square}matrices, and was given {described(a)}.")
    fixed, symbolic = sorted(a.shape[-2:], key=lambda n: isinstance(n, Size))
    if isinstance(symbolic, Size) and not isinstance(fixed, Size):
        assume_nonnegative(symbolic - fixed)  # the shapes of the results depend on which side is the shorter
    return a.astype(working_dtype(name, a), copy=False)


def solved(name: str, solver: Any, a: Any, b: Any) -> Any:
    """`solver(a, b)` with NumPy's promotion and broadcasting. Only a `b` of one axis is a vector."""
    a, b = matrices(name, a, square=True), asarray(b)
    if b.ndim == 0 or b.shape[-2:][0] != a.shape[-1]:
        raise ShapeError(f"{name} cannot solve a system of {described(a)} for {described(b)}.")
    return solved_in_one_batch(name, solver, a, b)


def solved_in_one_batch(name: str, solver: Any, a: Any, b: Any) -> Any:
    """`solved`, for an `a` whose last two axes hold a matrix in any form, and are known to fit `b`."""
    dtype = working_dtype(name, a, b)
    a, b = a.astype(dtype, copy=False), b.astype(dtype, copy=False)
    if b.ndim == 1:
        return solved_in_one_batch(name, solver, a, b[:, None])[..., 0]
    if a.ndim == 2 and b.ndim > 2:  # one factorisation serves the whole batch
        columns = np.moveaxis(b, -2, 0)
        x = solver(a, np.reshape(columns, (columns.shape[0], element_count(columns.shape[1:]))))
        return np.moveaxis(np.reshape(x, columns.shape), 0, -2)
    batch: Any = broadcast_shapes(name, *(ArrayType(x.shape[:-2], dtype) for x in (a, b)))
    return solver(*(x if same(x.shape[:-2], batch) else np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b)))


def chosen(name: str, option: Any, meanings: dict[Any, Any]) -> Any:
    """What the value of the keyword `name` means."""
    if option not in list(meanings):
        raise ValueError(located(f"{name} must be one of {', '.join(map(repr, meanings))}, and it is {option!r}."))
    return meanings[option]
