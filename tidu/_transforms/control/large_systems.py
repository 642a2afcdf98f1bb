"""Solves a large linear system whose matrix is known by the graph of its product with a vector, on plain arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from tidu._tracing.array.operands import as_value, zeros
from tidu._tracing.record.tidy import trace
from tidu._transforms.batcher import vmap_values
from tidu._transforms.sparsity.colouring import count_of
from tidu._transforms.sparsity.compression import colouring_of, entries_of
from tidu.ad._tape import linearize_values
from tidu_rules.errors import Error
from tidu_rules.primitives.matrices import failure
from tidu_rules.types import ArrayType
from tidu_rules.values import Value

_MOST_COLOURS = 512  # of a matrix that counts as sparse
_MOST_DENSE_ENTRIES = 1 << 26  # half a gigabyte
_RESTART = 100  # products, in a cycle of GMRES
_PROBES = 4  # products with random vectors, which tell the size of each row


def solve_by_products(times: Callable[[Value], Sequence[Value]], b: np.ndarray, at_once: int) -> np.ndarray:
    """The `x` for which `times(x)` is `b`, row by row. It is NaN if the matrix is not finite.

    A dense matrix is written out only if GMRES is slow to converge, and then `at_once` columns at a time.
    """
    size, vector = b.shape[1], ArrayType(b.shape[1:], b.dtype)
    if not np.isfinite(np.asarray(times(np.ones(size, b.dtype))[0])).all():
        return np.full_like(b, np.nan)
    if (matrix := _if_sparse(times, vector)) is not None:
        try:
            return linalg.splu(matrix.tocsc()).solve(b.T.astype(float)).T.astype(b.dtype)
        except RuntimeError:
            raise failure("Singular matrix") from None
    fits = size * size <= _MOST_DENSE_ENTRIES
    if (not fits or size > 2 * _RESTART * len(b)) and (found := _iterated(times, b, 1 if fits else 20)) is not None:
        return found
    if not fits:
        raise Error(
            f"the derivative of this root needs a dense system of {size} unknowns, on which GMRES does not "
            "converge. Give tidu.custom_root a solve= for it."
        )
    columns = np.empty((size, size))
    for start in range(0, size, at_once):
        units = np.eye(min(at_once, size - start), size, start, b.dtype)
        columns[start : start + at_once] = np.asarray(vmap_values(times, [units], [True], len(units))[0][0])
    return np.linalg.solve(columns.T, b.T).T.astype(b.dtype)


def _if_sparse(times: Callable[[Value], Sequence[Value]], vector: ArrayType) -> sparse.csr_array | None:
    colouring = colouring_of(trace("custom_root", times, [vector]).graph, _MOST_COLOURS * vector.size)
    if colouring is None or count_of(colouring.columns) + count_of(colouring.rows) > _MOST_COLOURS:
        return None
    tape, matrix = linearize_values("custom_root", times, [zeros(vector)])[1], colouring.pattern.astype(float)
    matrix.data[:] = as_value(entries_of(tape, vector, vector, colouring))
    matrix.eliminate_zeros()
    return matrix


def _iterated(times: Callable[[Value], Sequence[Value]], b: np.ndarray, cycles: int) -> np.ndarray | None:
    """GMRES sees only the norm of the residual, so each equation and each right-hand side is scaled to about 1."""
    probes = np.random.default_rng(0).normal(size=(_PROBES, b.shape[1])).astype(b.dtype)
    units = np.max([np.abs(np.asarray(times(probe)[0])) for probe in probes], axis=0)
    if not units.all():
        return None
    operator = linalg.LinearOperator((b.shape[1],) * 2, lambda x: np.asarray(times(x)[0]) / units, dtype=b.dtype)
    sizes = np.abs(b / units).max(axis=1, keepdims=True, initial=np.finfo(b.dtype).tiny)
    tolerance = np.finfo(b.dtype).eps ** 0.85  # a little above what rounding lets it reach
    found = [linalg.gmres(operator, row, rtol=tolerance, restart=_RESTART, maxiter=cycles) for row in b / units / sizes]
    return None if any(info for _, info in found) else np.stack([x for x, _ in found]) * sizes
