"""Eigenvalues, and what is built on singular values. Vectors have the signs that SciPy gives them."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
import scipy.linalg

from tidu import linalg
from tidu._scipy.serving import serves
from tidu._tracing.array.operands import as_value
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.follow.scalars import require
from tidu._tracing.surface.linalg_operands import chosen, described, matrices, working_dtype
from tidu._tracing.surface.linalg_systems import usual_cutoff
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.primitives import eigenvalues
from tidu_rules.primitives.conversion import stop_gradient
from tidu_rules.primitives.matrices import adjoint_of, conjugated, hermitian
from tidu_rules.primitives.norms import sum_of_squares
from tidu_rules.primitives.polar import unitary_factor
from tidu_rules.primitives.tridiagonal import tridiagonal_eigh, tridiagonal_eigvalsh
from tidu_rules.values import known_value

# For a deficient rank, `lstsq` gives residues of NaN. Earlier releases give none, a shape that depends on the values.
_RESIDUES_MAY_BE_NAN = np.lib.NumpyVersion(scipy.__version__) >= "1.18.0"


def _subset(ends: Any, a: Any) -> tuple[int, int]:
    first, last = map(operator.index, ends)
    if not 0 <= first <= last < a.shape[-1]:
        raise ShapeError(f"{described(a)} has no eigenvalues from {first} to {last}.")
    return first, last


def _driver(driver: str | None, is_generalised: bool, has_subset: bool) -> str:
    """LAPACK's name for the method by which it solves the ordinary problem."""
    if is_generalised:
        drivers = {None: "evx", "gvx": "evx"} | ({} if has_subset else {None: "evd", "gv": "ev", "gvd": "evd"})
    else:
        drivers = {None: "evr", "evr": "evr", "evx": "evx"} | ({} if has_subset else {"ev": "ev", "evd": "evd"})
    return str(chosen("driver", driver, drivers))


@serves(scipy.linalg.eigh, scipy.linalg.eigvalsh)
def eigh(a: Any, b: Any, lower: bool, type: int, subset_by_index: Any, driver: Any, eigvals_only: bool = True) -> Any:
    a, lower = matrices("eigh", a, square=True), bool(lower)
    subset = None if subset_by_index is None else _subset(subset_by_index, a)
    wanted = slice(None) if subset is None else slice(subset[0], subset[1] + 1)
    driver = _driver(driver, b is not None, subset is not None)
    if b is not None:
        a, root = hermitian(a, lower), np.linalg.cholesky(hermitian(matrices("eigh", b, square=True), lower))
        divide = functools.partial(linalg.solve_triangular, root, lower=True)
        is_quotient = chosen("type", type, {1: True, 2: False, 3: False})
        a = divide(adjoint_of(divide(a))) if is_quotient else adjoint_of(root) @ a @ root
    if eigvals_only:
        return eigenvalues.eigvalsh(a, lower=lower)[..., wanted]
    if driver == "evd":
        w, v = eigenvalues.eigh(a, lower=lower)
    else:
        w, v = (x[..., wanted] for x in eigenvalues.eigh_by_driver(a, lower=lower, driver=driver, subset=subset))
    return w, v if b is None else root @ v if type == 3 else divide(v, "C")


@serves(scipy.linalg.eigh_tridiagonal, scipy.linalg.eigvalsh_tridiagonal)
def eigh_tridiagonal(
    d: Any, e: Any, select: Any, select_range: Any, lapack_driver: str, eigvals_only: bool = True
) -> Any:
    d, e = asarray(d), asarray(e)
    dtype, select = working_dtype("eigh_tridiagonal", d, e), select.lower() if isinstance(select, str) else select
    if dtype.kind == "c" or 0 in (d.ndim, e.ndim) or d.shape[-1] != e.shape[-1] + 1:
        raise ShapeError(f"{described(d)} and {described(e)} are not the diagonals of a real tridiagonal matrix.")
    if select in ("v", "value", 1):
        raise TraceError('eigh_tridiagonal cannot select traced eigenvalues by value. Use select="i".')
    has_subset = chosen("select", select, {"a": False, "all": False, 0: False, "i": True, "index": True, 2: True})
    batch = np.broadcast_shapes(d.shape[:-1], e.shape[:-1])
    return (tridiagonal_eigvalsh if eigvals_only else tridiagonal_eigh)(
        *(np.broadcast_to(x.astype(dtype), (*batch, x.shape[-1])) for x in (d, e)),
        subset=_subset(select_range, d) if has_subset else None,
        driver=lapack_driver,
    )


