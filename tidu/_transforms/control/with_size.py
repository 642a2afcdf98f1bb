"""Runs a graph in which one named size is data. That may be the number of a loop's trips, or the length of a slice.

Its operands are `(n, *operands)`. It runs `body(*operands)` with the size `name` equal to `n`, and the types of the
results do not mention that size.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import computegraph
from tidu._tracing.array.operands import as_value
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.record.replay import as_python, replay
from tidu._tracing.record.tidy import trace
from tidu._transforms.batcher import each_example
from tidu._transforms.control.calls import BodyCall
from tidu._transforms.control.control import sample_graph
from tidu._transforms.control.residuals import Halves
from tidu._transforms.control.scan import parts, scan, scan_values
from tidu._transforms.control.sweeps import in_sweeps_if_ragged
from tidu._transforms.control.switch import switch_values
from tidu.ad._flows import Flows, flows_of
from tidu.ad._rule_builder import RuleBuilder, Separation
from tidu_rules.builder import apply
from tidu_rules.built_in import Elementwise, sample
from tidu_rules.costs import TYPICAL_RAGGED_SIZE
from tidu_rules.errors import TraceError
from tidu_rules.facts import facts_of
from tidu_rules.operation import ArrayGraph, ArrayNode, graph_with_sizes, named_sizes
from tidu_rules.partitions import merged, unmarked
from tidu_rules.primitives.shapes import broadcast
from tidu_rules.primitives.sources import iota
from tidu_rules.sizes import Dim, Size
from tidu_rules.types import ArrayType
from tidu_rules.values import Value

_MOST_REMEMBERED_SIZES = 64


def _make_kernel(*, body: ArrayGraph, name: str) -> Callable[..., Any]:
    function = functools.lru_cache(_MOST_REMEMBERED_SIZES)(lambda n: as_python(graph_with_sizes(body, {name: n})))
    return lambda n, *operands: function(int(n))(*operands)


def _repeated_squaring(x: Any) -> list[Any]:
    step = sample_graph(lambda carry: [carry * carry], ArrayType((2,), float))
    return list(scan(x, body=step, length=Size.named("trips"), constants=0, carries=1, reverse=False))


_SAMPLE_BODY = sample_graph(_repeated_squaring, ArrayType((2,), float))

with_size = BodyCall(
    "with_size",
    _make_kernel,
    [sample(np.array(2), (2,), kinds="f", low=-1.2, high=1.2, body=_SAMPLE_BODY, name="trips")],
    leading=1,
)


with_size.def_accumulated(lambda count, **_: [True] * count)
with_size.def_ragged(lambda operation: True)


@with_size.def_separation
@in_sweeps_if_ragged(with_size)
def _(builder: RuleBuilder, values: list[Value], linear: list[bool], *, body: ArrayGraph, name: str) -> Any:
    """Residuals whose shapes have this size can leave the primal half only in a record."""
    (n, *operands), linear_results = values, with_size.reach(linear, body=body)
    transient = list(map(builder.is_transient, operands))
    if builder.separation is not Separation.TAPED or all(linear_results):
        if body.effectful:
            _require_fixed_residuals(flows_of(body, linear[1:], linear_results, builder.separation, transient), name)
        return with_size.separated(builder, values, linear, body=body, name=name)
    flows = flows_of(body, linear[1:], linear_results, builder.separation, transient)
    halves = Halves(flows, transient, lambda type: name in named_sizes(type), {name: TYPICAL_RAGGED_SIZE})
    primal = with_size.call([n], halves.primal, unmarked(operands, linear[1:]), name=name)
    tangents = with_size.call([n], halves.linear, [*operands, *primal[linear_results.count(False) :]], name=name)
    return merged(tangents, primal, linear_results)


def _require_fixed_residuals(flows: Flows, name: str) -> None:
    """What an effect gave cannot be computed again, so it would have to be stored."""
    if any(name in named_sizes(flows.graph.types[id]) for id in flows.residuals(flows.effects())):
        raise TraceError(
            "reverse mode cannot store the steps of a loop whose length is data, if they have an effect with a result. "
            "Use tidu.scan with the most steps that it may take, and tidu.cond to skip the spare ones."
        )


@with_size.def_value_batch
def _(
    values: list[Value], batched: list[bool], size: Dim, *, body: ArrayGraph, name: str
) -> tuple[list[Value], list[bool]]:
    """If `n` only counts steps, all examples run to the largest, and each sits out the steps beyond its own."""
    if not batched[0]:
        return with_size.batch_body(values, batched, size, body=body, name=name)
    if size == 0 or body.effectful or not all(only_counts_steps(body, node, name) for node in body.nodes):
        return each_example(with_size.bind(body=body, name=name), values, batched, size), [True] * len(body.outputs)

    def padded(n: Value, *operands: Value) -> list[Value]:
        def run(node: ArrayNode, given: list[Value]) -> Sequence[Value]:
            if node.operation.primitive is scan and node.operation.params["length"] == Size.named(name):
                return _first_steps(n, given, **node.operation.params)
            return apply(node.operation, given)

        return computegraph.evaluate(computegraph.compile(body), operands, run)

    graph = trace("with_size", padded, [ArrayType((), np.int64), *body.input_types]).graph
    largest = as_value(np.max(TracedArray(values[0]), initial=0))
    return with_size.batch_body([largest, *values], [False, *batched], size, body=graph, name=name)


def only_counts_steps(body: ArrayGraph, node: ArrayNode, name: str) -> bool:
    """Whether `node` uses the size `name` only as the length of a scan, or of what scans pass to each other."""
    primitive, params = node.operation.primitive, node.operation.params
    if primitive is scan and params["length"] == Size.named(name):
        return name not in named_sizes(params["body"])
    is_stepwise = primitive in (iota, broadcast) or (facts_of(node).harmless and isinstance(primitive, Elementwise))
    return is_stepwise or name not in named_sizes((node.operation, *[body.types[id] for id in node.inputs]))


def _first_steps(
    n: Value, operands: Sequence[Value], *, body: ArrayGraph, length: Dim, constants: int, carries: int, reverse: bool
) -> list[Value]:
    """A scan whose steps from position `n` on leave the carry alone, and give zeros."""
    fixed, start, xs = parts(operands, constants, carries)

    def skip(*given: Value) -> list[Any]:
        return [*given[constants : constants + carries], *[None] * (len(body.outputs) - carries)]

    def step(carry: list[Value], x: list[Value]) -> tuple[list[Value], list[Value]]:
        runs = as_value((TracedArray(x[0]) < TracedArray(n)).astype(np.int64))
        results = switch_values(runs, [skip, lambda *given: replay(body, given)], [*fixed, *carry, *x[1:]])
        return results[:carries], results[carries:]

    end, ys = scan_values(step, start, [*apply(iota.bind(size=length), ()), *xs], length, reverse)
    return [*end, *ys]
