"""Applies a recorded graph to new values, plain or traced."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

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


class Statements(NamedTuple):
    """A graph as straight-line Python, which takes its inputs from some variables and leaves its outputs in others."""

    inputs: list[str]
    lines: list[str]
    outputs: list[str]
    namespace: dict[str, Any]

    def defined(self, parameters: Sequence[str], body: Sequence[str]) -> Callable[..., Any]:
        """A function whose `body` holds these lines."""
        exec("\n    ".join([f"def run({listed(parameters)}):", *body]), self.namespace)
        return self.namespace.pop("run")


def listed(names: Iterable[str]) -> str:
    return "".join(f"{name}, " for name in names)


def as_statements(graph: ArrayGraph, kernels: Mapping[int, Any]) -> Statements:
    """`kernels` replace those of some built-ins with one result, by the id of that."""
    compiled = compiled_graph(graph)
    namespace: dict[str, Any] = {"__name__": __name__}

    def names(slots: Sequence[int]) -> list[str]:
        return [f"v{slot}" for slot in slots]

    lines = []
    for number, (node, reads, writes, _) in enumerate(compiled.instructions):
        operation, kernel, operands = node.operation, f"k{number}", listed(names(reads))
        if operation.primitive is constant:
            namespace[kernel] = operation.kernel()
            lines.append(f"v{writes[0]} = {kernel}")
        elif operation.primitive._built_in and not operation.primitive._returns_tuple:  # its one result comes bare
            namespace[kernel] = kernels.get(node.outputs[0]) or operation.kernel_for(node.type.dtype)
            lines.append(f"v{writes[0]} = {kernel}({operands})")
        else:
            namespace[kernel] = operation.evaluate
            lines.append(f"[{listed(names(writes))}] = {kernel}([{operands}])")
    return Statements(names(range(compiled.input_count)), lines, names(compiled.outputs), namespace)


def as_python(graph: ArrayGraph, kernels: Mapping[int, Any] = {}) -> Callable[..., Sequence[Any]]:
    """`graph` as a Python function of plain values, for graphs that run many times."""
    code = as_statements(graph, kernels)
    return code.defined(code.inputs, [*code.lines, f"return ({listed(code.outputs)})"])
