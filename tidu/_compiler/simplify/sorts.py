"""Makes each `argsort` do no more than its readers need: only an end of the order, or only the values."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from tidu_rules.operation import ArrayGraph, ArrayNode
from tidu_rules.primitives import gathers, sequences, shapes, slices, sources
from tidu_rules.primitives.slices import Span
from tidu_rules.subgraphs import subgraph

# An end is found apart from the rest if the row is this many times as long, and at least this long.
_LEAST_RATIO, _LEAST_LENGTH = 8, 64
_MOST_MOVES = 6  # permutations, slices and gathers that are followed from a sort to its readers


def trim_sorts(graph: ArrayGraph) -> ArrayGraph:
    nodes = {
        node.id: node._replace(operation=node.operation.with_graphs(trim_sorts)) if node.operation.graphs else node
        for node in graph.nodes
    }
    sorts = [node for node in graph.nodes if node.operation.primitive is sequences.argsort]
    readers: dict[int, list[ArrayNode]] = defaultdict(list)
    for node in graph.nodes if sorts else ():
        for id in node.inputs:
            readers[id].append(node)
    for node in sorts:
        (order,), length = node.outputs, node.type.shape[-1]
        if isinstance(length, int) and length >= _LEAST_LENGTH and (read := _positions_read(graph, readers, order, -1)):
            count = min(read.stop, length - read.start)
            if count * _LEAST_RATIO <= length:
                end = sequences.argsort_end.bind(count=count, largest=count < read.stop)
                nodes[node.id] = node._replace(operation=end)
                continue
        if order not in graph.outputs and all(_takes_in_order(graph, reader, node) for reader in readers[order]):
            first, *others = readers[order]
            nodes[first.id] = first._replace(operation=sequences.sort.bind(), inputs=node.inputs)
            for other in others:
                nodes[other.id] = other._replace(
                    operation=shapes.reshape.bind(shape=node.type.shape), inputs=first.outputs
                )
    if all(nodes[node.id].operation is node.operation for node in graph.nodes):
        return graph
    return subgraph(dataclasses.replace(graph, nodes=tuple(nodes.values())), graph.inputs, graph.outputs)


def _positions_read(
    graph: ArrayGraph, readers: dict[int, list[ArrayNode]], id: int, axis: int, depth: int = 0
) -> range:
    """The positions along `axis`, whose size is static, outside which the value does not matter."""
    axis %= graph.types[id].ndim
    everything = range(int(graph.types[id].shape[axis]))
    parts: list[Sequence[Any]] = []
    if id in graph.outputs or depth > _MOST_MOVES:
        return everything
    for node in readers[id]:
        primitive, params = node.operation.primitive, node.operation.params
        if primitive is shapes.permute:
            parts.append(_positions_read(graph, readers, node.outputs[0], params["axes"].index(axis), depth + 1))
        elif primitive is gathers.gather and id != node.inputs[0]:
            parts.append(_positions_read(graph, readers, node.outputs[0], axis, depth + 1))
        elif primitive is slices.slice_ and not node.operation.staged:
            entry, kept_axis = params["index"][axis], len(slices.indexed_shape(params["index"][:axis]))
            if not isinstance(entry, Span):
                parts.append([entry])
            elif inner := _positions_read(graph, readers, node.outputs[0], kept_axis, depth + 1):
                parts.append([entry.start + entry.step * inner[end] for end in (0, -1)])
        else:
            return everything
    ends = [part[end] for part in parts if part for end in (0, -1)]
    return range(min(ends), max(ends) + 1) if ends else everything


def _takes_in_order(graph: ArrayGraph, node: ArrayNode, sort: ArrayNode) -> bool:
    """Whether `node` gives the sorted rows themselves."""
    if node.operation.primitive is not gathers.gather or len(node.inputs) != sort.type.ndim + 1:
        return False
    data, *rows, columns = node.inputs
    is_same_array = (data, columns) == (*sort.inputs, *sort.outputs)
    return is_same_array and all(_counts_along(graph, id, axis) for axis, id in enumerate(rows))


def _counts_along(graph: ArrayGraph, id: int, axis: int) -> bool:
    """Whether each entry of the value is plainly its own position along `axis`."""
    shape, node = graph.types[id].shape, graph.producers.get(id)
    if node and node.operation.primitive is shapes.broadcast:
        node = graph.producers.get(node.inputs[0])
    column = tuple(n if i == axis else 1 for i, n in enumerate(shape))
    if not node or (1,) * (len(shape) - node.type.ndim) + node.type.shape != column:
        return False
    if node.operation.primitive is sources.constant:
        positions = np.ravel(node.operation.params["literal"].value)
        return np.array_equal(positions, np.arange(positions.size))
    source = graph.producers.get(node.inputs[0]) if node.operation.primitive is shapes.reshape else None
    return source is not None and source.operation.primitive is sources.iota
