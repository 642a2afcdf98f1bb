"""Sorting and searching. Every sort is stable, which is an answer that each of NumPy's kinds may give."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu._tracing.array import operands
from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.surface.moments import certainly
from tidu._tracing.surface.selection import flat_or_axis
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.primitives import sequences
from tidu_rules.sizes import same


def take_last(a: Any, index: Any) -> Any:
    """The entries of each row of `a` that the same row of `index` names."""
    return np.take_along_axis(a, index, -1)


def sorted_rows(a: Any) -> Any:
    return take_last(a, sequences.argsort(a))


def _rows(a: Any, axis: Any, kind: Any, order: Any, stable: Any) -> tuple[Any, int]:
    """`a` with the axis to sort along last, and where that axis was."""
    if order is not None:
        raise TraceError("order= names the fields of a structured array, and tidu's arrays have none.")
    try:
        np.sort(np.zeros(1), kind=kind, stable=stable)
    except ValueError as error:
        raise ShapeError(f"{error}.") from None
    a, axis = flat_or_axis(a, axis)
    return np.moveaxis(a, axis, -1), axis


@implements(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Any:
    if axis is not None and np.ndim(a) == 0:
        raise np.exceptions.AxisError(axis, 0)
    rows, axis = _rows(a, axis, kind, order, stable)
    return np.moveaxis(sorted_rows(rows), -1, axis)


@implements(np.argsort)
def argsort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Any:
    rows, axis = _rows(a, axis, kind, order, stable)
    return np.moveaxis(sequences.argsort(rows), -1, axis)


@implements(np.sort_complex)
def sort_complex(a: Any) -> Any:
    narrow = a.dtype.char in "bhBH"
    return sort(a).astype(a.dtype if a.dtype.kind == "c" else np.complex64 if narrow else np.complex128)


def _check_partition(a: Any, kth: Any, axis: Any, kind: str) -> None:
    a, axis = flat_or_axis(a, axis)
    kth, n = asarray(kth), a.shape[axis]
    if kind != "introselect":
        raise ShapeError(f"the only kind of partition is 'introselect', not {kind!r}.")
    if kth.dtype.kind not in "iu":
        raise TraceError(f"kth must hold integers, not {kth.dtype}.")
    if not same(a.size, 0) and certainly((kth >= n) | (kth < -n)):
        raise ShapeError(f"kth={kth} is out of bounds for an axis of size {n}.")


# A sorted array is partitioned at every place.
@implements(np.partition)
def partition(a: Any, kth: Any, axis: Any = -1, kind: str = "introselect", order: Any = None) -> Any:
    _check_partition(a, kth, axis, kind)
    return sort(a, axis, order=order)


@implements(np.argpartition)
def argpartition(a: Any, kth: Any, axis: Any = -1, kind: str = "introselect", order: Any = None) -> Any:
    _check_partition(a, kth, axis, kind)
    return argsort(a, axis, order=order)


@implements(np.lexsort)
def lexsort(keys: Any, axis: int = -1) -> Any:
    columns = [asarray(key) for key in keys]
    if not columns or any(key.shape != columns[0].shape for key in columns):
        raise ShapeError(f"lexsort needs keys of one shape, and was given {[key.shape for key in columns]}.")
    if columns[0].ndim == 0:
        return asarray(np.int64(0))
    first, *others = (np.moveaxis(key, axis, -1) for key in columns)
    order = sequences.argsort(first)
    for key in others:
        order = take_last(order, sequences.argsort(take_last(key, order)))
    return np.moveaxis(order, -1, axis)


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    table, values = asarray(a), asarray(v)
    if table.ndim != 1:
        raise ShapeError(f"searchsorted looks in a vector, not in an array of shape {table.shape}.")
    if side not in ("left", "right"):
        raise ShapeError(f"side must be 'left' or 'right', not {side!r}.")
    if sorter is not None:
        if asarray(sorter).shape != table.shape:
            raise ShapeError(f"a sorter of shape {np.shape(sorter)} does not fit a table of shape {table.shape}.")
        table = table[sorter]
    dtype, flat = np.promote_types(table.dtype, values.dtype), asarray(operands.reshape(values._read(), (values.size,)))
    places = sequences.searchsorted(table.astype(dtype), flat.astype(dtype), side=side)
    return asarray(operands.reshape(places._read(), values.shape))


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    x, bins, side = asarray(x), asarray(bins), "left" if right else "right"
    if "c" in (x.dtype.kind, bins.dtype.kind):
        raise TraceError("digitize is not defined for complex numbers.")
    rising = searchsorted(bins, x, side)
    falls, rises = np.any(bins[1:] < bins[:-1]), np.any(bins[1:] > bins[:-1])
    if certainly(falls & rises):
        raise ShapeError("the bins must be monotonically increasing or decreasing.")
    return rising if certainly(~falls) else np.where(falls, bins.size - searchsorted(bins[::-1], x, side), rising)
