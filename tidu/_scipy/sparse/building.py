"""The classes and the functions that make a sparse matrix."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from tidu._scipy.serving import serves, unsupported
from tidu._scipy.sparse.arithmetic import kronecker
from tidu._scipy.sparse.entries import Entries, canonical, converted, moved
from tidu._scipy.sparse.matrices import dense_array
from tidu._scipy.sparse.patterns import known
from tidu._scipy.sparse.traced import CLASSES, entries_of, from_dense, holds_traced, is_scalar, matrix_of, operand


def _finished(a: Entries, format: str | None = None, dtype: Any = None) -> Any:
    a = a if dtype is None else Entries(a.pattern, a.data.astype(dtype, copy=False))
    return matrix_of(a if format in (None, a.pattern.format) else converted(a, lambda m: m.asformat(format)))


@serves(*CLASSES, hints=["maxprint"], when=holds_traced)
def _(routine: Any, arg1: Any, shape: Any, dtype: Any, copy: bool, blocksize: Any = None) -> Any:
    make = partial(routine, shape=known(shape), copy=copy, **{"blocksize": blocksize} if blocksize else {})
    if sparse.issparse(arg1):
        return _finished(converted(entries_of(arg1), make), dtype=dtype)
    if type(arg1) is not tuple:
        return _finished(from_dense(make, dense_array(arg1)), dtype=dtype)
    if all(map(is_scalar, arg1)):
        return make(known(arg1), dtype=dtype)
    data, rest = dense_array(arg1[0]), known(arg1[1:])
    data = data if dtype is None else data.astype(dtype, copy=False)
    if len(rest) > 1 or routine.__name__[:3] not in ("csr", "csc", "bsr"):
        return matrix_of(moved(lambda numbers: make((numbers, *rest)), data))
    triplets = sparse.coo_array if issubclass(routine, sparse.sparray) else sparse.coo_matrix
    return matrix_of(converted(moved(lambda numbers: triplets((numbers, *rest), shape=known(shape)), data), make))


@serves(sparse.diags, sparse.diags_array, when=holds_traced)
def _(routine: Any, diagonals: Any, offsets: Any, shape: Any, format: Any, dtype: Any) -> Any:
    is_one = is_scalar(offsets := known(offsets))
    parts = [dense_array(x) for x in ([diagonals] if is_one else diagonals)]
    a = moved(lambda *given: routine(given[0] if is_one else given, offsets=offsets, shape=known(shape)), *parts)
    if dtype is inspect.signature(routine).parameters["dtype"].default:  # whose meaning depends on SciPy's version
        dtype = routine([np.zeros(1, x.dtype) for x in parts], offsets=range(len(parts)), shape=(len(parts),) * 2).dtype
    return _finished(a, format, dtype)


@serves(sparse.spdiags, when=holds_traced)
def _(data: Any, diags: Any, m: Any, n: Any, format: Any) -> Any:
    return _finished(moved(lambda numbers: sparse.spdiags(numbers, *known((diags, m, n))), dense_array(data)), format)


def _assembled(assemble: Callable[..., Any], blocks: list[Any], format: Any, dtype: Any) -> Any:
    """SciPy is not told the format, in which it might add up duplicates."""
    parts = [operand(x) for x in blocks if x is not None]

    def move(*given: Any) -> Any:
        rest = iter(given)
        return assemble([None if x is None else next(rest) for x in blocks])

    pattern, data = moved(move, *parts)
    has_dense = any(type(x) is not Entries for x in parts)
    return _finished(Entries(pattern.with_spare_zeros(has_dense), data), format, dtype)


@serves(sparse.hstack, sparse.vstack, when=holds_traced)
def _(routine: Any, blocks: Any, format: Any, dtype: Any) -> Any:
    return _assembled(routine, list(blocks), format, dtype)


@serves(sparse.bmat, sparse.block_array, when=holds_traced)
def _(routine: Any, blocks: Any, format: Any, dtype: Any) -> Any:
    ends = np.cumsum([len(row) for row in blocks])

    def assemble(flat: list[Any]) -> Any:
        return routine([flat[end - len(row) : end] for row, end in zip(blocks, ends)])

    return _assembled(assemble, [x for row in blocks for x in row], format, dtype)


@serves(sparse.block_diag, when=holds_traced)
def _(mats: Any, format: Any, dtype: Any) -> Any:
    return _assembled(sparse.block_diag, list(mats), format, dtype)


@serves(sparse.tril, sparse.triu, when=holds_traced)
def _(routine: Any, A: Any, k: Any, format: Any) -> Any:
    return _assembled(lambda given: routine(*given, known(k)), [A], format, None)


@serves(sparse.kron, when=holds_traced)
def _(A: Any, B: Any, format: Any) -> Any:
    if any(np.ndim(x) != 2 for x in (A, B)):
        raise unsupported(sparse.kron, "operands other than matrices")
    return matrix_of(kronecker(operand(A), operand(B), format))


@serves(sparse.find, when=holds_traced)
def _(A: Any) -> Any:
    a = canonical(
        converted(entries_of(A), sparse.coo_array)
        if sparse.issparse(A)
        else from_dense(sparse.coo_array, dense_array(A))
    )
    (kept,), triplets = np.nonzero(known(a.data, "the result of scipy.sparse.find")), a.pattern.numbered()
    return triplets.row[kept], triplets.col[kept], a.data[kept]
