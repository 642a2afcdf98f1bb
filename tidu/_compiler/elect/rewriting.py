"""Puts the winners in the graph, and drops what only the losers needed."""

from __future__ import annotations

from collections.abc import Mapping

from computegraph import GraphBuilder, LocalValueId
from tidu._compiler.elect.contest import Outcome
from tidu_rules.operation import ArrayGraph, Operation


def rewritten(graph: ArrayGraph, outcomes: Mapping[int, Outcome], operations: Mapping[int, Operation]) -> ArrayGraph:
    """Both mappings are by node id. A new node has the source and origin of the root that it stands for."""
    if not (outcomes or operations):
        return graph
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if node.operation.effectful or not needed.isdisjoint(node.outputs):
            kept.append(node)
            outcome = outcomes.get(node.id)
            needed.update([id for _, ids in outcome.steps for id in ids] if outcome else node.inputs)
    builder: GraphBuilder[Operation] = GraphBuilder()
    renamed: dict[LocalValueId, LocalValueId] = {
        id: builder.add_input(graph.types[id], key) for id, key in zip(graph.inputs, graph.input_keys)
    }
    for node in reversed(kept):
        if node.id in outcomes:
            for position, (step, ids) in enumerate(outcomes[node.id].steps):
                like, inputs = node if step.node is None else graph.nodes[step.node], [renamed[id] for id in ids]
                results = builder.add_operation(step.operation, inputs, [step.result], *like[5:])
                renamed[~position] = results[0]
        else:
            operation = operations.get(node.id, node.operation)
            results = builder.add_operation(operation, [renamed[id] for id in node.inputs], node.types, *node[5:])
        renamed.update(zip(node.outputs, results))
    return builder.build([renamed[id] for id in graph.outputs])
