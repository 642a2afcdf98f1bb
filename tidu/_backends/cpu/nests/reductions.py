"""The running totals of a reduction: in registers across the innermost loops that it folds, and in memory beyond."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tidu._backends.cpu import elements
from tidu._backends.cpu.elements import Element, real_only
from tidu._backends.cpu.llvm.builder import F32, F64, Value
from tidu._backends.cpu.nests.body import Integer, Point
from tidu._backends.cpu.nests.lanes import Register, folded, padded, partwise, width
from tidu._backends.loops.entries import identity
from tidu._backends.loops.listing import Number, Store
from tidu_rules.primitives import arithmetic

# A lane adds up at most this many terms before they go to a more precise total.
BLOCK_TERMS = 64
_MOST_UNCOMPENSATED_BLOCKS = 64


class Reduction:
    """Call `begin` outside the loop `level`, `add` for each vector inside, and `end` after that loop.

    `chunks` lists the start and width of each vector if the innermost loop is unrolled.
    """

    def __init__(
        self,
        store: Store,
        dtype: np.dtype[Any],
        extents: Sequence[Number],
        lanes: int,
        chunks: Sequence[tuple[int, int]],
    ) -> None:
        self.store, self.dtype, self.lanes, self.chunks = store, dtype, lanes, chunks
        folds = [stride == 0 for stride in store.place.strides]
        self.across_lanes = folds[-1]
        self.level = len(folds)
        if self.across_lanes or chunks:
            self.level -= 1
            while self.level and folds[self.level - 1]:
                self.level -= 1
        self.outer_folds = [loop for loop in range(min(self.level, len(folds) - 1)) if folds[loop]]
        terms = 1.0
        for extent in extents[self.level :]:
            terms *= extent if type(extent) is int else np.inf
        blocks = terms / (lanes * BLOCK_TERMS)
        self.is_blocked = self.across_lanes and store.combine is arithmetic.add and dtype.kind in "fc" and blocks > 1
        # Columns have no blocks to move on, so long ones are added up in double precision from the start.
        is_long_column = bool(chunks) and not self.across_lanes and blocks > _MOST_UNCOMPENSATED_BLOCKS / 4
        self._is_widened = is_long_column and store.combine is arithmetic.add and dtype.char == "f"
        self._is_compensated = dtype.char in "dD" and blocks > _MOST_UNCOMPENSATED_BLOCKS

    def _identity(self, point: Point, lanes: int) -> Element:
        assert self.store.combine is not None
        return elements.constant(point.f, self.dtype, identity(self.store.combine, self.dtype), lanes)

    def _widened(self, point: Point, element: Element) -> Element:
        return point.f.convert("fpext", real_only(element), F64) if self._is_widened else element

    def begin(self, point: Point) -> None:
        widths = {0: self.lanes} if self.across_lanes else dict(self.chunks)
        initial = {start: self._widened(point, self._identity(point, lanes)) for start, lanes in widths.items()}
        self._totals = {start: Register(point.f, element) for start, element in initial.items()}
        if self.is_blocked:
            zero = elements.constant(point.f, np.result_type(self.dtype, np.float64), 0, self.lanes)
            self._sum, self._error = Register(point.f, zero), Register(point.f, zero)

    def add(self, point: Point, starts: Sequence[Integer]) -> None:
        value = point.full(self.store.value)
        if self.level == len(self.store.place.strides):
            self._to_memory(point, value, starts)
            return
        total = self._totals[0 if self.across_lanes else point.variables[-1]]  # type: ignore[index]
        current = total.get()
        if self._is_widened:
            total.set(partwise(Value.__add__, current, self._widened(point, value)))
            return
        total.set(point.combine(self.store, current, padded(point.f, value, self._identity(point, width(current)))))

    def end_block(self, point: Point) -> None:
        """Moves a block's sum into double precision, keeping what that addition rounds off."""
        f, old = point.f, self._sum.get()
        term = partwise(lambda value: f.convert("fpext", value, F64), self._totals[0].get())
        new = partwise(Value.__add__, old, term)
        if self._is_compensated:
            self._error.set(partwise(_plus_rounding_error, self._error.get(), old, term, new))
        self._sum.set(new)
        self._totals[0].set(self._identity(point, self.lanes))

    def end(self, point: Point, starts: Sequence[Integer]) -> None:
        f = point.f
        if not self.across_lanes:
            for start, lanes in self.chunks:
                inside = point
                for _ in range(self.level, len(self.store.place.strides) - 1):
                    inside = inside.within(0)
                total = self._totals[start].get()
                total = f.convert("fptrunc", real_only(total), F32) if self._is_widened else total
                self._to_memory(inside.within(start, lanes), total, starts)
        elif self.is_blocked:
            total = self._sum.get()
            if self._is_compensated:  # the error is NaN once the sum is infinite
                total = partwise(lambda s, e: f.select(e.eq(e), s + e, s), total, self._error.get())
            total = folded(f, total, lambda a, b: partwise(Value.__add__, a, b))
            if self.dtype.char in "fF":
                total = partwise(lambda value: f.convert("fptrunc", value, F32), total)
            self._to_memory(point, total, starts)
        else:
            self._to_memory(
                point, folded(f, self._totals[0].get(), lambda a, b: point.combine(self.store, a, b)), starts
            )

    def _to_memory(self, point: Point, value: Element, starts: Sequence[Integer]) -> None:
        """What memory holds counts only after the first trip of the folded loops further out."""
        f, place, lanes = point.f, self.store.place, width(value)
        where = point.pointer(place), point.position(place)
        if self.outer_folds:
            first, *others = [f.compare("eq", point.variables[loop], starts[loop]) for loop in self.outer_folds]
            for other in others:
                first &= other
            held = elements.load(f, self.dtype, *where, lanes, point.stride(place))
            held = partwise(lambda a, b: f.select(first, a, b), self._identity(point, lanes), held)
            value = point.combine(self.store, held, value)
        elements.store(f, self.dtype, value, *where, point.stride(place))


def _plus_rounding_error(error: Value, a: Value, b: Value, total: Value) -> Value:
    """Knuth's two-sum."""
    b_part = total - a
    return error + ((a - (total - b_part)) + (b - b_part))
