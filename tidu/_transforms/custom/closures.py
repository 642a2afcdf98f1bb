"""Turns the traced arrays that functions close over into operands.

A rule may run long after the transform that traced its closure has finished. So the arrays are found when the call is
made, their values travel with the operands, and they hold whatever those have become while the rule runs.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.follow.reach import objects_within
from tidu._tracing.record.boundary import as_argument, kind_of
from tidu_rules.values import PrimitiveValue, Value

REBINDING = threading.RLock()


def closed_over(roots: Iterable[Any]) -> list[TracedArray]:
    """The live traced arrays that can be reached from `roots`. One that is missed is refused where it is used."""
    arrays = {id(array): array for array in objects_within(roots) if type(array) is TracedArray}
    return [
        array
        for array in arrays.values()
        if not (isinstance(array._value, PrimitiveValue) and array._value.builder.closed) and array._unreadable is None
    ]


@contextmanager
def rebound(arrays: Sequence[TracedArray], values: Sequence[Value]) -> Iterator[None]:
    """Within the block, `arrays` are read-only and hold `values`."""
    if not arrays:
        yield
        return
    # A compiled function's graph, and so its closures, are shared between threads.
    with REBINDING:
        states = [array.__dict__ for array in arrays]
        for array, value in zip(arrays, values, strict=True):
            array.__dict__ = as_argument(value, kind_of(array)).__dict__
        try:
            yield
        finally:
            for array, state in zip(arrays, states):
                array.__dict__ = state
