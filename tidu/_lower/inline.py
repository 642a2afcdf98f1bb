"""Expands the calls of a lowered graph, which leaves the core graph."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from computegraph import LocalValueId, Node
from tidu._lower.environment import CALLER
from tidu._lower.lower import call
from tidu_rules.operation import ArrayGraph, ArrayNode, Operation
from tidu_rules.source import Source


def inline(lowered: ArrayGraph, caller: Source | None = None) -> ArrayGraph:
    """Each new node's `origin` is the id of the node of `lowered` that it came from, and it has that node's source.

    A definition that replays the user's own code, such as a checkpointed function, keeps the lines of that code.
    """
    types: list[Any] = list(lowered.input_types)
    nodes: list[ArrayNode] = []
    plain: set[Operation] = set()  # those known to hold no graph
    loops: dict[tuple[Operation, Source | None], Operation] = {}

    def splice(graph: ArrayGraph, operands: Sequence[int], origin: int | None, caller: Source | None) -> list[int]:
        renamed: list[LocalValueId] = [-1] * len(graph.types)
        for id, operand in zip(graph.inputs, operands):
            renamed[id] = operand
        for id, operation, inputs, outputs, node_types, role, source, _ in graph.nodes:
            if caller is not None:
                source = _called_from(source, caller)
            inputs, came_from = tuple([renamed[i] for i in inputs]), id if origin is None else origin
            if operation not in plain:
                if operation.primitive is call:
                    for output, result in zip(outputs, splice(operation.params["body"], inputs, came_from, source)):
                        renamed[output] = result
                    continue
                if not operation.graphs:
                    plain.add(operation)
                else:
                    operation = with_inlined_bodies(operation, source)
            first = len(types)
            types.extend(node_types)
            results = tuple(range(first, len(types)))
            for output, result in zip(outputs, results):
                renamed[output] = result
            nodes.append(Node(len(nodes), operation, inputs, results, node_types, role, source, came_from))
        return [renamed[id] for id in graph.outputs]

    def with_inlined_bodies(operation: Operation, source: Source | None) -> Operation:
        if (operation, source) not in loops:
            loops[operation, source] = operation.with_graphs(lambda body: inline(body, source))
        return loops[operation, source]

    inputs = tuple(range(len(types)))
    outputs = tuple(splice(lowered, inputs, None, caller))
    return dataclasses.replace(lowered, inputs=inputs, nodes=tuple(nodes), outputs=outputs, types=tuple(types))


def _called_from(source: Source | None, caller: Source) -> Source:
    if source is None or source.file == CALLER.file:
        return caller
    return source._replace(backward=True) if caller.backward and not source.backward else source
