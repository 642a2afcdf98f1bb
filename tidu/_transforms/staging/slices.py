"""Slices whose bounds are traced, as in `a[i, :j]`. Their start and length become named sizes.

Equal expressions get one name, so `a[i, :j] @ b[:j]` fits. The rest of the graph runs inside a `with_size`.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from tidu._tracing.array import indexing, operands
from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.integer_ranges import Range, range_of
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.follow.scalars import is_unknown, python_scalar, require
from tidu._tracing.record.recorder import GraphValue, Recorder
from tidu._tracing.record.replay import replay
from tidu._tracing.record.tidy import MaskFolder, trace
from tidu._transforms.control.with_size import with_size
from tidu_rules.builder import innermost_builder, next_age
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.operation import ArrayGraph, ArrayNode
from tidu_rules.partitions import merged
from tidu_rules.primitives import arithmetic, conversion, sources
from tidu_rules.primitives.slices import Span
from tidu_rules.scope import SCOPE, current_source
from tidu_rules.sizes import Dim, Shape, Size, names_in, provably_nonnegative, terms_of, untraced
from tidu_rules.source import Source
from tidu_rules.subgraphs import subgraph
from tidu_rules.values import PrimitiveValue, Value

_ARITHMETIC = {arithmetic.add: operator.add, arithmetic.subtract: operator.sub, arithmetic.multiply: operator.mul}


@implements("slice bounds", aliases=True)
def with_named_bounds(shape: Shape, index: Any) -> Any:
    """`index`, with a `Span` for each slice that has a traced bound. `None` if no graph is being recorded."""
    entries = index if type(index) is tuple else (index,)
    bounds = [x for entry in entries if type(entry) is slice for x in (entry.start, entry.stop, entry.step)]
    if type(innermost_builder([x._read() for x in bounds if type(x) is TracedArray])) not in (Recorder, MaskFolder):
        return None
    return tuple(
        _span(entry, shape[axis])
        if type(entry) is slice and any(map(_is_traced, (entry.start, entry.stop, entry.step)))
        else raw
        for raw, (entry, axis) in zip(entries, indexing.with_axes(shape, entries))
    )


def _is_traced(bound: Any) -> bool:
    return type(bound) is TracedArray and is_unknown(bound)


def _span(entry: slice, n: Any) -> Span:
    if _is_traced(entry.step):
        raise TraceError("the step of a slice must be known. Index with start + step * np.arange(length).")
    step = 1 if entry.step is None else operator.index(entry.step)
    if step == 0:
        raise ShapeError("the step of a slice cannot be zero.")
    start, stop = _integer(entry.start), _integer(entry.stop)
    length = None if start is None or stop is None else _polynomial(stop) - _polynomial(start)
    if step == 1 and type(length) is int and not range_of(start):
        # A window of a fixed length, at a place that is data.
        error = TraceError("this slice reaches past an end of its array, which compiled code cannot follow.")
        start = require(start, (stop > n) | (start < -n) | (start < 0) & (stop >= 0), error)
        return Span(as_size(python_scalar(np.where(start < 0, start + n, start), int)), max(length, 0))
    low, high = (0, n) if step > 0 else (-1, n - 1)
    first = (low if step > 0 else high) if start is None else _within(start, n, low, high)
    last = (high if step > 0 else low) if stop is None else _within(stop, n, low, high)
    reach = last - first if step > 0 else first - last
    if type(fixed := _polynomial(reach)) is int:
        reach = max(fixed, 0)
    elif not _is_at_least(reach, 0):
        reach = python_scalar(np.maximum(reach, 0), int)
    size = reach if abs(step) == 1 else (reach + abs(step) - 1) // abs(step)
    return Span(as_size(first if step > 0 else python_scalar(np.maximum(first, 0), int)), as_size(size), step)


def _integer(x: Any) -> Any:
    if _is_traced(x):
        return x if x._weak else python_scalar(x, int)
    return untraced(x) if x is None or isinstance(x, Size) else operator.index(x)


def _is_at_least(x: Any, least: Dim) -> bool:
    bounds = range_of(x)
    return bounds is not None and bounds.is_proved and provably_nonnegative(bounds.low - least)


def _within(bound: Any, n: Any, low: Any, high: Any) -> Any:
    """As Python reads a bound: from the end if it is negative, and cut to the axis."""
    if type(bound) is int and type(n) is int:
        return min(max(bound + n if bound < 0 else bound, low), high)
    bounds = range_of(bound)
    if bounds is not None and _is_at_least(bound, 0) and provably_nonnegative(high - bounds.high):
        return bound
    position = bound if _is_at_least(bound, 0) else np.where(np.less(bound, 0), bound + n, bound)
    result = python_scalar(np.minimum(np.maximum(position, low), high), int)
    result._range = Range(low, high)
    return result


def as_size(x: Any) -> Dim:
    """A traced integer that is not negative, as a named size and a constant."""
    if type(x) is not TracedArray:
        return x
    scope: Any = SCOPE.get()
    polynomial, bounds = _polynomial(x), x._range
    if type(polynomial) is int:
        return polynomial
    constant = dict(terms_of(polynomial)).get((), 0)
    constant = constant if bounds and bounds.is_proved and _is_at_least(x, constant) else 0
    key = polynomial - constant
    for naming in _namings():
        if key in naming.sizes:
            return Size.named(naming.sizes[key].name) + constant
    name, id = f"size_{next_age()}", scope.staging.id_of(operands.as_value(x - constant if constant else x))
    least = scope.lower_bounds[name] = max(bounds.numeric()[0] - constant, 0) if bounds and bounds.is_proved else 0
    _namings()[0].sizes[key] = _Named(name, id, len(scope.staging.graph.nodes), least, current_source())
    return Size.named(name) + constant


def _namings() -> list[_Naming]:
    """That of each running recorder, from the innermost."""
    found, scope = [], SCOPE.get()
    while scope is not None:
        if type(recorder := scope.builder) is Recorder or type(recorder) is MaskFolder:
            recorder.finishing = recorder.finishing or _Naming(scope)
            found.append(recorder.finishing)
        scope = scope.outer
    return found  # type: ignore[return-value]


def _polynomial(x: Any) -> Any:
    """`x` as a polynomial, whose variables stand for the values that are not sums, differences or products."""
    return _of_value(x._read()) if type(x) is TracedArray else x


def _of_value(value: Value) -> Any:
    made, node, given = _origin(value)
    if not isinstance(made, PrimitiveValue):
        return int(np.asarray(made))
    primitive = node and node.operation.primitive
    if node and primitive is sources.size_value:
        return node.operation.params["size"]
    if primitive in _ARITHMETIC:
        return _ARITHMETIC[primitive](*map(_of_value, given))
    if primitive is conversion.cast and given[0].type is made.type:
        return _of_value(given[0])
    return Size.named(f"#{_value_number(made, 0)}")


def _origin(value: Any) -> tuple[Any, ArrayNode | None, list[GraphValue]]:
    """The value where it was made, the node that made it, and that node's operands."""
    while type(value) is GraphValue:
        recorder: Any = value.builder
        if (outer := next((x for x, id in recorder.captured.items() if id == value.id), None)) is not None:
            value = outer
        elif (node := recorder.producer(value.id)) is None:
            break
        elif node.operation.primitive is sources.constant:
            value = node.operation.params["literal"].value if not value.ndim else node.operation
        else:
            return value, node, [GraphValue(recorder, recorder.graph.types[id], id) for id in node.inputs]
    return value, None, []


