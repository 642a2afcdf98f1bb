"""A C function of scalars that an author has given, and which applications of a primitive it can serve."""

from __future__ import annotations

import ctypes
import gc
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tidu_rules.errors import RuleError
from tidu_rules.types import ArrayType, broadcast_shape

_C_TYPES = {"double": "d", "float": "f", "int": "i", "long": "l", "long long": "q", "unsigned int": "I"}
_C_TYPES |= {"unsigned long": "L", "size_t": "P", "Py_ssize_t": "p", "npy_intp": "p", "intptr_t": "p"}
_C_TYPES |= {"int32_t": "i4", "int64_t": "i8", "uint32_t": "u4", "uint64_t": "u8"}
_NUMBER_CODES = frozenset("dfilqILQ")  # ctypes and NumPy give these the same meaning
_FunctionPointer: Any = ctypes.CFUNCTYPE(None).__base__
_SUPPORTED = "It must take and return double, float, or integers of 32 or 64 bits"


@dataclass(frozen=True, eq=False)
class NativeFunction:
    """`result function(*parameters, *fixed)` at `address`, which is valid for as long as `owner` lives.

    ctypes prints what a function made from a Python `callback` raises, and returns an arbitrary number. So such a
    callback is called directly.
    """

    owner: Any
    address: int
    parameters: tuple[np.dtype[Any], ...]
    result: np.dtype[Any]
    fixed: tuple[np.integer[Any], ...] = ()
    callback: Callable[..., Any] | None = None

    def mismatch(self, operands: Sequence[ArrayType], results: Sequence[ArrayType]) -> str | None:
        """Why calling it on each entry would not give `results`, if it would not. It may work in more precision."""
        dtypes = [x.dtype for x in operands]
        takes = len(dtypes) == len(self.parameters) and all(map(np.can_cast, dtypes, self.parameters))
        gives = [y.dtype for y in results] in ([self.result], [np.float32 if self.result.kind == "f" else self.result])
        if takes and gives and results[0].shape == broadcast_shape(*operands):
            return None
        own, given, wanted = (", ".join(map(str, each)) for each in (self.parameters, operands, results))
        return f"its native function maps ({own}) to {self.result}, and this maps ({given}) to ({wanted})"

    def call_back(self, *operands: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
        """The `callback` of each entry, with the conversions that ctypes makes."""
        assert self.callback is not None
        entries = np.broadcast(*[x.astype(wanted) for x, wanted in zip(operands, self.parameters)])
        returned = np.ctypeslib.as_ctypes_type(self.result)
        numbers = [returned(self.callback(*[x.item() for x in entry])).value for entry in entries]
        return np.array(numbers, dtype).reshape(entries.shape)


def native_function(function: Any, name: str) -> NativeFunction:
    """From a ctypes function, an object that has one as `.ctypes` as Numba's does, or a `LowLevelCallable`."""
    try:
        if isinstance(function, getattr(sys.modules.get("scipy"), "LowLevelCallable", ())):
            return _from_scipy(function)
        return _from_ctypes(function)
    except ValueError as error:
        raise RuleError(f"{name}.def_native cannot use this function: {error}.") from None


def _from_ctypes(owner: Any) -> NativeFunction:
    pointer: Any = getattr(owner, "ctypes", owner)
    if not isinstance(pointer, _FunctionPointer):
        raise ValueError(f"a {type(owner).__name__} is no ctypes function, Numba cfunc or scipy.LowLevelCallable")
    if not pointer.argtypes:
        raise ValueError("it declares no parameters. Set its argtypes and its restype")
    for kind in (pointer.restype, *pointer.argtypes):
        if getattr(kind, "_type_", None) not in _NUMBER_CODES or not issubclass(kind, ctypes._SimpleCData):
            raise ValueError(f"its signature has {getattr(kind, '__name__', kind)}. {_SUPPORTED}")
    result, *parameters = (np.dtype(kind._type_) for kind in (pointer.restype, *pointer.argtypes))
    return NativeFunction((owner, pointer), _address(pointer), tuple(parameters), result, (), _callback(pointer))


def _from_scipy(function: Any) -> NativeFunction:
    """SciPy passes its `user_data` as a last `void *`, and Cython gives a `cpdef` function a last flag."""
    capsule, signature = tuple.__getitem__(function, 0), function.signature
    result, _, rest = signature.partition("(")
    names, callback = [part.strip() for part in rest.removesuffix(")").split(",")], _callback(function.function)
    fixed: tuple[np.integer[Any], ...] = ()
    if names[-1] in ("void *", "int __pyx_skip_dispatch"):
        data = _from_capsule("PyCapsule_GetContext", capsule)
        fixed = (np.uint64(data or 0),) if names.pop() == "void *" else (np.int32(1),)
        if (original := callback) is not None:
            callback = lambda *numbers: original(*numbers, data)  # noqa: E731
    if not names or not _C_TYPES.keys() >= {result.strip(), *names}:
        raise ValueError(f"its signature is {signature}. {_SUPPORTED}")
    address = _address(function.function) if isinstance(function.function, _FunctionPointer) else None
    address = address or _from_capsule("PyCapsule_GetPointer", capsule, signature.encode())
    parameters = tuple(np.dtype(_C_TYPES[name]) for name in names)
    return NativeFunction(function, address, parameters, np.dtype(_C_TYPES[result.strip()]), fixed, callback)


def _from_capsule(getter: str, capsule: Any, *name: bytes) -> Any:
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, *[ctypes.c_char_p] * len(name))
    return prototype((getter, ctypes.pythonapi))(capsule, *name)


def _address(pointer: Any) -> int:
    if pointer._flags_ & ctypes.PyDLL._func_flags_ & ~ctypes.CDLL._func_flags_ and _callback(pointer) is None:
        raise ValueError("it is declared to need the GIL, which compiled code does not hold")
    if not (address := ctypes.c_void_p.from_address(ctypes.addressof(pointer)).value):
        raise ValueError("it is a null pointer")
    return address


def _callback(pointer: Any) -> Callable[..., Any] | None:
    """The Python function behind a ctypes pointer, if there is one. Only the garbage collector is shown it."""
    kept = getattr(pointer, "_objects", None)
    for thunk in kept.values() if type(kept) is dict else [kept]:
        if type(thunk).__name__ == "CThunkObject":
            held = gc.get_referents(thunk)  # the tuple of its parameters' types, then the function
            return held[list(map(type, held)).index(tuple) + 1]
    return None
