"""An array is either in memory, or a recipe for each entry that is followed when the entry is needed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tidu._backends.cpu import elements
from tidu._backends.cpu.elements import Element, real_only
from tidu._backends.cpu.llvm.builder import PTR, Value
from tidu._backends.cpu.sequential.runtime import Block, Runtime
from tidu_rules.primitives.slices import Span
from tidu_rules.sizes import Dim, Shape
from tidu_rules.strides import dense_strides
from tidu_rules.types import ArrayType

Index: TypeAlias = tuple[Dim, ...]
Entry: TypeAlias = Any  # a `Dim` if its dtype is int64, and otherwise an `Element`

_MOST_UNROLLED_POINTS = 9  # of a tiny array, such as a 3 × 3 matrix, whose code has no loop


class Read(NamedTuple):
    """A block that an array's entries come from.

    With a `layout`, an offset and strides, each entry needs only the one that this layout has at the same index. An
    array may then be written over a view of that layout without a copy.
    """

    block: Block
    layout: tuple[Dim, Shape] | None = None


@dataclass(frozen=True)
class View:
    """Entries at distinct places in a block. The offset and the strides count entries."""

    type: ArrayType
    block: Block
    offset: Dim
    strides: Shape
    is_writable: bool = True

    cost = depth = 0

    @staticmethod
    def dense(type: ArrayType, block: Block, is_writable: bool = True) -> View:
        return View(type, block, 0, dense_strides(type.shape), is_writable)

    @property
    def reads(self) -> frozenset[Read]:
        strides = tuple(0 if n == 1 else stride for n, stride in zip(self.type.shape, self.strides))
        return frozenset([Read(self.block, (self.offset, strides))])

    def part(self, index: Sequence[Dim | Span]) -> View:
        """The axes beyond `index` are taken whole."""
        index = [*index, *[Span(0, n) for n in self.type.shape[len(index) :]]]
        offset = sum(s * (i.start if isinstance(i, Span) else i) for s, i in zip(self.strides, index))
        kept = [(i.size, s * i.step) for s, i in zip(self.strides, index) if isinstance(i, Span)]
        type = self.type.with_shape(size for size, _ in kept)
        return replace(self, type=type, offset=self.offset + offset, strides=tuple(stride for _, stride in kept))


@dataclass(frozen=True)
class Recipe:
    """`at(index)` writes the code for one entry, which has about that `cost` and recurses to that `depth`."""

    type: ArrayType
    at: Callable[[Index], Entry]
    reads: frozenset[Read] = frozenset()
    cost: int = 0
    depth: int = 0


Array: TypeAlias = View | Recipe


def uniform(type: ArrayType, entry: Entry) -> Recipe:
    return Recipe(type, lambda index: entry)


def derived(
    type: ArrayType, at: Callable[[Index], Entry], operands: Sequence[Array], cost: int = 0, aligned: bool = False
) -> Recipe:
    """It is `aligned` if each entry comes from those at the same index of its operands."""
    reads = frozenset(read if aligned else Read(read.block) for x in operands for read in x.reads)
    return Recipe(type, at, reads, cost + sum(x.cost for x in operands), 1 + max(x.depth for x in operands))


def reads_from(array: Array, block: Block) -> bool:
    return any(read.block is block for read in array.reads)


def is_tiny(shape: Shape) -> bool:
    return all(type(n) is int for n in shape) and math.prod(shape) <= _MOST_UNROLLED_POINTS


class Arrays:
    """Writes the code that reads, computes and stores entries."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.f, self.integers = runtime, runtime.f, runtime.integers

    def element(self, entry: Entry, dtype: np.dtype[Any]) -> Element:
        return self.integers.value(entry) if dtype == np.int64 else entry

    def entry(self, element: Element, dtype: np.dtype[Any]) -> Entry:
        return self.integers.named(real_only(element)) if dtype == np.int64 else element

    def number(self, number: Any) -> Entry:
        return int(number) if number.dtype == np.int64 else elements.constant(self.f, number.dtype, number, 1)

    def at(self, array: Array, index: Index) -> Entry:
        if isinstance(array, Recipe):
            return array.at(index)
        pointer, dtype = self._pointer(array, index), array.type.dtype
        with self.f.accessing(array.block.name):
            return self.entry(elements.load(self.f, dtype, pointer, 0, 1), dtype)

    def store(self, view: View, index: Index, entry: Entry) -> None:
        pointer, element = self._pointer(view, index), self.element(entry, view.type.dtype)
        with self.f.accessing(view.block.name):
            elements.store(self.f, view.type.dtype, element, pointer, 0)

    def _pointer(self, view: View, index: Index) -> Value:
        position = self.integers.value(view.offset + sum(stride * i for stride, i in zip(view.strides, index)))
        entry = f"[{view.type.dtype.itemsize} x i8]"
        return self.f.emit(PTR, f"getelementptr inbounds {entry}, {view.block.pointer}, {position}")

    def points(self, shape: Shape) -> Iterator[Index]:
        """`for index in points(shape)` writes loops over the shape, or writes its body for each of a few points."""
        if is_tiny(shape):
            yield from itertools.product(*map(range, shape))
        elif shape[0] == 1:
            yield from ((0, *rest) for rest in self.points(shape[1:]))
        elif 0 not in shape:
            with self.f.loop(0, self.integers.value(shape[0])) as counter:
                first = self.integers.below(counter, shape[0])
                yield from ((first, *rest) for rest in self.points(shape[1:]))

    def new(self, type: ArrayType) -> View:
        return View.dense(type, self.runtime.new_block(type.nbytes))

    def write(self, array: Array, target: View) -> View:
        for index in self.points(target.type.shape):
            self.store(target, index, self.at(array, index))
        return target

    def stored(self, array: Array) -> View:
        return self.write(array, self.new(array.type))

    def settle(self, arrays: Sequence[Array], homes: Sequence[View]) -> None:
        """Puts each array in its home, as if all were read before any is written."""
        pending = [(x, home) for x, home in zip(arrays, homes) if not (isinstance(x, View) and x.reads == home.reads)]
        while pending:
            readers = [
                sum(reads_from(x, home.block) for x, other in pending if other is not home) for _, home in pending
            ]
            array, home = pending.pop(readers.index(min(readers)))
            pending = [(self.stored(x) if reads_from(x, home.block) else x, other) for x, other in pending]
            is_safe = all(read in home.reads for read in array.reads if read.block is home.block)
            self.write(array if is_safe else self.stored(array), home)
