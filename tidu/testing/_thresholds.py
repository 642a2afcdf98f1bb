"""Reads a rule: runs it, and notes each place where it compares, clamps, rounds, or adds a small constant."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tidu._tracing.record.boundary import as_argument
from tidu._tracing.record.replay import replay
from tidu._tracing.record.tracer import Tracer, WatchedValue
from tidu._transforms.calls import FunctionCall
from tidu.ad._tape import linearize_values
from tidu.testing._point import Point
from tidu_rules.builder import apply
from tidu_rules.operation import Operation
from tidu_rules.scope import SCOPE, current_source
from tidu_rules.source import Source
from tidu_rules.values import Value, type_of

_COMPARISONS: dict[np.ufunc, str] = {
    np.less: "<",
    np.less_equal: "<=",
    np.greater: ">",
    np.greater_equal: ">=",
    np.equal: "==",
    np.not_equal: "!=",
}
_CLAMPS = (np.maximum, np.minimum, np.fmax, np.fmin)
# A rounding function has a threshold at every step. These two of each stand for all.
_STEPS = {np.rint: (-1.5, 0.5), np.floor: (-1.0, 1.0), np.ceil: (-1.0, 1.0), np.trunc: (-1.0, 1.0)}
_SMALL_CONSTANT = 1e-3  # an added constant up to this size is taken for a guard, as in `x + 1e-8`
_MOST_APPLICATIONS = 4  # of one primitive, in one run


class Threshold(NamedTuple):
    """A place where behaviour changes. `level` is the constant there, if it has one."""

    source: Source | None
    ufunc: np.ufunc
    level: float | None
    is_branch: bool  # a test that a rule or a lowering makes, so that both its outcomes should be seen

    def outcomes(self, margins: np.ndarray) -> set[bool]:
        return set(self.ufunc(margins[~np.isnan(margins)], 0).tolist())

    def __str__(self) -> str:
        return f"{_COMPARISONS[self.ufunc]} {'...' if self.level is None else format(self.level, 'g')}"


# How far each entry that met a threshold lay above it.
Margins: TypeAlias = dict[Threshold, np.ndarray]


def read_margins(point: Point) -> Margins:
    """Those in the rules, lowerings and impls of the users' primitives that the function applies."""
    with _Reader() as reader, contextlib.suppress(Exception):
        point.function(*reader.watch(point.values))
    return {threshold: np.concatenate(margins) for threshold, margins in reader.margins.items()}


def _margins(ufunc: Any, operands: Sequence[Any], known: Sequence[bool]) -> Iterator[tuple[Any, float | None, Any]]:
    """The test, level and margins of each threshold in one operation. The `known` operands are constants."""
    if getattr(ufunc, "__name__", "") == "clip":
        for bound in (1, 2):
            yield from _margins(np.maximum, [operands[0], operands[bound]], [known[0], known[bound]])
    if not any(np.asarray(x).dtype.kind == "f" and not flag for x, flag in zip(operands, known)):
        return
    levels = [float(np.real(x).item()) for x, flag in zip(map(np.asarray, operands), known) if flag and x.size == 1]
    if ufunc in _STEPS:
        yield from ((ufunc, level, operands[0] - level) for level in _STEPS[ufunc])
    elif ufunc in _COMPARISONS or ufunc in _CLAMPS:
        yield ufunc, levels[0] if levels else None, np.subtract(*operands, dtype=float)
    elif ufunc in (np.add, np.subtract) and levels and 0 < abs(levels[0]) <= _SMALL_CONSTANT:
        yield ufunc, levels[0], np.abs(operands[known.index(False)]) - abs(levels[0])


class _Read(WatchedValue):
    __slots__ = ()


