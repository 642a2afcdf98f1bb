"""The C APIs of CPython and NumPy: the addresses of functions, and the places of fields."""

from __future__ import annotations

import ctypes
import importlib
import sys
from typing import Any

# Native code reads objects' fields directly. It knows the usual 64-bit header, and relies on the GIL.
OBJECTS_ARE_KNOWN = sys.implementation.name == "cpython" and object.__basicsize__ == 16 and sys.byteorder == "little"

# Positions in words: of any object's type, of a scalar's number, and of the fields of an array.
TYPE, SCALAR_VALUE = 1, 2
DATA, NDIM, SHAPE, DTYPE, FLAGS = 2, 3, 4, 7, 8
LOOPS, LOOP_DATA = 4, 5  # of a ufunc's tables, which have an entry for each of its `types`

# Positions in NumPy's table of functions, which are part of its stable ABI.
_NUMPY = {
    "PyArray_Scalar": 60,
    "PyArray_NewFromDescr": 94,
    "PyArray_EquivTypes": 182,
    "PyDataMem_SetHandler": 304,
    "PyDataType_GetArrFuncs": 365,
}
_DEFAULT_SORT = 33  # likewise, in a dtype's `PyArray_ArrFuncs`


def address_of(name: str) -> int:
    if name not in _NUMPY:
        return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
    table = capsule_pointer(importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API)
    return ctypes.c_int64.from_address(table + 8 * _NUMPY[name]).value


def sort_function(dtype: Any) -> int:
    """The address of `int sort(void *start, npy_intp count, void *unused)`, or 0. For numbers it needs no GIL."""
    functions = function("PyDataType_GetArrFuncs", ctypes.c_void_p, ctypes.py_object)(dtype)
    return ctypes.c_int64.from_address(functions + 8 * _DEFAULT_SORT).value


def capsule_name(capsule: object) -> bytes:
    """For a function that Cython exports, this is its C signature."""
    return function("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)(capsule)


def capsule_pointer(capsule: object) -> int:
    pointer = function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return pointer(capsule, capsule_name(capsule))


def function(name: str, result: Any, *parameters: Any) -> Any:
    """A callable of our own: the types that are set on those of `ctypes.pythonapi` are shared by the whole process."""
    return ctypes.PYFUNCTYPE(result, *parameters)(address_of(name))
