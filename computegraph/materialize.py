"""Flattens the part of a view that some outputs need into one closed graph."""

from __future__ import annotations

from collections.abc import Sequence

from computegraph.graph import Graph, GraphBuilder, LocalValueId, Op
from computegraph.keys import ValueKey
from computegraph.resolve import ResolvedView


def needed_keys(view: ResolvedView[Op], outputs: Sequence[ValueKey], given: Sequence[ValueKey] = ()) -> set[ValueKey]:
    """All that `outputs` and the view's effects depend on, without looking behind the values in `given`."""
    known, pending = set(given), list(outputs)
    for graph in view.graphs:
        for node in graph.nodes:
            if node.operation.effectful and not (node.outputs and graph.keys[node.outputs[0]] in known):
                pending += [graph.keys[i] for i in node.inputs]
    needed: set[ValueKey] = set()
    while pending:
        key = pending.pop()
        if key not in needed:
            needed.add(key)
            if key not in known and key in view.definitions:
                graph, node = view.definitions[key]
                pending += [graph.keys[i] for i in node.inputs]
    return needed


def materialize(
    view: ResolvedView[Op], outputs: Sequence[ValueKey], inputs: Sequence[ValueKey] | None = None
) -> Graph[Op]:
    """A graph from `inputs` to `outputs`, with equal keys merged and dead code dropped.

    An input may be any value of the view, which is then not computed. By default they are the graphs' own inputs.
    """
    if inputs is None:
        inputs = list(dict.fromkeys(key for graph in view.graphs for key in graph.input_keys))
    needed, given = needed_keys(view, outputs, inputs), set(inputs)
    builder: GraphBuilder[Op] = GraphBuilder()
    ids = {key: builder.add_input(view.types.get(key), key) for key in inputs}

    def id_of(key: ValueKey) -> LocalValueId:
        if key not in ids:
            raise ValueError(f"{key} is neither an input nor computed by an earlier graph of the view")
        return ids[key]

    for graph in view.graphs:
        keys = graph.keys
        for node in graph.nodes:
            results = [keys[i] for i in node.outputs]
            has_effect = node.operation.effectful and not (results and results[0] in given)
            if has_effect or any(key in needed and key not in ids for key in results):
                operands = [id_of(keys[i]) for i in node.inputs]
                new = builder.add_operation(node.operation, operands, node.types, node.role, node.source, node.origin)
                for key, id in zip(results, new):
                    ids.setdefault(key, id)
    return builder.build(map(id_of, outputs))
