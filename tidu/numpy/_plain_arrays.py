"""What becomes of the plain arrays that NumPy makes inside a transform."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.follow.numpy_calls import is_numeric


def adopted(result: Any, given: tuple[Any, ...], borrow: bool = False) -> Any:
    """`result`, with its new numeric arrays made traced. A view of something `given` stays plain, unless `borrow`."""
    if isinstance(result, tuple) or type(result) is list:
        return getattr(type(result), "_make", type(result))([adopted(item, given) for item in result])
    if not is_numeric(result):
        return result
    if not result.flags.writeable or any(_shares(result, x) for x in given):
        return TracedArray._borrowing(result) if borrow else result
    array = TracedArray(result if result.ndim else result[()])
    array._c_ordered, array._zero_d = result.flags.c_contiguous, True
    return array


def _shares(result: np.ndarray, data: Any) -> bool:
    if result is data:
        return True
    if type(data) is tuple:  # the out= of a ufunc
        return any(result is item for item in data)
    if type(data) is TracedArray or np.isscalar(data) or isinstance(data, type):
        return False
    if isinstance(data, np.ndarray | bytearray | memoryview) or hasattr(data, "__array__"):
        return np.may_share_memory(result, data)
    return result.base is not None and not isinstance(result.base, np.ndarray)  # memory that NumPy did not allocate
