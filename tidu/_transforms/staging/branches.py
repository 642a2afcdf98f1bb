"""`if`, and the expressions that branch. On an unknown value both sides are traced, and their changes merged."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tidu._tracing.array import operands
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.follow import access, operators
from tidu._tracing.follow.places import APPENDED, ENTRIES, Place
from tidu._tracing.follow.scalars import HANDLERS, as_scalar, failure_for, is_unknown, python_scalar
from tidu._tracing.follow.side_effects import HARMLESS_MANAGERS, reading, require_pure
from tidu._tracing.record.recorder import Recording
from tidu._tracing.record.replay import replay
from tidu._transforms.control.switch import apply_switch
from tidu._transforms.staging.forms import (
    Format,
    Leaf,
    Mismatch,
    Skeleton,
    description,
    is_number,
    is_older,
    is_same_constant,
    leaf_of,
    leaves_like,
    may_be,
    put_together,
    taken_apart,
)
from tidu._transforms.staging.regions import Region
from tidu._transforms.staging.variables import (
    ANYTHING,
    BY_RETURN,
    GOING_ON,
    NORMALLY,
    Exit,
    Sometimes,
    Unusable,
    Variables,
    as_pair,
    from_pair,
    places_of,
    returning,
)
from tidu_rules.builder import apply
from tidu_rules.errors import Error, TraceError
from tidu_rules.facts import facts_of
from tidu_rules.primitives.checks import check
from tidu_rules.primitives.conversion import where
from tidu_rules.scope import SCOPE, current_source
from tidu_rules.sizes import Size
from tidu_rules.source import raising_source
from tidu_rules.values import Value, current

Block = Callable[[], Exit | None]
_MOST_SELECTED = 8  # operations on each side, if both are to be computed and a `where` is to choose, without a branch
_MOST_COMPARED = 64  # items, with each of which `in` compares a value that is not known


def truth(x: Any) -> Any:
    """A Python `bool`, which may be traced."""
    if x is True or x is False:
        return x
    reading(x)
    if not is_unknown(x := operators.tested(x)):
        return bool(x)
    x = x.as_number() if isinstance(x, Size) else x
    if x.shape != (1,) * x.ndim:
        raise ValueError("The truth value of an array with more than one element is ambiguous. Use a.any() or a.all()")
    scalar = as_scalar(x, "bool", "biufc")
    return python_scalar(scalar if scalar.dtype == bool else scalar != 0, bool)


def if_(test: Any, then: Block | None, orelse: Block | None, variables: Variables | None = None) -> Exit | None:
    if type(test := truth(test)) is bool:
        block = then if test else orelse
        return block() if block else None
    return staged_if(test, then, orelse, places_of(variables))


def after(exit: Exit | None, rest: Block, variables: Variables | Sequence[Place] | None) -> Exit | None:
    """Runs `rest` unless the statement before it has left by `exit`."""
    if exit is None or NORMALLY not in exit.ways:
        return exit or rest()
    ways = exit.ways - {NORMALLY}
    leaving = Exit(min(ways) if len(ways) == 1 else exit.way, ways, exit.value)
    places = variables if isinstance(variables, Sequence) else places_of(variables)
    return staged_if(exit.way == NORMALLY, rest, lambda: leaving, places)


def returned(exit: Exit | None) -> Any:
    """The result of a function whose body has ended so."""
    exit = after(exit, lambda: returning(None), None)
    return exit.value  # type: ignore[union-attr]


def choose(test: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
    if type(test := truth(test)) is bool:
        return yes() if test else no()
    return returned(staged_if(test, lambda: returning(yes()), lambda: returning(no()), []))


def and_(value: Any, *others: Callable[[], Any]) -> Any:
    return choose(value, lambda: and_(others[0](), *others[1:]), lambda: value) if others else value


def or_(value: Any, *others: Callable[[], Any]) -> Any:
    return choose(value, lambda: value, lambda: or_(others[0](), *others[1:])) if others else value


def not_(x: Any) -> Any:
    return not x if type(x := truth(x)) is bool else python_scalar(np.logical_not(x), bool)


def chain(left: Any, compare: Callable[[Any, Any], Any], later: Callable[[], Any], *rest: Any) -> Any:
    """`a < b < c`"""
    right = later()
    holds = compare(*operators.operands(left, right))
    return and_(holds, lambda: chain(right, *rest)) if rest else holds


def contains(item: Any, items: Any) -> Any:
    item, items = current(item), operators.searched(items)
    reading(items)
    if type(items) is operators.Followed:
        return truth(items.__contains__(item))
    if is_unknown(items) and type(items) is TracedArray:
        return truth(np.any(items == item))
    if is_unknown(item) and type(items) in (tuple, list, set, frozenset, range) and 0 < len(items) <= _MOST_COMPARED:
        return truth(functools.reduce(np.logical_or, [item == each for each in items]))
    return item in (items if hasattr(type(items), "__contains__") else access.iterated(items))


def raising(make: Callable[[], Any]) -> Any:
    """The exception of a `raise`, marked as one that the code means to raise, unlike one that tracing has caused."""
    journal = (scope := SCOPE.get()) and scope.journal
    if not journal:
        return make()
    journal.is_raising = True
    try:
        error = make()
    finally:
        journal.is_raising = False
    journal.raised[:] = [error() if isinstance(error, type) else error]
    return journal.raised[0]


def assert_(test: Callable[[], Any], message: Callable[[], Any] | None) -> None:
    def fail() -> None:
        raise raising(lambda: AssertionError(message()) if message else AssertionError())

    if __debug__:
        if_(test(), None, fail)


@contextlib.contextmanager
def trying(kinds: Callable[[], Any]) -> Iterator[None]:
    """Around the body of a `try`. Whether an index is out of range may be known once its loop is unrolled."""
    journal = (scope := SCOPE.get()) and scope.journal
    if journal and journal.can_unroll and catches(kinds, IndexError, ZeroDivisionError):
        raise TraceError("the loop catches exceptions.")
    token = HANDLERS.set((*HANDLERS.get(), kinds))
    try:
        yield
    finally:
        HANDLERS.reset(token)


def catches(kinds: Callable[[], Any], *errors: type) -> bool:
    return any(issubclass(error, kinds()) for error in errors)


def managing(manager: Any) -> Any:
    """The object of a `with`."""
    if type(manager) is contextlib.suppress:
        return _both(manager, trying(lambda: manager._exceptions))  # type: ignore[attr-defined]
    if not isinstance(manager, HARMLESS_MANAGERS):
        require_pure(f"with {type(manager).__name__}")
    return manager


def _both(outer: Any, inner: Any) -> contextlib.ExitStack:
    """Enters two managers. With `contextmanager`, `raise_if_caught` would take its frame for the one that catches."""
    stack = contextlib.ExitStack()
    stack.enter_context(outer)
    stack.enter_context(inner)
    return stack


class _TakenApart(NamedTuple):
    """A value that one side has left at a place, taken apart."""

    skeleton: Skeleton | None
    leaves: list[Leaf]


class _Side(Region):
    """One side, traced and undone. It has ended by `exit`, or by `error`."""

    def __init__(self, block: Block | None, places: Sequence[Place]) -> None:
        super().__init__("a branch")
        self.exit, self.error = GOING_ON, None
        # By place and number. A variable has two: 0 for whether it is bound, and 1 for its value.
        self.forms: dict[tuple[Place, int], _TakenApart] = {}
        with self.recording(places):
            try:
                self.exit = (block and block()) or GOING_ON
            except Exception as error:
                from_values = IndexError, ZeroDivisionError, np.linalg.LinAlgError
                is_meant = self.journal.raised[:1] == [error] or type(error) in from_values
                if isinstance(error, Error) or not (is_meant or "math domain error" in error.args):
                    raise
                line, error.__context__ = raising_source(error) or current_source(), None
                self.error = failure_for(error.with_traceback(None), line)  # its frames would keep their arrays alive
            self.changes = {} if self.error else self.journal.changes()
            for place, new in [*self.changes.items(), *zip(_EXIT, (self.exit.way, self.exit.value))]:
                parts = as_pair(new) if place.is_variable else [new]
                for number, part in enumerate(parts):
                    self.forms[place, number] = self._form(place, part)
        self.changes |= dict(zip(_EXIT, (self.exit.way, self.exit.value)))

    def _form(self, place: Place, value: Any) -> _TakenApart:
        if place.key is ENTRIES:
            return _TakenApart(None, [Leaf(value)])
        leaves: list[Leaf] = []
        return _TakenApart(taken_apart(value, self.journal, leaves), leaves)

    def leaves_like(self, value: Any, skeleton: Skeleton | None, opened: list[Any]) -> list[Leaf]:
        """Of a value from before the branch, with what this side has written into it."""
        writes = {place: new for place, new in self.changes.items() if not place.is_variable and place not in _EXIT}
        if not writes or (is_number(value) and leaf_of(value).source is None):
            return list(leaves_like(value, skeleton, opened))
        self.recorder.closed = False
        with self.recording(()):
            for place, new in writes.items():
                self.assign(place, new)
            return list(leaves_like(value, skeleton, opened))


# The two parts of an `Exit` are merged as if they were kept at places. These are only keys, and never read or set.
_EXIT = Place(GOING_ON, "way", "the way in which the block ends"), Place(GOING_ON, "value", "the result")


def staged_if(test: Any, then: Block | None, orelse: Block | None, places: Sequence[Place]) -> Exit | None:
    sides = []
    for is_taken, block, other in ((test, then, orelse), (np.logical_not(test), orelse, then)):
        sides.append(side := _Side(block, places))
        if side.error is not None:
            # Past the check the other side is the only one, so it needs no staging.
            if (recording := side.finished([])).graph.effectful:
                apply_switch(_index(is_taken), [Region("a branch").finished([]), recording], [])
            check(is_taken, failure=side.error)
            return other() if other else None
    return _Merge(*sides).carry_out(test)


def _index(test: Any) -> Value:
    return operands.cast(operands.as_value(test), np.dtype(np.int64))


class _Merge:
    """Pairs the leaves that the two sides have left at each place."""

    def __init__(self, yes: _Side, no: _Side) -> None:
        self.sides = yes, no
        self.pairs: dict[Any, tuple[tuple[Leaf, Leaf], Format]] = {}  # one for each result of the graph
        self.results: dict[Any, Any] = {}
        self.opened: list[Any] = []
        self.builders = {place: self._plan(place) for place in {**yes.changes, **no.changes}}

    def _plan(self, place: Place) -> Callable[[], Any]:
        """The function that will give the merged value."""
        old = None if place in _EXIT else place.get()
        values = [side.changes.get(place, old) for side in self.sides]
        if unusable := [value for value in values if type(value) is Unusable]:
            return lambda: unusable[0]
        try:
            if not place.is_variable:
                return self._part(place, 0, values)
            flag, value = (self._part(place, number, parts) for number, parts in enumerate(zip(*map(as_pair, values))))
            return lambda: from_pair(place.name, flag(), value())
        except Mismatch:
            pass
        if place.key is APPENDED:
            reason = "a list is appended to on one side of a branch, so its length would not be known"
        else:
            shown = [description(x.value if type(x) is Sometimes else x) for x in values]
            reason = f"{place.name} is {shown[0]} on one side of a branch and {shown[1]} on the other"
        reason += ", and the side that is taken is not known. Give both the same structure, shape and dtype."
        if not place.is_variable:
            raise TraceError(reason)
        return lambda: Unusable(reason)

    def _part(self, place: Place, number: int, values: Sequence[Any]) -> Callable[[], Any]:
        if is_same_constant(*values):
            return lambda: values[0] if place.key is not APPENDED else tuple(values[0])
        forms = [side.forms.get((place, number)) for side in self.sides]
        known = [form for form, value in zip(forms, values) if form is not None and value is not ANYTHING]
        if not known:  # the one value that matters is from before the branch
            return lambda: values[values[0] is ANYTHING]
        skeleton = max((form.skeleton for form in known), key=lambda each: each is None or each.parts is not None)
        rows: list[Any] = []
        for side, form, value in zip(self.sides, forms, values):
            if value is ANYTHING:
                rows.append(None)
            elif form is not None and _agree(form.skeleton, skeleton):
                rows.append(form.leaves)
            else:
                rows.append([Leaf(value)] if place.key is ENTRIES else side.leaves_like(value, skeleton, self.opened))
        rows = [row or [_blank(leaf) for leaf in rows[0] or rows[1] or ()] for row in rows]
        keys = [self._paired(*pair) for pair in zip(*rows)]
        if place.key is ENTRIES:
            return lambda: self.results[keys[0]]._read()
        return lambda: put_together(skeleton, map(self.results.get, keys))

    def _paired(self, a: Leaf, b: Leaf) -> Any:
        """Names that are one array on each side are one array afterwards."""
        key = (id(a.source), id(b.source)) if a.source is not None and b.source is not None else len(self.pairs)
        self.pairs.setdefault(key, ((a, b), Format.of(a) | Format.of(b)))
        return key

    def carry_out(self, test: Any) -> Exit | None:
        for key, ((a, b), _) in list(self.pairs.items()):
            if a.source is not None and a.source is b.source:
                self.results[key] = a.source
                del self.pairs[key]
        recordings = [
            side.finished([side.converted(pair[number].value, format.type) for pair, format in self.pairs.values()])
            for number, side in enumerate(self.sides)
        ]
        for (key, (*_, format)), value in zip(self.pairs.items(), _chosen(test, recordings)):
            self.results[key] = format.holding(value)
        merged = {place: build() for place, build in self.builders.items()}
        way, value = map(merged.pop, _EXIT)
        for place, new in merged.items():
            Region.assign(place, new)
        self._note_aliases(merged)
        ways = self.sides[0].exit.ways | self.sides[1].exit.ways
        return None if ways == {NORMALLY} else Exit(way, ways, value if BY_RETURN in ways else ANYTHING)

    def _note_aliases(self, merged: dict[Place, Any]) -> None:
        """This comes after the writes, of which the results already hold the entries."""
        for number, side in enumerate(self.sides):
            sharing: dict[int, TracedArray] = {}
            for key, (pair, _) in self.pairs.items():
                end, result = pair[number], self.results[key]
                for leaf in [end] if is_older(end, side.age) else end.possibilities:
                    if is_older(leaf, side.age):
                        may_be(result, leaf)
                    elif leaf.owner is not None and sharing.setdefault(id(leaf.owner), result) is not result:
                        may_be(result, leaf._replace(source=sharing[id(leaf.owner)]))
        if self.opened:
            Region.mark_uncertain([*self.opened, *merged.values()])


def _agree(a: Skeleton | None, b: Skeleton | None) -> bool:
    if a is None or b is None or a is b:
        return a is b
    if a.parts is None or b.parts is None:
        return a.parts is b.parts and is_same_constant(a.example, b.example)
    is_alike = type(a.example) is type(b.example) and list(a.parts) == list(b.parts)
    return is_alike and all(map(_agree, a.parts.values(), b.parts.values()))


def _blank(leaf: Leaf) -> Leaf:
    """For the side on which a value does not matter."""
    blank = Leaf(operands.zeros(leaf.type), leaf.kind, leaf.bounds)
    return blank if leaf.source is None else blank._replace(source=Format.of(leaf).holding(blank.value))


def _chosen(test: Any, recordings: Sequence[Recording]) -> Sequence[Value]:
    graphs = [recording.graph for recording in recordings]
    is_cheap = all(
        len(graph.nodes) <= _MOST_SELECTED and all(facts_of(node).harmless for node in graph.nodes) for graph in graphs
    )
    if not is_cheap or any(type.ndim for graph in graphs for type in graph.types):
        return apply_switch(_index(test), recordings[::-1], [])
    yes, no = (replay(*recording) for recording in recordings)
    return [apply(where.bind(), (operands.as_value(test), a, b))[0] for a, b in zip(yes, no)]
