"""What a graph asks of the operations in it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias


class GraphOperation(Protocol):
    """Any hashable value with these two members. Equal operations must compute the same thing."""

    @property
    def effectful(self) -> bool:
        """An effectful operation is never merged, dropped or reordered."""

    def evaluate(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """One result for each output."""


@dataclass(frozen=True)
class Primary:
    """The role of an application that computes an ordinary value."""


@dataclass(frozen=True)
class Linearized:
    """The role of an application that is a linear map of the operands marked in `active_mask`."""

    active_mask: tuple[bool, ...]


OperationRole: TypeAlias = Primary | Linearized
PRIMARY = Primary()
