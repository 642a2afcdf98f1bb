"""Calls to the C library and to SciPy, one lane at a time. Both go by symbol, so object code holds no address."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence

import llvmlite.binding as llvm

from tidu._backends.cpu.elements.context import Context
from tidu._backends.cpu.elements.element import Complex, llvm_type
from tidu._backends.cpu.llvm.builder import F64, I32, I64, PTR, VOID, Function, Value
from tidu._backends.cpu.runtime import c_api

_ZETA_LOOP, _ZETA_DATA = "tidu_scipy_zeta_loop", "tidu_scipy_zeta_data"


def call_libm(name: str, c: Context, *operands: Value) -> Value:
    """The C function `name`, in the precision of the operands."""
    symbol = name + c.by_precision("f", "")
    return _each_lane(c.f, operands, lambda *lane: [c.f.call(symbol, lane[0].type, *lane)])[0]


def call_libm_where(name: str, c: Context, is_hard: Value, result: Value, *operands: Value) -> Value:
    """`result`, but for the rare lanes that are hard, which get the C function's answer."""
    return c.where_needed(is_hard, lambda: call_libm(name, c, *operands), result, unlikely=True)


def call_complex_libm_where(name: str, c: Context, is_hard: Value, result: Complex, *operands: Complex) -> Complex:
    """As `call_libm_where`, on complex numbers."""
    mended = [c.f.variable(part.type, part) for part in result]
    with c.f.when(c.any_lane(is_hard), unlikely=True):
        for variable, part, exact in zip(mended, result, _call_complex_libm(name, c, *operands)):
            variable.set(c.f.select(is_hard, exact, part))
    return Complex(*[variable.get() for variable in mended])


def _call_complex_libm(name: str, c: Context, *operands: Complex) -> Complex:
    """Always in double precision, where System V and Arm both pass a complex number as two doubles."""
    f, pair = c.f, "{double, double}"
    f.module.globals[name] = f"declare {pair} @{name}({', '.join(['double, double'] * len(operands))})"

    def call(*parts: Value) -> list[Value]:
        returned = f.emit(F64, f"call {pair} @{name}({', '.join(map(str, parts))})").text
        return [f.emit(F64, f"extractvalue {pair} {returned}, {part}") for part in (0, 1)]

    parts = _each_lane(f, [f.convert("fpext", part, F64) for z in operands for part in z], call)
    return Complex(*(f.convert("fptrunc", part, llvm_type(c.dtype)) for part in parts))


def scipy_has(name: str, kinds: str) -> bool:
    """Whether `call_scipy` can call `scipy.special.<name>`, which this makes known to the linker.

    `kinds` has an `f` for each operand that is a double, and an `i` for each that is a 64-bit integer.
    """
    return _link_zeta() if (name, kinds) == ("_zeta", "ff") else _link_export(name, kinds) is not None


def call_scipy(name: str, c: Context, *operands: Value) -> Value:
    """A function that `scipy_has`, on doubles and 64-bit integers."""
    f = c.f
    if name == "_zeta":
        return _call_zeta(f, *operands)
    symbol = _link_export(name, "".join("f" if x.type.is_float else "i" for x in operands))
    assert symbol is not None
    skip_dispatch = f.constant(I32, 1)  # Cython gives every `cpdef` function this last parameter
    return _each_lane(f, operands, lambda *lane: [f.call(symbol, F64, *lane, skip_dispatch)])[0]


def call_scipy_where(name: str, c: Context, is_hard: Value, result: Value, *operands: Value) -> Value:
    """`result`, but for the rare lanes that are hard, which get SciPy's answer."""
    return c.where_needed(is_hard, lambda: call_scipy(name, c, *operands), result, unlikely=True)


@functools.cache
def _link_export(name: str, kinds: str) -> str | None:
    """The symbol for a function of `cython_special`, if that has one."""
    from scipy.special import cython_special

    parameters = "".join("double, " if kind == "f" else "Py_ssize_t, " for kind in kinds)
    signature, symbol = f"double ({parameters}int __pyx_skip_dispatch)".encode(), f"tidu_scipy_{name}_{kinds}"
    for exported, capsule in cython_special.__pyx_capi__.items():
        # A function of several types is exported once for each, under a numbered prefix.
        is_named = exported.removeprefix("__pyx_fuse_").lstrip("0123456789_") == name
        if is_named and c_api.capsule_name(capsule) == signature:
            llvm.add_symbol(symbol, c_api.capsule_pointer(capsule))
            return symbol
    return None


@functools.cache
def _link_zeta() -> bool:
    """`cython_special` lacks the Hurwitz zeta function, so this finds its ufunc's inner loop, and that loop's data."""
    from scipy.special._ufuncs import _zeta

    if not c_api.OBJECTS_ARE_KNOWN:
        return False
    for symbol, field in ((_ZETA_LOOP, c_api.LOOPS), (_ZETA_DATA, c_api.LOOP_DATA)):
        table = ctypes.c_int64.from_address(id(_zeta) + 8 * field).value
        llvm.add_symbol(symbol, ctypes.c_int64.from_address(table + 8 * _zeta.types.index("dd->d")).value)
    return True


def _call_zeta(f: Function, s: Value, x: Value) -> Value:
    """An inner loop takes arrays of its operands' addresses, of its length and of its strides."""
    lanes, addresses, length, strides = x.type.lanes, f.stack(PTR, 3), f.stack(I64), f.stack(I64, 3)
    slots = [f.stack(F64, lanes) for _ in range(3)]
    for operand, slot in zip((s, x), slots):
        f.store(operand, slot)
    for i, slot in enumerate(slots):
        f.store(slot, addresses, i)
        f.store(f.constant(I64, 8), strides, i)
    f.store(f.constant(I64, lanes), length)
    f.module.globals[_ZETA_DATA] = f"declare void @{_ZETA_DATA}()"  # only its address is used
    f.call(_ZETA_LOOP, VOID, addresses, length, strides, Value(f, PTR, f"@{_ZETA_DATA}"))
    return f.load(x.type, slots[-1])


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
