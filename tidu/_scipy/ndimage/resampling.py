"""Images at other positions than their pixels', by B-splines with a knot for each pixel."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from tidu._scipy.autoregression import divided
from tidu._scipy.ndimage.conventions import for_each_axis, padding, serves_with_output
from tidu._scipy.stencils import blend, blend_each_axis, inexact, pad_along
from tidu._tracing.follow.scalars import require
from tidu_rules.errors import ShapeError

# The prefilter forgets an entry within this many others: its slowest pole is -0.43, whose 48th power is 3e-18.
_MEMORY = 48
# For these modes the prefilter has no exact boundary condition, and SciPy first extends the image by so many pixels.
_MARGINS = {"nearest": 12, "grid-constant": 12}
# How the prefilter continues an image, where it is not by "mirror".
_CONTINUED = {"reflect": "reflect", "grid-mirror": "reflect", "nearest": "reflect", "grid-wrap": "wrap"}


def _weights(fraction: Any, order: int) -> Any:
    """The `order + 1` B-splines that are not zero at `fraction` of the way between two knots, by Cox and de Boor."""
    weights = [np.ones(np.shape(fraction))]
    for degree in range(1, order + 1):
        rising = [w * ((fraction + (degree - 1 - j)) / degree) for j, w in enumerate(weights)]
        falling = [w - r for w, r in zip(weights, rising)]
        weights = [falling[0], *map(operator.add, rising, falling[1:]), rising[-1]]
    return np.stack(weights)


def _check(order: int, mode: str) -> None:
    padding(mode)
    if not 0 <= order <= 5:
        raise ShapeError(f"the order of a spline is from 0 to 5, not {order}.")


@serves_with_output(ndimage.spline_filter1d)
def spline_filter1d(input: Any, order: Any, axis: int, mode: Any) -> Any:
    """Undoes the smoothing by a sampled B-spline, with one recursion forwards and one backwards."""
    _check(order, mode)
    if order < 2:
        return input
    x = np.moveaxis(input, axis, -1)
    if x.shape[-1] <= _MEMORY:  # its ends feel each other, so take SciPy's word for how
        return np.moveaxis(x @ ndimage.spline_filter1d(np.eye(x.shape[-1]), order, mode=mode), -1, axis)
    roots = np.roots(np.trim_zeros(_weights(0.0 if order % 2 else 0.5, order)))
    denominator = np.poly(roots[np.abs(roots) < 1]).astype(x.dtype)
    x = pad_along(x, _MEMORY, _MEMORY, **padding(_CONTINUED.get(mode, "mirror")))
    for _ in range(2):
        x = divided(x, denominator)[..., ::-1]
    return np.moveaxis(x[..., _MEMORY:-_MEMORY] * denominator.sum() ** 2, -1, axis)


def _folded(position: Any, n: int, mode: str) -> Any:
    """The position within `n` pixels, or less than one from them, that `mode` makes equal to `position`."""
    if n == 1:
        return position * 0
    match mode:
        case "mirror":
            turn = position % (2 * n - 2)
            return np.where(np.where(position < 0, turn > n - 1, turn >= n), 2 * n - 2 - turn, turn)
        case "reflect" | "grid-mirror":
            turn = position % (2 * n)
            return np.where(turn >= n, 2 * n - 1 - turn, turn)
        case "grid-wrap":
            return position % n
        case _:  # "wrap", for which the first pixel and the last are at one place
            within = np.where(position > n - 1, position % (n - 1), position)
            return np.where(position < 0, n - 1 - -position % (n - 1), within)


def _stencil(position: Any, n: int, order: int, mode: str) -> tuple[tuple[Any, Any], Any]:
    """The coefficients that count at each position along an axis, with their weights, and where `cval` does instead."""
    ends_at_pixels, outside = mode in ("constant", "wrap"), ~np.isfinite(position) & (mode not in _MARGINS)
    if mode == "constant":
        outside = outside | (position < 0) | (position > n - 1)
    position = np.where(outside, 0, position)
    if mode != "constant":
        position = np.clip(position, -order - 1, n + order) if mode in _MARGINS else _folded(position, n, mode)
    position = position if order % 2 else position + 0.5
    knot = np.floor(np.where(np.isnan(position), 0, position)).astype(int)
    if order % 2 and ends_at_pixels:  # past the last pixel is a jump, so take the slope before it
        knot = np.minimum(knot, max(n - 2, 0))
    index = np.add.outer(np.arange(order + 1) - order // 2, knot)
    if mode in _MARGINS:
        index = np.clip(index, 0, n - 1) if mode == "nearest" else np.clip(index, -1, n)
    else:
        index = _folded(index, n, "mirror" if ends_at_pixels else mode)
    return (index, _weights(position - knot, order)), outside


def _resampled(x: Any, positions: Sequence[Any], order: int, mode: str, cval: Any, prefilter: bool, grid: bool) -> Any:
    """`x` at the points with these positions along its axes, or at the `grid` of all their combinations."""
    _check(order, mode)
    if not x.ndim or not x.size:
        raise ShapeError(f"an array of shape {x.shape} has nothing to interpolate.")
    margin = 0
    if prefilter and order > 1:
        margin = _MARGINS.get(mode, 0)
        x = np.pad(x, margin, **padding(mode, cval))
        for axis in range(x.ndim):
            x = spline_filter1d(x, order, axis, mode)
    stencils, outside = zip(*(_stencil(p + margin, n, order, mode) for p, n in zip(positions, x.shape)))
    if mode == "grid-constant":  # for the index n, and so for -1 too
        x = np.pad(x, (0, 1), constant_values=cval)
    if grid:
        outside = np.meshgrid(*outside, indexing="ij", sparse=True)
    return np.where(functools.reduce(operator.or_, outside), cval, (blend_each_axis if grid else blend)(x, stencils))


@serves_with_output(ndimage.map_coordinates)
def map_coordinates(input: Any, coordinates: Any, order: int, mode: str, cval: Any, prefilter: bool) -> Any:
    positions = inexact(coordinates)
    if positions.ndim < 2 or len(positions) != input.ndim or positions.dtype.kind == "c":
        raise ShapeError(f"{input.ndim} axes need as many rows of real coordinates, not the shape {positions.shape}.")
    return _resampled(input, list(positions), order, mode, cval, prefilter, grid=False)


@serves_with_output(ndimage.shift)
def shift(input: Any, shift: Any, order: int, mode: str, cval: Any, prefilter: bool) -> Any:
    positions = [np.arange(n) - inexact(by) for n, by in zip(input.shape, for_each_axis(shift, input.ndim))]
    return _resampled(input, positions, order, mode, cval, prefilter, grid=True)


@serves_with_output(ndimage.zoom)
def zoom(input: Any, zoom: Any, order: int, mode: str, cval: Any, prefilter: bool, grid_mode: bool) -> Any:
    """The factors only choose the shape of the result, so their slope is zero."""
    factors, positions = for_each_axis(zoom, input.ndim), []
    if prefilter and all(factor == 1 for factor in factors):
        return input
    for n, factor in zip(input.shape, factors):
        count = int(np.rint(n * factor))
        if grid_mode:
            positions.append((np.arange(count) + 0.5) * (n / max(count, 1)) - 0.5)
        else:
            positions.append(np.arange(count) * ((n - 1) / max(count - 1, 1)))
    return _resampled(input, positions, order, mode, cval, prefilter, grid=True)


@serves_with_output(ndimage.affine_transform)
def affine_transform(
    input: Any, matrix: Any, offset: Any, output_shape: Any, order: int, mode: str, cval: Any, prefilter: bool
) -> Any:
    """The sums are in SciPy's order, since the last bit decides whether a position on the edge is inside."""
    matrix, n, shape = inexact(matrix), input.ndim, input.shape if output_shape is None else tuple(output_shape)
    if matrix.shape in ((n, n + 1), (n + 1, n + 1)):
        error = ValueError("the last row of a homogeneous matrix must be 0, ..., 0, 1.")
        matrix = require(matrix, np.any(matrix[n:] != np.eye(n + 1)[n]), error)
        matrix, offset = matrix[:n, :n], matrix[:n, n]
    if matrix.shape != (n, len(shape)) and not (matrix.shape == (n,) == (len(shape),)):
        raise ShapeError(f"a matrix of shape {matrix.shape} does not map {len(shape)} axes to {n}.")
    rows, pixels = zip(matrix, map(inexact, for_each_axis(offset, n))), np.indices(shape, sparse=True)
    if matrix.ndim == 1:
        positions = [(np.arange(count) + start / step) * step for count, (step, start) in zip(shape, rows)]
    else:
        positions = [functools.reduce(operator.add, map(operator.mul, row, pixels), start) for row, start in rows]
    return _resampled(input, positions, order, mode, cval, prefilter, grid=matrix.ndim == 1)
