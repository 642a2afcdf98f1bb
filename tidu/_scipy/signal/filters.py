"""Recursive filters: a sliding product for the numerator, and then an autoregression for the denominator."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import ndimage, signal

from tidu._scipy.autoregression import divided
from tidu._scipy.serving import follow, serves
from tidu._scipy.stencils import pad_along, slide_along
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.follow.calls import followed
from tidu._tracing.follow.reach import is_dynamic
from tidu._tracing.follow.scalars import is_unknown, require
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.sizes import same

_NEGLIGIBLE_COEFFICIENT = 1e-14  # what `normalize` takes for zero in a numerator


def _common_dtype(*arrays: Any) -> np.dtype[Any]:
    dtype = np.result_type(*(asarray(x).dtype for x in arrays if x is not None))
    return dtype if dtype.kind in "fc" else np.dtype(float)


def _normalised(b: Any, a: Any, dtype: Any) -> tuple[Any, Any]:
    b, a = (np.atleast_1d(asarray(x)).astype(dtype) for x in (b, a))
    if b.ndim != 1 or a.ndim != 1 or not (b.size and a.size):
        raise ShapeError(f"a filter's b and a are vectors that are not empty, not of shapes {b.shape} and {a.shape}.")
    lead = require(a[0], a[0] == 0, ValueError("the first coefficient of a filter's denominator cannot be zero."))
    return b / lead, a / lead


def _filtered(b: Any, a: Any, x: Any, state: Any) -> tuple[Any, Any]:
    """The result along the last axis, and the final state if there is a first.

    The state of the transposed direct form is what past samples have still to add to the next results.
    """
    n, order = x.shape[-1], max(b.size, a.size) - 1
    terms = x if same(n, 0) else slide_along(pad_along(x, b.size - 1, 0), b[::-1], -1)
    if state is None:
        return divided(terms, a), None
    pending = pad_along(state, 0, n)
    y = divided(terms + pending[..., :n], a)

    def still_to_add(samples: Any, taps: Any) -> Any:
        last = pad_along(samples[..., max(n - order, 0) :], max(order - n, 0), order)
        return slide_along(last, pad_along(taps, 0, order + 1 - taps.size)[::-1], -1)

    return y, pending[..., n:] + still_to_add(x, b) - still_to_add(y, a) if order else state


@serves(signal.lfilter)
def lfilter(b: Any, a: Any, x: Any, axis: int, zi: Any) -> Any:
    dtype = _common_dtype(b, a, x, zi)
    (b, a), x = _normalised(b, a, dtype), np.moveaxis(asarray(x).astype(dtype), axis, -1)
    if zi is None:
        return np.moveaxis(_filtered(b, a, x, None)[0], -1, axis)
    state, shape = np.moveaxis(asarray(zi).astype(dtype), axis, -1), (*x.shape[:-1], max(b.size, a.size) - 1)
    if state.ndim != x.ndim or state.shape[-1] != shape[-1]:
        raise ShapeError(f"zi needs the axes of x, with {shape[-1]} entries along axis {axis}, and not {np.shape(zi)}.")
    return tuple(np.moveaxis(part, -1, axis) for part in _filtered(b, a, x, np.broadcast_to(state, shape)))


@serves(signal.lfilter_zi)
def lfilter_zi(b: Any, a: Any) -> Any:
    """The state when every sample has been 1, and so every result the filter's gain."""
    b, a = _normalised(b, a, _common_dtype(b, a))
    total = require(a.sum(), a.sum() == 0, np.linalg.LinAlgError("a filter with a pole at 1 has no steady state."))
    b, a = (pad_along(x, 0, max(b.size, a.size) - x.size) for x in (b, a))
    return np.cumsum((b - b.sum() / total * a)[:0:-1])[::-1]


@serves(signal.lfiltic)
def lfiltic(b: Any, a: Any, y: Any, x: Any) -> Any:
    """SciPy divides by `a[0]` only if it is not 1, which would lose the slope there."""
    return follow(signal.lfiltic, *_normalised(b, a, _common_dtype(b, a)), y, x)


