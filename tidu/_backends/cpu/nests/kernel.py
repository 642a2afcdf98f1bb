"""Writes the loops of a listing. The innermost runs along vectors."""

from __future__ import annotations

import functools
from typing import Any

from tidu._backends.cpu.llvm.builder import I64, Function
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.nests.body import Integer, Point, interleaved_groups, plus
from tidu._backends.cpu.nests.reductions import BLOCK_TERMS, Reduction
from tidu._backends.cpu.nests.shaping import native_lanes
from tidu._backends.loops.expressions import cost_of
from tidu._backends.loops.listing import Listing, Parameter
from tidu._backends.loops.nest import Write

_MOST_UNROLLED_INSTRUCTIONS = 120
_MOST_UNROLLED_VECTORS = 4


def nest_kernel(listing: Listing, lanes: int, bounds: int | None = None, whole_vectors: bool = True) -> Kernel:
    """With `bounds`, the arguments at that index and the next give the range of the outermost loop to run.

    `whole_vectors` promises that such a range starts at a multiple of `lanes`, and ends at one or at the end.
    """
    key = f"nest {listing.fingerprint} {lanes} {bounds} {whole_vectors}"
    return Kernel(key, lambda f, target: _Writer(f, target, listing, lanes, bounds, whole_vectors).write())


