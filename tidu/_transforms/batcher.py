"""The builder of `vmap`: each value carries a whole batch, and a batching rule works on all of it at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, TypeGuard

from tidu._tracing.array import operands
from tidu._tracing.array.indexing import checked_position
from tidu._tracing.record.boundary import as_argument
from tidu._tracing.record.fragments import CompiledFragment
from tidu._tracing.record.replay import replay
from tidu._tracing.record.tidy import trace
from tidu._tracing.record.tracer import Tracer
from tidu._transforms.control.scan import scan_values
from tidu.ad._unknown_slopes import is_effect_without_rule, with_unknown_slope
from tidu_rules.builder import apply, provably_equal
from tidu_rules.errors import RuleError
from tidu_rules.operation import ArrayGraph, Operation
from tidu_rules.partitions import merged, unmarked
from tidu_rules.primitives import shapes, slices
from tidu_rules.primitives.conversion import stop_gradient
from tidu_rules.sizes import Dim
from tidu_rules.source import definition_source
from tidu_rules.types import ArrayType
from tidu_rules.values import PrimitiveValue, Value, type_of


class BatchedValue(PrimitiveValue):
    """One example of `batch`, whose first axis runs over the examples."""

    __slots__ = ("batch",)

    def __init__(self, builder: Batcher, batch: Value) -> None:
        self.builder, self.type, self.batch = builder, ArrayType(batch.shape[1:], batch.dtype), batch


def move_axis(value: Value, source: int, target: int) -> Value:
    axes = [axis for axis in range(value.ndim) if axis != source]
    axes.insert(target, source)
    return value if source == target else apply(shapes.permute.bind(axes=tuple(axes)), (value,))[0]


class Batcher(Tracer):
    def __init__(self, size: Dim) -> None:
        super().__init__("vmap")
        self.size = size

    def owns(self, value: Value) -> TypeGuard[BatchedValue]:
        return type(value) is BatchedValue and value.builder is self

    def release(self, value: Value) -> Value:
        """The whole batch of one of its own values, and any other as it is."""
        return value.batch if self.owns(value) else value

    def proves_equal(self, a: Any, b: Any) -> bool:
        return provably_equal(a.batch, b.batch)

    def whole_batch(self, value: Value) -> Value:
        return value.batch if self.owns(value) else operands.broadcast(value, (self.size, *value.shape))

    def apply(self, operation: Operation, operands: Sequence[Value]) -> Sequence[Value]:
        types = operation.infer(operands)
        axes = [0 if self.owns(x) else None for x in operands]
        values = list(map(self.release, operands))
        if operation.primitive._batch_rule is None:
            batches = each_example(operation, values, [axis is not None for axis in axes], self.size)
            return [BatchedValue(self, batch) for batch in batches]
        results = run_batch_rule(operation, values, axes, self.size, types)
        return [value if axis is None else BatchedValue(self, move_axis(value, axis, 0)) for value, axis in results]

    def call(self, callee: CompiledFragment, operands: Sequence[Value]) -> Sequence[Value]:
        batched = tuple(map(self.owns, operands))

        def mapped() -> tuple[CompiledFragment, list[bool]]:
            in_results: list[bool] = []

            def run(*given: Value) -> list[Value]:
                results, in_results[:] = vmap_values(lambda *x: replay(callee.graph, x), given, batched, self.size)
                return results

            pairs = zip(callee.graph.input_types, batched)
            types = [type.with_shape((self.size, *type.shape)) if flag else type for type, flag in pairs]
            return callee.like(trace("vmap", run, types)), in_results

        if (found := callee.derived(("vmap", batched, self.size), mapped)) is None:
            return super().call(callee, operands)
        results = found[0].traced(*map(self.release, operands))
        return [BatchedValue(self, y) if flag else y for y, flag in zip(results, found[1])]


def each_example(operation: Operation, values: Sequence[Value], batched: Sequence[bool], size: Dim) -> list[Value]:
    """`operation` applied to one example after another, by a scan."""
    # The scan would ask for the slopes of results that nothing may use, so these are kept out of it.
    lacks_rule = is_effect_without_rule(operation)
    given = [apply(stop_gradient.bind(), [x])[0] for x in values] if lacks_rule else values

    def step(carry: list[Value], example: list[Value]) -> tuple[list[Value], Sequence[Value]]:
        return carry, apply(operation, merged(example, unmarked(given, batched), batched))

    batches = scan_values(step, [], list(compress(given, batched)), size)[1]
    return [with_unknown_slope(operation.name, y, values) for y in batches] if lacks_rule else batches


def one_by_one(
    operation: Operation, values: Sequence[Value], batched: Sequence[bool], size: Dim
) -> tuple[list[Value], list[bool]]:
    """`each_example` as the batching rule of a loop or a branch, some of whose results all examples may share."""
    primitive: Any = operation.primitive
    batches, in_results = each_example(operation, values, batched, size), primitive.reach(batched, **operation.params)

    def first(batch: Value) -> Value:
        return apply(
            slices.slice_.bind(index=slices.span_along(batch.shape, 0, checked_position(0, size, 0))), [batch]
        )[0]

    return [batch if flag else first(batch) for batch, flag in zip(batches, in_results)], in_results


def run_batch_rule(
    operation: Operation, values: Sequence[Value], axes: list[Any], size: Dim, types: Sequence[ArrayType]
) -> list[tuple[Value, int | None]]:
    """Each result of the batching rule with its batch axis, checked against `types`, those of one example."""
    rule: Any = operation.primitive._batch_rule
    returned = rule([as_argument(value) for value in values], axes, **operation.params)
    if returned is NotImplemented:
        leading = [move_axis(x, axis, 0) if axis else x for x, axis in zip(values, axes)]
        return [(batch, 0) for batch in each_example(operation, leading, [axis is not None for axis in axes], size)]

    def refuse(problem: str) -> RuleError:
        return RuleError(f"the batching rule of {operation.name} {problem}.", definition_source(rule))

    is_pair = type(returned) in (tuple, list) and len(returned) == 2
    if not is_pair or any(type(part) not in (tuple, list) or len(part) != len(types) for part in returned):
        raise refuse(f"must return (outputs, output_axes), two lists of length {len(types)}")
    results = []
    for output, axis, example in zip(*returned, types):
        value = operands.as_value(output)
        if axis is not None and not -example.ndim - 1 <= axis <= example.ndim:
            raise refuse(f"returned the batch axis {axis} for a batch of {example}")
        axis = None if axis is None else axis % (example.ndim + 1)
        wanted = example if axis is None else example.with_shape((*example.shape[:axis], size, *example.shape[axis:]))
        if type_of(value) is not wanted:
            raise refuse(f"returned {type_of(value)} with batch axis {axis}, which should be {wanted}")
        results.append((value, axis))
    return results


def vmap_values(
    function: Callable[..., Sequence[Value]], values: Sequence[Value], batched: Sequence[bool], size: Dim
) -> tuple[list[Value], list[bool]]:
    """Maps a function of values over the first axis of those that are `batched`. Also says which results are."""
    with Batcher(size) as batcher:
        outputs = function(*[BatchedValue(batcher, x) if flag else x for x, flag in zip(values, batched)])
    return list(map(batcher.release, outputs)), list(map(batcher.owns, outputs))


def vmap_graph(
    graph: ArrayGraph, batched: Sequence[bool], in_results: Sequence[bool], size: Dim, *values: Value
) -> list[Value]:
    """Maps `graph` over the `batched` values. The results marked by `in_results` get a batch axis in any case."""
    return with_batch(*vmap_values(lambda *given: replay(graph, given), values, batched, size), in_results, size)


def with_batch(values: Sequence[Value], batched: Sequence[bool], wanted: Sequence[bool], size: Dim) -> list[Value]:
    """`values`, with a batch axis given to those that want one and are not `batched`."""
    triples = zip(values, batched, wanted)
    return [operands.broadcast(x, (size, *x.shape)) if wants and not has else x for x, has, wants in triples]
