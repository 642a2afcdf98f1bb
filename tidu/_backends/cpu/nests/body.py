"""Writes the lines of a listing at one point of its loops, for some number of lanes."""

from __future__ import annotations

import copy
from typing import Any

from tidu._backends.cpu import elements
from tidu._backends.cpu.elements import Complex, Element, real_only
from tidu._backends.cpu.llvm.builder import I1, I64, PTR, Function, Type, Value
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.nests.lanes import Register, interleaved, picked, widened
from tidu._backends.loops.expressions import cost_of
from tidu._backends.loops.listing import Line, Listing, Number, Parameter, Place, Store
from tidu._backends.loops.nest import Write
from tidu_rules.built_in import Elementwise
from tidu_rules.facts import TRANSCENDENTAL

Integer = Value | int
# LLVM takes 5 to 10 ms for each copy of a function such as `sin`, and an unrolled loop may have thousands.
_MOST_INLINED = 24


def plus(a: Integer, b: Integer) -> Any:
    return b if type(a) is int and a == 0 else a if type(b) is int and b == 0 else a + b


def times(a: Integer, b: Integer) -> Any:
    return (0 if b == 0 else a if b == 1 else a * b) if type(b) is int else a * b


class Point:
    """The loops entered so far, and what has been computed in them. A value that the innermost loop does not change
    has one lane; any other has `lanes`, which run along that loop.
    """

    def __init__(self, f: Function, target: Target, listing: Listing) -> None:
        self.f, self.target, self.lines = f, target, listing.lines
        self.inner = 1 << len(listing.extents) >> 1  # the bit of the innermost loop
        self.variables: list[Integer] = []
        self.lanes = 1
        self._values: dict[Any, Any] = {}
        long = [line.op for line in listing.lines if cost_of(line.op) >= TRANSCENDENTAL]
        self._called = set(long) if len(long) > _MOST_INLINED else set()

    def within(self, variable: Integer | None = None, lanes: int | None = None) -> Point:
        """This point, seen from inside a loop or a branch. What is computed there is not visible here."""
        inside = copy.copy(self)
        inside._values = self._values.copy()
        inside.variables = self.variables if variable is None else [*self.variables, variable]
        inside.lanes = lanes or self.lanes
        return inside

    def argument(self, parameter: Parameter, type: Type) -> Value:
        if parameter not in self._values:
            self._values[parameter] = self.f.load(type, self.f.parameters[0], parameter.index)
        return self._values[parameter]

    def number(self, number: Number) -> Any:
        return self.argument(number, I64) if isinstance(number, Parameter) else number

    def progress(self, strides: tuple[Number, ...]) -> Any:
        """The sum of the first loops' variables times `strides`."""
        if not strides:
            return 0
        if ("progress", strides) not in self._values:
            step = times(self.variables[len(strides) - 1], self.number(strides[-1]))
            self._values["progress", strides] = plus(self.progress(strides[:-1]), step)
        return self._values["progress", strides]

    def position(self, place: Place) -> Any:
        """The value of `place` in the first lane, counting only the loops entered so far."""
        return plus(self.progress(place.strides[: len(self.variables)]), self.number(place.offset))

    def stride(self, place: Place) -> Any:
        return self.number(place.strides[-1]) if place.strides else 0

    def pointer(self, place: Any) -> Value:
        return self.argument(place.pointer, PTR)

    def prepare(self, places: list[Place], wanted: list[int]) -> None:
        """Computes all that the loops further in do not change, other than what a guard protects."""
        for place in places:
            for number in (place.offset, *place.strides):
                self.number(number)
            self.progress(place.strides[: len(self.variables)])
            if place.pointer is not None:
                self.pointer(place)
        for number in wanted:
            if self.lines[number].loops >> len(self.variables) == 0:
                self.value(number)

    def value(self, number: int) -> Element:
        """Lines are in order and can be thousands deep, so this does not recurse through them."""
        pending, values = [number], self._values
        while pending:
            top = pending[-1]
            line = self.lines[top]
            missing = [arg for arg in self._certain_arguments(line) if arg not in values]
            if top in values:
                pending.pop()
            elif missing:
                pending += reversed(missing)
            else:
                values[pending.pop()] = self._compute(line)
        return values[number]

    def full(self, number: int) -> Element:
        return widened(self.f, self.value(number), self.lanes)

    def _lanes_of(self, line: Line) -> int:
        return self.lanes if line.loops & self.inner else 1

    def _certain_arguments(self, line: Line) -> tuple[int, ...]:
        if line.op != "guard":
            return line.args
        # Vectors are used only where the guards along them go the usual way.
        is_settled = self._lanes_of(line) > 1 and line.place.strides[-1] != 0  # type: ignore[union-attr]
        return (line.args[0 if line.data else 1],) if is_settled else ()

    def _compute(self, line: Line) -> Element:
        f, lanes = self.f, self._lanes_of(line)
        place: Any = line.place
        match line.op:
            case "constant" | "nothing":
                return elements.constant(f, line.dtype, line.data if line.op == "constant" else 0, 1)
            case "position":
                return self._positions(place, lanes)
            case "load":
                return self._load(line, place, lanes)
            case "guard":
                return self._guard(line, place, lanes)
            case "checked":
                return self._checked(real_only(self._values[line.args[0]]), self.number(place.offset))
        assert isinstance(line.op, Elementwise)
        operands = [widened(f, self._values[arg], lanes) for arg in line.args]
        apply = elements.apply_by_call if line.op in self._called else elements.apply
        return apply(f, self.target, line.op, operands, [self.lines[arg].dtype for arg in line.args], line.dtype)

    def _positions(self, place: Place, lanes: int) -> Value:
        first = self.f.coerce(self.position(place), I64)
        return first if lanes == 1 else first + self.f.constant(I64.times(lanes), range(lanes)) * self.stride(place)

    def _load(self, line: Line, place: Place, lanes: int) -> Element:
        offset = real_only(self._values[line.args[0]]) if line.args else 0
        if isinstance(offset, Value) and offset.type.lanes > 1:
            return elements.gather(self.f, line.dtype, self.pointer(place), offset + self._positions(place, lanes))
        start = plus(self.position(place), offset)
        return elements.load(
            self.f, line.dtype, self.pointer(place), start, lanes, self.stride(place) if lanes > 1 else 1
        )

    def _guard(self, line: Line, place: Place, lanes: int) -> Element:
        if settled := self._certain_arguments(line):
            return widened(self.f, self._values[settled[0]], lanes)
        result = Register(self.f, elements.constant(self.f, line.dtype, 0, lanes))
        for is_negative in self.f.either(self.f.coerce(self.position(place), I64) < 0):
            result.set(widened(self.f, self.within().value(line.args[0 if is_negative else 1]), lanes))
        return result.get()

    def _checked(self, index: Value, size: Integer) -> Value:
        f = self.f
        wrapped = f.select(index < 0, index + size, index)
        outside = f.compare("uge", wrapped, size)
        if outside.type.lanes > 1:
            outside = f.call(f"llvm.vector.reduce.or.{outside.type.suffix}", I1, outside)
        with f.when(outside, unlikely=True):
            f.leave(1)
        return wrapped

    # Stores

    def combine(self, store: Store, a: Element, b: Element) -> Element:
        dtype = self.lines[store.value].dtype
        assert store.combine is not None
        return elements.apply(self.f, self.target, store.combine, [a, b], [dtype, dtype], dtype)

    def assign(self, stores: list[Store]) -> None:
        """Writes one store, or several that between them fill consecutive elements."""
        place, dtype, values = stores[0].place, self.lines[stores[0].value].dtype, [self.full(s.value) for s in stores]
        if len(stores) > 1 and self.lanes > 1 and not isinstance(values[0], Complex):
            merged = interleaved(self.f, [real_only(value) for value in values])
            elements.store(self.f, dtype, merged, self.pointer(place), self.position(place))
            return
        for store, value in zip(stores, values):
            elements.store(
                self.f, dtype, value, self.pointer(store.place), self.position(store.place), self.stride(place)
            )

    def scatter(self, store: Store) -> None:
        f, place, dtype, value = self.f, store.place, self.lines[store.value].dtype, self.full(store.value)
        offset = 0 if store.dynamic is None else real_only(self.value(store.dynamic))
        start, stride = self.position(place), self.stride(place)
        if self.lanes == 1 or (place.strides[-1] != 0 and (isinstance(offset, int) or offset.type.lanes == 1)):
            writes = [(plus(start, offset), value, self.lanes)]
        else:  # lanes may collide, so they go one by one
            starts = self._positions(place, self.lanes) + offset
            writes = [(f.lane(starts, lane), picked(f, value, [lane]), 1) for lane in range(self.lanes)]
        for where, new, lanes in writes:
            if store.combine is not None:
                new = self.combine(store, elements.load(f, dtype, self.pointer(place), where, lanes, stride), new)
            elements.store(f, dtype, new, self.pointer(place), where, stride)


def interleaved_groups(stores: list[Store]) -> list[list[Store]]:
    """`stores` in order, with those that fill the gaps in one another's strides side by side."""
    places = {store.place: store for store in stores if store.kind is Write.ASSIGN}
    groups = []
    taken: set[Store] = set()
    for store in stores:
        place = store.place
        stride = place.strides[-1] if place.strides else 0
        if store in taken:
            continue
        group = [store]
        if store.kind is Write.ASSIGN and type(stride) is int and 2 <= stride <= 4 and type(place.offset) is int:
            others = [places.get(place._replace(offset=place.offset + gap)) for gap in range(1, stride)]
            if all(other is not None and other not in taken for other in others):
                group += others  # type: ignore[arg-type]
        taken.update(group if store.kind is Write.ASSIGN else ())
        groups.append(group)
    return groups
