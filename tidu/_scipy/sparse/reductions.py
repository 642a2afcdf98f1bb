"""The reductions of a traced sparse matrix, over one axis or over all."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import sparse

from tidu._scipy.sparse.entries import in_sorted_rows, picked, summed, values_at
from tidu._scipy.sparse.matrices import dense_array
from tidu._scipy.sparse.patterns import known
from tidu._scipy.sparse.traced import TracedSparse, from_dense, matrix_of, method
from tidu_rules.primitives.gathers import scatter


def _one_axis(A: TracedSparse, axis: Any) -> int | None:
    axes = () if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, A.ndim)
    return axes[0] if len(axes) == 1 and A.ndim == 2 else None


def _along(A: TracedSparse, vector: Any, axis: int) -> Any:
    return A._dense(np.expand_dims(vector, axis)) if isinstance(A, sparse.spmatrix) else vector


@method("sum")
def _(A: TracedSparse, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    A._require_none(out=out)
    if dtype is not None and not np.can_cast(A.dtype, dtype, "same_kind"):
        raise A._refusal(f"a sum of {A.dtype} in {np.dtype(dtype)}")
    a, axis = A._entries, _one_axis(A, axis)
    values = a.values.astype(np.zeros(0, A.dtype).sum(dtype=dtype).dtype, copy=False)
    if axis is None:
        return np.sum(values, dtype=values.dtype)
    return _along(A, summed(values, a.pattern.stored.coords[1 - axis], A.shape[1 - axis]), axis)


@method("mean")
def _(A: TracedSparse, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    count = math.prod(A.shape) if (axis := _one_axis(A, axis)) is None else A.shape[axis]
    return A.multiply(1 / count).sum(axis, dtype, out)


@method("max", combine=np.maximum)
@method("min", combine=np.minimum)
def _(A: TracedSparse, axis: Any = None, out: Any = None, *, explicit: bool = False, combine: np.ufunc) -> Any:
    """An entry that is not stored counts as zero. A line without gaps starts from one of its own instead."""
    A._require_none(out=out, explicit=explicit)
    (pattern, values), axis = in_sorted_rows(A._entries), _one_axis(A, axis)
    lines = np.zeros(pattern.size, np.intp) if axis is None else pattern.stored.coords[1 - axis].astype(np.intp)
    count, length = (1, math.prod(A.shape)) if axis is None else (A.shape[1 - axis], A.shape[axis])
    start = np.zeros(count, np.intp)
    start[lines] = np.arange(1, len(lines) + 1)
    start[np.bincount(lines, minlength=count) < length] = 0
    result = scatter(picked([values], start), values, lines, combine=combine.__name__, unique=False)
    if axis is None:
        return result[0]
    kind = sparse.coo_matrix if isinstance(A, sparse.spmatrix) else sparse.coo_array
    return matrix_of(from_dense(kind, dense_array(_along(A, result, axis))))


@method("diagonal")
def _(A: TracedSparse, k: int = 0) -> Any:
    rows = np.arange(max(-(k := known(k)), 0), min(A.shape[0], A.shape[1] - k))
    return values_at(A._entries, (rows, rows + k))


@method("trace")
def _(A: TracedSparse, offset: int = 0) -> Any:
    return np.sum(A.diagonal(offset))
