"""Numbers the slots of a closed graph, reusing each as soon as its value is dead."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, NamedTuple

from computegraph.graph import Graph, LocalValueId, Node, Op


class Instruction(NamedTuple, Generic[Op]):
    """Reads `inputs`, writes `outputs`, and then lets go of the slots in `releases`."""

    node: Node[Op]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    releases: tuple[int, ...]


@dataclass(frozen=True)
class CompiledGraph(Generic[Op]):
    """Instructions over numbered slots. The inputs arrive in the first slots."""

    input_count: int
    slot_count: int
    instructions: tuple[Instruction[Op], ...]
    outputs: tuple[int, ...]


def compile(graph: Graph[Op]) -> CompiledGraph[Op]:
    """`graph`, which must refer to no other graph, in the form that `evaluate` runs."""
    if graph.externals:
        raise ValueError("this graph refers to values of other graphs; materialize it first")
    last_use = {id: position for position, node in enumerate(graph.nodes) for id in (*node.outputs, *node.inputs)}
    last_use.update(dict.fromkeys(graph.outputs, len(graph.nodes)))
    slots: dict[LocalValueId, int] = {id: slot for slot, id in enumerate(graph.inputs)}
    slot_count, instructions = len(slots), []
    free: list[int] = []
    for position, node in enumerate(graph.nodes):
        for id in node.outputs:
            if not free:
                free.append(slot_count)
                slot_count += 1
            slots[id] = free.pop()
        releases = tuple({slots[id] for id in (*node.inputs, *node.outputs) if last_use[id] == position})
        reads, writes = tuple([slots[id] for id in node.inputs]), tuple([slots[id] for id in node.outputs])
        instructions.append(Instruction(node, reads, writes, releases))
        free += releases
    return CompiledGraph(len(graph.inputs), slot_count, tuple(instructions), tuple(slots[id] for id in graph.outputs))
