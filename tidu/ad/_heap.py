"""Keeps the C library from handing a tape's memory back to the system after every gradient."""

from __future__ import annotations

import functools

import numpy as np

_BLOCK_BYTES = 30 << 20  # glibc's thresholds ignore a block of more than 32 MB


@functools.cache
def expect_large_arrays() -> None:
    """glibc keeps twice as much free memory as the largest block that it has seen freed, up to 32 MB. Otherwise each
    call faults in all its pages anew, which takes longer than the arithmetic. This block is never touched.
    """
    np.empty(_BLOCK_BYTES, np.uint8)
