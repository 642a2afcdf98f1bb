"""Evenly spaced values, grids of them, and the arithmetic of indices."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu._tracing.surface.creation import copy as copied
from tidu._tracing.surface.creation import require_cpu
from tidu._tracing.surface.selection import as_indices, open_grid, positions, promote, where
from tidu._tracing.surface.shapes import order_letter
from tidu_rules.errors import ShapeError
from tidu_rules.sizes import Size, assume_nonnegative, element_count, exact_quotient, same
from tidu_rules.strides import dense_strides
from tidu_rules.types import as_shape


@implements(np.arange)
def arange(start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None, *, device: Any = None) -> Any:
    require_cpu(device)
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    bounds = (start, stop, step := 1 if step is None else step)
    if any(isinstance(bound, Size) for bound in bounds):
        start, stop, step = as_shape(bounds)
        counts = [exact_quotient(stop - start + (spare if step > 0 else -spare), step) for spare in range(abs(step))]
        count, natural = next((n for n in counts if n is not None), None), np.dtype(np.int64)
        if count is None or not assume_nonnegative(count):
            raise ShapeError(f"the length of arange({start}, {stop}, {step}) is no polynomial in its sizes.")
    else:
        remedy = "For a fixed length use start + step * np.arange(length), or np.linspace."
        known = np.arange(*[asarray(x)._known("the length of arange", remedy, keeps_derivative=True) for x in bounds])
        count, natural = len(known), known.dtype
    steps = positions(count) if step is None or (type(step) is int and step == 1) else positions(count) * step
    return (steps if type(start) is int and start == 0 else steps + start).astype(natural if dtype is None else dtype)


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    require_cpu(device)
    start, stop = map(TracedArray, promote(start, stop, 1.0)[:2])
    (num,) = as_shape(num)
    intervals, span = num - bool(endpoint), stop - start
    if isinstance(num, Size):
        assume_nonnegative(intervals - 1)
    counts = positions(num).reshape(num, *[1] * span.ndim)
    step = span / intervals if intervals > 0 else np.nan
    result = counts.astype(span.dtype) * (step if intervals > 0 else span) + start
    result = where(counts == intervals, stop, result) if endpoint and intervals > 0 else result
    result = np.moveaxis(result, 0, axis)
    if dtype is not None:
        result = (np.floor(result) if np.dtype(dtype).kind in "iu" else result).astype(dtype)
    return (result, step) if retstep else result


@implements(np.logspace)
def logspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None, axis: int = 0
) -> Any:
    exponents = np.moveaxis(linspace(start, stop, num, endpoint), 0, -1)
    result = np.moveaxis(np.power(asarray(base)[..., None] if np.ndim(base) else base, exponents), -1, axis)
    return result if dtype is None else result.astype(dtype)


@implements(np.geomspace)
def geomspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0) -> Any:
    start, stop = map(TracedArray, promote(start, stop, np.float64(1))[:2])
    sign = np.sign(start)
    result = sign * logspace(np.log10(start / sign), np.log10(stop / sign), num, endpoint)
    counts = open_grid(result.shape)[0]
    result = where(counts == 0, start, where(counts == num - 1, stop, result) if endpoint else result)
    return np.moveaxis(result if dtype is None else result.astype(dtype), 0, axis)


@implements(np.meshgrid, aliases=True)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Any, ...]:
    if indexing not in ("xy", "ij"):
        raise ShapeError(f"indexing must be 'xy' or 'ij', not {indexing!r}.")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    arrays = zip(map(asarray, xi), axes)
    grids: Any = [x.reshape([x.size if i == axis else 1 for i in range(len(xi))]) for x, axis in arrays]
    grids = grids if sparse else np.broadcast_arrays(*grids)
    return tuple(copied(grid, "C") if copy else grid for grid in grids)


@implements(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    grids = meshgrid(*[positions(n).astype(dtype) for n in as_shape(dimensions)], sparse=sparse, indexing="ij")
    return grids if sparse else np.stack(grids)


@implements(np.fromfunction, aliases=True)
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **options: Any) -> Any:
    return function(*indices(shape, dtype), **options)


@implements(np.ix_)
def ix_(*args: Any) -> tuple[Any, ...]:
    vectors = [asarray(x) for x in args]
    if any(x.ndim != 1 for x in vectors):
        raise ShapeError(f"ix_ takes vectors, and was given the shapes {[x.shape for x in vectors]}.")
    vectors = [
        positions(x.size)[x] if x.dtype == bool else x.astype(np.int64) if same(x.size, 0) else x for x in vectors
    ]
    return meshgrid(*vectors, sparse=True, indexing="ij")


def _checked(index: Any, size: Any) -> Any:
    """`index`, which raises when it is computed unless it lies in `range(size)`."""
    return TracedArray(np.int64(0)).reshape(1)[where((index < 0) | (index >= size), 1, 0)] + index


def _strides(shape: Any, order: Any) -> Any:
    return dense_strides(shape) if order_letter(order, "CF") == "C" else dense_strides(shape[::-1])[::-1]


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: Any = "C") -> tuple[Any, ...]:
    shape = as_shape(shape)
    flat = _checked(as_indices(indices, element_count(shape)), element_count(shape))
    return tuple(flat // stride % n for stride, n in zip(_strides(shape, order), shape))


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C") -> Any:
    shape = as_shape(dims)
    modes = [mode] * len(shape) if isinstance(mode, str) else mode
    if not len(multi_index) == len(modes) == len(shape):
        raise ShapeError(f"{len(multi_index)} indices and {len(modes)} modes do not fit the shape {shape}.")
    parts = [_checked(as_indices(index, n, one), n) for index, n, one in zip(multi_index, shape, modes)]
    return sum(map(operator.mul, parts, _strides(shape, order)))
