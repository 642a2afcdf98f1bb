"""The three ways to multiply matrices, by the names that a plan's choices give them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from tidu_rules.built_in import BuiltIn
from tidu_rules.operation import Operation
from tidu_rules.primitives.arithmetic import multiply
from tidu_rules.primitives.products import matmul
from tidu_rules.primitives.reductions import reduce_sum
from tidu_rules.primitives.shapes import reshape
from tidu_rules.types import ArrayType

OWN, BLAS, FUSED = "matmul", "blas_matmul", "fused"
Ref = TypeVar("Ref")

# `matmul`, to be served by BLAS. Only election brings it in, but it shares the rules so that any graph can be replayed.
blas_matmul = BuiltIn(BLAS, np.matmul, matmul.infer, matmul.samples)
blas_matmul.linear_in((0,), (1,))
blas_matmul._transpose_rule, blas_matmul._batch_rule = matmul._transpose_rule, matmul._batch_rule


def spell_product(
    way: str, emit: Callable[[Operation, list[Ref]], Ref], operands: list[Ref], left: ArrayType, right: ArrayType
) -> Ref:
    if way != FUSED:
        return emit((matmul if way == OWN else blas_matmul).bind(), operands)
    shapes = (*left.shape, 1), (*right.shape[:-2], 1, *right.shape[-2:])
    terms = emit(multiply.bind(), [emit(reshape.bind(shape=shape), [x]) for shape, x in zip(shapes, operands)])
    return emit(reduce_sum.bind(axes=(left.ndim - 1,)), [terms])
