"""`vmap`: each value carries a whole batch, and each primitive's batching rule works on all of it at once."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, ParamSpec, TypeGuard

import numpy as np

from tidu import tree
from tidu._tracing.array import operands
from tidu._tracing.record.boundary import as_argument, as_result, kind_of, value_of
from tidu._tracing.record.edits import Watch
from tidu._tracing.record.fragments import CompiledFragment
from tidu._tracing.record.replay import replay
from tidu._tracing.record.tidy import trace
from tidu._tracing.record.tracer import Tracer
from tidu._transforms.around_jit import Keeps, transformed_whole
from tidu._transforms.control.scan import scan_values
from tidu._transforms.staging.entry import run_staged
from tidu_rules.builder import apply, provably_equal
from tidu_rules.errors import RuleError, ShapeError, TraceError
from tidu_rules.operation import ArrayGraph, Operation
from tidu_rules.partitions import merged, unmarked
from tidu_rules.primitives import shapes
from tidu_rules.sizes import Dim, Size
from tidu_rules.source import definition_source
from tidu_rules.types import ArrayType
from tidu_rules.values import PrimitiveValue, Value, type_of

Arguments = ParamSpec("Arguments")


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

    def step(carry: list[Value], example: list[Value]) -> tuple[list[Value], Sequence[Value]]:
        return carry, apply(operation, merged(example, unmarked(values, batched), batched))

    return scan_values(step, [], list(compress(values, batched)), size)[1]


def run_batch_rule(
    operation: Operation, values: Sequence[Value], axes: list[Any], size: Dim, types: Sequence[ArrayType]
) -> list[tuple[Value, int | None]]:
    """Each result of the batching rule with its batch axis, checked against `types`, those of one example."""
    rule: Any = operation.primitive._batch_rule
    returned = rule([as_argument(value) for value in values], axes, **operation.params)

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


def read_only(leaf: Any) -> Any:
    """`leaf` as an argument that cannot be written to, if it is an array of numbers."""
    is_array = isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biufc"
    return as_argument(value_of(leaf, "an argument"), kind_of(leaf)) if is_array else leaf


def _axis_of_each_leaf(name: str, axes: Any, data: Any) -> list[int | None]:
    """`axes` is a prefix of the tree `data`, with an integer or `None` for all that lies below."""
    entries, prefix = tree.flatten(axes, is_leaf=lambda x: x is None)
    try:
        below = prefix.flatten_up_to(data)
        return [
            None if axis is None else operator.index(axis)
            for axis, part in zip(entries, below)
            for _ in tree.leaves(part)
        ]
    except (ValueError, TypeError):
        raise ShapeError(
            f"{name}={axes!r} must be integers and None in the structure {tree.structure(data)}."
        ) from None


def _checked_axis(name: str, axis: int, ndim: int, value: Value) -> int:
    if not -ndim <= axis < ndim:
        raise ShapeError(
            f"{name} has the axis {axis} for {type_of(value)}, which has no such axis. None leaves it unmapped."
        )
    return axis % ndim


def vmap(
    fun: Callable[Arguments, Any], in_axes: Any = 0, out_axes: Any = 0, axis_size: int | None = None
) -> Callable[Arguments, Any]:
    """`fun` mapped over an axis of its arguments, without a loop. Keyword arguments are mapped over their first axis.

    `in_axes` and `out_axes` are integers or `None` (not mapped), or trees of those that are prefixes of the arguments
    and of the result.

    >>> vmap(np.dot, in_axes=(0, None))(np.eye(2), np.array([3.0, 4.0]))
    array([3., 4.])
    """

    if not (
        axis_size is None or type(axis_size) is Size or (isinstance(axis_size, int | np.integer) and axis_size >= 0)
    ):
        raise ShapeError(f"axis_size must be an integer that is not negative, and is {axis_size!r}.")

    @transformed_whole(vmap, fun, in_axes, out_axes, axis_size, keeps=Keeps.POSITIONS)
    def call(*arguments: Any, **keywords: Any) -> Any:
        leaves, structure = tree.flatten((arguments, keywords))
        axes = _axis_of_each_leaf("in_axes", tuple(in_axes) if type(in_axes) is list else in_axes, arguments)
        batches = {}
        for position, axis in enumerate(axes + [0] * (len(leaves) - len(axes))):
            if axis is not None:
                value = value_of(leaves[position], "what vmap maps over")
                batches[position] = move_axis(value, _checked_axis("in_axes", axis, value.ndim, value), 0)
        sizes = {batch.shape[0] for batch in batches.values()} | (set() if axis_size is None else {axis_size})
        if len(sizes) != 1:
            found = f"the sizes {', '.join(sorted(map(str, sizes)))}" if sizes else "none, and no axis_size"
            raise ShapeError(f"vmap needs mapped axes of one size, and was given {found}.")
        with Batcher(sizes.pop()) as batcher:
            for position, leaf in enumerate(leaves):
                if position in batches:
                    leaves[position] = as_argument(BatchedValue(batcher, batches[position]))
                else:
                    leaves[position] = read_only(leaf)
            positional, named = tree.unflatten(structure, leaves)
            watch = Watch((positional, named))
            result = run_staged(fun, positional, named, repeats=True)
            if watch.edits()[0]:
                raise TraceError("under vmap a function cannot assign into its arguments. Copy the dict or list first.")
            outputs, result_structure = tree.flatten(result)
            outputs = [value_of(leaf, "the result of a function under vmap") for leaf in outputs]
        for position, axis in enumerate(_axis_of_each_leaf("out_axes", out_axes, result)):
            value = outputs[position]
            if axis is not None:
                outputs[position] = move_axis(
                    batcher.whole_batch(value), 0, _checked_axis("out_axes", axis, value.ndim + 1, value)
                )
            elif batcher.owns(value):
                raise ShapeError(f"out_axes is None for a result, {value.type}, that differs between the examples.")
        return tree.unflatten(result_structure, map(as_result, outputs))

    return call
