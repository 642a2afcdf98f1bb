"""A map that is taken to be linear without looking inside: a backward function, or its transpose."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tidu._tracing.array.operands import as_value, as_values, broadcast, cast, or_zeros
from tidu._tracing.record.boundary import as_argument
from tidu._tracing.record.recorder import Recording, record
from tidu._tracing.record.replay import replay
from tidu._tracing.record.tidy import trace
from tidu._transforms.calls import Flat, FunctionCall, map_over_batch
from tidu._transforms.reverse import transpose_values
from tidu.ad._derivative import Derivative
from tidu.ad._masks import has_nan
from tidu.ad._support import SupportTracer
from tidu.ad._transpose import Cotangent
from tidu.ad._transposition import mask_of
from tidu_rules.builder import PrimitiveBuilder, apply
from tidu_rules.errors import LinearityError, RuleError, ShapeError, TraceError
from tidu_rules.operation import ArrayGraph, Operation
from tidu_rules.partitions import halves, presence, present
from tidu_rules.primitive import Params
from tidu_rules.sizes import Dim
from tidu_rules.types import ArrayType
from tidu_rules.values import Linear, PrimitiveValue, Value, type_of


@dataclass(frozen=True, eq=False, repr=False)
class Backward:
    """A function of `saved` residuals and then cotangents. It is the node's `graph` if that is not `None`."""

    name: str
    function: Flat | None
    saved: int

    def __repr__(self) -> str:
        return self.name


def try_to_record(name: str, function: Flat, types: Sequence[ArrayType]) -> Recording | None:
    """`None` if the function needs concrete values. A fault of its own shows again when it gets them."""
    try:
        return record(name, function, types)
    except (RuleError, ShapeError):
        raise
    except Exception:
        return None


def _body(backward: Backward, graph: ArrayGraph | None) -> Flat:
    return backward.function if graph is None else lambda *values: replay(graph, values)  # type: ignore[return-value]


def _run(
    values: Sequence[Value], *, backward: Backward, graph: ArrayGraph | None, types: Any, transposed: bool
) -> Sequence[Value]:
    function = _body(backward, graph)
    if not transposed:
        return function(*values)
    residuals, tangents = values[: backward.saved], values[backward.saved :]
    subject = f"the backward function of {backward.name}"
    try:
        derivative = Derivative.of_function(subject, lambda *cotangents: function(*residuals, *cotangents), types, ())
    except (LinearityError, TraceError) as error:
        raise LinearityError(
            f"forward mode through {backward.name} transposes its backward function, which must be traceable and "
            f"linear for that, but {error.message} Use reverse mode, or custom_jvp.",
            error.source,
        ) from None
    return or_zeros(transpose_values(derivative, tangents, len(types)), types)


def _batch(
    values: Sequence[Value], batched: Sequence[bool], size: Dim, *, backward: Backward, graph: Any, **params: Any
) -> Sequence[Value]:
    count, function = backward.saved, _body(backward, graph)
    # Both directions take and give whole batches, so that they stay each other's transposes.
    linear = [x if flag else broadcast(x, (size, *x.shape)) for x, flag in zip(values[count:], batched[count:])]
    types = tuple(type.with_shape((size, *type.shape)) for type in params["types"])
    cotangent_types = types if params["transposed"] else list(map(type_of, linear))
    flags = [*batched[:count], *[True] * len(cotangent_types)]

    def mapped(*batches: Value) -> Sequence[Value]:
        return map_over_batch(function, batches, flags, batches[-1].shape[0])

    if graph is not None:
        graph = record(backward.name, mapped, [*map(type_of, values[:count]), *cotangent_types]).graph
    batched_backward = Backward(backward.name, mapped if graph is None else None, count)
    operation = custom_linear.bind(backward=batched_backward, graph=graph, types=types, transposed=params["transposed"])
    return apply(operation, [*values[:count], *linear])


def _inlined(values: Sequence[Value], *, backward: Backward, graph: ArrayGraph | None, **params: Any) -> Any:
    """The results, operation by operation. `None` if the function has to be taken whole."""
    if graph is not None or params["transposed"]:
        try:
            return _run(values, backward=backward, graph=graph, **params)
        except LinearityError:  # which matters only if this is never transposed back
            return None
    function, cotangents = partial(_body(backward, graph), *values[: backward.saved]), values[backward.saved :]
    recording = try_to_record(backward.name, function, list(map(type_of, cotangents)))
    return recording and replay(recording.graph, [*recording.captured, *cotangents])


