"""The loop that runs until its test fails.

Its operands are `(*constants, *carry)`, which both `test` and `body` take, and its results are the last carry.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from tidu._tracing.array.operands import as_value, cast, or_zeros
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.record.recorder import Recording
from tidu._tracing.record.replay import replay
from tidu._tracing.record.tidy import trace_sparse
from tidu._transforms.batcher import each_example, vmap_graph, vmap_values, with_batch
from tidu._transforms.control.control import Control, apply_narrowed, has_side_effect, sample_graph
from tidu._transforms.control.residuals import trip_residuals
from tidu._transforms.control.scan import apply_scan, hoisted, scan_values, trace_step
from tidu._transforms.control.sweeps import in_sweeps_if_ragged
from tidu._transforms.control.switch import switch_values, with_common_inputs
from tidu._transforms.control.with_size import with_size
from tidu.ad._flows import flows_of
from tidu.ad._forward import jvp_graph
from tidu.ad._rule_builder import RuleBuilder, Separation
from tidu_rules.builder import next_age
from tidu_rules.built_in import sample
from tidu_rules.errors import LinearityError, TraceError
from tidu_rules.operation import ArrayGraph
from tidu_rules.partitions import halves, merged, presence, present, spread, union, unmarked
from tidu_rules.primitives.records import NO_RECORD, RECORD, boxed, unboxed
from tidu_rules.sizes import Dim, Size
from tidu_rules.subgraphs import (
    Narrowed,
    live_in_loop,
    reached_in_loop,
    reached_outputs,
    subgraph,
    used_inputs,
    with_inputs,
)
from tidu_rules.types import ArrayType
from tidu_rules.values import Value


def _make_kernel(*, test: ArrayGraph, body: ArrayGraph, constants: int) -> Callable[..., Any]:
    (prepare_test, goes_on), (prepare_step, step) = hoisted(test, constants), hoisted(body, constants)

    def run(*operands: Any) -> Any:
        fixed, carry = operands[:constants], operands[constants:]
        for_test, for_step = prepare_test(*fixed), None
        while goes_on(*for_test, *carry)[0]:
            for_step = for_step or prepare_step(*fixed)
            carry = step(*for_step, *carry)  # type: ignore[assignment]
        return carry

    return run


def _reach(flags: Sequence[bool], *, test: ArrayGraph, body: ArrayGraph, constants: int) -> list[bool]:
    flags = reached_in_loop(body, flags, constants, len(body.outputs))
    (decides,) = reached_outputs(test, flags)
    return [decides or flag for flag in flags[constants:]]


def _narrow(wanted: Sequence[bool], *, test: ArrayGraph, body: ArrayGraph, constants: int) -> Narrowed:
    body, live = live_in_loop(body, union(wanted, used_inputs(test)[constants:]), constants, len(wanted))
    fixed = union(used_inputs(test), used_inputs(body))[:constants]
    used = [*fixed, *live]
    operation = while_loop.bind(test=with_inputs(test, used), body=with_inputs(body, used), constants=sum(fixed))
    return Narrowed(operation, used, live)


_SCALAR = ArrayType((), float)
_SAMPLE_GRAPHS = {
    "test": sample_graph(lambda a, x: [x < 20], _SCALAR, _SCALAR),
    "body": sample_graph(lambda a, x: [a * x], _SCALAR, _SCALAR),
}

while_loop = Control(
    "while_loop",
    _make_kernel,
    lambda *types, test, body, constants: body.output_types,
    [sample((), (), kinds="f", low=1.5, high=3.0, constants=1, **_SAMPLE_GRAPHS)],
    _reach,
    _narrow,
)


def apply_while(test: Recording, body: Recording, carry: Sequence[Value]) -> list[Value]:
    (test_graph, body_graph), captured = with_common_inputs("while_loop", [test, body])
    return apply_narrowed(
        while_loop.bind(test=test_graph, body=body_graph, constants=len(captured)), [*captured, *carry]
    )


def while_values(
    test: Callable[..., Sequence[Value]], body: Callable[..., Sequence[Any]], carry: Sequence[Any]
) -> list[Any]:
    """The loop of two functions of the carry's values, which may close over others. `None` is zero."""
    recording, carry, _ = trace_step("while_loop", lambda carry, _: (body(*carry), ()), carry, ())
    return spread(apply_while(trace_sparse("while_loop", test, carry)[0], recording, present(carry)), presence(carry))


@while_loop.def_forward
def _(values: list[Value], tangents: list[Any], *, test: ArrayGraph, body: ArrayGraph, constants: int) -> Any:
    def step(*pairs: Any) -> list[Any]:
        carry, d_carry = halves(pairs)
        return jvp_graph(body, *values[:constants], *carry, *tangents[:constants], *d_carry)

    def goes_on(*pairs: Any) -> list[Value]:
        return replay(test, [*values[:constants], *halves(pairs)[0]])

    return halves(while_values(goes_on, step, [*values[constants:], *tangents[constants:]]))


while_loop.def_ragged(lambda operation: True)


