"""Sums, products, extrema and means."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tidu._array import operands
from tidu._array.dispatch import implements
from tidu._array.traced_array import TracedArray
from tidu_rules.builder import apply
from tidu_rules.primitive import Primitive
from tidu_rules.primitives import reductions
from tidu_rules.sizes import element_count


def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim)) if axis is None else tuple(sorted(normalize_axis_tuple(axis, ndim)))


def reduce(primitive: Primitive, a: Any, axis: Any, dtype: Any, keepdims: bool) -> Any:
    value = operands.as_value(a)
    value, axes = value if dtype is None else operands.cast(value, np.dtype(dtype)), axes_of(axis, value.ndim)
    result = apply(primitive.bind(axes=axes), (value,))[0] if axes else value
    return TracedArray(operands.reshape(result, reductions.kept_shape(value.shape, axes)) if keepdims else result)


def _total_dtype(a: Any, dtype: Any) -> Any:
    return dtype if dtype is not None else {"b": np.int64, "i": np.int64, "u": np.uint64}.get(a.dtype.kind)


@implements(np.sum)
def sum_(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return reduce(reductions.reduce_sum, a, axis, _total_dtype(a, dtype), keepdims)


@implements(np.prod)
def prod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return reduce(reductions.reduce_prod, a, axis, _total_dtype(a, dtype), keepdims)


@implements(np.max, np.amax)
def max_(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce(reductions.reduce_max, a, axis, None, keepdims)


@implements(np.min, np.amin)
def min_(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce(reductions.reduce_min, a, axis, None, keepdims)


@implements(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    dtype = np.float64 if dtype is None and a.dtype.kind in "biu" else dtype
    return sum_(a, axis, dtype, keepdims=keepdims) / element_count(a.shape[i] for i in axes_of(axis, a.ndim))
