"""Variables that are bound on some paths alone, and the ways in which a block ends."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tidu._tracing.follow.places import MISSING, Place
from tidu._tracing.follow.scalars import failure_for
from tidu._tracing.follow.side_effects import note_made
from tidu_rules.errors import TraceError
from tidu_rules.primitives.checks import check
from tidu_rules.scope import SCOPE, current_source

# A lambda that names some variables, for the sake of its closure. Its default, if any, names those that are dead.
Variables: TypeAlias = Callable[[], Any]
# Stands for a value that nothing will read, such as the result of a function that has not yet returned.
ANYTHING: Any = type("Anything", (), {})()


def places_of(variables: Variables | None, are_local: bool = True) -> list[Place]:
    if variables is None:
        return []
    code, (dead,) = variables.__code__, variables.__defaults__ or ((),)
    cells = [
        Place(cell, None, name, is_local=are_local, is_dead=name in dead)
        for cell, name in zip(variables.__closure__ or (), code.co_freevars)
    ]
    return cells + [Place(variables.__globals__, name, name) for name in code.co_names]


def will_assign(variables: Variables) -> None:
    """A function may assign these variables of another, or these globals."""
    if (scope := SCOPE.get()) is not None and scope.journal is not None:
        for place in places_of(variables, are_local=False):
            scope.journal.note_place(place)


def entered(variables: Variables, keywords: dict[str, Any] | None) -> None:
    """A call has made these variables, which its inner functions assign, and its dict of keywords."""
    for made in (*(variables.__closure__ or ()), *([] if keywords is None else [keywords])):
        note_made(made)


class Unusable:
    """Stands in a variable whose value no graph can hold. It raises only if the variable is read."""

    def __init__(self, reason: str) -> None:
        self.reason, self.source = reason, current_source()


class Sometimes:
    """Stands in a variable that is bound on some paths alone. It has `value` if the traced `is_bound` is true."""

    def __init__(self, name: str, is_bound: Any, value: Any) -> None:
        self.name, self.is_bound, self.value = name, is_bound, value


def as_pair(content: Any) -> tuple[Any, Any]:
    """Whether a variable is bound, and its value."""
    if type(content) is Sometimes:
        return content.is_bound, content.value
    return (False, ANYTHING) if content is MISSING else (True, content)


def from_pair(name: str, is_bound: Any, value: Any) -> Any:
    return value if is_bound is True else MISSING if is_bound is False else Sometimes(name, is_bound, value)


def bound(content: Any) -> Any:
    """The value of a variable that a loop or a branch assigns."""
    if type(content) is Sometimes:
        error = UnboundLocalError(
            f"cannot access local variable {content.name!r} where it is not associated with a value"
        )
        check(np.logical_not(content.is_bound), failure=failure_for(error, current_source()))
        return content.value
    if type(content) is Unusable:
        raise TraceError(content.reason, content.source)
    return content


# How a block can end. A loop that ended by `break` has BROKEN, which skips its `else`.
NORMALLY, BY_BREAK, BY_CONTINUE, BY_RETURN, BROKEN = range(5)


class Exit(NamedTuple):
    """`way` is one of `ways`, and is traced if there are several. A block that surely ends normally gives `None`."""

    way: Any
    ways: frozenset[int]
    value: Any = ANYTHING

    def where(self, old: int, new: int) -> Exit | None:
        """With one way in the place of another."""
        if old not in self.ways:
            return self
        ways = self.ways - {old} | {new}
        if len(ways) == 1:
            return None if new == NORMALLY else Exit(new, ways, self.value)
        return Exit(np.where(self.way == old, new, self.way)[()], ways, self.value)


BREAK, CONTINUE = (Exit(way, frozenset([way])) for way in (BY_BREAK, BY_CONTINUE))
GOING_ON = Exit(NORMALLY, frozenset([NORMALLY]))


def returning(value: Any) -> Exit:
    return Exit(BY_RETURN, frozenset([BY_RETURN]), value)


def finished(exit: Exit | None) -> Exit | None:
    """After a loop and its `else`."""
    return exit and exit.where(BROKEN, NORMALLY)
