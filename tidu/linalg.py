"""Functions of `scipy.linalg`, for traced arrays and plain ones. Leading axes are a batch.

Nothing is ever overwritten, and nothing is scanned for NaN, which spreads as it does elsewhere. So `overwrite_a`,
`check_finite` and their like are accepted, as the permissions that they are, and change nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.linalg import LinAlgError

from tidu._tracing.array.operands import holds_traced
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu._tracing.surface.linalg_operands import chosen, described, matrices, solved
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.primitives import linear_systems, matrix_functions
from tidu_rules.primitives import matrices as parts
from tidu_rules.primitives.triangular import substitute
from tidu_rules.values import PrimitiveValue

__all__ = [
    "LinAlgError",
    "block_diag",
    "cho_factor",
    "cho_solve",
    "cholesky",
    "det",
    "eigh",
    "eigvalsh",
    "expm",
    "inv",
    "logm",
    "lu",
    "lu_factor",
    "lu_solve",
    "norm",
    "pinv",
    "qr",
    "solve",
    "solve_triangular",
    "sqrtm",
    "svd",
    "svdvals",
    "toeplitz",
]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_POSITIVE = ("pos", "positive definite")
_TRANSPOSITIONS = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}


def _for_plain_arrays_too(function: _Function) -> _Function:
    """Makes each result an array of its own: a plain one, if no argument is traced."""

    @functools.wraps(function)
    def run(*arguments: Any, **options: Any) -> Any:
        is_traced = holds_traced([*arguments, *options.values()])

        def finished(result: Any) -> Any:
            if isinstance(result, tuple):
                return tuple(map(finished, result))
            if type(result) is not TracedArray:
                return result
            value = result._read()
            return TracedArray(value) if is_traced or isinstance(value, PrimitiveValue) else np.array(value)[()]

        return finished(function(*arguments, **options))

    return cast(_Function, run)


def _transposing(trans: Any, solver: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    """From `solver(a, b, adjoint)`, one for the system that SciPy's `trans` names."""
    kind = chosen("trans", trans, _TRANSPOSITIONS)
    return lambda a, b: solver(parts.conjugated(a) if kind == "T" else a, b, kind != "N")


@_for_plain_arrays_too
def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    """Solves `a @ x = b`, reading one triangle of `a`.

    >>> solve_triangular([[2.0, 0.0], [1.0, 1.0]], [4.0, 5.0], lower=True)
    array([2., 3.])
    """
    solver = _transposing(trans, lambda a, b, adjoint: substitute(a, b, bool(lower), adjoint, bool(unit_diagonal)))
    return solved("solve_triangular", solver, a, b)


