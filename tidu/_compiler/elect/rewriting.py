"""Puts the winners in the graph, and drops what only the losers needed."""

from __future__ import annotations

from collections.abc import Mapping

from computegraph import GraphBuilder, LocalValueId
from tidu._compiler.elect.alternatives import Cover
from tidu_rules.operation import ArrayGraph, Operation


def rewritten(graph: ArrayGraph, covers: Mapping[int, Cover], operations: Mapping[int, Operation]) -> ArrayGraph:
    """Both mappings are by node id. A new node has the source and origin of the root that it stands for."""
    if not (covers or operations):
        return graph
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if node.operation.effectful or not needed.isdisjoint(node.outputs):
            kept.append(node)
            cover = covers.get(node.id)
            needed.update([id for _, ids in cover.terms for id in ids] if cover else node.inputs)
    builder: GraphBuilder[Operation] = GraphBuilder()
    renamed: dict[LocalValueId, LocalValueId] = {
        id: builder.add_input(graph.types[id], key) for id, key in zip(graph.inputs, graph.input_keys)
    }
    for node in reversed(kept):
        if node.id in covers:
            for position, (term, ids) in enumerate(covers[node.id].terms):
                like, inputs = node if term.node is None else graph.nodes[term.node], [renamed[id] for id in ids]
                results = builder.add_operation(
                    term.operation, inputs, [term.result], like.role, like.source, like.origin
                )
                renamed[~position] = results[0]
        else:
            operation, inputs = operations.get(node.id, node.operation), [renamed[id] for id in node.inputs]
            results = builder.add_operation(operation, inputs, node.types, node.role, node.source, node.origin)
        renamed.update(zip(node.outputs, results))
    return builder.build([renamed[id] for id in graph.outputs])
