"""Filters: the input is extended past its edges, and each window of that gives one entry."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from tidu._scipy.ndimage.conventions import for_each_axis, padding, serves_with_output
from tidu._scipy.serving import unsupported
from tidu._scipy.stencils import inexact, pad_along, slide, slide_along
from tidu._tracing.follow.calls import followed
from tidu._tracing.follow.reach import is_dynamic
from tidu._tracing.follow.scalars import is_unknown
from tidu_rules.errors import ShapeError

_LEAST_SIGMA = 1e-15  # an axis with no greater a width is left alone


def _axes(x: Any, axes: Any) -> tuple[int, ...]:
    return normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim)


def _extended(x: Any, size: int, axis: int, mode: Any, cval: Any, origin: int) -> Any:
    """`x` with room for a window of `size` at each of its entries along `axis`."""
    before = size // 2 + origin
    if not 0 <= before < size:
        raise ShapeError(f"the origin {origin} lies outside a filter of size {size}.")
    return pad_along(x, before, size - 1 - before, axis, **padding(mode, cval))


def _placed(x: Any, kernel: Any, mode: Any, cval: Any, origin: Any, axes: Any) -> tuple[Any, Any]:
    """`x` extended for a kernel that spans some of its axes, and the kernel with all of them."""
    axes = _axes(x, axes)
    if kernel.ndim != len(axes):
        raise ShapeError(f"a filter of shape {kernel.shape} does not span {len(axes)} axes.")
    kernel = np.expand_dims(kernel, tuple(d for d in range(x.ndim) if d not in axes))
    # Origins go with the axes as they are listed, unless all are.
    for axis, shift in zip(axes if len(axes) < x.ndim else sorted(axes), for_each_axis(origin, len(axes))):
        x = _extended(x, kernel.shape[axis], axis, mode, cval, shift)
    return x, kernel


def _promoted(x: Any, weights: Any) -> tuple[Any, Any]:
    """The weights of a correlation are conjugated."""
    weights = inexact(weights)
    dtype = np.promote_types(x.dtype, weights.dtype)
    return x.astype(dtype), np.conj(weights).astype(dtype)


@serves_with_output(ndimage.correlate1d)
def correlate1d(input: Any, weights: Any, axis: int, mode: str, cval: Any, origin: int) -> Any:
    (x, weights), (axis,) = _promoted(input, weights), _axes(input, axis)
    if weights.ndim != 1:
        raise ShapeError(f"the weights of a filter along one axis are a vector, not of shape {weights.shape}.")
    return slide_along(_extended(x, len(weights), axis, mode, cval, origin), weights, axis)


@serves_with_output(ndimage.correlate)
def correlate(input: Any, weights: Any, mode: str, cval: Any, origin: Any, axes: Any) -> Any:
    """SciPy skips weights that are next to zero, and so a NaN beneath them. A traced weight has a slope there."""
    x, weights = _placed(*_promoted(input, weights), mode, cval, origin, axes)
    return slide(x, weights, None if is_dynamic(weights) else np.abs(np.asarray(weights)) > np.finfo(float).eps)


@serves_with_output(ndimage.convolve)
def convolve(input: Any, weights: Any, mode: str, cval: Any, origin: Any, axes: Any) -> Any:
    """The correlation of the input's mirror image."""
    return np.flip(correlate(np.flip(input), np.conj(inexact(weights)), mode, cval, origin, axes))


@serves_with_output(ndimage.uniform_filter1d)
def uniform_filter1d(input: Any, size: int, axis: int, mode: str, cval: Any, origin: int) -> Any:
    return correlate1d(input, np.ones(size), axis, mode, cval, origin) / size


