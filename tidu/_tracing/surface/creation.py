"""New arrays: filled, copied, cast or converted."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu._tracing.array import operands
from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu._tracing.surface.shapes import order_letter
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.sizes import untraced
from tidu_rules.strides import is_dense
from tidu_rules.types import ArrayType, as_shape
from tidu_rules.values import Value, type_of


def new_array(value: Value, c_ordered: bool = True) -> TracedArray:
    """An array that NumPy would have allocated, by default in C order."""
    array = TracedArray(value)
    array._c_ordered, array._zero_d = c_ordered, True
    return array


def require_cpu(device: Any) -> None:
    if device not in (None, "cpu"):
        raise TraceError(f"device must be 'cpu' or None, as in NumPy, not {device!r}.")


def is_c_contiguous(a: Any) -> bool:
    """Whether NumPy would certainly hold `a` densely in C order."""
    strides = a._strides()
    return strides is not None and is_dense(untraced(a.shape), strides)


def _copies_in_c_order(a: Any, order: Any) -> bool:
    letter = "K" if order is None else order_letter(order)
    return letter == "C" or (letter != "F" and is_c_contiguous(a))


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> TracedArray:
    require_cpu(device)
    type = ArrayType(as_shape(shape), asarray(fill_value).dtype if dtype is None else dtype)
    return new_array(operands.as_written(fill_value, type.shape, type.dtype), order_letter(order, "CF") == "C")


@implements(np.zeros, np.empty)
def zeros(shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> Any:
    return full(shape, 0, np.dtype(dtype), order, device=device)


@implements(np.ones)
def ones(shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> Any:
    return full(shape, 1, np.dtype(dtype), order, device=device)


@implements(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Any:
    a = asarray(a)
    result = full(a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype, device=device)
    result._c_ordered = _copies_in_c_order(a, order)
    return result


implements(np.zeros_like)(lambda a, *rest, **options: full_like(a, 0, *rest, **options))
implements(np.empty_like)(lambda prototype, *rest, **options: full_like(prototype, 0, *rest, **options))
implements(np.ones_like)(lambda a, *rest, **options: full_like(a, 1, *rest, **options))


@implements(np.copy)
def copy(a: Any, order: Any = "K", subok: bool = False) -> Any:
    a = asarray(a)
    return new_array(a._read(), _copies_in_c_order(a, order))


@implements("ndarray.copy")
def copy_method(a: Any, order: Any = "C") -> Any:
    result = copy(a, order)
    result._zero_d = a._zero_d
    return result


@implements("ndarray.astype", aliases=True)
def astype(a: Any, dtype: Any, order: Any = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True) -> Any:
    dtype = ArrayType((), dtype).dtype
    operands.require_castable(a.dtype, dtype, casting)
    if dtype == a.dtype and not copy and not a._weak:
        return _in_order(a, order)
    result = new_array(operands.cast(a._read(), dtype), _copies_in_c_order(a, order))
    result._zero_d = a._zero_d
    return result


@implements(np.astype, aliases=True)
def astype_function(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    require_cpu(device)
    return astype(x, dtype, copy=copy)


def _in_order(a: Any, order: Any) -> Any:
    """`a` itself if it is laid out in `order`, and otherwise a copy."""
    if order is None or order_letter(order) in "AK":
        return a
    if order_letter(order) == "F":
        return np.transpose(_in_order(np.transpose(a), "C"))
    return a._reshaped(a.shape, contiguous=True)


@implements(np.array, aliases=True)
def array(
    object: Any, dtype: Any = None, *, copy: bool | None = True, order: Any = "K", subok: bool = False, ndmin: int = 0
) -> Any:
    copy = None if copy is np._CopyMode.IF_NEEDED else copy  # type: ignore[comparison-overlap, unused-ignore]
    a = asarray(object)
    dtype = a.dtype if dtype is None else ArrayType((), dtype).dtype
    if copy or dtype != a.dtype or not isinstance(object, np.ndarray):
        is_nested = type(object) in (list, tuple)
        in_c_order = order != "F" if is_nested else _copies_in_c_order(a, order)
        result = new_array(operands.cast(a._read(), dtype), in_c_order)
    else:
        result = _in_order(a, order)
    if copy in (False, np._CopyMode.NEVER) and result._owner is not a._owner:
        raise ShapeError(f"converting this {type_of(a._value)} may need a copy, and copy=False forbids one.")
    return result._reshaped((1,) * (ndmin - a.ndim) + a.shape) if ndmin > a.ndim else result


@implements(np.asarray, np.asanyarray, aliases=True)
def as_array(a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: bool | None = None) -> Any:
    require_cpu(device)
    return array(a, dtype, copy=copy, order=order)


implements(np.ascontiguousarray, aliases=True)(lambda a, dtype=None: array(a, dtype, copy=None, order="C", ndmin=1))
implements(np.asfortranarray, aliases=True)(lambda a, dtype=None: array(a, dtype, copy=None, order="F", ndmin=1))


@implements(np.require, aliases=True)
def require(a: Any, dtype: Any = None, requirements: Any = None) -> Any:
    wanted = {requirement[0].upper() for requirement in requirements or ()}
    if not wanted <= set("CFAWOE") or {"C", "F"} <= wanted:
        raise ShapeError(f"cannot meet the requirements {requirements!r}.")
    order = "C" if "C" in wanted else "F" if "F" in wanted else "A"
    a = array(a, dtype, copy=None, order=order)
    return copy(a, order) if ("W" in wanted and a._locked) or ("O" in wanted and a._view) else a


implements(np.fromiter)(lambda iter, dtype, count=-1: _from_items(list(iter), dtype, count))


def _from_items(items: list[Any], dtype: Any, count: int) -> Any:
    if count > len(items):
        raise ShapeError(f"fromiter was asked for {count} items, and found {len(items)}.")
    return array(items if count < 0 else items[:count], dtype)
