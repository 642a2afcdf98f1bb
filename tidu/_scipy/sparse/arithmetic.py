"""Sums and products. The pattern of a result is the one that SciPy finds for positive stand-ins, which never cancel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from tidu._scipy.sparse.entries import (
    Entries,
    added_up,
    computed,
    distinct,
    in_sorted_rows,
    moved,
    stand_in,
    values_at,
)
from tidu._scipy.sparse.patterns import Pattern
from tidu._tracing.array.traced_array import TracedArray
from tidu_rules.errors import ShapeError
from tidu_rules.primitives.gathers import gather
from tidu_rules.primitives.sparse_products import sparse_product


def mapped(a: Entries, function: Callable[[Any], Any]) -> Entries:
    """For a function that takes 0 to 0."""
    a = distinct(a)
    return Entries(a.pattern, function(a.data))


def joined(function: Callable[[Any, Any], Any], a: Entries, b: Entries, union: Callable[[Any, Any], Any]) -> Entries:
    """An elementwise function that takes two zeros to zero. `union` is what finds the pattern."""
    result = union(stand_in(a), stand_in(b))
    return computed(result, lambda at: function(values_at(a, at), values_at(b, at)), has_spare_zeros=True)


def multiplied(a: Entries, b: Any) -> Any:
    """Elementwise, by a sparse or a dense array, with broadcasting."""
    a, b = distinct(a), distinct(b) if type(b) is Entries else b
    result = stand_in(a).multiply(stand_in(b))
    if not sparse.issparse(result):
        return NotImplemented
    loses_zeros = type(b) is Entries or a.pattern.has_spare_zeros or a.pattern.format == "dia"
    return computed(result, lambda at: values_at(a, at) * values_at(b, at), loses_zeros)


def kronecker(a: Any, b: Any, format: Any) -> Entries:
    """Either operand may be a dense matrix."""
    a, b = (distinct(x) if type(x) is Entries else x for x in (a, b))
    block = b.pattern.shape if type(b) is Entries else b.shape

    def compute(coords: tuple[np.ndarray, ...]) -> Any:
        outer, inner = zip(*map(np.divmod, coords, block))
        return values_at(a, outer) * values_at(b, inner)

    return computed(sparse.kron(stand_in(a), stand_in(b), format), compute, has_spare_zeros=True)


def times_dense(a: Entries, x: TracedArray, transposed: bool = False) -> Any:
    """`a @ x`, or `a.T @ x`."""
    shape = a.pattern.shape[:: -1 if transposed else 1]
    if x.ndim not in (1, 2) or x.shape[0] != shape[-1]:
        raise ShapeError(f"matmul cannot contract a sparse array of shape {shape} with one of shape {x.shape}.")
    a, dtype = a if a.pattern.format in ("csr", "csc") else in_sorted_rows(a), np.result_type(a.data, x.dtype)
    by_columns = a.pattern.format == "csc"
    y = sparse_product(
        a.data.astype(dtype, copy=False),
        (x if x.ndim == 2 else x[:, None]).astype(dtype, copy=False),
        *map(TracedArray, a.pattern.arrays),  # which spares them the copy that a plain operand gets
        width=a.pattern.shape[0 if by_columns else -1],
        transposed=len(shape) == 2 and transposed != by_columns,
    )
    return y.reshape((*shape[:-1], *x.shape[1:])).copy()[()]


def times_sparse(a: Entries, b: Entries) -> Any:
    """Each entry of `a` meets those in one row of `b`, and each such pair adds to one entry of the product."""
    result, ranks = stand_in(a) @ stand_in(b), (len(a.pattern.shape), len(b.pattern.shape))
    b = b if ranks[1] == 2 else moved(lambda vector: vector.reshape(-1, 1), b)
    a, b = in_sorted_rows(a), in_sorted_rows(b)
    (rows, inner), (columns, starts) = a.pattern.stored.coords, b.pattern.arrays
    counts = np.diff(starts)[inner]
    left = np.repeat(np.arange(len(inner)), counts)
    right = np.arange(len(left)) + (starts[inner] + counts - np.cumsum(counts))[left]
    terms = gather(a.data, left) * gather(b.data, right)
    if not sparse.issparse(result):
        return np.sum(terms)
    pattern = Pattern(result).with_spare_zeros()
    coords = tuple(index for index, rank in zip((rows[left], columns[right]), ranks) if rank == 2)
    return added_up(pattern, pattern.numbers_at(coords), terms)