@_for_plain_arrays_too
def cholesky(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    """The Cholesky factor. Unlike NumPy's it is by default the upper one.

    >>> cholesky([[4.0, 2.0], [2.0, 10.0]])
    array([[2., 1.],
           [0., 3.]])
    """
    return np.linalg.cholesky(asarray(a), upper=not lower)


def cho_factor(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Any, bool]:
    """The Cholesky factor in the form that `cho_solve` takes. Its other triangle is zero.

    >>> cho_factor([[4.0]])
    (array([[2.]]), False)
    """
    return cholesky(a, lower), lower


@_for_plain_arrays_too
def cho_solve(c_and_lower: tuple[Any, bool], b: Any, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    """Solves `a @ x = b`, given `cho_factor(a)`.

    >>> cho_solve(cho_factor([[4.0, 2.0], [2.0, 10.0]]), [6.0, 12.0])
    array([1., 1.])
    """
    factor, lower = c_and_lower[0], bool(c_and_lower[1])
    return solved("cho_solve", lambda c, b: substitute(c, substitute(c, b, lower, not lower), lower, lower), factor, b)


@_for_plain_arrays_too
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Any, Any]:
    """Both factors in one matrix, and the pivots, in the form that `lu_solve` takes.

    >>> lu_factor([[1.0, 2.0], [2.0, 2.0]])[1]
    array([1, 1], dtype=int32)
    """
    return linear_systems.lu(matrices("lu_factor", a))


@_for_plain_arrays_too
def lu_solve(
    lu_and_piv: tuple[Any, Any], b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    """Solves `a @ x = b`, given `lu_factor(a)`.

    >>> lu_solve(lu_factor([[1.0, 2.0], [2.0, 2.0]]), [5.0, 6.0])
    array([1., 2.])
    """
    packed, pivots = map(asarray, lu_and_piv)
    if pivots.shape != packed.shape[:-1] or pivots.dtype.kind not in "iu":
        raise ShapeError(f"lu_solve cannot use {described(pivots)} as the pivots of {described(packed)}.")

    def solver(packed: Any, b: Any, adjoint: bool) -> Any:
        swaps = np.broadcast_to(pivots.astype(np.int32, copy=False), packed.shape[:-1])
        return linear_systems.solve_factored(packed, swaps, b, adjoint)

    return solved("lu_solve", _transposing(trans, solver), packed, b)


@_for_plain_arrays_too
def lu(
    a: Any, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True, p_indices: bool = False
) -> tuple[Any, ...]:
    """`p, l, u` whose product is `a`; with `permute_l`, `p @ l` and `u`.

    >>> lu([[1.0, 2.0], [2.0, 2.0]])[2]
    array([[2., 2.],
           [0., 1.]])
    """
    packed, pivots = linear_systems.lu(matrices("lu", a))
    lower, upper = linear_systems.unpacked(packed)
    if permute_l:
        return linear_systems.pivoted(lower, pivots, undo=True), upper
    places = linear_systems.pivot_order(pivots, rows=packed.shape[-2], undo=True)
    matrix = (places[..., None] == np.arange(places.shape[-1])).astype(np.finfo(packed.dtype).dtype)
    return places.astype(np.int32) if p_indices else matrix, lower, upper


def _structured(a: Any, assume_a: str | None, lower: bool) -> Any:
    """The matrix that SciPy reads from `a` under an assumption."""
    depth = parts.depth_below_diagonal(*a.shape[-2:])
    readings = {
        (None, "gen", "general", "banded"): lambda: a,
        (*_POSITIVE, "her", "hermitian"): lambda: parts.hermitian(a, lower),
        ("sym", "symmetric"): lambda: np.where(depth >= 0 if lower else depth <= 0, a, parts.transposed(a)),
        ("diagonal",): lambda: np.where(depth == 0, a, 0),
        ("tridiagonal",): lambda: np.where(abs(depth) <= 1, a, 0),
        ("upper triangular",): lambda: parts.triangle(a, lower=False),
        ("lower triangular",): lambda: parts.triangle(a),
    }
    return chosen("assume_a", assume_a, {name: read for names, read in readings.items() for name in names})()


@_for_plain_arrays_too
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Any:
    """Solves `a @ x = b`. With `assume_a="pos"` it uses the Cholesky factor.

    >>> solve([[1.0, 2.0], [2.0, 2.0]], [5.0, 6.0])
    array([1., 2.])
    """
    a = matrices("solve", a, square=True)
    if assume_a in _POSITIVE:
        return cho_solve(cho_factor(parts.conjugated(a) if transposed else a, lower), b)
    a = _structured(a, assume_a, lower)
    return np.linalg.solve(parts.transposed(a) if transposed else a, b)


@_for_plain_arrays_too
def inv(
    a: Any, overwrite_a: bool = False, check_finite: bool = True, *, assume_a: str | None = None, lower: bool = False
) -> Any:
    """The inverse.

    >>> inv([[4.0]])
    array([[0.25]])
    """
    a = matrices("inv", a, square=True)
    if assume_a in _POSITIVE:
        return cho_solve(cho_factor(a, lower), parts.identity_like(a))
    return np.linalg.inv(_structured(a, assume_a, lower))


@_for_plain_arrays_too
def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    """The determinant, in double precision as in SciPy.

    >>> float(det([[0.0, 1.0], [1.0, 0.0]]))
    -1.0
    """
    a = matrices("det", a, square=True)
    return np.linalg.det(a.astype(np.result_type(a.dtype, np.float64), copy=False))


@_for_plain_arrays_too
def expm(A: Any) -> Any:
    """The matrix exponential.

    >>> expm([[0.0, 2.0], [0.0, 0.0]])
    array([[1., 2.],
           [0., 1.]])
    """
    return matrix_functions.matrix_function(matrices("expm", A, square=True), name="expm")


@_for_plain_arrays_too
def logm(A: Any) -> Any:
    """The principal logarithm. It has the dtype of `A`, so a real matrix without a real one raises `LinAlgError`.

    >>> logm([[1.0, 2.0], [0.0, 1.0]]).round(12)
    array([[0., 2.],
           [0., 0.]])
    """
    return matrix_functions.matrix_function(matrices("logm", A, square=True), name="logm")


@_for_plain_arrays_too
def sqrtm(A: Any) -> Any:
    """The principal square root. It has the dtype of `A`, so a real matrix without a real one raises `LinAlgError`.

    >>> sqrtm([[4.0, 5.0], [0.0, 9.0]])
    array([[2., 1.],
           [0., 3.]])
    """
    return matrix_functions.matrix_function(matrices("sqrtm", A, square=True), name="sqrtm")


def _reduced(a: Any, b: Any, lower: bool) -> tuple[Any, Any]:
    """The ordinary eigenproblem that has the values of `a` against `b`, and the factor of `b` that gives it."""
    a = parts.hermitian(matrices("eigh", a, square=True), lower)
    root = np.linalg.cholesky(parts.hermitian(matrices("eigh", b, square=True), lower))
    half = solve_triangular(root, a, lower=True)
    return solve_triangular(root, parts.adjoint_of(half), lower=True), root


@_for_plain_arrays_too
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    subset_by_index: tuple[int, int] | None = None,
) -> Any:
    """The values and vectors for which `a @ v` is `w * (b @ v)`. A vector's sign or phase may differ from SciPy's.

    >>> eigh([[2.0, 0.0], [0.0, 12.0]], [[1.0, 0.0], [0.0, 4.0]], eigvals_only=True)
    array([2., 3.])
    """
    a, root = (asarray(a), None) if b is None else _reduced(a, b, lower)
    uplo: Any = "L" if lower else "U"
    wanted = slice(None) if subset_by_index is None else slice(subset_by_index[0], subset_by_index[1] + 1)
    if subset_by_index is not None and not 0 <= wanted.start < wanted.stop <= a.shape[-1]:
        raise ShapeError(f"{described(a)} has no eigenvalues from {subset_by_index[0]} to {subset_by_index[1]}.")
    if eigvals_only:
        return np.linalg.eigvalsh(a, uplo)[..., wanted]
    w, v = (x[..., wanted] for x in np.linalg.eigh(a, uplo))
    return w, v if root is None else solve_triangular(root, v, "C", lower=True)


def eigvalsh(a: Any, b: Any = None, **options: Any) -> Any:
    """The values that `eigh` gives.

    >>> eigvalsh([[2.0, 1.0], [1.0, 2.0]])
    array([1., 3.])
    """
    return eigh(a, b, eigvals_only=True, **options)


@_for_plain_arrays_too
def qr(
    a: Any,
    overwrite_a: bool = False,
    lwork: int | None = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Any, ...]:
    """`q, r` whose product is `a`.

    >>> qr([[3.0], [4.0]], mode="economic")[1]
    array([[-5.]])
    """
    if pivoting:
        raise TraceError("tidu's qr does not support pivoting. Order the columns first.")
    q, r = np.linalg.qr(asarray(a), chosen("mode", mode, {"full": "complete", "r": "complete", "economic": "reduced"}))
    return (r,) if mode == "r" else (q, r)


@_for_plain_arrays_too
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    """The singular value decomposition `u, s, vh`.

    >>> svd([[3.0, 4.0]])[1]
    array([5.])
    """
    return np.linalg.svd(asarray(a), full_matrices, compute_uv)  # type: ignore[call-overload]


def svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    """The singular values, largest first.

    >>> svdvals([[3.0, 4.0]])
    array([5.])
    """
    return svd(a, compute_uv=False)


@_for_plain_arrays_too
def pinv(a: Any, *, rtol: Any = None, check_finite: bool = True) -> Any:
    """The pseudoinverse. Its derivative is the one at constant rank.

    >>> pinv([[2.0, 0.0]]).tolist()
    [[0.5], [0.0]]
    """
    return np.linalg.pinv(asarray(a), rtol=rtol)


def norm(a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True) -> Any:
    """The norm of a vector or a matrix.

    >>> float(norm([3.0, 4.0]))
    5.0
    """
    return np.linalg.norm(asarray(a) if holds_traced(a) else a, ord, axis, keepdims)


@_for_plain_arrays_too
def block_diag(*arrs: Any) -> Any:
    """The matrix with `arrs` along its diagonal.

    >>> block_diag([[1, 2]], 3)
    array([[1, 2, 0],
           [0, 0, 3]])
    """
    blocks: list[Any] = list(map(np.atleast_2d, map(asarray, arrs or [np.empty(0)])))
    batch, dtype = np.broadcast_shapes(*(a.shape[:-2] for a in blocks)), np.result_type(*(a.dtype for a in blocks))
    rows, before, width = [], 0, sum(a.shape[-1] for a in blocks)
    for a in blocks:
        sides = before, width - before - a.shape[-1]
        left, right = (np.zeros_like(a, dtype, shape=(*batch, a.shape[-2], n)) for n in sides)
        rows.append(np.concatenate([left, np.broadcast_to(a, (*batch, *a.shape[-2:])), right], axis=-1))
        before += a.shape[-1]
    return np.concatenate(rows, axis=-2)


@_for_plain_arrays_too
def toeplitz(c: Any, r: Any = None) -> Any:
    """The matrix with constant diagonals whose first column is `c` and whose first row is `r`, or `c`'s conjugate.

    >>> toeplitz([1, 2], [1, 3, 4])
    array([[1, 3, 4],
           [2, 1, 3]])
    """
    c = np.atleast_1d(asarray(c))
    r = parts.conjugated(c) if r is None else np.atleast_1d(asarray(r))
    batch = np.broadcast_shapes(c.shape[:-1], r.shape[:-1])
    line = np.concatenate([np.broadcast_to(x, (*batch, x.shape[-1])) for x in (r[..., :0:-1], c)], axis=-1)
    return line[..., parts.depth_below_diagonal(c.shape[-1], r.shape[-1]) + (r.shape[-1] - 1)]
