"""Bounds on the Python integers that a staged loop has made traced, such as its index.

Python's integers do not overflow, and a graph's have 64 bits. The bounds show where that cannot matter.
"""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from tidu_rules.errors import TraceError
from tidu_rules.primitives.checks import Failure, checked
from tidu_rules.scope import SCOPE, current_source
from tidu_rules.sizes import SIZES, Dim, Size, terms_of, untraced

LARGEST = (1 << 63) - 1
_LARGEST_SIZE = 1 << 31  # what a symbolic size is taken to stay below, when asking whether an integer overflows


class Range(NamedTuple):
    """Both ends are included. Unless it `is_proved`, it is an estimate that is good only for the order of magnitude."""

    low: Dim
    high: Dim
    is_proved: bool = True

    @property
    def has_sizes(self) -> bool:
        return isinstance(self.low, Size) or isinstance(self.high, Size)

    def numeric(self) -> tuple[int, int]:
        """The widest that it can be, with each symbolic size anywhere from 0 to `_LARGEST_SIZE`."""
        return _extreme(self.low, -1), _extreme(self.high, 1)

    def __or__(self, other: Any) -> Range:
        (a, b), (c, d) = self.numeric(), other.numeric()
        has_sizes = self.has_sizes or other.has_sizes
        return (
            self if self == other else Range(min(a, c), max(b, d), self.is_proved and other.is_proved and not has_sizes)
        )


def _extreme(dim: Dim, sign: int) -> int:
    return sum(
        factor * _LARGEST_SIZE ** len(names) for names, factor in terms_of(dim) if not names or factor * sign > 0
    )


def range_of(x: Any) -> Range | None:
    if type(x) in (int, bool, *SIZES):
        return untraced(Range(x + 0, x + 0))
    return Range(0, 1) if getattr(x, "_python_bool", False) else getattr(x, "_range", None)


def _corners(function: Any, a: Range, b: Range) -> tuple[int, int]:
    values = [function(x, y) for x in a.numeric() for y in b.numeric()]
    return min(values), max(values)


def _result(ufunc: np.ufunc, a: Range, b: Range) -> tuple[Dim, Dim]:
    if ufunc is np.add:
        return a.low + b.low, a.high + b.high
    if ufunc is np.subtract:
        return a.low - b.high, a.high - b.low
    if ufunc is np.multiply:
        return _corners(operator.mul, a, b)
    (low, high), (least, most) = a.numeric(), b.numeric()
    size = max(-low, high)
    if ufunc is np.remainder:
        return min(least + 1, 0), max(most - 1, 0)
    if ufunc is np.floor_divide and least > 0:
        return _corners(operator.floordiv, a, b)
    if ufunc is np.power or ufunc is np.left_shift:
        size = max(size, 1) ** min(max(most, 0), 64) if ufunc is np.power else size << min(max(most, 0), 64)
    elif ufunc in (np.bitwise_and, np.bitwise_or, np.bitwise_xor):
        size = most if ufunc is np.bitwise_and and least >= 0 else (1 << max(size, -least, most).bit_length()) - 1
    return 0 if low >= 0 and (least >= 0 or ufunc is np.power) else -size - 1, size


def on_staged_integers(compute: Any, ufunc: np.ufunc, a: Any, b: Any) -> Any:
    """`compute(ufunc, a, b)`, for Python integers of which one has a `_range`."""
    first, second = range_of(a), range_of(b)
    if first is None or second is None:
        return compute(ufunc, a, b)
    least, most = second.numeric()
    if ufunc in (np.divide, np.floor_divide, np.remainder) and least <= 0 <= most:
        if type(b) in (int, bool):
            raise ZeroDivisionError("division by zero")
        if not isinstance(b, Size):
            b = _checked(b, b == 0, ZeroDivisionError("division by zero"))
    if ufunc is np.power and least < 0 and type(b) is not int:
        raise TraceError("an integer to a power that may be negative is sometimes a float. Make the base a float.")
    result = compute(ufunc, a, b)
    if result.dtype.kind != "i":
        return result
    has_sizes = (first.has_sizes or second.has_sizes) and ufunc not in (np.add, np.subtract)
    bounds = Range(*_result(ufunc, first, second), first.is_proved and second.is_proved and not has_sizes)
    if max(map(abs, bounds.numeric())) > LARGEST + 1 or bounds.numeric()[1] > LARGEST:
        error = TraceError("a Python integer outgrows 64 bits, which compiled code cannot follow. Make it a float.")
        if (journal := SCOPE.get().journal) is not None and journal.innermost_can_unroll:  # type: ignore[union-attr]
            raise error
        if ufunc in (np.add, np.subtract, np.multiply, np.power, np.left_shift):
            estimate = a * 2.0**b if ufunc is np.left_shift else ufunc(a * 1.0, b * 1.0)
            result = _checked(result, abs(estimate) >= 2.0**63, error)
        bounds = Range(-LARGEST - 1, LARGEST, False)
    result._range = bounds
    return result


def _checked(x: Any, fails: Any, error: BaseException) -> Any:
    result = checked(x, fails, failure=Failure(error, current_source()))
    result._weak, result._range = int, x._range
    return result
