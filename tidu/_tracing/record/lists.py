"""A list of numbers is a tree of scalars. Where only an array can be meant, it is the array that NumPy makes of it."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu import _trees as tree
from tidu._tracing.array.operands import as_value
from tidu._tracing.record.boundary import as_result
from tidu_rules.errors import ShapeError


def _shape(data: Any) -> tuple[int, ...] | None:
    """Of a number, or of nested lists of numbers that are not ragged."""
    if type(data) is not list:
        return () if isinstance(data, int | float | complex | np.number | np.bool_) else None
    shapes = set(map(_shape, data))
    return (len(data), *shape) if len(shapes) == 1 and (shape := shapes.pop()) is not None else None


def is_list_of_numbers(data: Any) -> bool:
    return bool(_shape(data))


def lists_as_arrays(data: Any) -> Any:
    """The tree `data`, with an array for each list of numbers in it."""
    return tree.map(lambda x: as_result(as_value(x)) if type(x) is list else x, data, is_leaf=is_list_of_numbers)


def lists_like(structure: Any, data: Any) -> Any:
    """`data`, with arrays for its lists of numbers and lists for its arrays where that brings it to `structure`."""

    def fitted(place: Any, part: Any) -> Any:
        if type(place) is not list:
            return lists_as_arrays(part) if is_list_of_numbers(part) else part
        has_items = type(part) is list or (isinstance(part, np.ndarray) and part.ndim)
        return list(map(fitted, place, part)) if has_items and len(part) == len(place) else part

    places = tree.unflatten(structure, range(structure.num_leaves))
    try:
        return tree.map(fitted, places, data, is_leaf=is_list_of_numbers)
    except ShapeError:
        return data
