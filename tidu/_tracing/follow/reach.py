"""Whether a traced value can be reached from some objects."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator, Sequence
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tidu._tracing.array.labelled import Labelled
from tidu._tracing.array.python_numbers import PYTHON_TYPES
from tidu._tracing.array.traced_array import TracedArray
from tidu_rules.sizes import SIZES
from tidu_rules.source import is_installed, is_tidus
from tidu_rules.values import PrimitiveValue, current

NUMBERS = frozenset([bool, int, float, complex, *np.sctypeDict.values(), *PYTHON_TYPES])
_LEAVES = NUMBERS | {str, bytes, type(None), type(...), range, np.ufunc, BuiltinFunctionType, CodeType, FrameType}
# The search runs at every call into a library. A traced value that it misses is refused where it is used.
_MOST_VISITED = 5000


def is_dynamic(data: Any) -> bool:
    """Whether nested lists and slices hold something that NumPy alone cannot compute with."""
    kind = type(data)
    if kind is TracedArray:
        return isinstance(data._read() if data._borrowed else data._owner._value, PrimitiveValue) or (
            data._view is not None and isinstance(data._read(), PrimitiveValue)
        )
    if kind is list or kind is tuple:
        return (len(data) < 8 or not _LEAVES.issuperset(map(type, data))) and any(map(is_dynamic, data))
    if kind is Labelled:
        return is_dynamic(data._entries)
    if kind is slice:
        return is_dynamic((data.start, data.stop, data.step))
    return kind in SIZES or (kind is np.ndarray and current(data) is not data)


def with_shadows(data: Any) -> Any:
    """`data`, with `current` applied throughout its lists and tuples. What does not change is the same object."""
    if type(data) not in (list, tuple):
        return current(data)
    items = list(map(with_shadows, data))
    return data if all(map(lambda new, old: new is old, items, data)) else type(data)(items)


def reaches_traced(roots: Iterable[Any]) -> bool:
    return any(is_dynamic(x) for x in objects_within(roots) if type(x) in (TracedArray, np.ndarray, *SIZES))


def reaches_shadowed(roots: Iterable[Any]) -> bool:
    return any(type(x) is np.ndarray and current(x) is not x for x in objects_within(roots))


def objects_within(roots: Iterable[Any]) -> Iterator[Any]:
    """All but numbers and text, in containers, attributes, closures, and the globals that a user's code names."""
    queue = list(roots)
    seen: set[int] = set()
    for item in queue:
        kind = type(item)
        if kind is TracedArray or kind is np.ndarray or kind in SIZES:
            yield item
        elif kind not in _LEAVES and id(item) not in seen and len(seen) < _MOST_VISITED:
            seen.add(id(item))
            yield item
            parts = _parts(item)
            queue += () if _LEAVES.issuperset(map(type, parts)) else parts


def _parts(item: Any) -> Sequence[Any]:
    kind = type(item)
    if kind is FunctionType:
        code, namespace = item.__code__, item.__globals__
        if is_tidus(code.co_filename):
            return ()
        named = () if is_installed(code.co_filename) else [namespace.get(name) for name in names_in_code(code)]
        return [*(item.__closure__ or ()), item.__defaults__, item.__kwdefaults__, *named]
    if kind is list or kind is tuple:
        return item
    if issubclass(kind, type | ModuleType):
        return ()
    if str(kind.__module__).partition(".")[0] in ("tidu", "tidu_rules", "computegraph"):
        return item._traced_parts() if hasattr(kind, "_traced_parts") else ()
    return gc.get_referents(item)


def names_in_code(code: CodeType) -> set[str]:
    """The globals and attributes that `code`, and the functions defined in it, may read."""
    inner = (names_in_code(constant) for constant in code.co_consts if type(constant) is CodeType)
    return set(code.co_names).union(*inner)
