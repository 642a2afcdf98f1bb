"""The checks that every derivative needs at its boundary."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tidu import _trees as tree
from tidu._tracing.array import operands
from tidu._tracing.record.boundary import kind_of, value_of
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.types import ArrayType
from tidu_rules.values import Value, type_of


def differentiable_values(name: str, leaves: Sequence[Any]) -> list[Value]:
    values = [value_of(leaf, f"what {name} differentiates") for leaf in leaves]
    for value in values:
        if value.dtype.kind not in "fc":
            raise TraceError(
                f"{name} needs floating-point arguments to differentiate, and was given {type_of(value)}. Write 2.0 "
                "for 2, use .astype(float), or leave this argument out of the differentiated ones."
            )
    return values


def matching_values(noun: str, data: Any, structure: Any, types: Sequence[ArrayType]) -> list[Value | None]:
    """The tangents or cotangents in `data`, for primals of `types`. Those of integers are `None`."""
    leaves, given = tree.flatten(data)
    if given != structure:
        raise ShapeError(f"the {noun}s have the structure {given}, and must have that of their primals, {structure}.")
    values: list[Value | None] = []
    for leaf, type in zip(leaves, types):
        value = value_of(leaf, f"the {noun}s")
        if value.shape != type.shape or (type.inexact and not np.can_cast(value.dtype, type.dtype, "same_kind")):
            hint = " A Python scalar is not broadcast." if kind_of(leaf).weak and type.ndim else ""
            raise ShapeError(f"a {noun} is {type_of(value)}, and must be like its primal, {type}.{hint}")
        values.append(operands.cast(value, type.dtype) if type.inexact else None)
    return values
