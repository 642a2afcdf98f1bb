"""What becomes of the plain arrays that NumPy makes inside a transform."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu._array.traced_array import TracedArray, asarray
from tidu_rules.sizes import Size
from tidu_rules.values import PrimitiveValue


def is_dynamic(data: Any) -> bool:
    """Whether nested lists hold something that NumPy alone cannot compute with."""
    if type(data) in (list, tuple):
        return any(map(is_dynamic, data))
    return type(data) is Size or (type(data) is TracedArray and isinstance(data._read(), PrimitiveValue))


def adopted(result: Any, given: tuple[Any, ...], borrow: bool = False) -> Any:
    """`result`, with its new numeric arrays made traced. A view of something `given` stays plain, unless `borrow`."""
    if isinstance(result, tuple) or type(result) is list:
        return getattr(type(result), "_make", type(result))([adopted(item, given) for item in result])
    if type(result) is not np.ndarray or result.dtype.kind not in "biufc" or not result.dtype.isnative:
        return result
    if not result.flags.writeable or any(_shares(result, x) for x in given):
        return asarray(result) if borrow else result
    array = TracedArray(result if result.ndim else result[()])
    array._c_ordered, array._zero_d = result.flags.c_contiguous, True
    return array


def _shares(result: np.ndarray, data: Any) -> bool:
    if result is data:
        return True
    if type(data) is tuple:  # the out= of a ufunc
        return any(result is item for item in data)
    if result.base is None or type(data) in (TracedArray, list, int, float, str):
        return False
    return np.may_share_memory(result, data) if type(data) is np.ndarray else _is_a_buffer(data)


def _is_a_buffer(data: Any) -> bool:
    return not np.isscalar(data) and (isinstance(data, bytearray | memoryview) or hasattr(data, "__array__"))
