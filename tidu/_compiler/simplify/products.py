"""Turns the matrix products that are too thin or too small for a matrix kernel into sums, which fuse."""

from __future__ import annotations

from tidu._compiler.simplify.rewriter import Rewriter, Rules
from tidu_rules.costs import estimate
from tidu_rules.operation import Operation
from tidu_rules.primitives import arithmetic, products, reductions, shapes

_MOST_UNROLLED_TERMS = 64


def _as_sum(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> int | None:
    a, b = inputs
    (*batch, rows, depth), columns, dtype = r.types[a].shape, r.types[b].shape[-1], r.types[a].dtype
    is_thin = 1 in (rows, depth, columns) or (not batch and estimate(rows * depth * columns) <= _MOST_UNROLLED_TERMS)
    if dtype.kind in "fc" and (r.exact or not is_thin or dtype.char in "egG"):
        return None
    axis, result = len(batch), (*batch, rows, columns)
    # A transposed operand is walked in the order of its memory.
    if columns == 1 and (turned := _untransposed(r, a)) is not None:
        terms = r.emit(arithmetic.multiply, turned, b)
    elif rows == 1 and (turned := _untransposed(r, b)) is not None:
        terms, axis = r.emit(arithmetic.multiply, a, turned), axis + 1
    else:
        left, right = r.reshape(a, (*batch, rows, depth, 1)), r.reshape(b, (*batch, 1, depth, columns))
        terms, axis = r.emit(arithmetic.multiply, left, right), axis + 1
    return r.reshape(r.emit(reductions.reduce_sum, terms, axes=(axis,)), result)


def _untransposed(r: Rewriter, id: int) -> int | None:
    node, ndim = r.made_by(id, shapes.permute), r.types[id].ndim
    return node.inputs[0] if node and node.operation.params["axes"] == (*range(ndim - 2), ndim - 1, ndim - 2) else None


RULES: Rules = {products.matmul: [_as_sum]}