def _value_number(value: Any, depth: int) -> int:
    """Value numbering: equal for values that the same few operations made from the same values."""
    value, node, given = _origin(value)
    key: Hashable = (value.builder, value.id) if type(value) is GraphValue else value
    if node is not None and depth < 8 and not node.operation.effectful:
        key = node.operation, node.outputs.index(value.id), *[_value_number(each, depth + 1) for each in given]
    return _namings()[-1].numbers.setdefault(key, next_age())


class _Naming:
    """The sizes that one recorder has named, by their polynomials."""

    def __init__(self, scope: Any) -> None:
        self.sizes: dict[Dim, _Named] = {}
        self.numbers: dict[Hashable, int] = {}
        self._lower_bounds, self._can_unroll = scope.lower_bounds, scope.journal and scope.journal.can_unroll

    def __call__(self, graph: ArrayGraph) -> ArrayGraph:
        """`graph`, in which what follows the naming of each size runs with that size bound."""
        if not self.sizes:
            return graph
        own = {named.name for named in self.sizes.values()}
        if any(own & names_in(n) for type in graph.output_types for n in type.shape):
            raise TraceError("the shape of a slice that is kept depends on a value that is not known.")
        for named in self.sizes.values():
            if self._lower_bounds[named.name] > named.least and self._can_unroll:
                raise TraceError("a slice may be too short for what is done with it.")
        return trace(
            "a slice",
            lambda *given: self._rest(graph, dict(zip(graph.inputs, given)), 0, [*self.sizes.values()]),
            graph.input_types,
        ).graph

    def _rest(self, graph: ArrayGraph, values: dict[int, Value], first: int, later: list[_Named]) -> list[Value]:
        """Replays the nodes from `first` on, given the `values` before them."""
        SCOPE.get().lower_bounds = self._lower_bounds  # type: ignore[union-attr]
        last = later[0].position if later else len(graph.nodes)
        made = [id for node in graph.nodes[first:last] for id in node.outputs]
        piece = subgraph(graph, values, made, lambda node: first <= node.id < last)
        values = values | dict(zip(made, replay(piece, list(values.values()))))
        if not later:
            return [values[id] for id in graph.outputs]
        name, size = later[0].name, TracedArray(values[later[0].id])
        if (least := self._lower_bounds[name]) > later[0].least:
            size = require(
                size, size < least, TraceError("a slice is too short for what is done with it.", later[0].source)
            )
        inside = [id not in values for id in graph.outputs]

        def rest() -> list[Value]:
            return list(itertools.compress(self._rest(graph, values, last, later[1:]), inside))

        results = with_size.call([size._read()], rest, [], name=name)
        return merged(results, [values[id] for id in graph.outputs if id in values], inside)


class _Named(NamedTuple):
    name: str
    id: int  # of its value
    position: int  # how many nodes came before it
    least: int  # the lower bound that is proved for it
    source: Source | None
