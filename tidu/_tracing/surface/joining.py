"""Joining arrays, and splitting them into views."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tidu._tracing.array import operands
from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu._tracing.surface.creation import is_c_contiguous, new_array
from tidu._tracing.surface.selection import promote
from tidu._tracing.surface.shapes import along, at_least, moveaxis
from tidu_rules.builder import apply
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.primitives import shapes
from tidu_rules.sizes import exact_quotient
from tidu_rules.types import ArrayType
from tidu_rules.values import Value, type_of


def _in_one_dtype(arrays: list[Any], dtype: Any, casting: Any, is_weak: bool = True) -> list[Value]:
    """Python scalars promote as weak if `is_weak`."""
    if not arrays:
        raise ShapeError("there must be at least one array to join.")
    if dtype is None and casting == "same_kind" and is_weak:
        return promote(*arrays)
    values = [operands.as_value(a) for a in arrays]
    if dtype is None and casting == "same_kind" and len({value.dtype for value in values}) == 1:
        return values
    dtype = np.result_type(*[v.dtype for v in values]) if dtype is None else ArrayType((), dtype).dtype
    for value in values:
        operands.require_castable(value.dtype, dtype, casting)
    return [operands.cast(value, dtype) for value in values]


def _all_in_c_order(arrays: list[Any]) -> bool:
    return all(is_c_contiguous(a) if type(a) is TracedArray else np.ndim(asarray(a)) < 2 for a in arrays)


@implements(np.concatenate)
def concatenate(arrays: Any, /, axis: Any = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    arrays = list(arrays)
    values = _in_one_dtype(arrays, dtype, casting)
    if axis is None:
        values, axis = [operands.reshape(value, (type_of(value).size,)) for value in values], 0
    if values[0].ndim == 0:
        raise ShapeError("scalars cannot be concatenated, since they have no axis. Use np.stack.")
    (joined,) = apply(shapes.concatenate.bind(axis=normalize_axis_index(axis, values[0].ndim)), values)
    return new_array(joined, joined.ndim < 2 or _all_in_c_order(arrays))


@implements(np.stack)
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    arrays = list(arrays)
    values = _in_one_dtype(arrays, dtype, casting, is_weak=False)
    (stacked,) = apply(shapes.stack.bind(), values)
    if type(axis) is not int or axis:
        stacked = moveaxis(TracedArray(stacked), 0, axis)._read()
    return new_array(stacked, stacked.ndim < 2 or _all_in_c_order(arrays))


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    arrays = [at_least(1, a) for a in tup]
    return concatenate(arrays, int(arrays[0].ndim > 1), dtype=dtype, casting=casting)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    return concatenate([at_least(2, a) for a in tup], 0, dtype=dtype, casting=casting)


implements(np.dstack)(lambda tup: concatenate([at_least(3, a) for a in tup], 2))


@implements(np.column_stack)
def column_stack(tup: Any) -> Any:
    return concatenate([a if a.ndim > 1 else a.reshape(a.size, 1) for a in map(asarray, tup)], 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate([TracedArray(operands.as_value(a)) for a in (arr, values)], axis)


@implements(np.block)
def block(arrays: Any) -> Any:
    def leaves(node: Any, depth: int) -> list[tuple[int, int]]:
        if type(node) is tuple:
            raise TraceError("block arranges lists, and was given a tuple.")
        if type(node) is list and not node:
            raise ShapeError("block was given an empty list.")
        return [x for item in node for x in leaves(item, depth + 1)] if type(node) is list else [(depth, np.ndim(node))]

    def join(node: Any, axis: int) -> Any:
        if axis < 0:
            return concatenate([join(item, axis + 1) for item in node], axis)
        leaf = asarray(node)
        return leaf.reshape((1,) * (ndim - leaf.ndim) + leaf.shape)

    depths, ranks = zip(*leaves(arrays, 0))
    if len(set(depths)) > 1:
        raise ShapeError(f"the blocks must all be nested equally deeply, and they lie at depths {sorted(set(depths))}.")
    ndim = max(depths[0], *ranks)
    return new_array(join(arrays, -depths[0])._read(), c_ordered=False)


@implements(np.array_split, aliases=True)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    ary = asarray(ary)
    axis = normalize_axis_index(axis, ary.ndim)
    if np.iterable(indices_or_sections):
        cuts = [None, *indices_or_sections, None]
    else:
        sections = int(indices_or_sections)
        if sections <= 0:
            raise ShapeError(f"cannot split an array into {sections} sections.")
        each, extra = ary.shape[axis] // sections, operator.index(ary.shape[axis] % sections)
        cuts = [i * each + min(i, extra) for i in range(sections + 1)]
    return [ary[along(axis, slice(start, stop))] for start, stop in itertools.pairwise(cuts)]


@implements(np.split, aliases=True)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    ary = asarray(ary)
    size = ary.shape[normalize_axis_index(axis, ary.ndim)]
    if not np.iterable(indices_or_sections) and exact_quotient(size, int(indices_or_sections)) is None:
        raise ShapeError(f"an axis of size {size} does not split into {indices_or_sections} equal sections.")
    return array_split(ary, indices_or_sections, axis)


implements(np.hsplit, aliases=True)(lambda ary, indices_or_sections: split(ary, indices_or_sections, int(ary.ndim > 1)))
implements(np.dsplit, aliases=True)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 2))


@implements(np.vsplit, aliases=True)
def vsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    if ary.ndim < 2:
        raise ShapeError(f"vsplit needs at least 2 axes, and was given the shape {ary.shape}.")
    return split(ary, indices_or_sections, 0)


implements(np.unstack, aliases=True)(lambda x, /, *, axis=0: tuple(np.moveaxis(x, axis, 0)))
