"""`vmap`, as users call it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, ParamSpec

import numpy as np

from tidu import _trees as tree
from tidu._tracing.record.boundary import as_argument, as_result, kind_of, kind_of_slice, value_of
from tidu._tracing.record.edits import Watch
from tidu._transforms.around_jit import Keeps, transformed_whole
from tidu._transforms.batcher import BatchedValue, Batcher, move_axis
from tidu._transforms.staging.entry import run_staged, with_loops_staged
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.sizes import Size, untraced
from tidu_rules.values import Value, type_of

Arguments = ParamSpec("Arguments")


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
        axis_size is None or isinstance(axis_size, Size) or (isinstance(axis_size, int | np.integer) and axis_size >= 0)
    ):
        raise ShapeError(f"axis_size must be an integer that is not negative, and is {axis_size!r}.")

    @transformed_whole(vmap, fun, in_axes, out_axes, axis_size, keeps=Keeps.POSITIONS)
    def call(*arguments: Any, **keywords: Any) -> Any:
        leaves, structure = tree.flatten((arguments, keywords))
        axes = _axis_of_each_leaf("in_axes", tuple(in_axes) if type(in_axes) is list else in_axes, arguments)
        batches, kinds = {}, {}
        for position, axis in enumerate(axes + [0] * (len(leaves) - len(axes))):
            if axis is not None:
                value = value_of(leaves[position], "what vmap maps over")
                batches[position] = move_axis(value, _checked_axis("in_axes", axis, value.ndim, value), 0)
                kinds[position] = kind_of_slice(leaves[position], axis % value.ndim)
        sizes = {batch.shape[0] for batch in batches.values()} | (set() if axis_size is None else {untraced(axis_size)})
        if len(sizes) != 1:
            found = f"the sizes {', '.join(sorted(map(str, sizes)))}" if sizes else "none, and no axis_size"
            raise ShapeError(f"vmap needs mapped axes of one size, and was given {found}.")
        with Batcher(sizes.pop()) as batcher:
            for position, leaf in enumerate(leaves):
                if position in batches:
                    leaves[position] = as_argument(BatchedValue(batcher, batches[position]), kinds[position])
                else:
                    leaves[position] = read_only(leaf)
            positional, named = tree.unflatten(structure, leaves)
            watch = Watch((positional, named))
            result, _ = with_loops_staged(lambda: run_staged(fun, positional, named, repeats=True), is_own=False)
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
