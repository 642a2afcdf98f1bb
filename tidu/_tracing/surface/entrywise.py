"""Functions that treat each entry alone without being ufuncs."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tidu._tracing.array.dispatch import implements, is_known, write_out
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu._tracing.surface.selection import promote, where
from tidu_rules.errors import ShapeError
from tidu_rules.primitives.conversion import make_complex, stop_gradient
from tidu_rules.sizes import Dim, provably_nonnegative, same


@implements(np.clip, aliases=True)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None, **options: Any) -> Any:
    if (min is not None or max is not None) and (a_min is not None or a_max is not None):
        raise ShapeError("clip takes a_min and a_max, or min and max, and not both.")
    a, low, high = asarray(a), a_min if min is None else min, a_max if max is None else max
    a = TracedArray(a._read()) if a._weak else a
    if a.dtype.kind in "iu":  # a Python integer that the dtype cannot hold is no bound
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    options = {name: value for name, value in options.items() if value is not None}
    if high is None:
        return np.positive(a, **options) if low is None else np.maximum(a, low, **options)
    if low is None:
        return np.minimum(a, high, **options)
    x, low, high = map(TracedArray, promote(a, low, high))
    x._c_ordered = a._c_ordered
    if not is_known((low, high)) or np.any(low._read() == high._read()):
        # Between equal bounds the result is constant, and the ties of maximum and minimum would give it a slope.
        x = where((low == high) & (x == low), high, x)
    return np.minimum(np.maximum(x, low), high, **options)


@implements(np.round, np.around)
def round_(a: Any, decimals: int = 0) -> Any:
    if a.dtype.kind == "c":
        return make_complex(round_(a.real, decimals), round_(a.imag, decimals))
    if a.dtype.kind in "iu" and decimals >= 0:
        return a
    scale = 10.0 ** abs(int(decimals))
    rounded = (
        np.rint(a) if decimals == 0 else np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale
    )
    return rounded.astype(a.dtype) if a.dtype.kind in "iu" else rounded


implements(np.fix)(lambda x: np.trunc(x))
implements(np.isposinf)(lambda x: np.isinf(x) & ~np.signbit(x))
implements(np.isneginf)(lambda x: np.isinf(x) & np.signbit(x))
implements(np.isreal)(lambda x: np.imag(x) == 0)
implements(np.iscomplex)(lambda x: np.imag(x) != 0)


@implements(np.nan_to_num, aliases=True)
def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    x = asarray(x)

    def finite(part: Any) -> Any:
        limits = np.finfo(part.dtype)
        top, bottom = limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
        fill = where(np.isnan(part), nan, where(part > 0, top, bottom)).astype(part.dtype)
        return where(np.isfinite(part), part, fill)

    kind = x.dtype.kind
    result = make_complex(finite(x.real), finite(x.imag)) if kind == "c" else finite(x) if kind == "f" else x.copy()
    return result if copy or not (x.ndim or x._zero_d) else write_out(x, result)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Any:
    a, b = map(TracedArray, promote(a, b, 1.0)[:2])
    with np.errstate(invalid="ignore"):
        close = ((np.abs(a - b) <= atol + rtol * np.abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


implements(np.allclose)(lambda a, b, *rest, **options: np.all(isclose(a, b, *rest, **options)))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = asarray(a1), asarray(a2)
    if same(a.shape, b.shape):
        return np.all((a == b) | (np.isnan(a) & np.isnan(b)) if equal_nan else a == b)
    if a.ndim != b.ndim or any(map(_differ, a.shape, b.shape)):
        return False
    # Only a call can tell whether these sizes are equal. Padding gives the entries one length in any case.
    entries = array_equal(np.pad(a.ravel(), (0, b.size)), np.pad(b.ravel(), (0, a.size)), equal_nan)
    return functools.reduce(np.logical_and, map(np.equal, a.shape, b.shape), entries)


def _differ(n: Dim, m: Dim) -> bool:
    return provably_nonnegative(n - m - 1) or provably_nonnegative(m - n - 1)


@implements(np.array_equiv)
def array_equiv(a1: Any, a2: Any) -> Any:
    a, b = asarray(a1), asarray(a2)
    clash = any(_differ(n, m) and _differ(n, 1) and _differ(m, 1) for n, m in zip(a.shape[::-1], b.shape[::-1]))
    return False if clash else np.all(a == b)


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Any:
    radians = np.arctan2(z.imag, z.real) if z.dtype.kind == "c" else np.arctan2(0, stop_gradient(z))
    return radians * (180 / np.pi) if deg else radians


@implements(np.real_if_close, aliases=True)
def real_if_close(a: Any, tol: float = 100) -> Any:
    """Its dtype depends on the values, so it needs them."""
    if a.dtype.kind != "c":
        return a
    return a.real if np.all(np.abs(a.imag) < (np.finfo(a.dtype).eps * tol if tol > 1 else tol)) else a
