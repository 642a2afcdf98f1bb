"""The errors that tidu raises. Each ends with the user's line."""

from __future__ import annotations

import warnings
from typing import Any, Self

from tidu_rules.scope import SCOPE
from tidu_rules.source import Source, user_source


def located(message: str, source: Source | None = None) -> str:
    """`message` above the user's line, for errors whose class NumPy dictates (`IndexError`, `LinAlgError`)."""
    source = source or user_source()
    return message if source is None else f"{message}\n  {source.quote()}"


def warn(message: str, source: Source | None) -> None:
    """Issues a `RuntimeWarning` at the user's line."""
    warnings.warn_explicit(message, RuntimeWarning, *(source[:2] if source else ("", 0)))


class Error(Exception):
    """The base of tidu's errors. `source` is the line to blame: by default the user's innermost frame."""

    _is_refusal = False

    def __init__(self, message: str, source: Source | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.source = source or user_source()
        if self._is_refusal:
            self._as_refusal()

    def _as_refusal(self) -> Self:
        """Notes that plain Python would have gone on, so that the transform raises this even if it is caught."""
        if (scope := SCOPE.get()) is not None:
            scope.refusals.append(self)
        return self

    def __str__(self) -> str:
        return self.message if self.source is None else located(self.message, self.source)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message, self.source), self.__dict__


class ShapeError(Error, ValueError):
    """Shapes or types that do not fit together."""


class TraceError(Error, TypeError):
    """A value or a conversion that tracing cannot give."""

    _is_refusal = True


def as_python_would(message: str) -> TraceError:
    """For a mistake that is a `TypeError` without tidu too, and that code may therefore try, and catch."""
    error = TraceError(message)
    if (scope := SCOPE.get()) is not None:
        scope.refusals.remove(error)
    return error


class RuleError(Error):
    """A primitive's rule that breaks its contract."""

    _is_refusal = True


class MissingRuleError(RuleError):
    """A transform needs a rule that the primitive does not have."""


class LinearityError(RuleError):
    """A tangent that is used in a way that is not linear."""
