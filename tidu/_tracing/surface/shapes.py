"""Views: functions that give another arrangement of the same memory."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.primitives import conversion, shapes
from tidu_rules.selections import Selection
from tidu_rules.sizes import Size, assume_nonnegative, element_count, exact_quotient, same, untraced
from tidu_rules.strides import is_dense
from tidu_rules.types import as_shape, broadcast_shapes
from tidu_rules.values import type_of


def reads_in_fortran_order(a: Any, order: Any) -> bool:
    """Whether `order`, which is "C", "F" or "A", takes the first axis of `a` fastest."""
    order = order_letter(order, "CFA")
    if order != "A" or sum(n != 1 for n in untraced(a.shape)) < 2:
        return order == "F"
    return is_dense(untraced(a.shape[::-1]), _certain_strides(a, order)[::-1])


def order_letter(order: Any, allowed: str = "CFAK") -> str:
    letter = "C" if order is None else str(order).upper()
    if len(letter) != 1 or letter not in allowed:
        raise ShapeError(f"order must be one of {', '.join(allowed)}, not {order!r}.")
    return letter


def _certain_strides(a: Any, order: str) -> Any:
    strides = a._strides()
    if strides is None:
        raise TraceError(f"order={order!r} depends on a memory layout that is not known here. Use 'C' or 'F'.")
    return strides


@implements(np.reshape, aliases=True)
def reshape(a: Any, /, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Any:
    a, shape = asarray(a), as_shape(shape)
    if -1 in shape:
        missing = exact_quotient(untraced(a.size), element_count(n for n in shape if n != -1))
        if missing is None or shape.count(-1) > 1:
            raise ShapeError(f"cannot reshape {type_of(a._value)} to {shape}.")
        shape = tuple(missing if n == -1 else n for n in shape)
    if order != "C" and reads_in_fortran_order(a, order):
        return transpose(reshape(transpose(a), shape[::-1], copy=copy))
    result = (a.copy() if copy else a)._reshaped(shape)
    if copy is False and result._owner is not a._owner and a.ndim:
        raise ShapeError(f"reshaping this {type_of(a._value)} to {shape} may need a copy, and copy=False forbids one.")
    return result


@implements(np.ravel, aliases=True)
def ravel(a: Any, order: Any = "C") -> Any:
    a = asarray(a)
    if order_letter(order) != "K":
        a = transpose(a) if reads_in_fortran_order(a, order) else a
    elif sum(n != 1 for n in untraced(a.shape)) > 1:
        strides = _certain_strides(a, "K")
        if any(stride == 0 and n != 1 for n, stride in zip(untraced(a.shape), strides)):
            raise TraceError("order='K' is not supported on a broadcast view. Use 'C' or 'F'.")
        a = transpose(a, sorted(range(a.ndim), key=lambda axis: -max(strides[axis], -strides[axis])))
    return a._reshaped((a.size,), contiguous=True)


def flat_view(a: Any) -> Any:
    """The entries in C order, as a view whatever the layout."""
    return a._select(Selection(shapes.reshape.bind(shape=(a.size,))))


@implements(np.transpose, aliases=True)
def transpose(a: Any, axes: Any = None) -> Any:
    a = asarray(a)
    axes = tuple(reversed(range(a.ndim))) if axes is None else normalize_axis_tuple(axes, a.ndim)
    if len(axes) != a.ndim:
        raise ShapeError(f"the axes {axes} are not a permutation of those of {type_of(a._value)}.")
    return a if list(axes) == sorted(axes) else a._select(Selection(shapes.permute.bind(axes=axes)))


@implements(np.moveaxis, aliases=True)
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    source, destination = normalize_axis_tuple(source, a.ndim), normalize_axis_tuple(destination, a.ndim)
    if len(source) != len(destination):
        raise ShapeError(f"moveaxis needs as many destinations as sources, and was given {source} and {destination}.")
    order = [axis for axis in range(a.ndim) if axis not in source]
    for target, axis in sorted(zip(destination, source)):
        order.insert(target, axis)
    return transpose(a, order)


@implements(np.swapaxes, aliases=True)
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    order, first, second = list(range(a.ndim)), normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    order[first], order[second] = second, first
    return transpose(a, order)


@implements(np.squeeze, aliases=True)
def squeeze(a: Any, axis: Any = None) -> Any:
    for n in a.shape if axis is None else ():
        if isinstance(n, Size) and not assume_nonnegative(n - 2):
            raise ShapeError(f"cannot tell whether the size {n} is 1. Give squeeze an axis.")
    axes = [i for i, n in enumerate(a.shape) if n == 1] if axis is None else normalize_axis_tuple(axis, a.ndim)
    if any(a.shape[i] != 1 for i in axes):
        raise ShapeError(f"cannot squeeze the axes {axis} of {type_of(a._value)}: their size is not 1.")
    return a._reshaped(tuple(n for i, n in enumerate(a.shape) if i not in axes))


@implements(np.matrix_transpose, aliases=True)
def matrix_transpose(x: Any, /) -> Any:
    _require_axes("matrix_transpose", x, 2)
    return swapaxes(x, -1, -2)


@implements(np.rollaxis, aliases=True)
def rollaxis(a: Any, axis: int, start: int = 0) -> Any:
    axis = normalize_axis_index(axis, a.ndim)
    start = normalize_axis_index(start + a.ndim if start < 0 <= start + a.ndim else start, a.ndim + 1)
    return moveaxis(a, axis, start - (axis < start))


@implements(np.expand_dims, aliases=True)
def expand_dims(a: Any, axis: Any) -> Any:
    ndim = a.ndim + (len(axis) if type(axis) in (tuple, list) else 1)
    axes, rest = normalize_axis_tuple(axis, ndim), iter(a.shape)
    return a._reshaped(tuple(1 if i in axes else next(rest) for i in range(ndim)))


def at_least(ndim: int, data: Any) -> Any:
    """`data` with the axes that `np.atleast_1d`, `2d` or `3d` adds."""
    a = asarray(data)
    if a.ndim >= ndim:
        return a
    return a._reshaped(((1,) * (2 - a.ndim) + a.shape + (1,)) if ndim == 3 else (1,) * (ndim - a.ndim) + a.shape)


def _same_memory(data: Any) -> Any:
    """`data` as a traced array, which goes on showing what is written to a plain one."""
    array = asarray(data)
    return TracedArray._borrowing(data) if type(data) is np.ndarray and data.ndim else array


def _each_at_least(ndim: int, *arrays: Any) -> Any:
    results = tuple(at_least(ndim, _same_memory(a)) for a in arrays)
    return results[0] if len(results) == 1 else results


for _ndim, _function in enumerate((np.atleast_1d, np.atleast_2d, np.atleast_3d), 1):
    implements(_function, aliases=True)(functools.partial(_each_at_least, _ndim))


def along(axis: int, entry: Any) -> tuple[Any, ...]:
    """The index that has `entry` at a non-negative `axis`."""
    return (*[slice(None)] * axis, entry)


def _require_axes(name: str, a: Any, count: int) -> None:
    if a.ndim < count:
        raise ShapeError(f"{name} needs at least {count} axes, and was given {type_of(a._value)}.")


@implements(np.flip, aliases=True)
def flip(m: Any, axis: Any = None) -> Any:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if i in axes else None) for i in range(m.ndim))]


implements(np.flipud, aliases=True)(lambda m: flip(m, 0))
implements(np.fliplr, aliases=True)(lambda m: flip(m, 1))


@implements(np.rot90, aliases=True)
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    first, second = normalize_axis_tuple(axes, m.ndim)
    turned = flip(m, ((), second, (first, second), first)[k % 4])
    return swapaxes(turned, first, second) if k % 2 else turned


@implements(np.broadcast_to, aliases=True)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Any:
    selection = Selection(shapes.broadcast.bind(shape=as_shape(shape)))
    return asarray(array)._select(selection, locked="it is a broadcast view. Write to a copy")


@implements(np.broadcast_arrays, aliases=True)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Any, ...]:
    arrays = [_same_memory(a) for a in args]
    shape = broadcast_shapes("broadcast_arrays", *[type_of(a._value) for a in arrays])
    return tuple(a if same(a.shape, shape) else broadcast_to(a, shape) for a in arrays)


@implements(sliding_window_view, aliases=True)
def windows(x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False) -> Any:
    sizes = as_shape(window_shape)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    if len(sizes) != len(axes):
        raise ShapeError(f"a window of shape {sizes} does not match the {len(axes)} axes that it slides along.")
    if writeable:
        raise TraceError("windows overlap, so tidu cannot write through them. Leave out writeable=True.")
    for one, size in zip(axes, sizes):
        x = x._select(Selection(shapes.windows.bind(axis=one, size=size)), locked="it is a view of sliding windows")
    return x


@implements(np.real, aliases=True)
def real(val: Any) -> Any:
    return _part(val, conversion.real) if val.dtype.kind == "c" else val


@implements(np.imag, aliases=True)
def imag(val: Any) -> Any:
    if val.dtype.kind == "c":
        return _part(val, conversion.imag)
    return broadcast_to(val.dtype.type(0), val.shape) if val.ndim else TracedArray(val.dtype.type(0))


def _part(z: Any, primitive: Any) -> Any:
    part = z._select(Selection(primitive.bind()))
    if not (z.ndim or z._zero_d):
        part._zero_d, part._locked, part._weak = False, None, z._weak and float
    return part
