"""Medians and quantiles, with and without missing values."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tidu._tracing.array import operands
from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.surface.moments import aligned_weights, certainly
from tidu._tracing.surface.reductions import axes_of, delivered
from tidu._tracing.surface.sorting import sorted_rows, take_last
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.primitives import sequences
from tidu_rules.primitives.reductions import kept_shape
from tidu_rules.sizes import element_count, same


def _plotting_position(alpha: float, beta: float) -> Any:
    """Hyndman and Fan's continuous family."""
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _halfway_at_steps(n: Any, q: Any) -> Any:
    return (np.ceil(n * q - 1) + np.floor(n * q - 1) + 1) / 2


# Where the quantile `q` lies among `n` sorted entries. The first methods pick one entry, the others interpolate.
_PICKING = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
}
_POSITIONS = _PICKING | {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": _halfway_at_steps,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(0.5, 0.5),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}


def _as_rows(a: Any, axes: tuple[int, ...]) -> Any:
    """`a` with `axes` merged into a last one."""
    others = [axis for axis in range(a.ndim) if axis not in axes]
    shape = (*[a.shape[axis] for axis in others], element_count(a.shape[axis] for axis in axes))
    return asarray(operands.reshape(operands.as_value(np.transpose(a, [*others, *axes])), shape))


def _count(rows: Any, skips_nan: bool) -> Any:
    return np.sum(~np.isnan(rows), -1, keepdims=True) if skips_nan else asarray(rows.shape[-1])


def _pick(rows: Any, position: Any) -> Any:
    position = position.astype(np.int64)
    return take_last(rows, np.broadcast_to(position, (*rows.shape[:-1], *(position.shape[-1:] or (1,)))))


def _with_nan(result: Any, rows: Any, skips_nan: bool) -> Any:
    """NaN sorts last, and spoils its row unless it is skipped."""
    return (
        result
        if skips_nan or rows.dtype.kind not in "fc"
        else np.where(np.isnan(rows[..., -1:]), rows[..., -1:], result)
    )


def _median(
    skips_nan: bool, a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    """`overwrite_input` allows a write and promises none, so it changes nothing."""
    a = asarray(a)
    axes = axes_of(axis, a.ndim)
    if same(a.size, 0):
        return np.mean(a, axes, out=out, keepdims=keepdims)
    rows = sorted_rows(_as_rows(a.astype(np.float64) if a.dtype.kind in "biu" else a, axes))
    count = _count(rows, skips_nan)
    low, high = _pick(rows, np.maximum(count - 1, 0) // 2), _pick(rows, count // 2)
    result = _with_nan(np.where(count % 2 == 1, low, (low + high) / 2), rows, skips_nan)
    return delivered(np.reshape(result, kept_shape(a.shape, axes) if keepdims else rows.shape[:-1]), out)


def _interpolated(rows: Any, position: Any, last: Any, dtype: np.dtype[Any]) -> Any:
    below = np.minimum(np.floor(position), np.maximum(last - 1, 0))
    low, high = _pick(rows, below).astype(dtype), _pick(rows, np.minimum(below + 1, last)).astype(dtype)
    fraction = (position - below).astype(dtype)
    # An infinite neighbour of weight zero is left out.
    gap = np.where(np.isfinite(high - low) | ((fraction > 0) & (fraction < 1)), high - low, 0)
    return np.where(fraction < 0.5, low + gap * fraction, high - gap * (1 - fraction))


def _weighted_position(rows: Any, weights: Any, q: Any, skips_nan: bool) -> Any:
    """The first entry of positive weight at which the share of the weight so far reaches `q`."""
    if certainly(weights < 0):
        raise ShapeError("the weights of a quantile cannot be negative.")
    running = np.cumsum(np.where(np.isnan(rows) & skips_nan, 0, weights), -1, np.float64)
    share = running / running[..., -1:]
    if certainly(np.isnan(share) & ~np.isnan(rows[..., :1])):
        raise ShapeError("the weights of a quantile must be finite, and not all zero.")
    table = np.where(share == 0, -1, share).astype(q.dtype)
    return sequences.searchsorted(table, np.broadcast_to(q, (*rows.shape[:-1], q.size)), side="left")


def _quantile(
    skips_nan: bool,
    whole: int,
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: Any = None,
) -> Any:
    weak = type(q) in (int, float) or getattr(q, "_weak", None)
    a, q = asarray(a), asarray(q) if whole == 1 else asarray(q) / whole
    if method not in _POSITIONS or (weights is not None and method != "inverted_cdf"):
        raise ShapeError(f"method must be one of {list(_POSITIONS)}, and 'inverted_cdf' with weights, not {method!r}.")
    picks = method in _PICKING or (method == "linear" and q.dtype.kind in "biu")
    if a.dtype.kind == "c" or (a.dtype.kind == "b" and not picks):
        raise TraceError(f"quantiles are not defined for {a.dtype}.")
    axes, levels = axes_of(axis, a.ndim), _as_rows(q if q.dtype.kind == "f" else q.astype(float), tuple(range(q.ndim)))
    valid = (levels >= 0) & (levels <= 1)
    if certainly(~valid):
        raise ShapeError(f"q must lie between 0 and {whole}.")
    rows = _as_rows(a, axes)
    shape = (*q.shape, *(kept_shape(a.shape, axes) if keepdims else rows.shape[:-1]))
    if same(rows.shape[-1], 0):
        if not skips_nan:
            raise ShapeError(f"an array of shape {a.shape} has no quantiles along the axes {axes}.")
        return delivered(np.broadcast_to(np.mean(a, axes, keepdims=keepdims), shape), out)
    order = sequences.argsort(rows)
    rows = take_last(rows, order)
    count = _count(rows, skips_nan)
    if weights is None:
        position = _POSITIONS[method](count.astype(levels.dtype), levels)
    else:
        weights = _as_rows(np.broadcast_to(aligned_weights(weights, a, axis), a.shape), axes)
        position = _weighted_position(rows, take_last(weights, order), levels, skips_nan)
    last = np.maximum(count - 1, 0)
    position = np.where(position < 0, 0, np.where(position > last, last, position))
    if picks:
        result = _pick(rows, np.where(valid, position, rows.shape[-1]))  # a staged `q` out of range raises at run time
    else:
        dtype = np.result_type(a.dtype, 1.0 if weak else levels.dtype)
        result = np.where(valid, _interpolated(rows, np.where(valid, position, 0), last, dtype), np.nan)
    return delivered(np.reshape(np.moveaxis(_with_nan(result, rows, skips_nan), -1, 0), shape), out)


implements(np.median, aliases=True)(functools.partial(_median, False))
implements(np.nanmedian, aliases=True)(functools.partial(_median, True))
implements(np.quantile, aliases=True)(functools.partial(_quantile, False, 1))
implements(np.nanquantile, aliases=True)(functools.partial(_quantile, True, 1))
implements(np.percentile, aliases=True)(functools.partial(_quantile, False, 100))
implements(np.nanpercentile, aliases=True)(functools.partial(_quantile, True, 100))
