"""Scalar expressions over the variables of a loop nest."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Container, Iterable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from tidu_rules.built_in import Elementwise
from tidu_rules.primitives import arithmetic
from tidu_rules.sizes import Dim, Shape, provably_nonnegative

# "provided" is the first argument, to be stored only where the second is true. Only CUDA's passes bring it in.
Op: TypeAlias = Elementwise | Literal["constant", "nothing", "load", "position", "guard", "checked", "provided"]

INT64 = np.dtype(np.int64)
_next_age = itertools.count().__next__
_AGE = operator.attrgetter("age")


class Affine(NamedTuple):
    """`offset` plus the sum of each loop variable times its stride."""

    offset: Dim
    strides: Shape

    def shifted(self, amount: Dim) -> Affine:
        return Affine(self.offset + amount, self.strides)

    def scaled(self, factor: Dim, offset: Dim = 0) -> Affine:
        return Affine(self.offset * factor + offset, tuple([stride * factor for stride in self.strides]))

    def is_negative(self, extents: Shape) -> bool | None:
        """The answer if it is the same all over the loops `extents`."""
        low = high = self.offset
        for stride, extent in zip(self.strides, extents):
            if provably_nonnegative(stride):
                high = high + stride * (extent - 1)
            elif provably_nonnegative(-stride):
                low = low + stride * (extent - 1)
            else:
                return None
        return False if provably_nonnegative(low) else True if provably_nonnegative(-high - 1) else None


def combination(offset: Dim, factors: Iterable[Dim], terms: Iterable[Affine], rank: int) -> Affine:
    """`offset + sum(factor * term)` in a nest of `rank` loops."""
    strides: list[Dim] = [0] * rank
    for factor, term in zip(factors, terms):
        offset = offset + factor * term.offset
        for loop, stride in enumerate(term.strides):
            if stride != 0:
                strides[loop] = strides[loop] + factor * stride
    return Affine(offset, tuple(strides))


class Expr:
    """One of these, by `op`:

    - "constant": `data` is the number. "nothing" is a zero that vanishes from sums.
    - "load": the element `affine` of the slot `data`, plus the value of the argument if there is one.
    - "position": the value of `affine`.
    - "guard": the first argument where `affine` is negative, else the second. Only the one that is chosen may be
      evaluated. `data` says whether that is usually the first.
    - "checked": the argument as an index into `affine.offset` entries; if it is none, an `IndexError` at `data`.
    - an `Elementwise` primitive, applied to the arguments.
    """

    __slots__ = ("affine", "age", "args", "data", "dtype", "op")

    def __init__(self, op: Op, dtype: np.dtype[Any], args: tuple[Expr, ...], data: Any, affine: Any) -> None:
        self.op, self.dtype, self.args, self.data, self.affine = op, dtype, args, data, affine
        self.age = _next_age()  # greater than that of its arguments


class Expressions:
    """Makes expressions, one object for each that is distinct."""

    def __init__(self) -> None:
        self._made: dict[tuple[Any, ...], Expr] = {}

    def make(
        self, op: Op, dtype: np.dtype[Any], args: tuple[Expr, ...] = (), data: Any = None, affine: Any = None
    ) -> Expr:
        if op is arithmetic.add and "nothing" in (args[0].op, args[1].op):
            return args[args[0].op == "nothing"]
        key = (op, dtype, args, data.tobytes() if op == "constant" else data, affine)
        return self._made.setdefault(key, Expr(op, dtype, args, data, affine))

    def constant(self, number: Any) -> Expr:
        return self.make("constant", number.dtype, data=number)

    def position(self, affine: Affine) -> Expr:
        if type(affine.offset) is int and all(stride == 0 for stride in affine.strides):
            return self.constant(np.int64(affine.offset))
        return self.make("position", INT64, affine=affine)


def cost_of(op: Op) -> int:
    """In simple vector instructions."""
    return 1 if isinstance(op, str) else op._facts.cost


def in_order(roots: Iterable[Expr], known: Container[Expr] = ()) -> list[Expr]:
    """Everything under `roots`, short of what is `known`, arguments first."""
    found = [root for root in set(roots) if root not in known]
    seen = set(found)
    for expr in found:
        for arg in expr.args:
            if arg not in seen and arg not in known:
                seen.add(arg)
                found.append(arg)
    found.sort(key=_AGE)
    return found