class _Reader(Tracer):
    """Computes as it goes, and collects the `margins` of the thresholds inside users' primitives."""

    def __init__(self) -> None:
        super().__init__("check")
        self.margins: dict[Threshold, list[np.ndarray]] = {}
        self._inside: list[tuple[Any, bool]] = []  # the primitives being read, and whether it is a rule of theirs
        self._counts = Counter[Any]()

    def watch(self, values: Sequence[Value]) -> list[Value]:
        return [_Read(self, value) for value in values]

    def apply(self, operation: Operation, operands: Sequence[Value]) -> Sequence[Value]:
        values = [x.value if type(x) is _Read else x for x in operands]
        results = self.watch(apply(operation, values))
        primitive = operation.primitive
        if self._inside and (ufunc := getattr(primitive, "ufunc", None)):
            self.note(ufunc, values, [type(x) is not _Read for x in operands], self._inside[-1][1])
        elif (operation.graphs or not primitive._built_in) and not operation.effectful:
            self._counts[primitive] += 1
            if self._counts[primitive] <= _MOST_APPLICATIONS and all(primitive is not p for p, _ in self._inside):
                self._enter(operation, values, results)
        return results

    def note(self, ufunc: Any, operands: Sequence[Any], known: Sequence[bool], in_rule: bool) -> None:
        with contextlib.suppress(TypeError):  # complex numbers have no order
            for test, level, margins in _margins(ufunc, operands, known):
                source = current_source()
                threshold = Threshold(
                    source and source._replace(backward=False), test, level, in_rule and test in _COMPARISONS
                )
                seen = self.margins.setdefault(threshold, [])
                # An impl's loop makes its test a varying number of times.
                if in_rule or not seen:
                    seen.append(np.ravel(margins))

    def _run(self, operation: Operation, is_rule: bool, function: Callable[[], Any]) -> None:
        self._inside.append((operation.primitive, is_rule))
        with contextlib.suppress(Exception):  # which is for the laws to report
            function()
        self._inside.pop()

    def _enter(self, operation: Operation, values: Sequence[Any], results: Sequence[Any]) -> None:
        primitive, params, operands = operation.primitive, operation.params, self.watch(values)
        is_custom = bool(getattr(params.get("callee"), "rules", None))
        for graph in [graph for graph in operation.graphs if graph.input_types == tuple(map(type_of, values))]:
            if is_custom:
                self._run(operation, False, lambda: replay(graph, operands))  # noqa: B023
            else:
                with contextlib.suppress(Exception):
                    replay(graph, operands)
        if is_custom or primitive._vjp_rule:
            self._run(operation, True, lambda: self._pull_back(operation, operands))
        if primitive._built_in or isinstance(primitive, FunctionCall):
            return
        self._run(operation, False, lambda: self._run_impl(operation, values))
        primals, outputs = (list(map(as_argument, group)) for group in (operands, results))
        tangents = [as_argument(_Read(self, np.ones_like(x))) if x.dtype.kind in "fc" else None for x in values]
        if not primitive._vjp_rule:
            self._run(operation, True, lambda: operation.jvp(self, primals, outputs, tangents))
        if lowering := primitive._lowering:
            self._run(operation, True, lambda: lowering(*primals, **params))

    def _pull_back(self, operation: Operation, operands: Sequence[Value]) -> None:
        def function(*moving: Value) -> Sequence[Value]:
            given = iter(moving)
            return apply(operation, [next(given) if type_of(x).inexact else x for x in operands])

        results, tape = linearize_values("check", function, [x for x in operands if type_of(x).inexact])
        tape.pull_back([_Read(self, np.ones(y.shape, y.dtype)) if type_of(y).inexact else None for y in results])

    def _run_impl(self, operation: Operation, values: Sequence[Any]) -> None:
        """An impl may keep what it is given, so it gets real arrays, of a subclass that reports each ufunc."""
        if not isinstance(operation.primitive.impl, np.ufunc):
            token = SCOPE.set(None)
            try:
                operation.primitive.impl(*[_watched(np.array(x), self) for x in values], **operation.params)
            finally:
                SCOPE.reset(token)


class _WatchedArray(np.ndarray):
    """Reports each ufunc that is applied to it to the `reader`. Floating-point results are watched in turn."""

    reader: _Reader | None = None

    def __array_finalize__(self, original: Any) -> None:
        self.reader = getattr(original, "reader", None)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        plain = [_plain(x) for x in inputs]
        if method == "__call__" and self.reader is not None and not self.reader.closed:
            self.reader.note(ufunc, plain, [not isinstance(x, _WatchedArray) for x in inputs], in_rule=False)
        options = {key: tuple(map(_plain, x)) if key == "out" else _plain(x) for key, x in options.items()}
        return _watched(getattr(ufunc, method)(*plain, **options), self.reader)

    def __array_function__(self, *arguments: Any) -> Any:
        return _watched(super().__array_function__(*arguments), self.reader)


def _plain(x: Any) -> Any:
    return x.view(np.ndarray) if isinstance(x, _WatchedArray) else x


def _watched(x: Any, reader: _Reader | None) -> Any:
    if reader is None or reader.closed or not isinstance(x, np.ndarray | np.inexact) or x.dtype.kind not in "fc":
        return x
    array = np.asarray(x).view(_WatchedArray)
    array.reader = reader
    return array