@serves(signal.normalize)
def normalize(b: Any, a: Any) -> Any:
    """SciPy drops leading zeros, and their slopes would go with them. Every transfer function passes through here."""
    if asarray(b).ndim > 1 or asarray(a).ndim > 1:
        return NotImplemented
    b, a = (np.atleast_1d(asarray(p) if is_dynamic(p) else np.trim_zeros(np.atleast_1d(p), "f")) for p in (b, a))
    error = TraceError("scipy.signal cannot drop the leading zeros of a traced polynomial. Leave them out.")
    lead = require(a[0], a[0] == 0, error)
    b = b / lead if b.size else np.zeros(1) / lead
    return require(b, b.size > 1 and np.abs(b[0]) <= _NEGLIGIBLE_COEFFICIENT, error), a / lead


@serves(signal.sosfilt)
def sosfilt(sos: Any, x: Any, axis: int, zi: Any) -> Any:
    dtype = _common_dtype(sos, x, zi)
    sos, x = np.atleast_2d(asarray(sos).astype(dtype)), np.moveaxis(asarray(x).astype(dtype), axis, -1)
    if sos.ndim != 2 or sos.shape[1] != 6:
        raise ShapeError(f"sos has a row of 6 coefficients for each section, and not the shape {sos.shape}.")
    sos = require(sos, np.any(sos[:, 3] != 1), ValueError("the denominator of each section must start with 1."))
    axis = axis % x.ndim - x.ndim
    states: Any = [None] * len(sos) if zi is None else np.moveaxis(asarray(zi).astype(dtype), axis, -1)
    if zi is not None and states.shape != (len(sos), *x.shape[:-1], 2):
        raise ShapeError(f"zi needs 2 entries for each section and each signal, and has the shape {np.shape(zi)}.")
    finals = []
    for section, state in zip(sos, states):
        x, final = _filtered(section[:3], section[3:], x, state)
        finals.append(final)
    y = np.moveaxis(x, -1, axis)
    return y if zi is None else (y, np.moveaxis(np.stack(finals), -1, axis))


@serves(signal.sosfiltfilt)
def sosfiltfilt(sos: Any, x: Any, axis: int, padtype: Any, padlen: Any) -> Any:
    """SciPy pads by three times the number of taps, which depends on how many sections are of first order."""
    sos = np.atleast_2d(asarray(sos))
    if padlen is not None or padtype is None or not is_unknown(sos):
        return NotImplemented
    error = TraceError("scipy.signal.sosfiltfilt needs `padlen` under jit and vmap, if a traced filter has odd order.")
    sos = require(sos, np.any(sos[:, 2] == 0) & np.any(sos[:, 5] == 0), error)
    return follow(signal.sosfiltfilt, sos, x, axis, padtype, 3 * (2 * len(sos) + 1))


@serves(signal.iirfilter)
def iirfilter(N: int, Wn: Any, rp: Any, rs: Any, btype: str, analog: bool, ftype: str, output: str, fs: Any) -> Any:
    """The roots come in conjugate pairs. SciPy tests for that, and a test cannot choose a dtype in compiled code."""
    if output != "ba":
        return NotImplemented
    zeros, poles, gain = follow(signal.iirfilter, N, Wn, rp, rs, btype, analog, ftype, "zpk", fs)
    b, a = (np.real(np.atleast_1d(np.poly(asarray(roots)))) for roots in (zeros, poles))
    return gain * b, a


@serves(signal.medfilt2d)
def medfilt2d(input: Any, kernel_size: Any) -> Any:
    sizes = 3 if kernel_size is None else kernel_size
    if np.ndim(input) != 2 or np.any(np.asarray(sizes) % 2 == 0):
        raise ShapeError(f"medfilt2d takes a matrix and odd sizes, not shape {np.shape(input)} and {kernel_size}.")
    return followed(ndimage.median_filter)(input, sizes, mode="constant")
