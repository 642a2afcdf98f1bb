"""`BSpline`, and what makes one from data."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from scipy.interpolate import BSpline, interp1d, make_interp_spline, make_lsq_spline, make_smoothing_spline

from tidu._scipy.interpolate import basis
from tidu._scipy.interpolate.basis import clamped, increasing, read, real
from tidu._scipy.interpolate.piecewise import between, extended
from tidu._scipy.serving import follow, serves, unsupported
from tidu._scipy.stencils import inexact
from tidu._tracing.follow.calls import followed
from tidu._tracing.follow.scalars import is_unknown, require
from tidu_rules.errors import ShapeError

_NAMED_CONDITIONS = {"clamped": 1, "natural": 2}  # the derivative that is zero
_NAMED_DEGREES = {"quadratic": 2, "cubic": 3}


def _parts(spline: Any) -> tuple[Any, Any, int, tuple[Any, Any]]:
    t, c, k = read(spline, "t", "c", "k")
    return t, c, k, (real(t)[k], real(t)[-k - 1])


@serves(BSpline.__init__)
def spline(self: Any, t: Any, c: Any, k: int, extrapolate: Any, axis: int) -> Any:
    """SciPy counts the distinct knots, which compiled code cannot do."""
    if not is_unknown(t := real(t)):
        return NotImplemented
    follow(BSpline.__init__, self, np.arange(t.size).reshape(t.shape), c, k, extrapolate, axis)
    is_degenerate = ~np.isfinite(t).all() | (t[k] == t[-k - 1])
    t = require(increasing(t, strictly=False), is_degenerate, ValueError("the knots must span a finite interval."))
    return followed(setattr)(self, "t", t)


@serves(BSpline.__call__)
def call(self: Any, x: Any, nu: int, extrapolate: Any) -> Any:
    (t, c, k, ends), extrapolate = _parts(self), self.extrapolate if extrapolate is None else extrapolate
    return extended(lambda x: basis.evaluate(t, c, k, x, nu), x, ends, extrapolate, self.axis)


@serves(BSpline.integrate)
def integrate(self: Any, a: Any, b: Any, extrapolate: Any) -> Any:
    (t, c, k, ends), extrapolate = _parts(self), self.extrapolate if extrapolate is None else extrapolate
    tck = basis.antiderivative(t, c, k)

    def antiderivative(x: Any) -> Any:
        return basis.evaluate(*tck, x if extrapolate else clamped(x, *ends))

    return between(antiderivative, a, b, ends, extrapolate == "periodic")


def _data(x: Any, y: Any, axis: int, check_finite: bool) -> tuple[Any, Any, int]:
    x, y = real(x), inexact(y)
    if check_finite:
        y = require(y, ~(np.isfinite(x).all() & np.isfinite(y).all()), ValueError("the data must be finite."))
    return x, np.moveaxis(y, axis, 0), axis % y.ndim


def _knots(t: Any, k: int, x: Any) -> Any:
    t = increasing(t, strictly=False)
    return require(t, (x[0] < t[k]) | (x[-1] > t[-max(k, 1)]), ValueError("the points must lie within the knots."))


def _conditions(given: Any, y: Any, k: int) -> list[tuple[int, Any]]:
    if isinstance(given, str):
        if given not in _NAMED_CONDITIONS:
            raise ShapeError(f"{given!r} is not a boundary condition.")
        given = [(_NAMED_CONDITIONS[given], np.zeros(y.shape[1:]))]
    conditions = [(operator.index(nu), inexact(value)) for nu, value in (() if given is None else given)]
    if not all(0 <= nu <= k for nu, _ in conditions):
        raise ShapeError(f"a spline of degree {k} has derivatives of orders 0 to {k} only.")
    return conditions


@serves(make_interp_spline)
def interpolating(x: Any, y: Any, k: int, t: Any, bc_type: Any, axis: int, check_finite: bool) -> Any:
    is_periodic = isinstance(bc_type, str) and bc_type == "periodic"
    if k <= 0 or (k == 1 and t is None) or (is_periodic and t is not None):  # nothing is solved for
        return NotImplemented
    x, y, axis = _data(increasing(x), y, axis, check_finite)
    if is_periodic:
        is_open = ~np.all(np.isclose(y[0], y[-1], atol=1e-15))
        y = require(y, is_open, ValueError("a periodic spline must end at the value at which it starts."))
        return followed(BSpline.construct_fast)(*basis.periodic_through(k, x, y), k, "periodic", axis)
    sides = (None, None) if bc_type in (None, "not-a-knot") else [bc_type] * 2 if isinstance(bc_type, str) else bc_type
    left, right = (_conditions(side, y, k) for side in sides)
    if t is not None:
        t = _knots(t, k, x)
    else:
        t = basis.with_ends(x, x[0], x[-1], k) if left or right else basis.knots_through(x, k)
    return followed(BSpline.construct_fast)(t, basis.through(t, k, x, y, left, right), k, axis=axis)


@serves(make_lsq_spline, hints=["method"])
def least_squares(x: Any, y: Any, t: Any, k: int, w: Any, axis: int, check_finite: bool) -> Any:
    x, y, axis = _data(increasing(x, strictly=False), y, axis, check_finite)
    t = _knots(t, k, x)
    return followed(BSpline.construct_fast)(t, basis.nearest_to(t, k, x, y, w), k, axis=axis)


@serves(make_smoothing_spline, hints=["x", "y", "w", "axis"])
def smoothing(lam: Any) -> Any:
    if lam is None:
        raise unsupported(make_smoothing_spline, "a search for `lam`")
    return NotImplemented


@serves(interp1d.__init__)
def interp1d_init(
    self: Any, x: Any, y: Any, kind: Any, axis: int, copy: bool, bounds_error: Any, fill_value: Any, assume_sorted: bool
) -> Any:
    """From degree 2 on, SciPy chooses a method by whether the data hold a NaN, which compiled code cannot do."""
    k = _NAMED_DEGREES.get(kind, kind)
    if not isinstance(k, int) or k < 2:
        return NotImplemented
    follow(interp1d.__init__, self, x, y, "slinear", axis, copy, bounds_error, fill_value, assume_sorted)
    (y,) = map(inexact, read(self._spline, "c"))
    self._spline = interpolating(self.x, np.where(np.isnan(y).any(), np.nan, y), k, None, None, 0, check_finite=False)
    return None
