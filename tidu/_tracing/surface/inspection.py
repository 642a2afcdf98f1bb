"""Questions about an array's type and memory, whose answers need no values."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.traced_array import TracedArray
from tidu_rules.errors import TraceError
from tidu_rules.sizes import element_count
from tidu_rules.values import known_value

implements(np.shape)(lambda a: a.shape)
implements(np.ndim)(lambda a: a.ndim)
implements(np.iscomplexobj)(lambda x: x.dtype.kind == "c")
implements(np.isrealobj)(lambda x: x.dtype.kind != "c")


def _as_text(function: Any, a: Any, /, *arguments: Any, **options: Any) -> str:
    known = known_value(a._read())
    return repr(a) if known is None else function(np.asarray(known), *arguments, **options)


for _printer in (np.array_repr, np.array_str, np.array2string):
    implements(_printer)(functools.partial(_as_text, _printer))


@implements(np.size)
def size(a: Any, axis: Any = None) -> Any:
    return a.size if axis is None else element_count(a.shape[i] for i in normalize_axis_tuple(axis, a.ndim))


def _by_dtype(function: Any, *arguments: Any, **options: Any) -> Any:
    typed = [(x._weak or x.dtype.type)() if type(x) is TracedArray else x for x in arguments]
    return function(*[np.asarray(x) for x in typed] if function is np.common_type else typed, **options)


for _function in (np.result_type, np.can_cast, np.common_type):
    implements(_function)(functools.partial(_by_dtype, _function))


def _places(a: Any) -> Any:
    """The position in its owner of each entry of a view. The parts of a complex entry have one each."""
    if a._view is not None:
        return a._view.selection.get(_places(a._view.parent))
    numbers = np.arange(a.size).reshape(a.shape)
    return numbers + 1j * (numbers + a.size) if a.dtype.kind == "c" else numbers


@implements(np.may_share_memory)
def may_share_memory(a: Any, b: Any, /, max_work: Any = None) -> bool:
    if plain := [x for x in (a, b) if type(x) is not TracedArray]:
        # What np.asarray makes of a traced array is read-only, and stands for the same memory.
        return type(plain[0]) is np.ndarray and not plain[0].flags.writeable
    first, second = a._owner, b._owner
    return first is second or any(alias is second for alias in first._aliases())


@implements(np.shares_memory)
def shares_memory(a: Any, b: Any, /, max_work: Any = None) -> bool:
    if type(a) is not type(b) or not may_share_memory(a, b):
        return False
    if a._owner is not b._owner:
        raise TraceError("whether these arrays share memory depends on a layout that is not known here.")
    first, second = (np.append(x.real, x.imag) if x.dtype.kind == "c" else x for x in (_places(a), _places(b)))
    return bool(np.isin(first, second).any())


@implements("namespace", aliases=True)
def namespace(api_version: str | None = None) -> Any:
    np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]  # refuses a version it lacks
    return importlib.import_module("tidu.numpy")
