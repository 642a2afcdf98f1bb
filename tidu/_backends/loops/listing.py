"""A loop nest as a flat listing that mentions no particular memory, so that equal nests share one kernel."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tidu._backends.loops.expressions import Affine, Expr, Op, in_order
from tidu._backends.loops.nest import Nest, Slot, Write
from tidu._backends.memory import Address
from tidu_rules.built_in import Elementwise
from tidu_rules.sizes import Dim, Shape
from tidu_rules.source import Source

# Accesses further apart get a pointer each, so that the distance is not compiled in.
_NEAR = 16


class Parameter(NamedTuple):
    """The kernel's argument at `index`: a size or a pointer."""

    index: int  # type: ignore[assignment]


Number: TypeAlias = int | Parameter


class Place(NamedTuple):
    """`offset` plus each loop's variable times its stride: a number, or that many elements past `pointer`."""

    pointer: Parameter | None
    offset: Number
    strides: tuple[Number, ...]


class Line(NamedTuple):
    """An `Expr`, whose arguments are the numbers of earlier lines. `loops` has a bit for each that it varies in."""

    op: Op
    dtype: np.dtype[Any]
    args: tuple[int, ...]
    data: Any
    place: Place | None
    loops: int


class Store(NamedTuple):
    """A `Statement`. One that is `deferred` writes memory that the nest also reads, so it must follow all the loads."""

    kind: Write
    place: Place
    value: int
    combine: Elementwise | None
    dynamic: int | None
    deferred: bool


class Listing(NamedTuple):
    extents: tuple[Number, ...]
    lines: tuple[Line, ...]
    stores: tuple[Store, ...]

    @property
    def fingerprint(self) -> str:
        # As numbers 0.0 and -0.0 are equal, so constants are compared by their bytes.
        return _fingerprint(self, b"".join([line.data.tobytes() for line in self.lines if line.op == "constant"]))


@functools.lru_cache(1024)
def _fingerprint(listing: Listing, constants: bytes) -> str:
    lines = [(x.op, x.dtype.char, x.args, x.op == "guard" and x.data, x.place) for x in listing.lines]
    stores = [(x.kind.name, x.place, x.value, x.combine, x.dynamic, x.deferred) for x in listing.stores]
    return hashlib.blake2b(repr((listing.extents, lines, stores, constants)).encode(), digest_size=16).hexdigest()


class Loop(NamedTuple):
    """A loop that stands for one or more of a nest's, and steps as its loop `variable` does."""

    extent: Dim
    variable: int


class Listed(NamedTuple):
    """A listing, the values of its parameters, and the lines whose indices it checks."""

    listing: Listing
    arguments: tuple[Dim | Address, ...]
    checks: tuple[Source | None, ...]


def expressions_of(nest: Nest) -> list[Expr]:
    return in_order([root for statement in nest.statements for root in statement.roots])


def coalesced_loops(nest: Nest, expressions: Sequence[Expr]) -> list[Loop]:
    """The nest's loops, with neighbours joined wherever every access walks them as one."""
    walks = {s.target.strides for s in nest.statements} | {e.affine.strides for e in expressions if e.affine}
    loops: list[Loop] = []
    for variable, extent in enumerate(nest.extents):
        if loops and all(strides[variable - 1] == strides[variable] * extent for strides in walks):
            extent = loops.pop().extent * extent
        loops.append(Loop(extent, variable))
    return loops


def list_nest(nest: Nest, expressions: Sequence[Expr], loops: Sequence[Loop], generic: bool = False) -> Listed:
    """The listing of `nest` with `loops`, outermost first. A `generic` one takes even known sizes as parameters."""
    arguments: list[Dim | Address] = []
    sizes: dict[Dim, Parameter] = {}
    walks: dict[Shape, tuple[tuple[Number, ...], int]] = {}
    pointers: dict[Slot, list[tuple[Dim, Parameter]]] = {}

    def parameter(value: Dim | Address) -> Parameter:
        arguments.append(value)
        return Parameter(len(arguments) - 1)

    def number(dim: Dim) -> Number:
        if type(dim) is int:
            return parameter(dim) if generic and dim not in (0, 1) else dim
        return sizes.get(dim) or sizes.setdefault(dim, parameter(dim))

    def walk(steps: Shape) -> tuple[tuple[Number, ...], int]:
        """The strides in `loops`, and the bits of those that move."""
        strides = tuple([number(steps[loop.variable]) for loop in loops])
        return walks.setdefault(steps, (strides, sum(1 << i for i, stride in enumerate(strides) if stride != 0)))

    def place(affine: Affine, slot: Slot | None) -> Place:
        strides, _ = walks.get(affine.strides) or walk(affine.strides)
        if slot is None:
            return Place(None, number(affine.offset), strides)
        for origin, pointer in pointers.setdefault(slot, []):
            if type(distance := affine.offset - origin) is int and (loops or abs(distance) <= _NEAR):
                return Place(pointer, distance, strides)
        buffer, start = slot.address
        pointer = parameter(Address(buffer, start + affine.offset * slot.type.dtype.itemsize))
        pointers[slot].append((affine.offset, pointer))
        return Place(pointer, 0, strides)

    numbers: dict[Expr, int] = {}
    lines: list[Line] = []
    for expr in expressions:
        args = tuple(map(numbers.__getitem__, expr.args))
        where = expr.affine and place(expr.affine, expr.data.home if expr.op == "load" else None)
        varies = walks[expr.affine.strides][1] if where else 0
        for arg in args:
            varies |= lines[arg].loops
        numbers[expr] = len(lines)
        lines.append(
            Line(expr.op, expr.dtype, args, expr.data if expr.op in ("constant", "guard") else None, where, varies)
        )
    read = set(pointers)
    stores = []
    for s in nest.statements:
        home, dynamic = s.slot.home, None if s.dynamic is None else numbers[s.dynamic]
        stores.append(Store(s.kind, place(s.target, home), numbers[s.value], s.combine, dynamic, home in read))
    listing = Listing(tuple(number(loop.extent) for loop in loops), tuple(lines), tuple(stores))
    return Listed(listing, tuple(arguments), tuple(dict.fromkeys(e.data for e in expressions if e.op == "checked")))
