"""Weighted sums of neighbouring entries, which is what filters and interpolants are."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tidu._tracing.array.traced_array import asarray
from tidu_rules.primitives.sliding_products import sliding_product

# Up to this many taps, a sum of shifted copies is quicker than a product for each window.
_MOST_SHIFTED_COPIES = 4


def inexact(x: Any) -> Any:
    """SciPy filters and interpolates in double precision, whatever it is given."""
    x = asarray(x)
    return x.astype(complex if x.dtype.kind == "c" else float)


def slide(x: Any, taps: Any, used: Any = None) -> Any:
    """The sum of each whole window of `x` times `taps`. Both have one dtype and as many axes.

    Taps that are not `used` add nothing, even where they meet a NaN.
    """
    x, taps = asarray(x), asarray(taps)
    axis = x.ndim - 1 - int(np.argmax(taps.shape[::-1]))  # the last of the longest
    used = np.ones(taps.shape, bool) if used is None else used
    counts = [n - m + 1 for n, m in zip(x.shape, taps.shape)]
    terms = []
    for first, length in _runs(used, axis):
        part = x[tuple(slice(i, i + n + (length - 1) * (d == axis)) for d, (i, n) in enumerate(zip(first, counts)))]
        line = taps[tuple(slice(i, i + length) if d == axis else i for d, i in enumerate(first))]
        if length == 1:
            terms.append(part * line[0])
        else:
            part = np.moveaxis(part, axis, -1)
            product = sliding_product(part, np.broadcast_to(line, (*part.shape[:-1], length)))
            terms.append(np.moveaxis(product, -1, axis))
    return functools.reduce(operator.add, terms) if terms else np.zeros_like(x, shape=counts)


def _runs(used: Any, axis: int) -> list[tuple[Any, int]]:
    """The first position and the length of each run of `used` taps along `axis`. Short runs are taken apart."""
    runs: list[tuple[Any, int]] = []
    rows, step = np.moveaxis(used, axis, -1), np.eye(used.ndim, dtype=int)[axis]
    edges = np.argwhere(np.diff(rows, prepend=False, append=False))
    for (*row, start), (*_, stop) in zip(edges[::2], edges[1::2]):
        first, length = np.array([*row[:axis], start, *row[axis:]]), int(stop - start)
        runs += [(first, length)] if length > _MOST_SHIFTED_COPIES else [(first + i * step, 1) for i in range(length)]
    return [(first.tolist(), length) for first, length in runs]


def slide_along(x: Any, taps: Any, axis: int) -> Any:
    """`slide`, for a vector of taps."""
    return slide(x, np.reshape(taps, [len(taps) if d == axis % x.ndim else 1 for d in range(x.ndim)]))


def pad_along(x: Any, before: int, after: int, axis: int = -1, **how: Any) -> Any:
    return np.pad(x, [(before, after) if d == axis % x.ndim else (0, 0) for d in range(x.ndim)], **how)


def segments(x: Any, starts: Any, length: int) -> Any:
    """Windows of the last axis. Picked from a view of all windows, their gradient would be as large as all."""
    return asarray(x)[..., np.add.outer(starts, np.arange(length))]


def blend(values: Any, stencils: Sequence[tuple[Any, Any]]) -> Any:
    """Interpolates the leading axes of `values`, each of which has a stencil: indices and their weights.

    Those have the shape `(neighbours, *points)`, and the result has the points in place of the leading axes.
    """
    values, count = asarray(values), len(stencils)
    places = [index[(None,) * d + (slice(None),) + (None,) * (count - 1 - d)] for d, (index, _) in enumerate(stencils)]
    result = values[tuple(places)]
    for _, weights in stencils:
        weights = np.expand_dims(weights, tuple(range(weights.ndim, weights.ndim + values.ndim - count)))
        result = functools.reduce(operator.add, map(operator.mul, result, weights))
    return result


def blend_each_axis(values: Any, stencils: Sequence[tuple[Any, Any]]) -> Any:
    """`blend` at the points of a grid, whose axes each have a vector of points. It takes one axis at a time."""
    for axis, stencil in enumerate(stencils):
        values = np.moveaxis(blend(np.moveaxis(values, axis, 0), [stencil]), 0, axis)
    return values
