"""Views: functions that give another arrangement of the same memory."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tidu._array.dispatch import implements
from tidu._array.traced_array import asarray
from tidu._array.views import Selection
from tidu_rules.errors import ShapeError
from tidu_rules.primitives import conversion, shapes
from tidu_rules.sizes import element_count, exact_quotient
from tidu_rules.types import as_shape
from tidu_rules.values import type_of

implements(np.shape)(lambda a: a.shape)
implements(np.ndim)(lambda a: a.ndim)


@implements(np.reshape, aliases=True)
def reshape(a: Any, /, shape: Any) -> Any:
    a, shape = asarray(a), as_shape(shape)
    if -1 in shape:
        missing = exact_quotient(a.size, element_count(n for n in shape if n != -1))
        if missing is None or shape.count(-1) > 1:
            raise ShapeError(f"cannot reshape {type_of(a._value)} to {shape}.")
        shape = tuple(missing if n == -1 else n for n in shape)
    return a._reshaped(shape)


@implements(np.ravel, aliases=True)
def ravel(a: Any) -> Any:
    return a._reshaped((a.size,), contiguous=True)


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
    axes = [i for i, n in enumerate(a.shape) if n == 1] if axis is None else normalize_axis_tuple(axis, a.ndim)
    if any(a.shape[i] != 1 for i in axes):
        raise ShapeError(f"cannot squeeze the axes {axis} of {type_of(a._value)}: their size is not 1.")
    return a._reshaped(tuple(n for i, n in enumerate(a.shape) if i not in axes))


@implements(np.broadcast_to, aliases=True)
def broadcast_to(array: Any, shape: Any) -> Any:
    selection = Selection(shapes.broadcast.bind(shape=as_shape(shape)))
    return asarray(array)._select(selection, locked="it is a broadcast view. Write to a copy")


@implements(np.real, aliases=True)
def real(val: Any) -> Any:
    return val._select(Selection(conversion.real.bind())) if val.dtype.kind == "c" else val


@implements(np.imag, aliases=True)
def imag(val: Any) -> Any:
    return (
        val._select(Selection(conversion.imag.bind()))
        if val.dtype.kind == "c"
        else broadcast_to(val.dtype.type(0), val.shape)
    )