class _Writer:
    def __init__(
        self, f: Function, target: Target, listing: Listing, lanes: int, bounds: int | None, whole: bool
    ) -> None:
        self.f, self.listing, self.lanes = f, listing, lanes
        self.top = top = Point(f, target, listing)
        self.starts: list[Integer] = [0] * len(listing.extents)
        self.stops: list[Any] = [top.number(extent) for extent in listing.extents]
        if bounds is not None:
            self.starts[0], self.stops[0] = top.number(Parameter(bounds)), top.number(Parameter(bounds + 1))
        lines, stores = listing.lines, listing.stores
        self.places = [line.place for line in lines if line.place] + [store.place for store in stores]
        self.stores = interleaved_groups(sorted(stores, key=lambda store: store.deferred))
        self.unguarded = self._reachable(lambda line: () if line.op == "guard" else line.args)
        self.edges = [lines[n] for n in self._reachable(self._usual_arguments) if self._is_edge(lines[n])]
        # The length of the last, short vector of the innermost loop, if it is known.
        length = listing.extents[-1] if listing.extents else None
        is_cut = bounds is not None and len(listing.extents) == 1
        self.tail = length % lanes if type(length) is int and not self.edges and (whole or not is_cut) else None
        self.chunks = self._chunks(length) if self.tail is not None and not is_cut else []  # type: ignore[arg-type]
        width = self.chunks[0][1] if self.chunks else lanes
        self.reductions = {
            store: Reduction(store, lines[store.value].dtype, listing.extents, width, self.chunks)
            for store in stores
            if store.kind is Write.REDUCE
        }

    def _is_edge(self, line: Any) -> bool:
        return line.op == "guard" and bool(line.place.strides) and line.place.strides[-1] != 0

    def _usual_arguments(self, line: Any) -> tuple[int, ...]:
        return (line.args[0 if line.data else 1],) if self._is_edge(line) else line.args

    def _reachable(self, arguments: Any) -> list[int]:
        needed = {n for store in self.listing.stores for n in (store.value, store.dynamic) if n is not None}
        for number in reversed(range(len(self.listing.lines))):
            if number in needed:
                needed.update(arguments(self.listing.lines[number]))
        return sorted(needed)

    def _chunks(self, length: int) -> list[tuple[int, int]]:
        """A short innermost loop as a few vectors, each with its start and width."""
        chunks = [
            (start, min(self.lanes, length - start)) for start in range(0, min(length, 8 * self.lanes), self.lanes)
        ]
        cost = sum(cost_of(line.op) for line in self.listing.lines if line.loops & self.top.inner)
        is_short = len(chunks) <= _MOST_UNROLLED_VECTORS and (
            len(chunks) <= 2 or cost * len(chunks) <= _MOST_UNROLLED_INSTRUCTIONS
        )
        if not (is_short and chunks):
            return []
        # LLVM carries a total of odd width from trip to trip lane by lane, unless it fits one register.
        (start, width), whole = chunks[-1], native_lanes(self.listing.lines, self.top.target)
        if whole < width < self.lanes and any(store.kind is Write.REDUCE for store in self.listing.stores):
            chunks[-1:] = (start, whole), (start + whole, width - whole)
        return chunks

    def write(self) -> None:
        for start, stop in zip(self.starts, self.stops):
            if not isinstance(stop, int):  # nothing may be loaded ahead of a loop that does not run
                with self.f.when(stop <= start, unlikely=True):
                    self.f.leave(0)
        if self.listing.extents:
            self._loop(self.top)
        else:
            self._body(self.top)
        self.f.finish(0)

    def _loop(self, point: Point) -> None:
        level = len(point.variables)
        point.prepare(self.places, self.unguarded)
        here = [reduction for reduction in self.reductions.values() if reduction.level == level]
        for reduction in here:
            reduction.begin(point)
        if level < len(self.stops) - 1:
            with self.f.loop(self.starts[level], self.stops[level]) as variable:
                self._loop(point.within(variable))
        else:
            self._row(point)
        for reduction in here:
            reduction.end(point, self.starts)

    def _row(self, point: Point) -> None:
        """The innermost loop, in blocks if it is long and a sum must not lose precision over it."""
        f, start, stop, block = self.f, self.starts[-1], self.stops[-1], self.lanes * BLOCK_TERMS
        blocked = [reduction for reduction in self.reductions.values() if reduction.is_blocked]
        if blocked and not (isinstance(stop, int) and stop <= 2 * block):
            with f.loop(start, stop, block) as first:
                self._run(point, first, f.intrinsic("smin", first + block, stop))
                for reduction in blocked:
                    reduction.end_block(point)
        else:
            self._run(point, start, stop)
            for reduction in blocked:
                reduction.end_block(point)

    def _run(self, point: Point, start: Any, stop: Any) -> None:
        f, lanes = self.f, self.lanes
        if self.chunks:
            for first, width in self.chunks:
                self._body(point.within(first, width))
        elif self.tail is None:
            self._run_with_edges(point, start, stop)
        else:
            end = stop - stop % lanes if isinstance(stop, int) else stop & -lanes if self.tail else stop
            with f.loop(start, end, lanes) as variable:
                self._body(point.within(variable, lanes))
            if self.tail and isinstance(stop, int):
                self._body(point.within(end, self.tail))
            elif self.tail:
                with f.when(end < stop):
                    self._body(point.within(end, self.tail))

    def _run_with_edges(self, point: Point, start: Integer, stop: Integer) -> None:
        """Vectors where every guard goes its usual way, and one point at a time before and after."""
        f, lanes = self.f, self.lanes
        low, high = self._interior(point, f.coerce(start, I64), f.coerce(stop, I64))
        last = high - (lanes - 1)  # vectors start before this
        cursor = f.variable(I64, start)
        with f.forever() as done:
            at = cursor.get()
            with f.when((at >= low) & (at < last)):
                with f.loop(at, last, lanes) as variable:
                    self._body(point.within(variable, lanes))
                cursor.set(at + ((high - at) & -lanes))
            at = cursor.get()
            f.break_if(at >= stop, done)
            self._body(point.within(at, 1))
            cursor.set(at + 1)

    def _interior(self, point: Point, low: Any, high: Any) -> tuple[Any, Any]:
        f = self.f
        larger, smaller = functools.partial(f.intrinsic, "smax"), functools.partial(f.intrinsic, "smin")
        for line in self.edges:
            place: Any = line.place
            rest, slope = f.coerce(point.position(place), I64), place.strides[-1]
            if isinstance(slope, Parameter):
                return low, low
            if not line.data:  # x >= 0 is -x - 1 < 0
                rest, slope = -rest - 1, -slope
            # Solves rest + slope * i < 0 for i.
            if slope > 0:
                room = larger(-rest, 0)
                high = smaller(high, room if slope == 1 else plus(room, slope - 1) // slope)
            else:
                low = larger(low, rest + 1 if slope == -1 else larger(rest - slope, 0) // -slope)
        return low, high

    def _body(self, point: Point) -> None:
        is_loaded = False
        for stores in self.stores:
            store = stores[0]
            if store.deferred and not is_loaded:
                is_loaded = True
                for other in self.listing.stores:
                    for number in (other.value, other.dynamic):
                        if number is not None:
                            point.value(number)
            if store.kind is Write.ASSIGN:
                point.assign(stores)
            elif store.kind is Write.SCATTER:
                point.scatter(store)
            else:
                self.reductions[store].add(point, self.starts)
