"""Other ways to compute a primitive's value, against `impl`: a lowering, a native function, a custom rule's result."""

from __future__ import annotations

import ctypes
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tidu._tracing.array.operands import as_value
from tidu._tracing.record.boundary import as_argument
from tidu._tracing.record.recorder import record
from tidu._tracing.record.replay import replay
from tidu.testing._applications import Application
from tidu.testing._coordinates import entry_name
from tidu.testing._excuses import size_elsewhere
from tidu.testing._finding import Finding, common_factor, mismatch_hint
from tidu.testing._point import Point
from tidu.testing._rounding import rounding_error
from tidu.testing._settings import Settings
from tidu_rules.derived_rules import as_list
from tidu_rules.values import Value, type_of


def lowering_fault(application: Application, settings: Settings) -> Finding | None:
    operation, point = application.operation, point_if_defined(lambda: application.point(settings))
    if point is None:
        return None
    rule: Any = operation.primitive._lowering

    def lowered(*values: Value) -> list[Value]:
        return list(map(as_value, as_list(rule(*map(as_argument, values), **operation.params))))

    graph = record("lowering", lowered, point.inputs.types).graph
    if list(graph.output_types) != point.outputs.types:
        got, expected = (", ".join(map(str, types)) for types in (graph.output_types, point.outputs.types))
        return Finding(
            "The lowering has another type than impl.", (("the lowering gives", got), ("impl gives", expected))
        )

    def rounding() -> np.ndarray:
        return rounding_error(lambda *values: replay(graph, values), point.values, point.outputs, point.rng())

    finding = difference(point, replay(graph, point.values), "the lowering gives", "impl gives", rounding)
    return finding and dataclasses.replace(finding, summary="The lowering differs from impl.")


def native_fault(application: Application, settings: Settings) -> Finding | None:
    """Calls the C function on each entry, as compiled code would. That calls `impl` if the signature does not fit."""
    native: Any = application.operation.primitive._native
    point = point_if_defined(lambda: application.point(settings))
    if point is None or application.operation.params or native.mismatch(point.inputs.types, point.outputs.types):
        return None
    dtypes = [native.result, *native.parameters, *[number.dtype for number in native.fixed]]
    pointer = ctypes.CFUNCTYPE(*map(np.ctypeslib.as_ctypes_type, dtypes))(native.address)
    callback = native.callback or (lambda *numbers: pointer(*numbers, *map(int, native.fixed)))
    result = dataclasses.replace(native, callback=callback).call_back(*point.values, dtype=point.results[0].dtype)
    finding = difference(point, [result], "the native function gives", "impl gives")
    return finding and dataclasses.replace(finding, summary="The native function differs from impl.")


def primal_fault(point: Point, results: Sequence[Any]) -> Finding | None:
    """A `custom_jvp` or `custom_vjp` rule computes the function's value a second time."""
    finding = difference(point, results, "the rule gives", "the function gives")
    return finding and dataclasses.replace(finding, summary="The value changes when it is differentiated.")


def point_if_defined(make: Callable[[], Point]) -> Point | None:
    try:
        return make()
    except Exception:
        return None


def difference(
    point: Point, results: Sequence[Any], mine: str, reference: str, rounding: Callable[[], Any] = lambda: 0
) -> Finding | None:
    """The first entry of `results` that is further from the point's own than its rounding, or theirs, can explain."""
    if [type_of(result) for result in results] != point.outputs.types:
        return None
    for name, got, expected in zip(point.outputs.names, results, point.results):
        if got.dtype.kind not in "fc" and (differs := np.ravel(got != expected)).any():
            at = int(differs.argmax())
            rows = (mine, str(got.ravel()[at])), (reference, str(expected.ravel()[at]))
            return Finding("", (("entry", entry_name(name, got.shape, at)), *rows))
    got, finite = point.outputs.pack(results), np.isfinite(point.y)
    gaps = np.where(finite, np.nan_to_num(np.abs(got - point.y), nan=np.inf, posinf=np.inf), 0.0)
    floor = max(min(1e-6, point.rtol), 64 * point.eps)
    allowed = point.rtol * np.abs(point.y) + floor * np.abs(point.y[finite]).max(initial=0)
    if not np.any(gaps > allowed):
        return None
    if not point.settings.extremes and np.abs(point.y[finite]).max() > point.tiny**-0.75:
        return None
    own_error = rounding()
    allowed += 4 * _sensitivity(point) + 10 * np.where(np.isfinite(own_error), own_error, 0)
    for entry in map(int, np.flatnonzero(gaps > allowed)[:3]):
        elsewhere = size_elsewhere(lambda factor: point.evaluate(factor * point.x)[entry])  # noqa: B023
        if gaps[entry] > floor * min(elsewhere, 10):
            values = (mine, f"{got[entry]:.9g}"), (reference, f"{point.y[entry]:.9g}")
            factor = common_factor(dict.fromkeys(zip(got, point.y)))
            hint = mismatch_hint(got[entry], False, None, factor)
            return Finding("", (("entry", point.outputs.name(entry)), *values), hint, not_finite=np.isinf(gaps[entry]))
    return None


def _sensitivity(point: Point) -> np.ndarray:
    """How far the results move when the arguments change by a rounding error, or by nothing at all.

    Arithmetic on numbers of few bits is exact. So at a tie in rounding the side that `impl` takes is the right one.
    """
    size, signs = max(1e-7, 4 * point.eps), point.inputs.random(point.rng(), tuple(point.inputs.spans))
    nudges = [factor * size * pattern for pattern in (signs, np.abs(signs)) for factor in (-2.3, -1.0, 1.0, 2.3)]
    is_exact = (point.x * 64 % 1 == 0) & (np.abs(point.x) < 2**10)
    exact, inexact, repeated = (
        [np.abs(point.evaluate(point.x * (1 + nudge * moved)) - point.y) for nudge in nudges]
        for moved in (is_exact, ~is_exact, 0)
    )
    return np.nan_to_num(np.fmin.reduce(exact)) + np.nan_to_num(np.fmax.reduce(inexact) + 3 * np.fmax.reduce(repeated))
