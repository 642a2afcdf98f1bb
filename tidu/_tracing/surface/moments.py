"""Weighted means, variances and covariances."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.surface.reductions import delivered, divided, entry_count, included, sum_
from tidu_rules.errors import ShapeError, TraceError, located
from tidu_rules.sizes import Size, assume_nonnegative, same
from tidu_rules.values import known_value


def certainly(condition: Any) -> bool:
    """Whether `condition` is known to hold somewhere. What is staged or batched cannot be checked while tracing."""
    known = known_value(asarray(condition)._read())
    return known is not None and bool(np.any(known))


def spread(variance: Any) -> Any:
    """The root of `variance`. Like any norm it has slope 0 at 0."""
    flat = variance == 0
    root: Any = np.where(flat, 0, np.sqrt(np.where(flat, 1, variance))).astype(variance.dtype)
    root._square = root._read(), variance.copy
    return root


def degrees_removed(ddof: Any, correction: Any) -> Any:
    if correction is not None and ddof != 0:
        raise ShapeError("ddof and correction are the same thing. Give one of them.")
    return ddof if correction is None else correction


@implements(np.var, aliases=True)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    a, ddof = asarray(a), degrees_removed(ddof, correction)
    dtype = np.float64 if dtype is None and a.dtype.kind in "biu" else dtype
    if mean is None:
        mean = divided(sum_(a, axis, dtype, keepdims=True, where=where), entry_count(a, axis, True, where))
    deviation = a - mean if where is True else np.where(included(where, a), a - mean, 0)
    squares = np.square(deviation.real) + np.square(deviation.imag) if a.dtype.kind == "c" else np.square(deviation)
    freedom = entry_count(a, axis, keepdims, where) - ddof
    if not isinstance(freedom, Size) or not same(ddof, 0):
        freedom = max(freedom, 0) if type(freedom) in (int, float) else np.maximum(freedom, 0)
    return delivered(divided(sum_(squares, axis, dtype, keepdims=keepdims), freedom), out)


@implements(np.std, aliases=True)
def std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    return delivered(
        spread(var(a, axis, dtype, None, ddof, keepdims, where=where, mean=mean, correction=correction)), out
    )


def aligned_weights(weights: Any, a: Any, axis: Any) -> Any:
    """`weights`, which have the shape of `a` or of its `axis`, with as many axes as `a`."""
    weights = asarray(weights)
    if weights.ndim == a.ndim and weights.shape == a.shape:
        return weights
    if axis is None:
        raise TraceError(f"weights of shape {weights.shape} for an array of shape {a.shape} need an axis.")
    axes = normalize_axis_tuple(axis, a.ndim)
    if weights.shape != tuple(a.shape[i] for i in axes):
        raise ShapeError(f"weights of shape {weights.shape} do not fit the axes {axes} of the shape {a.shape}.")
    in_order = np.transpose(weights, sorted(range(len(axes)), key=axes.__getitem__))
    return np.reshape(in_order, [n if i in axes else 1 for i, n in enumerate(a.shape)])


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False) -> Any:
    a = asarray(a)
    if weights is None:
        result, total = np.mean(a, axis, keepdims=keepdims), entry_count(a, axis, keepdims, True)
    else:
        weights = aligned_weights(weights, a, axis)
        dtype = np.result_type(a.dtype, weights.dtype, *([np.float64] if a.dtype.kind in "biu" else []))
        total = sum_(weights, axis, dtype, keepdims=keepdims)
        if certainly(total == 0):
            raise ZeroDivisionError(located("the weights of an average sum to zero"))
        result = sum_(a.astype(dtype) * weights, axis, keepdims=keepdims) / total
    return (result, np.broadcast_to(asarray(total).astype(result.dtype), result.shape)) if returned else result


def _variables(data: Any, rowvar: bool, dtype: np.dtype[Any]) -> Any:
    """`data` with a row for each variable."""
    if data.ndim > 2:
        raise ShapeError(f"cov takes a vector or a matrix, not an array of shape {data.shape}.")
    data = data.astype(dtype)
    return np.reshape(data, (1, data.size)) if data.ndim < 2 else data if rowvar else data.T


def _observation_weights(name: str, weights: Any, count: Any) -> Any:
    weights = asarray(weights).astype(np.float64)
    if weights.shape != (count,):
        raise ShapeError(f"{name} of shape {weights.shape} do not give one weight to each of {count} observations.")
    if certainly(weights < 0):
        raise ShapeError(f"{name} cannot be negative.")
    if name == "fweights" and certainly(weights != np.rint(weights)):
        raise TraceError("fweights must be whole numbers.")
    return weights


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    if ddof is not None and ddof != int(ddof):
        raise ShapeError(f"ddof must be a whole number, not {ddof}.")
    given = [asarray(data) for data in (m, y) if data is not None]
    dtype = np.result_type(*[data.dtype for data in given], np.float64) if dtype is None else np.dtype(dtype)
    parts = [_variables(given[0], rowvar, dtype)]
    if y is not None:  # NumPy takes a `y` of one row as one variable, whatever `rowvar` says
        is_row = not rowvar and given[1].ndim == 2 and not assume_nonnegative(given[1].shape[0] - 2)
        parts.append(_variables(given[1], rowvar or is_row, dtype))
    x = parts[0] if y is None else np.concatenate(parts)
    ddof, count = int(not bias) if ddof is None else int(ddof), x.shape[1]
    frequency = None if fweights is None else _observation_weights("fweights", fweights, count)
    reliability = None if aweights is None else _observation_weights("aweights", aweights, count)
    weights = frequency if reliability is None else reliability if frequency is None else frequency * reliability
    centre, total = average(x, 1, weights, returned=True, keepdims=True)
    x = (x - centre).astype(dtype)
    if weights is None:
        freedom = asarray(count - ddof)
    else:
        total = np.sum(weights)
        freedom = total - ddof * (1 if reliability is None else np.sum(weights * reliability) / total)
    products = x @ np.conj(x if weights is None else x * weights).T
    return np.squeeze(divided(products, np.maximum(freedom, 0)))


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if covariance.ndim == 0:
        return covariance / covariance
    scale = np.sqrt(np.real(np.diagonal(covariance)))
    correlation = covariance / scale[:, None] / scale
    if correlation.dtype.kind != "c":
        return _within_one(correlation)
    return _within_one(correlation.real) + 1j * _within_one(correlation.imag)


def _within_one(x: Any) -> Any:
    """Only rounding takes a correlation beyond 1, where it is stationary, so no slope is lost."""
    return np.where(np.abs(x) > 1, np.sign(x), x)
