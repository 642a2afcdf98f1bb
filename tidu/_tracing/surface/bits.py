"""Packing booleans into bytes, and back."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu._tracing.array.dispatch import implements
from tidu._tracing.surface.selection import flat_or_axis
from tidu_rules.errors import ShapeError, TraceError


def _shifts(bitorder: str) -> np.ndarray:
    if bitorder not in ("big", "little"):
        raise ShapeError(f"bitorder must be 'big' or 'little', not {bitorder!r}.")
    return np.arange(8, dtype=np.uint8)[:: -1 if bitorder == "big" else 1]


def _padded(rows: Any, size: int) -> Any:
    return np.pad(rows, [*[(0, 0)] * (rows.ndim - 1), (0, max(size - rows.shape[-1], 0))])[..., :size]


@implements(np.packbits)
def packbits(a: Any, /, axis: Any = None, bitorder: str = "big") -> Any:
    a, axis = flat_or_axis(a, axis)
    if a.dtype.kind not in "biu":
        raise TraceError(f"packbits takes booleans or integers, not {a.dtype}.")
    count = -(-a.shape[axis] // 8)
    bits = _padded(np.moveaxis(a != 0, axis, -1), 8 * count).astype(np.uint8)
    weighted = bits.reshape(*bits.shape[:-1], count, 8) << _shifts(bitorder)
    return np.moveaxis(weighted.sum(-1, np.uint8), -1, axis)


@implements(np.unpackbits)
def unpackbits(a: Any, /, axis: Any = None, count: Any = None, bitorder: str = "big") -> Any:
    a, axis = flat_or_axis(a, axis)
    if a.dtype != np.uint8:
        raise TraceError(f"unpackbits takes uint8, not {a.dtype}.")
    bits = (np.moveaxis(a, axis, -1)[..., None] >> _shifts(bitorder)) & 1
    bits = bits.reshape(*bits.shape[:-2], 8 * a.shape[axis])
    return np.moveaxis(bits if count is None else _padded(bits, count), -1, axis)
