"""Data on a rectangular grid of any dimension."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy.interpolate import NdBSpline, RegularGridInterpolator, interpn

from tidu._scipy.interpolate import basis
from tidu._scipy.interpolate.basis import increasing, read, real, rows
from tidu._scipy.serving import serves, unsupported
from tidu._scipy.stencils import blend, inexact
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.follow.scalars import is_unknown, require
from tidu_rules.errors import ShapeError

_DEGREES = {"slinear": 1, "cubic": 3, "quintic": 5, "slinear_legacy": 1, "cubic_legacy": 3, "quintic_legacy": 5}


def _ascending(points: Sequence[Any], values: Any) -> tuple[tuple[Any, ...], Any]:
    axes, values = list(map(real, points)), asarray(values)
    values = values if values.dtype.kind in "fc" else real(values)
    if [axis.shape for axis in axes] != [(n,) for n in values.shape[: len(axes)]]:
        raise ShapeError(f"axes of shapes {[axis.shape for axis in axes]} do not span values of shape {values.shape}.")
    for d, axis in enumerate(axes):
        descends = axis[-1] < axis[0]
        if is_unknown(descends) or descends:
            axis, values = np.where(descends, axis[::-1], axis), np.where(descends, np.flip(values, d), values)
        axes[d] = increasing(axis)
    return tuple(axes), values


def _spline(axes: Sequence[Any], values: Any, method: str) -> Any:
    """What an `NdBSpline` has, if the method calls for one."""
    if method in ("linear", "nearest"):
        return None
    if method not in _DEGREES:
        raise unsupported(RegularGridInterpolator, f"method={method!r}")
    degrees = [_DEGREES[method]] * len(axes)
    knots, c = basis.through_grid(axes, inexact(values), degrees)
    return SimpleNamespace(t=knots, c=c, k=degrees)


def coordinates(xi: Any, count: int) -> list[Any]:
    """The positions along each axis, from a tuple of them or from an array of points."""
    if isinstance(xi, tuple) and len(xi) > 1:
        columns = list(np.broadcast_arrays(*map(real, xi)))
    else:
        xi = real(xi[0] if isinstance(xi, tuple) else xi)
        columns = list(np.moveaxis(xi.reshape(-1, count) if xi.ndim == 1 else xi, -1, 0))
    if len(columns) != count:
        raise ShapeError(f"the grid has {count} axes, and the points {len(columns)}.")
    return list(map(asarray, columns))


def _cell(axis: Any, x: Any) -> tuple[Any, Any]:
    """The two neighbours of `x` along an axis, and their weights."""
    if len(axis) == 1:
        return np.zeros((2, *x.shape), int), np.stack([np.ones_like(x), np.zeros_like(x)])
    index = np.add.outer(np.arange(2), basis.interval(axis, x))
    left, right = axis[index]
    fraction = (x - left) / (right - left)
    return index, np.stack([1 - fraction, fraction])


def _on_spline(spline: Any, columns: Sequence[Any], nu: Any) -> Any:
    (knots, c, degrees), orders = read(spline, "t", "c", "k"), [0] * len(columns) if nu is None else list(nu)
    if not len(orders) == len(columns) == len(knots):
        raise ShapeError(f"the spline has {len(knots)} axes, the points {len(columns)}, and nu {len(orders)}.")
    return blend(c, list(map(basis.stencil, knots, degrees, columns, orders)))


def _anywhere(conditions: Any) -> Any:
    return functools.reduce(operator.or_, conditions)


def _interpolated(
    axes: Any, values: Any, spline: Any, xi: Any, method: str, nu: Any, bounds_error: bool, fill_value: Any
) -> Any:
    columns = coordinates(xi, len(axes))
    is_nan = _anywhere(map(np.isnan, columns))
    is_outside = _anywhere((x < axis[0]) | (x > axis[-1]) for x, axis in zip(columns, axes))
    if nu is not None and spline is None:
        raise ShapeError(f"method={method!r} gives no derivatives.")
    if spline is not None:
        result = _on_spline(spline, columns, nu)
        result = result.astype(values.dtype) if method.endswith("legacy") else result
    elif method == "linear":
        result = blend(values, list(map(_cell, axes, columns)))
    else:
        result = values[tuple(np.where(weights[1] <= 0.5, *index) for index, weights in map(_cell, axes, columns))]
    if bounds_error:
        result = require(result, np.any(is_outside | is_nan), ValueError("a point lies outside the grid."))
    elif fill_value is not None:
        result = np.where(rows(is_outside, result), asarray(fill_value).astype(result.dtype), result)
    return np.where(rows(is_nan, result), np.nan, result)


@serves(RegularGridInterpolator.__init__, hints=["solver", "solver_args"])
def regular(self: Any, points: Any, values: Any, method: str, bounds_error: bool, fill_value: Any) -> None:
    """SciPy sets the object up for a grid of one point, and then it is given the true one."""
    RegularGridInterpolator.__init__(self, [[0.0]], np.zeros(1), bounds_error=bounds_error)
    axes, values = _ascending(points, values)
    for name, value in {"grid": axes, "values": values}.items():
        setattr(self, name if name in vars(self) else f"_{name}", value)  # a property, from SciPy 1.17 on
    self.method, self.fill_value, self._spline = method, fill_value, _spline(axes, values, method)


@serves(RegularGridInterpolator.__call__)
def regular_call(self: Any, xi: Any, method: str | None, nu: Any) -> Any:
    (axes, values), method = read(self, "grid", "values"), method or self.method
    axes, values = list(map(real, axes)), asarray(values)
    spline = (method == self.method and getattr(self, "_spline", None)) or _spline(axes, values, method)
    return _interpolated(axes, values, spline, xi, method, nu, self.bounds_error, self.fill_value)


@serves(interpn)
def at_once(points: Any, values: Any, xi: Any, method: str, bounds_error: bool, fill_value: Any) -> Any:
    axes, values = _ascending(points, values)
    spline = _spline(axes, values, "cubic" if method == "splinef2d" else method)
    return _interpolated(axes, values, spline, xi, method, None, bounds_error, fill_value)


@serves(NdBSpline.__call__)
def product_call(self: Any, xi: Any, nu: Any, extrapolate: Any) -> Any:
    columns, (knots, degrees) = list(map(asarray, np.moveaxis(real(xi), -1, 0))), read(self, "t", "k")
    result = _on_spline(self, columns, nu)
    if self.extrapolate if extrapolate is None else extrapolate:
        return result[...]
    is_outside = _anywhere((x < t[k]) | (x > t[-k - 1]) for x, t, k in zip(columns, knots, degrees))
    return np.where(rows(is_outside, result), np.nan, result)
