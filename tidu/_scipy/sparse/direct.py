"""Solves by SuperLU's factors, which the solve, its tangents and its cotangents share."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from tidu._scipy.serving import public_name, raise_if, serves
from tidu._scipy.sparse.arithmetic import joined, times_dense
from tidu._scipy.sparse.entries import Entries, canonical, converted, dense, in_sorted_rows, moved
from tidu._scipy.sparse.matrices import dense_array
from tidu._scipy.sparse.patterns import Pattern
from tidu._scipy.sparse.systems import System, linear_solve
from tidu._scipy.sparse.traced import entries_of, from_dense, holds_traced, matrix_of
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.follow.side_effects import is_watching
from tidu._tracing.follow.substitutes import SUBSTITUTES, Substitute
from tidu_rules.built_in import sample
from tidu_rules.errors import Error, ShapeError, TraceError, as_python_would
from tidu_rules.primitives.checks import Failure, checked_slope
from tidu_rules.primitives.matrices import conjugated, failure
from tidu_rules.values import known_value


@dataclass(eq=False)
class _Factors:
    """A system that has no arrays: SuperLU's factors never change. They are `None` for a singular matrix."""

    lu: Any
    bits: bytes = b""  # of the values that were factorised

    def times(self, x: Any, arrays: Sequence[Any], adjoint: bool) -> Any:
        raise NotImplementedError

    def solve(self, b: np.ndarray, arrays: Sequence[np.ndarray], adjoint: bool) -> np.ndarray:
        if self.lu is None or not b.size:
            return np.full_like(b, np.nan)
        return self.lu.solve(b, "H" if adjoint else "N")


# Those that some tape or plan holds. A loop that solves with one matrix again and again then holds only one.
_IN_USE: weakref.WeakValueDictionary[Any, _Factors] = weakref.WeakValueDictionary()


class _Factorised:
    """The matrix with this pattern of columns. It keeps its last factors, and uses them for the very same values.

    One belongs to each call, so they live as long as the tape or the plan that the call is part of.
    """

    def __init__(self, pattern: Pattern, factorise: Callable[..., Any], **options: Any) -> None:
        self._pattern, self._factorise, self._options = pattern, factorise, options
        self._last: _Factors | None = None

    def __repr__(self) -> str:
        return repr(self._pattern)

    def factors(self, values: np.ndarray) -> _Factors:
        bits, factors = values.tobytes(), self._last
        if factors is None or factors.bits != bits:
            self._last = factors = None  # before the new ones take their memory
            key = self._pattern, self._factorise, repr(self._options), values.dtype, bits
            if (factors := _IN_USE.get(key)) is None:
                factors = _Factors(self._factorise(self._pattern.filled(np.array(values)), **self._options), bits)
            self._last = _IN_USE[key] = factors
        return factors

    def times(self, x: Any, arrays: Sequence[Any], adjoint: bool) -> Any:
        y = times_dense(Entries(self._pattern, conjugated(arrays[0]) if adjoint else arrays[0]), x, adjoint)
        if self._factorise is not linalg.spilu:
            return y
        error = Error("scipy.sparse.linalg.spilu has no derivative in its matrix. Use it as a preconditioner.")
        return checked_slope(y, np.True_, failure=Failure(error, None))

    def solve(self, b: np.ndarray, arrays: Sequence[np.ndarray], adjoint: bool) -> np.ndarray:
        return self.factors(arrays[0]).solve(b, (), adjoint)


_SAMPLE = _Factorised(Pattern(sparse.csc_array([[1, 0, 1], [1, 1, 0], [0, 0, 1]])), linalg.splu)
linear_solve.samples = [
    sample((3, 2), np.array([3.0, 1, -2, 1, 4]), kinds="f", system=_SAMPLE, adjoint=False),
    sample((3, 1), np.array([3j, 1, -2 + 1j, 1, 4]), kinds="c", system=_SAMPLE, adjoint=True),
]


def _solved(system: System, arrays: Sequence[Any], b: TracedArray, size: int, trans: str) -> Any:
    """`trans` is as for SuperLU: "N" solves with the matrix, "T" with its transpose, and "H" with its adjoint."""
    if b.ndim not in (1, 2) or b.shape[0] != size:
        raise ShapeError(f"a sparse system of {size} equations cannot be solved for an array of shape {b.shape}.")
    if trans not in ("N", "T", "H"):
        raise ValueError("trans must be N, T, or H")
    mirrored = conjugated if trans == "T" else lambda x: x
    x = linear_solve(mirrored(b if b.ndim == 2 else b[:, None]), *arrays, system=system, adjoint=trans != "N")
    return mirrored(x).reshape(b.shape).copy()


def _square(routine: Any, matrix: Any, dtype: Any = np.float32) -> Entries:
    """In floating point, which is at least `dtype`."""
    a = entries_of(matrix) if sparse.issparse(matrix) else from_dense(sparse.csc_array, dense_array(matrix))
    if len(shape := a.pattern.shape) != 2 or shape[0] != shape[1]:
        raise ShapeError(f"{public_name(routine)} needs a square matrix, and was given one of shape {shape}.")
    return Entries(a.pattern, a.data.astype(np.result_type(np.result_type(a.data.dtype, np.float32), dtype)))


def _by_columns(a: Entries) -> Entries:
    return canonical(a if a.pattern.format == "csc" else converted(a, sparse.csc_array))


