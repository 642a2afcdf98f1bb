"""Lays out a program's temporaries: in the arena, or in a block that a `Region` allocates.

A block holds its shared buffers, and then one copy of its private buffers for each thread.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tidu._backends.cpu.program import Let
from tidu._backends.cpu.runtime.liveness import Lifetime, Liveness
from tidu._backends.cpu.system import ALIGNMENT
from tidu._backends.memory import Buffer
from tidu._backends.offsets import Interval, assign_cells, assign_offsets
from tidu_rules.costs import estimate
from tidu_rules.sizes import Dim, Size, names_in, substitute

# Buffers whose addresses agree in their low bits compete for cache sets and stall loads, so round sizes get padding.
ROUND_SIZE, STAGGER = 2048, 5 * ALIGNMENT

ARENA, THREAD = "%arena", "%thread"

_OPERATORS: Mapping[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "min": min,
    "max": max,
    "//": lambda a, b: a // (b or 1),
    "%": lambda a, b: a % (b or 1),
}


class Place(NamedTuple):
    """`offset` bytes past the address in the register `base`."""

    base: str
    offset: Dim


@dataclass(frozen=True)
class Block:
    """One allocation: run `sizing`, put the address of `nbytes` bytes in `register`, and then run `pointers`."""

    register: str
    sizing: tuple[Let, ...]
    nbytes: Dim
    pointers: tuple[Let, ...]


@dataclass(frozen=True)
class Layout:
    places: dict[Buffer, Place]
    arena: Block
    regions: dict[int, Block]  # by the `id` of the step, since hashing a step would hash its whole body
    typical_bytes: int


def lay_out(liveness: Liveness, typical_sizes: Mapping[str, int], threads: int) -> Layout:
    """A buffer whose size is known when the run starts goes in the arena even if a `Region` holds it."""
    groups: dict[int | None, dict[Buffer, Lifetime]] = defaultdict(dict)
    for buffer, lifetime in liveness.temporaries.items():
        if not isinstance(buffer.nbytes, Size) or names_in(buffer.nbytes) <= liveness.fixed:
            groups[None][buffer] = lifetime
        elif lifetime.region is None:
            raise ValueError(f"a buffer of {buffer.nbytes} bytes must be inside a Region")
        else:
            groups[id(lifetime.region)][buffer] = lifetime
    places: dict[Buffer, Place] = {}
    typical = dict(typical_sizes)
    _estimate_lets(liveness.fixed_lets, typical)
    arena = _block(ARENA, groups.pop(None, {}), typical, threads, places)
    regions = {
        key: _block(f"%region{index}", group, typical, threads, places)
        for index, (key, group) in enumerate(groups.items())
        if key is not None
    }
    _estimate_lets(arena.sizing, typical)
    return Layout(places, arena, regions, _estimate(arena.nbytes, typical))


def _block(
    register: str, group: dict[Buffer, Lifetime], typical: Mapping[str, int], threads: int, places: dict[Buffer, Place]
) -> Block:
    sizing: list[Let] = []
    shared, shared_bytes = _pack(f"{register}.", {b: t for b, t in group.items() if not b.private}, typical, sizing)
    private, stride = _pack(f"{register}.private", {b: t for b, t in group.items() if b.private}, typical, sizing)
    # A register for each symbolic offset leaves the executor one multiplication to spend on the index of a loop.
    pointers: dict[Size, Let] = {}
    for buffer, offset in shared.items():
        if isinstance(offset, Size) and offset not in pointers:
            pointers[offset] = Let(f"{register}.pointer{len(pointers)}", Size.named(register), "+", offset)
        places[buffer] = Place(pointers[offset].register, 0) if isinstance(offset, Size) else Place(register, offset)
    scratch = shared_bytes + stride * Size.named(THREAD)
    for buffer, offset in private.items():
        places[buffer] = Place(register, scratch + offset)
    return Block(register, tuple(sizing), shared_bytes + threads * stride, tuple(pointers.values()))


def _pack(
    prefix: str, group: dict[Buffer, Lifetime], typical: Mapping[str, int], sizing: list[Let]
) -> tuple[dict[Buffer, Dim], Dim]:
    """Offsets and a total: first the buffers of constant size, then cells whose sizes `sizing` comes to compute."""
    constant = {
        buffer: Interval(first, last, _padded(int(buffer.nbytes)))
        for buffer, (first, last, _) in group.items()
        if not isinstance(buffer.nbytes, Size)
    }
    starts, constant_bytes = assign_offsets(list(constant.values()))
    offsets: dict[Buffer, Dim] = dict(zip(constant, starts))

    symbolic = [buffer for buffer in group if buffer not in constant]
    guesses = {nbytes: _estimate(nbytes, typical) for nbytes in {buffer.nbytes for buffer in symbolic}}
    cells: dict[int, list[Buffer]] = defaultdict(list)
    intervals = [Interval(group[buffer].first, group[buffer].last, guesses[buffer.nbytes]) for buffer in symbolic]
    for buffer, cell in zip(symbolic, assign_cells(intervals)):
        cells[cell].append(buffer)
    end: Dim = constant_bytes
    for cell, buffers in cells.items():
        offsets.update(dict.fromkeys(buffers, end))
        name = f"{prefix}{cell}"
        largest: Dim = 0
        for nbytes in dict.fromkeys(buffer.nbytes for buffer in buffers):
            sizing.append(Let(name, largest, "max", nbytes))
            largest = Size.named(name)
        sizing.append(Let(name, end + largest + (STAGGER + ALIGNMENT - 1), "//", ALIGNMENT))
        end = ALIGNMENT * largest
    return offsets, end


def _padded(nbytes: int) -> int:
    aligned = -(-nbytes // ALIGNMENT) * ALIGNMENT
    return aligned + STAGGER if aligned and aligned % ROUND_SIZE == 0 else aligned


def _estimate(dim: Dim, typical: Mapping[str, int]) -> int:
    return estimate(substitute(dim, typical))


def _estimate_lets(lets: Sequence[Let], typical: dict[str, int]) -> None:
    for let in lets:
        typical[let.register] = _OPERATORS[let.op](_estimate(let.a, typical), _estimate(let.b, typical))
