"""Drops what no output needs, inside loops too."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from computegraph import Node, input_key
from tidu_rules.operation import ArrayGraph, ArrayNode
from tidu_rules.primitives.shapes import broadcast
from tidu_rules.primitives.sources import Literal, constant


def _needed(
    graph: ArrayGraph, given: set[int], outputs: Sequence[int], effects: bool = True
) -> tuple[list[ArrayNode], set[int]]:
    """The nodes that `outputs` and the graph's effects need, in order, and every value that they read."""
    live, nodes = set(outputs), []
    for node in reversed(graph.nodes):
        wanted = [id in live and id not in given for id in node.outputs]
        if any(wanted) or (node.operation.effectful and effects):
            nodes.append(node := _pruned_scan(node, wanted) if node.operation.name == "scan" else node)
            live.update(node.inputs)
    return nodes[::-1], live


def _pruned_scan(node: ArrayNode, wanted: list[bool]) -> ArrayNode:
    params = node.operation.params
    body, fixed, count = params["body"], params["constants"], params["carries"]
    while True:  # a carry is needed if the body reads it on the way to something that is
        _, live = _needed(body, set(), [id for id, flag in zip(body.outputs, wanted) if flag])
        grown = [flag or (i < count and body.inputs[fixed + i] in live) for i, flag in enumerate(wanted)]
        if grown == wanted:
            break
        wanted = grown
    used = [wanted[i - fixed] if fixed <= i < fixed + count else id in live for i, id in enumerate(body.inputs)]
    if all(used) and all(wanted):
        return node

    def picked(items: Sequence[Any], flags: list[bool]) -> tuple[Any, ...]:
        return tuple(item for item, flag in zip(items, flags) if flag)

    body = extract(body, picked(body.inputs, used), picked(body.outputs, wanted))
    operation = node.operation.with_params(body=body, constants=sum(used[:fixed]), carries=sum(wanted[:count]))
    return node._replace(
        operation=operation,
        inputs=picked(node.inputs, used),
        outputs=picked(node.outputs, wanted),
        types=picked(node.types, wanted),
    )


def extract(
    graph: ArrayGraph,
    inputs: Sequence[int],
    outputs: Sequence[int],
    numbers: Mapping[int, Any] | None = None,
    effects: bool = True,
) -> ArrayGraph:
    """The part of `graph` that leads from any of its values to any others. `numbers` gives values that are uniform.

    With `effects`, it also has every effectful node.
    """
    numbers = numbers or {}
    needed, _ = _needed(graph, {*inputs, *numbers}, outputs, effects)
    types = [graph.types[id] for id in inputs]
    renamed = {id: position for position, id in enumerate(inputs)}
    nodes: list[ArrayNode] = []

    def append(operation: Any, operands: tuple[int, ...], results: tuple[Any, ...], *rest: Any) -> tuple[int, ...]:
        ids = (len(types),) if len(results) == 1 else tuple(range(len(types), len(types) + len(results)))
        types.extend(results)
        nodes.append(Node(len(nodes), operation, operands, ids, results, *rest))
        return ids

    for id, number in numbers.items():
        type = graph.types[id]
        scalar = append(constant.bind(literal=Literal(number)), (), (type.with_shape(()),))
        (renamed[id],) = append(broadcast.bind(shape=type.shape), scalar, (type,)) if type.ndim else scalar
    for node in needed:
        for old, new in zip(
            node.outputs, append(node.operation, tuple([renamed[id] for id in node.inputs]), *node[4:])
        ):
            renamed.setdefault(old, new)
    keys = graph.input_keys if tuple(inputs) == graph.inputs else tuple(input_key() for _ in inputs)
    return dataclasses.replace(
        graph,
        inputs=tuple(range(len(inputs))),
        input_keys=keys,
        nodes=tuple(nodes),
        outputs=tuple(renamed[id] for id in outputs),
        types=tuple(types),
    )
