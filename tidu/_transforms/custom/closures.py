"""Turns the traced arrays that functions close over into operands.

A rule may run long after the transform that traced its closure has finished. So the arrays are found when the call is
made, their values travel with the operands, and they hold whatever those have become while the rule runs.
"""

from __future__ import annotations

import gc
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType, FunctionType, GeneratorType, ModuleType
from typing import Any

from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.record.boundary import as_argument, kind_of
from tidu_rules.values import PrimitiveValue, Value

# The search runs at every call. An array that it misses is refused where it is used.
_MOST_VISITED = 5000
_LIBRARIES = frozenset(["tidu", "tidu_rules", "computegraph", "numpy", "scipy"])
_REBINDING = threading.RLock()


def closed_over(roots: Iterable[Any]) -> list[TracedArray]:
    """The live traced arrays that can be reached from `roots`, other than through a module's globals."""
    queue = list({id(root): root for root in roots}.values())
    seen, found = set(map(id, queue)), []
    for item in queue:
        if type(item) is TracedArray:
            if (
                not (isinstance(item._value, PrimitiveValue) and item._value.builder.closed)
                and item._unreadable is None
            ):
                found.append(item)
            continue
        for part in _parts(item):
            if id(part) not in seen and len(seen) < _MOST_VISITED and not isinstance(part, str | bytes):
                seen.add(id(part))
                queue.append(part)
    return found


def _parts(item: Any) -> Sequence[Any]:
    kind = type(item)
    if kind is FunctionType:
        return [*(item.__closure__ or ()), item.__defaults__, item.__kwdefaults__]
    if issubclass(kind, type | ModuleType | FrameType | GeneratorType):
        return ()
    if str(kind.__module__).partition(".")[0] in _LIBRARIES:
        held = getattr(item, "__dict__", {})
        return [held.get("__wrapped__"), held.get("_rules")]
    if issubclass(kind, list | tuple | dict | set) and len(item) > _MOST_VISITED:
        return ()
    return gc.get_referents(item)


@contextmanager
def rebound(arrays: Sequence[TracedArray], values: Sequence[Value]) -> Iterator[None]:
    """Within the block, `arrays` are read-only and hold `values`."""
    if not arrays:
        yield
        return
    # A compiled function's graph, and so its closures, are shared between threads.
    with _REBINDING:
        states = [array.__dict__ for array in arrays]
        for array, value in zip(arrays, values, strict=True):
            array.__dict__ = as_argument(value, kind_of(array)).__dict__
        try:
            yield
        finally:
            for array, state in zip(arrays, states):
                array.__dict__ = state
