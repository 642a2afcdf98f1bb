"""Numbers written into the spare bits of NaNs. Copying keeps them, so a NaN carries its origin wherever it is moved."""

from __future__ import annotations

from typing import Any

import numpy as np

UNTAGGED, NOT_NAN = 0, -1
# A tag lies just below the quiet bit, where conversion between float32 and float64 keeps it.
TAG_BITS = 22
_SHIFTS = {np.dtype(np.float32): 0, np.dtype(np.float64): 29}


def has_nan(value: Any) -> bool:
    return value.dtype.kind in "fc" and bool(np.isnan(value).any())


def read_tags(value: Any) -> np.ndarray:
    """For each entry its tag, `UNTAGGED` or `NOT_NAN`."""
    value = np.asarray(value)
    if value.dtype.kind == "c":
        return np.maximum(read_tags(value.real), read_tags(value.imag))
    if value.dtype not in _SHIFTS:
        return np.where(np.isnan(value), UNTAGGED, NOT_NAN)
    bits = value.view(f"i{value.itemsize}").astype(np.int64)
    return np.where(np.isnan(value), (bits >> _SHIFTS[value.dtype]) & ((1 << TAG_BITS) - 1), NOT_NAN)


def with_tags(value: Any, tags: Any) -> Any:
    """A copy of `value` whose NaNs carry `tags`."""
    result = np.array(value)
    for part in (result.real, result.imag) if result.dtype.kind == "c" else (result,):
        if part.dtype in _SHIFTS:
            bits = part.view(f"i{part.itemsize}")
            quiet = np.array(np.nan, part.dtype).view(bits.dtype)
            tagged = quiet | (np.maximum(tags, UNTAGGED).astype(bits.dtype) << _SHIFTS[part.dtype])
            bits[...] = np.where(np.isnan(part), tagged, bits)
    return result[()]
