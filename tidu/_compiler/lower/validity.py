"""What must hold of a graph after every pass."""

from __future__ import annotations

from tidu._compiler.lower.lower import call
from tidu._tracing.record.recorder import Recorder
from tidu_rules.errors import Error
from tidu_rules.operation import ArrayGraph, ArrayNode, Operation
from tidu_rules.primitive import Primitive
from tidu_rules.types import ArrayType


class InvalidGraph(Error):
    """A pass has a bug."""


def check_recorded(graph: ArrayGraph) -> None:
    """The graph is closed, each value is defined once and before its uses, and every type is the inferred one."""
    with Recorder("a validity check"):  # type rules need a scope in which to assume bounds on named sizes
        _check_structure(graph)


def check_core(graph: ArrayGraph, declared: frozenset[Primitive] = frozenset()) -> None:
    """As `check_recorded`, and all that is left is outside calls and built-ins with no lowering, or `declared` ones."""
    check_recorded(graph)
    pending = [graph]
    while pending:
        for node in pending.pop().nodes:
            operation, primitive = node.operation, node.operation.primitive
            pending += operation.graphs
            _require(primitive is not call, node, "was not inlined")
            if primitive._built_in:  # a user's lowering may decline, which leaves a call to the `impl`
                _require(primitive._lowering is None or primitive in declared, node, "was not lowered")


def _check_structure(graph: ArrayGraph) -> None:
    defined = set(graph.inputs)
    if graph.externals or len(defined) != len(graph.inputs):
        raise InvalidGraph("the graph refers to another graph, or lists an input twice.")
    for position, node in enumerate(graph.nodes):
        _require(node.id == position, node, f"is at position {position}")
        _require(isinstance(node.operation, Operation), node, "is not a primitive")
        _require(defined.issuperset(node.inputs), node, "reads a value that is not yet defined")
        _require(defined.isdisjoint(node.outputs), node, "defines a value again")
        defined.update(node.outputs)
        inferred = node.operation.result_types(tuple(graph.types[id] for id in node.inputs))
        listed = tuple(graph.types[id] for id in node.outputs)
        _require(inferred == node.types == listed, node, f"has the types {node.types} and {listed}, not {inferred}")
        for body in node.operation.graphs:
            _check_structure(body)
    if not defined.issuperset(graph.outputs) or not all(type(each) is ArrayType for each in graph.input_types):
        raise InvalidGraph("an output of the graph is not defined, or an input has no type.")


def _require(condition: bool, node: ArrayNode, problem: str) -> None:
    if not condition:
        raise InvalidGraph(f"node {node.id}, {node.operation}, {problem}.", node.source)
