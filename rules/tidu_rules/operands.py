"""From what a primitive is called with, to the values that it is applied to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tidu_rules.errors import TraceError
from tidu_rules.scope import SCOPE
from tidu_rules.sizes import Size
from tidu_rules.sparse import is_sparse, is_traced_sparse
from tidu_rules.values import Handle, PrimitiveValue, Value, capture


def as_operand(data: Any) -> Any:
    """A symbolic size, or a list with traced entries, as one traced array. Anything else as it is."""
    if type(data) is not list:
        return data.as_number() if isinstance(data, Size) else data
    items = list(map(as_operand, data))
    return np.stack(items) if any(isinstance(item, Handle) for item in items) else data


def operand_values(name: str, arrays: Sequence[Any], is_outside_code: bool) -> list[Value]:
    """A Python float takes the precision of the other operands, as it would in NumPy."""
    if any(x is None for x in arrays):
        raise TraceError(f"{name} was given None, which is not an array.")
    # Without a transform nothing keeps an operand, and outside code is never handed one that it can write to.
    is_direct = is_outside_code and SCOPE.get() is None and not any(isinstance(x, _TRACED) for x in arrays)
    take = _as_it_is if is_direct else capture
    values = [x._read() if isinstance(x, Handle) else x if isinstance(x, PrimitiveValue) else take(x) for x in arrays]
    weak = [(getattr(x, "_weak", None) or type(x)) in (float, complex) for x in arrays]
    if not any(weak):
        return values
    strong = [value.dtype for value, flag in zip(values, weak) if not flag and value.dtype.kind in "fc"]
    precision = np.finfo(np.result_type(*strong)).dtype if strong else np.dtype(float)
    for position, x in enumerate(arrays):
        dtype = np.result_type(precision, 1j) if values[position].dtype.kind == "c" else precision
        if weak[position] and values[position].dtype != dtype:
            traced = getattr(x, "astype", None) if isinstance(x, Handle) else None
            values[position] = traced(dtype)._read() if traced else dtype.type(x)
    return values


_TRACED = Handle, PrimitiveValue


def _as_it_is(data: Any) -> Value:
    if type(data) is np.ndarray and data.ndim and data.dtype.kind in "biufc" and data.dtype.isnative:
        return data
    return data if is_sparse(data) and not is_traced_sparse(data) else capture(data)
