"""The three ways to multiply matrices, by the names that a plan's choices give them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from tidu_rules.operation import Operation
from tidu_rules.primitives.arithmetic import multiply
from tidu_rules.primitives.products import blas_matmul, matmul
from tidu_rules.primitives.reductions import reduce_sum
from tidu_rules.primitives.shapes import reshape
from tidu_rules.types import ArrayType

# For another pattern than a product, `OWN` is the match's own operation.
OWN, BLAS, FUSED = "matmul", "blas_matmul", "fused"
Ref = TypeVar("Ref")


def spell_product(
    way: str, emit: Callable[[Operation, list[Ref]], Ref], operands: list[Ref], left: ArrayType, right: ArrayType
) -> Ref:
    if way != FUSED:
        return emit((matmul if way == OWN else blas_matmul).bind(), operands)
    shapes = (*left.shape, 1), (*right.shape[:-2], 1, *right.shape[-2:])
    terms = emit(multiply.bind(), [emit(reshape.bind(shape=shape), [x]) for shape, x in zip(shapes, operands)])
    return emit(reduce_sum.bind(axes=(left.ndim - 1,)), [terms])
