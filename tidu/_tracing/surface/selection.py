"""Choosing entries: by a condition, or by their positions."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tidu._tracing.array import operands
from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu._tracing.surface.shapes import along
from tidu_rules.builder import apply
from tidu_rules.errors import ShapeError, TraceError, located
from tidu_rules.primitives import conversion, sources
from tidu_rules.sizes import Dim, Size
from tidu_rules.values import Value, type_of


def weak_type(x: Any) -> type | None:
    """The Python type that `x` promotes as, if it is weak."""
    return type(x) if type(x) in (int, float, complex) else int if isinstance(x, Size) else getattr(x, "_weak", None)


def promote(*arguments: Any) -> list[Value]:
    """The values of `arguments` in their common dtype, with Python scalars weak."""
    values = [x if type(x) in (int, float, complex) else operands.as_value(x) for x in arguments]
    weak = [weak_type(x) for x in arguments]
    dtype = np.result_type(*[kind() if kind else value.dtype for kind, value in zip(weak, values)])
    return [operands.cast(value, dtype) if hasattr(value, "dtype") else dtype.type(value) for value in values]


@implements(np.where)
def where(condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(asarray(condition))
    if len(choices) != 2:
        raise ShapeError("where takes a condition alone, or a condition and two choices.")
    x, y = choices
    chooser = operands.cast(operands.as_value(condition), np.dtype(bool))
    result = TracedArray(apply(conversion.where.bind(), [chooser, *promote(x, y)])[0])
    result._inherit_order((condition, x, y))
    return result


def positions(size: Dim) -> Any:
    """`np.arange(size)`, for a symbolic size too."""
    return TracedArray(apply(sources.iota.bind(size=size), ())[0])


def open_grid(shape: tuple[Dim, ...]) -> list[Any]:
    """The positions along each axis, shaped to broadcast against one another."""
    return [positions(n).reshape(n, *[1] * (len(shape) - 1 - axis)) for axis, n in enumerate(shape)]


def as_indices(indices: Any, size: Dim, mode: str = "raise") -> Any:
    """Integer positions along an axis of `size`, after `mode` has dealt with those out of range."""
    result = asarray(indices)
    if result.dtype.kind not in "biu" and result.size != 0:
        raise TraceError(f"indices must be integers, and these are {type_of(result._value)}.")
    result = result.astype(np.int64)
    if mode not in ("raise", "wrap", "clip"):
        raise ShapeError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}.")
    return result if mode == "raise" else result % size if mode == "wrap" else np.clip(result, 0, size - 1)


def flat_or_axis(a: Any, axis: Any) -> tuple[Any, int]:
    """`a` and a non-negative axis, where `None` stands for the one axis of `a` flattened."""
    a = asarray(a)
    if axis is None or a.ndim == 0:
        return TracedArray(operands.reshape(a._read(), (a.size,))), normalize_axis_index(axis or 0, 1)
    return a, normalize_axis_index(axis, a.ndim)


@implements(np.take)
def take(a: Any, indices: Any, axis: Any = None, mode: str = "raise") -> Any:
    a, axis = flat_or_axis(a, axis)
    return a[along(axis, as_indices(indices, a.shape[axis], mode))]


def index_along_axis(a: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    indices = asarray(indices)
    if indices.ndim != a.ndim:
        raise ShapeError(f"indices of shape {indices.shape} must have as many axes as {type_of(a._value)}.")
    if indices.dtype.kind not in "iu":
        raise IndexError(located(f"indices must be integers, and these are {type_of(indices._value)}"))
    grid = open_grid((*a.shape[:axis], 1, *a.shape[axis + 1 :]))
    return (*grid[:axis], indices, *grid[axis + 1 :])


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr, axis = flat_or_axis(arr, axis)
    return arr[index_along_axis(arr, indices, axis)]


@implements(np.choose)
def choose(a: Any, choices: Any, mode: str = "raise") -> Any:
    index, *options = np.broadcast_arrays(asarray(a), *map(TracedArray, promote(*choices)))
    index = as_indices(index, len(options), mode)
    # A negative choice is an error, so it is moved to where the gather refuses it.
    return np.stack(options)[(where(index < 0, len(options), index), *open_grid(index.shape))]


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ShapeError(f"select has {len(condlist)} conditions for {len(choicelist)} choices.")
    *choices, result = map(TracedArray, promote(*choicelist, default))
    for condition, choice in zip(reversed([asarray(c) for c in condlist]), reversed(choices)):
        if condition.dtype != bool:
            raise TraceError(f"the conditions of select must be boolean, and one is {type_of(condition._value)}.")
        result = where(condition, choice, result)
    return result


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None) -> Any:
    condition = asarray(condition).astype(bool)
    if condition.ndim != 1:
        raise ShapeError(f"the condition of compress must have one axis, and it is {type_of(condition._value)}.")
    return take(a, positions(condition.size)[condition], axis)


implements(np.extract)(lambda condition, arr: compress(np.ravel(asarray(condition)), arr))
