"""Matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu._array import operands
from tidu._array.dispatch import implements
from tidu._array.traced_array import TracedArray
from tidu_rules.builder import apply
from tidu_rules.errors import ShapeError
from tidu_rules.primitives import products
from tidu_rules.sizes import element_count
from tidu_rules.types import broadcast_shapes
from tidu_rules.values import type_of

_MATMUL = products.matmul.bind()


@implements(np.matmul)
def matmul(x1: Any, x2: Any, /) -> Any:
    a, b = operands.as_value(x1), operands.as_value(x2)
    if not (a.ndim and b.ndim):
        raise ShapeError(f"matmul cannot contract {type_of(a)} with {type_of(b)}: a scalar has no axis. Use *.")
    inner, other = a.shape[-1], b.shape[-2:][0]
    if inner != other:
        raise ShapeError(f"matmul cannot contract {type_of(a)} with {type_of(b)}: {inner} is not {other}.")
    if a.dtype != b.dtype:
        dtype = np.result_type(a.dtype, b.dtype)
        a, b = operands.cast(a, dtype), operands.cast(b, dtype)
    columns = b.shape[-1:] if b.ndim > 1 else ()
    if b.ndim <= 2:  # all the rows of `a` make one product
        shape = (*a.shape[:-1], *columns)
        left, right = (
            operands.reshape(a, (element_count(a.shape[:-1]), inner)),
            operands.reshape(b, (inner, *(columns or (1,)))),
        )
    else:
        batch = broadcast_shapes("matmul", *[type_of(x).with_shape(x.shape[:-2]) for x in (a, b)])
        rows = a.shape[-2:-1]
        shape = (*batch, *rows, *columns)
        left, right = (
            operands.broadcast(a, (*batch, *(rows or (1,)), inner)),
            operands.broadcast(b, (*batch, *b.shape[-2:])),
        )
    result = TracedArray(operands.reshape(apply(_MATMUL, (left, right))[0], shape))
    result._c_ordered = len(shape) <= 2
    return result