@serves(scipy.linalg.eig, scipy.linalg.eigvals)
def eig(a: Any, right: bool = False) -> Any:
    """SciPy makes the vectors real if the values are. Where those are not known, the vectors stay complex."""
    a = matrices("eig", a, square=True)
    w, v = eigenvalues.eig(a)
    known = known_value(as_value(w))
    is_real = a.dtype.kind != "c" and known is not None and not known.imag.any()
    return (w, v.real if is_real else v) if right else w


def _rank(s: Any, cutoff: Any) -> Any:
    return np.sum(s > asarray(cutoff)[..., None] * s[..., :1], axis=-1)


@serves(scipy.linalg.pinv)
def pinv(a: Any, atol: Any, rtol: Any, return_rank: bool) -> Any:
    a = matrices("pinv", a)
    for tolerance in (atol, rtol):
        a = a if tolerance is None else require(a, tolerance < 0, ValueError("atol and rtol must not be negative."))
    cutoff = usual_cutoff(a) if rtol is None else rtol
    s: Any = np.linalg.svdvals(stop_gradient(a)) if return_rank or atol is not None else None
    if atol is not None:
        cutoff = cutoff + atol / np.where(s[..., 0] == 0, 1, s[..., 0])
    result = np.linalg.pinv(a, cutoff)
    return (result, _rank(s, cutoff)) if return_rank else result


@serves(scipy.linalg.pinvh)
def pinvh(a: Any, atol: Any, rtol: Any, lower: bool, return_rank: bool) -> Any:
    return pinv(hermitian(matrices("pinvh", a, square=True), lower), atol, rtol, return_rank)


@serves(scipy.linalg.lstsq)
def lstsq(a: Any, b: Any, cond: Any, lapack_driver: str | None) -> Any:
    """Where the rank is not known when tracing, the residues have the shape for full rank, and are NaN without it."""
    a, b = asarray(a), asarray(b)
    if a.ndim < 2 or b.shape[-2:][:1] != a.shape[-2:-1]:
        raise ShapeError(f"lstsq cannot fit {described(a)} to {described(b)}.")
    gives_values = chosen("lapack_driver", lapack_driver, {None: True, "gelsd": True, "gelss": True, "gelsy": False})
    a, (rows, columns) = a.astype(working_dtype("lstsq", a, b)), a.shape[-2:]
    precision = np.finfo(a.dtype)
    cond = precision.eps if cond is None else np.where(cond < 0, precision.epsneg, cond)
    targets, s = b[:, None] if b.ndim == 1 else b, np.linalg.svdvals(a)
    x, rank = np.linalg.pinv(a, cond) @ targets, _rank(s, cond)
    residues = np.where(rank[..., None] == columns, sum_of_squares(targets - a @ x, (-2,)), np.nan)
    known_rank = None if _RESIDUES_MAY_BE_NAN else known_value(as_value(rank))
    if not gives_values or rows <= columns or (known_rank is not None and np.all(known_rank != columns)):
        residues = residues[..., :0].astype(x.dtype)
    elif b.ndim == 1:
        residues = residues[..., 0]
    return x[..., 0] if b.ndim == 1 else x, residues, rank, s if gives_values else None


@serves(scipy.linalg.polar)
def polar(a: Any, side: str) -> tuple[Any, Any]:
    a = matrices("polar", a)
    u = unitary_factor(a)
    return u, adjoint_of(u) @ a if chosen("side", side, {"right": True, "left": False}) else a @ adjoint_of(u)


@serves(scipy.linalg.orthogonal_procrustes)
def orthogonal_procrustes(A: Any, B: Any) -> tuple[Any, Any]:
    A, B = matrices("orthogonal_procrustes", A), matrices("orthogonal_procrustes", B)
    if A.shape[-2:] != B.shape[-2:]:
        raise ShapeError(f"orthogonal_procrustes cannot map {described(A)} to {described(B)}.")
    overlap = adjoint_of(A) @ B
    rotation = unitary_factor(overlap)
    return rotation, np.sum(np.real(conjugated(rotation) * overlap), axis=(-2, -1))
