"""How much of a formula's result is rounding error, found by computing it again with other errors."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tidu._tracing.record.replay import replay
from tidu._tracing.record.tracer import Tracer, WatchedValue
from tidu.testing._coordinates import Coordinates
from tidu_rules.builder import apply
from tidu_rules.operation import Operation
from tidu_rules.values import Plain, Value, type_of

_TRIALS = 3
_STEP_FUNCTIONS = (np.floor, np.ceil, np.rint, np.trunc, np.sign, np.floor_divide, np.remainder, np.fmod)


class _Pair(WatchedValue):
    """A value as it is computed, and `rough` as it might have been."""

    __slots__ = ("rough",)

    def __init__(self, builder: _Rounder, value: Value, rough: Any) -> None:
        super().__init__(builder, value)
        self.rough = rough


class _Rounder(Tracer):
    """Disturbs the last bits of every operand. Decisions stay as they were, so that no branch is left."""

    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__("check")
        self._rng = rng

    def apply(self, operation: Operation, operands: Sequence[Value]) -> Sequence[Value]:
        graphs = [graph for graph in operation.graphs if graph.input_types == tuple(map(type_of, operands))]
        if len(graphs) == 1 and not operation.primitive._built_in and not operation.params.get("transposed"):
            return replay(graphs[0], operands)
        results = rough = apply(operation, [x.value if type(x) is _Pair else x for x in operands])
        if not operation.effectful and getattr(operation.primitive, "ufunc", None) not in _STEP_FUNCTIONS:
            with contextlib.suppress(Exception):
                rough = apply(operation, [self._disturbed(x.rough) if type(x) is _Pair else x for x in operands])
        return [_Pair(self, y, other if type_of(y).inexact else y) for y, other in zip(results, rough)]

    def _disturbed(self, x: Any) -> Value:
        if not type_of(x).inexact:
            return x
        return (x * (1 + np.finfo(x.dtype).eps * self._rng.uniform(-2, 2, x.shape))).astype(x.dtype)


def rounding_error(
    function: Callable[..., Sequence[Any]], values: Sequence[Plain], results: Coordinates, rng: np.random.Generator
) -> np.ndarray:
    """An estimate for each coordinate of the results. It is zero if the function cannot be traced."""
    error = np.zeros(results.size)
    with contextlib.suppress(Exception):
        for _ in range(_TRIALS):
            with _Rounder(rng) as rounder:
                found = function(*[_Pair(rounder, x, x) for x in values])
            usual, rough = (results.pack([getattr(y, part, y) for y in found]) for part in ("value", "rough"))
            gaps = np.where(np.isfinite(usual) == np.isfinite(rough), np.abs(usual - rough), np.inf)
            error = np.fmax(error, gaps)
    return error
