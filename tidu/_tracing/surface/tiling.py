"""Repeating, rolling, inserting and deleting entries."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tidu._tracing.array import indexing, operands
from tidu._tracing.array.dispatch import implements, is_known
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu._tracing.surface.creation import new_array, zeros
from tidu._tracing.surface.selection import flat_or_axis, positions
from tidu._tracing.surface.shapes import along, broadcast_to
from tidu_rules.builder import apply
from tidu_rules.errors import ShapeError
from tidu_rules.primitives import shapes
from tidu_rules.sizes import Shape, Size, assume_nonnegative, element_count, same
from tidu_rules.types import as_shape


def _plain(data: Any, role: str) -> Any:
    """The entries of an argument that decides the shape of a result."""
    return asarray(data)._known(role, "Make it static, or compute it outside the transform.", keeps_derivative=True)


def _spread(a: Any, padded: Shape, wide: Shape, shape: Shape) -> Any:
    return new_array(operands.reshape(operands.broadcast(operands.reshape(a._read(), padded), wide), shape))


@implements(np.tile)
def tile(A: Any, reps: Any) -> Any:
    a, reps = asarray(A), as_shape(reps)
    ndim = max(a.ndim, len(reps))
    pairs = list(zip((1,) * (ndim - len(reps)) + reps, (1,) * (ndim - a.ndim) + a.shape))
    padded, wide = tuple(m for _, n in pairs for m in (1, n)), tuple(m for pair in pairs for m in pair)
    result = _spread(a, padded, wide, tuple(count * n for count, n in pairs))
    result._c_ordered = a._c_ordered or any(count != 1 for count in reps)
    return result


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a, axis = flat_or_axis(a, axis)
    n = a.shape[axis]
    if not isinstance(repeats, Size):
        counts = _plain(repeats, "the number of repeats")
        if counts.size != 1 or counts.dtype.kind not in "iu":
            return a[along(axis, np.repeat(np.arange(n), counts))].copy()
        repeats = counts.item()
    return _spread(a, *[shapes.replaced(a.shape, axis, *dims) for dims in ((n, 1), (n, repeats), (n * repeats,))])


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    (flat, _), shape = flat_or_axis(a, None), as_shape(new_shape)
    size = element_count(shape)
    if same(flat.size, 0) or size == 0:
        return zeros(shape, flat.dtype)
    return tile(flat, -(-size // flat.size))[:size].reshape(shape).copy()


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = asarray(a)
    if type(shift) is int and type(axis) is int and 0 <= axis < a.ndim:
        return new_array(_roll_along(a, shift, axis)._read(), a._c_ordered)
    if axis is None:
        return new_array(operands.reshape(roll(flat_or_axis(a, None)[0], shift, 0)._read(), a.shape))
    axes = normalize_axis_tuple(axis, a.ndim, allow_duplicate=True)
    shifts = list(shift) if np.iterable(shift) else [shift]
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ShapeError(f"roll has {len(shifts)} shifts for {len(axes)} axes.")
    result = a
    for i in range(max(len(shifts), len(axes)) if shifts and axes else 0):
        result = _roll_along(result, shifts[i % len(shifts)], axes[i % len(axes)])
    return new_array(result._read(), a._c_ordered)


def _roll_along(a: Any, shift: Any, axis: int) -> Any:
    n = a.shape[axis]
    if same(n, 0):
        return a
    if type(shift) is not int and (isinstance(shift, Size) or not is_known(shift)):
        return a[along(axis, (positions(n) - shift) % n)]
    shift = int(shift) % n if type(n) is int else int(shift)
    assume_nonnegative(n - abs(shift))
    return asarray(apply(shapes.roll.bind(axis=axis, shift=shift), [a._read()])[0]) if shift else a


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    a, axis = flat_or_axis(arr, axis)
    if type(obj) is not slice and asarray(obj).ndim == 0 and not is_known(obj):
        # One entry goes whichever it is, so the shape is known. The gather checks its range.
        kept = positions(a.shape[axis] - 1)
        return a[along(axis, kept + (kept >= positions(a.shape[axis])[obj]))]
    if type(obj) is int:
        place = indexing.checked_position(obj, a.shape[axis], axis)
        return np.concatenate([a[along(axis, slice(place))], a[along(axis, slice(place + 1, None))]], axis)
    return a[along(axis, np.delete(np.arange(a.shape[axis]), _places(obj)))]


def _places(obj: Any) -> Any:
    return _plain(obj, "the places to change") if operands.holds_traced(obj) else obj


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    a, axis = flat_or_axis(arr, axis)
    obj, n = _places(obj), a.shape[axis]
    new: Any = TracedArray(operands.cast(operands.as_value(values), a.dtype))
    new = new.reshape((1,) * (a.ndim - new.ndim) + new.shape)
    if type(obj) is int:
        place, new = indexing.checked_position(obj, n + int(obj >= 0), axis), np.moveaxis(new, 0, axis)
        new = broadcast_to(new, shapes.replaced(a.shape, axis, new.shape[axis]))
        return np.concatenate([a[along(axis, slice(place))], new, a[along(axis, slice(place, None))]], axis)
    count = len(np.insert(np.zeros(n), obj, 0)) - n
    if count == 1:  # all the values go in at one place
        new = np.moveaxis(new, 0, axis) if type(obj) is not slice and np.ndim(obj) == 0 else new
        count = new.shape[axis]
    new = TracedArray(operands.as_written(new, shapes.replaced(a.shape, axis, count), a.dtype))
    return np.concatenate([a, new], axis)[along(axis, np.insert(np.arange(n), obj, n + np.arange(count)))]


@implements(np.trim_zeros, aliases=True)
def trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> Any:
    if trim.lower() not in ("f", "b", "fb", "bf"):
        raise ShapeError(f"trim must be 'f', 'b' or 'fb', not {trim!r}.")
    found = np.argwhere(_plain(filt != 0, "trimming zeros"))
    index = [slice(None)] * filt.ndim
    for i in range(filt.ndim) if axis is None else normalize_axis_tuple(axis, filt.ndim):
        start, stop = (found[:, i].min(), found[:, i].max() + 1) if len(found) else (0, 0)
        index[i] = slice(start if "f" in trim.lower() else None, stop if "b" in trim.lower() or not stop else None)
    return filt[tuple(index)]
