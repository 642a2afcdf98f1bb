"""Which entries of a cotangent are in use. Most are never needed, so they are worked out only on demand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tidu_rules.builder import apply
from tidu_rules.primitives.logic import logical_or
from tidu_rules.values import Value

_OR = logical_or.bind()
_FEW_ENTRIES = 10_000  # a longer product wakes OpenBLAS's threads, and waits for them on a busy machine


class Mask:
    """The boolean array `compute(*data, *parents)[0]`."""

    __slots__ = ("_compute", "_data", "_parents", "_value")

    def __init__(self, compute: Callable[..., Sequence[Value]], data: Sequence[Value], parents: Sequence[Mask]) -> None:
        self._compute, self._data, self._parents = compute, data, parents
        self._value: Any = None

    def value(self) -> Value:
        pending = [self]
        while pending:
            mask = pending.pop()
            waiting = [parent for parent in mask._parents if parent._value is None]
            if waiting:
                pending += [mask, *waiting]
            elif mask._value is None:
                (mask._value,) = mask._compute(*mask._data, *[parent._value for parent in mask._parents])
                mask._data = mask._parents = ()
        return self._value


def either(a: Mask, b: Mask) -> Mask:
    """The mask of a sum."""
    return a if a is b else Mask(_join, (), (a, b))


def has_nan(array: Any) -> bool:
    """Without a NaN, a mask would change nothing. `None` is zero."""
    if array is None:
        return False
    if array.size > _FEW_ENTRIES:
        total = np.maximum.reduce(array, None)
    else:
        total = np.vdot(array, array) if array.ndim else array
    return bool(total != total)


def _join(*masks: Value) -> Sequence[Value]:
    return apply(_OR, masks)
