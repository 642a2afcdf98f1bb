"""Rearranging the lanes of an element, real or complex."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tidu._backends.cpu.elements import Complex, Element
from tidu._backends.cpu.llvm.builder import Function, Value


def parts(element: Element) -> Sequence[Value]:
    return element if isinstance(element, Complex) else (element,)


def partwise(function: Callable[..., Value], *elements: Element) -> Element:
    results = [function(*values) for values in zip(*map(parts, elements))]
    return Complex(*results) if len(results) == 2 else results[0]


def width(element: Element) -> int:
    return parts(element)[0].type.lanes


def widened(f: Function, element: Element, lanes: int) -> Element:
    """`element`, repeated if it is a scalar."""
    return element if width(element) == lanes else partwise(lambda value: f.splat(value, lanes), element)


def picked(f: Function, element: Element, lanes: Sequence[int]) -> Element:
    if width(element) == 1:
        return widened(f, element, len(lanes))
    return partwise(lambda value: f.shuffle(value, value, lanes), element)


def padded(f: Function, element: Element, filler: Element) -> Element:
    """`filler`, with `element` in its first lanes."""
    count, lanes = width(element), width(filler)
    if count == lanes:
        return element
    spread = picked(f, element, [min(lane, count - 1) for lane in range(lanes)])
    order = [lane if lane < count else lanes + lane for lane in range(lanes)]
    return partwise(lambda a, b: f.shuffle(a, b, order), spread, filler)


def folded(f: Function, element: Element, combine: Callable[[Element, Element], Element]) -> Element:
    """All the lanes combined into one, by halves."""
    spare = []
    while (lanes := width(element)) > 1:
        if lanes % 2:
            spare.append(picked(f, element, [lanes - 1]))
        half = lanes // 2
        element = combine(picked(f, element, range(half)), picked(f, element, range(half, 2 * half)))
    for odd in spare:
        element = combine(element, odd)
    return element


def interleaved(f: Function, values: Sequence[Value]) -> Value:
    """Lane 0 of each of two to four vectors, then lane 1 of each, and so on."""
    lanes, count = values[0].type.lanes, len(values)
    if count == 2:
        first, second = values
    else:
        first, second = (f.shuffle(a, b, range(2 * lanes)) for a, b in (values[:2], (values[2], values[-1])))
    return f.shuffle(first, second, [which * lanes + lane for lane in range(lanes) for which in range(count)])


class Register:
    """A mutable element."""

    def __init__(self, f: Function, initial: Element) -> None:
        self._variables = [f.variable(value.type, value) for value in parts(initial)]

    def get(self) -> Element:
        values = [variable.get() for variable in self._variables]
        return Complex(*values) if len(values) == 2 else values[0]

    def set(self, element: Element) -> None:
        for variable, value in zip(self._variables, parts(element)):
            variable.set(value)
