"""Several graphs seen as one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic

from computegraph.graph import Graph, Node, Op
from computegraph.keys import ValueKey


@dataclass(frozen=True)
class ResolvedView(Generic[Op]):
    """Where each key is computed, and its type. Nothing is copied."""

    graphs: tuple[Graph[Op], ...]
    definitions: Mapping[ValueKey, tuple[Graph[Op], Node[Op]]]
    types: Mapping[ValueKey, Any]


def resolve(graphs: Iterable[Graph[Op]]) -> ResolvedView[Op]:
    """Views `graphs` as one. A graph comes after those that it refers to; the first to compute a key defines it."""
    graphs = tuple(graphs)
    definitions: dict[ValueKey, tuple[Graph[Op], Node[Op]]] = {}
    types: dict[ValueKey, Any] = {}
    for graph in graphs:
        keys = graph.keys
        for key, type in zip(keys, graph.types):
            types.setdefault(key, type)
        for node in graph.nodes:
            for output in node.outputs:
                definitions.setdefault(keys[output], (graph, node))
    return ResolvedView(graphs, definitions, types)