def _masked(operation: Operation, *values: Value) -> Sequence[Value]:
    """Applies a backward function to its residuals, the masks of its cotangents, and those."""
    count = operation.params["backward"].saved
    residuals, (masks, cotangents) = values[:count], halves(values[count:])
    if not any(isinstance(x, PrimitiveValue) for x in values):
        results = apply(operation, [*residuals, *cotangents])
        if not any(map(has_nan, results)):
            return results
    with SupportTracer("custom_vjp") as tracer:
        return list(map(tracer.release, apply(operation, [*residuals, *map(tracer.follow, cotangents, masks)])))


def _in_use(operation: Operation, types: Sequence[ArrayType], *values: Value) -> list[Value]:
    """From the residuals of a backward function and the masks of its cotangents, which have `types`, its results'."""
    count = operation.params["backward"].saved
    with SupportTracer("custom_vjp") as tracer:
        cotangents = [tracer.follow(cast(mask, type.dtype), mask) for mask, type in zip(values[count:], types)]
        results = _inlined([*values[:count], *cotangents], **operation.params)
    if results is None:
        return [broadcast(np.True_, type.shape) for type in operation.params["types"]]
    return [mask_of(Cotangent(y, tracer.support_of(y)), y.shape) for y in results]


class _LinearCall(FunctionCall):
    def _transpose_masked(
        self, builder: PrimitiveBuilder, cotangents: Any, masks: Any, inputs: Any, params: Params
    ) -> tuple[list[Any], list[Any]]:
        """The backward function is followed inside, if it can be, so that it scales no unused entry by a NaN."""
        backward, graph, types = params["backward"], params["graph"], params["types"]
        is_whole = all(presence(cotangents)) and not present(masks)
        if is_whole or not params["transposed"] or (graph is not None and graph.effectful):
            return super()._transpose_masked(builder, cotangents, masks, inputs, params)
        count, seeds = backward.saved, as_values(cotangents)
        residuals, results = [as_value(x.primal) for x in inputs[:count]], tuple(x.type for x in inputs[count:])
        flags = [
            mask_of(c if c is None else Cotangent(c, m), t.shape) for c, m, t in zip(seeds, as_values(masks), types)
        ]
        whole = self.bind(backward=backward, graph=graph, types=results, transposed=False)

        def call(function: Flat, saved: list[Value], others: list[Value], types: Any) -> list[Any]:
            body = graph and trace(backward.name, function, map(type_of, [*saved, *others])).graph
            opaque = Backward(backward.name, None if body else function, len(saved))
            found = apply(self.bind(backward=opaque, graph=body, types=types, transposed=False), [*saved, *others])
            pairs = zip(found, inputs[count:])
            return [*[None] * count, *[builder.as_array(y) if isinstance(x, Linear) else None for y, x in pairs]]

        values = call(partial(_masked, whole), [*residuals, *flags], or_zeros(seeds, types), results)
        if not present(masks):
            return values, [None] * len(inputs)
        return values, call(
            partial(_in_use, whole, types), residuals, flags, tuple(t.with_dtype(bool) for t in results)
        )


custom_linear = _LinearCall("custom_linear", _run, lambda *operands, types, **params: types, _batch)
custom_linear.def_on_supports(_inlined)
custom_linear.def_linearity(
    lambda active, *, backward, **params: None if any(active[: backward.saved]) else range(backward.saved, len(active))
)

# The same map with no lowering, which compiled code therefore calls in Python.
_called_back = FunctionCall("custom_backward", _run, custom_linear.infer, _batch, lowers=False)


@custom_linear.def_lowering
def _(*arrays: Any, **params: Any) -> tuple[Any, ...]:
    values = list(map(as_value, arrays))
    if params["graph"] is not None or params["transposed"]:
        return tuple(map(as_argument, _run(values, **params)))
    backward = params["backward"]
    recording = try_to_record(backward.name, backward.function, list(map(type_of, values)))
    if recording is None:
        return tuple(map(as_argument, apply(_called_back.bind(**params), values)))
    return tuple(map(as_argument, replay(recording.graph, [*recording.captured, *values])))


@custom_linear.def_transpose
def _(builder: PrimitiveBuilder, cotangents: Any, inputs: Any, *, types: Any, transposed: bool, **params: Any) -> Any:
    count = params["backward"].saved
    residuals = [as_value(x.primal) for x in inputs[:count]]
    seeds = or_zeros([None if cotangent is None else as_value(cotangent) for cotangent in cotangents], types)
    operation = custom_linear.bind(types=tuple(x.type for x in inputs[count:]), transposed=not transposed, **params)
    results = zip(apply(operation, [*residuals, *seeds]), inputs[count:])
    return [*[None] * count, *[builder.as_array(result) if isinstance(x, Linear) else None for result, x in results]]
