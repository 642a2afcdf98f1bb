"""`definition`: a Python function as one named node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tidu import _trees as tree
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.follow.runs import run_followed
from tidu._tracing.record.boundary import Function, flatten_values, kinds_in, transformed, unflatten_results
from tidu._tracing.record.recorder import Recorder, record
from tidu._tracing.record.replay import replay
from tidu._transforms.calls import FunctionCall, map_over_batch
from tidu._transforms.staging.entry import run_staged
from tidu.ad._forward import def_forward_rule, jvp_graph
from tidu_rules.builder import apply
from tidu_rules.operation import ArrayGraph
from tidu_rules.partitions import halves
from tidu_rules.scope import SCOPE
from tidu_rules.sizes import Dim
from tidu_rules.values import PrimitiveValue, Value, type_of


def _graph_call(name: str) -> FunctionCall:
    def run(values: Sequence[Value], *, graph: ArrayGraph) -> Sequence[Value]:
        return replay(graph, values)

    def batch(values: Sequence[Value], batched: Sequence[bool], size: Dim, *, graph: ArrayGraph) -> Sequence[Value]:
        def mapped(*batches: Value) -> Sequence[Value]:
            return map_over_batch(lambda *example: replay(graph, example), batches, batched, size)

        return apply(primitive.bind(graph=record(name, mapped, list(map(type_of, values))).graph), values)

    primitive = FunctionCall(name, run, lambda *types, graph: graph.output_types, batch)
    primitive.def_on_tangents(run)
    def_forward_rule(primitive, lambda values, tangents, *, graph: halves(jvp_graph(graph, *values, *tangents)))
    return primitive


def definition(fun: Function) -> Function:
    """Makes `fun` one node of a recorded graph, under its own name. It must not write to its arguments.

    Its derivatives, batching and compiled code come from its body. Arguments that are not traced are static.

    >>> import numpy as np, tidu
    >>> @definition
    ... def gaussian(x, *, width=1.0):
    ...     return np.exp(-((x / width) ** 2))
    >>> [node.operation.name for node in tidu.make_graph(lambda x: -gaussian(x, width=2.0))(1.0).nodes]
    ['gaussian', 'negative']
    """
    name = getattr(fun, "__name__", type(fun).__name__)
    primitive = _graph_call(name)

    @transformed(definition, fun)
    def call(*arguments: Any, **keywords: Any) -> Any:
        scope = SCOPE.get()
        if scope is None or scope.staging is None:
            return run_followed(fun, arguments, keywords)
        given = [leaf._read() for leaf in tree.leaves((arguments, keywords)) if type(leaf) is TracedArray]
        with Recorder(name) as recorder:
            # The node's operands are the traced arguments in order, and then what the function closes over.
            for value in given:
                if isinstance(value, PrimitiveValue):
                    recorder.id_of(value)
            result = run_staged(fun, arguments, keywords)
            outputs, structure = flatten_values(result, f"the result of {name}")
            graph, operands = recorder.finish(outputs)
        return unflatten_results(structure, apply(primitive.bind(graph=graph), operands), kinds_in(result))

    return call  # type: ignore[return-value]
