"""Applies a recorded graph to new values, plain or traced."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import computegraph
from tidu_rules.builder import apply
from tidu_rules.operation import ArrayGraph, ArrayNode
from tidu_rules.primitives.sources import constant, iota
from tidu_rules.roles import ADJOINT
from tidu_rules.scope import SCOPE
from tidu_rules.values import Value

_COMPILED: weakref.WeakKeyDictionary[ArrayGraph, Any] = weakref.WeakKeyDictionary()


def compiled_graph(graph: ArrayGraph) -> computegraph.CompiledGraph[Any]:
    return _COMPILED.get(graph) or _COMPILED.setdefault(graph, computegraph.compile(graph))


def replay(graph: ArrayGraph, values: Sequence[Value]) -> list[Value]:
    """The outputs of `graph`. Recorded again, each node keeps its source line, and stays adjoint if it was."""
    scope = SCOPE.get()
    if scope is None:
        return computegraph.evaluate(
            compiled_graph(graph), values, lambda node, operands: apply(node.operation, operands)
        )
    source, role = scope.source, scope.role

    def run(node: ArrayNode, operands: list[Value]) -> Sequence[Value]:
        scope.source, scope.role = node.source or source, ADJOINT if node.role is ADJOINT else role
        # A ramp stays a node: as a constant it would take memory for each trip of the loop that it counts.
        return (scope.staging.apply if scope.staging and node.operation.primitive is iota else apply)(
            node.operation, operands
        )

    try:
        return computegraph.evaluate(compiled_graph(graph), values, run)
    finally:
        scope.source, scope.role = source, role


def as_python(graph: ArrayGraph, kernels: Mapping[int, Any] = {}) -> Callable[..., Sequence[Any]]:
    """`graph` as a straight-line Python function of plain values, for graphs that run many times.

    `kernels` replace those of some built-ins with one result, by the id of that.
    """
    compiled = compiled_graph(graph)
    namespace: dict[str, Any] = {"__name__": __name__}

    def names(slots: Sequence[int]) -> str:
        return "".join(f"v{slot}, " for slot in slots)

    lines = [f"def run({names(range(compiled.input_count))}):"]
    for number, (node, reads, writes, _) in enumerate(compiled.instructions):
        operation = node.operation
        if operation.primitive is constant:
            namespace[f"k{number}"] = operation.kernel()
            lines.append(f"    v{writes[0]} = k{number}")
            continue
        # A built-in with one result returns it bare.
        bare = operation.primitive._built_in and not operation.primitive._returns_tuple
        kernel = (kernels.get(node.outputs[0]) or operation.kernel_for(node.type.dtype)) if bare else operation.evaluate
        namespace[f"k{number}"] = kernel
        call = f"k{number}({names(reads)})" if bare else f"k{number}([{names(reads)}])"
        lines.append(f"    v{writes[0]} = {call}" if bare else f"    [{names(writes)}] = {call}")
    lines.append(f"    return ({names(compiled.outputs)})")
    exec("\n".join(lines), namespace)
    return namespace.pop("run")
