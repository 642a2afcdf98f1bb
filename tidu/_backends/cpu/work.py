"""A kernel with its arguments, in a form that can run whole or be cut into parts for threads."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.nests.kernel import nest_kernel
from tidu._backends.cpu.nests.shaping import nanoseconds_per_point, native_lanes, ordered_loops, vector_lanes
from tidu._backends.cpu.program import KernelCall, Step
from tidu._backends.cpu.routines.task import BEGIN, END, Task
from tidu._backends.loops.expressions import Affine, Expr, Expressions
from tidu._backends.loops.listing import Loop, expressions_of, list_nest
from tidu._backends.loops.nest import Nest, Slot, Statement, Write
from tidu._backends.memory import Address
from tidu_rules.costs import NANOSECONDS_A_PART, estimate
from tidu_rules.errors import located
from tidu_rules.primitives.arithmetic import add
from tidu_rules.sizes import Dim, element_count, substitute
from tidu_rules.source import Source
from tidu_rules.types import ArrayType

_CACHE_LINE = 64
_MOST_TERMS_A_PART = 2048


class Access(NamedTuple):
    """An access to a slot. Cut into any divisor of `shares` equal parts, each part of the work keeps to its own part
    of the slot. So one share promises nothing.
    """

    slot: Slot
    writes: bool
    shares: Dim = 1


@dataclass(frozen=True)
class Part:
    """Part `index` of `count`, which is at most `most`, has the items from `begin` to `end`.

    Both are multiples of `multiple`, unless at the very end.
    """

    index: Dim
    count: Dim
    most: Dim
    begin: Dim
    end: Dim
    multiple: int


@dataclass
class Work:
    label: int
    items: Dim  # how many independent pieces there are
    points: Dim  # the time is proportional to this
    nanoseconds: float
    accesses: list[Access] = field(default_factory=list)
    cut_cost: float = 0.0  # nanoseconds that each further part adds
    least_parts: int = 1  # with fewer, one running total would take too many terms
    most_parts: int = 1 << 30
    granule: int = 1  # parts are best cut at multiples of this

    def whole(self) -> list[Step]:
        raise NotImplementedError

    def part(self, part: Part) -> tuple[list[Step], list[Step]]:
        """The steps for one part, and those that follow once all parts are done."""
        raise NotImplementedError


class TaskWork(Work):
    def __init__(
        self,
        label: int,
        task: Task,
        source: Source | None,
        accesses: list[Access],
        points: Dim = 1,
        cut_cost: float = 0.0,
    ) -> None:
        super().__init__(label, task.items, points, task.nanoseconds, accesses, cut_cost)
        self._task, failure = task, task.failure
        self._failure = failure and (lambda: failure[0](located(failure[1], source)))

    def _call(self, begin: Dim, end: Dim) -> list[Step]:
        bounds = {str(BEGIN): begin, str(END): end}
        words = tuple(
            Address(word.buffer, substitute(word.offset, bounds))
            if isinstance(word, Address)
            else substitute(word, bounds)
            for word in self._task.arguments
        )
        return [KernelCall(self._task.kernel, words, self._failure)]

    def whole(self) -> list[Step]:
        return self._call(0, self.items)

    def part(self, part: Part) -> tuple[list[Step], list[Step]]:
        return self._call(part.begin, part.end), []


def serial_call(nest: Nest, target: Target) -> KernelCall:
    """A nest that is too small to be worth threads or tiles, with none of the analysis for either."""
    expressions = expressions_of(nest)
    listing, arguments, checks = list_nest(nest, expressions, ordered_loops(nest, expressions, target))
    lanes = native_lanes(expressions, target) if nest.extents else 1
    return KernelCall(nest_kernel(listing, lanes), arguments, _failure_of(checks))


class NestWork(Work):
    """A loop nest, cut along its outermost loop."""

    def __init__(
        self, label: int, nest: Nest, target: Target, generic: bool = False, may_reorder: bool = False
    ) -> None:
        self._nest, self._target, self._generic = nest, target, generic
        self._expressions = expressions = expressions_of(nest)
        self._loops = ordered_loops(nest, expressions, target)
        self._lanes = vector_lanes(nest, expressions, target) if nest.extents else 1
        points = element_count(nest.extents)
        super().__init__(label, 1, points, estimate(points) * nanoseconds_per_point(nest, expressions, target))
        places = [(e.data, False, None if e.args else e.affine) for e in expressions if e.op == "load"]
        places += [(s.slot, True, None if s.dynamic else s.target) for s in nest.statements]
        self.accesses = [Access(slot, writes, self._shares(slot, affine)) for slot, writes, affine in places]
        if self._loops and all(s.kind is not Write.SCATTER or self._is_apart(s) for s in nest.statements):
            self.items, self.granule = self._loops[0].extent, self._lanes if len(self._loops) == 1 else 1
            self.cut_cost = NANOSECONDS_A_PART + sum(
                estimate(element_count(loop.extent for loop in self._kept(s))) for s in self._partial
            )
            if len(self._loops) > 1 and any(s.combine is add and self._kept(s) for s in self._partial):
                self.least_parts = 1 + estimate(self.items) // _MOST_TERMS_A_PART
        elif may_reorder and (copies := self._affordable_copies()) > 1:
            self.items, self.granule = self._loops[0].extent, self._lanes if len(self._loops) == 1 else 1
            self.most_parts, self.cut_cost = copies, self.nanoseconds

    def _affordable_copies(self) -> int:
        """For a nest that only adds into one small array: how many parts may each add into a copy of their own."""
        statements = self._nest.statements
        if any(
            s.kind is not Write.SCATTER or s.combine is not add or s.slot is not statements[0].slot for s in statements
        ):
            return 1
        size, points = statements[0].slot.type.size, self.points
        return (
            points * len(statements) // (2 * size) if self._loops and type(points) is type(size) is int and size else 1
        )

    def _shares(self, slot: Slot, affine: Affine | None) -> Dim:
        if affine is None or not self._loops:
            return 1
        (extent, variable), *inner = self._loops
        stride = affine.strides[variable]
        steps = [affine.strides[loop.variable] * (loop.extent - 1) for loop in inner]
        if extent * stride != slot.type.size or not all(type(n) is int for n in (stride, affine.offset, *steps)):
            return 1
        low, high = (affine.offset + sum(bound(step, 0) for step in steps) for bound in (min, max))
        return extent if low >= 0 and high < stride else 1

    def _is_apart(self, statement: Statement) -> bool:
        return statement.dynamic is None and self._shares(statement.slot, statement.target) != 1

    @functools.cached_property
    def _partial(self) -> list[Statement]:
        """The reductions that fold the loop that is cut, so that each part has a partial result."""
        variable = self._loops[0].variable
        return [s for s in self._nest.statements if s.kind is Write.REDUCE and s.target.strides[variable] == 0]

    def _kept(self, statement: Statement) -> list[Loop]:
        return [loop for loop in self._loops if statement.target.strides[loop.variable] != 0]

    def _call(self, nest: Nest, part: Part | None) -> list[Step]:
        listing, arguments, checks = list_nest(nest, self._expressions, self._loops, self._generic)
        failure = _failure_of(checks)
        if part is None:
            return [KernelCall(nest_kernel(listing, self._lanes), arguments, failure)]
        kernel = nest_kernel(listing, self._lanes, len(arguments), part.multiple % self.granule == 0)
        return [KernelCall(kernel, (*arguments, part.begin, part.end), failure)]

    def whole(self) -> list[Step]:
        return self._call(self._nest, None)

    def part(self, part: Part) -> tuple[list[Step], list[Step]]:
        if self.most_parts < Work.most_parts:
            return self._part_with_own_copy(part)
        statements, after = list(self._nest.statements), []
        for statement in self._partial:
            redirected, totals = self._with_partial_results(statement, part)
            statements[statements.index(statement)] = redirected
            after += NestWork(self.label, totals, self._target, generic=True).whole()
        return self._call(Nest(self._nest.extents, statements, []), part), after

    def _part_with_own_copy(self, part: Part) -> tuple[list[Step], list[Step]]:
        (first, *_), make = self._nest.statements, Expressions().make
        size, dtype = first.slot.type.size, first.slot.type.dtype
        row = size + _CACHE_LINE // dtype.itemsize
        rows, start = Slot(ArrayType((part.most * row,), dtype)), part.index * row
        zeros = Statement(Write.ASSIGN, rows, Affine(start, (1,)), make("constant", dtype, data=dtype.type(0)))
        total = Statement(
            Write.SCATTER, first.slot, Affine(0, (0, 1)), make("load", dtype, (), rows, Affine(0, (row, 1))), add
        )
        clear, gather = (
            NestWork(self.label, Nest(extents, [statement], []), self._target, generic=True).whole()
            for extents, statement in (((size,), zeros), ((part.count, size), total))
        )
        redirected = [s._replace(slot=rows, target=s.target.shifted(start)) for s in self._nest.statements]
        return [*clear, *self._call(Nest(self._nest.extents, redirected, []), part)], gather

    def _with_partial_results(self, statement: Statement, part: Part) -> tuple[Statement, Nest]:
        """`statement` aimed at this part's own row of a new array, and the nest that folds the rows."""
        kept, dtype = self._kept(statement), statement.value.dtype
        strides: list[Dim] = [0] * len(self._nest.extents)
        row: Dim = 1
        for loop in reversed(kept):
            strides[loop.variable], row = row, row * loop.extent
        row += _CACHE_LINE // dtype.itemsize if len(self._loops) > 1 else 0  # so that threads do not share a line
        rows = Slot(ArrayType((part.most * row,), dtype))
        source = Affine(0, (row, *[strides[loop.variable] for loop in kept]))
        target = Affine(statement.target.offset, (0, *[statement.target.strides[loop.variable] for loop in kept]))
        load: Expr = Expressions().make("load", dtype, (), rows, source)
        totals = Nest(
            (part.count, *[loop.extent for loop in kept]), [statement._replace(target=target, value=load)], []
        )
        return statement._replace(slot=rows, target=Affine(part.index * row, tuple(strides))), totals


def _failure_of(checks: Sequence[Source | None]) -> Callable[[], Exception] | None:
    return functools.partial(index_error, checks) if checks else None


def index_error(sources: Sequence[Source | None]) -> Exception:
    known = [source for source in sources if source]
    lines = "".join(f"\n  {line}" for line in dict.fromkeys(source.quote() for source in known))
    return IndexError(f"an index is out of bounds{lines}" if known else located("an index is out of bounds"))
