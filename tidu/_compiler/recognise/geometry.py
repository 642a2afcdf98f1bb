"""Reads the windows, strides and dilations off a view, given which of its digits run inside a window."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any, NamedTuple

from tidu._compiler.recognise.views import Digit, View
from tidu_rules.primitives.slices import Index, Span


class Side(NamedTuple):
    """An axis of `size` entries. `outer` and `inner` are places in the view's digits, and a windowed axis has both."""

    size: Any
    outer: int | None
    inner: int | None
    stride: int = 1
    dilation: int = 1

    @property
    def is_windowed(self) -> bool:
        return self.outer is not None and self.inner is not None


class Geometry(NamedTuple):
    """The base, sliced at `used` (None for all of it) to `shape`, and then reshaped to have `sides`."""

    used: Index | None
    shape: tuple[Any, ...]
    sides: list[Side]


def geometry_of(view: View, inner: Collection[int], outer: Collection[int]) -> Geometry | None:
    """A digit of `inner` and one of `outer` on the same axis make a window. Any other digit is an axis of its own."""
    digits, spans = view.digits, []
    sides: list[Side] = []
    for axis, (length, start) in enumerate(zip(view.base_shape, view.offset)):
        places = [place for place, digit in enumerate(digits) if digit.axis == axis]
        own = [digits[place] for place in places]
        if len(places) < 2:
            size, _, step = own[0] if own else Digit(1, axis, 1)
            spans.append(Span(start, size, step))
            sides += [_plain(size, place, inner) for place in places]
            continue
        if any(type(n) is not int for n in (length, start, *[n for digit in own for n in digit])):
            return None
        places.sort(key=lambda place: -digits[place].step)
        reach = 1 + sum((digit.size - 1) * digit.step for digit in own)
        if len(places) == 2 and (pair := _pair(places, inner, outer)):
            stride, dilation = (digits[place].step for place in pair)
            size = length if start == 0 and length - reach < stride else reach
            spans.append(Span(start, size))
            sides.append(Side(size, *pair, stride, dilation))
            continue
        sizes = [digits[place].size for place in places]
        if any(digits[place].step != math.prod(sizes[i + 1 :]) for i, place in enumerate(places)):
            return None
        spans.append(Span(start, reach))
        while places:  # the digits tile the axis, so it splits into several
            place, size = places.pop(0), sizes.pop(0)
            if places and place in outer and places[0] in inner:
                sides.append(Side(size * sizes[0], place, places.pop(0), sizes.pop(0)))
            else:
                sides.append(_plain(size, place, inner))
    shape = tuple(span.size for span in spans)
    return Geometry(None if shape == view.base_shape else tuple(spans), shape, sides)


def _plain(size: Any, place: int, inner: Collection[int]) -> Side:
    return Side(size, None, place) if place in inner else Side(size, place, None)


def _pair(places: list[int], inner: Collection[int], outer: Collection[int]) -> tuple[int, int] | None:
    return next(((a, b) for a, b in (places, places[::-1]) if a in outer and b in inner), None)
