"""Products with a matrix in compressed rows: those of row `i` are the entries from `starts[i]` up to `starts[i + 1]`.

`columns` gives the column of each entry. A row may have them in any order, and one more than once.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu_rules.built_in import BuiltIn, sample, with_leading_batch
from tidu_rules.errors import ShapeError
from tidu_rules.primitives.matrices import conjugated
from tidu_rules.primitives.sources import iota
from tidu_rules.sizes import Dim
from tidu_rules.types import ArrayType
from tidu_rules.values import Linear

BAD_PATTERN = "an index of a sparse matrix is out of range"
_PATTERN = np.array([2, 0, 1, 3, 1], np.int32), np.array([0, 2, 2, 5], np.int32)
_TERMS_AT_ONCE = 1 << 18


def _product(values: Any, x: Any, columns: Any, starts: Any, *, width: int, transposed: bool) -> Any:
    from scipy.sparse import csc_array, csr_array

    shape = len(starts) - 1, width
    kind, shape = (csc_array, shape[::-1]) if transposed else (csr_array, shape)
    return kind((values, columns, starts), shape=shape) @ x


def _product_type(
    values: ArrayType, x: ArrayType, columns: ArrayType, starts: ArrayType, *, width: Dim, transposed: bool
) -> ArrayType:
    rows, depth = (width, starts.shape[0] - 1) if transposed else (starts.shape[0] - 1, width)
    if x.shape[0] != depth or values.shape != columns.shape:
        raise ShapeError(f"matmul cannot contract a sparse {values.with_shape((rows, depth))} with {x}.")
    return x.with_shape((rows, x.shape[1]))


# The matrix, which has `width` columns, or its transpose, times the dense matrix `x`.
sparse_product = BuiltIn(
    "sparse_product",
    _product,
    _product_type,
    [
        sample((5,), (4, 2), *_PATTERN, width=4, transposed=False),
        sample((5,), (3, 1), *_PATTERN, width=4, transposed=True),
    ],
    calls_blas=False,
)
sparse_product.linear_in((0,), (1,))


@sparse_product.def_transpose
def _(builder: Any, cotangents: Any, inputs: Any, *, width: Dim, transposed: bool) -> list[Any]:
    (ct,), (values, x), pattern = cotangents, inputs[:2], [index.primal for index in inputs[2:]]
    if isinstance(values, Linear):
        factors = (conjugated(x.primal), ct) if transposed else (ct, conjugated(x.primal))
        return [sampled_product(*factors, *pattern), None, None, None]
    back = sparse_product(conjugated(values.primal), ct, *pattern, width=width, transposed=not transposed)
    return [None, back, None, None]


@sparse_product.def_batch
def _(operands: Any, axes: Any, *, width: Dim, transposed: bool) -> tuple[list[Any], list[int]]:
    """A matrix that the batch shares is multiplied once, by all the columns."""
    if axes[0] is axes[2] is axes[3] is None:
        x = np.moveaxis(operands[1], axes[1], 1)
        wide = np.reshape(x, (x.shape[0], x.shape[1] * x.shape[2]))
        y = sparse_product(operands[0], wide, *operands[2:], width=width, transposed=transposed)
        return [np.reshape(y, (y.shape[0], *x.shape[1:]))], [1]
    values, x, columns, starts = with_leading_batch(operands, axes)
    blocks, rows = _block_diagonal(columns, starts, width), width if transposed else starts.shape[1] - 1
    y = sparse_product(_merged(values), _merged(x), *blocks, width=x.shape[0] * width, transposed=transposed)
    return [np.reshape(y, (x.shape[0], rows, x.shape[2]))], [0]


def _merged(batch: Any) -> Any:
    return np.reshape(batch, (batch.shape[0] * batch.shape[1], *batch.shape[2:]))


def _block_diagonal(columns: Any, starts: Any, width: Dim) -> tuple[Any, Any]:
    """The pattern that has those of a batch along its diagonal."""
    block, count = iota(size=columns.shape[0])[:, None], columns.shape[1]
    return _merged(columns + block * width), np.concatenate([[0], _merged(starts[:, 1:] + block * count)])


def _sampled(a: Any, b: Any, columns: Any, starts: Any) -> Any:
    if not a.size:  # einsum may read an entry of an empty array
        return np.zeros(len(columns), a.dtype)
    rows, result = np.repeat(np.arange(len(a)), np.diff(starts)), np.empty(len(columns), a.dtype)
    step = 1 + _TERMS_AT_ONCE // (1 + a.shape[1])
    for part in (slice(start, start + step) for start in range(0, len(columns), step)):
        np.einsum("ij,ij->i", a.take(rows[part], 0), b.take(columns[part], 0), out=result[part])
    return result


# The entries of `a @ b.T` that the pattern has.
sampled_product = BuiltIn(
    "sampled_product",
    _sampled,
    lambda a, b, columns, starts: a.with_shape(columns.shape),
    [sample((3, 2), (4, 2), *_PATTERN)],
    calls_blas=False,
)
sampled_product.linear_in((0,), (1,))


@sampled_product.def_transpose
def _(builder: Any, cotangents: Any, inputs: Any) -> list[Any]:
    (ct,), (a, b), pattern = cotangents, inputs[:2], [index.primal for index in inputs[2:]]
    to_b = isinstance(b, Linear)
    result = sparse_product(ct, conjugated((a if to_b else b).primal), *pattern, width=b.type.shape[0], transposed=to_b)
    return [None, result, None, None] if to_b else [result, None, None, None]


@sampled_product.def_leading_batch
def _(a: Any, b: Any, columns: Any, starts: Any) -> Any:
    entries = sampled_product(_merged(a), _merged(b), *_block_diagonal(columns, starts, b.shape[1]))
    return np.reshape(entries, columns.shape)
