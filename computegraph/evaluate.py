"""Runs a compiled graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from computegraph.compile import CompiledGraph
from computegraph.graph import Node, Op


def evaluate(
    compiled: CompiledGraph[Op],
    inputs: Sequence[Any],
    run: Callable[[Node[Op], list[Any]], Sequence[Any]] = lambda node, operands: node.operation.evaluate(operands),
) -> list[Any]:
    """The outputs for `inputs`. Passing `run` gives the nodes another meaning than their own `evaluate`."""
    if len(inputs) != compiled.input_count:
        raise ValueError(f"the graph takes {compiled.input_count} inputs, and was given {len(inputs)}")
    slots = [*inputs, *[None] * (compiled.slot_count - len(inputs))]
    for node, reads, writes, releases in compiled.instructions:
        for slot, value in zip(writes, run(node, [slots[i] for i in reads]), strict=True):
            slots[slot] = value
        for slot in releases:
            slots[slot] = None
    return [slots[i] for i in compiled.outputs]
