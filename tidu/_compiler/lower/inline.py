"""Expands the calls of a lowered graph, which leaves the core graph."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from computegraph import LocalValueId, Node, OperationRole
from tidu._compiler.lower.environment import CALLER
from tidu._compiler.lower.lower import call
from tidu_rules.operation import ArrayGraph, ArrayNode, Operation
from tidu_rules.roles import ADJOINT
from tidu_rules.source import Source


def inline(lowered: ArrayGraph, caller: ArrayNode | None = None) -> ArrayGraph:
    """Each new node's `origin` is the id of the node of `lowered` that it came from, and it has that node's source.

    A definition that replays the user's own code, such as a checkpointed function, keeps the lines of that code.
    """
    types: list[Any] = list(lowered.input_types)
    nodes: list[ArrayNode] = []
    plain: set[Operation] = set()  # those known to hold no graph
    loops: dict[tuple[Operation, Source | None, OperationRole], Operation] = {}

    def splice(graph: ArrayGraph, operands: Sequence[int], origin: int | None, caller: ArrayNode | None) -> list[int]:
        renamed: list[LocalValueId] = [-1] * len(graph.types)
        for id, operand in zip(graph.inputs, operands):
            renamed[id] = operand
        for node in graph.nodes:
            node = node if caller is None else _called_from(node, caller)
            operation, inputs = node.operation, tuple([renamed[i] for i in node.inputs])
            came_from = node.id if origin is None else origin
            if operation not in plain:
                if operation.primitive is call:
                    for output, result in zip(node.outputs, splice(operation.params["body"], inputs, came_from, node)):
                        renamed[output] = result
                    continue
                if not operation.graphs:
                    plain.add(operation)
                else:
                    operation = with_inlined_bodies(node)
            first = len(types)
            types.extend(node.types)
            results = tuple(range(first, len(types)))
            for output, result in zip(node.outputs, results):
                renamed[output] = result
            nodes.append(Node(len(nodes), operation, inputs, results, node.types, node.role, node.source, came_from))
        return [renamed[id] for id in graph.outputs]

    def with_inlined_bodies(node: ArrayNode) -> Operation:
        key = node.operation, node.source, node.role
        if key not in loops:
            loops[key] = node.operation.with_graphs(lambda body: inline(body, node))
        return loops[key]

    inputs = tuple(range(len(types)))
    outputs = tuple(splice(lowered, inputs, None, caller))
    return dataclasses.replace(lowered, inputs=inputs, nodes=tuple(nodes), outputs=outputs, types=tuple(types))


def _called_from(node: ArrayNode, caller: ArrayNode) -> ArrayNode:
    source = caller.source if node.source is None or node.source.file == CALLER.file else node.source
    if caller.role is ADJOINT:
        return node._replace(role=ADJOINT, source=source and source._replace(backward=True))
    return node if source is node.source else node._replace(source=source)
