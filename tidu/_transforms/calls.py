"""What the primitives that stand for a call of a function have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tidu._tracing.array.operands import as_value, broadcast
from tidu._tracing.record.boundary import as_argument
from tidu._transforms.batcher import move_axis, vmap_values
from tidu.ad._rule_builder import RuleBuilder
from tidu.ad._tape import linearize_values
from tidu_rules.builder import apply
from tidu_rules.errors import TraceError
from tidu_rules.higher_order import HigherOrder
from tidu_rules.partitions import replaced
from tidu_rules.primitive import Params
from tidu_rules.primitives import shapes, slices
from tidu_rules.sizes import Dim
from tidu_rules.values import Value

Flat: TypeAlias = Callable[..., Sequence[Value]]  # a function from values to values
# The outputs, and the linear function of the active tangents, which gives `None` for zero.
Linearization: TypeAlias = tuple[Sequence[Value], Callable[..., Sequence[Value | None]]]


class FunctionCall(HigherOrder):
    """`run(values, **params)` gives its results, from plain or traced values. Its derivative is that of `run`.

    `batch(values, batched, size, **params)` gives results that all lead with the batch axis. Unless it `lowers`,
    compiled code calls `run` in Python.
    """

    def __init__(self, name: str, run: Flat, infer: Callable[..., Any], batch: Flat, lowers: bool = True) -> None:
        super().__init__(name, lambda *values, **params: tuple(run(values, **params)), infer)
        self.def_linearization(
            lambda values, active, **params: linearize_in(name, lambda *values: run(values, **params), values, active)
        )
        if lowers:
            self.def_lowering(lambda *xs, **params: tuple(map(as_argument, run(list(map(as_value, xs)), **params))))

        @self.def_batch
        def _(arrays: Any, axes: Any, **params: Any) -> tuple[list[Any], list[int]]:
            values = [move_axis(as_value(x), axis, 0) if axis else as_value(x) for x, axis in zip(arrays, axes)]
            size = next(x.shape[0] for x, axis in zip(values, axes) if axis is not None)
            results = batch(values, tuple(axis is not None for axis in axes), size, **params)
            return list(map(as_argument, results)), [0] * len(results)

        @self.def_jvp
        def _(builder: RuleBuilder, primals: Any, outputs: Any, tangents: Any, **params: Any) -> list[Any]:
            active = tuple(tangent is not None for tangent in tangents)
            values, linear = self.call_rules.linearization(list(map(as_value, primals)), active, **params)  # type: ignore[misc]
            builder.restate(values)
            results = linear(*[as_value(tangent) for tangent in tangents if tangent is not None])
            return [None if result is None else builder.as_array(result) for result in results]

    def _kernel(self, params: Params) -> Callable[..., Any]:
        return lambda *values: self.impl(*values, **params)


def linearize_in(name: str, function: Flat, values: Sequence[Value], active: Sequence[bool]) -> Linearization:
    """Linearizes `function` in those of `values` that are `active`."""
    chosen = [value for value, flag in zip(values, active) if flag]
    outputs, tape = linearize_values(name, lambda *inputs: function(*replaced(active, inputs, values)), chosen)
    return outputs, lambda *tangents: tape.push_forward(tangents)


def map_over_batch(function: Flat, values: Sequence[Value], batched: Sequence[bool], size: Dim) -> list[Value]:
    """`function` over a batch, in a loop if it needs concrete values. Every result leads with the batch axis."""
    try:
        outputs, flags = vmap_values(function, values, batched, size)
    except TraceError:
        if type(size) is not int or size == 0:
            raise
        return loop_over_batch(function, values, batched, size)
    return [y if flag else broadcast(y, (size, *y.shape)) for y, flag in zip(outputs, flags)]


def loop_over_batch(function: Flat, values: Sequence[Value], batched: Sequence[bool], size: int) -> list[Value]:
    def example(value: Value, i: int) -> Value:
        return apply(slices.slice_.bind(index=slices.span_along(value.shape, 0, i)), (value,))[0]

    steps = [function(*[example(x, i) if flag else x for x, flag in zip(values, batched)]) for i in range(size)]
    return [apply(shapes.stack.bind(), parts)[0] for parts in zip(*steps, strict=True)]
