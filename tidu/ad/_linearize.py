"""Forward mode on a graph: each node's JVP rule, in order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from computegraph import Graph, LocalValueId
from tidu._tracing.record.recorder import GraphValue
from tidu.ad._rule_builder import LinearMap, RuleBuilder


def linearize(graph: Graph[Any], wrt: Sequence[int] | None = None) -> LinearMap:
    """The map from tangents of the inputs at the positions `wrt` (by default all) to tangents of the outputs.

    Each operation needs a method `jvp(builder, primals, outputs, tangents)`. The new graph refers to the values of
    `graph`, and copies none.

    >>> import numpy as np, tidu
    >>> linear = linearize(tidu.make_graph(np.sin)(1.0))
    >>> [(node.operation.name, type(node.role).__name__) for node in linear.graph.nodes]
    [('cos', 'Primary'), ('multiply', 'Linearized')]
    """
    with RuleBuilder("linearize") as builder:
        active = [graph.inputs[position] for position in (range(len(graph.inputs)) if wrt is None else wrt)]
        seeds = [builder.add_linear_input(graph.types[id]) for id in active]
        tangents: dict[LocalValueId, GraphValue | None] = dict(zip(active, seeds))
        for node in graph.nodes:
            incoming = [builder.present(tangents.get(id)) for id in node.inputs]
            if all(tangent is None for tangent in incoming):
                continue
            primals, outputs = (
                [builder.present(builder.external(graph, id)) for id in ids] for ids in (node.inputs, node.outputs)
            )
            rule = getattr(getattr(node.operation, "primitive", None), "_jvp_rule", None)
            with builder.running("JVP", node):
                results = node.operation.jvp(builder, primals, outputs, incoming)
                tangents.update(zip(node.outputs, [builder.linear_result(r, rule) for r in results], strict=True))
        return builder.linear_map(seeds, [tangents.get(id) for id in graph.outputs])
