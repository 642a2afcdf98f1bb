"""Index arithmetic: which entry of a base array each entry of a windowed, sliced or restacked array is."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tidu_rules.operation import Operation
from tidu_rules.primitives import shapes, slices
from tidu_rules.primitives.slices import Index, Span
from tidu_rules.sizes import Shape, exact_quotient


class Digit(NamedTuple):
    """A counter with `size` values, each of which moves `step` entries along `axis` of the base."""

    size: Any
    axis: int
    step: Any


@dataclass(frozen=True)
class View:
    """A position along each of `axes` is a number written in those digits, the most significant first.

    The entry is that of the base at `offset` plus what all of the digits move. No digit has a size of one.
    """

    base_shape: Shape
    offset: tuple[Any, ...]
    axes: tuple[tuple[Digit, ...], ...]

    @staticmethod
    def whole(shape: Shape) -> View:
        return View(shape, (0,) * len(shape), tuple(_digit(n, axis, 1) for axis, n in enumerate(shape)))

    @property
    def digits(self) -> list[Digit]:
        return [digit for axis in self.axes for digit in axis]


def _digit(size: Any, axis: int, step: Any) -> tuple[Digit, ...]:
    return () if size == 1 else (Digit(size, axis, step),)


def moved(view: View, operation: Operation) -> View | None:
    """`view` after a permute, reshape, slice or windows. None if the result is not a view of this kind."""
    params = operation.params
    if operation.primitive is shapes.permute:
        return replace(view, axes=tuple(view.axes[axis] for axis in params["axes"]))
    if operation.primitive is shapes.reshape:
        return _reshaped(view, params["shape"])
    if operation.primitive is slices.slice_:
        return _sliced(view, params["index"])
    axes, axis, size = list(view.axes), params["axis"], params["size"]
    if len(axes[axis]) > 1:
        return None
    whole = axes[axis][0] if axes[axis] else Digit(1, 0, 1)
    axes[axis] = _digit(whole.size - size + 1, whole.axis, whole.step)
    return replace(view, axes=(*axes, _digit(size, whole.axis, whole.step)))


def _reshaped(view: View, shape: Shape) -> View | None:
    pending, axes = view.digits[::-1], []
    for wanted in shape:
        digits: list[Digit] = []
        while wanted != 1:
            if not pending or wanted == 0:
                return None
            size, axis, step = pending.pop()
            if (rest := exact_quotient(wanted, size)) is not None:
                wanted = rest
            elif (rest := exact_quotient(size, wanted)) is not None:
                pending.append(Digit(rest, axis, step))
                size, step, wanted = wanted, step * rest, 1
            else:
                return None
            digits.append(Digit(size, axis, step))
        axes.append(tuple(digits))
    return replace(view, axes=tuple(axes))


def _sliced(view: View, index: Index) -> View | None:
    offset, axes = list(view.offset), []
    for digits, entry in zip(view.axes, index):
        span = entry if isinstance(entry, Span) else Span(entry, 1)
        if (span.start, span.size) != (0, math.prod(digit.size for digit in digits)):
            if len(digits) != 1 or span.step < 0:
                return None
            _, axis, step = digits[0]
            offset[axis] += span.start * step
            digits = _digit(span.size, axis, step * span.step)
        if isinstance(entry, Span):
            axes.append(digits)
    return View(view.base_shape, tuple(offset), tuple(axes))


def assembled(shape: Shape, parts: Sequence[tuple[Index, View]]) -> View | None:
    """The array of `shape` that each view fills at its index, if they tile it and are shifted copies on a grid."""
    first_index, first = parts[0]
    if any((view.axes, view.base_shape) != (first.axes, first.base_shape) for _, view in parts):
        return None
    spans = [[entry if isinstance(entry, Span) else Span(entry, 1) for entry in index] for index, _ in parts]
    block = [span.size for span in spans[0]]
    counts: list[Any] = [exact_quotient(whole, size) for whole, size in zip(shape, block)]
    if any(type(count) is not int for count in counts) or math.prod(counts) != len(parts):
        return None
    offsets = {tuple(each): view.offset for each, (_, view) in zip(spans, parts)}
    places = [
        tuple(Span(i * size, size) for i, size in zip(place, block)) for place in itertools.product(*map(range, counts))
    ]
    corners = None if set(places) != set(offsets) else grid([offsets[place] for place in places])
    outer = corners and _reshaped(replace(first, axes=(corners,)), tuple(counts))
    if not outer:
        return None
    inner = iter(first.axes)
    axes = [(*own, *(next(inner) if isinstance(entry, Span) else ())) for own, entry in zip(outer.axes, first_index)]
    return View(first.base_shape, offsets[places[0]], tuple(axes))


def grid(offsets: Sequence[tuple[Any, ...]]) -> tuple[Digit, ...] | None:
    """The digits that count through `offsets` in order, from the first.

    >>> grid([(0, 0), (0, 2), (1, 0), (1, 2)])
    (Digit(size=2, axis=0, step=1), Digit(size=2, axis=1, step=2))
    """
    digits: tuple[Digit, ...] = ()
    if any(type(n) is not int for offset in offsets for n in offset):
        return None
    while len(offsets) > 1:
        moves = [(axis, b - a) for axis, (a, b) in enumerate(zip(offsets[0], offsets[1])) if a != b]
        if len(moves) != 1 or moves[0][1] < 0:
            return None
        ((axis, step),) = moves
        follows = [b == (*a[:axis], a[axis] + step, *a[axis + 1 :]) for a, b in itertools.pairwise(offsets)]
        run = [*follows, False].index(False) + 1
        if len(offsets) % run or not all(flag for i, flag in enumerate(follows, 1) if i % run):
            return None
        digits, offsets = (Digit(run, axis, step), *digits), offsets[::run]
    return digits
