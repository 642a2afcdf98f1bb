"""Functions that write to an array."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tidu._tracing.array import indexing, operands
from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.storage import plain_target_error
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu._tracing.surface import selection
from tidu._tracing.surface.picked import Picked, put_back
from tidu._tracing.surface.shapes import flat_view
from tidu._tracing.surface.triangles import diagonal_view
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.sizes import SIZES, same
from tidu_rules.strides import dense_strides


def writable(target: Any) -> Any:
    if type(target) is not TracedArray:
        raise plain_target_error()
    target._require_writable()
    return target


def _cycled(values: Any, a: Any) -> Any:
    """`values` in the dtype of `a`, repeated or cut short to fill its shape."""
    values, shape = asarray(values), a.shape
    values = TracedArray(operands.as_written(values, values.shape, a.dtype))
    if same(values.size, 1):
        return values.reshape(())
    return values if same(values.shape, shape) else np.resize(values, shape)


@implements(np.copyto, aliases=True)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    weak = selection.weak_type(src)
    operands.require_castable(np.result_type(dst.dtype, weak()) if weak else asarray(src).dtype, dst.dtype, casting)
    source = TracedArray(operands.as_written(src, writable(dst).shape, dst.dtype))
    dst[...] = source if where is True else selection.where(where, source, dst)


@implements(np.put, aliases=True)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    writable(a).flat[np.ravel(selection.as_indices(ind, a.size, mode))] = v


@implements(np.put_along_axis, aliases=True)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    target = flat_view(writable(arr)) if axis is None else writable(arr)
    target[selection.index_along_axis(target, indices, normalize_axis_index(axis or 0, target.ndim))] = values


def _mask_for(a: Any, mask: Any) -> Any:
    mask = asarray(mask)
    if mask.size != a.size:
        raise ShapeError(f"a mask of shape {mask.shape} does not have as many entries as an array of shape {a.shape}.")
    return mask.astype(bool).reshape(a.shape)


@implements(np.putmask, aliases=True)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    mask = _mask_for(writable(a), mask)
    if not same(asarray(values).size, 0):
        a[...] = selection.where(mask, _cycled(values, a), a)


@implements(np.place, aliases=True)
def place(arr: Any, mask: Any, vals: Any) -> None:
    mask, values = _mask_for(writable(arr), mask), np.ravel(asarray(vals))
    if not same(values.size, 0):
        putmask(arr, mask, values[(np.cumsum(mask) - 1) % values.size].reshape(arr.shape))
    elif np.any(mask):
        raise ShapeError("place was given no values to insert.")


@implements(np.fill_diagonal, aliases=True)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    if writable(a).ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ShapeError(f"fill_diagonal needs a matrix, or more axes of one size, and was given the shape {a.shape}.")
    if a.ndim == 2 and not wrap:
        diagonal_view(a).flat = val
    else:
        a.flat[:: sum(dense_strides(a.shape))] = val


@implements("masked assignment", aliases=True)
def assign_masked(a: Any, index: Any, data: Any) -> None:
    """`a[index] = data`, where the index holds a mask that is not known. Each place picked gets the same data."""
    if type(data) is Picked:
        put_back(a, index, data)
        return
    entries = [indexing.normalise_entry(entry) for entry in (index if type(index) is tuple else (index,))]
    arrays = [i for i, x in enumerate(entries) if hasattr(x, "dtype") and (x.ndim or x.dtype == bool)]
    if len(arrays) > 1:
        raise TraceError("a mask that is not known cannot be combined with another index array. Use np.where.")
    (at,) = arrays
    mask, before, after = TracedArray(entries[at]), entries[:at], entries[at + 1 :]
    before, after = ([TracedArray(x) if hasattr(x, "dtype") else x for x in side] for side in (before, after))
    part = a[(*before, *[slice(None)] * mask.ndim, *after, *([] if any(x is ... for x in entries) else [...]))]
    spare = a.ndim - sum(map(indexing.axes_taken, entries))
    axis = sum(spare if x is ... else x is None or type(x) is slice for x in before)
    outer, inner = part.shape[:axis], part.shape[axis + mask.ndim :]
    # The picked places make one axis, which comes first if a slice parts the mask from an integer.
    advanced = [i for i, x in enumerate(entries) if type(x) in (int, *SIZES) or hasattr(x, "dtype")]
    picked = (*outer, 1, *inner) if advanced[-1] - advanced[0] < len(advanced) else (1, *outer, *inner)
    try:
        values = operands.as_written(data, picked, a.dtype)
    except ShapeError:
        raise TraceError(
            f"how many places this mask picks is not known, so the data must broadcast to {picked} and not be of "
            f"shape {asarray(data).shape}. Use x = np.where(mask, new, x), with new of the shape of x."
        ) from None
    values = operands.reshape(values, (*outer, *[1] * mask.ndim, *inner))
    part[...] = selection.where(mask.reshape(mask.shape + (1,) * len(inner)), TracedArray(values), part)
