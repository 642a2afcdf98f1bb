"""NumPy's arithmetic and logic, where StableHLO's differs or is left to the implementation."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from tidu._backends.stablehlo.writer import BOOL, Tensor, any_of, entrywise, select
from tidu_rules.built_in import Elementwise
from tidu_rules.primitives import arithmetic, conversion, digits, logic
from tidu_rules.types import real_dtype

# By primitive, and then by the kinds of the first operand's dtype.
Table: TypeAlias = dict[Elementwise, dict[str, Callable[..., Tensor]]]


def plain(name: str) -> Callable[..., Tensor]:
    return functools.partial(entrywise, name)


def absolute(x: Tensor) -> Tensor:
    return x if x.dtype.kind in "bu" else entrywise("abs", x, dtype=real_dtype(x.dtype))


def real(z: Tensor) -> Tensor:
    return entrywise("real", z, dtype=real_dtype(z.dtype)) if z.dtype.kind == "c" else z


def imag(z: Tensor) -> Tensor:
    return entrywise("imag", z, dtype=real_dtype(z.dtype)) if z.dtype.kind == "c" else z.full(0)


def make_complex(re: Tensor, im: Tensor) -> Tensor:
    return entrywise("complex", re, im, dtype=np.result_type(re.dtype, np.complex64))


def is_nan(x: Tensor) -> Tensor:
    return x.differs(x)


def is_infinite(x: Tensor) -> Tensor:
    return is_infinite(real(x)) | is_infinite(imag(x)) if x.dtype.kind == "c" else absolute(x).equals(np.inf)


def is_finite(x: Tensor) -> Tensor:
    return is_finite(real(x)) & is_finite(imag(x)) if x.dtype.kind == "c" else entrywise("is_finite", x, dtype=BOOL)


def _bits(x: Tensor, kind: str) -> Tensor:
    return entrywise("bitcast_convert", x, dtype=np.dtype(f"{kind}{x.dtype.itemsize}"))


def _sign_bit(x: Tensor) -> Tensor:
    return _bits(x, "i") < 0


def _copy_sign(a: Tensor, b: Tensor) -> Tensor:
    return select(_sign_bit(b), -absolute(a), absolute(a))


def cast(x: Tensor, *, dtype: np.dtype[Any]) -> Tensor:
    if dtype.kind == "b":
        return x.differs(0)
    if dtype.kind == "c":
        return make_complex(real(x).convert(real_dtype(dtype)), imag(x).convert(real_dtype(dtype)))
    if x.type.inexact and dtype.kind in "iu" and dtype.itemsize < 8:  # NumPy wraps where XLA would saturate
        return real(x).convert(np.int64).convert(dtype)
    return real(x).convert(dtype)


def _ordering(compare: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    def ordered(a: Tensor, b: Tensor) -> Tensor:
        if a.dtype != b.dtype:  # int64 beside uint64, which NumPy compares exactly
            signed = a if a.dtype.kind == "i" else b
            below = compare(*[signed.full(0 if x is signed else 1) for x in (a, b)])
            return select(signed < 0, below, compare(a.convert(np.uint64), b.convert(np.uint64)))
        if a.dtype.kind != "c" or compare in (Tensor.equals, Tensor.differs):
            return compare(a, b)
        by_real = compare(real(a), real(b)) & ~is_nan(a) & ~is_nan(b)
        return select(real(a).equals(real(b)), compare(imag(a), imag(b)), by_real)

    return ordered


def _extremum(name: str, compare: Any, skips_nan: bool) -> dict[str, Callable[..., Tensor]]:
    def chosen(a: Tensor, b: Tensor) -> Tensor:
        return select(_ordering(compare)(a, b) | is_nan(b if skips_nan else a), a, b)

    on_booleans = operator.or_ if name == "maximum" else operator.and_
    return {"b": on_booleans, "iu": plain(name), "f": chosen if skips_nan else plain(name), "c": chosen}


def _truncated_division(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Both are 0 for a divisor of 0, and the quotient of the least integer by -1 wraps."""
    is_special = b.equals(0) | b.equals(-1) if b.dtype.kind == "i" else b.equals(0)
    safe = select(is_special, 1, b)
    return select(is_special, a * b, a / safe), entrywise("remainder", a, safe)


