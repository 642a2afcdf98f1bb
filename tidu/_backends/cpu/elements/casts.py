"""`astype`."""

from __future__ import annotations

from tidu._backends.cpu.elements.context import Context
from tidu._backends.cpu.elements.element import Complex, DType, Element, llvm_type, part_dtype
from tidu._backends.cpu.llvm.builder import I1, I32, I64, Type, Value


def truth(x: Element) -> Value:
    """Whether `x` is nonzero, as NaN is."""
    if isinstance(x, Complex):
        return x.real.ne(0) | x.imag.ne(0)
    return x if x.type.scalar is I1 else x.ne(0)


def cast(dtype: DType, c: Context, x: Element) -> Element:
    if dtype.kind == "b":
        return truth(x)
    real = _cast_real(c, x.real if isinstance(x, Complex) else x, part_dtype(dtype))
    if dtype.kind != "c":
        return real
    return Complex(real, _cast_real(c, x.imag, part_dtype(dtype)) if isinstance(x, Complex) else c.like(real, 0.0))


def _cast_real(c: Context, x: Value, dtype: DType) -> Value:
    type = llvm_type(dtype)
    widens = type.bits > x.type.bits
    if not x.type.is_float:
        if type.is_float:
            return c.f.convert("sitofp" if c.is_signed else "uitofp", x, type)
        return c.f.convert(("sext" if c.is_signed else "zext") if widens else "trunc", x, type)
    if type.is_float:
        return c.f.convert("fpext" if widens else "fptrunc", x, type)
    # C leaves NaN and values out of range undefined, so NumPy gives whatever the machine's instructions do.
    whole = _truncate_as_x86(c, x, dtype) if c.is_x86 else _truncate_saturating(c, x, dtype)
    return c.f.convert("trunc", whole, type)


def _truncate_as_x86(c: Context, x: Value, dtype: DType) -> Value:
    if dtype.kind == "i" or dtype.itemsize < 4:
        return _truncate_or_minimum(c, x, I64 if dtype.itemsize == 8 else I32)
    # The machine converts only to signed integers, so the upper half of the range is moved down and back.
    type = llvm_type(dtype)
    half = 1 << type.bits - 1
    is_upper = x >= float(half)
    whole = _truncate_or_minimum(c, c.f.select(is_upper, x - float(half), x), type)
    return c.f.select(is_upper, whole ^ half, whole)


def _truncate_or_minimum(c: Context, x: Value, type: Type) -> Value:
    limit = 1 << type.bits - 1
    return c.f.select(c.absolute(x) < float(limit), c.f.convert("fptosi", x, type), -limit)


def _truncate_saturating(c: Context, x: Value, dtype: DType) -> Value:
    type = (I64 if dtype.itemsize == 8 else I32).times(x.type.lanes)
    return c.f.call(f"llvm.fpto{'s' if dtype.kind == 'i' else 'u'}i.sat.{type.suffix}.{x.type.suffix}", type, x)
