"""The batching law: a batching rule, or a claim to be elementwise, against a loop."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tidu._transforms.batcher import run_batch_rule, vmap_values, with_batch
from tidu.testing._applications import Application
from tidu.testing._equivalents import difference, point_if_defined
from tidu.testing._finding import Finding
from tidu.testing._point import Point
from tidu.testing._settings import Settings
from tidu_rules.errors import TraceError
from tidu_rules.values import Plain, Value

Axes = Sequence[int | None]
_MOST_ENTRIES = 8  # of an elementwise result, that are computed alone


def batching_fault(application: Application, settings: Settings) -> Finding | None:
    """Tries the batch on different axes, operands that the batch shares, a batch of one, and a batch of batches."""
    operation, point = application.operation, point_if_defined(lambda: application.point(settings))
    if point is None or not point.values:
        return None
    rng, ranks = point.rng(), [x.ndim for x in point.values]
    layouts: list[list[int | None]] = [[0] * len(ranks), [*ranks], [int(rng.integers(rank + 1)) for rank in ranks]]
    for lone in range(min(len(ranks), 4) if len(ranks) > 1 else 0):
        layouts.append([int(rng.integers(rank + 1)) if i == lone else None for i, rank in enumerate(ranks)])
        layouts.append([None if i == lone else 0 for i in range(len(ranks))])

    def batched(values: Sequence[Value], axes: Axes, size: int) -> Any:
        return run_batch_rule(operation, values, list(axes), size, point.outputs.types)

    for axes, size in [
        *[(axes, int(rng.integers(2, 4))) for axes in dict.fromkeys(map(tuple, layouts))],
        (layouts[0], 1),
    ]:
        if finding := _against_loop(point, batched, axes, size):
            return finding
    return _nested_fault(point, layouts[0], layouts[0]) or (
        _nested_fault(point, *layouts[-2:]) if len(ranks) > 1 else None
    )


def _nested_fault(point: Point, inner: Axes, outer: Axes) -> Finding | None:
    """The outer batch meets what the rule applies for the inner one, which has other ranks and other parameters."""
    flags = [axis is not None for axis in inner]

    def mapped(*values: Value) -> list[Value]:
        results, in_results = vmap_values(point.function, values, flags, 2)
        return with_batch(results, in_results, [True] * len(results), 2)

    stacked = _stacked(point, _members(point, inner, 2), [0 if flag else None for flag in flags])
    batch = dataclasses.replace(point, function=mapped, values=stacked)
    finding = _against_loop(batch, _under_vmap(batch), [None if axis is None else 0 for axis in outer], 3)
    hint = "One vmap works. Inside another, the rule also gets the operands and parameters that it gave out itself."
    return finding and dataclasses.replace(finding, summary="A batch of batches differs from a loop.", hint=hint)


def _under_vmap(point: Point) -> Callable[..., Any]:
    def batched(values: Sequence[Value], axes: Axes, size: int) -> Any:
        results, flags = vmap_values(point.function, values, [axis is not None for axis in axes], size)
        return [(result, 0 if flag else None) for result, flag in zip(results, flags)]

    return batched


def vmap_fault(point: Point) -> Finding | None:
    """The whole function under `vmap`, if its control flow allows that."""
    axes = [0 if position in point.inputs.spans else None for position in range(len(point.values))]
    try:
        return _against_loop(point, _under_vmap(point), axes, 2)
    except TraceError:
        return None


def elementwise_fault(application: Application, settings: Settings) -> Finding | None:
    """Some entries of the results, against `impl` on just those entries of the operands."""
    point = point_if_defined(lambda: application.point(settings))
    if point is None or isinstance(application.operation.primitive.impl, np.ufunc):
        return None
    shape = np.broadcast_shapes(*[x.shape for x in point.values])
    if shapes := [str(y.shape) for y in point.results if y.shape != shape]:
        rows = ("the result's shape", shapes[0]), ("the operands' shape", str(shape))
        return Finding("It is declared elementwise, but its result has a shape of its own.", rows)
    indices = list(np.ndindex(shape))
    for index in indices[:: len(indices) // _MOST_ENTRIES + 1]:
        window = tuple(slice(i, i + 1) for i in index)
        entries = [np.array(np.broadcast_to(x, shape)[window])[()] for x in point.values]
        alone = point_if_defined(lambda: dataclasses.replace(point, values=entries))  # noqa: B023
        if alone and (finding := difference(alone, [y[window] for y in point.results], "among others", "alone")):
            summary = "It is declared elementwise, but an entry of its result depends on the others."
            return Finding(summary, (("entry", str(list(index))), *finding.rows[1:]))
    return None


def _members(point: Point, axes: Axes, size: int) -> list[Point]:
    members = []
    for number in range(size):
        values = [x if axis is None else _variant(x, number) for x, axis in zip(point.values, axes)]
        member = point_if_defined(lambda: dataclasses.replace(point, values=values)) if number else None  # noqa: B023
        members.append(member if member is not None and member.outputs.types == point.outputs.types else point)
    return members


def _stacked(point: Point, members: Sequence[Point], axes: Axes) -> list[Plain]:
    return [
        x if axis is None else np.stack([member.values[i] for member in members], axis)
        for i, (x, axis) in enumerate(zip(point.values, axes))
    ]


def _against_loop(point: Point, batched: Callable[..., Any], axes: Axes, size: int) -> Finding | None:
    members = _members(point, axes, size)
    results = batched(_stacked(point, members, axes), axes, size)
    for number, member in enumerate(members):
        mine = [result if axis is None else np.take(result, number, axis) for result, axis in results]
        if finding := difference(member, mine, "the batch gives", "a loop gives"):
            rows = (("batch axes", f"{list(axes)}, example {number} of {size}"), *finding.rows)
            return Finding("A batch differs from a loop over its examples.", rows, not_finite=finding.not_finite)
    return None


def _variant(x: Any, number: int) -> Plain:
    """Another operand that is likely to be in the domain. Floats keep their signs, order, symmetries and bound."""
    if number == 0 or x.size == 0:
        return x
    if x.dtype.kind not in "fc":
        return np.roll(x, number, 0 if x.ndim else None)[()]
    sizes = np.abs(x)
    shrunk = x * (1 - 0.07 * number) * (sizes / sizes.max()) ** (0.1 * number)
    return np.where(np.isfinite(shrunk), shrunk, x).astype(x.dtype)[()]
