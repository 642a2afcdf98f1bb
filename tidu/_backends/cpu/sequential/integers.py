"""Integers as polynomials in named values with known bounds, so that most indices are proved to be in range."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tidu._backends.cpu.llvm.builder import I64, Function, Value
from tidu_rules.sizes import Dim, Size, names_in, substitute, terms_of

# A sum of a few terms within these limits, in sizes and counts of trips, cannot overflow.
_LARGEST_FACTOR, _LARGEST_CONSTANT = 1 << 16, 1 << 44


class _Name(NamedTuple):
    value: Value
    age: int  # its bounds mention only older names
    lower: Sequence[Dim]
    upper: Sequence[Dim]
    is_modest: bool  # whether it is of the order of a size, so that sums of a few such cannot overflow
    if_positive: Dim | None  # of `max(x, 0)`, the `x` that it equals wherever it is above 0


class Integers:
    """A name that was not made here is a size of the plan, which `argument` loads."""

    def __init__(self, f: Function, argument: Callable[[Dim], Value]) -> None:
        self._f, self._argument = f, argument
        self._names: dict[str, _Name] = {}
        self._bound: dict[str, Dim] = {}

    def named(
        self,
        value: Value,
        lower: Sequence[Dim] = (),
        upper: Sequence[Dim] = (),
        is_modest: bool = False,
        if_positive: Dim | None = None,
    ) -> Size:
        name = f"%{len(self._names)}"
        self._names[name] = _Name(value, len(self._names), lower, upper, is_modest, if_positive)
        return Size.named(name)

    @contextmanager
    def binding(self, name: str, dim: Dim) -> Iterator[None]:
        """Inside this, the size that the graph calls `name` stands for `dim`."""
        outer, self._bound = self._bound, self._bound | {name: self.resolved(dim)}
        yield
        self._bound = outer

    def resolved(self, dim: Dim) -> Dim:
        return substitute(dim, self._bound) if names_in(dim) & self._bound.keys() else dim

    def is_outer(self, dim: Dim) -> bool:
        """Whether `dim`, which is resolved, is known before the function runs."""
        return names_in(dim).isdisjoint(self._names)

    def value(self, dim: Dim) -> Value:
        total = None
        for names, factor in reversed(terms_of(self.resolved(dim))):
            term = None if names and factor == 1 else self._f.constant(I64, factor)
            for name in names:
                value = self._names[name].value if name in self._names else self._argument(Size.named(name))
                term = value if term is None else value * term
            total = term if total is None else total + term
        return self._f.constant(I64, 0) if total is None else total

    def is_nonnegative(self, dim: Dim) -> bool:
        """Replaces the newest name by a bound that can only make `dim` less, until none is left."""
        dim = self.resolved(dim)
        name = max(names_in(dim) & self._names.keys(), key=lambda name: self._names[name].age, default=None)
        if name is None:
            return all(factor >= 0 for _, factor in terms_of(dim))
        (names, factor), *others = [term for term in terms_of(dim) if name in term[0]]
        bounds = self._names[name].lower if factor > 0 else self._names[name].upper
        is_linear = len(names) == 1 and not others
        return is_linear and any(self.is_nonnegative(substitute(dim, {name: bound})) for bound in bounds)

    def _is_modest(self, dim: Dim) -> bool:
        return all(
            abs(factor) < (_LARGEST_FACTOR if names else _LARGEST_CONSTANT)
            and len(names) < 2
            and all(self._names[name].is_modest for name in names if name in self._names)
            for names, factor in terms_of(dim)
        )

    def _exact(self, dim: Dim) -> Dim:
        """`dim`, under a name of its own if it may have overflowed. Only such a polynomial can be a bound."""
        dim = self.resolved(dim)
        return dim if self._is_modest(dim) or (type(dim) is Size and dim.name) else self.named(self.value(dim))

    def extremum(self, a: Dim, b: Dim, sign: int) -> Dim:
        """The greater if `sign` is 1, and the less if it is -1."""
        a, b = self._exact(a), self._exact(b)
        known = [self._names[x.name] for x in (a, b) if type(x) is Size and x.name in self._names]
        limits = [a, b, 0, *(bound for name in known for bound in (name.upper if sign > 0 else name.lower))]
        beyond = [limit for limit in limits if all(self.is_nonnegative(sign * (limit - x)) for x in (a, b))]
        if beyond and (beyond[0] is a or beyond[0] is b):
            return beyond[0]
        value = self._f.intrinsic("smax" if sign > 0 else "smin", self.value(a), self.value(b))
        modest = [self._is_modest(x) for x in (a, b)]
        is_modest = all(modest) or (any(modest) and any(map(self._is_modest, beyond)))
        if sign < 0:
            return self.named(value, beyond, (a, b), is_modest)
        return self.named(value, (a, b), beyond, is_modest, b if a == 0 else a if b == 0 else None)

    def below(self, value: Value, limit: Dim) -> Size:
        """Names a value that is in `range(limit)`."""
        limit = self._exact(limit)
        known = self._names.get(limit.name or "") if type(limit) is Size else None
        limits = [limit] if known is None or known.if_positive is None else [limit, known.if_positive]
        return self.named(value, [0], [each - 1 for each in limits], is_modest=True)

    def remainder(self, value: Value, divisor: Dim) -> Size:
        """Names the `value` of a remainder."""
        is_bounded = self._is_modest(divisor := self.resolved(divisor)) and self.is_nonnegative(divisor - 1)
        return self.below(value, divisor) if is_bounded else self.named(value)
