"""Turns any NumPy index into a chain of selections."""

from __future__ import annotations

import itertools
import operator
from typing import Any, NamedTuple

import numpy as np

from tidu._tracing.array import operands
from tidu_rules.caches import BoundedCache
from tidu_rules.errors import ShapeError, TraceError, located
from tidu_rules.primitives import gathers, shapes, slices
from tidu_rules.primitives.slices import Span
from tidu_rules.selections import Selection
from tidu_rules.sizes import (
    SIZES,
    Dim,
    Shape,
    Size,
    assume_nonnegative,
    exact_quotient,
    provably_nonnegative,
    same,
    untraced,
)
from tidu_rules.types import broadcast_shapes
from tidu_rules.values import Handle, PrimitiveValue, Value, type_of

_INT64 = np.dtype(np.int64)


class Access(NamedTuple):
    """How to reach the part that an index names. `is_view` is as in NumPy: basic indexing that leaves an array."""

    selections: tuple[Selection, ...]
    shape: Shape
    is_view: bool


class UnknownBound(TraceError):
    """A slice whose bounds are not known."""


class UnknownMask(TraceError):
    """A boolean index whose entries are not known, so that the shape of what it picks is not either."""


_BASIC: BoundedCache[Any, Access] = BoundedCache(1 << 15)
_BOUNDS = frozenset([int, type(None)])


def access(shape: Shape, index: Any) -> Access:
    return basic_access(shape, index) or _plan(shape, index if type(index) is tuple else (index,))


def basic_access(shape: Shape, index: Any) -> Access | None:
    """That of an index without arrays, whose numbers are Python's own integers. `None` for any other."""
    entries = index if type(index) is tuple else (index,)
    key: tuple[Any, ...] = (shape,)
    for entry in entries:
        if type(entry) is slice:
            start, stop, step = entry = entry.start, entry.stop, entry.step
            if type(start) not in _BOUNDS or type(stop) not in _BOUNDS or type(step) not in _BOUNDS:
                return None
        elif type(entry) not in _BOUNDS and entry is not Ellipsis:
            return None
        key += (entry,)
    found = _BASIC.get(key)
    if found is None:
        found = _plan(shape, entries)
        if all(type(n) is int for n in shape):  # a symbolic size must state its lower bound in each trace
            _BASIC.keep(key, found)
    return found


def normalise_entry(entry: Any) -> Any:
    """`entry` as `None`, `...`, a slice, a position, or a value of integers or booleans."""
    if entry is None or entry is Ellipsis or type(entry) in (int, slice, *SIZES, Span):
        return entry
    is_array = isinstance(entry, Handle | np.ndarray | np.generic | list | tuple | range | bool)
    if not is_array and hasattr(entry, "__index__"):
        return operator.index(entry)
    value = operands.as_value(entry) if is_array or hasattr(entry, "__array__") else None
    if value is not None and 0 in value.shape and type(entry) in (list, tuple):
        return operands.cast(value, _INT64)
    if value is None or value.dtype.kind not in "biu":
        given = type(entry).__name__ if value is None else type_of(value)
        raise IndexError(
            located(f"an index must be an integer, a slice, or an array of integers or booleans, not {given}")
        )
    if value.dtype.kind == "b":
        return value
    is_scalar = not (getattr(entry, "_zero_d", False) or type(entry) is np.ndarray)
    return int(value) if isinstance(value, np.generic) and is_scalar else operands.cast(value, _INT64)


def axes_taken(entry: Any) -> int:
    if entry is None or entry is Ellipsis:
        return 0
    return entry.ndim if hasattr(entry, "dtype") and entry.dtype.kind == "b" else 1


def _normalised(shape: Shape, raw: tuple[Any, ...]) -> tuple[list[Any], int]:
    """The entries, and how many axes they take."""
    entries = [normalise_entry(entry) for entry in raw]
    ellipses, taken = sum(entry is Ellipsis for entry in entries), sum(map(axes_taken, entries))
    if ellipses > 1:
        raise IndexError(located("an index can only have a single ellipsis"))
    if taken > len(shape):
        raise IndexError(located(f"too many indices for an array of shape {shape}: {taken} were given"))
    return entries, taken