class TracedLU:
    """What `splu` gives."""

    __class__ = linalg.SuperLU  # type: ignore[assignment]

    def __init__(self, routine: Any, A: Any, **options: Any) -> None:
        pattern, self._values = _by_columns(_square(routine, A))
        self.shape, self._system = pattern.shape, _Factorised(pattern, routine, **options)
        if (values := known_value(self._values._read())) is not None:
            self._system.factors(np.asarray(values))  # a singular matrix raises here, as in SciPy

    def _traced_parts(self) -> list[Any]:
        return [self._values]

    def __getattr__(self, name: str) -> Any:
        if name in ("L", "U", "nnz", "perm_c", "perm_r"):
            raise TraceError(f"scipy.sparse.linalg.SuperLU does not support .{name} on traced arrays.")
        raise AttributeError(f"'SuperLU' object has no attribute {name!r}")

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        return _solved(self._system, [self._values], _safely_cast(rhs, self._values.dtype), self.shape[0], trans)


def _safely_cast(rhs: Any, dtype: Any) -> Any:
    return dense_array(rhs).astype(dtype, casting="safe", copy=False)


def _solve_by_plain_factors(lu: Any, /, rhs: Any, trans: str = "N") -> Any:
    if not holds_traced([rhs]):
        return lu.solve(rhs, trans)
    dtype = lu.solve(np.zeros((lu.shape[0], 0), bool)).dtype
    return _solved(_Factors(lu), [], _safely_cast(rhs, dtype), lu.shape[0], trans)


SUBSTITUTES.setdefault(
    id(linalg.SuperLU.solve),
    Substitute(linalg.SuperLU.solve, _solve_by_plain_factors, lambda given: is_watching() or holds_traced(given)),
)


@serves(linalg.splu, when=holds_traced)
def _(A: Any, permc_spec: Any, diag_pivot_thresh: Any, relax: Any, panel_size: Any, options: Any) -> Any:
    pivoting = {"permc_spec": permc_spec, "diag_pivot_thresh": diag_pivot_thresh, "options": options and dict(options)}
    return TracedLU(linalg.splu, A, relax=relax, panel_size=panel_size, **pivoting)


@serves(linalg.spilu, when=holds_traced)
def _(A: Any, drop_tol: Any, fill_factor: Any, drop_rule: Any, permc_spec: Any, diag_pivot_thresh: Any) -> Any:
    dropping = {"drop_tol": drop_tol, "fill_factor": fill_factor, "drop_rule": drop_rule}
    return TracedLU(linalg.spilu, A, permc_spec=permc_spec, diag_pivot_thresh=diag_pivot_thresh, **dropping)


@serves(linalg.factorized, when=holds_traced)
def _(A: Any) -> Any:
    return TracedLU(linalg.splu, A).solve


def warning_if_singular(matrix: Any, **options: Any) -> Any:
    try:
        return linalg.splu(matrix, **options)
    except RuntimeError:
        warnings.warn("Matrix is exactly singular", linalg.MatrixRankWarning, stacklevel=1)
        return None


@serves(linalg.spsolve, hints=["use_umfpack"], when=holds_traced)
def spsolve(A: Any, b: Any, permc_spec: Any = None) -> Any:
    """Compressed rows are the columns of the transpose, so that is what SciPy factorises, and this too."""
    rhs = dense(entries_of(b)) if sparse.issparse(b) else dense_array(b)
    a = _square(linalg.spsolve, A, rhs.dtype)
    kind, trans = (a.pattern.kind, "T") if a.pattern.format == "csr" else (None, "N")
    pattern, values = _by_columns(moved(lambda m: m.T, a) if kind else a)
    system = _Factorised(pattern, warning_if_singular, permc_spec=permc_spec)
    x = _solved(system, [values], rhs.astype(values.dtype, copy=False), pattern.shape[0], trans)
    if x.shape[1:] in ((), (1,)):
        return x.reshape(-1)
    return matrix_of(from_dense(kind or pattern.kind, x)) if sparse.issparse(b) else x


def _triangular_factors(matrix: Any) -> Any:
    """Without pivoting a triangular matrix is its own factor, and nothing fills in."""
    if not matrix.diagonal().all():
        raise failure("A is singular: zero entry on diagonal.")
    return warning_if_singular(matrix, permc_spec="NATURAL", diag_pivot_thresh=0)


@serves(linalg.spsolve_triangular, when=holds_traced)
def _(A: Any, b: Any, lower: bool, unit_diagonal: bool) -> Any:
    b = dense_array(b)
    a = in_sorted_rows(_square(linalg.spsolve_triangular, A, b.dtype))
    (rows, columns), size = a.pattern.stored.coords, a.pattern.shape[0]
    error = Error("scipy.sparse.linalg.spsolve_triangular was given a matrix with entries in the other triangle.")
    raise_if(a.data[rows < columns if lower else rows > columns] != 0, error)
    a = moved(partial(sparse.tril, k=-unit_diagonal) if lower else partial(sparse.triu, k=int(unit_diagonal)), a)
    if unit_diagonal:
        a = joined(np.add, a, entries_of(sparse.eye_array(size, dtype=a.data.dtype)), lambda a, b: a + b)
    pattern, values = _by_columns(a)
    return _solved(_Factorised(pattern, _triangular_factors), [values], b.astype(values.dtype), size, "N")


@serves(linalg.inv, when=holds_traced)
def _(A: Any) -> Any:
    if not sparse.issparse(A):
        raise as_python_would("scipy.sparse.linalg.inv takes a sparse matrix.")
    pattern, data = entries_of(A)
    return spsolve(A, sparse.eye_array(pattern.shape[0], dtype=data.dtype))
