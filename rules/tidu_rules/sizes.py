"""Dimensions: integers, or polynomials in named sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from tidu_rules.errors import ShapeError
from tidu_rules.scope import SCOPE

Monomial: TypeAlias = tuple[str, ...]
_HAS_NO_VALUE = "is symbolic, so it has no value while tracing"


class Size:
    """A polynomial in named non-negative integers. It is never constant: arithmetic gives an `int` instead.

    >>> n = Size.named("n")
    >>> (n + 1) * (n - 1), 2 * n - n - n
    (n*n - 1, 0)

    It is a part of types and operations, so `==` asks whether two polynomials are the same one.
    """

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms = terms
        self._hash = hash(tuple([(names, 2 * factor) for names, factor in terms]))  # -1 and -2 hash alike

    @staticmethod
    def named(name: str) -> Size:
        return Size((((name,), 1),))

    @property
    def name(self) -> str | None:
        """The name, if this is one bare named size."""
        (monomial, factor), *rest = self.terms
        return monomial[0] if not rest and factor == 1 and len(monomial) == 1 else None

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.terms == other.terms

    def __lt__(self, other: Any) -> Any:
        return _decide(other - self - 1, f"{self} < {other}") if _is_dim(other) else self.as_number() < other

    def __le__(self, other: Any) -> Any:
        return _decide(other - self, f"{self} <= {other}") if _is_dim(other) else self.as_number() <= other

    def __gt__(self, other: Any) -> Any:
        return _decide(self - other - 1, f"{self} > {other}") if _is_dim(other) else self.as_number() > other

    def __ge__(self, other: Any) -> Any:
        return _decide(self - other, f"{self} >= {other}") if _is_dim(other) else self.as_number() >= other

    def __bool__(self) -> bool:
        return self < 0 or self > 0

    def __add__(self, other: Any) -> Any:
        if not _is_dim(other):
            return self.as_number() + other
        return _collect((*self.terms, *terms_of(other)))

    def __mul__(self, other: Any) -> Any:
        if not _is_dim(other):
            return self.as_number() * other
        return _collect((tuple(sorted(a + b)), p * q) for a, p in self.terms for b, q in terms_of(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return Size(tuple((monomial, -factor) for monomial, factor in self.terms))

    def __sub__(self, other: Any) -> Any:
        return self + -(int(other) if isinstance(other, np.integer) else other)

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __pow__(self, other: Any) -> Any:
        return math.prod([self] * other) if type(other) is int and other >= 0 else self.as_number() ** other

    def __rpow__(self, other: Any) -> Any:
        return other ** self.as_number()

    def __floordiv__(self, other: Any) -> Any:
        quotient = exact_quotient(self, other) if _is_dim(other) else None
        return self.as_number() // other if quotient is None else quotient

    def __rfloordiv__(self, other: Any) -> Any:
        return other // self.as_number()

    def __mod__(self, other: Any) -> Any:
        return 0 if _is_dim(other) and exact_quotient(self, other) is not None else self.as_number() % other

    def __rmod__(self, other: Any) -> Any:
        return other % self.as_number()

    def __truediv__(self, other: Any) -> Any:
        return self.as_number() / other

    def __rtruediv__(self, other: Any) -> Any:
        return other / self.as_number()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*(x.as_number() if isinstance(x, Size) else x for x in inputs), **options)

    def __index__(self) -> int:
        raise ShapeError(
            f"the size {self} {_HAS_NO_VALUE}. Use tidu.numpy to build arrays of that "
            "size, x.shape[0] in place of len(x), and tidu.scan in place of a Python loop."
        )

    def as_number(self) -> Any:
        """This size as a traced integer."""
        scope = SCOPE.get()
        if scope is None:
            raise ShapeError(f"the size {self} has no value outside the function that declared it.")
        return scope.builder.size_as_number(self)

    def __repr__(self) -> str:
        text = ""
        for monomial, factor in sorted(self.terms, key=lambda term: (-len(term[0]), term[0])):
            parts = monomial if abs(factor) == 1 and monomial else (str(abs(factor)), *monomial)
            text += (" - " if factor < 0 else " + ") + "*".join(parts)
        return text[3:] if text[1] == "+" else f"-{text[3:]}"


class TracedSize(Size):
    """A size as a traced array gives it: it stands for a number, as the array stands for its entries.

    The answer to `==` steers a program for every value of the names, so it is given only if it holds for them all.

    >>> n = traced(Size.named("n"))
    >>> n == n, n + 1 == 0, same(n, 1)
    (True, False, False)
    """

    __slots__ = ()
    __hash__ = Size.__hash__

    def __eq__(self, other: object) -> bool:
        if super().__eq__(other):
            return True
        if not _is_dim(other) or provably_nonnegative(self - other - 1) or provably_nonnegative(-self + other - 1):
            return False
        raise _undecided(f"{self} == {other}")

    def __add__(self, other: Any) -> Any:
        return traced(super().__add__(other))

    def __mul__(self, other: Any) -> Any:
        return traced(super().__mul__(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return traced(super().__neg__())

    def __floordiv__(self, other: Any) -> Any:
        return traced(super().__floordiv__(other))


Dim: TypeAlias = int | Size
Shape: TypeAlias = tuple[Dim, ...]
SIZES = (Size, TracedSize)


def traced(value: Any) -> Any:
    return TracedSize(value.terms) if type(value) is Size else value


def untraced(value: Any) -> Any:
    """`value`, with a `Size` for each `TracedSize` in it or in its tuples."""
    if type(value) is TracedSize:
        return Size(value.terms)
    if issubclass(type(value), tuple):
        items = list(map(untraced, value))
        if not all(map(operator.is_, items, value)):
            return getattr(type(value), "_make", tuple)(items)
    return value


def same(a: Any, b: Any) -> bool:
    """Whether two sizes or shapes are equal for every value of the names. If not, they may yet be for some."""
    try:
        return a == b
    except ShapeError:
        return False


def needs_a_number(error: ShapeError) -> bool:
    """Whether it was raised because a size was given to code that takes only integers."""
    return _HAS_NO_VALUE in error.message


def _is_dim(value: object) -> bool:
    return type(value) is int or issubclass(type(value), Size | np.integer)


def terms_of(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    """The (names, factor) pairs whose products sum to `dim`."""
    return dim.terms if isinstance(dim, Size) else (((), int(dim)),) if dim else ()


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    total: dict[Monomial, int] = {}
    for monomial, factor in terms:
        total[monomial] = total.get(monomial, 0) + factor
    kept = tuple(sorted(term for term in total.items() if term[1]))
    return Size(kept) if kept and kept[-1][0] else total.get((), 0)


def names_in(dim: Dim) -> set[str]:
    return {name for monomial, _ in terms_of(dim) for name in monomial}


def substitute(dim: Dim, values: Mapping[str, Dim]) -> Any:
    """`dim` with each name that `values` holds replaced."""
    if not isinstance(dim, Size):
        return dim
    return sum(
        math.prod((values[name] if name in values else Size.named(name) for name in monomial), start=factor)
        for monomial, factor in dim.terms
    )


def element_count(shape: Iterable[Dim]) -> Any:
    return math.prod(shape)


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """The polynomial `q` with `q * divisor == dividend`, if there is one."""
    if not isinstance(dividend, Size) and not isinstance(divisor, Size):
        return dividend // divisor if divisor and dividend % divisor == 0 else None
    if not terms_of(divisor):
        return None

    def leading(dim: Dim) -> tuple[Monomial, int]:
        return max(terms_of(dim), key=lambda term: (len(term[0]), term[0]))

    names, factor = leading(divisor)
    quotient: Dim = 0
    while terms_of(dividend):
        top, top_factor = leading(dividend)
        if top_factor % factor or any(top.count(name) < names.count(name) for name in names):
            return None
        rest = list(top)
        for name in names:
            rest.remove(name)
        term = _collect([(tuple(rest), top_factor // factor)])
        quotient, dividend = quotient + term, dividend - term * divisor
    return quotient


def provably_nonnegative(dim: Dim) -> bool:
    """Whether `dim >= 0` follows from the lower bounds known in this scope."""
    if not isinstance(dim, Size):
        return dim >= 0
    scope = SCOPE.get()
    if scope is not None and scope.lower_bounds:
        dim = substitute(dim, {name: Size.named(name) + bound for name, bound in scope.lower_bounds.items()})
    return all(factor >= 0 for _, factor in terms_of(dim))


def assume_nonnegative(dim: Dim) -> bool:
    """Makes `dim >= 0` hold, by raising lower bounds that each call then checks. False if no bounds can."""
    scope = SCOPE.get()
    if provably_nonnegative(dim):
        return True
    if scope is None or not isinstance(dim, Size) or any(names and factor < 0 for names, factor in dim.terms):
        return False
    bounds = scope.lower_bounds
    while not provably_nonnegative(dim):
        name = min(sorted(names_in(dim)), key=lambda name: bounds.get(name, 0))
        bounds[name] = bounds.get(name, 0) + 1
    return True


def _decide(margin: Dim, question: str) -> bool:
    if provably_nonnegative(margin):
        return True
    if provably_nonnegative(-margin - 1):
        return False
    raise _undecided(question)


def _undecided(question: str) -> ShapeError:
    return ShapeError(
        f"cannot tell whether {question} for every size. Make that size static, or compare with a ufunc, as in "
        "np.greater(n, 2), and branch with tidu.cond."
    )
