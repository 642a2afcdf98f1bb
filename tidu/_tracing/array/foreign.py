"""Tells the arrays of other libraries, which mean more than their entries: units, labels, a mask."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from tidu._tracing.array.storage import Storage
from tidu_rules.caches import BoundedCache
from tidu_rules.errors import TraceError
from tidu_rules.sizes import Size
from tidu_rules.values import is_special_subclass

_OVERRIDES: BoundedCache[type, bool] = BoundedCache(4096)


def is_foreign(x: Any) -> bool:
    """Whether NumPy would leave an operation to this operand."""
    known = _OVERRIDES.get(type(x))
    return _OVERRIDES.keep(type(x), _overrides_numpy(type(x))) if known is None else known


def _overrides_numpy(kind: type) -> bool:
    if issubclass(kind, np.ndarray):
        return is_special_subclass(kind)
    pandas = sys.modules.get("pandas")
    by_position = (pandas.Index, pandas.api.extensions.ExtensionArray) if pandas else ()
    if issubclass(kind, (Storage, Size, *by_position)):
        return False
    return hasattr(kind, "__array_ufunc__") or hasattr(kind, "__array_function__") or takes_operators(kind)


def takes_operators(kind: type) -> bool:
    """Whether an array leaves `array + other` to the other's reflected method, as it does for a sparse matrix."""
    if hasattr(kind, "__array_ufunc__"):
        return kind.__array_ufunc__ is None
    priority = getattr(kind, "__array_priority__", 0)
    return isinstance(priority, int | float) and priority > 0


def require_on_host(x: Any) -> None:
    if hasattr(type(x), "__cuda_array_interface__"):
        raise TraceError(
            "an array on a GPU can only be an argument of an outermost jit with backend=tidu.Backend.CUDA. Pass it "
            "that way, or copy it to the host."
        )


def foreign_among(items: Iterable[Any]) -> list[Any]:
    """Also those in the lists and tuples among `items`, which is as far down as NumPy's functions look."""
    found: list[Any] = []
    for item in items:
        if type(item) is list or type(item) is tuple:
            found += filter(is_foreign, item)
        elif is_foreign(item):
            found.append(item)
    return found
