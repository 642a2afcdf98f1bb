"""B-splines as functions of arrays: their values, their integrals, and the ones that fit data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tidu._scipy.stencils import blend, inexact
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.follow.calls import followed
from tidu._tracing.follow.reach import reaches_traced
from tidu._tracing.follow.scalars import require
from tidu._tracing.surface.creation import new_array
from tidu_rules.errors import ShapeError
from tidu_rules.primitives.banded import banded_solve


def read(thing: Any, *names: str) -> list[Any]:
    """Attributes, which some releases of SciPy compute by properties that convert them."""
    get = followed(getattr) if reaches_traced([thing]) else getattr
    return [get(thing, name) for name in names]


def real(x: Any) -> Any:
    return asarray(x).astype(float)


def rows(x: Any, like: Any) -> Any:
    """`x` with trailing axes, so that it broadcasts along the leading axes of `like`."""
    return np.reshape(x, np.shape(x) + (1,) * (like.ndim - np.ndim(x)))


def clamped(x: Any, low: Any, high: Any) -> Any:
    """Unlike `np.clip`, it has the whole slope at a bound."""
    return np.where(x < low, low, np.where(x > high, high, x))


def interval(breaks: Any, x: Any) -> Any:
    """The piece that holds `x`, or is nearest. A break belongs to the piece on its right."""
    return np.searchsorted(breaks[1:-1], x, "right")


def increasing(x: Any, strictly: bool = True) -> Any:
    """`x` as floats, checked."""
    if (x := real(x)).ndim != 1:
        raise ShapeError(f"the positions along an axis are a vector, not of shape {x.shape}.")
    is_sorted = np.all(x[1:] > x[:-1] if strictly else x[1:] >= x[:-1])
    return require(x, ~is_sorted, ValueError(f"the positions must be {'strictly ' * strictly}increasing."))


def stencil(t: Any, k: int, x: Any, nu: int = 0) -> tuple[Any, Any]:
    """The `k + 1` B-splines on the knots `t` that are not zero at `x`, and their `nu`th derivatives there.

    By the recursion of Cox and de Boor, each spline of one degree is shared out between two of the next.
    """
    if nu < 0:
        raise ShapeError(f"the order of a derivative cannot be {nu}.")
    t, x = real(t), real(x)
    first = interval(t[k : len(t) - k], x)
    knots = t[np.add.outer(np.arange(1, 2 * k + 1), first)]
    values = np.full_like(x, nu <= k, shape=(1, *x.shape))
    for degree in range(1, k + 1):
        left, right = knots[k - degree : k], knots[k : k + degree]
        shares = np.where(right == left, 0, values / np.where(right == left, 1, right - left))
        falling, rising = (-degree, degree) if degree > k - nu else (right - x, x - left)
        nothing = np.zeros_like(values[:1])
        values = np.concatenate([shares * falling, nothing]) + np.concatenate([nothing, shares * rising])
    return np.add.outer(np.arange(k + 1), first), values


def evaluate(t: Any, c: Any, k: int, x: Any, nu: int = 0) -> Any:
    """The pieces at the ends go on for ever."""
    return blend(inexact(c), [stencil(t, k, x, nu)])


def antiderivative(t: Any, c: Any, k: int) -> tuple[Any, Any, int]:
    t, c = real(t), inexact(c)[: len(t) - k - 1]
    areas = c * rows(t[k + 1 :] - t[: -k - 1], c) / (k + 1)
    return np.concatenate([t[:1], t, t[-1:]]), np.cumulative_sum(areas, axis=0, include_initial=True), k + 1


def knots_through(x: Any, k: int) -> Any:
    """Those of the "not-a-knot" spline, which has as many coefficients as there are points."""
    if len(x) <= k:
        raise ShapeError(f"a spline of degree {k} needs more than {len(x)} points.")
    sites, skipped = x if k % 2 else (x[1:] + x[:-1]) / 2, (k + 1) // 2
    return with_ends(sites[skipped : len(sites) - skipped], x[0], x[-1], k + 1)


def with_ends(inner: Any, first: Any, last: Any, copies: int) -> Any:
    return np.concatenate([np.broadcast_to(first, copies), inner, np.broadcast_to(last, copies)])


def _solved(row: Any, column: Any, entries: Any, width: int, y: Any) -> Any:
    """The solution for `y` of the matrix that is the sum of `entries`, which lie within `width` of its diagonal."""
    bands = new_array(np.zeros((2 * width + 1, len(y)), y.dtype))
    is_far = np.any((np.abs(row - column) > width) & (entries != 0))
    entries = require(entries, is_far, np.linalg.LinAlgError("no spline on these knots fits the points."))
    np.add.at(bands, (np.clip(width + row - column, 0, 2 * width), column), entries)
    return banded_solve(bands, y.reshape(len(y), y.size // len(y)), lower=width, upper=width).reshape(y.shape)


def through(t: Any, k: int, x: Any, y: Any, left: Sequence[Any] = (), right: Sequence[Any] = ()) -> Any:
    """The coefficients of the spline through `y`. `left` and `right` pair orders of derivatives with their values."""
    if len(y) != len(x) or len(t) - k - 1 != len(left) + len(x) + len(right):
        raise ShapeError(
            f"{len(t)} knots of degree {k} do not fit {len(x)} points, {len(y)} values and "
            f"{len(left)} + {len(right)} derivatives at the ends."
        )
    conditions = [(x[:1], nu, np.reshape(value, y[:1].shape)) for nu, value in left]
    conditions += [(x, 0, y), *((x[-1:], nu, np.reshape(value, y[:1].shape)) for nu, value in right)]
    columns, entries = zip(*(stencil(t, k, at, nu) for at, nu, _ in conditions))
    wanted = np.concatenate([values for *_, values in conditions]).astype(y.dtype)
    return _solved(np.arange(len(wanted)), np.hstack(columns), np.hstack(entries), k, wanted)


def through_grid(axes: Sequence[Any], values: Any, degrees: Sequence[int]) -> tuple[list[Any], Any]:
    """The knots and coefficients of the product of splines through `values`. It is fitted one axis at a time."""
    knots = list(map(knots_through, axes, degrees))
    for axis, (t, k, x) in enumerate(zip(knots, degrees, axes)):
        values = np.moveaxis(through(t, k, x, np.moveaxis(values, axis, 0)), 0, axis)
    return knots, values


def periodic_through(k: int, x: Any, y: Any) -> tuple[Any, Any]:
    """The knots and coefficients of the spline whose period ends at the last point, where it repeats the first."""
    n = len(x) - 1
    sites = x if k % 2 else np.concatenate([x[:1], (x[:-2] + x[1:-1]) / 2, x[-1:]])
    turns, places = np.divmod(np.r_[-k:0, n + 1 : n + k + 1], n)
    beyond = sites[places] + turns * (x[-1] - x[0])
    t = np.concatenate([beyond[:k], sites, beyond[k:]])
    columns, entries = stencil(t, k, x[:-1])
    # The matrix wraps around its corners. In the order first, last, second, last but one, ... it is banded.
    rank = asarray(np.minimum(2 * np.arange(n), 2 * np.arange(n)[::-1] + 1))
    c = _solved(rank, rank[columns % n], entries, min(2 * k + 2, n - 1), y[np.argsort(rank)])
    return t, c[rank[np.arange(n + k) % n]]


def nearest_to(t: Any, k: int, x: Any, y: Any, w: Any) -> Any:
    """The coefficients of the spline whose misfits to `y`, times `w`, have the least sum of squares."""
    if len(y) != len(x) or (w is not None and np.shape(w) != x.shape):
        raise ShapeError(f"{len(x)} points need as many values and weights.")
    columns, entries = stencil(t, k, x)
    weighted = entries if w is None else entries * real(w) ** 2
    moments = new_array(np.zeros((len(t) - k - 1, *y.shape[1:]), y.dtype))
    np.add.at(moments, columns, rows(weighted, y[None]) * y)
    return _solved(columns[:, None], columns[None], weighted[:, None] * entries[None], k, moments)
