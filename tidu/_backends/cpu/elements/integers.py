"""NumPy's functions on booleans and integers. They wrap, and never trap."""

from __future__ import annotations

from functools import partial

from tidu._backends.cpu.elements.context import Context, Emitter
from tidu._backends.cpu.llvm.builder import I1, INTEGERS, Value
from tidu_rules.built_in import Elementwise
from tidu_rules.primitives import arithmetic, conversion, digits, logic

_ORDERINGS = {logic.less: "lt", logic.less_equal: "le", logic.greater: "gt", logic.greater_equal: "ge"}


def _compare(ordering: str, c: Context, a: Value, b: Value) -> Value:
    return c.f.compare(("s" if c.is_signed else "u") + ordering, a, b)


def _extremum(which: str, c: Context, a: Value, b: Value) -> Value:
    return c.f.intrinsic(("s" if c.is_signed else "u") + which, a, b)


def _always(truth: bool, c: Context, x: Value) -> Value:
    return c.f.constant(I1.times(x.type.lanes), truth)


def _absolute(c: Context, x: Value) -> Value:
    return c.f.intrinsic("smax", x, -x) if c.is_signed else x


def _sign(c: Context, x: Value) -> Value:
    return c.f.intrinsic("smax", c.f.intrinsic("smin", x, 1), -1) if c.is_signed else c.f.intrinsic("umin", x, 1)


def _safe_divisor(c: Context, b: Value) -> Value:
    """1 in place of the divisors that can trap. The remainder is then 0, as NumPy's is."""
    return c.f.select(b.eq(0) | b.eq(-1) if c.is_signed else b.eq(0), 1, b)


def _fmod(c: Context, a: Value, b: Value) -> Value:
    return c.f.binary("srem" if c.is_signed else "urem", a, _safe_divisor(c, b))


def _rounded_up(truncated_remainder: Value, b: Value) -> Value:
    """Where a division that rounds toward zero has passed the floor."""
    return truncated_remainder.ne(0) & ((truncated_remainder ^ b) < 0)


def _remainder(c: Context, a: Value, b: Value) -> Value:
    rest = _fmod(c, a, b)
    return c.f.select(_rounded_up(rest, b), rest + b, rest) if c.is_signed else rest


def _floor_divide(c: Context, a: Value, b: Value) -> Value:
    divisor = _safe_divisor(c, b)
    quotient = c.f.binary("sdiv" if c.is_signed else "udiv", a, divisor)
    if c.is_signed:
        quotient = c.f.select(_rounded_up(a - quotient * divisor, b), quotient - 1, quotient)
        quotient = c.f.select(b.eq(-1), -a, quotient)
    return c.f.select(b.eq(0), 0, quotient)


def _shift_in_zeros(opcode: str, c: Context, a: Value, b: Value) -> Value:
    return c.f.select(c.f.compare("ult", b, c.bits), c.f.binary(opcode, a, b), 0)


def _right_shift(c: Context, a: Value, b: Value) -> Value:
    return a >> c.f.intrinsic("umin", b, c.bits - 1) if c.is_signed else _shift_in_zeros("lshr", c, a, b)


def compare_mixed_signs(comparison: Elementwise, c: Context, a: Value, b: Value) -> Value:
    """A comparison of an int64 with a uint64, in either order. `c` describes the first."""
    signed = a if c.is_signed else b
    ordering = {logic.equal: "eq", logic.not_equal: "ne"}.get(comparison) or "u" + _ORDERINGS[comparison]
    if_negative = ordering in (("ne", "ult", "ule") if c.is_signed else ("ne", "ugt", "uge"))
    return c.f.select(signed < 0, if_negative, c.f.compare(ordering, a, b))


COMPARISONS: dict[Elementwise, Emitter] = {
    logic.equal: lambda c, a, b: a.eq(b),
    logic.not_equal: lambda c, a, b: a.ne(b),
    **{comparison: partial(_compare, ordering) for comparison, ordering in _ORDERINGS.items()},
}

_SHARED: dict[Elementwise, Emitter] = {
    **COMPARISONS,
    **dict.fromkeys((arithmetic.floor, arithmetic.ceil, arithmetic.trunc), lambda c, x: x),
    logic.bitwise_and: lambda c, a, b: a & b,
    logic.bitwise_or: lambda c, a, b: a | b,
    logic.bitwise_xor: lambda c, a, b: a ^ b,
    logic.invert: lambda c, x: ~x,
    logic.isnan: partial(_always, False),
    logic.isinf: partial(_always, False),
    logic.isfinite: partial(_always, True),
}

BOOLEAN: dict[Elementwise, Emitter] = {
    **_SHARED,
    **dict.fromkeys((arithmetic.add, arithmetic.maximum, arithmetic.fmax), _SHARED[logic.bitwise_or]),
    **dict.fromkeys((arithmetic.multiply, arithmetic.minimum, arithmetic.fmin), _SHARED[logic.bitwise_and]),
    arithmetic.absolute: lambda c, x: x,
}

INTEGER: dict[Elementwise, Emitter] = {
    **_SHARED,
    **dict.fromkeys((arithmetic.maximum, arithmetic.fmax), partial(_extremum, "max")),
    **dict.fromkeys((arithmetic.minimum, arithmetic.fmin), partial(_extremum, "min")),
    conversion.conjugate: lambda c, x: x,
    arithmetic.add: lambda c, a, b: a + b,
    arithmetic.subtract: lambda c, a, b: a - b,
    arithmetic.multiply: lambda c, a, b: a * b,
    arithmetic.negative: lambda c, x: -x,
    arithmetic.square: lambda c, x: x * x,
    arithmetic.absolute: _absolute,
    digits.bitwise_count: lambda c, x: c.f.convert("trunc", c.f.intrinsic("ctpop", _absolute(c, x)), INTEGERS[8]),
    arithmetic.sign: _sign,
    arithmetic.floor_divide: _floor_divide,
    arithmetic.remainder: _remainder,
    arithmetic.fmod: _fmod,
    logic.left_shift: partial(_shift_in_zeros, "shl"),
    logic.right_shift: _right_shift,
}
