"""Joins each backward sweep to its forward sweep by a tape, so that it need not run the steps again."""

from __future__ import annotations

import dataclasses
from typing import Any

from tidu._transforms.control.nest import Nest
from tidu._transforms.control.sweeps import backward_sweep, forward_sweep
from tidu.ad._rule_builder import Separation
from tidu_rules.operation import ArrayGraph
from tidu_rules.primitive import Primitive
from tidu_rules.subgraphs import nodes_within, with_outputs


def with_tapes(graph: ArrayGraph, call: Primitive) -> ArrayGraph:
    """The sweeps become calls. A forward one gains its residuals as results, and a backward one takes them."""
    if not any(node.operation.primitive is backward_sweep for node in graph.nodes):
        return graph
    nodes, types = list(graph.nodes), list(graph.types)
    starts = [node for node in nodes if node.operation.primitive is forward_sweep]
    number = _value_numbers(graph).__getitem__
    forwards = {(node.operation.params["nest"], *map(number, node.inputs)): node for node in reversed(starts)}
    for node in graph.nodes:
        params: Any = node.operation.params
        if node.operation.primitive is not backward_sweep or not _fits_a_tape(nest := params["nest"]):
            continue
        states = params["given"], params["found"]
        forward, backward = nest.sweeps(Separation.TAPED, *states)
        primal, cotangents = node.inputs[: len(forward.inputs)], node.inputs[len(forward.inputs) :]
        if (first := forwards.get((nest, *map(number, primal)))) is None or first.id > node.id:
            backward, residuals = nest.both_sweeps(Separation.TAPED, *states), ()
        else:
            if nodes[first.id] is first:
                more = range(len(types), len(types) + len(forward.outputs) - len(first.outputs))
                types += forward.output_types[len(first.outputs) :]
                operation = call.bind(name=first.operation.name, body=forward)
                nodes[first.id] = first._replace(
                    operation=operation, outputs=(*first.outputs, *more), types=forward.output_types
                )
            residuals = nodes[first.id].outputs[len(first.outputs) :]
        operation = call.bind(name=node.operation.name, body=with_outputs(backward, params["wanted"]))
        nodes[node.id] = node._replace(operation=operation, inputs=(*primal, *residuals, *cotangents))
    return dataclasses.replace(graph, nodes=tuple(nodes), types=tuple(types))


def _value_numbers(graph: ArrayGraph) -> list[int]:
    """For each value the first that is computed in the same way. A backward pass computes cheap operands again."""
    numbers = list(range(len(graph.types)))
    first: dict[Any, tuple[int, ...]] = {}
    for node in graph.nodes:
        key = node.id if node.operation.effectful else (node.operation, *[numbers[id] for id in node.inputs])
        for id, number in zip(node.outputs, first.setdefault(key, node.outputs)):
            numbers[id] = number
    return numbers


def _fits_a_tape(nest: Nest) -> bool:
    """Generated code writes the records, and it holds neither half nor extended precision."""
    graphs = [
        *nest.operation.graphs,
        *(each for node in nodes_within(nest.operation) for each in node.operation.graphs),
    ]
    return not any(type.dtype.char in "egG" for graph in graphs for type in graph.types)
