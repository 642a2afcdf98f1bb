"""The methods and attributes of NumPy's arrays and Python's numbers, which a traced array finds through `dispatch`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tidu._tracing.array import dispatch
from tidu._tracing.array.storage import Storage
from tidu_rules.errors import Error, TraceError
from tidu_rules.source import raising_source

Class = TypeVar("Class", bound=type)
# What to write for the attributes that arrays have in JAX and PyTorch.
_IN_PLACE_OF = {
    "at": "For x.at[i].set(v) write `y = x.copy()` and then `y[i] = v`; for .add(v), `np.add.at(y, i, v)`.",
    "block_until_ready": "Leave it out: a call returns when it is done.",
    "detach": "Write tidu.stop_gradient(x).",
    "clone": "Write x.copy().",
    "backward": "Return the loss, and call tidu.grad(f)(x).",
}


class UnsupportedAttribute(TraceError, AttributeError):
    """Lets `hasattr` answer."""


def translate_attribute(error: AttributeError) -> None:
    """Raises an error that says what to write, if `error` is about an attribute of another library's arrays."""
    is_about_array = isinstance(error.obj, np.ndarray | np.generic | float) and not isinstance(error, Error)
    if is_about_array and error.name in _IN_PLACE_OF:
        message = f"tidu's arrays are NumPy's, which have no .{error.name}. {_IN_PLACE_OF[error.name]}"
        raise UnsupportedAttribute(message, raising_source(error)).with_traceback(error.__traceback__) from None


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
