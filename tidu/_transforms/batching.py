"""`vmap`, as users call it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ParamSpec

import numpy as np

from tidu import _trees as tree
from tidu._paths import Names, argument_names, difference, each_leaf, leaf_names
from tidu._tracing.array.operands import as_value, reshape
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.record.boundary import (
    as_argument,
    flatten_values,
    kind_of_slice,
    read_only,
    unflatten_results,
    value_of,
)
from tidu._tracing.record.edits import Watch
from tidu._tracing.record.lists import lists_as_arrays
from tidu._transforms.around_jit import Keeps, transformed_whole
from tidu._transforms.batcher import BatchedValue, Batcher, move_axis
from tidu._transforms.chunks import in_chunks, require_chunk_size
from tidu._transforms.staging.entry import run_staged, with_loops_staged
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.partitions import presence, present, spread
from tidu_rules.sizes import Dim, Size, untraced
from tidu_rules.values import Value, type_of

Arguments = ParamSpec("Arguments")


def _is_none(x: Any) -> bool:
    return x is None


def _axis_of_each_leaf(name: str, axes: Any, data: Any) -> list[int | None]:
    """`axes` is a prefix of the tree `data`, with an integer or `None` for all that lies below."""
    entries, prefix = tree.flatten(axes, is_leaf=_is_none)
    try:
        below = prefix.flatten_up_to(data)
        return [
            None if axis is None else operator.index(axis)
            for axis, part in zip(entries, below)
            for _ in tree.leaves(part)
        ]
    except (ValueError, TypeError):
        structure = tree.structure(data)
        where = "" if prefix.is_prefix(structure) else f" {difference(prefix, structure, is_prefix=True)}"
        raise ShapeError(f"{name}={axes!r} must be integers and None in the structure {structure}.{where}") from None


def _checked_axis(name: str, axis: int, ndim: int, value: Value) -> int:
    if not -ndim <= axis < ndim:
        raise ShapeError(
            f"{name} has the axis {axis} for {type_of(value)}, which has no such axis. None leaves it unmapped."
        )
    return axis % ndim


def vmap(
    fun: Callable[Arguments, Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    axis_size: int | None = None,
    chunk_size: int | None = None,
) -> Callable[Arguments, Any]:
    """`fun` mapped over an axis of its arguments, without a loop. Keyword arguments are mapped over their first axis.

    `in_axes` and `out_axes` are integers or `None` (not mapped), or trees of those that are prefixes of the arguments
    and of the result. With `chunk_size`, at most so many examples are in memory at a time, for a gradient too.

    >>> vmap(np.dot, in_axes=(0, None))(np.eye(2), np.array([3.0, 4.0]))
    array([3., 4.])
    """

    if not (
        axis_size is None or isinstance(axis_size, Size) or (isinstance(axis_size, int | np.integer) and axis_size >= 0)
    ):
        raise ShapeError(f"axis_size must be an integer that is not negative, and is {axis_size!r}.")
    require_chunk_size(chunk_size)

    @transformed_whole(vmap, fun, in_axes, out_axes, axis_size, chunk_size, keeps=Keeps.POSITIONS)
    def call(*arguments: Any, **keywords: Any) -> Any:
        leaves, structure, axes = _flattened(tuple(in_axes) if type(in_axes) is list else in_axes, arguments, keywords)
        names = partial(argument_names, fun, structure)
        batches = each_leaf(_leading_batch, names, leaves, axes)
        size = _common_size(batches, axis_size, names)
        result_structure, result_axes = None, []

        def on_chunk(count: Dim, *chunk: Value) -> list[Value]:
            nonlocal result_structure, result_axes
            with Batcher(count) as batcher:
                examples = spread([BatchedValue(batcher, batch) for batch in chunk], presence(axes))
                positional, named = tree.unflatten(structure, map(_as_example, leaves, axes, examples))
                watch = Watch((positional, named))
                result, _ = with_loops_staged(lambda: run_staged(fun, positional, named, repeats=True), is_own=False)
                if watch.edits()[0]:
                    raise TraceError(
                        "under vmap a function cannot assign into its arguments. Copy the dict or list first."
                    )
                outputs, result_structure = flatten_values(result, "the result of a function under vmap")
            result_axes = _axis_of_each_leaf("out_axes", out_axes, result)
            return each_leaf(partial(_rows, batcher), partial(leaf_names, result_structure), outputs, result_axes)

        rows = in_chunks(on_chunk, present(batches), size, chunk_size)
        outputs = [
            as_value(TracedArray(y)[0]) if axis is None else move_axis(y, 0, axis % y.ndim)
            for y, axis in zip(rows, result_axes)
        ]
        return unflatten_results(result_structure, outputs)

    return call


def _flattened(in_axes: Any, arguments: Any, keywords: Any) -> tuple[list[Any], Any, list[int | None]]:
    """The leaves of a call, their structure, and the axis of each. A list of numbers that is mapped is an array."""
    axes = _axis_of_each_leaf("in_axes", in_axes, arguments)
    leaves, structure = tree.flatten((arguments, keywords))
    axes += [0] * (len(leaves) - len(axes))
    if any(axis is not None and np.isscalar(leaf) for leaf, axis in zip(leaves, axes)):
        mapped = tree.map(
            lambda axis, x: x if axis is None else lists_as_arrays(x), in_axes, arguments, is_leaf=_is_none
        )
        converted = mapped, lists_as_arrays(keywords)
        if tree.structure(converted) != structure:
            return _flattened(in_axes, *converted)
    return leaves, structure, axes


def _leading_batch(leaf: Any, axis: int | None) -> Value | None:
    if axis is None:
        return None
    value = value_of(leaf, "what vmap maps over")
    return move_axis(value, _checked_axis("in_axes", axis, value.ndim, value), 0)


def _common_size(batches: Sequence[Value | None], axis_size: Any, names: Names) -> Dim:
    # For each size, the position of the first leaf that has it.
    sizes = {batch.shape[0]: i for i, batch in reversed(list(enumerate(batches))) if batch is not None}
    if axis_size is not None:
        sizes.setdefault(untraced(axis_size), len(batches))
    if not sizes:
        raise ShapeError("vmap needs mapped axes of one size, and was given none, and no axis_size.")
    if len(sizes) > 1:
        owners = [*names(), "axis_size"]
        found = ", ".join(f"{size} for {owners[sizes[size]]}" for size in sorted(sizes, key=sizes.__getitem__))
        raise ShapeError(f"vmap needs mapped axes of one size, and was given the sizes {found}.")
    return next(iter(sizes))


def _as_example(leaf: Any, axis: int | None, example: Value) -> Any:
    return read_only(leaf) if axis is None else as_argument(example, kind_of_slice(leaf, axis % (example.ndim + 1)))


def _rows(batcher: Batcher, value: Value, axis: int | None) -> Value:
    """A result with a row for each example, or with just one if all share it."""
    if axis is not None:
        _checked_axis("out_axes", axis, value.ndim + 1, value)
        return batcher.whole_batch(value)
    if batcher.owns(value):
        raise ShapeError(f"out_axes is None for a result, {value.type}, that differs between the examples.")
    return reshape(value, (1, *value.shape))
