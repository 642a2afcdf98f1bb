"""The builder that records a graph without computing anything."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from computegraph import GraphBuilder, LocalValueId
from computegraph.operation import PRIMARY, OperationRole
from tidu._tracing.record.tracer import Tracer
from tidu_rules.builder import escaped
from tidu_rules.errors import Error, TraceError
from tidu_rules.operation import ArrayGraph, ArrayNode, Operation
from tidu_rules.primitives.shapes import broadcast
from tidu_rules.primitives.sources import Literal, constant
from tidu_rules.scope import SCOPE, current_source
from tidu_rules.types import ArrayType
from tidu_rules.values import Plain, PrimitiveValue, Value, type_of


def most_nodes() -> int:
    setting = os.environ.get("TIDU_MAX_GRAPH_NODES") or "1000000"
    if not setting.isdecimal():
        raise Error(f"TIDU_MAX_GRAPH_NODES must be a whole number, and is {setting!r}.")
    return int(setting)


class GraphValue(PrimitiveValue):
    """A value of the graph being recorded."""

    __slots__ = ("id",)

    def __init__(self, builder: Recorder, type: Any, id: LocalValueId) -> None:
        self.builder, self.type, self.id = builder, type, id


class Recording(NamedTuple):
    """A closed graph. Its first inputs stand for `captured`: values of enclosing transforms that the function used."""

    graph: ArrayGraph
    captured: tuple[PrimitiveValue, ...]


class Recorder(Tracer):
    stages = True
    finishing: Callable[[ArrayGraph], ArrayGraph] | None = None  # binds the sizes that were named on the way

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.graph: GraphBuilder[Any] = GraphBuilder()
        self.inputs: list[LocalValueId] = []
        self.captured: dict[PrimitiveValue, LocalValueId] = {}
        self._constants: dict[Operation, LocalValueId] = {}
        self._most_nodes = most_nodes()

    def add_input(self, type: ArrayType) -> GraphValue:
        self.inputs.append(self.graph.add_input(type))
        return GraphValue(self, type, self.inputs[-1])

    def append(
        self, operation: Any, inputs: Sequence[LocalValueId], types: Sequence[Any], role: OperationRole
    ) -> tuple[LocalValueId, ...]:
        return self.graph.add_operation(operation, inputs, types, role, current_source())

    def id_of(self, value: Value) -> LocalValueId:
        """The id of any value here. A plain one becomes a constant, and one from further out a captured input."""
        if type(value) is GraphValue and value.builder is self:
            return value.id
        if not isinstance(value, PrimitiveValue):
            return self._constant(value)
        if value.builder.closed:
            raise escaped(value)
        if value not in self.captured:
            self.captured[value] = self.graph.add_input(value.type)
        return self.captured[value]

    def _constant(self, value: Plain) -> LocalValueId:
        if isinstance(value, np.ndarray) and value.size > 1 and 0 in value.strides:
            distinct = value[tuple(slice(None if stride else 1) for stride in value.strides)]
            if distinct.size < value.size:
                seed = self._constant(distinct.reshape(())[()] if distinct.size == 1 else distinct)
                operation = broadcast.bind(shape=value.shape)
                return self.append(operation, [seed], [type_of(value)], PRIMARY)[0]
        operation = constant.bind(literal=Literal(value))
        if operation not in self._constants:
            (self._constants[operation],) = self.append(operation, [], [type_of(value)], PRIMARY)
        return self._constants[operation]

    def apply(self, operation: Operation, operands: Sequence[Value]) -> Sequence[Value]:
        inputs, known = [self.id_of(operand) for operand in operands], self.graph.types
        types = operation.result_types(tuple([known[id] for id in inputs]))
        if len(self.graph.nodes) >= self._most_nodes:
            raise TraceError(
                f"{self.name} has recorded {self._most_nodes:,} operations, which is the limit. A loop that cannot "
                "be staged is unrolled: remove the reason, or write it with tidu.scan or tidu.fori_loop. "
                "TIDU_MAX_GRAPH_NODES changes the limit."
            )
        outputs = self.append(operation, inputs, types, scope.role if (scope := SCOPE.get()) else PRIMARY)
        return [GraphValue(self, type, id) for type, id in zip(types, outputs)]

    def proves_equal(self, a: Any, b: Any) -> bool:
        """They are if the same pure operations made them from the same values."""
        pending, seen = [(a.id, b.id)], set()
        while pending:
            pair = pending.pop()
            if pair[0] != pair[1] and pair not in seen:
                seen.add(pair)
                first, second = map(self.producer, pair)
                if not (first and second) or first.operation != second.operation or first.operation.effectful:
                    return False
                if first.outputs.index(pair[0]) != second.outputs.index(pair[1]):
                    return False
                pending += itertools.zip_longest(first.inputs, second.inputs, fillvalue=-1)
        return True

    def producer(self, id: LocalValueId) -> ArrayNode | None:
        return next((node for node in reversed(self.graph.nodes) if id in node.outputs), None)

    def finish(self, outputs: Sequence[Value]) -> Recording:
        ids = [self.id_of(output) for output in outputs]
        graph = self.graph.build(ids, [*self.captured.values(), *self.inputs])
        return Recording(self.finishing(graph) if self.finishing else graph, tuple(self.captured))


def record(name: str, function: Callable[..., Sequence[Value]], types: Sequence[ArrayType]) -> Recording:
    """The graph of `function`, which takes and returns values, at `types`."""
    with Recorder(name) as recorder:
        return recorder.finish(function(*[recorder.add_input(type) for type in types]))
