"""The trace state: one context variable that holds the stack of running transforms."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from computegraph.operation import PRIMARY, OperationRole
from tidu_rules.roles import ADJOINT
from tidu_rules.source import Source, user_source

if TYPE_CHECKING:
    from tidu_rules.builder import PrimitiveBuilder


class Scope:
    """One running transform, and what it inherits from those around it."""

    __slots__ = (
        "builder",
        "captures",
        "journal",
        "lower_bounds",
        "outer",
        "protected",
        "refusals",
        "role",
        "run",
        "shadows",
        "source",
        "staging",
    )

    def __init__(self, builder: PrimitiveBuilder, outer: Scope | None) -> None:
        self.builder, self.outer = builder, outer
        # The innermost builder that records without computing. It takes all work on traced values from further
        # out, so that a branch or a loop body runs only when control reaches it.
        self.staging: PrimitiveBuilder | None = builder if builder.stages else outer.staging if outer else None
        # Copies of the plain arrays seen so far, and the least value of each named size.
        self.captures: dict[Any, Any] = outer.captures if outer else {}
        self.lower_bounds: dict[str, int] = outer.lower_bounds if outer else {}
        # The innermost call of a user's function, and the plain arrays that traced values have been written to.
        self.run: Any = outer.run if outer else None
        self.shadows: dict[int, Any] = outer.shadows if outer else {}
        self.journal: Any = outer.journal if outer else None  # of the innermost loop or branch that is being staged
        # The memory, by id, of the arguments that `grad` has passed on as read-only views.
        self.protected: set[int] = outer.protected if outer else set()
        # Errors that plain Python would not have raised, which the user's code must therefore not catch.
        self.refusals: list[BaseException] = outer.refusals if outer else []
        # While a graph or a tape is replayed, the role that new nodes take and the line that they descend from.
        self.role: OperationRole = outer.role if outer else PRIMARY
        self.source: Source | None = outer.source if outer else None


SCOPE: ContextVar[Scope | None] = ContextVar("tidu_scope", default=None)


def current_source() -> Source | None:
    """The user's line that work done now belongs to."""
    scope = SCOPE.get()
    source = (scope and scope.source) or user_source()
    return source._replace(backward=True) if source and scope and scope.role is ADJOINT else source
