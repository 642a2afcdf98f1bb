"""What every elementwise function is written with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, TypeVar

import numpy as np

from tidu._backends.cpu.elements.element import DType, Element, llvm_type
from tidu._backends.cpu.llvm.builder import I1, INTEGERS, Function, Operand, Value
from tidu._backends.cpu.llvm.target import Target

T = TypeVar("T")

MODERATE = 2.0**50  # powers of this up to the twentieth are normal doubles, and so are their reciprocals


@dataclass(frozen=True)
class Context:
    """The function being written, its machine, and the dtype of the operands (of their parts, if complex)."""

    f: Function
    target: Target
    dtype: DType

    @property
    def bits(self) -> int:
        return 8 * self.dtype.itemsize

    @property
    def is_signed(self) -> bool:
        return self.dtype.kind == "i"

    @property
    def is_x86(self) -> bool:
        return self.target.triple.startswith("x86")

    @property
    def fraction_bits(self) -> int:
        return self.by_precision(23, 52)

    @property
    def exponent_bias(self) -> int:
        return self.by_precision(127, 1023)

    @property
    def rounder(self) -> float:
        """Adding this to a small float rounds it to an integer, and leaves that integer in the low bits of the sum."""
        return 1.5 * 2.0**self.fraction_bits

    @property
    def in_double_precision(self) -> Context:
        return replace(self, dtype=np.dtype(np.float64))

    def by_precision(self, single: T, double: T) -> T:
        return single if self.bits == 32 else double

    def like(self, x: Value, number: float) -> Value:
        return self.f.constant(x.type, number)

    def bits_of(self, number: float) -> int:
        return int(np.array(number, self.dtype).view(f"i{self.dtype.itemsize}"))

    def to_bits(self, x: Value) -> Value:
        return self.f.convert("bitcast", x, INTEGERS[self.bits])

    def from_bits(self, bits: Value) -> Value:
        return self.f.convert("bitcast", bits, llvm_type(self.dtype))

    def absolute(self, x: Value) -> Value:
        return self.f.intrinsic("fabs", x)

    def is_nan(self, x: Value) -> Value:
        return self.f.compare("uno", x, x)

    def is_moderate(self, x: Value) -> Value:
        """Whether `x` is positive, and neither tiny nor huge."""
        return (x > 1 / MODERATE) & (x < MODERATE)

    def leading_bits(self, x: Value, count: int) -> Value:
        """`x` cut to `count` significant bits, so that products of it are exact on any target."""
        return self.from_bits(self.to_bits(x) & -(1 << self.fraction_bits + 1 - count))

    def with_sign_of(self, magnitude: Value, x: Value) -> Value:
        """`copysign` for a magnitude whose sign bit is clear, which saves an instruction."""
        return self.from_bits(self.to_bits(magnitude) | (self.to_bits(x) & (1 << self.bits - 1)))

    def at_least(self, x: Value, bound: float) -> Value:
        """Clamps from below and keeps NaN, in the form that is one instruction on x86."""
        return self.f.select(x < bound, bound, x)

    def at_most(self, x: Value, bound: float) -> Value:
        return self.f.select(x > bound, bound, x)

    def any_lane(self, mask: Value) -> Value:
        return mask if mask.type is I1 else self.f.call(f"llvm.vector.reduce.or.{mask.type.suffix}", I1, mask)

    def where_needed(self, mask: Value, compute: Callable[[], Value], usual: Value, unlikely: bool = False) -> Value:
        """`select(mask, compute(), usual)`, where what `compute` writes runs only if some lane needs it."""
        result = self.f.variable(usual.type, usual)
        with self.f.when(self.any_lane(mask), unlikely):
            result.set(self.f.select(mask, compute(), usual))
        return result.get()

    def multiply_add(self, a: Value, b: Operand, c: Operand) -> Value:
        """`a * b + c`. The target alone decides whether it is fused, so that every width rounds alike."""
        return self.f.intrinsic("fma", a, b, c) if self.target.fused_multiply_add else a * b + c

    def polynomial(self, coefficients: Sequence[float], x: Value, square: Value | None = None) -> Value:
        """Horner's rule in `x**2` over pairs of terms: half the latency of the plain rule, for one more product."""
        square = x * x if square is None else square
        *pairs, last = (coefficients[i : i + 2] for i in range(0, len(coefficients), 2))
        total = self.multiply_add(x, last[1], last[0]) if len(last) == 2 else self.like(x, last[0])
        for even, odd in reversed(pairs):
            total = self.multiply_add(total, square, self.multiply_add(x, odd, even))
        return total

    def rational(self, coefficients: Sequence[Sequence[float]], x: Value) -> Value:
        (numerator, denominator), square = coefficients, x * x
        return self.polynomial(numerator, x, square) / self.polynomial(denominator, x, square)


# Takes a context and the operands.
Emitter: TypeAlias = Callable[..., Element]
