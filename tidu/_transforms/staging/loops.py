"""`for` and `while`. A loop whose number of trips is known is staged if that pays, and otherwise runs as Python."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import CellType, GeneratorType
from typing import Any

import numpy as np

from tidu._tracing.array import operands
from tidu._tracing.array.integer_ranges import Range, range_of
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.array.windows import ramp
from tidu._tracing.follow import access
from tidu._tracing.follow.places import Place
from tidu._tracing.follow.scalars import HANDLERS
from tidu._tracing.record.recorder import Recording
from tidu._tracing.record.replay import replay
from tidu._tracing.record.tidy import trace
from tidu._transforms.control import scan_rules, switch_rules  # noqa: F401  (give the loops and branches their rules)
from tidu._transforms.control.control import apply_narrowed
from tidu._transforms.control.scan import apply_scan
from tidu._transforms.control.while_loop import while_loop
from tidu._transforms.control.with_size import with_size
from tidu._transforms.staging.attempts import ATTEMPTS
from tidu._transforms.staging.branches import after, catches, staged_if, truth
from tidu._transforms.staging.carries import Body, NotWorthStaging
from tidu._transforms.staging.iterables import indexed
from tidu._transforms.staging.regions import Region
from tidu._transforms.staging.variables import (
    ANYTHING,
    BROKEN,
    BY_BREAK,
    BY_CONTINUE,
    NORMALLY,
    Exit,
    Variables,
    places_of,
)
from tidu_rules.builder import apply, next_age
from tidu_rules.errors import Error, TraceError
from tidu_rules.operation import Operation
from tidu_rules.scope import SCOPE, current_source
from tidu_rules.sizes import Size
from tidu_rules.subgraphs import narrowed
from tidu_rules.types import ArrayType
from tidu_rules.values import PrimitiveValue, Value

_FEW_TRIPS = 4  # a loop with no more is always unrolled
# A `for` with more gets a note in the plan if it stays unrolled. A `while` runs this many before staging is tried.
_MANY_TRIPS = 32
_FEW_OPERATIONS = 600  # a loop with no more in all its trips compiles faster, and fuses better, unrolled
_MOST_PEELED = 2  # trips that run by themselves, since a variable may have another type, or none, before them
_ENDLESS = 1 << 40  # more trips than any loop that ends will make


class _Loop:
    """`trip(k)` runs the body, and `test(k)` tells if there is one. It has `length` trips, unless it exits."""

    def __init__(
        self,
        trip: Callable[[Any], Exit | None],
        test: Callable[[Any], Any] | None,
        length: Any,
        variables: Variables | None,
        site: Any,
    ) -> None:
        self.trip, self._test, self._length = trip, test, length
        self.places, self._site, self.source = places_of(variables), site, current_source()
        self.failure: Exception | None = None

    def ended(self, exit: Exit | None) -> Exit | None:
        """The exit of a trip, as one of the loop: `continue` goes on normally, and `break` leaves it broken."""
        exit = exit and exit.where(BY_CONTINUE, NORMALLY)
        return exit and exit.where(BY_BREAK, BROKEN)

    def may_try(self) -> bool:
        attempts = ATTEMPTS.get()
        is_caught = any(catches(kinds, IndexError) and not catches(kinds, Exception) for kinds in HANDLERS.get())
        return attempts is not None and attempts.may_stage(self._site) and not is_caught

    def attempt(self, done: int, is_last: bool) -> tuple[Exit | None] | None:
        """Stages the trips after the first `done`, or gives `None` if they have to run as Python.

        The exit comes in a tuple, since it is itself `None` for a loop that ends normally.
        """
        attempts: Any = ATTEMPTS.get()
        try:
            return (self.staged(done, can_unroll=True),)
        except NotWorthStaging:
            self.failure = None
        except Exception as error:
            self.failure = error
            if is_last:
                attempts.note_unrolled(self._site, self.source, error)
        return None

    def forced(self, done: int, enters: Any, peels: int = _MOST_PEELED) -> Exit | None:
        """The rest of a loop that cannot be unrolled. `enters` tells whether it has another trip."""
        try:
            return self.staged(done, can_unroll=False, enters=enters)
        except Exception as error:
            journal = SCOPE.get().journal  # type: ignore[union-attr]
            if not peels or (journal and journal.can_unroll and peels < _MOST_PEELED):
                raise
            first = error

        def peeled() -> Exit | None:
            exit = self.ended(self.trip(done))
            return after(exit, lambda: self.forced(done + 1, self.goes_on(done + 1), peels - 1), self.places)

        enters = self.goes_on(done) if enters is None else enters
        try:
            return (
                (peeled() if enters else None) if type(enters) is bool else staged_if(enters, peeled, None, self.places)
            )
        except Error:
            raise first from None

    def goes_on(self, k: Any) -> Any:
        if self._test is not None:
            return truth(self._test(k))
        length = self._length.as_number() if isinstance(self._length, Size) else self._length
        return length is None or truth(k < length)

    def staged(self, done: int, can_unroll: bool, enters: Any = None) -> Exit | None:
        length = None if self._length is None else self._length - done
        bounds = None if length is None else range_of(length)
        trips = Range(done, bounds.high + done - 1, bounds.is_proved) if bounds else Range(done, _ENDLESS, False)
        # The state of the loop itself is carried as the user's variables are.
        goes, way, result = own = [
            Place(CellType(x), None, "the result", is_local=True) for x in (True, NORMALLY, ANYTHING)
        ]
        # `while True` ends by its exits alone.
        ways = set() if length is None and (enters is None or enters is True) else {NORMALLY}

        def test(k: Any) -> None:
            goes.set(goes_on := self.goes_on(k))
            ways.update(() if goes_on is True else [NORMALLY])

        def step(k: Any) -> None:
            exit = self.ended(self.trip(k))
            if exit is not None:
                if NORMALLY not in exit.ways and can_unroll:
                    raise NotWorthStaging
                ways.update(exit.ways - {NORMALLY})
                way.set(exit.way)
                result.set(exit.value)
            if exit is not None or length is None:
                goes.set(False)
                after(exit, lambda: test(k + 1), [goes, *self.places])

        body = Body(step, [*own, *self.places], trips, can_unroll)
        if length is None:
            goes.set(True if enters is None else enters)
        try:
            recording = body.settle(lambda region: self._judge(region, length) if can_unroll else None)
            results, count = self._applied(body, recording, done, length, goes)
        except BaseException:
            for shadow in body.shadows:
                shadow.restore_if_unchanged()
            raise
        body.assign(results, count)
        if can_unroll:
            ATTEMPTS.get().note_staged(len(recording.graph.nodes) * (count or _MANY_TRIPS))  # type: ignore[union-attr]
        if ways <= {NORMALLY}:
            return None
        return Exit(min(ways) if len(ways) == 1 else way.get(), frozenset(ways), result.get())

    def _judge(self, region: Region, length: Any) -> None:
        """Raises `NotWorthStaging` if the first trace of the body shows that the loop is better unrolled."""
        nodes, outer = region.recorder.graph.nodes, SCOPE.get().journal  # type: ignore[union-attr]
        has_loop = any(node.operation.graphs for node in nodes)
        if length is not None and length * len(nodes) <= _FEW_OPERATIONS and not has_loop:
            raise NotWorthStaging
        # What a loop computes from known values alone stays known. Inside another loop, that one decides.
        if not region.is_reached_by_traced_values and not (outer and outer.can_unroll):
            raise NotWorthStaging

    def _applied(
        self, body: Body, recording: Recording, done: int, length: Any, goes: Place
    ) -> tuple[Sequence[Value], int | None]:
        """The results, and the number of trips if it is known."""
        start = [operands.cast(slot.start.value, slot.format.type.dtype) for slot in body.slots]
        graph, captured = recording
        if goes in body.carries or length is None:
            flag = body.slots.index(body.carries[goes].slots[0]) if goes in body.carries else None
            if length is not None and flag is not None:
                start[flag] = operands.as_value(self.goes_on(done))
            operation, given = _as_while_loop(recording, start, done, flag, operands.as_value(goes.get()))
            counting, used, _ = narrowed(operation, [False] * len(start) + [True])
            needs = list(itertools.compress(given, used))
            if counting.staged or any(isinstance(x, PrimitiveValue) for x in needs) or flag is None:
                if body.appended:
                    raise TraceError("a list is appended to in a loop whose number of trips is not known.")
                return apply_narrowed(operation, given)[:-1], None
            length = int(np.asarray(apply(counting, needs)[-1])) - done
        if body.appended and type(length) is not int:
            raise TraceError("a list is appended to in a loop whose number of trips is not known.")

        def from_zero(*values: Value) -> list[Value]:
            return replay(graph, [*values[:-1], operands.apply_ufunc(np.add, (values[-1], done))])

        def counted(size: Any) -> list[Value]:
            trip = trace("a loop", from_zero, graph.input_types).graph if done else graph
            return apply_scan(trip, captured, start, [ramp(size)], size)

        if type(length) is not TracedArray:
            return counted(length), length if type(length) is int else None
        name = f"trips_{next_age()}"
        return with_size.call([length._read()], lambda: counted(Size.named(name)), [], name=name), None


def _as_while_loop(
    recording: Recording, start: list[Value], done: int, flag: int | None, enters: Value
) -> tuple[Operation, list[Value]]:
    """The operation and its operands. The index is the last carry. The test is the carry at `flag`, or `enters`."""
    graph, captured = recording
    fixed, types = len(captured) + 1, [ArrayType((), bool), *graph.input_types]

    def step(_: Value, *values: Value) -> list[Value]:
        return [*replay(graph, values)[: len(start)], operands.apply_ufunc(np.add, (values[-1], 1))]

    test = trace("a loop", lambda *values: [values[0 if flag is None else fixed + flag]], types).graph
    operation = while_loop.bind(test=test, body=trace("a loop", step, types).graph, constants=fixed)
    return operation, [enters, *captured, *start, np.int64(done)]


def for_(
    iterable: Any, body: Callable[[Any], Exit | None], variables: Variables | None, site: Any = None
) -> Exit | None:
    items = indexed(iterable)
    loop = _Loop(lambda k: body(items.at(k)), None, items and items.length, variables, site or body.__code__)  # type: ignore[union-attr]
    if items is not None and items.length is None:
        return _until_unknown(loop)
    if items is not None and type(items.length) is not int:
        return loop.forced(0, None)

    iterator = iter(items.items() if items else access.iterated(iterable))
    stage = _Unrolling(loop, iterator, body, items.length if items and loop.may_try() else 0)
    stage.is_endless = isinstance(iterable, GeneratorType | itertools.cycle | itertools.repeat)
    exit = stage.run(0)
    if items is None and stage.done > _MANY_TRIPS and (attempts := ATTEMPTS.get()) and stage.has_recorded():
        attempts.note_unrolled(None, loop.source, f"it is over a {type(iterable).__name__}, which cannot be indexed")
    return exit


class _Unrolling:
    """Runs a loop as Python. Before each of its first trips it tries to stage the rest, if it has a `length`."""

    is_endless, done = False, 0

    def __init__(self, loop: _Loop, iterator: Iterator[Any], body: Callable[[Any], Exit | None], length: int) -> None:
        self._loop, self._iterator, self._body, self._length = loop, iterator, body, length
        self._recorder: Any = (scope := SCOPE.get()) and scope.staging
        self._before = self._recorded()

    def has_recorded(self) -> bool:
        return self._recorded() > self._before + self.done

    def _recorded(self) -> int:
        return len(self._recorder.graph.nodes) if self._recorder else 0

    def run(self, done: int) -> Exit | None:
        loop, is_long = self._loop, self._length > _MANY_TRIPS
        if self._length - done > _FEW_TRIPS:
            if staged := loop.attempt(done, is_last=is_long and done == _MOST_PEELED):
                return staged[0]
            if loop.failure is not None and is_long and done < _MOST_PEELED:
                exit = loop.ended(self._body(next(self._iterator)))
                return after(exit, lambda: self.run(done + 1), loop.places)
        exit = None
        for self.done, item in enumerate(self._iterator):  # noqa: B020
            exit = after(exit, partial(self._trip, item), loop.places) if exit else self._trip(item)
            if exit is not None and NORMALLY not in exit.ways:
                break
            if exit is not None and self.is_endless:
                raise TraceError("whether this loop has ended is not known, so it cannot tell how many items to take.")
        return exit

    def _trip(self, item: Any) -> Exit | None:
        return self._loop.ended(self._body(item))


def while_(test: Callable[[], Any], body: Callable[[], Exit | None], variables: Variables) -> Exit | None:
    return _until_unknown(_Loop(lambda k: body(), lambda k: test(), None, variables, body.__code__))


def _until_unknown(loop: _Loop) -> Exit | None:
    """Runs trips as Python for as long as it is known that there is another, and they are not many."""
    for done in itertools.count():
        if (enters := loop.goes_on(done)) is False:
            return None
        if enters is not True:
            return loop.forced(done, enters)
        if done == _MANY_TRIPS and loop.may_try() and (staged := loop.attempt(done, is_last=True)):
            return staged[0]
        if exit := loop.ended(loop.trip(done)):
            return after(exit, lambda: loop.forced(done + 1, loop.goes_on(done + 1)), loop.places)  # noqa: B023
    raise AssertionError
