"""The loop with a known number of steps.

Its operands are `(*constants, *carry, *xs)`, its body maps `(*constants, *carry, *x)` to `(*carry, *y)`, and its
results are `(*carry, *ys)`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from computegraph import LocalValueId
from tidu._tracing.array.operands import zeros
from tidu._tracing.record.replay import as_python
from tidu._tracing.record.tidy import trace
from tidu._transforms.control.control import Control, apply_narrowed, sample_graph
from tidu_rules.built_in import sample
from tidu_rules.operation import ArrayGraph
from tidu_rules.partitions import merged, presence, present, spread, unmarked
from tidu_rules.sizes import Dim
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
from tidu_rules.values import Value, type_of

Step = Callable[[list[Any], list[Any]], tuple[Sequence[Any], Sequence[Any]]]


def parts(items: Sequence[Any], constants: int, carries: int) -> tuple[list[Any], list[Any], list[Any]]:
    """Splits anything that is in the order of a scan's operands into the constants, the carry and the xs."""
    return list(items[:constants]), list(items[constants : constants + carries]), list(items[constants + carries :])


def hoisted(body: ArrayGraph, constants: int) -> tuple[Callable[..., Sequence[Any]], Callable[..., Sequence[Any]]]:
    """`body` as two Python functions: one of the constants, to call once, and one of its results and the rest."""
    fixed = set(body.inputs[:constants])
    varying: list[LocalValueId] = []
    for node in body.nodes:
        if fixed.issuperset(node.inputs) and not node.operation.effectful:
            fixed.update(node.outputs)
        else:
            varying += node.inputs
    shared = sorted(fixed.intersection([*varying, *body.outputs]))
    before = subgraph(body, body.inputs[:constants], shared, lambda node: False)
    return as_python(before), as_python(subgraph(body, [*shared, *body.inputs[constants:]], body.outputs))


def _make_kernel(*, body: ArrayGraph, length: int, constants: int, carries: int, reverse: bool) -> Callable[..., Any]:
    prepare, step = hoisted(body, constants)

    def run(*operands: Any) -> tuple[Any, ...]:
        fixed, carry, xs = parts(operands, constants, carries)
        ys = [np.empty((length, *type.shape), type.dtype) for type in body.output_types[carries:]]
        shared = prepare(*fixed) if length else ()
        for i in reversed(range(length)) if reverse else range(length):
            results = step(*shared, *carry, *[x[i] for x in xs])
            carry = results[:carries]  # type: ignore[assignment]
            for stacked, y in zip(ys, results[carries:]):
                stacked[i] = y
        return (*carry, *ys)

    return run


def _infer(*types: ArrayType, body: ArrayGraph, length: Dim, carries: int, **_: Any) -> tuple[ArrayType, ...]:
    results = body.output_types
    return (*results[:carries], *[type.with_shape((length, *type.shape)) for type in results[carries:]])


def _reach(flags: Sequence[bool], *, body: ArrayGraph, constants: int, carries: int, **_: Any) -> list[bool]:
    flags = reached_in_loop(body, flags, constants, carries)
    return [*flags[constants : constants + carries], *reached_outputs(body, flags)[carries:]]


def _narrow(wanted: Sequence[bool], *, body: ArrayGraph, constants: int, carries: int, **params: Any) -> Narrowed:
    body, live = live_in_loop(body, wanted, constants, carries)
    fixed, _, xs = parts(used_inputs(body), constants, carries)
    used = [*fixed, *live[:carries], *xs]
    operation = scan.bind(body=with_inputs(body, used), constants=sum(fixed), carries=sum(live[:carries]), **params)
    return Narrowed(operation, used, live)


_VECTOR = ArrayType((2,), float)
_SAMPLE_BODY = sample_graph(lambda a, carry, x: [a * carry + x, carry * x], _VECTOR, _VECTOR, _VECTOR)

scan = Control(
    "scan",
    _make_kernel,
    _infer,
    [
        sample((2,), (2,), (3, 2), kinds="f", body=_SAMPLE_BODY, length=3, constants=1, carries=1, reverse=reverse)
        for reverse in (False, True)
    ],
    _reach,
    _narrow,
)


def apply_scan(
    body: ArrayGraph,
    constants: Sequence[Value],
    carry: Sequence[Value],
    xs: Sequence[Value],
    length: Dim,
    reverse: bool = False,
    wanted: Sequence[bool] | None = None,
) -> list[Value]:
    """The results of a scan, or `None` for those not `wanted`. A carry that never changes becomes a constant."""
    fixed, carried, sliced = parts(body.inputs, len(constants), len(carry))
    still = [before == after for before, after in zip(carried, body.outputs)]
    still_results = [*still, *[False] * (len(body.outputs) - len(carry))]
    inputs = [*fixed, *compress(carried, still), *unmarked(carried, still), *sliced]
    operands = [*constants, *compress(carry, still), *unmarked(carry, still), *xs]
    operation = scan.bind(
        body=subgraph(body, inputs, unmarked(body.outputs, still_results)),
        length=length,
        constants=len(constants) + sum(still),
        carries=len(carry) - sum(still),
        reverse=reverse,
    )
    results = apply_narrowed(operation, operands, None if wanted is None else unmarked(wanted, still_results))
    return merged(compress(carry, still), results, still_results)


def trace_step(name: str, step: Step, carry: Sequence[Any], xs: Sequence[Any]) -> tuple[Any, list[Any], list[bool]]:
    """Records `step`, where `None` is zero. Gives the first carry, filled in where it is needed, and which ys exist."""
    carry = list(carry)
    returned: list[Any] = []

    def flat(*values: Value) -> list[Value]:
        given = iter(values)
        returned[:] = step(spread(given, presence(carry)), spread(given, presence(xs)))
        filled = [
            zeros(type_of(old)) if new is None else new for old, new in zip(carry, returned[0]) if old is not None
        ]
        return [*filled, *present(returned[1])]

    while True:
        types = [*map(type_of, present(carry)), *[ArrayType(x.shape[1:], x.dtype) for x in present(xs)]]
        recording = trace(name, flat, types)
        if not any(old is None and new is not None for old, new in zip(carry, returned[0])):
            return recording, carry, presence(returned[1])
        carry[:] = [
            zeros(type_of(new)) if old is None and new is not None else old for old, new in zip(carry, returned[0])
        ]


def scan_values(
    step: Step, carry: Sequence[Any], xs: Sequence[Any], length: Dim, reverse: bool = False
) -> tuple[list[Any], list[Any]]:
    """Scans `step(carry, x) -> (carry, y)`, on lists of values, which may close over others. `None` is zero."""
    (body, captured), carry, has_y = trace_step("scan", step, carry, xs)
    results = iter(apply_scan(body, captured, present(carry), present(xs), length, reverse))
    return spread(results, presence(carry)), spread(results, has_y)
