"""Forward mode on a graph: each node's JVP rule, in order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from computegraph import Graph, LocalValueId
from tidu.ad._rule_builder import LinearMap, RuleBuilder
from tidu.ad._unknown_slopes import UnknownSlope, is_effect_without_rule, require_known, unknown_among
from tidu_rules.primitives.conversion import stop_gradient


def linearize(graph: Graph[Any], wrt: Sequence[int] | None = None) -> LinearMap:
    """The map from tangents of the inputs at the positions `wrt` (by default all) to tangents of the outputs.

    Each operation needs a method `jvp(builder, primals, outputs, tangents)`. The new graph refers to the values of
    `graph`, and copies none.

    A rule appends an operation with `builder.add_primitive(operation, inputs)`, which returns its results. The rule's
    own operation has as many as in `graph`. Any other has one, unless it has a method `result_types(types)`, which
    gives a type or `None` for each.

    >>> import numpy as np, tidu
    >>> linear = linearize(tidu.make_graph(np.sin)(1.0))
    >>> [(node.operation.name, type(node.role).__name__) for node in linear.graph.nodes]
    [('cos', 'Primary'), ('multiply', 'Linearized')]
    """
    with RuleBuilder("linearize") as builder:
        active = [graph.inputs[position] for position in (range(len(graph.inputs)) if wrt is None else wrt)]
        seeds = [builder.add_linear_input(graph.types[id]) for id in active]
        tangents: dict[LocalValueId, Any] = dict(zip(active, seeds))
        for node in graph.nodes:
            incoming = [tangents.get(id) for id in node.inputs]
            if all(tangent is None for tangent in incoming):
                continue
            if is_effect_without_rule(node.operation):
                unknown: UnknownSlope | None = UnknownSlope(node.operation.name, node.source)
            else:
                unknown = unknown_among(incoming, node.operation.effectful)
            if unknown:
                if node.operation.primitive is not stop_gradient:
                    tangents.update({id: unknown for id, type in zip(node.outputs, node.types) if type.inexact})
                continue
            incoming = list(map(builder.present, incoming))
            primals, outputs = (
                [builder.present(builder.external(graph, id)) for id in ids] for ids in (node.inputs, node.outputs)
            )
            rule = getattr(getattr(node.operation, "primitive", None), "_jvp_rule", None)
            with builder.running("JVP", node):
                results = node.operation.jvp(builder, primals, outputs, incoming)
                tangents.update(zip(node.outputs, [builder.linear_result(r, rule) for r in results], strict=True))
        require_known(results := [tangents.get(id) for id in graph.outputs])
        return builder.linear_map(seeds, results)