@serves_with_output(ndimage.gaussian_filter)
def gaussian_filter(
    input: Any, sigma: Any, order: Any, mode: Any, cval: Any, truncate: float, radius: Any, axes: Any
) -> Any:
    x, axes = input, _axes(input, axes)
    for axis, width, nu, how, reach in zip(axes, *(for_each_axis(s, len(axes)) for s in (sigma, order, mode, radius))):
        smooth = functools.partial(followed(ndimage.gaussian_filter1d), x, radius=reach)
        if not is_unknown(is_wide := width > _LEAST_SIGMA):
            x = smooth(width, axis, nu, None, how, cval, truncate) if is_wide else x
        elif reach is None:
            raise unsupported(ndimage.gaussian_filter, "a sigma that jit or vmap hides, unless `radius` is given,")
        else:
            x = np.where(is_wide, smooth(np.where(is_wide, width, 1), axis, nu, None, how, cval), x)
    return x


def _footprint(x: Any, size: Any, footprint: Any, axes: Any) -> Any:
    if size is None and footprint is None:
        raise ShapeError("the filter needs a size or a footprint.")
    if x.dtype.kind == "c":
        raise ShapeError("complex numbers have no order to filter by.")
    return np.ones(for_each_axis(size, len(_axes(x, axes))), bool) if footprint is None else np.asarray(footprint, bool)


def _neighbours(x: Any, footprint: Any, mode: str, cval: Any, origin: Any, axes: Any) -> Any:
    """The entries under the footprint, along a new last axis."""
    x, footprint = _placed(x, footprint, mode, cval, origin, axes)
    return sliding_window_view(x, footprint.shape)[..., footprint]


def _extremum_filters(reduce: Callable[..., Any], along_one_axis: Any, along_all: Any) -> None:
    @serves_with_output(along_one_axis)
    def filter1d(input: Any, size: int, axis: int, mode: str, cval: Any, origin: int) -> Any:
        return reduce(sliding_window_view(_extended(input, size, axis, mode, cval, origin), size, axis), axis=-1)

    @serves_with_output(along_all)
    def filter(input: Any, size: Any, footprint: Any, mode: Any, cval: Any, origin: Any, axes: Any) -> Any:
        footprint, x = _footprint(input, size, footprint, axes), input
        if not footprint.all():
            return reduce(_neighbours(x, footprint, mode, cval, origin, axes), axis=-1)
        settings: Sequence[Any] = [for_each_axis(each, len(_axes(x, axes))) for each in (footprint.shape, mode, origin)]
        for axis, n, how, shift in zip(_axes(x, axes), *settings):
            x = filter1d(x, n, axis, how, cval, shift) if n > 1 else x
        return x


_extremum_filters(np.min, ndimage.minimum_filter1d, ndimage.minimum_filter)
_extremum_filters(np.max, ndimage.maximum_filter1d, ndimage.maximum_filter)


@serves_with_output(ndimage.rank_filter)
def rank_filter(input: Any, rank: int, size: Any, footprint: Any, mode: str, cval: Any, origin: Any, axes: Any) -> Any:
    neighbours = _neighbours(input, _footprint(input, size, footprint, axes), mode, cval, origin, axes)
    if not -neighbours.shape[-1] <= operator.index(rank) < neighbours.shape[-1]:
        raise ShapeError(f"a footprint of {neighbours.shape[-1]} entries has none of rank {rank}.")
    return np.take_along_axis(neighbours, np.argsort(neighbours)[..., rank, None], axis=-1)[..., 0]


@serves_with_output(ndimage.percentile_filter)
def percentile_filter(
    input: Any, percentile: float, size: Any, footprint: Any, mode: str, cval: Any, origin: Any, axes: Any
) -> Any:
    if not -100 <= percentile <= 100:
        raise ShapeError(f"{percentile} is not a percentile.")
    count = _footprint(input, size, footprint, axes).sum()
    rank = min(int(count * (percentile + 100 * (percentile < 0)) / 100), count - 1)
    return rank_filter(input, rank, size, footprint, mode, cval, origin, axes)


@serves_with_output(ndimage.median_filter)
def median_filter(input: Any, size: Any, footprint: Any, mode: str, cval: Any, origin: Any, axes: Any) -> Any:
    return percentile_filter(input, 50, size, footprint, mode, cval, origin, axes)
