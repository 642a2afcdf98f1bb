"""FITPACK's splines. Those whose knots are settled beforehand are linear in the data. Smoothing searches for knots."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import interpolate
from scipy.interpolate import BSpline, InterpolatedUnivariateSpline, RectBivariateSpline, UnivariateSpline

from tidu._scipy.interpolate import basis
from tidu._scipy.interpolate.basis import clamped, increasing, real
from tidu._scipy.serving import refuse, serves, unsupported
from tidu._scipy.stencils import blend, blend_each_axis, pad_along
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.follow.reach import is_dynamic
from tidu._tracing.follow.scalars import require
from tidu_rules.errors import ShapeError

_EXTENSIONS = {"extrapolate": 0, "zeros": 1, "raise": 2, "const": 3}

refuse(
    interpolate.make_splrep,
    interpolate.make_splprep,
    interpolate.generate_knots,
    because="it searches for knots and a penalty. Use make_interp_spline, or make_lsq_spline with knots of your own.",
)


def _require_no_smoothing(routine: Any, s: Any) -> None:
    if s is None or is_dynamic(s) or s != 0:
        raise unsupported(routine, "smoothing, which is any fit but that with s=0,")


def _vectors(x: Any, y: Any, k: int, strictly: bool = True) -> tuple[Any, Any]:
    x, y = increasing(x, strictly), real(y)
    if x.shape != y.shape or not 1 <= k <= 5:
        raise ShapeError(f"a spline takes two like vectors and a degree of 1 to 5, not {x.shape}, {y.shape} and {k}.")
    return x, y


def _tck(t: Any, c: Any, k: int) -> tuple[Any, Any, int]:
    """FITPACK keeps as many coefficients as knots."""
    return t, pad_along(c, 0, k + 1), k


@serves(interpolate.splrep, hints=["quiet"])
def splrep(x: Any, y: Any, w: Any, k: int, s: Any, t: Any, per: Any) -> Any:
    x, y = _vectors(x, y, k, strictly=t is None)
    if per and (t is not None or k % 2 == 0):
        raise unsupported(interpolate.splrep, "a periodic fit with given knots or an even degree")
    if t is not None:
        t = increasing(basis.with_ends(real(t), x[0], x[-1], k + 1), strictly=False)
        return _tck(t, basis.nearest_to(t, k, x, y, w), k)
    _require_no_smoothing(interpolate.splrep, 0 if s is None and w is None else s)
    if per:
        return _tck(*basis.periodic_through(k, x, y), k)
    t = basis.knots_through(x, k)
    return _tck(t, basis.through(t, k, x, y), k)


@serves(interpolate.splprep, hints=["quiet"])
def splprep(x: Any, w: Any, u: Any, k: int, s: Any, per: Any) -> Any:
    """By default the parameter is the share of the way along the polygon. A closed curve ends at its first point."""
    _require_no_smoothing(interpolate.splprep, s)
    x = np.concatenate([real(x)[:, :-1], real(x)[:, :1]], axis=1) if per else real(x)
    if u is None:
        u = np.cumulative_sum(np.linalg.norm(np.diff(x), axis=0), include_initial=True)
        u = u / u[-1]
    fits = [splrep(u, row, w, k, 0, None, per) for row in x]
    return [fits[0][0], [c[: -k - 1] for _, c, _ in fits], k], real(u)


@serves(interpolate.splev)
def splev(x: Any, tck: Any, der: int, ext: Any) -> Any:
    if isinstance(tck, BSpline):
        return NotImplemented
    t, c, k = tck
    if asarray(c).ndim > 1:
        return [splev(x, (t, row, k), der, ext) for row in c]
    if not 0 <= der <= k or ext not in range(4):
        raise ShapeError(f"der must be from 0 to {k} and ext from 0 to 3, not {der} and {ext!r}.")
    x, t = real(x), real(t)
    is_outside = (x < t[k]) | (x > t[-k - 1])
    if ext == _EXTENSIONS["raise"]:
        x = require(x, is_outside.any(), ValueError("a point lies outside the knots."))
    if ext == _EXTENSIONS["const"] and not der:  # FITPACK extrapolates a derivative even so
        x = clamped(x, t[k], t[-k - 1])
    return np.where(is_outside & (ext == _EXTENSIONS["zeros"]), 0, basis.evaluate(t, c, k, x, der))


@serves(interpolate.splint)
def splint(a: Any, b: Any, tck: Any) -> Any:
    if isinstance(tck, BSpline):
        return NotImplemented
    t, c, k = tck
    if asarray(c).ndim > 1:
        return [splint(a, b, (t, row, k)) for row in c]
    low, high = splev([a, b], basis.antiderivative(t, c, k), 0, _EXTENSIONS["const"])
    return high - low


@serves(UnivariateSpline.__init__)
def univariate(self: Any, x: Any, y: Any, w: Any, k: int, s: Any, ext: Any, check_finite: bool) -> None:
    _require_no_smoothing(UnivariateSpline, s)
    interpolating(self, x, y, w, k, ext, check_finite)


@serves(InterpolatedUnivariateSpline.__init__)
def interpolating(self: Any, x: Any, y: Any, w: Any, k: int, ext: Any, check_finite: bool) -> None:
    """SciPy sets the object up for as many points, and then it is given the true ones. Weights change nothing."""
    if check_finite:
        y = require(real(y), ~np.isfinite(real(y)).all(), ValueError("the data must be finite."))
    t, c, k = splrep(x, y, w, k, 0, None, False)
    UnivariateSpline.__init__(self, np.arange(len(x)), np.zeros(len(x)), k=k, s=0, ext=ext)
    # `_data` is FITPACK's tuple (x, y, w, xb, xe, k, s, n, t, c, fp, ...).
    self._data, self._eval_args = (real(x), real(y), *self._data[2:8], t, c, *self._data[10:]), (t, c, k)


@serves(UnivariateSpline.__call__)
def univariate_call(self: Any, x: Any, nu: int, ext: Any) -> Any:
    return splev(x, self._eval_args, nu, self.ext if ext is None else _EXTENSIONS.get(ext, ext))


@serves(UnivariateSpline.integral)
def integral(self: Any, a: Any, b: Any) -> Any:
    return splint(a, b, self._eval_args)


@serves(UnivariateSpline.derivatives)
def derivatives(self: Any, x: Any) -> Any:
    tck = self._eval_args
    return np.stack([splev(x, tck, nu, _EXTENSIONS["raise"]) for nu in range(tck[2] + 1)], axis=-1)


@serves(RectBivariateSpline.__init__, hints=["maxit"])
def rectangular(self: Any, x: Any, y: Any, z: Any, kx: int, ky: int, s: Any) -> None:
    _require_no_smoothing(RectBivariateSpline, s)
    axes = [increasing(np.ravel(real(axis))) for axis in (x, y)]
    knots, c = basis.through_grid(axes, real(z), (kx, ky))
    self.tck, self.degrees, self.fp = (*knots, c.ravel()), (kx, ky), 0.0


@serves(RectBivariateSpline.__call__)
def bivariate_call(self: Any, x: Any, y: Any, dx: int, dy: int, grid: bool) -> Any:
    """Outside the knots a point counts as the nearest one inside."""
    (*knots, c), degrees = map(real, self.tck), self.degrees
    if (dx or dy) and not (dx < degrees[0] and dy < degrees[1]):
        raise ShapeError(f"the orders of derivatives, {dx} and {dy}, must be below the degrees {degrees}.")
    points = [increasing(np.ravel(real(p)), False) for p in (x, y)] if grid else np.broadcast_arrays(real(x), real(y))
    stencils = [
        basis.stencil(t, k, clamped(p, t[k], t[-k - 1]), nu) for t, k, p, nu in zip(knots, degrees, points, (dx, dy))
    ]
    c = c.reshape([len(t) - k - 1 for t, k in zip(knots, degrees)])
    return (blend_each_axis if grid else blend)(c, stencils)[...]
