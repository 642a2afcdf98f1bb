"""Finds the primitives that a function and its derivative apply, with the operands that they get."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tidu._tracing.record.replay import replay
from tidu._tracing.record.tracer import Tracer, WatchedValue
from tidu.testing._point import Point
from tidu.testing._settings import Settings
from tidu_rules.builder import apply
from tidu_rules.operation import ArrayGraph, Operation
from tidu_rules.primitive import Primitive
from tidu_rules.values import Plain, Value, type_of


class Application(NamedTuple):
    operation: Operation
    operands: Sequence[Plain]

    def point(self, settings: Settings) -> Point:
        names = [f"operand{position}" for position in range(len(self.operands))]
        return Point(lambda *values: apply(self.operation, values), self.operands, names, settings)


class _Watched(WatchedValue):
    __slots__ = ()


class _Watcher(Tracer):
    """Computes as it goes, so that Python's `if` works, and keeps the first application of each kind."""

    def __init__(self) -> None:
        super().__init__("check")
        self.seen: dict[tuple[object, ...], Application] = {}

    def apply(self, operation: Operation, operands: Sequence[Value]) -> Sequence[Value]:
        values = [x.value if type(x) is _Watched else x for x in operands]
        results = apply(operation, values)
        if self._note(operation, values):
            for graph in operation.graphs:
                self._enter(graph, values)
        return [_Watched(self, result) for result in results]

    def _note(self, operation: Operation, values: Sequence[Any]) -> bool:
        """Keeps an application, and says whether it is the first of its kind."""
        application = Application(operation, values)
        return self.seen.setdefault((operation, *map(type_of, values)), application) is application

    def _enter(self, graph: ArrayGraph, values: Sequence[Any]) -> None:
        """Runs a body on the operands if it takes them. Otherwise its nodes get entries picked from the operands."""
        if graph.input_types == tuple(map(type_of, values)):
            with contextlib.suppress(Exception):
                replay(graph, [_Watched(self, value) for value in values])
            return
        pool = np.concatenate([*[np.real(x).ravel() for x in values[::-1] if x.dtype.kind in "fc"], [1.0]])
        for node in graph.nodes:
            types = [graph.types[id] for id in node.inputs]
            operands = [np.resize(pool if t.inexact else 0, t.shape).astype(t.dtype)[()] for t in types]
            self._note(node.operation, operands)
            for inner in node.operation.graphs:
                self._enter(inner, [pool])


def applications(point: Point) -> list[Application]:
    """Those of the function come first, in order, and then those that only its rules make."""
    every, used = tuple(point.inputs.spans), tuple(point.outputs.spans)
    with _Watcher() as watcher:
        values = [_Watched(watcher, value) for value in point.values]
        # What cannot be traced or differentiated is for the laws to report.
        with contextlib.suppress(Exception):
            point.function(*values)
        with contextlib.suppress(Exception):
            weights = point.outputs.unpack(point.outputs.random(point.rng(), used), used)
            point.vjp(values, every)[1]([None if w is None else _Watched(watcher, w) for w in weights])
    return list(watcher.seen.values())


def applications_under_test(point: Point, subject: Primitive | None) -> list[Application]:
    """Those of users' primitives and custom functions, and of `subject` even if it is built in."""
    return [
        application
        for application in applications(point)
        if (primitive := application.operation.primitive) is subject or not primitive._built_in
    ]