def _floored_division(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    if a.dtype.kind == "f":
        rest = entrywise("remainder", a, b)
        quotient = (a - rest) / b
    else:
        quotient, rest = _truncated_division(a, b)
    overshot = rest.differs(0) & ((rest < 0) ^ (b < 0))
    quotient, rest = select(overshot, quotient - 1, quotient), select(overshot, rest + b, rest)
    if a.dtype.kind != "f":
        return quotient, rest
    quotient = select(quotient.equals(0), _copy_sign(quotient, a / b), entrywise("round_nearest_even", quotient))
    return select(b.equals(0), a / b, quotient), select(rest.equals(0), _copy_sign(rest, b), rest)


def _together(*operands: Tensor) -> list[Tensor]:
    shape = np.broadcast_shapes(*[x.shape for x in operands])
    return [x.broadcast(shape) for x in operands]


def _integer_power(base: Tensor, exponent: Tensor) -> Tensor:
    base.writer.check(lambda: exponent < 0, ValueError, "Integers to negative integer powers are not allowed.")
    return base.writer.loop(
        lambda result, square, rest: any_of(rest > 0),
        lambda result, square, rest: [select((rest & 1).equals(1), result * square, result), square * square, rest / 2],
        _together(base.full(1), base, exponent),
    )[0]


def _complex_power(base: Tensor, exponent: Tensor) -> Tensor:
    at_zero = select(real(exponent) > 0, base.full(0), complex(np.nan, np.nan))
    return select(exponent.equals(0), 1, select(base.equals(0), at_zero, entrywise("power", base, exponent)))


def _gcd(a: Tensor, b: Tensor) -> Tensor:
    unsigned = np.dtype(f"u{a.dtype.itemsize}")
    return a.writer.loop(
        lambda m, n: any_of(n.differs(0)),
        lambda m, n: [select(n.equals(0), m, n), _truncated_division(m, n)[1]],
        _together(absolute(a).convert(unsigned), absolute(b).convert(unsigned)),
    )[0].convert(a.dtype)


def _shift(name: str) -> Callable[[Tensor, Tensor], Tensor]:
    def shifted(a: Tensor, b: Tensor) -> Tensor:
        width = 8 * a.dtype.itemsize
        fits = (b >= 0) & (b < width)
        result = entrywise(name, a, select(fits, b, width - 1))
        return result if name == "shift_right_arithmetic" else select(fits, result, 0)

    return shifted


def _hypot(a: Tensor, b: Tensor) -> Tensor:
    return select(is_infinite(a) | is_infinite(b), np.inf, absolute(make_complex(a, b)))


def _ldexp(x: Tensor, n: Tensor) -> Tensor:
    """In three steps, since a power of two may overflow where the result does not."""
    format = np.finfo(x.dtype)
    for _ in range(3):
        step = entrywise("clamp", int(format.minexp), n, int(format.maxexp) - 1)
        biased = step.convert(np.dtype(f"i{x.dtype.itemsize}")) + (int(format.maxexp) - 1)
        x, n = x * _bits(entrywise("shift_left", biased, int(format.nmant)), "f"), n - step
    return x


def _binary_exponent(x: Tensor) -> Tensor:
    format = np.finfo(x.dtype)
    biased = entrywise("shift_right_logical", _bits(absolute(x), "i"), int(format.nmant)).convert(np.intc)
    return select(is_finite(x) & x.differs(0), biased + int(format.minexp), 0)


def _itself(x: Tensor) -> Tensor:
    return x


def _on_truth(combine: Callable[..., Tensor]) -> dict[str, Callable[..., Tensor]]:
    return {"b": combine, "iufc": lambda *operands: combine(*[x.differs(0) for x in operands])}


def _always(answer: bool) -> Callable[[Tensor], Tensor]:
    return lambda x: x.writer.constant(answer).broadcast(x.shape)


ARITHMETIC: Table = {
    conversion.where: {"b": select},
    conversion.cast: {"biufc": cast},
    conversion.real: {"biufc": real},
    conversion.imag: {"biufc": imag},
    conversion.make_complex: {"f": make_complex},
    conversion.conjugate: {"biuf": _itself, "c": lambda z: make_complex(real(z), -imag(z))},
    arithmetic.add: {"b": operator.or_, "iufc": operator.add},
    arithmetic.subtract: {"iufc": operator.sub},
    arithmetic.multiply: {"b": operator.and_, "iufc": operator.mul},
    arithmetic.divide: {"fc": operator.truediv},
    arithmetic.negative: {"u": lambda x: 0 - x, "ifc": operator.neg},
    arithmetic.reciprocal: {"iu": lambda x: _truncated_division(x.full(1), x)[0], "fc": lambda x: 1 / x},
    arithmetic.square: {"iufc": lambda x: x * x},
    arithmetic.power: {"iu": _integer_power, "f": plain("power"), "c": _complex_power},
    arithmetic.hypot: {"f": _hypot},
    arithmetic.absolute: {"biuf": absolute, "c": lambda z: _hypot(real(z), imag(z))},
    arithmetic.sign: {
        "u": lambda x: x.differs(0).convert(x.dtype),
        "ifc": lambda x: select(x.equals(0), 0, plain("sign")(x)),
    },
    arithmetic.copysign: {"f": _copy_sign},
    arithmetic.nextafter: {"f": plain("chlo.next_after")},
    digits.spacing: {"f": lambda x: entrywise("chlo.next_after", x, select(x < 0, x.full(-np.inf), np.inf)) - x},
    digits.ldexp: {"f": _ldexp},
    digits.binary_exponent: {"f": _binary_exponent},
    arithmetic.floor: {"biu": _itself, "f": plain("floor")},
    arithmetic.ceil: {"biu": _itself, "f": plain("ceil")},
    arithmetic.trunc: {"biu": _itself, "f": lambda x: select(x < 0, entrywise("ceil", x), entrywise("floor", x))},
    arithmetic.rint: {
        "f": plain("round_nearest_even"),
        "c": lambda z: make_complex(*map(plain("round_nearest_even"), (real(z), imag(z)))),
    },
    arithmetic.floor_divide: {"iuf": lambda a, b: _floored_division(a, b)[0]},
    arithmetic.remainder: {"iuf": lambda a, b: _floored_division(a, b)[1]},
    arithmetic.fmod: {"iu": lambda a, b: _truncated_division(a, b)[1], "f": plain("remainder")},
    digits.gcd: {"iu": _gcd},
    digits.lcm: {"iu": lambda a, b: absolute(_truncated_division(a, _gcd(a, b))[0]) * absolute(b)},
    arithmetic.maximum: _extremum("maximum", operator.ge, skips_nan=False),
    arithmetic.minimum: _extremum("minimum", operator.le, skips_nan=False),
    arithmetic.fmax: _extremum("maximum", operator.ge, skips_nan=True),
    arithmetic.fmin: _extremum("minimum", operator.le, skips_nan=True),
    logic.equal: {"biufc": _ordering(Tensor.equals)},
    logic.not_equal: {"biufc": _ordering(Tensor.differs)},
    logic.less: {"biufc": _ordering(operator.lt)},
    logic.less_equal: {"biufc": _ordering(operator.le)},
    logic.greater: {"biufc": _ordering(operator.gt)},
    logic.greater_equal: {"biufc": _ordering(operator.ge)},
    logic.isnan: {"biufc": is_nan},
    logic.isinf: {"biu": _always(False), "fc": is_infinite},
    logic.isfinite: {"biu": _always(True), "fc": is_finite},
    logic.signbit: {"f": _sign_bit},
    logic.logical_and: _on_truth(operator.and_),
    logic.logical_or: _on_truth(operator.or_),
    logic.logical_xor: _on_truth(operator.xor),
    logic.logical_not: _on_truth(operator.invert),
    logic.bitwise_and: {"biu": operator.and_},
    logic.bitwise_or: {"biu": operator.or_},
    logic.bitwise_xor: {"biu": operator.xor},
    logic.invert: {"biu": operator.invert},
    logic.left_shift: {"iu": _shift("shift_left")},
    logic.right_shift: {"i": _shift("shift_right_arithmetic"), "u": _shift("shift_right_logical")},
    digits.bitwise_count: {"iu": lambda x: entrywise("popcnt", absolute(x)).convert(np.uint8)},
}
