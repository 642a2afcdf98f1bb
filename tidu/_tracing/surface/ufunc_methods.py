"""`reduce`, `accumulate`, `outer`, `at` and `reduceat`."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tidu._tracing.array import dispatch, indexing, operands
from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu._tracing.surface import selection
from tidu._tracing.surface.creation import full
from tidu._tracing.surface.shapes import broadcast_to, flat_view
from tidu._tracing.surface.writes import writable
from tidu_rules.errors import ShapeError, TraceError, located
from tidu_rules.primitives import exponential_sums, gathers, sequences
from tidu_rules.primitives.reductions import kept_shape
from tidu_rules.selections import put_through
from tidu_rules.sizes import element_count, same

_REDUCTIONS: dict[Any, Any] = {
    np.add: lambda a, *rest, **options: np.sum(a, *rest, dtype=a.dtype, **options),
    np.multiply: lambda a, *rest, **options: np.prod(a, *rest, dtype=a.dtype, **options),
    np.maximum: np.max,
    np.minimum: np.min,
}
# On booleans these are other names for a ufunc that the primitives know.
_ON_BOOLEANS: dict[Any, Any] = {
    np.logical_or: np.maximum,
    np.bitwise_or: np.maximum,
    np.logical_and: np.minimum,
    np.bitwise_and: np.minimum,
}
_SCATTERED = (np.add, np.multiply, np.maximum, np.minimum)
_CUMULATIVE = (*_SCATTERED, np.logaddexp)


def _in_reduction_dtype(ufunc: np.ufunc, array: Any, dtype: Any, out: Any) -> Any:
    """NumPy is asked, with one entry: its rules for `dtype`, `out` and small integers are its own."""
    a = asarray(array)
    try:
        probe = ufunc.reduce(np.ones((1, 1), a.dtype), 0, dtype, None if out is None else np.ones(1, out[0].dtype))
    except TypeError as error:
        raise TraceError(f"{ufunc.__name__} cannot reduce {a.dtype}: {error}") from None
    return a.astype(probe.dtype if out is None else dtype or np.result_type(a.dtype, probe.dtype))


def _delivered(result: Any, out: Any) -> Any:
    if out is None:
        return TracedArray(result._read())
    return dispatch.write_out(out[0], result, "unsafe", exact=True)


@implements("ufunc.reduce", aliases=True)
def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a = _in_reduction_dtype(ufunc, array, dtype, out)
    axes = tuple(range(a.ndim)) if axis is None or a.ndim == 0 else tuple(sorted(normalize_axis_tuple(axis, a.ndim)))
    if initial is None and (where is not True or any(same(a.shape[i], 0) for i in axes)):
        if ufunc.identity is None:
            raise ShapeError(f"{ufunc.__name__} has no identity, so with a mask or no entries it needs initial=.")
        initial = np.array(ufunc.identity).astype(a.dtype)
    ufunc = _ON_BOOLEANS.get(ufunc, ufunc) if a.dtype == bool else ufunc
    if ufunc in _REDUCTIONS:
        result = _REDUCTIONS[ufunc](a, axes, **{} if initial is None else {"initial": initial, "where": where})
    elif ufunc in (np.logaddexp, np.logaddexp2) and axes and not same(a.size, 0):
        scale = 1.0 if ufunc is np.logaddexp else math.log(2)
        terms = a if where is True else selection.where(where, a, -np.inf)
        result = exponential_sums.logsumexp(terms * scale, axes=axes) / scale
        result = result if initial is None else ufunc(result, full((), initial, a.dtype))
    else:
        result = _fold(ufunc, a, axes, initial, where)
    shape = kept_shape(a.shape, axes) if keepdims else result.shape
    return _delivered(TracedArray(operands.reshape(result._read(), shape)), out)


def _fold(ufunc: np.ufunc, a: Any, axes: tuple[int, ...], initial: Any, mask: Any) -> Any:
    """In pairs if the order does not matter, and otherwise from left to right."""
    reorderable = ufunc.identity is not None or ufunc in (np.fmax, np.fmin)
    if len(axes) > 1 and not reorderable:
        raise ShapeError(f"the order matters to {ufunc.__name__}, so it reduces one axis at a time.")
    rest = [n for axis, n in enumerate(a.shape) if axis not in axes]

    def as_rows(x: Any) -> Any:
        moved = np.moveaxis(np.broadcast_to(asarray(x), a.shape), axes, range(len(axes)))
        return moved.reshape(element_count(a.shape[axis] for axis in axes), *rest)

    rows = as_rows(a)
    while reorderable and mask is True and (half := len(rows) // 2):
        rows = np.concatenate([ufunc(rows[:half], rows[half : 2 * half]), rows[2 * half :]])
    initial = ufunc.identity if initial is None and ufunc in (np.hypot, np.gcd) else initial  # they drop a lone sign
    total = rows[0] if initial is None else full(rest, initial, a.dtype)
    for i in range(initial is None, len(rows)):
        total = (
            ufunc(total, rows[i]) if mask is True else selection.where(as_rows(mask)[i], ufunc(total, rows[i]), total)
        )
    return total


@implements("ufunc.accumulate", aliases=True)
def accumulate(ufunc: np.ufunc, array: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
    a = _in_reduction_dtype(ufunc, array, dtype, out)
    axis = normalize_axis_index(axis, a.ndim)
    ufunc = _ON_BOOLEANS.get(ufunc, ufunc) if a.dtype == bool else ufunc
    if ufunc in _CUMULATIVE:
        a = sequences.cumulative(a, axis=axis, combine=ufunc.__name__, reverse=False)
    elif a.shape[axis] != 0:
        rows = np.moveaxis(a, axis, 0)
        a = np.stack(list(itertools.accumulate(map(rows.__getitem__, range(len(rows))), ufunc)), axis)
    return _delivered(a, out)


@implements("ufunc.outer", aliases=True)
def outer(ufunc: np.ufunc, a: Any, b: Any, **options: Any) -> Any:
    x, y = (TracedArray(operands.as_value(each)) for each in (a, b))
    if not (x.ndim and y.ndim) and np.add.outer(np.float32(0), 0.0).dtype == np.float32:
        return ufunc(x if x.ndim else a, y if y.ndim else b, **options)  # from NumPy 2.6 on, a Python number stays weak
    return ufunc(x.reshape(x.shape + (1,) * y.ndim), y, **options)


@implements("ufunc.at", aliases=True)
def at(ufunc: np.ufunc, a: Any, index: Any, *others: Any) -> None:
    a, others = writable(a), tuple(map(asarray, others))
    try:
        selections, shape, _ = indexing.access(a.shape, index)
    except indexing.UnknownMask:
        if any(other.ndim for other in others):
            raise
        chosen = np.zeros_like(a, bool)
        chosen[index] = True
        ufunc(a, *others, out=a, where=chosen, casting="unsafe")
        return
    if not any(step.operation.primitive is gathers.gather for step in selections):
        a[index] = ufunc(a[index], *others)
    elif ufunc in (*_SCATTERED, np.subtract) and np.can_cast(others[0].dtype, a.dtype, "same_kind"):
        combine, parts = (np.add, -others[0].astype(a.dtype)) if ufunc is np.subtract else (ufunc, others[0])
        a._write(put_through(selections, a._read(), operands.as_written(parts, shape, a.dtype), combine.__name__))
    else:
        places = selection.positions(a.size).reshape(a.shape)[index].ravel()
        parts, flat = [broadcast_to(other, shape).ravel() for other in others], flat_view(a)
        for turn in _turns(places):
            flat[places[turn]] = ufunc(flat[places[turn]], *[part[turn] for part in parts])


def _turns(places: Any) -> Any:
    """Groups of positions in `places`, in order, such that no group names a place twice."""
    if not dispatch.is_known(places):
        return range(len(places))
    order = np.argsort(places._read(), kind="stable")
    ordered = places._read()[order]
    earlier = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    return [order[earlier == count] for count in range(earlier.max(initial=-1) + 1)]


@implements("ufunc.reduceat", aliases=True)
def reduceat(ufunc: np.ufunc, array: Any, indices: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
    a = np.moveaxis(_in_reduction_dtype(ufunc, array, dtype, out), axis, 0)
    remedy = "Close over the indices, or give each entry the number of its segment and use ufunc.at."
    starts = selection.as_indices(indices, a.shape[0])._known("reduceat", remedy)
    if starts.ndim != 1 or np.any((starts < 0) | (starts >= len(a))):
        raise IndexError(located(f"the indices of reduceat must be a vector of positions in range({len(a)})"))
    # Each segment starts as its first entry, and the others are merged in.
    counts = np.maximum(np.append(starts[1:], len(a)) - starts - 1, 0)
    segments = np.repeat(np.arange(len(starts)), counts)
    sources = np.arange(len(segments)) + (starts + 1 - np.cumsum(counts) + counts)[segments]
    result = a[starts]
    at(ufunc, result, segments, a[sources])
    return _delivered(np.moveaxis(result, 0, axis), out)
