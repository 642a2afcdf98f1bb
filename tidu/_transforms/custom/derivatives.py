"""Checks the trees of tangents and cotangents that a custom rule returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tidu import _trees as tree
from tidu._paths import difference, leaf_names
from tidu._tracing.array.operands import cast
from tidu._tracing.record.boundary import value_of
from tidu._tracing.record.lists import lists_like
from tidu_rules.errors import RuleError
from tidu_rules.source import definition_source
from tidu_rules.types import ArrayType
from tidu_rules.values import Value, type_of


def derivative_values(
    subject: str, rule: Callable[..., Any], data: Any, structure: Any, types: Sequence[ArrayType | None]
) -> list[Value | None]:
    """A value or `None` for each leaf of `structure`. `None` in `data` is zero, for a leaf or for a whole subtree.

    Whatever is given for a leaf whose type is `None` or an integer is ignored.
    """

    def refuse(problem: str) -> RuleError:
        return RuleError(f"{subject} {problem}.", definition_source(rule))

    if tree.structure(data) != structure:
        data = lists_like(structure, data)
    entries, given = tree.flatten(data, is_leaf=lambda x: x is None)
    try:
        places = given.flatten_up_to(tree.unflatten(structure, range(len(types))))
    except ValueError:
        places = None
    if places is None or any(x is not None and type(place) is not int for x, place in zip(entries, places)):
        where = difference(given, structure).removesuffix(".")
        raise refuse(f"returned the structure {given}, and must return {structure}. {where}")
    values: list[Value | None] = [None] * len(types)
    for entry, place in zip(entries, places):
        wanted = None if entry is None else types[place]
        if wanted is None or not wanted.inexact or (type(entry) in (int, float) and entry == 0):
            continue
        value = value_of(entry, f"what {subject} returns")
        if value.shape != wanted.shape or not np.can_cast(value.dtype, wanted.dtype, "same_kind"):
            name = leaf_names(structure)[place]
            raise refuse(f"returned {type_of(value)} for a primal that is {wanted}" + (name and f", at {name}"))
        values[place] = cast(value, wanted.dtype)
    return values
