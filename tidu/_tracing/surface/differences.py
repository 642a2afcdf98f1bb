"""Differences and integrals of sampled functions."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.surface.selection import flat_or_axis
from tidu._tracing.surface.shapes import along
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.primitives.shapes import replaced
from tidu_rules.sizes import assume_nonnegative


def _part(a: Any, axis: int, start: int | None, stop: int | None) -> Any:
    return a[along(axis, slice(start, stop))]


@implements(np.diff, aliases=True)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a = asarray(a)
    if n == 0:
        return a
    if n < 0 or a.ndim == 0:
        raise ShapeError(f"diff needs an axis and an order of at least 0, not shape {a.shape} and n={n}.")
    axis = normalize_axis_index(axis, a.ndim)
    if prepend is not None or append is not None:
        parts = [asarray(part) for part in (prepend, a, append) if part is not None]
        layer: Any = replaced(a.shape, axis, 1)
        a = np.concatenate([p if p.ndim else np.broadcast_to(p, layer) for p in parts], axis)
    difference = np.not_equal if a.dtype.kind == "b" else np.subtract
    for _ in range(n):
        a = difference(_part(a, axis, 1, None), _part(a, axis, None, -1))
    return a


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    flat = flat_or_axis(ary, None)[0]
    parts = [flat_or_axis(part, None)[0] for part in (to_begin, flat[1:] - flat[:-1], to_end) if part is not None]
    for part in parts:
        if not np.can_cast(part.dtype, flat.dtype, "same_kind"):
            raise TraceError(f"ediff1d cannot join {part.dtype} to differences of {flat.dtype}.")
    return np.concatenate([part.astype(flat.dtype) for part in parts])


def _slope_on_grid(f: Any, step: Any, axis: int, edge_order: int) -> list[Any]:
    """The slopes at the first point, the inner points and the last point."""

    def at(start: int | None, stop: int | None) -> Any:
        return _part(f, axis, start, stop)

    inner = (at(2, None) - at(None, -2)) / (2 * step)
    if edge_order == 1:
        return [(at(1, 2) - at(0, 1)) / step, inner, (at(-1, None) - at(-2, -1)) / step]
    first, last = 4 * at(1, 2) - 3 * at(0, 1) - at(2, 3), 3 * at(-1, None) - 4 * at(-2, -1) + at(-3, -2)
    return [first / (2 * step), inner, last / (2 * step)]


def _slope_at_points(f: Any, points: Any, axis: int, edge_order: int) -> list[Any]:
    """The same for uneven steps: slopes of the parabolas through each three points, in Newton's form."""
    if points.shape != (f.shape[axis],):
        raise ShapeError(f"coordinates of shape {points.shape} do not fit axis {axis} of the shape {f.shape}.")
    points = points.astype(float) if points.dtype.kind in "biu" else points
    steps = np.reshape(diff(points), replaced((1,) * f.ndim, axis, points.size - 1))
    chords = diff(f, axis=axis) / steps
    before = _part(steps, axis, None, -1)
    bend = diff(chords, axis=axis) / (before + _part(steps, axis, 1, None))
    first, last = _part(chords, axis, 0, 1), _part(chords, axis, -1, None)
    if edge_order == 2:
        first = first - _part(bend, axis, 0, 1) * _part(steps, axis, 0, 1)
        last = last + _part(bend, axis, -1, None) * _part(steps, axis, -1, None)
    return [first, _part(chords, axis, None, -1) + bend * before, last]


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = asarray(f)
    f = f if f.dtype.kind in "fc" else f.astype(float)
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and asarray(spacings[0]).ndim == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TraceError(f"gradient needs one spacing, or one for each of {len(axes)} axes, not {len(spacings)}.")
    results = []
    for axis, spacing in zip(axes, spacings):
        if edge_order not in (1, 2) or not assume_nonnegative(f.shape[axis] - edge_order - 1):
            raise ShapeError(f"edge_order must be 1 or 2, and less than the {f.shape[axis]} points of axis {axis}.")
        if asarray(spacing).ndim == 0:
            parts = _slope_on_grid(f, spacing, axis, edge_order)
        else:
            parts = _slope_at_points(f, asarray(spacing), axis, edge_order)
        results.append(np.concatenate(parts, axis).astype(f.dtype))
    return results[0] if len(results) == 1 else tuple(results)


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = asarray(y)
    place = normalize_axis_index(axis, y.ndim)
    if x is not None and asarray(x).ndim == 1:
        steps = diff(x)
        dx = np.reshape(steps, replaced((1,) * y.ndim, place, steps.size))
    elif x is not None:
        dx = diff(x, axis=axis)
    return np.sum(dx * (_part(y, place, 1, None) + _part(y, place, None, -1)) / 2.0, axis)


@implements(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Any:
    p = asarray(p)
    axis, dtype = normalize_axis_index(axis, p.ndim), np.result_type(p, period)
    jumps, half = diff(p, axis=axis), period // 2 if dtype.kind in "iu" else period / 2
    wrapped = (jumps + half) % period - half
    wrapped = np.where((wrapped == -half) & (jumps > 0) & (2 * half == period), half, wrapped)
    # A whole number of periods, so that the slope in `p` is exactly 1.
    turns = np.where(
        np.abs(jumps) < (period / 2 if discont is None else discont), 0, np.rint((wrapped - jumps) / period)
    )
    shifts = np.concatenate([np.zeros_like(_part(p, axis, None, 1), turns.dtype), np.cumsum(turns, axis)], axis)
    return (p + shifts.astype(dtype) * period).astype(dtype)
