"""What `jit` returns where the plain function returns a Python number.

It has the attributes of a NumPy scalar, and promotes as Python's number does: a step counter that goes round a loop
leaves float32 parameters as they are.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np


def _python(x: Any) -> Any:
    return x.item() if type(x) in PYTHON_TYPES else x


def _like(python: type, base: Any) -> type:
    def array_ufunc(self: Any, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*map(_python, inputs), **options)

    def binary(name: str, is_reflected: bool) -> Any:
        def apply(self: Any, other: Any) -> Any:
            stays_weak = type(other := _python(other)) in (bool, *WEAK_TYPES)
            own = base(self) if stays_weak or type(other) in (list, tuple, str) else self.item()
            result = getattr(operator, name)(*((other, own) if is_reflected else (own, other)))
            return _BY_BASE.get(type(result), lambda x: x)(result) if stays_weak else result

        return apply

    members = {"__array_ufunc__": array_ufunc, "__slots__": (), "__repr__": lambda self: repr(base(self))}
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
        members |= {f"__{name}__": binary(name, False), f"__r{name}__": binary(name, True)}
    members["__neg__"] = lambda self: type(self)(-base(self))
    return type(base.__name__, (base,), members)


_BASES = {int: np.int64, float: np.float64, complex: np.complex128}
WEAK_TYPES: dict[Any, type] = {python: _like(python, base) for python, base in _BASES.items()}
PYTHON_TYPES = {weak: python for python, weak in WEAK_TYPES.items()}
_BY_BASE = {_BASES[python]: weak for python, weak in WEAK_TYPES.items()}
