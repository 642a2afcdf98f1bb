"""The shape of a call, as `Executable.entry` matches it: nested tuples, lists, dicts and `None`, around leaves."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any, TypeAlias


class Kind(enum.Enum):
    """The exact Python type of a leaf. A result is an `ARRAY` or a `SCALAR`."""

    ARRAY = "array"
    SCALAR = "scalar"  # a NumPy scalar
    FLOAT = "float"
    INT = "int"
    BOOL = "bool"


@dataclass(frozen=True)
class Leaf:
    """The program's argument or result at `index`."""

    index: int
    kind: Kind = Kind.ARRAY


@dataclass(frozen=True, eq=False)
class Static:
    """That very object."""

    value: Any


Template: TypeAlias = "Leaf | Static | tuple[Template, ...] | list[Template] | dict[Any, Template] | None"
