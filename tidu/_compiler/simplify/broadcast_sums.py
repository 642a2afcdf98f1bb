"""Two sums from the gradient of a hand-written matrix product, put in forms that cost no more than the product."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from tidu._compiler.simplify.rewriter import Rewriter, Rules
from tidu._tracing.record.recorder import record
from tidu._transforms.control.switch import switch
from tidu_rules.builder import apply
from tidu_rules.costs import THIN_SIDE, estimate
from tidu_rules.operation import Operation
from tidu_rules.primitives import arithmetic, conversion, logic, reductions, shapes
from tidu_rules.sizes import Shape
from tidu_rules.values import Value

_LEAST_TERMS = 1 << 18  # with fewer, a branch costs more than a product kernel saves


def _padded(shape: Shape, ndim: int) -> Shape:
    return (1,) * (ndim - len(shape)) + shape


def _sum_before_broadcasting(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> int | None:
    """Copies along an axis that is kept have equal sums, so only one of them is added up."""
    spread, axes = r.made_by(inputs[0], shapes.broadcast), operation.params["axes"]
    if spread is None or r.exact:
        return None
    shape, (x,) = spread.type.shape, spread.inputs
    own = _padded(r.types[x].shape, len(shape))
    needed = tuple(shape[axis] if axis in axes else n for axis, n in enumerate(own))
    if needed == shape:
        return None
    total = r.emit(reductions.reduce_sum, r.broadcast(x, needed), axes=axes)
    return r.broadcast(total, operation.result_types((spread.type,))[0].shape)


def _mask_before_multiplying(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> int | None:
    """`sum(where(mask, a * b, 0))` is the matrix product `sum(where(mask, a, 0) * b)`, provided that `b` is finite.

    A branch tests that, so that an infinity which the mask discards still contributes nothing.
    """
    chosen, axes = r.made_by(inputs[0], conversion.where), operation.params["axes"]
    product = r.made_by(chosen.inputs[1], arithmetic.multiply) if chosen and r.number(chosen.inputs[2]) == 0 else None
    if r.exact or not (chosen and product and product.type is chosen.type and product.type.inexact):
        return None
    (mask, _, _), shape = chosen.inputs, product.type.shape

    def axes_of(id: int) -> set[int]:
        return {axis for axis, n in enumerate(_padded(r.types[id].shape, len(shape))) if n != 1}

    a, b = product.inputs if axes_of(mask) <= axes_of(product.inputs[0]) else product.inputs[::-1]
    left, right = axes_of(a), axes_of(b)
    sides = (left - right - {*axes}, left & right & {*axes}, right - left - {*axes})
    is_wide = all(estimate(math.prod(shape[axis] for axis in side)) > THIN_SIDE for side in sides)
    if not (is_wide and axes_of(mask) <= left and estimate(product.type.size) >= _LEAST_TERMS):
        return None
    zero = product.type.dtype.type(0)
    masked = r.emit(conversion.where, mask, a, r.constant(zero))
    quick = r.emit(reductions.reduce_sum, r.emit(arithmetic.multiply, masked, b), axes=axes)

    def careful(_: Value, mask: Value, masked: Value, b: Value) -> list[Value]:
        terms = apply(arithmetic.multiply.bind(), [masked, *apply(conversion.where.bind(), [mask, b, zero])])
        return list(apply(operation, terms))

    operands = (quick, mask, masked, b)
    types = [r.types[id] for id in operands]
    branches = tuple(record("a masked product", branch, types).graph for branch in (careful, lambda x, *_: [x]))
    branches = tuple(
        dataclasses.replace(branch, nodes=tuple(node._replace(source=r.source) for node in branch.nodes))
        for branch in branches
    )
    is_finite = r.emit(reductions.reduce_prod, r.emit(logic.isfinite, b), axes=tuple(range(r.types[b].ndim)))
    return r.emit(switch, r.emit(conversion.cast, is_finite, dtype=np.dtype(np.int64)), *operands, branches=branches)


RULES: Rules = {reductions.reduce_sum: [_sum_before_broadcasting, _mask_before_multiplying]}
