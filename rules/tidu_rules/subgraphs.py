"""Taking graphs apart: what depends on what, and the part that some outputs need."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

from computegraph import Graph, LocalValueId, Node, input_key
from tidu_rules.built_in import BuiltIn, Sample
from tidu_rules.higher_order import HigherOrder
from tidu_rules.operation import ArrayGraph, ArrayNode, Operation
from tidu_rules.types import ArrayType


class Narrowed(NamedTuple):
    """An operation that takes only the marked operands of another, and gives only the marked results."""

    operation: Operation
    operands: Sequence[bool]
    results: Sequence[bool]


class GraphPrimitive(BuiltIn, HigherOrder):
    """A primitive with closed graphs among its parameters, which the passes below look into.

    `reach(flags, **params)` marks the results that depend on the marked operands. `narrow(wanted, **params)` drops the
    work that the wanted results do not need.
    """

    def __init__(
        self,
        name: str,
        impl: Callable[..., Any],
        infer: Callable[..., Any],
        samples: Sequence[Sample],
        reach: Callable[..., list[bool]],
        narrow: Callable[..., Narrowed],
    ) -> None:
        super().__init__(name, impl, infer, samples)
        self.reach, self.narrow = reach, narrow
        self.accumulated: Callable[..., Sequence[bool]] = lambda count, **params: [False] * count

    def def_accumulated(self, rule: Callable[..., Sequence[bool]]) -> None:
        """Sets `rule(count, **params)`, which marks the operands to whose cotangents so far its transpose can add."""
        self.accumulated = rule


def subgraph(
    graph: ArrayGraph,
    inputs: Iterable[LocalValueId],
    outputs: Iterable[LocalValueId],
    keeps_effect: Callable[[ArrayNode], bool] = lambda node: True,
) -> ArrayGraph:
    """What computes `outputs` from `inputs`, which may be any values of `graph`. Inner graphs are pruned too."""
    inputs, outputs = tuple(inputs), tuple(outputs)
    given, needed, kept = set(inputs), set(outputs), []
    is_whole = inputs == graph.inputs and outputs == graph.outputs and not graph.externals
    for node in reversed(graph.nodes):
        wanted = [id in needed and id not in given for id in node.outputs]
        if any(wanted) or (node.operation.effectful and keeps_effect(node)):
            kept.append(_narrowed(node, wanted) if node.operation.graphs else node)
            needed.update(kept[-1].inputs)
        is_whole = is_whole and bool(kept) and kept[-1] is node
    if is_whole:
        return graph

    types = [graph.types[id] for id in inputs]
    renamed = {id: position for position, id in enumerate(inputs)}
    nodes: list[ArrayNode] = []
    for node in reversed(kept):
        reads = tuple([renamed[id] for id in node.inputs])
        writes = tuple(range(len(types), len(types) + len(node.types)))
        nodes.append(Node(len(nodes), node.operation, reads, writes, node.types, node.role, node.source, node.origin))
        types += node.types
        for old, new in zip(node.outputs, writes):
            renamed.setdefault(old, new)
    keys = graph.input_keys if inputs == graph.inputs else tuple(input_key() for _ in inputs)
    return Graph(tuple(range(len(inputs))), tuple(nodes), tuple(renamed[id] for id in outputs), tuple(types), keys, {})


def _narrowed(node: ArrayNode, wanted: Sequence[bool]) -> ArrayNode:
    if not isinstance(node.operation.primitive, GraphPrimitive):
        return node
    operation, operands, results = narrowed(node.operation, wanted)
    if operation is node.operation:
        return node
    reads, writes = tuple(compress(node.inputs, operands)), tuple(compress(node.outputs, results))
    return node._replace(operation=operation, inputs=reads, outputs=writes, types=tuple(compress(node.types, results)))


def narrowed(operation: Operation, wanted: Sequence[bool]) -> Narrowed:
    """Remembered, since each level of a nest of loops asks several times about the levels inside it."""
    key = ("narrowed", *wanted)
    if key not in operation.derived:
        found = operation.primitive.narrow(wanted, **operation.params)  # type: ignore[attr-defined]
        # An operation that referred to itself would outlive its graph, until the next collection.
        operation.derived[key] = (None if found.operation is operation else found.operation, *found[1:])
    new, operands, results = operation.derived[key]
    return Narrowed(new or operation, operands, results)


def nodes_within(operation: Operation) -> Iterator[ArrayNode]:
    """Those of its graphs, at every depth."""
    pending = list(operation.graphs)
    while pending:
        for node in pending.pop().nodes:
            pending += node.operation.graphs
            yield node


def with_outputs(graph: ArrayGraph, wanted: Iterable[bool]) -> ArrayGraph:
    return subgraph(graph, graph.inputs, compress(graph.outputs, wanted))


def with_inputs(graph: ArrayGraph, kept: Sequence[bool]) -> ArrayGraph:
    return graph if all(kept) else subgraph(graph, compress(graph.inputs, kept), graph.outputs)


def with_more_inputs(graph: ArrayGraph, types: Sequence[ArrayType]) -> tuple[ArrayGraph, range]:
    """`graph` with unused inputs of `types` after its own, and their ids."""
    ids, keys = range(len(graph.types), len(graph.types) + len(types)), [input_key() for _ in types]
    more = {"inputs": (*graph.inputs, *ids), "types": (*graph.types, *types), "input_keys": (*graph.input_keys, *keys)}
    return dataclasses.replace(graph, **more), ids  # type: ignore[arg-type]


def used_inputs(graph: ArrayGraph) -> list[bool]:
    used = {*graph.outputs, *(id for node in graph.nodes for id in node.inputs)}
    return [id in used for id in graph.inputs]


def dependents(graph: ArrayGraph, flags: Iterable[bool]) -> set[LocalValueId]:
    """The values that depend on the marked inputs."""
    reached = set(compress(graph.inputs, flags))
    for node in graph.nodes:
        marked, operation = [id in reached for id in node.inputs], node.operation
        if any(marked) and isinstance(operation.primitive, GraphPrimitive):
            if (key := ("reach", *marked)) not in operation.derived:
                operation.derived[key] = operation.primitive.reach(marked, **operation.params)
            reached.update(compress(node.outputs, operation.derived[key]))
        elif any(marked):
            reached.update(node.outputs)
    return reached


def reached_outputs(graph: ArrayGraph, flags: Iterable[bool]) -> list[bool]:
    reached = dependents(graph, flags)
    return [id in reached for id in graph.outputs]


def reached_in_loop(body: ArrayGraph, flags: Sequence[bool], constants: int, carries: int) -> list[bool]:
    """`flags`, with each carry marked that comes to depend on a marked input after some number of steps."""
    flags = list(flags)
    while True:
        fed = [i for i, flag in enumerate(reached_outputs(body, flags)[:carries], constants) if flag and not flags[i]]
        if not fed:
            return flags
        for position in fed:
            flags[position] = True


def live_in_loop(
    body: ArrayGraph, wanted: Sequence[bool], constants: int, carries: int
) -> tuple[ArrayGraph, list[bool]]:
    """`body` with only the wanted outputs and the carries that those need, and which outputs these are."""
    live = list(wanted)
    while True:
        graph = with_outputs(body, live)
        read = [i for i, flag in enumerate(used_inputs(graph)[constants : constants + carries]) if flag and not live[i]]
        if not read:
            return graph, live
        for position in read:
            live[position] = True
