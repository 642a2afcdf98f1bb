"""Runs a primitive's `infer`, also where it hands symbolic sizes to code that needs numbers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tidu_rules.errors import ShapeError
from tidu_rules.sizes import Dim, Size, needs_a_number
from tidu_rules.types import ArrayType


def run_infer(infer: Callable[..., Any], types: Sequence[ArrayType], params: Mapping[str, Any]) -> Any:
    """`np.broadcast_shapes` and the like only pass sizes on, so what they do to numbers they would do to sizes.

    That is believed if two sets of numbers agree, one small and ascending and one large and descending. A call checks
    its results against the answer in any case.
    """
    try:
        return infer(*types, **params)
    except ShapeError as error:
        if not needs_a_number(error):
            raise
        try:
            first, second = (
                _with_stand_ins(infer, types, params, itertools.count(*way)) for way in ((2, 1), (1021, -7))
            )
        except Exception:
            raise error from None
        if first != second:
            raise
        return first


def _with_stand_ins(infer: Callable[..., Any], types: Sequence[ArrayType], params: Any, numbers: Any) -> Any:
    dimensions = dict.fromkeys(n for type in types for n in type.shape)
    unused = (number for number in numbers if number not in dimensions)
    stand_ins: dict[Dim, Dim] = dict(zip([n for n in dimensions if isinstance(n, Size)], unused))
    sizes = {number: size for size, number in stand_ins.items()}

    def renamed(type: ArrayType, names: Mapping[Dim, Dim]) -> ArrayType:
        return type.with_shape(names.get(n, n) for n in type.shape)

    inferred = infer(*[renamed(type, stand_ins) for type in types], **params)
    return renamed(inferred, sizes) if isinstance(inferred, ArrayType) else tuple(renamed(t, sizes) for t in inferred)
