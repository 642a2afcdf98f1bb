"""Kernels for the shapes and layouts at which NumPy's own are slow, for graphs that run without `jit`.

NumPy's inner loop runs along the last axis, and each start of it costs as much as 10 to 100 entries do. So an array of
many short rows, such as points in space, is better taken in another order. The limits below are rough, and come from
timing both ways on an x86-64 core. What the user wrote keeps NumPy's bits; only a derivative's sums have no set order.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from computegraph.operation import PRIMARY
from tidu_rules.operation import ArrayGraph, ArrayNode
from tidu_rules.primitives.arithmetic import add, divide, multiply, subtract
from tidu_rules.primitives.products import matmul
from tidu_rules.primitives.reductions import reduce_max, reduce_min, reduce_sum
from tidu_rules.types import ArrayType

Kernel = Callable[..., Any]

_MANY_ROWS = 512
_MANY_ENTRIES = 1 << 14
_SHORT_ROW = 15  # from 16 terms on, NumPy adds in an order that `_sum_of_columns` does not follow
_SHORT_ROW_FOR_BLAS = 32
_BLOCK_ENTRIES = 1 << 16  # which stay in the cache while each of their columns is read


def quick_kernels(graph: ArrayGraph) -> dict[int, Kernel]:
    """By the id of the node's result, as `as_python` takes them."""
    kernels = {}
    for node in graph.nodes:
        types = [graph.types[id] for id in (*node.inputs, *node.outputs)]
        is_plain = all(type.dtype.char in "fd" and not type.symbolic for type in types)
        if is_plain and (choose := _CHOICES.get(node.operation.primitive)) and (kernel := choose(node, *types)):
            kernels[node.outputs[0]] = kernel
    return kernels


def _has_short_rows(x: ArrayType, longest: int = _SHORT_ROW) -> bool:
    return x.ndim > 1 and 1 < x.shape[-1] <= longest and x.size >= _MANY_ROWS * x.shape[-1]


# Reductions


def _for_reduction(combine: Kernel, node: ArrayNode, x: ArrayType, result: ArrayType) -> Kernel | None:
    is_along_rows = node.operation.params["axes"] == (x.ndim - 1,)
    return partial(_by_columns, combine, node.operation.kernel) if is_along_rows and _has_short_rows(x) else None


def _for_sum(node: ArrayNode, x: ArrayType, result: ArrayType) -> Kernel | None:
    if node.role is PRIMARY:
        return _for_reduction(_sum_of_columns, node, x, result)
    axes = node.operation.params["axes"]
    is_one_run = axes and axes[-1] - axes[0] == len(axes) - 1
    if not (is_one_run and _has_short_rows(x, _SHORT_ROW_FOR_BLAS)):
        return None
    grouped = (math.prod(x.shape[: axes[0]]), x.size // result.size, math.prod(x.shape[axes[-1] + 1 :]))
    return partial(_sum_as_product, grouped, result.shape) if grouped[2] > 1 or len(axes) == 1 else None


def _sum_as_product(grouped: Any, shape: Any, x: Any) -> Any:
    """The sum along the middle axis of `x` in the shape `grouped`."""
    before, terms, after = grouped
    x, ones = np.ascontiguousarray(x), np.ones(terms, x.dtype)
    return (x.reshape(before, terms) @ ones if after == 1 else ones @ x.reshape(grouped)).reshape(shape)


def _by_columns(combine: Kernel, usual: Kernel, x: Any) -> Any:
    """Reduces the last axis, with `combine(columns, out)` for each block of rows."""
    if not x.flags.c_contiguous:  # NumPy's order of terms depends on the layout
        return usual(x)
    result = np.empty(x.shape[:-1], x.dtype)
    rows, totals, step = x.reshape(-1, x.shape[-1]), result.reshape(-1), _BLOCK_ENTRIES // x.shape[-1]
    for start in range(0, len(rows), step):
        combine(rows[start : start + step].T, totals[start : start + step])
    return result


def _sum_of_columns(columns: Any, total: Any) -> None:
    """In NumPy's order: the first eight as a balanced tree if there are so many, then the rest in turn."""
    np.add(columns[0], columns[1], out=total)
    if len(columns) >= 8:
        total += columns[2] + columns[3]
        total += (columns[4] + columns[5]) + (columns[6] + columns[7])
    for column in columns[8 if len(columns) >= 8 else 2 :]:
        total += column
    total += 0  # NumPy starts from +0, so that no sum is -0


def _extremum_of_columns(ufunc: np.ufunc, columns: Any, best: Any) -> None:
    ufunc(columns[0], columns[1], out=best)
    for column in columns[2:]:
        ufunc(best, column, out=best)
    if not best.all():  # which of 0 and -0 wins depends on the order
        ufunc.reduce(columns.T, 1, out=best)


# Broadcasting


def _for_arithmetic(node: ArrayNode, a: ArrayType, b: ArrayType, result: ArrayType) -> Kernel | None:
    """A cotangent may be a broadcast view, which its type does not show."""
    may_repeat = a.ndim and b.ndim and (a.shape != b.shape or node.role is not PRIMARY)
    is_worth_it = result.size >= _MANY_ENTRIES and _has_short_rows(result) and result.shape[-2] > _SHORT_ROW
    ufunc = node.operation.primitive.ufunc  # type: ignore[attr-defined]
    return partial(_in_long_runs, ufunc, result.shape) if may_repeat and is_worth_it else None


def _in_long_runs(ufunc: np.ufunc, shape: Any, a: Any, b: Any) -> Any:
    """Writes a repeated row or column out first, so that NumPy can take the last two axes as one."""
    if b.flags.c_contiguous and (full := _written_out(a, shape)) is not None:
        return ufunc(full, b, out=full)
    if a.flags.c_contiguous and (full := _written_out(b, shape)) is not None:
        return ufunc(a, full, out=full)
    return ufunc(a, b)


def _written_out(x: Any, shape: Any) -> Any:
    """A new array of `shape`, if `x` repeats along just one of its last two axes."""
    down, along = [False, *[n > 1 and stride != 0 for n, stride in zip(x.shape, x.strides)]][-2:]
    if down == along:
        return None
    x = x if x.shape == shape else np.broadcast_to(x, shape)
    return x[..., :1].repeat(shape[-1], -1) if down else x[..., :1, :].repeat(shape[-2], -2)


def _for_product(node: ArrayNode, a: ArrayType, b: ArrayType, result: ArrayType) -> Kernel | None:
    return _product_of_cotangent if node.role is not PRIMARY and max(a.size, b.size) >= _MANY_ENTRIES else None


def _product_of_cotangent(a: Any, b: Any) -> Any:
    """BLAS takes no broadcast vector, which is what a sum's cotangent is, and NumPy's own loop is slow."""
    return _for_blas(a) @ _for_blas(b)


def _for_blas(x: Any) -> Any:
    return x if x.flags.forc or 0 not in x.strides[-2:] else x.copy()


_CHOICES: dict[Any, Callable[..., Kernel | None]] = {
    reduce_sum: _for_sum,
    reduce_max: partial(_for_reduction, partial(_extremum_of_columns, np.maximum)),
    reduce_min: partial(_for_reduction, partial(_extremum_of_columns, np.minimum)),
    **dict.fromkeys([add, subtract, multiply, divide], _for_arithmetic),
    matmul: _for_product,
}
