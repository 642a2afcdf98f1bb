"""Trees that may hold anything, split into their numbers and the rest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tidu import _trees as tree
from tidu._tracing.array.labelled import Labelled
from tidu._tracing.array.storage import ARGUMENT
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.record.boundary import Kind, as_argument, as_result, kind_of, value_of
from tidu_rules.partitions import replaced
from tidu_rules.values import PrimitiveValue, Value


class Template(NamedTuple):
    """A tree without the values of its `numeric` leaves. `others` has `None` in their places."""

    structure: Any
    numeric: tuple[bool, ...]
    kinds: tuple[Kind, ...]
    others: tuple[Any, ...]

    def fill(self, values: Sequence[Value], locked: str | None = ARGUMENT) -> Any:
        """The tree with `values`. Those that are known are plain data, which any outside code can take."""
        leaves = [_leaf(value, kind, locked) for value, kind in zip(values, self.kinds)]
        return tree.unflatten(self.structure, replaced(self.numeric, leaves, self.others))

    def fill_tangents(self, values: Sequence[Value]) -> Any:
        """Like `fill`, with `None` for the leaves that are not numbers."""
        return self._replace(others=(None,) * len(self.others)).fill(values)


def split(data: Any) -> tuple[list[Value], Template]:
    leaves, structure = tree.flatten(data)
    numeric = tuple(map(_is_numeric, leaves))
    numbers = [leaf for leaf, flag in zip(leaves, numeric) if flag]
    others = tuple(None if flag else leaf for leaf, flag in zip(leaves, numeric))
    return [value_of(x, "an array") for x in numbers], Template(
        structure, numeric, tuple(map(kind_of, numbers)), others
    )


def _is_numeric(leaf: Any) -> bool:
    if type(leaf) is int:
        return leaf.bit_length() < 64
    if type(leaf) in (TracedArray, Labelled, float, complex):
        return True
    return (type(leaf) is np.ndarray or isinstance(leaf, np.generic)) and leaf.dtype.kind in "biufc"


def _leaf(value: Value, kind: Kind, locked: str | None) -> Any:
    if isinstance(value, PrimitiveValue):
        return as_argument(value, kind, locked)
    return kind.weak(value) if kind.weak else np.array(value) if kind.zero_d else as_result(value, kind)
