"""SciPy's `logsumexp`, `softmax` and `log_softmax` on traced arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tidu._tracing.array.traced_array import asarray
from tidu._tracing.surface.reductions import axes_of, delivered, max_
from tidu_rules.primitives import exponential_sums
from tidu_rules.primitives.conversion import stop_gradient
from tidu_rules.primitives.reductions import kept_shape
from tidu_rules.sizes import same


def _inexact(x: Any) -> Any:
    x = asarray(x)
    return x if x.dtype.kind in "fc" else x.astype(float)


def _shift(x: Any, axes: tuple[int, ...]) -> Any:
    """The greatest real part, where that is finite. It cancels from the result, so it needs no derivative."""
    top = max_(stop_gradient(np.real(x)), axes, keepdims=True, initial=-np.inf if same(x.size, 0) else None)
    return np.where(np.isfinite(top), top, 0)


def logsumexp(a: Any, axis: Any, b: Any, keepdims: bool, return_sign: bool) -> Any:
    dtype = np.result_type(*[x if np.isscalar(x) else asarray(x) for x in (a, b) if x is not None], 1.0)
    a = asarray(a).astype(dtype)
    if b is not None:
        a, b = np.broadcast_arrays(a, asarray(b).astype(dtype))
    a = a if a.ndim else a[None]
    axes = axes_of(axis, a.ndim)
    if b is None and not return_sign and dtype.kind == "f" and not same(a.size, 0):
        result = exponential_sums.logsumexp(a, axes=axes)
        return delivered(np.reshape(result, kept_shape(a.shape, axes)) if keepdims else result)
    results = _weighted(a, 1 if b is None else b, axes, return_sign)
    results = tuple(delivered(x if keepdims else np.squeeze(x, axes)) for x in results)
    return results if return_sign else results[0]


def _weighted(a: Any, b: Any, axes: tuple[int, ...], return_sign: bool) -> tuple[Any, ...]:
    shift = _shift(np.where(b == 0, -np.inf, a), axes)
    # A weight of zero still has a slope, so its term is dropped only if it would be 0 * inf or 0 * nan.
    dropped = (a == -np.inf) | ((b == 0) & ~(np.real(a) - shift < math.log(np.finfo(a.dtype).max)))
    total = np.sum(np.where(dropped, 0, b * np.exp(np.where(dropped, 0, a - shift))), axes, keepdims=True)
    impossible = np.all(dropped, axes, keepdims=True)
    size = np.where(impossible, 1, np.abs(total) if return_sign else total)
    result = np.where(impossible, -np.inf, np.log(size) + shift)
    return (result, np.sign(total)) if return_sign else (result,)


def softmax(x: Any, axis: Any) -> Any:
    x = _inexact(x)
    if x.dtype.kind == "c" or same(x.size, 0):
        return np.exp(log_softmax(x, axis))
    return exponential_sums.softmax(x, axes=axes_of(axis, x.ndim), impossible=math.nan)


def log_softmax(x: Any, axis: Any) -> Any:
    """Not `x - logsumexp(x)`, which rounds the result to the precision of the largest entry."""
    x = _inexact(x)
    axes = axes_of(axis, x.ndim)
    shifted = x - _shift(x, axes)
    return shifted - np.log(np.sum(np.exp(shifted), axes, keepdims=True))
