"""The shape of a call, as `Executable.entry` matches it: tuples (named too), lists, dicts and `None`, around leaves."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any, TypeAlias


class Kind(enum.Enum):
    """The exact Python type of a leaf. A Python number comes out, and may go back in, as one of the `WEAK_TYPES`."""

    ARRAY = "array"
    SCALAR = "scalar"  # a NumPy scalar
    FLOAT = "float"
    INT = "int"
    COMPLEX = "complex"
    BOOL = "bool"  # of an argument only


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
