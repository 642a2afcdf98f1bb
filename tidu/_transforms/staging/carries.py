"""Finds what a loop carries, by tracing its body until that no longer changes, and applies the loop."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tidu._tracing.array import operands, rows
from tidu._tracing.array.integer_ranges import LARGEST, Range
from tidu._tracing.array.storage import Storage
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.follow.places import APPENDED, ENTRIES, MISSING, Place
from tidu._tracing.follow.shadows import Shadow, shadow_of
from tidu._tracing.record.boundary import Kind
from tidu._tracing.record.recorder import Recording
from tidu._transforms.staging.forms import (
    Format,
    Leaf,
    Mismatch,
    Skeleton,
    description,
    is_number,
    is_older,
    leaf_of,
    leaves_like,
    may_be,
    put_together,
    taken_apart,
)
from tidu._transforms.staging.regions import Region
from tidu._transforms.staging.variables import ANYTHING, Sometimes, Unusable, as_pair, from_pair
from tidu_rules.errors import TraceError
from tidu_rules.types import ArrayType
from tidu_rules.values import PrimitiveValue, Value, current

INDEX = ArrayType((), np.int64)
_MOST_PASSES = 8  # over the body, before a loop whose carries have not settled is given up
_MOST_WIDENINGS = 2  # of the bounds on a Python integer, before it is taken to be any 64-bit one
_HANDED_OVER = "a loop has written to this array under another name, and passed it on. Give the loop a .copy()."


class NotWorthStaging(Exception):
    """The loop is better run as Python."""


@dataclass
class Slot:
    """One leaf of a carry. It `moves` if its array is written to and passed from one variable to another."""

    start: Leaf
    format: Format
    name: str
    moves: bool = False
    growth: tuple[int, int] = (0, 0)  # of a Python integer, in one trip
    widenings: int = 0
    # Of the latest pass: the traced array that the body was given, and what it left in its place.
    given: Any = None
    end: Leaf = field(init=False)


@dataclass
class Carry:
    """What the loop carries at one place. It `is_pair` for a variable that may be unbound: a flag, and the value."""

    skeleton: Skeleton | None
    slots: list[Slot]
    is_pair: bool = False

    def holding(self, place: Place, arrays: Sequence[Any]) -> Any:
        if place.key is ENTRIES:
            return arrays[0]._read()
        value = put_together(self.skeleton, iter(arrays))
        return from_pair(place.name, *value) if self.is_pair else value


class _End(NamedTuple):
    """What a place holds at the end of a trip, whole and taken apart."""

    value: Any
    skeleton: Skeleton | None
    leaves: list[Leaf]


class Appended:
    """The items that one trip appends to a list. Numbers or arrays of one kind are one leaf, however many they are."""

    def __init__(self, items: tuple[Any, ...], region: Region) -> None:
        self.leaves: list[Leaf] = []
        kinds = {(x.__class__, np.shape(x), getattr(x, "dtype", None)) if is_number(x) else None for x in items}
        self.is_block = len(items) > 1 and len(kinds) == 1 and None not in kinds
        self.skeleton = taken_apart(items[0] if self.is_block else items, region.journal, self.leaves)
        self.values = (
            [operands.as_value(list(map(current, items)))] if self.is_block else [x.value for x in self.leaves]
        )
        self.formats = list(map(Format.of, self.leaves))
        arrays = [x for x in items if self.is_block and np.ndim(x)]
        # The other items count as leaves only for the check of aliases. `has_rows([x, x])` asks whether `x` is a row.
        self.leaves += [Leaf(self.values[0], source=current(x)) for x in arrays[1:] if not rows.has_rows([x, x])]

    def of_all_trips(self, stacks: Iterator[Value]) -> tuple[Any, ...]:
        columns = []
        for format in self.formats:
            stack = next(stacks)
            if self.is_block:
                stack = operands.reshape(stack, (stack.shape[0] * stack.shape[1], *stack.shape[2:]))
            whole = TracedArray(stack)
            whole._c_ordered = whole._zero_d = True
            columns.append(rows.rows_of(whole, format.holding(stack)))
        if self.is_block or (self.skeleton and list(self.skeleton.parts or {}) == [0] and not self.skeleton.parts[0]):  # type: ignore[index]
            return tuple(columns[0])
        return tuple(item for row in zip(*columns) for item in put_together(self.skeleton, iter(row)))


class Body:
    """`step(index)` runs one trip. After `settle`, `recording` maps `(*carries, index)` to `(*carries, *appended)`."""

    def __init__(self, step: Callable[[Any], None], places: Sequence[Place], trips: Range, can_unroll: bool) -> None:
        self._step, self._places, self._trips, self._can_unroll = step, places, trips, can_unroll
        self.carries: dict[Place, Carry] = {}
        self.appended: dict[Place, Appended] = {}
        self.opened: list[Any] = []  # the containers from before the loop that were taken apart into carries
        self.shadows: list[Shadow] = []
        self._spoiled: dict[int, tuple[Storage, str, Storage]] = {}  # each with the reason, and the array written to

    @property
    def slots(self) -> list[Slot]:
        return [slot for carry in self.carries.values() for slot in carry.slots]

    def settle(self, judge: Callable[[Region], None]) -> Recording:
        """`judge` sees the first pass, and may find the loop not worth staging."""
        for number in range(_MOST_PASSES):
            region, spoiled = Region("a loop", self._can_unroll), len(self._spoiled)
            try:
                ends = self._pass(region)
            finally:
                self.shadows += region.journal.shadows
                self._undo_spoiling(region)
            if not number:
                values = [leaf.value for end in ends.values() for leaf in end.leaves]
                region.passes_on_traced_values = any(getattr(x, "builder", region).age < region.age for x in values)
                judge(region)
            if not self._learn(region, ends) and len(self._spoiled) == spoiled:
                self._require_certain_aliases(region)
                carried = [region.converted(slot.end.value, slot.format.type) for slot in self.slots]
                return region.finished([*carried, *[x for each in self.appended.values() for x in each.values]])
        raise TraceError("the loop changes other things on every trip.")

    def _undo_spoiling(self, region: Region) -> None:
        """After `if c: v = 2 * v` a write to `v` may reach the old array, whose entries the loop still starts from."""
        for key, (owner, written) in region.journal.spoiled.items():
            if owner._unreadable:
                self._spoiled[key] = owner, owner._unreadable, written
        for owner, *_ in self._spoiled.values():
            owner._unreadable = None

    def _spoil_again(self) -> None:
        for owner, reason, written in self._spoiled.values():
            owner._spoil(reason, written)

    def _pass(self, region: Region) -> dict[Place, _End]:
        """Traces one trip, and gives what it leaves at each place that is carried or that it changed."""
        moving = [slot.start.owner for slot in self.slots if slot.moves and isinstance(slot.start.owner, Storage)]
        with region.recording(self._places):
            self._spoil_again()
            for slot in self.slots:
                slot.given = slot.format.holding(region.recorder.add_input(slot.format.type))
            for place, carry in self.carries.items():
                Region.assign(place, carry.holding(place, [slot.given for slot in carry.slots]))
            index = Format(INDEX, Kind(int), self._trips).holding(region.recorder.add_input(INDEX))
            try:
                for owner in moving:
                    owner._note_write()
                    owner._unreadable = _HANDED_OVER
                self._step(index)
                if any(owner._unreadable is None for owner in moving):
                    raise TraceError(_HANDED_OVER)
            finally:
                for owner in moving:
                    owner._unreadable = None
            changes = region.journal.changes()
            self.appended = {place: Appended(new, region) for place, new in changes.items() if place.key is APPENDED}
            for place in self.appended:
                if region.journal.has_read(place.holder):
                    raise TraceError("the loop reads a list that it appends to.")
            changed = {place: place.get() for place in (*self.carries, *changes) if place.key is not APPENDED}
            return {place: self._end(place, new, region) for place, new in changed.items()}

    def _end(self, place: Place, new: Any, region: Region) -> _End:
        if type(new) is Unusable:
            raise TraceError(new.reason, new.source)
        if place.key is ENTRIES:
            return _End(new, None, [Leaf(new)])
        leaves: list[Leaf] = []
        carry = self.carries.get(place)
        if carry is None:
            value = as_pair(new)[1] if place.is_variable else new
            return _End(new, taken_apart(value, region.journal, leaves), leaves)
        try:
            leaves += leaves_like(as_pair(new) if carry.is_pair else new, carry.skeleton, [])
            return _End(new, carry.skeleton, leaves)
        except Mismatch:
            raise _changes_kind(place.name, carry.holding(place, [slot.given for slot in carry.slots]), new) from None

    def _learn(self, region: Region, ends: dict[Place, _End]) -> bool:
        """Whether the pass has shown anything new, so that another is needed."""
        is_new = False
        for place, (new, skeleton, leaves) in ends.items():
            try:
                if place not in self.carries:
                    is_new |= self._add(place, new, skeleton, leaves, region)
                    continue
                for slot, leaf in zip(self.carries[place].slots, leaves):
                    is_new |= self._widen(slot, leaf)
            except Mismatch:
                old = self.carries[place].slots[0].given if place in self.carries else place.get()
                raise _changes_kind(place.name, old, new) from None
        return self._find_moving(ends) or is_new

    def _add(self, place: Place, new: Any, skeleton: Skeleton | None, ends: list[Leaf], region: Region) -> bool:
        old = place.get()
        if type(old) is Unusable:
            raise TraceError(old.reason, old.source)
        is_pair = place.is_variable and any(x is MISSING or type(x) is Sometimes for x in (old, new))
        is_bound, value = as_pair(old) if is_pair else (True, old)
        opened: list[Any] = []
        if value is ANYTHING:
            starts = [Leaf(operands.zeros(leaf.type), leaf.kind, leaf.bounds) for leaf in ends]
        else:
            starts = [Leaf(value)] if place.key is ENTRIES else list(leaves_like(value, skeleton, opened))
        if any(id(container) in region.journal.containers for container in opened):
            raise TraceError(f"{place.name} is both changed in place and replaced in the loop.")
        self.opened += opened
        formats = [Format.of(end if value is ANYTHING else start) for start, end in zip(starts, ends)]
        if is_pair:
            skeleton, flag = Skeleton((), {0: None, 1: skeleton}), leaf_of(is_bound)
            starts, ends, formats = [flag, *starts], [flag, *ends], [Format.of(flag), *formats]
        slots = [Slot(start, format, place.name) for start, format in zip(starts, formats)]
        for slot, end in zip(slots, ends):
            self._widen(slot, end)
        if slots:
            self.carries[place] = Carry(skeleton, slots, is_pair)
        return bool(slots)

    def _widen(self, slot: Slot, end: Leaf) -> bool:
        """Makes the format of `slot` hold `end` too, and tells whether that changed it."""
        old, slot.end = slot.format, end
        new, start = old | Format.of(end), slot.start.value
        is_rounded = new.type.dtype != start.dtype and new.type.inexact and np.finfo(new.type.dtype).bits < 64
        if is_rounded and (isinstance(start, PrimitiveValue) or start.astype(new.type.dtype) != start):
            raise Mismatch  # the first trip computes with more digits than the others
        if new.bounds and old.bounds and end.bounds and slot.start.bounds:
            new = new._replace(bounds=self._bounds(slot, old.bounds, end.bounds))
        slot.format = new
        return new != old

    def _bounds(self, slot: Slot, given: Range, end: Range) -> Range:
        """Bounds on a Python integer over all trips: its start, plus the number of trips times its growth in one."""
        (low, high), (least, most) = given.numeric(), end.numeric()
        growth = min(least - low, slot.growth[0]), max(most - high, slot.growth[1])
        if growth == slot.growth:
            return Range(low, high, False)
        slot.growth, slot.widenings = growth, slot.widenings + 1
        (low, high), trips = slot.start.bounds.numeric(), self._trips.numeric()[1] + 1  # type: ignore[union-attr]
        low, high = low + trips * growth[0], high + trips * growth[1]
        if slot.widenings > _MOST_WIDENINGS or max(-low, high) > LARGEST:
            return Range(-LARGEST - 1, LARGEST, False)
        return Range(low, high, False)

    def _find_moving(self, ends: dict[Place, _End]) -> bool:
        """Marks the slots whose arrays the body writes to, or passes to a slot that is marked."""
        written = {id(place.holder): place for place in ends if place.key is ENTRIES}
        is_new = False
        for _ in range(len(slots := [slot for slot in self.slots if slot.start.source is not None])):
            passed_on = {owner for slot in slots if slot.moves for owner in slot.end.possible_owners}
            for slot in slots:
                start = slot.start = slot.start._replace(source=current(slot.start.source))
                names = {id(start.owner)} if slot.given is None else {id(slot.given)}
                is_written = id(start.owner) in written if slot.given is None else slot.given._version > 0
                is_written |= id(start.owner) in self._spoiled
                if not slot.moves and (is_written or names & passed_on):
                    slot.moves = is_new = True
                    if type(start.source) is np.ndarray and not slot.format.locked:
                        slot.start = leaf_of(shadow_of(start.source))
                    self.carries.pop(written.get(id(start.owner)), None)  # type: ignore[arg-type]
        return is_new

    def _require_certain_aliases(self, region: Region) -> None:
        """The graph holds each carry and each appended array apart from all others, so no write may tell otherwise."""
        slots = [slot for slot in self.slots if slot.end.source is not None]
        appended = [leaf for each in self.appended.values() for leaf in each.leaves if leaf.source is not None]
        written = {id(place.holder) for place in self.carries if place.key is ENTRIES}
        starts = Counter(owner for slot in slots for owner in slot.start.possible_owners)
        ends = Counter(owner for leaf in (*[slot.end for slot in slots], *appended) for owner in leaf.possible_owners)
        for slot in slots:
            is_shared = starts[id(slot.start.owner)] > 1 or any(
                ends[id(end.owner)] > 1 or is_older(end, region.age) for end in slot.end.possibilities
            )
            is_view = any(getattr(current(leaf.source), "_view", None) for leaf in (slot.start, slot.end))
            if {id(slot.start.owner), *slot.end.possible_owners} & written or (slot.moves and (is_shared or is_view)):
                raise TraceError(f"{slot.name} may share its memory with another array that the loop writes to.")
        if any(is_older(each, region.age) for leaf in appended for each in leaf.possibilities):
            raise TraceError("the loop appends an array that it has not made itself.")
        self._age = region.age

    def assign(self, results: Sequence[Value], trips: int | None) -> None:
        """Gives each place its value after the loop. `trips` is their number, if that is known."""
        self._spoil_again()
        slots, values = self.slots, iter(results)
        arrays = {id(slot): self._result(slot, value) for slot, value in zip(slots, values)}
        self._hand_back([slot for slot in slots if slot.moves], arrays, trips)
        for place, carry in self.carries.items():
            own: list[Any] = [arrays[id(slot)] for slot in carry.slots]
            flag = carry.slots[0].end.value
            if carry.is_pair and trips and not isinstance(flag, PrimitiveValue):
                own[0] = bool(flag)
            Region.assign(place, carry.holding(place, own))
        if self.opened and not trips:
            Region.mark_uncertain([*self.opened, *[place.get() for place in self.carries if place.key is not ENTRIES]])
        last: dict[int, Any] = {}
        for place, appended in self.appended.items():
            Region.assign(place, items := appended.of_all_trips(values))
            if type(items[-1]) is TracedArray:
                last |= {owner: items[-1] for leaf in appended.leaves for owner in leaf.possible_owners}
        self._note_aliases(
            [slot for slot in slots if not slot.moves and slot.end.source is not None], arrays, last, trips
        )

    def _result(self, slot: Slot, value: Value) -> TracedArray:
        bounds = slot.format.bounds and slot.end.bounds and slot.format.bounds | slot.end.bounds
        return slot.format._replace(bounds=bounds).holding(value)

    def _hand_back(self, moving: list[Slot], arrays: dict[int, Any], trips: int | None) -> None:
        """Arrays that only change names get their new entries. Any other now has only the name it was passed to."""
        source = {id(slot): other for slot in moving for other in moving if slot.end.source is other.given}
        is_permutation = len(source) == len(moving)
        for slot in moving:
            origin = slot
            if is_permutation and trips:
                cycle = [slot]
                while source[id(cycle[-1])] is not slot:
                    cycle.append(source[id(cycle[-1])])
                origin = cycle[trips % len(cycle)]
                origin.start.source[...] = arrays[id(slot)]
                arrays[id(slot)] = origin.start.source
            elif isinstance(owner := origin.start.owner, Storage):
                owner._require_writable()
                owner._unreadable, owner._version = _HANDED_OVER, owner._version + 1

    def _note_aliases(self, slots: list[Slot], arrays: dict[int, Any], last: dict[int, Any], trips: int | None) -> None:
        given = {id(slot.given): slot for slot in slots}
        inherited: list[tuple[TracedArray, Leaf]] = []
        for slot in slots:
            result = arrays[id(slot)]
            if not trips:
                may_be(result, slot.start)
            for end in [slot.end] if is_older(slot.end, self._age) else slot.end.possibilities:
                if is_older(end, self._age):
                    may_be(result, end)
                elif last.setdefault(id(end.owner), result) is not result:
                    may_be(result, end._replace(source=last[id(end.owner)]))
                if passed := given.get(id(end.owner)):
                    may_be(result, passed.start)
                    inherited.append((result, end._replace(source=arrays[id(passed)])))
        for result, other in inherited * len(slots):  # each trip may pass an array one variable further
            may_be(result, other)


def _changes_kind(name: str, old: Any, new: Any) -> TraceError:
    old, new = (x.value if type(x) is Sometimes else x for x in (old, new))
    return TraceError(
        f"{name} is {description(old)} before a trip of the loop and {description(new)} after it. In a compiled "
        "loop it must keep its structure, shape and dtype."
    )
