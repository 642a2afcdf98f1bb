"""The laws of rules that compute a primitive in another way: batching against a loop, and lowering against `impl`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tidu._tracing.array.operands import as_value
from tidu._tracing.record.boundary import as_argument
from tidu._tracing.record.recorder import record
from tidu._tracing.record.replay import replay
from tidu._transforms.batcher import run_batch_rule, vmap_values
from tidu.testing._applications import Application
from tidu.testing._coordinates import entry_name
from tidu.testing._differences import relative_tolerance
from tidu.testing._finding import Finding, mismatch_hint
from tidu.testing._point import Point
from tidu.testing._slopes import size_elsewhere
from tidu_rules.errors import TraceError
from tidu_rules.values import Plain, Value, type_of

Axes = Sequence[int | None]


def batching_fault(application: Application) -> Finding | None:
    """Tries the batch on different axes, and operands that the batch shares."""
    operation, point = application.operation, _point_if_defined(application.point)
    if point is None or not point.values:
        return None
    rng, ranks = point.rng(), [x.ndim for x in point.values]
    layouts: list[list[int | None]] = [[0] * len(ranks), [*ranks], [int(rng.integers(rank + 1)) for rank in ranks]]
    for lone in range(min(len(ranks), 4) if len(ranks) > 1 else 0):
        layouts.append([int(rng.integers(rank + 1)) if i == lone else None for i, rank in enumerate(ranks)])
        layouts.append([None if i == lone else 0 for i in range(len(ranks))])

    def batched(values: Sequence[Value], axes: Axes, size: int) -> Any:
        return run_batch_rule(operation, values, list(axes), size, point.outputs.types)

    distinct = dict.fromkeys(map(tuple, layouts))
    return next(filter(None, (_against_loop(point, batched, axes, int(rng.integers(2, 4))) for axes in distinct)), None)


def vmap_fault(point: Point) -> Finding | None:
    """The whole function under `vmap`, if its control flow allows that."""

    def batched(values: Sequence[Value], axes: Axes, size: int) -> Any:
        results, flags = vmap_values(point.function, values, [axis is not None for axis in axes], size)
        return [(result, 0 if flag else None) for result, flag in zip(results, flags)]

    try:
        return _against_loop(point, batched, [0 if type.inexact else None for type in point.inputs.types], 2)
    except TraceError:
        return None


def _against_loop(point: Point, batched: Callable[..., Any], axes: Axes, size: int) -> Finding | None:
    members = []
    for number in range(size):
        values = [x if axis is None else _variant(x, number) for x, axis in zip(point.values, axes)]
        member = _point_if_defined(lambda: Point(point.function, values, point.inputs.names))  # noqa: B023
        members.append(member if member is not None and member.outputs.types == point.outputs.types else point)
    stacked = [
        x if axis is None else np.stack([member.values[i] for member in members], axis)
        for i, (x, axis) in enumerate(zip(point.values, axes))
    ]
    results = batched(stacked, axes, size)
    for number, member in enumerate(members):
        mine = [result if axis is None else np.take(result, number, axis) for result, axis in results]
        if finding := _difference(member, mine, "the batch gives", "a loop gives"):
            rows = (("batch axes", f"{list(axes)}, example {number} of {size}"), *finding.rows)
            return Finding("A batch differs from a loop over its examples.", rows, "Follow each operand's batch axis.")
    return None


def _variant(x: Any, number: int) -> Plain:
    """Another operand that is likely to be in the domain. Floats keep their signs, order, symmetries and bound."""
    if number == 0 or x.size == 0:
        return x
    if x.dtype.kind not in "fc":
        return np.roll(x, number)[()]
    sizes = np.abs(x)
    shrunk = x * (1 - 0.07 * number) * (sizes / sizes.max()) ** (0.1 * number)
    return np.where(np.isfinite(shrunk), shrunk, x).astype(x.dtype)[()]


def lowering_fault(application: Application) -> Finding | None:
    operation, point = application.operation, _point_if_defined(application.point)
    if point is None:
        return None
    rule: Any = operation.primitive._lowering

    def lowered(*values: Value) -> list[Value]:
        results = rule(*map(as_argument, values), **operation.params)
        return [as_value(result) for result in (results if type(results) in (tuple, list) else [results])]

    graph = record("lowering", lowered, point.inputs.types).graph
    if list(graph.output_types) != point.outputs.types:
        got, expected = (", ".join(map(str, types)) for types in (graph.output_types, point.outputs.types))
        return Finding(
            "The lowering has another type than impl.", (("the lowering gives", got), ("impl gives", expected))
        )
    finding = _difference(point, replay(graph, point.values), "the lowering gives", "impl gives")
    return finding and dataclasses.replace(finding, summary="The lowering differs from impl.")


def primal_fault(point: Point, results: Sequence[Any]) -> Finding | None:
    """A `custom_jvp` or `custom_vjp` rule computes the function's value a second time."""
    finding = _difference(point, results, "the rule gives", "the function gives")
    return finding and dataclasses.replace(finding, summary="The value changes when it is differentiated.")


def _point_if_defined(make: Callable[[], Point]) -> Point | None:
    try:
        return make()
    except Exception:
        return None


def _difference(point: Point, results: Sequence[Any], mine: str, reference: str) -> Finding | None:
    """The first entry of `results` that is further from the point's own than rounding can explain."""
    if [type_of(result) for result in results] != point.outputs.types:
        return None
    for name, got, expected in zip(point.outputs.names, results, point.results):
        if got.dtype.kind not in "fc" and (differs := np.ravel(got != expected)).any():
            at = int(differs.argmax())
            rows = (mine, str(got.ravel()[at])), (reference, str(expected.ravel()[at]))
            return Finding("", (("entry", entry_name(name, got.shape, at)), *rows))
    got, finite = point.outputs.pack(results), np.isfinite(point.y)
    gaps = np.where(finite, np.nan_to_num(np.abs(got - point.y), nan=np.inf), 0.0)
    floor = max(1e-6, 64 * point.eps)
    allowed = relative_tolerance(point.eps) * np.abs(point.y) + floor * np.abs(point.y[finite]).max(initial=0)
    if not np.any(gaps > allowed):
        return None
    nudges = max(1e-7, 4 * point.eps) * np.array([-2.3, -1.0, 1.0, 2.3])
    allowed += 4 * np.fmax.reduce(
        [np.abs(point.evaluate(point.x * (1 + nudge)) - point.y) for nudge in nudges], initial=0
    )
    for entry in map(int, np.flatnonzero(gaps > allowed)[:3]):
        elsewhere = size_elsewhere(lambda factor: point.evaluate(factor * point.x)[entry])  # noqa: B023
        if gaps[entry] > floor * min(elsewhere, 10):
            rows = (mine, f"{got[entry]:.9g}"), (reference, f"{point.y[entry]:.9g}")
            hint = mismatch_hint(got[entry], point.y[entry], point.outputs.is_imaginary(entry)) if got[entry] else None
            return Finding("", (("entry", point.outputs.name(entry)), *rows), hint)
    return None
