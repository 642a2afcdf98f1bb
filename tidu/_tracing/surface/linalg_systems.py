"""`numpy.linalg`: systems, inverses, determinants and least squares."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
from numpy.linalg._linalg import SlogdetResult

from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.operands import as_value
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu._tracing.surface.linalg_operands import MatrixShapeError, described, matrices, solved, working_dtype
from tidu_rules.errors import ShapeError
from tidu_rules.primitives import determinants, linear_systems, singular_values
from tidu_rules.primitives import matrices as parts
from tidu_rules.primitives.norms import sum_of_squares
from tidu_rules.sizes import assume_nonnegative, element_count, same
from tidu_rules.types import real_dtype
from tidu_rules.values import known_value

_UNSET: Any = object()


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    return solved("solve", functools.partial(linear_systems.solve, adjoint=False), a, b)


@implements(np.linalg.inv)
def inv(a: Any) -> Any:
    return linear_systems.inverse(matrices("inv", a, square=True))


@implements(np.linalg.det)
def det(a: Any) -> Any:
    return determinants.det(matrices("det", a, square=True))


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    return SlogdetResult(*determinants.slogdet(matrices("slogdet", a, square=True)))


@implements(np.linalg.tensorsolve)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    a, b = asarray(a), asarray(b)
    a = a if axes is None else np.moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[b.ndim :]
    if not (n := element_count(shape)) == element_count(a.shape[: b.ndim]) == b.size:
        raise MatrixShapeError(f"tensorsolve cannot make a square system of {described(a)} and {described(b)}.")
    return np.reshape(solve(np.reshape(a, (n, n)), np.reshape(b, (n,))), shape)


@implements(np.linalg.tensorinv)
def tensorinv(a: Any, ind: int = 2) -> Any:
    if ind <= 0:
        raise ShapeError(f"the ind of tensorinv must be positive, and it is {ind}.")
    first, rest = a.shape[:ind], a.shape[ind:]
    return np.reshape(inv(np.reshape(a, (element_count(first), element_count(rest)))), (*rest, *first))


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    n = operator.index(n)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise MatrixShapeError(f"matrix_power needs square matrices, and was given {described(a)}.")
    if n == 0:
        return asarray(parts.identity_like(a))
    result = base = inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _UNSET) -> Any:
    a = matrices("pinv", a, square=hermitian)
    if rcond is not None and rtol is not _UNSET:
        raise ShapeError("pinv takes rcond or rtol, and not both.")
    if rcond is None:
        rcond = 1e-15 if rtol is _UNSET else usual_cutoff(a) if rtol is None else rtol
    known = known_value(as_value(rcond))
    truncates = known is None or bool(np.any(known > np.finfo(a.dtype).eps ** 0.5))
    cutoff = np.broadcast_to(asarray(rcond).astype(real_dtype(a.dtype)), a.shape[:-2])
    return singular_values.pinv(parts.hermitian(a) if hermitian else a, cutoff, truncates=truncates)


def usual_cutoff(a: Any) -> Any:
    return max(a.shape[-2:]) * float(np.finfo(a.dtype).eps)


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    """Where the rank is not known when tracing, the residuals have the shape for full rank, and are NaN without it."""
    a, b = asarray(a), asarray(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or a.shape[0] != b.shape[0]:
        raise MatrixShapeError(f"lstsq cannot fit {described(a)} to {described(b)}.")
    dtype, is_tall = working_dtype("lstsq", a, b), assume_nonnegative(a.shape[0] - a.shape[1] - 1)
    # NumPy decides the rank in double precision.
    a, b = (x.astype(np.result_type(x.dtype, np.float64), copy=False) for x in (a, b))
    is_negative = type(rcond) is not TracedArray and isinstance(rcond, int | float) and rcond < 0
    rcond = usual_cutoff(a) if rcond is None else float(np.finfo(float).epsneg) if is_negative else rcond
    x, s, columns = pinv(a, rcond) @ b, singular_values.svdvals(a), a.shape[1]
    rank = np.sum(s > rcond * s[:1], dtype=np.int32)
    residuals = np.reshape(sum_of_squares(b - a @ x, (0,)), b.shape[1:] or (1,))
    known_rank = known_value(as_value(rank))
    if not is_tall or (known_rank is not None and not same(known_rank, columns)):
        residuals = residuals[:0]
    elif known_rank is None:
        residuals = np.where(rank == columns, residuals, np.nan)
    return x.astype(dtype), residuals.astype(real_dtype(dtype)), rank, s.astype(real_dtype(dtype))


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    A = asarray(A)
    if tol is not None and rtol is not None:
        raise ShapeError("matrix_rank takes tol or rtol, and not both.")
    if A.ndim < 2:
        return np.any(A != 0).astype(np.int64)
    A = matrices("matrix_rank", A)
    s = np.linalg.svd(A, compute_uv=False, hermitian=hermitian)
    relative = usual_cutoff(A) if rtol is None else asarray(rtol)[..., None]
    return np.sum(s > (s[..., :1] * relative if tol is None else asarray(tol)[..., None]), axis=-1)
