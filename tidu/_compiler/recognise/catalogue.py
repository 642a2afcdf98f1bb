"""Runs every pattern over a graph and its loop bodies, and refuses the matches that could not be honoured."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Iterator

from tidu._compiler.recognise.index import GraphIndex
from tidu._compiler.recognise.match import Path, PatternMatch
from tidu._compiler.recognise.patterns import batch_norm, layer_norm, matmul, reduce_window, softmax, window_product
from tidu_rules.facts import Structure, facts_of
from tidu_rules.operation import ArrayGraph

PATTERNS = (matmul, window_product, reduce_window, batch_norm, layer_norm, softmax)


class Refusal(enum.Enum):
    INTERIOR_IS_OUTPUT = "a value inside the match is an output, and the pattern does not name it as a result"
    EMPTY = "an operand or a result has no entries, so there is no work to offer"


def recognise(graph: ArrayGraph, path: Path = ()) -> tuple[PatternMatch, ...]:
    """Every match in `graph`, overlaps included, in the order of their roots. Those in loop bodies come last."""
    index = GraphIndex(graph)
    outputs = frozenset(graph.outputs)
    accepted = [match for match in find(index) if refusal(index, match, outputs) is None]
    matches = [dataclasses.replace(match, path=path) if path else match for match in _share_out(graph, accepted)]
    bodies = {operation: operation.graphs for operation in {node.operation for node in graph.nodes}}
    for node in graph.nodes if any(bodies.values()) else ():
        for position, body in enumerate(bodies[node.operation]):
            matches += recognise(body, (*path, (node.id, position)))
    return tuple(matches)


def find(index: GraphIndex) -> list[PatternMatch]:
    """What the patterns offer, before any is refused."""
    return sorted((match for pattern in PATTERNS for match in pattern.find(index)), key=lambda match: match.root)


def refusal(index: GraphIndex, match: PatternMatch, outputs: frozenset[int]) -> Refusal | None:
    """Any other user of an interior value can recompute it, which is a matter of cost and so is left to election."""
    if any(index.types[value].size == 0 for value in (*match.operands, *match.results)):
        return Refusal.EMPTY
    escaping = [value for id in match.nodes for value in index.graph.nodes[id].outputs if value in outputs]
    if escaping and not {*map(index.squeezed, escaping)} <= {*map(index.squeezed, (*match.results, *match.operands))}:
        return Refusal.INTERIOR_IS_OUTPUT
    return None


def _share_out(graph: ArrayGraph, matches: list[PatternMatch]) -> Iterator[PatternMatch]:
    """A node that only moves entries goes to the first root that needs it. Later ones redo it, and so do not clash."""
    owners: dict[int, int] = {}
    for match in matches:
        nodes = tuple(
            id
            for id in match.nodes
            if facts_of(graph.nodes[id]).structure not in (Structure.VIEW, Structure.PIECEWISE)
            or owners.setdefault(id, match.root) == match.root
        )
        yield match if nodes == match.nodes else dataclasses.replace(match, nodes=nodes)
