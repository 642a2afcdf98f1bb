"""Piecewise polynomials, and so the cubic interpolants, whose coefficients SciPy's own Python finds."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.interpolate import Akima1DInterpolator, BPoly, CubicHermiteSpline, PPoly

from tidu._scipy.interpolate.basis import interval, read, real, rows
from tidu._scipy.serving import serves
from tidu._scipy.stencils import inexact
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.follow.calls import followed
from tidu_rules.errors import ShapeError

# Akima's weights count as zero below this share of their greatest sum.
_NEGLIGIBLE_WEIGHT = 1e-9


def extended(function: Callable[[Any], Any], x: Any, ends: tuple[Any, Any], extrapolate: Any, axis: int) -> Any:
    """`function` at `x`, continued past `ends` as `extrapolate` says, with the axes of `x` moved to `axis`."""
    x, (first, last) = real(x), ends
    if extrapolate == "periodic":
        x = first + (x - first) % (last - first)
    is_undefined = np.isnan(x) if extrapolate else ~((np.minimum(*ends) <= x) & (x <= np.maximum(*ends)))
    y = function(np.where(is_undefined, first, x))
    y = np.where(rows(is_undefined, y), np.nan, y)
    return np.moveaxis(y, range(x.ndim), range(axis, axis + x.ndim))


def between(antiderivative: Callable[[Any], Any], a: Any, b: Any, ends: tuple[Any, Any], is_periodic: bool) -> Any:
    """The integral from `a` to `b`. If it `is_periodic`, each whole period adds the integral between the `ends`."""
    limits, (first, last) = np.stack([real(a), real(b)]), ends
    if not is_periodic:
        return np.diff(antiderivative(limits), axis=0)[0, ...]
    turns, rest = np.divmod(limits - first, last - first)
    low, high, start, stop = antiderivative(np.concatenate([first + rest, np.stack(ends)]))
    return (high - low + (turns[1] - turns[0]) * (stop - start))[...]


def _horner(c: Any, offset: Any, nu: int) -> Any:
    powers = range(len(c) - 1, nu - 1, -1)
    terms = [part * math.perm(power, nu) if nu else part for part, power in zip(c, powers)] or [np.zeros_like(c[0])]
    total = terms[0]
    for term in terms[1:]:
        total = total * rows(offset, term) + term
    return total


def _evaluate(c: Any, breaks: Any, x: Any, nu: int = 0) -> Any:
    direction = np.where(breaks[-1] < breaks[0], -1, 1)
    piece = interval(direction * breaks, direction * x)
    return _horner(c[:, piece], x - breaks[piece], nu)


def _integrated(c: Any, breaks: Any) -> Any:
    c = np.concatenate([c / rows(np.arange(len(c), 0.0, -1), c), np.zeros_like(c[:1])])
    areas = _horner(c, np.diff(breaks), 0)
    return np.concatenate([c[:-1], np.cumulative_sum(areas[:-1], axis=0, include_initial=True)[None]])


def _parts(polynomial: Any) -> tuple[Any, Any]:
    c, breaks = read(polynomial, "c", "x")
    return inexact(c), real(breaks)


@serves(PPoly.__call__, BPoly.__call__)
def call(self: Any, x: Any, nu: int, extrapolate: Any) -> Any:
    self = followed(PPoly.from_bernstein_basis)(self) if isinstance(self, BPoly) else self
    if nu < 0:
        raise ShapeError(f"the order of a derivative cannot be {nu}.")
    (c, breaks), extrapolate = _parts(self), self.extrapolate if extrapolate is None else extrapolate
    return extended(lambda x: _evaluate(c, breaks, x, nu), x, (breaks[0], breaks[-1]), extrapolate, self.axis)


@serves(PPoly.antiderivative)
def antiderivative(self: Any, nu: int) -> Any:
    if nu <= 0:
        return NotImplemented
    c, breaks = _parts(self)
    for _ in range(nu):
        c = _integrated(c, breaks)
    return followed(self.construct_fast)(c, breaks, self.extrapolate != "periodic" and self.extrapolate, self.axis)


@serves(PPoly.integrate)
def integrate(self: Any, a: Any, b: Any, extrapolate: Any) -> Any:
    (c, breaks), extrapolate = _parts(self), self.extrapolate if extrapolate is None else extrapolate
    c, ends = _integrated(c, breaks), (breaks[0], breaks[-1])

    def antiderivative(x: Any) -> Any:
        return extended(lambda x: _evaluate(c, breaks, x), x, ends, bool(extrapolate), 0)

    return between(antiderivative, a, b, ends, extrapolate == "periodic")


@serves(Akima1DInterpolator.__init__)
def akima(self: Any, x: Any, y: Any, axis: int, method: str, extrapolate: Any) -> Any:
    """The slope at a point is a mean of the two chords', each weighted by how much the data bend beyond the other."""
    x, y = real(x), np.moveaxis(asarray(y), axis, 0)
    if method not in ("akima", "makima") or y.dtype.kind == "c" or x.shape != y.shape[:1] or len(x) < 3 or not y.size:
        return NotImplemented
    chords = np.diff(real(y), axis=0) / rows(np.diff(x), y)
    for _ in range(2):
        chords = np.concatenate([2 * chords[:1] - chords[1:2], chords, 2 * chords[-1:] - chords[-2:-1]])
    bends = np.abs(np.diff(chords, axis=0))
    if method == "makima":
        bends = bends + np.abs(chords[1:] + chords[:-1]) / 2
    total = bends[:-2] + bends[2:]
    is_bent = total > _NEGLIGIBLE_WEIGHT * np.max(total)
    weighted = chords[1:-2] + bends[:-2] / np.where(is_bent, total, 1) * (chords[2:-1] - chords[1:-2])
    slopes = np.where(is_bent, weighted, (chords[:-3] + chords[3:]) / 2)
    followed(CubicHermiteSpline.__init__)(self, x, y, slopes, extrapolate=extrapolate or False)
    self.axis = axis % y.ndim
    return None
