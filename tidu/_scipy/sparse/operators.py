"""The operators of a traced sparse matrix, and its elementwise methods."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from tidu._scipy.sparse.arithmetic import joined, mapped, multiplied, times_dense, times_sparse
from tidu._scipy.sparse.entries import Entries
from tidu._scipy.sparse.matrices import dense_array
from tidu._scipy.sparse.patterns import WITHOUT_ARRAYS
from tidu._scipy.sparse.traced import TracedSparse, entries_of, is_scalar, matrix_of, method, operand
from tidu._tracing.follow.calls import followed
from tidu._tracing.follow.reach import is_dynamic
from tidu_rules.errors import ShapeError
from tidu_rules.values import current

_KEEPING_ZERO = "sin tan arcsin arctan sinh tanh arcsinh arctanh expm1 log1p sqrt deg2rad rad2deg"
_ROUNDING = "sign rint floor ceil trunc"


@method("__abs__", function=abs)
def _elementwise(A: TracedSparse, *, function: Callable[[Any], Any]) -> Any:
    return matrix_of(mapped(entries_of(A.tocsr() if A.format in WITHOUT_ARRAYS else A), function))


for _name in f"{_KEEPING_ZERO} {_ROUNDING}".split():
    method(_name, function=getattr(np, _name))(_elementwise)


@method("__round__")
def _(A: TracedSparse, ndigits: int = 0) -> Any:
    return _elementwise(A, function=lambda data: np.round(data, ndigits))


@method("__neg__")
def _(A: TracedSparse) -> Any:
    return A._with_data(operator.neg)


@method("__add__", "__radd__", function=operator.add)
@method("__sub__", function=operator.sub)
@method("__rsub__", function=lambda a, b: b - a)
def _(A: TracedSparse, other: Any, *, function: Callable[[Any, Any], Any]) -> Any:
    if sparse.issparse(other):
        return matrix_of(joined(function, A._entries, entries_of(other), operator.add))
    if is_scalar(other):
        if is_dynamic(other) or other != 0:
            raise A._refusal("adding a scalar other than a plain 0")
        return A._with_data(lambda data: function(data, data.dtype.type(0)))
    if not isinstance(other, np.ndarray):
        return NotImplemented
    return A._dense(function(A.toarray(), np.broadcast_to(dense_array(other), A.shape)))


@method("multiply")
def _multiply(A: TracedSparse, other: Any) -> Any:
    if is_scalar(other):
        return A._with_data(lambda data: data * current(other))
    if not (sparse.issparse(other) or isinstance(other, np.ndarray | list | tuple)):
        return NotImplemented
    product = multiplied(A._entries, other := operand(other))
    return A.toarray() * other if product is NotImplemented else matrix_of(product)


@method("__truediv__")
def _(A: TracedSparse, other: Any) -> Any:
    if sparse.issparse(other):
        raise A._refusal("division by a sparse matrix")
    if not is_scalar(other):
        return _multiply(A, 1 / dense_array(other))
    one = np.ones((), other.dtype) if isinstance(other, np.ndarray) else other.__class__(1)
    dtype = (A._stored.pattern.kind((1, 1), dtype=A.dtype) / one).dtype  # SciPy has rules of its own
    return A._with_data(lambda data: data.astype(dtype) * (1 / current(other)))


@method("power")
def _power(A: TracedSparse, n: Any, dtype: Any = None) -> Any:
    if not is_scalar(n) or (not is_dynamic(n) and n == 0):
        raise A._refusal("a power that is 0 or an array")
    if is_dynamic(n) or np.real(n) < 0:
        A._entries.require_no_spare_zeros("this power")
    return _elementwise(A, function=lambda data: data.astype(dtype or data.dtype, copy=False) ** n)


@method("__pow__")
def _(A: TracedSparse, n: Any) -> Any:
    return followed(linalg.matrix_power)(A, n) if isinstance(A, sparse.spmatrix) else _power(A, n)


@method("maximum", function=np.maximum)
@method("minimum", function=np.minimum)
def _(A: TracedSparse, other: Any, *, function: np.ufunc) -> Any:
    if sparse.issparse(other):
        return matrix_of(joined(function, A._entries, entries_of(other), lambda a, b: a.maximum(b)))
    if not is_scalar(other):
        return A._dense(function(A.toarray(), dense_array(other)))
    if is_dynamic(other) or function(0, other) != 0:
        raise A._refusal(f"the {function.__name__} with a scalar that may fill the matrix")
    pattern, data = mapped(entries_of(A if A.format == "csc" else A.tocsr()), lambda data: function(data, other))
    return matrix_of(Entries(pattern.with_spare_zeros(), data))


@method("__matmul__")
@method("__rmatmul__", reflected=True)
def _product(A: TracedSparse, other: Any, *, reflected: bool = False) -> Any:
    if is_scalar(other):
        raise ShapeError("matmul takes no scalar. Use * instead.")
    if sparse.issparse(other):
        a, b = A._entries, entries_of(other)
        return matrix_of(times_sparse(b, a) if reflected else times_sparse(a, b))
    if not isinstance(other, np.ndarray | list | tuple):
        return NotImplemented
    x = dense_array(other)
    y = times_dense(A._entries, x.T, transposed=True).T if reflected else times_dense(A._entries, x)
    return A._dense(y) if isinstance(other, np.matrix) else y


@method("__mul__")
@method("__rmul__", reflected=True)
def _(A: TracedSparse, other: Any, *, reflected: bool = False) -> Any:
    is_product = isinstance(A, sparse.spmatrix) and not is_scalar(other)
    return _product(A, other, reflected=reflected) if is_product else _multiply(A, other)


@method("dot")
def _(A: TracedSparse, other: Any) -> Any:
    return _multiply(A, other) if np.isscalar(other) else _product(A, other)