@while_loop.def_separation
@in_sweeps_if_ragged(while_loop)
def _(
    builder: RuleBuilder, values: list[Value], linear: list[bool], *, test: ArrayGraph, body: ArrayGraph, constants: int
) -> list[Value]:
    """The primal half counts its trips, and the linear half is a scan of that length.

    On a tape each trip leaves a record of its residuals, which links to the one before. Otherwise the steps run again.
    """
    starts_linear, linear = linear, reached_in_loop(body, linear, constants, len(body.outputs))
    in_carry = linear[constants:]
    if any(compress(used_inputs(test), linear)):
        raise LinearityError(f"{builder.subject} is not linear: the test of a while_loop reads a tangent.")
    for value in compress(values[constants:], in_carry):
        builder.linear_result(value)
    transient = [position >= constants or builder.is_transient(x) for position, x in enumerate(values)]
    flows = flows_of(body, linear, in_carry, builder.separation, transient)
    is_taped, name, count = builder.separation is Separation.TAPED, f"trips_{next_age()}", in_carry.count(False)
    kept = trip_residuals(flows, transient, constants, len(in_carry)) if is_taped else []
    fixed, primal_test = unmarked(values[:constants], linear), with_inputs(test, [not flag for flag in linear])

    def step(trips: Value, link: Value, *carry: Value) -> list[Value]:
        results = replay(flows.primal_half(kept), [*fixed, *carry])
        return [as_value(TracedArray(trips) + 1), boxed([link, *results[count:]]) if kept else link, *results[:count]]

    start = [np.int64(0), NO_RECORD, *unmarked(values[constants:], in_carry)]
    trips, last, *primal = while_values(lambda _, link, *carry: replay(primal_test, [*fixed, *carry]), step, start)

    def from_tape(*given: Any) -> list[Value]:
        ids, operands, length = flows.graph.inputs, or_zeros(given, body.input_types), Size.named(name)
        half = flows.linear_half([*ids[:constants], *compress(ids[constants:], in_carry), *kept])
        types = [RECORD, *[flows.graph.types[id] for id in kept]]

        def linear_step(carry: list[Value], record: list[Value]) -> tuple[list[Value], list[Value]]:
            return replay(half, [*operands[:constants], *carry, *(unboxed(record[0], types)[1:] if kept else ())]), []

        _, records = scan_values(lambda link, _: (unboxed(link[0], [RECORD]), link), [last], [], length, reverse=True)
        return scan_values(linear_step, list(compress(operands[constants:], in_carry)), records, length)[0]

    def run_again(*given: Any) -> list[Value]:
        repeated = subgraph(flows.graph, flows.graph.inputs, flows.graph.outputs, flows.is_linear)
        if any(has_side_effect(node.operation) and not flows.is_linear(node) for node in repeated.nodes):
            raise TraceError(
                "reverse mode runs the steps of a while_loop twice if they have effects, and this body uses the result "
                "of one. Use tidu.scan with the most steps that it may take, and tidu.cond to skip the spare ones."
            )
        operands = or_zeros(given, body.input_types)
        results = apply_scan(
            repeated, operands[:constants], operands[constants:], (), Size.named(name), wanted=in_carry
        )
        return list(compress(results, in_carry))

    # A tangent that starts at zero is made inside, where it can be seen to be zero.
    operands = [None if ends and not starts else x for x, starts, ends in zip(values, starts_linear, linear)]
    return merged(with_size.call([trips], from_tape if is_taped else run_again, operands, name=name), primal, in_carry)


@while_loop.def_value_batch
def _(
    values: list[Value], batched: list[bool], size: Dim, *, test: ArrayGraph, body: ArrayGraph, constants: int
) -> tuple[list[Value], list[bool]]:
    """If the examples differ in their tests, the loop runs until all are done, and the finished ones stand still."""
    fixed, in_carry = values[:constants], _reach(batched, test=test, body=body, constants=constants)
    flags, start = (
        [*batched[:constants], *in_carry],
        with_batch(values[constants:], batched[constants:], in_carry, size),
    )
    if not reached_outputs(test, flags)[0]:
        goes_on = partial(vmap_graph, test, flags, [False], size, *fixed)
        return while_values(goes_on, partial(vmap_graph, body, flags, in_carry, size, *fixed), start), in_carry
    if test.effectful or body.effectful:
        return each_example(while_loop.bind(test=test, body=body, constants=constants), values, batched, size), in_carry

    def step_if(running: Value, *given: Value) -> list[Value]:
        branches = [lambda *operands: operands[constants:], lambda *operands: replay(body, operands)]
        return switch_values(cast(running, np.dtype(np.int64)), branches, given)

    def with_test(carry: Sequence[Value]) -> list[Value]:
        return [*vmap_graph(test, flags, [True], size, *fixed, *carry), *carry]

    def step(running: Value, *carry: Value) -> list[Value]:
        return with_test(
            with_batch(*vmap_values(step_if, [running, *fixed, *carry], [True, *flags], size), in_carry, size)
        )

    _, *end = while_values(lambda running, *_: [as_value(np.any(TracedArray(running)))], step, with_test(start))
    return end, in_carry
