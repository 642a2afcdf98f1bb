"""Copies, casts, and arrays shaped like another."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu._array import operands
from tidu._array.dispatch import implements
from tidu._array.traced_array import TracedArray
from tidu_rules.types import ArrayType, as_shape
from tidu_rules.values import Value


def new_array(value: Value) -> TracedArray:
    """An array that NumPy would have allocated in C order."""
    array = TracedArray(value)
    array._c_ordered = array._zero_d = True
    return array


def full(shape: Any, fill_value: Any, dtype: Any) -> TracedArray:
    type = ArrayType(as_shape(shape), dtype)
    return new_array(operands.as_written(fill_value, type.shape, type.dtype))


@implements(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    result = full(a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype)
    result._c_ordered = a._c_ordered or a.ndim < 2
    return result


implements(np.zeros_like, np.empty_like)(lambda a, dtype=None, *, shape=None: full_like(a, 0, dtype, shape=shape))
implements(np.ones_like)(lambda a, dtype=None, *, shape=None: full_like(a, 1, dtype, shape=shape))


@implements("ndarray.copy")
def copy(a: Any) -> Any:
    result = new_array(a._read())
    result._zero_d = a._zero_d
    return result


@implements("ndarray.astype", aliases=True)
def astype(a: Any, dtype: Any, *, copy: bool = True) -> Any:
    dtype = ArrayType((), dtype).dtype
    if dtype == a.dtype and not copy and not a._weak:
        return a
    result = TracedArray(operands.cast(a._read(), dtype))
    result._c_ordered, result._zero_d = a._c_ordered, a._zero_d
    return result
