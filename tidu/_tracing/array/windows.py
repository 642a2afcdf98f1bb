"""Basic indexing at positions that are traced, as one gather from the array that owns the memory.

Reading or writing `a[i][j]`, `a[i, 1:-1]` or `a.T[i]` then costs what those entries cost, and so does its derivative.
A chain of selections would copy the rows in between.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tidu._tracing.array import indexing, operands
from tidu._tracing.array.storage import Storage
from tidu_rules.builder import apply
from tidu_rules.primitives import gathers, shapes, slices
from tidu_rules.primitives.slices import Span
from tidu_rules.primitives.sources import iota
from tidu_rules.scope import SCOPE
from tidu_rules.sizes import Dim, Shape, Size
from tidu_rules.values import PrimitiveValue, Value


class Axis(NamedTuple):
    """An axis of a window steps along the owner's axis `along`, or along none if it is a new one."""

    along: int | None
    size: Dim
    step: int = 1


@dataclass(frozen=True, eq=False)
class Window:
    """Serves as a `Selection` of an owner of shape `whole`. `starts` are sizes, or values of traced integers."""

    whole: Shape
    starts: tuple[Any, ...]
    axes: tuple[Axis, ...]

    @property
    def shape(self) -> Shape:
        return tuple(axis.size for axis in self.axes)

    @property
    def is_traced(self) -> bool:
        return any(isinstance(start, PrimitiveValue) for start in self.starts)

    @cached_property
    def _kept(self) -> int:
        """How many of the last axes are the owner's own, whole, and so need no indices."""
        count, rank = 0, len(self.whole)
        for axis, along in zip(reversed(self.axes), reversed(range(rank))):
            if axis != Axis(along, self.whole[along]) or type(self.starts[along]) is not int or self.starts[along]:
                break
            count += 1
        return count

    def _indices(self) -> list[Value]:
        axes = self.axes[: len(self.axes) - self._kept]
        shape, indices = tuple(axis.size for axis in axes), []
        for along, start in enumerate(self.starts[: len(self.whole) - self._kept]):
            index = operands.as_value(np.int64(start) if type(start) is int else start)
            for position, axis in enumerate(axes):
                if axis.along == along:
                    steps = operands.reshape(ramp(axis.size), (axis.size, *[1] * (len(axes) - position - 1)))
                    index = _affine(index, axis.step, steps)
            indices.append(operands.broadcast(index, shape))
        return indices

    def get(self, whole: Value) -> Value:
        return apply(gathers.gather.bind(), (whole, *self._indices()))[0]

    def put(self, whole: Value, part: Value, combine: str = "set") -> Value:
        return apply(gathers.scatter.bind(combine=combine, unique=True), (whole, part, *self._indices()))[0]

    def strides(self, shape: Shape, strides: Shape) -> Shape:
        return tuple(0 if axis.along is None else axis.step * strides[axis.along] for axis in self.axes)

    def indexed(self, entries: list[Any]) -> Window:
        """The part that basic indexing picks. An entry is `None`, a `Span`, a position, or a traced position."""
        starts, axes, remaining = list(self.starts), [], iter(self.axes)
        for entry in entries:
            if entry is None:
                axes.append(Axis(None, 1))
                continue
            axis = next(remaining)
            if type(entry) is Span:
                axes.append(Axis(axis.along, entry.size, axis.step * entry.step))
                entry = entry.start
            elif isinstance(entry, PrimitiveValue):
                if axis.along is not None and axis == Axis(axis.along, self.whole[axis.along]):
                    starts[axis.along] = entry  # the gather itself checks it, and counts from the end
                    continue
                entry = apply(gathers.gather.bind(), (ramp(axis.size), entry))[0]
            if axis.along is not None:
                starts[axis.along] = _affine(starts[axis.along], axis.step, entry)
        return replace(self, starts=tuple(starts), axes=tuple(axes))


def ramp(size: Dim) -> Value:
    """As a node, even if its size is known, so that a compiler sees that its entries are evenly spaced."""
    scope, operation = SCOPE.get(), iota.bind(size=size)
    return (scope.staging.apply if scope and scope.staging else apply)(operation, ())[0]


def _affine(start: Any, step: int, position: Any) -> Any:
    if type(start) in (int, Size) and type(position) in (int, Size):
        return start + step * position
    scaled = position if step == 1 else operands.apply_ufunc(np.multiply, (position, step))
    is_zero = not isinstance(start, PrimitiveValue) and type(start) is not Size and not start
    return operands.as_value(scaled) if is_zero else operands.apply_ufunc(np.add, (start, scaled))


def window_of(array: Storage, index: Any) -> tuple[Window, bool] | None:
    """The window that `array[index]` is, and whether it is a view, if the indexing is basic and some of it traced."""
    raw = index if type(index) is tuple else (index,)
    is_traced = array._view is not None and type(array._view.selection) is Window
    for entry in raw:
        if isinstance(entry, Storage) and not entry._value.ndim and entry._value.dtype.kind in "iu":
            is_traced = is_traced or isinstance(entry._read(), PrimitiveValue)
        elif not (
            type(entry) in (int, slice, Size, Span) or entry is None or entry is ... or isinstance(entry, np.integer)
        ):
            return None
    if not is_traced or (window := _as_window(array)) is None:
        return None
    entries = indexing.basic_entries(window.shape, raw)
    part = window.indexed(entries)
    return (part, bool(part.axes) or any(entry is ... for entry in raw)) if part.is_traced else None


def _as_window(array: Storage) -> Window | None:
    if (view := array._view) is None:
        shape = array._value.shape
        return Window(shape, (0,) * len(shape), tuple(Axis(along, n) for along, n in enumerate(shape)))
    if type(view.selection) is Window:
        return view.selection
    operation = view.selection.operation
    if operation.primitive not in (slices.slice_, shapes.permute) or (window := _as_window(view.parent)) is None:
        return None
    if operation.primitive is slices.slice_:
        return window.indexed(list(operation.params["index"]))
    return replace(window, axes=tuple(window.axes[axis] for axis in operation.params["axes"]))
