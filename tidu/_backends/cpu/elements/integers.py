"""NumPy's functions on booleans and integers. They wrap, and never trap."""

from __future__ import annotations

from functools import partial

from tidu._backends.cpu.elements.context import Context, Emitter
from tidu._backends.cpu.llvm.builder import I1, Value

_ORDERINGS = {"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"}


def _compare(ordering: str, c: Context, a: Value, b: Value) -> Value:
    return c.f.compare(("s" if c.is_signed else "u") + ordering, a, b)


def _extremum(which: str, c: Context, a: Value, b: Value) -> Value:
    return c.f.intrinsic(("s" if c.is_signed else "u") + which, a, b)


def _always(truth: bool, c: Context, x: Value) -> Value:
    return c.f.constant(I1.times(x.type.lanes), truth)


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


def compare_mixed_signs(name: str, c: Context, a: Value, b: Value) -> Value:
    """A comparison of an int64 with a uint64, in either order. `c` describes the first."""
    signed = a if c.is_signed else b
    ordering = {"equal": "eq", "not_equal": "ne"}.get(name) or "u" + _ORDERINGS[name]
    if_negative = name == "not_equal" or name.startswith("less" if c.is_signed else "greater")
    return c.f.select(signed < 0, if_negative, c.f.compare(ordering, a, b))


COMPARISONS: dict[str, Emitter] = {
    "equal": lambda c, a, b: a.eq(b),
    "not_equal": lambda c, a, b: a.ne(b),
    **{name: partial(_compare, ordering) for name, ordering in _ORDERINGS.items()},
}

_SHARED: dict[str, Emitter] = {
    **COMPARISONS,
    **dict.fromkeys(("floor", "ceil", "trunc"), lambda c, x: x),
    "bitwise_and": lambda c, a, b: a & b,
    "bitwise_or": lambda c, a, b: a | b,
    "bitwise_xor": lambda c, a, b: a ^ b,
    "invert": lambda c, x: ~x,
    "isnan": partial(_always, False),
    "isinf": partial(_always, False),
    "isfinite": partial(_always, True),
}

BOOLEAN: dict[str, Emitter] = {
    **_SHARED,
    **dict.fromkeys(("add", "maximum", "fmax"), _SHARED["bitwise_or"]),
    **dict.fromkeys(("multiply", "minimum", "fmin"), _SHARED["bitwise_and"]),
    "absolute": lambda c, x: x,
}

INTEGER: dict[str, Emitter] = {
    **_SHARED,
    **dict.fromkeys(("maximum", "fmax"), partial(_extremum, "max")),
    **dict.fromkeys(("minimum", "fmin"), partial(_extremum, "min")),
    **dict.fromkeys(("positive", "conjugate"), lambda c, x: x),
    "add": lambda c, a, b: a + b,
    "subtract": lambda c, a, b: a - b,
    "multiply": lambda c, a, b: a * b,
    "negative": lambda c, x: -x,
    "square": lambda c, x: x * x,
    "absolute": lambda c, x: c.f.intrinsic("smax", x, -x) if c.is_signed else x,
    "sign": _sign,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": _fmod,
    "left_shift": partial(_shift_in_zeros, "shl"),
    "right_shift": _right_shift,
}