def with_axes(shape: Shape, raw: tuple[Any, ...]) -> list[tuple[Any, int]]:
    """Each entry, with the first axis that it covers."""
    entries, taken = _normalised(shape, raw)
    widths = [len(shape) - taken if entry is Ellipsis else axes_taken(entry) for entry in entries]
    return list(zip(entries, itertools.accumulate(widths, initial=0)))


def basic_entries(shape: Shape, raw: tuple[Any, ...]) -> list[Any]:
    """For an index without arrays: a `Span` or a position for each axis, and `None` for each new one."""
    found: list[Any] = []
    spare = len(shape) - _normalised(shape, raw)[1]
    for entry, axis in with_axes(shape, raw if any(x is Ellipsis for x in raw) else (*raw, ...)):
        if entry is Ellipsis:
            found += [Span(0, n) for n in shape[axis : axis + spare]]
        elif type(entry) is slice:
            found.append(_span(entry, shape[axis]))
        elif entry is None or type(entry) is Span or isinstance(entry, PrimitiveValue):
            found.append(entry)
        else:
            found.append(checked_position(entry if isinstance(entry, Size) else int(entry), shape[axis], axis))
    return found


def _plan(shape: Shape, raw: tuple[Any, ...]) -> Access:
    entries, taken = _normalised(shape, raw)
    ellipses = any(entry is Ellipsis for entry in entries)
    index: list[Dim | Span] = []  # the basic part
    sliced: list[Dim] = []  # its shape, new axes included
    arrays: dict[int, Value] = {}  # the advanced part, by axis of that shape
    places: list[tuple[int, int]] = []  # for each entry that counts as advanced: its position, and the axes before it
    for position, entry in enumerate(entries if ellipses else [*entries, ...]):
        axis = len(index)
        if entry is None:
            sliced.append(1)
        elif entry is Ellipsis:
            sliced += shape[axis : axis + len(shape) - taken]
            index += [Span(0, n) for n in shape[axis : axis + len(shape) - taken]]
        elif type(entry) is slice or type(entry) is Span:
            index.append(span := entry if isinstance(entry, Span) else _span(entry, shape[axis]))
            sliced.append(span.size)
        elif type(entry) in (int, *SIZES):
            places.append((position, len(sliced)))
            index.append(checked_position(entry, shape[axis], axis))
        else:
            places.append((position, len(sliced)))
            covered = shape[axis : axis + axes_taken(entry)]
            index += [Span(0, n) for n in covered]
            for array, n in zip(_positions(entry, covered, axis), covered or (1,)):
                arrays[len(sliced)] = array
                sliced.append(n)
    selections = []
    if any(not same(entry, Span(0, n)) for entry, n in zip(index, shape)):
        selections.append(Selection(slices.slice_.bind(index=tuple(index))))
    if tuple(sliced) != slices.indexed_shape(tuple(index)) or not (selections or arrays):
        selections.append(Selection(shapes.reshape.bind(shape=tuple(sliced))))
    if not arrays:
        return Access(tuple(selections), tuple(sliced), bool(sliced or ellipses))
    # NumPy puts the gathered axes where the advanced entries stand if those are adjacent, and otherwise first.
    (first, axes_before), (last, _) = places[0], places[-1]
    adjacent = last - first == len(places) - 1
    advanced, result = _advanced(sliced, arrays, axes_before if adjacent else 0)
    # Traced integer scalars stand for Python integers, which give a view.
    is_basic = all(isinstance(array, PrimitiveValue) and array.ndim == 0 for array in arrays.values())
    return Access((*selections, *advanced), result, is_basic and bool(result or ellipses))


