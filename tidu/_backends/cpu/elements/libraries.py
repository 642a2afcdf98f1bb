"""Calls to the C library and to SciPy, one lane at a time. Both go by symbol, so object code holds no address."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence

import llvmlite.binding as llvm

from tidu._backends.cpu.elements.context import Context
from tidu._backends.cpu.elements.element import Complex, DType, llvm_type
from tidu._backends.cpu.llvm.builder import F64, I32, I64, Function, Value


def call_libm(name: str, c: Context, *operands: Value) -> Value:
    """The C function `name`, in the precision of the operands."""
    symbol = name + c.by_precision("f", "")
    return _each_lane(c.f, operands, lambda *lane: [c.f.call(symbol, lane[0].type, *lane)])[0]


def call_libm_where(name: str, c: Context, is_hard: Value, result: Value, *operands: Value) -> Value:
    """`result`, but for the rare lanes that are hard, which get the C function's answer."""
    mended = c.f.variable(result.type, result)
    with c.f.when(c.any_lane(is_hard), unlikely=True):
        mended.set(c.f.select(is_hard, call_libm(name, c, *operands), result))
    return mended.get()


def call_complex_libm(name: str, c: Context, z: Complex) -> Complex:
    """Always in double precision, where System V and Arm both pass a complex number as two doubles."""
    f, pair = c.f, "{double, double}"
    f.module.globals[name] = f"declare {pair} @{name}(double, double)"

    def call(real: Value, imag: Value) -> list[Value]:
        returned = f.emit(F64, f"call {pair} @{name}({real}, {imag})").text
        return [f.emit(F64, f"extractvalue {pair} {returned}, {part}") for part in (0, 1)]

    parts = _each_lane(f, [f.convert("fpext", part, F64) for part in z], call)
    return Complex(*(f.convert("fptrunc", part, llvm_type(c.dtype)) for part in parts))


def call_scipy(symbol: str, dtype: DType, c: Context, *operands: Value) -> Value:
    """A function that `scipy_symbol` has named, in double precision. `dtype` is that of the result."""
    f = c.f
    skip_dispatch = f.constant(I32, 1)  # Cython gives every `cpdef` function this last parameter
    wide = [x if x.type.scalar == I64 else f.convert("fpext", x, F64) for x in operands]
    (result,) = _each_lane(f, wide, lambda *lane: [f.call(symbol, F64, *lane, skip_dispatch)])
    return f.convert("fptrunc", result, llvm_type(dtype))


@functools.cache
def scipy_symbol(name: str, kinds: str) -> str | None:
    """Makes `scipy.special.<name>` known to the linker. None if SciPy exports no such function.

    `kinds` has an `f` for each operand that is a double, and an `i` for each that is a 64-bit integer.
    """
    from scipy.special import cython_special

    capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    parameters = "".join("double, " if kind == "f" else "Py_ssize_t, " for kind in kinds)
    signature, symbol = f"double ({parameters}int __pyx_skip_dispatch)".encode(), f"tidu_scipy_{name}_{kinds}"
    for exported, capsule in cython_special.__pyx_capi__.items():
        # A function of several types is exported once for each, under a numbered prefix.
        if exported.removeprefix("__pyx_fuse_").lstrip("0123456789_") == name and capsule_name(capsule) == signature:
            llvm.add_symbol(symbol, capsule_pointer(capsule, signature))
            return symbol
    return None


def _each_lane(f: Function, operands: Sequence[Value], function: Callable[..., list[Value]]) -> list[Value]:
    """Maps `function` in a loop, so that the code is no longer for more lanes. Results replace the last operands."""
    lanes = operands[0].type.lanes
    if lanes == 1:
        return function(*operands)
    slots = [f.stack(operand.type.scalar, lanes) for operand in operands]
    for operand, slot in zip(operands, slots):
        f.store(operand, slot)
    with f.loop(0, lanes) as lane:
        results = function(*(f.load(operand.type.scalar, slot, lane) for operand, slot in zip(operands, slots)))
        for result, slot in zip(results, slots[-len(results) :]):
            f.store(result, slot, lane)
    return [f.load(operands[-1].type, slot) for slot in slots[-len(results) :]]
