"""`argmax` and `argmin`. As in NumPy the first of equals wins, and a NaN beats any number."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tidu._backends.cpu import elements
from tidu._backends.cpu.elements.element import DType
from tidu._backends.cpu.llvm.builder import I1, I64, Function, Value, Variable
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.routines.columns import Columns, across, column_task, is_one_column
from tidu._backends.cpu.routines.task import Request, Task
from tidu_rules.built_in import Elementwise
from tidu_rules.costs import NANOSECONDS_A_SEARCHED_ENTRY
from tidu_rules.primitives import arithmetic, logic

VECTORS_A_BLOCK = 4  # enough independent comparisons to hide their latency
BLOCKS_A_STRETCH = 128  # enough to hide the fold of a block's lanes at the end of each
_BOOL = np.dtype(bool)


def extremum_index(request: Request) -> list[Task] | str:
    """The position along `axis` of the greatest element if `largest`, else of the least."""
    dtype, largest = request.inputs[0].dtype, bool(request.params["largest"])
    if not elements.supports(logic.greater, (dtype, dtype), _BOOL):
        return f"there is no native ordering of {dtype}"
    length = request.typical(request.inputs[0].shape[request.params["axis"]])
    is_long = is_one_column(request) and length >= _block_lanes(request.target, dtype)
    write = partial(_write, dtype, largest, is_long)
    task = column_task(request, f"extremum_index largest={largest} long={is_long}", write, NANOSECONDS_A_SEARCHED_ENTRY)
    name = "argmax" if largest else "argmin"
    return [replace(task, failure=(ValueError, f"attempt to get {name} of an empty sequence"))]


def _block_lanes(target: Target, dtype: DType) -> int:
    return min(VECTORS_A_BLOCK * target.vector_bytes // dtype.itemsize, 64)


def _write(dtype: DType, largest: bool, is_long: bool, f: Function, target: Target, columns: Columns) -> None:
    with f.when(columns.length.eq(0), unlikely=True):
        f.leave(1)
    search = _Search(f, target, dtype, largest, columns)
    if is_long:
        f.store(search.along_one_column(), columns.result, columns.slab)
        return
    widths = [vectors * target.vector_bytes // 8 for vectors in (VECTORS_A_BLOCK, 1)]  # counted in indices
    for column, lanes in across(f, columns, *widths):
        f.store(search.down_columns(column, lanes), columns.result, columns.slab * columns.width + column)


@dataclass(frozen=True)
class _Search:
    """Two ways to search a slab that has at least one row."""

    f: Function
    target: Target
    dtype: DType
    largest: bool
    columns: Columns

    def down_columns(self, column: Value | int, lanes: int) -> Value:
        """One pass with no branches, a column in each lane."""
        f, first = self.f, self._load(0, column, lanes)
        best, index = f.variable(first.type, first), f.variable(I64.times(lanes), 0)
        with f.loop(1, self.columns.length) as row:
            self._challenge(best, index, self._load(row, column, lanes), row)
        return index.get()

    def _challenge(self, best: Variable, index: Variable, element: Value, place: Value) -> None:
        leader = best.get()
        holds = self._test(logic.less_equal if self.largest else logic.greater_equal, element, leader)
        holds |= self._test(logic.isnan, leader)
        best.set(self.f.select(holds, leader, element))
        index.set(self.f.select(holds, index.get(), place))

    def along_one_column(self) -> Value:
        """Finds the first stretch with the extreme value, and then its place, so that no vector of indices is kept."""
        f, length, lanes = self.f, self.columns.length, _block_lanes(self.target, self.dtype)
        whole = length - length % lanes
        first, stretch = self._load(0, 0, 1), BLOCKS_A_STRETCH * lanes
        best, index = f.variable(first.type, first), f.variable(I64, 0)
        with f.loop(0, length, stretch) as start:
            stop = f.intrinsic("smin", start + stretch, length)
            self._challenge(best, index, self._extreme_value(start, stop, lanes), start)
        extreme = best.get()

        def is_found(lanes: int) -> Value:
            element = self._load(index.get(), 0, lanes)
            found = element.eq(extreme) | self._test(logic.isnan, element)
            return found if lanes == 1 else f.call(f"llvm.vector.reduce.or.{found.type.suffix}", I1, found)

        # The bounds hold even if another thread changes the array between the passes.
        for step, stop in ((lanes, whole), (1, length - 1)):
            with f.forever() as done:
                f.break_if(index.get() >= stop, done)
                f.break_if(is_found(step), done)
                index.set(index.get() + step)
        return f.intrinsic("smin", index.get(), length - 1)

    def _extreme_value(self, start: Value, stop: Value, lanes: int) -> Value:
        f, first, whole = self.f, self._load(start, 0, 1), stop - stop % lanes
        partials = f.variable(first.type.times(lanes), first)
        with f.loop(start, whole, lanes) as row:
            partials.set(self._better(partials.get(), self._load(row, 0, lanes)))
        folded = partials.get()
        while lanes > 1:
            lanes //= 2
            folded = self._better(*(f.shuffle(folded, folded, range(half, half + lanes)) for half in (0, lanes)))
        extreme = f.variable(first.type, folded)
        with f.loop(whole, stop) as row:
            extreme.set(self._better(extreme.get(), self._load(row, 0, 1)))
        return extreme.get()

    def _load(self, row: Value | int, column: Value | int, lanes: int) -> Value:
        columns = self.columns
        position = (columns.slab * columns.length + row) * columns.width + column
        return elements.real_only(elements.load(self.f, self.dtype, columns.source, position, lanes))

    def _better(self, *pair: Value) -> Value:
        primitive = arithmetic.maximum if self.largest else arithmetic.minimum
        return elements.real_only(elements.apply(self.f, self.target, primitive, pair, [self.dtype] * 2, self.dtype))

    def _test(self, primitive: Elementwise, *operands: Value) -> Value:
        dtypes = [self.dtype] * len(operands)
        return elements.real_only(elements.apply(self.f, self.target, primitive, operands, dtypes, _BOOL))
