"""Writes a graph node by node. An array that is dead after a write to it is written in place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from tidu._backends.cpu.sequential.arrays import Array, Recipe, View, is_tiny, reads_from, uniform
from tidu._backends.cpu.sequential.entries import Entries
from tidu_rules.operation import ArrayGraph, ArrayNode
from tidu_rules.primitive import Primitive

_MOST_REPEATED_COST = 2  # of a recipe that is followed for each of several uses
_DEEPEST_RECIPE = 24  # a deeper one is stored, since following a recipe recurses in Python

Writers: TypeAlias = Mapping[Primitive, Callable[["GraphWriter", ArrayNode], Sequence[Array]]]


class GraphWriter:
    """`writers` serve the primitives that need memory. `loops` tells how many loops are around the graph."""

    def __init__(self, entries: Entries, writers: Writers, graph: ArrayGraph, loops: int) -> None:
        self.entries, self.arrays, self.f = entries, entries.arrays, entries.f
        self.runtime, self.integers = self.arrays.runtime, entries.integers
        self.graph, self.loops, self._writers = graph, loops, writers
        self.live: dict[int, Array] = {}
        self._uses = Counter([*graph.outputs, *(id for node in graph.nodes for id in node.inputs)])
        self._spare: dict[int, View] = {}  # for an output, the home in which it may be made directly

    def within(self, graph: ArrayGraph, is_loop: bool = False) -> GraphWriter:
        return GraphWriter(self.entries, self._writers, graph, self.loops + is_loop)

    def results(self, inputs: Sequence[Array]) -> list[Array]:
        """Any of the `inputs` that is writable may be overwritten."""
        self._keep(self.graph.inputs, inputs)
        for node in self.graph.nodes:
            write = self._writers.get(node.operation.primitive)
            results = write(self, node) if write else [self.entries.result(node, [self.live[i] for i in node.inputs])]
            self._uses.subtract(node.inputs)
            for id in node.inputs:
                if not self._uses[id]:
                    self.live.pop(id, None)
            self._keep(node.outputs, results)
        return [self.live[id] for id in self.graph.outputs]

    def write_to(self, homes: Sequence[View], inputs: Sequence[Array]) -> None:
        """Leaves the results in `homes`. To save a copy, one may be built in its home if no input reads that."""
        for id, home in zip(self.graph.outputs, homes):
            if not is_tiny(home.type.shape) and not any(reads_from(x, home.block) for x in inputs):
                self._spare[id] = home
        self.arrays.settle(self.results(inputs), homes)

    def _keep(self, ids: Sequence[int], arrays: Sequence[Array]) -> None:
        for id, array in zip(ids, arrays, strict=True):
            if not self._uses[id]:
                continue
            if array.type.size == 1:
                array = uniform(array.type, self.arrays.at(array, (0,) * array.type.ndim))
            elif isinstance(array, Recipe):
                is_repeated = self._uses[id] > 1 and array.cost > _MOST_REPEATED_COST
                if is_repeated or array.depth > _DEEPEST_RECIPE or (array.cost and is_tiny(array.type.shape)):
                    array = self.arrays.write(array, self.new(id))
            self.live[id] = array

    def new(self, id: int) -> View:
        """Memory for the value `id`."""
        return self._spare.pop(id, None) or self.arrays.new(self.graph.types[id])

    def shared(self, id: int) -> Array:
        """The value `id`, for a graph that may read it many times, and not write it."""
        if self.live[id].cost:
            self.live[id] = self.arrays.stored(self.live[id])
        array = self.live[id]
        return replace(array, is_writable=False) if isinstance(array, View) else array

    def claimed(self, id: int, result: int) -> View:
        """The value `id`, in memory that no other live value reads, to be turned into the value `result`."""
        array = self.live[id]
        if not isinstance(array, View) or not array.is_writable or self._uses[id] > 1:
            return self.arrays.write(array, self.new(result))
        if is_tiny(array.type.shape) and not array.block.is_on_stack:
            return self.arrays.stored(array)  # which LLVM can keep in registers
        del self.live[id]
        for other, reader in self.live.items():
            if reads_from(reader, array.block):
                self.live[other] = self.arrays.stored(reader)
        return array
