"""A transform applied straight to a jitted function compiles as if `jit` were outermost.

No Python of the user's runs between the two, so nothing is lost, and neither arguments nor residuals are copied. Where
other code does run in between, the jitted function is one entry on the tape.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol

from tidu._tracing.record.boundary import Function, Transformed, transformed


class Keeps(enum.IntEnum):
    """How much of the way that a function takes its arguments still holds for its transform."""

    NOTHING, POSITIONS, SHAPES = range(3)


class Compiles(Protocol):
    def _around(self, key: Hashable, call: Callable[..., Any], keeps: Keeps) -> Callable[..., Any]:
        """`call`, compiled with this function's options if it can be. Calls with equal keys compute the same."""


class Core(NamedTuple):
    """The jitted function under a stack of transforms, and what they are."""

    jitted: Compiles
    transforms: tuple[Hashable, ...] = ()
    keeps: Keeps = Keeps.SHAPES

    def under(self, transform: Hashable, keeps: Keeps) -> Core:
        return Core(self.jitted, (*self.transforms, transform), min(self.keeps, keeps))

    def compiled(self, call: Callable[..., Any]) -> Callable[..., Any]:
        return self.jitted._around(self.transforms, call, self.keeps)


def core_of(function: Any) -> Core | None:
    if not isinstance(function, Transformed):
        return None
    return Core(function) if hasattr(function, "_around") else vars(function).get("_core")


def transformed_whole(
    transform: Callable[..., Any], function: Any, *options: Any, keeps: Keeps = Keeps.SHAPES
) -> Callable[[Function], Function]:
    """Like `transformed`, for a transform that compiles together with a jitted function."""
    decorate, core = transformed(transform, function, *options), core_of(function)
    if core is None:
        return decorate
    core = core.under((transform, repr(options)), keeps)

    def decorate_compiled(call: Any) -> Any:
        result: Any = decorate(core.compiled(decorate(call)))
        result._core = core
        return result

    return decorate_compiled
