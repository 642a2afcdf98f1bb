"""Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3", 2011).

It is written in NumPy's integer arithmetic, so it runs as it is on plain arrays, and is traced like any user's code.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu._tracing.array.operands import as_value
from tidu._tracing.array.traced_array import TracedArray
from tidu_rules.primitives.sources import iota
from tidu_rules.scope import SCOPE
from tidu_rules.sizes import Dim
from tidu_rules.values import known_value

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA


def threefry(key: Any, first: Any, second: Any) -> tuple[Any, Any]:
    """Enciphers the counters whose two words are the uint32 vectors `first` and `second`."""
    words = [key[:1], key[1:], key[:1] ^ key[1:] ^ _KEY_PARITY]  # vectors, since NumPy warns when a scalar wraps
    first, second = first + words[0], second + words[1]
    for group in range(1, 6):
        for rotation in _ROTATIONS[(group - 1) % 2]:
            first = first + second
            second = ((second << rotation) | (second >> (32 - rotation))) ^ first
        first, second = first + words[group % 3], second + (words[(group + 1) % 3] + group)
    return first, second


def blocks(key: Any, count: Dim) -> tuple[Any, Any]:
    """The two words that `key` gives to each counter from 0 up to `count`."""
    operation, scope = iota.bind(size=count), SCOPE.get()
    if scope is not None and scope.staging is not None and known_value(as_value(key)) is None:
        counters: Any = TracedArray(scope.staging.apply(operation, ())[0])  # compiled code counts, and stores no table
    else:
        counters = iota(size=count)
    return threefry(key, (counters >> 32).astype(np.uint32), counters.astype(np.uint32))
