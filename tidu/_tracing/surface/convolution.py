"""Convolution and correlation of vectors: the windows of the longer, times the shorter."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.surface.selection import flat_or_axis
from tidu_rules.errors import ShapeError
from tidu_rules.primitives.sliding_products import padded, sliding_product
from tidu_rules.sizes import Size, assume_nonnegative, provably_nonnegative
from tidu_rules.values import known_value

_MODES = {0: "valid", 1: "same", 2: "full"}


def _vectors(name: str, a: Any, v: Any) -> tuple[Any, Any]:
    a, v = asarray(a), asarray(v)
    if a.ndim > 1 or v.ndim > 1 or not (assume_nonnegative(a.size - 1) and assume_nonnegative(v.size - 1)):
        raise ShapeError(f"{name} takes two vectors that are not empty, not shapes {a.shape} and {v.shape}.")
    dtype = np.promote_types(a.dtype, v.dtype)
    return flat_or_axis(a, None)[0].astype(dtype), flat_or_axis(v, None)[0].astype(dtype)


def _is_shorter(a: Any, v: Any) -> bool:
    """A symbolic size is taken to be the greater, which each call then checks where it matters."""
    return provably_nonnegative(v.size - a.size - 1) or (isinstance(v.size, Size) and not isinstance(a.size, Size))


def _slide(signal: Any, taps: Any, mode: Any) -> Any:
    n, m = signal.size, taps.size
    mode = _MODES.get(mode, mode)
    if mode not in _MODES.values():
        raise ShapeError(f"mode must be 'valid', 'same' or 'full', not {mode!r}.")
    if mode != "full" and not assume_nonnegative(n - m):
        raise ShapeError(f"cannot tell which of the sizes {n} and {m} is the greater, and mode={mode!r} needs that.")
    if mode == "valid":
        return sliding_product(signal, taps)
    margins = (m - 1, m - 1) if mode == "full" else (len(taps) // 2, (m - 1) // 2)
    known = known_value(taps._read())
    if known is None or np.isfinite(known).all():
        return sliding_product(padded(signal, *margins), taps)
    # A tap that is not finite would make NaN of the padding.
    windows, inside = (sliding_window_view(padded(x, *margins), m) for x in (signal, np.ones_like(signal, bool)))
    return np.sum(np.where(inside, taps, 0) * windows, -1)


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    a, v = _vectors("convolve", a, v)
    return _slide(v, a[::-1], mode) if _is_shorter(a, v) else _slide(a, v[::-1], mode)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = _vectors("correlate", a, v)
    v = np.conj(v) if v.dtype.kind == "c" else v
    return _slide(v, a, mode)[::-1] if _is_shorter(a, v) else _slide(a, v, mode)
