"""What `jit` returns where the plain function returns a Python number.

It has the attributes of a NumPy scalar, and promotes as Python's number does: a step counter that goes round a loop
leaves float32 parameters as they are.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

NUMBER_OF_KIND: dict[str, type] = {"i": int, "f": float, "c": complex}  # by `dtype.kind`
_BASES: dict[type, Any] = {int: np.int64, float: np.float64, complex: np.complex128}
_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "or", "xor")
_UNARY = ("neg", "pos", "abs", "invert")


def _python(x: Any) -> Any:
    return x.item() if type(x) in PYTHON_TYPES else x


def _weakened(x: Any) -> Any:
    return _BY_BASE[type(x)](x) if type(x) in _BY_BASE else x


def _like(base: Any) -> type:
    def array_ufunc(self: Any, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*map(_python, inputs), **options)

    def binary(name: str, is_reflected: bool) -> Callable[[Any, Any], Any]:
        def apply(self: Any, other: Any) -> Any:
            stays_weak = type(other := _python(other)) in (bool, *_BASES)
            own = base(self) if stays_weak or type(other) in (list, tuple, str) else self.item()
            if name == "pow" and stays_weak and (own if is_reflected else other).real < 0:
                own = own * 1.0  # NumPy refuses a negative power of an integer
            result = getattr(operator, f"__{name}__")(*((other, own) if is_reflected else (own, other)))
            return _weakened(result) if stays_weak else result

        return apply

    def unary(name: str) -> Callable[[Any], Any]:
        return lambda self: _weakened(getattr(operator, name)(base(self)))

    members: dict[str, Any] = {f"__{name}__": unary(name) for name in _UNARY}
    for name in _BINARY:
        members |= {f"__{name}__": binary(name, False), f"__r{name}__": binary(name, True)}
    members |= {
        "__array_ufunc__": array_ufunc,
        "__divmod__": lambda self, other: (self // other, self % other),
        "__rdivmod__": lambda self, other: (other // self, other % self),
        "__deepcopy__": lambda self, memo: self,
        "__copy__": lambda self: self,
        "__reduce__": lambda self: (type(self.item()), (self.item(),)),  # a saved counter is Python's own again
        "__repr__": lambda self: repr(base(self)),
        "__slots__": (),
    }
    return type(base.__name__, (base,), members)


WEAK_TYPES: dict[Any, type] = {python: _like(base) for python, base in _BASES.items()}
PYTHON_TYPES = {weak: python for python, weak in WEAK_TYPES.items()}
_BY_BASE = {_BASES[python]: weak for python, weak in WEAK_TYPES.items()}
