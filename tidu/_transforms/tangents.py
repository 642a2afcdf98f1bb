"""The checks that every derivative needs at its boundary."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tidu import _trees as tree
from tidu._paths import Names, difference, each_leaf, leaf_names
from tidu._tracing.array import operands
from tidu._tracing.record.boundary import kind_of, value_of
from tidu._tracing.record.lists import lists_like
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.types import ArrayType
from tidu_rules.values import Value, type_of


def differentiable_values(name: str, leaves: Sequence[Any], names: Names) -> list[Value]:
    def checked(leaf: Any) -> Value:
        value = value_of(leaf, f"what {name} differentiates")
        if value.dtype.kind not in "fc":
            raise TraceError(
                f"{name} needs floating-point arguments to differentiate, and was given {type_of(value)}. Write 2.0 "
                "for 2, use .astype(float), or leave this argument out of the differentiated ones."
            )
        return value

    return each_leaf(checked, names, leaves)


def matching_values(noun: str, data: Any, structure: Any, types: Sequence[ArrayType]) -> list[Value | None]:
    """The tangents or cotangents in `data`, for primals of `types`. Those of integers are `None`."""
    leaves, given = tree.flatten(data)
    if given != structure:
        leaves, given = tree.flatten(lists_like(structure, data))
    if given != structure:
        raise ShapeError(f"the {noun}s must have the structure of their primals. {difference(given, structure)}")

    def matched(leaf: Any, type: ArrayType) -> Value | None:
        value = value_of(leaf, f"the {noun}s")
        if value.shape != type.shape or (type.inexact and not np.can_cast(value.dtype, type.dtype, "same_kind")):
            hint = " A Python scalar is not broadcast." if kind_of(leaf).weak and type.ndim else ""
            raise ShapeError(f"a {noun} is {type_of(value)}, and must be like its primal, {type}.{hint}")
        return operands.cast(value, type.dtype) if type.inexact else None

    return each_leaf(matched, lambda: leaf_names(structure), leaves, types)
