"""The kind of primitive that holds a graph, and the rules that each one gives."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from tidu._tracing.array.operands import as_value, as_values
from tidu._tracing.array.traced_array import as_arrays
from tidu._tracing.record.recorder import record
from tidu.ad._forward import def_forward_rule
from tidu.ad._transposition import unzipped, zipped
from tidu.ad._unknown_slopes import is_effect_without_rule
from tidu_rules.builder import PrimitiveBuilder, apply
from tidu_rules.built_in import Sample
from tidu_rules.costs import estimate
from tidu_rules.operation import ArrayGraph, ArrayNode, Operation
from tidu_rules.partitions import halves, spread
from tidu_rules.primitive import Params, Rule
from tidu_rules.primitives.checks import check
from tidu_rules.primitives.gathers import scatter
from tidu_rules.sizes import untraced
from tidu_rules.subgraphs import GraphPrimitive, Narrowed, narrowed, nodes_within, subgraph
from tidu_rules.types import ArrayType
from tidu_rules.values import Linear, Value

_SMALL_ARRAY = 64  # entries, all of which cost about as much to copy as one costs to write


class Control(GraphPrimitive):
    """A loop, a branch or a call. Its rules work on values, with `None` for zero.

    `make_kernel(**params)` prepares the function that runs it.
    """

    def __init__(
        self,
        name: str,
        make_kernel: Callable[..., Callable[..., Any]],
        infer: Callable[..., Any],
        samples: Sequence[Sample],
        reach: Callable[..., list[bool]],
        narrow: Callable[..., Narrowed],
    ) -> None:
        super().__init__(name, lambda *xs, **params: make_kernel(**params)(*xs), infer, samples, reach, narrow)
        self.make_kernel = make_kernel
        self._returns_tuple = True
        self._linearity = None  # checked operation by operation, inside the graphs
        self._pull_back: Any = None
        self.is_ragged: Callable[[Operation], bool] = lambda operation: False

    def _kernel(self, params: Params) -> Callable[..., Any]:
        kernel = None

        def run(*operands: Any) -> Any:
            nonlocal kernel
            kernel = kernel or self.make_kernel(**params)  # most operations are only ever recorded
            return kernel(*operands)

        return run

    def def_forward(self, rule: Rule) -> Rule:
        """Sets `rule(values, tangents, **params)`, which returns the results and their tangents."""
        def_forward_rule(self, rule)
        return rule

    def def_ragged(self, rule: Callable[[Operation], bool]) -> None:
        """Sets the test of whether the size of an operation's residuals is data, even if nothing inside is ragged."""
        self.is_ragged = rule

    def def_pull_back(self, rule: Rule) -> Rule:
        """Sets `rule(residuals, totals, cotangents, **params)`, where a linear operand has `None` for its residual.

        It takes a `Cotangent` or `None` for each result, and returns one for each operand, with its total added in.
        """

        def transpose(builder: PrimitiveBuilder, cotangents: Any, inputs: Any, **params: Any) -> list[Any]:
            return self._transpose_masked(builder, cotangents, [None] * len(cotangents), inputs, params)[0]

        self._pull_back = rule
        self.def_transpose(transpose)
        return rule

    def _transpose_masked(
        self, builder: PrimitiveBuilder, cotangents: Any, masks: Any, inputs: Any, params: Params, totals: Any = None
    ) -> tuple[list[Any], list[Any]]:
        residuals = [None if isinstance(x, Linear) else as_value(x.primal) for x in inputs]
        totals = zipped(*halves(as_values(unzipped(totals or [None] * len(inputs)))))
        results = self._pull_back(residuals, totals, zipped(as_values(cotangents), as_values(masks)), **params)
        return as_arrays(c and c.value for c in results), as_arrays(c and c.mask for c in results)

    def def_value_batch(self, rule: Rule) -> Rule:
        """Sets `rule(values, batched, size, **params)`, which returns the results and whether each is batched.

        A batched value leads with the batch axis.
        """

        def batch(values: Any, axes: Any, /, **params: Any) -> tuple[list[Any], list[int | None]]:
            leading = [np.moveaxis(x, axis, 0) if axis else x for x, axis in zip(values, axes)]
            size = next(untraced(x.shape[axis]) for x, axis in zip(values, axes) if axis is not None)
            results, batched = rule(as_values(leading), [axis is not None for axis in axes], size, **params)
            return as_arrays(results), [0 if flag else None for flag in batched]

        self.def_batch(batch)
        return rule


def has_side_effect(operation: Operation) -> bool:
    """Whether it matters how often it runs. A check gives the same answer each time."""
    primitives = [operation.primitive, *(node.operation.primitive for node in nodes_within(operation))]
    return operation.effectful and any(each.effectful and each is not check for each in primitives)


def without_reports(operation: Operation) -> Operation:
    """`operation`, without the effects inside it that have neither results nor a derivative, such as a print."""

    def keeps(node: ArrayNode) -> bool:
        return bool(node.outputs) or node.operation.primitive is check or not is_effect_without_rule(node.operation)

    def quiet(graph: ArrayGraph) -> ArrayGraph:
        nodes = tuple(node._replace(operation=without_reports(node.operation)) for node in graph.nodes)
        return subgraph(dataclasses.replace(graph, nodes=nodes), graph.inputs, graph.outputs, keeps)

    return operation.with_graphs(quiet) if has_side_effect(operation) else operation


def writes_entries(operation: Operation) -> bool:
    """Whether its graphs write to a large array at positions that are data."""
    writes = (node for node in nodes_within(operation) if node.operation.primitive is scatter)
    return any(estimate(node.type.size) > _SMALL_ARRAY for node in writes)


def sample_graph(function: Callable[..., Sequence[Any]], *types: ArrayType) -> ArrayGraph:
    """The graph of a function of arrays that closes over nothing."""
    return record("sample", lambda *values: as_values(function(*as_arrays(values))), types).graph


def apply_narrowed(operation: Operation, operands: Sequence[Value], wanted: Sequence[bool] | None = None) -> list[Any]:
    """Applies a control primitive without its unused operands. Results that are not `wanted` may be `None`."""
    operation, used, live = narrowed(operation, [True] * len(operation.infer(operands)) if wanted is None else wanted)
    return spread(apply(operation, list(compress(operands, used))) if any(live) or operation.effectful else (), live)