def _advanced(shape: list[Dim], arrays: dict[int, Value], place: int) -> tuple[list[Selection], Shape]:
    """Brings the indexed axes to the front, gathers, and moves the new axes to `place`."""
    try:
        picked = broadcast_shapes("indexing", *map(type_of, arrays.values()))
    except ShapeError as error:
        raise IndexError(str(error)) from None
    others = [axis for axis in range(len(shape)) if axis not in arrays]
    rest, count = [shape[axis] for axis in others], len(picked)
    order = (*range(count, count + place), *range(count), *range(count + place, count + len(rest)))
    gather = Selection(gathers.gather.bind(), tuple(operands.broadcast(array, picked) for array in arrays.values()))
    return [*_permutation((*arrays, *others)), gather, *_permutation(order)], (*rest[:place], *picked, *rest[place:])


def _permutation(axes: tuple[int, ...]) -> list[Selection]:
    return [] if list(axes) == sorted(axes) else [Selection(shapes.permute.bind(axes=axes))]


def _positions(entry: Value, covered: Shape, axis: int) -> list[Value]:
    """One array of positions for each axis that `entry` covers."""
    if entry.dtype.kind != "b":
        if not isinstance(entry, PrimitiveValue) and entry.size:
            for extreme in (entry.min(), entry.max()):
                checked_position(int(extreme), covered[0], axis)
        return [entry]
    if entry.shape != covered:
        raise IndexError(
            located(f"a boolean index of shape {entry.shape} does not match the axes {covered} that it covers")
        )
    if isinstance(entry, PrimitiveValue):
        raise UnknownMask(
            f"how many entries this mask picks is not known under {entry.builder.name}, and shapes must be. "
            "Use np.where(mask, x, fill); x[mask] works if the mask is the first entry and the only array of the index."
        )
    return [positions.astype(_INT64, copy=False) for positions in np.nonzero(np.atleast_1d(entry))]


def checked_position(entry: Dim, n: Dim, axis: int) -> Dim:
    position = entry + n if type(entry) is int and entry < 0 else entry
    if not (assume_nonnegative(position) and assume_nonnegative(n - 1 - position)):
        raise IndexError(located(f"index {entry} is out of bounds for axis {axis} with size {n}"))
    return position


def _span(entry: slice, n: Dim) -> Span:
    start, stop, step = bounds = [_bound(bound) for bound in (entry.start, entry.stop, entry.step)]
    if step == 0:
        raise ShapeError("the step of a slice cannot be zero.")
    if not any(isinstance(bound, Size) for bound in (*bounds, n)):
        positions = range(*slice(*bounds).indices(n))
        return (
            Span(positions.start, len(positions), positions.step if len(positions) > 1 else 1)
            if positions
            else Span(0, 0)
        )
    step = 1 if step is None else operator.index(step)
    first = (0 if step > 0 else n - 1) if start is None else _symbolic_bound(start, n, n if step > 0 else n - 1)
    last = (n if step > 0 else -1) if stop is None else _symbolic_bound(stop, n, n if step > 0 else n - 1)
    reach = last - first if step > 0 else first - last
    sizes = [exact_quotient(reach + spare, abs(step)) for spare in range(abs(step))]
    size = next((size for size in sizes if size is not None), None)
    if size is None or not assume_nonnegative(size):
        raise ShapeError(
            f"the length of the slice {start}:{stop}:{step} of an axis of size {n} is no polynomial in it."
        )
    return Span(first, size, step)


def _symbolic_bound(bound: Dim, n: Dim, top: Dim) -> Dim:
    position = bound + n if provably_nonnegative(-bound - 1) else bound
    if not (assume_nonnegative(position) and assume_nonnegative(top - position)):
        raise ShapeError(f"cannot prove that the slice bound {bound} lies within an axis of size {n}.")
    return position


def _bound(bound: Any) -> Any:
    if isinstance(bound, Handle) and isinstance(value := bound._read(), PrimitiveValue) and value.dtype.kind in "iu":
        raise UnknownBound(
            f"the bounds of a slice decide its shape, so they must be known, and under {value.builder.name} this one "
            "is not. For a window of fixed length use x[start + np.arange(length)]."
        )
    return untraced(bound) if bound is None or isinstance(bound, Size) else operator.index(bound)
