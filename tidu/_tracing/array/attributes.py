"""The methods and attributes of NumPy's arrays and Python's numbers, which a traced array finds through `dispatch`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tidu._tracing.array import dispatch
from tidu._tracing.array.storage import Storage
from tidu_rules.errors import TraceError

Class = TypeVar("Class", bound=type)


class UnsupportedAttribute(TraceError, AttributeError):
    """Lets `hasattr` answer."""


def attribute(name: str, array: Storage) -> Any:
    found = dispatch.find(f"ndarray.{name}:get")
    if found is None:
        raise _without_memory(name)
    return found.function(array)


def _method(name: str) -> Callable[..., Any]:
    target = f"ndarray.{name}"

    def method(self: Storage, /, *arguments: Any, **options: Any) -> Any:
        if dispatch.find(target):
            return dispatch.call(target, self, (self, *arguments), options)
        return dispatch.fall_back(_without_memory(name), getattr(np.ndarray, name), self, (self, *arguments), options)

    method.__name__ = name
    return method


def _without_memory(name: str) -> TraceError:
    return UnsupportedAttribute(f"a traced array has no .{name}, since it has no memory of its own.")


def _number_attribute(name: str, x: Any) -> Any:
    """One that Python's numbers have, and arrays lack."""
    if x.ndim or not (hasattr(x.dtype.type, name) or hasattr(x.dtype.type().item(), name)):
        raise AttributeError(f"{x.dtype}{list(x.shape)} has no attribute {name!r}")
    if name == "is_integer":
        return lambda: np.isfinite(x) & (x == np.floor(x))
    error = UnsupportedAttribute(f".{name} needs the value of a traced number, and has no derivative.")
    return dispatch.fall_back(error, lambda known: getattr(known.item(), name), x, (x,), {})


def with_numpy_attributes(cls: Class) -> Class:
    """Adds those that `cls` lacks. A `__getattr__` would do, but it would slow down the reading of every attribute."""
    for name in {name for name in (*dir(float), *dir(int)) if name[0] != "_"} - set(dir(np.ndarray)):
        setattr(cls, name, property(functools.partial(_number_attribute, name)))
    for name in set(dir(np.ndarray)) - set(dir(cls)):
        if not name.startswith("_"):
            is_method = callable(getattr(np.ndarray, name))
            setattr(cls, name, _method(name) if is_method else property(functools.partial(attribute, name)))
    return cls
