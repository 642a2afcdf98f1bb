"""Sums, products, extrema, means and truth over axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tidu._tracing.array import dispatch, operands
from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu._tracing.surface.selection import flat_or_axis
from tidu_rules.builder import apply
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.primitive import Primitive
from tidu_rules.primitives import reductions
from tidu_rules.sizes import element_count, same

_BOOL = np.dtype(bool)
_TOTAL_DTYPES = {"b": np.dtype(np.int64), "i": np.dtype(np.int64), "u": np.dtype(np.uint64)}


def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    """The sorted axes that a reduction's `axis` names. NumPy lets a scalar be reduced along 0 or -1."""
    if axis is None:
        return tuple(range(ndim))
    if type(axis) not in (tuple, list):
        return () if ndim == 0 and axis in (0, -1) else (normalize_axis_index(axis, ndim),)
    axes = tuple(sorted(normalize_axis_index(one, ndim) for one in axis))
    if len(set(axes)) != len(axes):
        raise ShapeError(f"the axes {axis} name one axis twice.")
    return axes


def delivered(result: Any, out: Any = None) -> Any:
    """`result` as an array of its own, or stored in `out`. NumPy's reductions cast to `out` whatever is lost."""
    result = asarray(result)
    if out is None:
        own = TracedArray(result._read())
        own._c_ordered, own._square = result._c_ordered, result._square
        return own
    return dispatch.write_out(out, result, "unsafe", exact=True)


def reduce(primitive: Primitive, a: Any, axis: Any, dtype: Any, keepdims: bool) -> Any:
    value = operands.as_value(a)
    value, axes = value if dtype is None else operands.cast(value, np.dtype(dtype)), axes_of(axis, value.ndim)
    reduced = apply(primitive.bind(axes=axes), (value,))[0] if axes else value
    result = TracedArray(operands.reshape(reduced, reductions.kept_shape(value.shape, axes)) if keepdims else reduced)
    result._c_ordered = type(a) is TracedArray and a._c_ordered
    return result


def included(where: Any, a: Any) -> Any:
    """The `where` of a reduction, in the shape of `a`."""
    mask = asarray(where)
    if mask.dtype != _BOOL and isinstance(where, np.ndarray | np.generic):
        raise TraceError(f"where= takes booleans, not {mask.dtype}.")
    return np.broadcast_to(mask.astype(_BOOL), a.shape)


def total_dtype(a: Any, dtype: Any, out: Any) -> np.dtype[Any]:
    """The dtype that NumPy adds or multiplies in."""
    if dtype is not None:
        return np.dtype(dtype)
    return _TOTAL_DTYPES.get(a.dtype.kind, a.dtype) if out is None else np.promote_types(a.dtype, out.dtype)


def _total(primitive: Primitive, ufunc: np.ufunc) -> Callable[..., Any]:
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        a = asarray(a)
        dtype = total_dtype(a, dtype, out)
        if where is not True:
            a = np.where(included(where, a), a, a.dtype.type(ufunc.identity))
        result = reduce(primitive, a, axis, dtype, keepdims)
        if initial is not None:
            result = ufunc(asarray(operands.as_written(initial, (), dtype)), result)
        return result if out is None else delivered(result, out)

    return total


sum_ = implements(np.sum, aliases=True)(_total(reductions.reduce_sum, np.add))
prod = implements(np.prod, aliases=True)(_total(reductions.reduce_prod, np.multiply))


def extreme_value(dtype: np.dtype[Any], largest: bool) -> Any:
    """The value of `dtype` that no other lies beyond."""
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).max if largest else np.iinfo(dtype).min)
    bound = np.inf if largest else -np.inf
    return dtype.type(largest if dtype.kind == "b" else complex(bound, bound) if dtype.kind == "c" else bound)


def _extremum(primitive: Primitive, ufunc: np.ufunc) -> Callable[..., Any]:
    def extremum(
        a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Any:
        if initial is None:
            if where is not True:
                raise ShapeError(f"{ufunc.__name__} has no identity, so where= needs initial= too.")
            result = reduce(primitive, a, axis, None, keepdims)
            return result if out is None else delivered(result, out)
        a = asarray(a)
        start = asarray(operands.as_written(initial, (), a.dtype))
        if any(same(a.shape[i], 0) for i in axes_of(axis, a.ndim)):
            return delivered(np.broadcast_to(start, sum_(a, axis, keepdims=keepdims).shape), out)
        if where is not True:
            a = np.where(included(where, a), a, extreme_value(a.dtype, largest=ufunc is np.minimum))
        return delivered(ufunc(start, reduce(primitive, a, axis, None, keepdims)), out)

    return extremum


max_ = implements(np.max, np.amax, aliases=True)(_extremum(reductions.reduce_max, np.maximum))
min_ = implements(np.min, np.amin, aliases=True)(_extremum(reductions.reduce_min, np.minimum))


@implements(np.ptp, aliases=True)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return delivered(max_(a, axis, keepdims=keepdims) - min_(a, axis, keepdims=keepdims), out)


def entry_count(a: Any, axis: Any, keepdims: bool, where: Any) -> Any:
    """How many entries each result of a reduction has seen."""
    if where is True:
        return element_count([a.shape[i] for i in axes_of(axis, a.ndim)])
    return sum_(included(where, a), axis, keepdims=keepdims)


def divided(total: Any, count: Any) -> Any:
    """`total / count` in the dtype of `total`."""
    quotient = total / count
    return quotient if quotient.dtype == total.dtype else quotient.astype(total.dtype)


@implements(np.mean, aliases=True)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Any:
    a = asarray(a)
    if dtype is None and a.dtype.char == "e":
        return delivered(mean(a, axis, np.float32, None, keepdims, where=where).astype(a.dtype), out)
    dtype = total_dtype(a, np.float64 if dtype is None and a.dtype.kind in "biu" else dtype, out)
    result = divided(sum_(a, axis, dtype, None, keepdims, None, where), entry_count(a, axis, keepdims, where))
    return result if out is None else delivered(result, out)


@implements(np.any, aliases=True)
def any_(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True) -> Any:
    return delivered(sum_(asarray(a).astype(_BOOL), axis, _BOOL, None, keepdims, None, where), out)


@implements(np.all, aliases=True)
def all_(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True) -> Any:
    return delivered(prod(asarray(a).astype(_BOOL), axis, _BOOL, None, keepdims, None, where), out)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return sum_(asarray(a).astype(_BOOL), axis, keepdims=keepdims)


def _extremum_index(largest: bool) -> Callable[..., Any]:
    def index(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
        a = asarray(a)
        searched, position = flat_or_axis(a, axis)
        result = reductions.extremum_index(searched, axis=position, largest=largest)
        if keepdims:
            result = np.reshape(result, reductions.kept_shape(a.shape, axes_of(axis, a.ndim)))
        return delivered(result, out)

    return index


argmax = implements(np.argmax, aliases=True)(_extremum_index(largest=True))
argmin = implements(np.argmin, aliases=True)(_extremum_index(largest=False))
