"""Copies a graph node by node, merging equal nodes, and lets rules replace each as it arrives."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from computegraph import GraphBuilder
from computegraph.operation import PRIMARY, OperationRole
from tidu_rules.facts import Structure
from tidu_rules.operation import ArrayGraph, ArrayNode, Operation
from tidu_rules.primitive import Primitive
from tidu_rules.primitives import shapes
from tidu_rules.primitives.sources import Literal, constant
from tidu_rules.roles import ADJOINT
from tidu_rules.sizes import Shape
from tidu_rules.source import Source
from tidu_rules.subgraphs import subgraph
from tidu_rules.types import ArrayType

# Gives the new graph's value (or values) to use in place of an application, or None to leave it be.
Rule: TypeAlias = Callable[["Rewriter", Operation, tuple[int, ...]], Any]
# The rules for a primitive's structure are tried before its own.
Rules: TypeAlias = Mapping[Primitive | Structure, Sequence[Rule]]


class Rewriter:
    """What rules emit is rewritten in turn, so each rule must make its application strictly simpler."""

    def __init__(self, rules: Rules, exact: bool) -> None:
        self.rules, self.exact = rules, exact
        self.builder: GraphBuilder[Operation] = GraphBuilder()
        self.types: list[ArrayType] = self.builder.types
        self.producers: dict[int, ArrayNode] = {}
        self.broadcast_from: dict[int, int] = {}
        self._numbers: dict[int, Any] = {}
        self.source: Source | None = None
        self.role: OperationRole = PRIMARY
        self.origin: int | None = None
        self._emitted: dict[tuple[Operation, tuple[int, ...]], tuple[int, ...]] = {}

    def splice(self, graph: ArrayGraph, operands: Sequence[int]) -> list[int]:
        """Emits all of `graph`, and gives its outputs."""
        renamed, (source, role, origin) = dict(zip(graph.inputs, operands)), (self.source, self.role, self.origin)
        for node in graph.nodes:
            self.source, self.role, self.origin = node.source, node.role, node.origin if origin is None else origin
            renamed.update(zip(node.outputs, self.emit_all(node.operation, tuple([renamed[id] for id in node.inputs]))))
        self.source, self.role, self.origin = source, role, origin
        return [renamed[id] for id in graph.outputs]

    def emit_all(self, operation: Operation, inputs: tuple[int, ...]) -> tuple[int, ...]:
        outputs = self._emitted.get((operation, inputs))
        if outputs is None:
            outputs = self._rewritten(operation, inputs)
            outputs = self.add(operation, inputs) if outputs is None else outputs
            if not operation.effectful:
                self._emitted[operation, inputs] = outputs
        return outputs

    def _rewritten(self, operation: Operation, inputs: tuple[int, ...]) -> tuple[int, ...] | None:
        primitive = operation.primitive
        for rule in (*self.rules.get(primitive._facts.structure, ()), *self.rules.get(primitive, ())):
            if (result := rule(self, operation, inputs)) is not None:
                return (result,) if type(result) is int else tuple(result)
        return None

    def add(self, operation: Operation, inputs: Sequence[int]) -> tuple[int, ...]:
        """Appends an application as it is."""
        types = operation.result_types(tuple([self.types[id] for id in inputs]))
        outputs = self.builder.add_operation(operation, inputs, types, self.role, self.source, self.origin)
        for id in outputs:
            self.producers[id] = self.builder.nodes[-1]
        if operation.primitive is shapes.broadcast:
            self.broadcast_from[outputs[0]] = inputs[0]
        elif operation.primitive is constant and not types[0].ndim:
            self._numbers[outputs[0]] = operation.params["literal"].value
        return outputs

    def emit(self, primitive: Primitive, *inputs: int, **params: Any) -> int:
        return self.emit_all(primitive.bind(**params), inputs)[0]

    def constant(self, value: Any) -> int:
        return self.emit(constant, literal=Literal(value))

    def broadcast(self, id: int, shape: Shape) -> int:
        return id if self.types[id].shape == shape else self.emit(shapes.broadcast, id, shape=shape)

    def reshape(self, id: int, shape: Shape) -> int:
        return id if self.types[id].shape == shape else self.emit(shapes.reshape, id, shape=shape)

    def made_by(self, id: int, *primitives: Primitive) -> ArrayNode | None:
        node = self.producers.get(id)
        return node if node is not None and node.operation.primitive in primitives else None

    def uniform(self, id: int) -> int | None:
        """The scalar that every entry of a value equals, if there plainly is one."""
        id = self.broadcast_from.get(id, id)
        return None if self.types[id].ndim else id

    def number(self, id: int) -> Any:
        """The constant that every entry of a value equals, or None."""
        return self._numbers.get(self.broadcast_from.get(id, id))

    @property
    def may_reorder(self) -> bool:
        """Sums that a derivative gave rise to have no order that the user wrote."""
        return not self.exact and self.role is ADJOINT


def rewrite(graph: ArrayGraph, rules: Rules, exact: bool, numbers: Sequence[Any] = ()) -> ArrayGraph:
    """`numbers` take the place of the graph's last inputs, all of whose entries equal them."""
    rewriter, count = Rewriter(rules, exact), len(graph.inputs) - len(numbers)
    inputs = [rewriter.builder.add_input(type, key) for type, key in zip(graph.input_types[:count], graph.input_keys)]
    known = [rewriter.broadcast(rewriter.constant(x), t.shape) for x, t in zip(numbers, graph.input_types[count:])]
    copy = rewriter.builder.build(rewriter.splice(graph, [*inputs, *known]))
    return subgraph(copy, copy.inputs, copy.outputs)
