"""How the elements of each dtype sit in registers."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tidu._backends.cpu.llvm.builder import F32, F64, I1, INTEGERS, Function, Type, Value

DType: TypeAlias = np.dtype[Any]


class Complex(NamedTuple):
    """Complex lanes, with the parts in separate registers."""

    real: Value
    imag: Value


Element: TypeAlias = Value | Complex


def real_only(element: Element) -> Value:
    """An element whose dtype is known not to be complex."""
    assert not isinstance(element, Complex)
    return element


def has_registers(dtype: DType) -> bool:
    """Whether generated code can compute in `dtype`. It cannot in half or extended precision."""
    return dtype.isnative and (dtype.kind in "biu" or dtype.char in "fdFD")


def llvm_type(dtype: DType) -> Type:
    """The scalar register type of `dtype`, or of one part if it is complex."""
    if dtype.kind in "iu" or not has_registers(dtype):  # half and extended precision are only ever copied, as bits
        return INTEGERS[8 * part_dtype(dtype).itemsize]
    return {"?": I1, "f": F32, "F": F32, "d": F64, "D": F64}[dtype.char]


def part_dtype(dtype: DType) -> DType:
    """The dtype of the real part."""
    return np.dtype(dtype.char.lower()) if dtype.kind == "c" else dtype


def constant(f: Function, dtype: DType, number: Any, lanes: int) -> Element:
    """`number`, converted to `dtype`, in every lane."""
    type = llvm_type(dtype).times(lanes)
    with np.errstate(all="ignore"):
        value = np.asarray(number).astype(dtype).item()
    if dtype.kind == "c":
        return Complex(f.constant(type, value.real), f.constant(type, value.imag))
    return f.constant(type, value)
