"""Primitives without operands."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tidu_rules.built_in import BuiltIn, sample
from tidu_rules.facts import Structure
from tidu_rules.types import ArrayType

# Up to this size literals are compared by their bits; beyond it, by identity.
_COMPARED_BYTES = 256


class Literal:
    """A plain value as a static parameter."""

    __slots__ = ("_key", "_original", "value")

    def __init__(self, value: Any) -> None:
        self.value = value[()]  # a scalar, or a view: never an array that could be handed to a user as theirs
        self._original = value  # a view of a view keeps only the base alive, and the key's id must not be used again
        self._key = (value.dtype, value.shape, value.tobytes()) if value.nbytes <= _COMPARED_BYTES else id(value)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Literal) and self._key == other._key

    def __repr__(self) -> str:
        return str(self.value.tolist()) if self.value.size <= 4 else "..."


_source = functools.partial(BuiltIn, structure=Structure.SOURCE, cost=0, may_fail=False, harmless=True)

constant = _source(
    "constant",
    lambda *, literal: literal.value,
    lambda *, literal: ArrayType(literal.value.shape, literal.value.dtype),
    [sample(literal=Literal(np.arange(3.0)))],
)

iota = _source(
    "iota",
    lambda *, size: np.arange(size, dtype=np.int64),
    lambda *, size: ArrayType((size,), np.int64),
    [sample(size=4)],
)

size_value = _source(
    "size_value", lambda *, size: np.int64(size), lambda *, size: ArrayType((), np.int64), [sample(size=4)]
)
