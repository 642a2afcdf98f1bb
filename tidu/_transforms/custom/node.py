"""The node that keeps a function together with its custom derivative, through recording and batching."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tidu._tracing.array.operands import broadcast
from tidu._tracing.record.recorder import record
from tidu._tracing.record.replay import replay
from tidu._transforms.batcher import BatchedValue, Batcher
from tidu._transforms.calls import Flat, FunctionCall, Linearization, loop_over_batch, map_over_batch
from tidu.ad._differentiator import Differentiator
from tidu_rules.builder import apply, innermost_builder
from tidu_rules.errors import TraceError
from tidu_rules.operation import ArrayGraph
from tidu_rules.partitions import replaced
from tidu_rules.sizes import Dim
from tidu_rules.values import PrimitiveValue, Value, type_of


class Callee(Protocol):
    """A function of values that knows its own derivative."""

    @property
    def name(self) -> str: ...

    def primal(self, *values: Value) -> Sequence[Value]: ...

    def linearize(self, values: Sequence[Value], active: Sequence[bool]) -> Linearization: ...


def call(callee: Callee, values: Sequence[Value]) -> Sequence[Value]:
    """Applies `callee`. Its body is recorded only where it has to be, so that otherwise it sees concrete values."""
    builder = innermost_builder(values)
    if builder is None or builder.only_watches:
        return callee.primal(*values)
    if isinstance(builder, Differentiator):
        results = builder.apply(custom_derivative.bind(callee=callee, graph=None), values)
        inner = [builder.primal(result) for result in results]
        if any(isinstance(x, PrimitiveValue) and x.builder.age >= builder.age for x in inner):
            raise _hidden_closure(callee)
        return results
    try:
        graph, captured = record(callee.name, callee.primal, list(map(type_of, values)))
    except TraceError as error:
        return example_by_example(lambda *example: call(callee, example), values, error)
    if captured:
        raise _hidden_closure(callee)
    return apply(custom_derivative.bind(callee=callee, graph=graph), values)


def example_by_example(function: Flat, values: Sequence[Value], error: TraceError) -> Sequence[Value]:
    """Runs a function that needs concrete values in a loop, if it was `vmap` that hid them. Else raises `error`."""
    batcher = innermost_builder(values)
    if not isinstance(batcher, Batcher) or type(batcher.size) is not int or batcher.size == 0:
        raise error
    batched = list(map(batcher.owns, values))
    batches = list(map(batcher.release, values))
    return [BatchedValue(batcher, y) for y in loop_over_batch(function, batches, batched, batcher.size)]


def _hidden_closure(callee: Callee) -> TraceError:
    return TraceError(
        f"{callee.name} has a custom derivative, and uses a traced value that is neither among its arguments nor in "
        "its closure (a global, perhaps). Pass that value as an argument."
    )


@dataclass(frozen=True, eq=False)
class _Batched:
    """`callee` over the first axis of the operands that are `batched`."""

    callee: Callee
    batched: Sequence[bool]

    @property
    def name(self) -> str:
        return self.callee.name

    def __repr__(self) -> str:
        return f"vmap({self.callee})"

    def _size(self, values: Sequence[Value]) -> Dim:
        return values[self.batched.index(True)].shape[0]

    def primal(self, *values: Value) -> Sequence[Value]:
        return map_over_batch(self.callee.primal, values, self.batched, self._size(values))

    def linearize(self, values: Sequence[Value], active: Sequence[bool]) -> Linearization:
        size = self._size(values)
        present: list[bool] = []
        with Batcher(size) as batcher:
            examples = [BatchedValue(batcher, x) if flag else x for x, flag in zip(values, self.batched)]
            outputs, linear = self.callee.linearize(examples, active)

            def nonzero(*tangents: Value) -> list[Value]:
                results = linear(*tangents)
                present.extend(result is not None for result in results)
                return [result for result in results if result is not None]

            graph, residuals = record(self.name, nonzero, [type_of(x) for x, flag in zip(examples, active) if flag])
        saved = list(map(batcher.release, residuals))
        had_axis = [batched for batched, flag in zip(self.batched, active) if flag]
        flags = [*map(batcher.owns, residuals), *[True] * len(had_axis)]

        def batched_linear(*tangents: Value) -> list[Value | None]:
            batches = [t if flag else broadcast(t, (size, *t.shape)) for t, flag in zip(tangents, had_axis)]
            results = map_over_batch(lambda *example: replay(graph, example), [*saved, *batches], flags, size)
            return replaced(present, results, [None] * len(present))

        return list(map(batcher.whole_batch, outputs)), batched_linear


def _run(values: Sequence[Value], *, callee: Callee, graph: ArrayGraph) -> Sequence[Value]:
    return replay(graph, values)


def _batch(values: Any, batched: Sequence[bool], size: Dim, *, callee: Callee, graph: ArrayGraph) -> Sequence[Value]:
    def mapped(*batches: Value) -> Sequence[Value]:
        return map_over_batch(lambda *example: replay(graph, example), batches, batched, size)

    recording = record(callee.name, mapped, list(map(type_of, values)))
    return apply(custom_derivative.bind(callee=_Batched(callee, batched), graph=recording.graph), values)


custom_derivative = FunctionCall("custom_derivative", _run, lambda *types, callee, graph: graph.output_types, _batch)
custom_derivative.def_linearization(lambda values, active, *, callee, graph: callee.linearize(values, active))
custom_derivative.def_on_tangents(_run)
