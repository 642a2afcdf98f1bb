"""The matrix product. Both operands have the same batch axes, and at least two axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu_rules.built_in import BuiltIn, sample, with_leading_batch
from tidu_rules.errors import ShapeError
from tidu_rules.facts import Structure
from tidu_rules.sizes import element_count
from tidu_rules.types import ArrayType
from tidu_rules.values import Linear


def _matmul_type(a: ArrayType, b: ArrayType) -> ArrayType:
    if a.shape[-1] != b.shape[-2] or a.shape[:-2] != b.shape[:-2]:
        raise ShapeError(f"matmul cannot contract {a} with {b}.")
    return a.with_shape((*a.shape[:-1], b.shape[-1]))


def _product(name: str) -> BuiltIn:
    samples = [sample((2, 3), (3, 2)), sample((2, 1, 3), (2, 3, 2))]
    primitive = BuiltIn(name, np.matmul, _matmul_type, samples, structure=Structure.MATRIX_PRODUCT, may_fail=False)
    primitive.linear_in((0,), (1,))
    return primitive


matmul = _product("matmul")
# `matmul`, to be served by BLAS. Only election brings it in, but it has the rules so that any graph can be replayed.
blas_matmul = _product("blas_matmul")


@blas_matmul.def_transpose
@matmul.def_transpose
def _(builder: Any, cotangents: Any, inputs: Any) -> list[Any]:
    (ct,), (a, b) = cotangents, inputs
    if isinstance(a, Linear):
        return [matmul(ct, np.conj(np.swapaxes(b.primal, -1, -2))), None]
    return [None, matmul(np.conj(np.swapaxes(a.primal, -1, -2)), ct)]


@blas_matmul.def_batch
@matmul.def_batch
def _(values: Any, axes: Any) -> tuple[list[Any], list[int]]:
    """An operand that the batch shares is multiplied once, by all the rows or columns of the other."""
    (a, b), (a_axis, b_axis) = values, axes
    if b_axis is None:
        a = np.moveaxis(a, a_axis, -3)
        rows = np.reshape(a, (*a.shape[:-3], element_count(a.shape[-3:-1]), a.shape[-1]))
        return [np.reshape(matmul(rows, b), (*a.shape[:-1], b.shape[-1]))], [a.ndim - 3]
    if a_axis is None:
        b = np.moveaxis(b, b_axis, -2)
        columns = np.reshape(b, (*b.shape[:-2], element_count(b.shape[-2:])))
        return [np.reshape(matmul(a, columns), (*a.shape[:-1], *b.shape[-2:]))], [b.ndim - 2]
    return [matmul(*with_leading_batch(values, axes))], [0]
