"""Gives each node its meaning in an environment, and changes no id, type or source of a node's own."""

from __future__ import annotations

import dataclasses
from typing import Any

from tidu._compiler.lower.environment import Environment
from tidu._compiler.lower.tapes import with_tapes
from tidu._tracing.record.replay import replay
from tidu_rules.caches import BoundedCache
from tidu_rules.errors import RuleError
from tidu_rules.operation import ArrayGraph, ArrayNode, Operation
from tidu_rules.primitive import Primitive
from tidu_rules.source import definition_source
from tidu_rules.subgraphs import GraphPrimitive
from tidu_rules.types import ArrayType

DEEPEST_DEFINITION = 40


class _DefinitionCall(Primitive):
    """Applies the definition `body`. It exists only between lowering and inlining, so it has no rules."""

    _built_in = True

    def _kernel(self, params: Any) -> Any:
        return lambda *operands: tuple(replay(params["body"], operands))


call = _DefinitionCall("call", replay, lambda *types, name, body: body.output_types)

Signature = tuple[Operation, tuple[ArrayType, ...]]
# A built-in's lowering reads no closure, so its definition serves every plan.
_BUILT_IN_CALLS: BoundedCache[tuple[Signature, frozenset[Primitive]], Operation] = BoundedCache(4096)


def lower(graph: ArrayGraph, environment: Environment | None = None) -> ArrayGraph:
    """`graph`, in which each operation is now run whole, or is a `call` to a definition, at every depth."""
    return _Lowering(environment or Environment()).graph(graph)


class _Lowering:
    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.declared: dict[Operation, Operation] = {}  # what means the same at all types
        self.defined: dict[Signature, Operation] = {}
        self.in_progress: list[Signature] = []

    def graph(self, graph: ArrayGraph) -> ArrayGraph:
        declared, nodes = self.declared, []
        graph = with_tapes(graph, call) if self.environment.has_tape else graph
        for node in graph.nodes:
            operation = declared.get(node.operation) or self.operation(graph, node)
            nodes.append(node if operation is node.operation else node._replace(operation=operation))
        return dataclasses.replace(graph, nodes=tuple(nodes))

    def operation(self, graph: ArrayGraph, node: ArrayNode) -> Operation:
        operation = node.operation
        signature = operation, tuple([graph.types[id] for id in node.inputs])
        if known := self.defined.get(signature):
            return known
        if signature in self.in_progress:  # a lowering that applies its own primitive unchanged asks for the `impl`
            return operation.with_graphs(self.graph)
        shared_key = signature, self.environment.declared.union(self.environment.lowerings)
        lowered = _BUILT_IN_CALLS.get(shared_key) or self.look_up(node, signature)
        if not self.environment.defines(operation):
            self.declared[operation] = lowered
            return lowered
        self.defined[signature] = lowered
        is_static = not operation.staged and not any(type.symbolic for type in signature[1])
        if operation.primitive._built_in and is_static and not isinstance(operation.primitive, GraphPrimitive):
            _BUILT_IN_CALLS.keep(shared_key, lowered)
        return lowered

    def look_up(self, node: ArrayNode, signature: Signature) -> Operation:
        definition = self.environment.look_up(*signature, node.source)
        if definition is None:
            return node.operation.with_graphs(self.graph)
        if len(self.in_progress) >= DEEPEST_DEFINITION:
            raise RuleError(
                f"the lowering of {definition.name} is nested {DEEPEST_DEFINITION} definitions deep. "
                "If it calls itself, give it a case in which it does not.",
                definition_source(node.operation.primitive._lowering),
            )
        self.in_progress.append(signature)
        body = self.graph(definition.body)
        self.in_progress.pop()
        return call.bind(name=definition.name, body=body)
