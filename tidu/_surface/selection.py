"""Choosing between arrays, entry by entry."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu._array import operands
from tidu._array.dispatch import implements
from tidu._array.traced_array import TracedArray
from tidu_rules.builder import apply
from tidu_rules.primitives import conversion
from tidu_rules.values import Value


def promote(*arguments: Any) -> list[Value]:
    """The values of `arguments` in their common dtype, with Python scalars weak."""
    values = [x if type(x) in (int, float, complex) else operands.as_value(x) for x in arguments]
    weak = [type(x) if type(x) in (int, float, complex) else getattr(x, "_weak", None) for x in arguments]
    dtype = np.result_type(*[kind() if kind else value.dtype for kind, value in zip(weak, values)])
    return [operands.cast(value, dtype) if hasattr(value, "dtype") else dtype.type(value) for value in values]


@implements(np.where)
def where(condition: Any, x: Any, y: Any, /) -> Any:
    chooser = operands.cast(operands.as_value(condition), np.dtype(bool))
    result = TracedArray(apply(conversion.where.bind(), [chooser, *promote(x, y)])[0])
    result._inherit_order((condition, x, y))
    return result
