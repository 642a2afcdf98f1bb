"""Joining and rolling."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tidu._array import operands
from tidu._array.dispatch import implements
from tidu._array.traced_array import TracedArray
from tidu._surface.selection import promote
from tidu_rules.builder import apply
from tidu_rules.primitives import shapes


@implements(np.concatenate)
def concatenate(arrays: Any, /, axis: int = 0) -> Any:
    values = promote(*arrays)
    return TracedArray(apply(shapes.concatenate.bind(axis=normalize_axis_index(axis, values[0].ndim)), values)[0])


@implements(np.stack)
def stack(arrays: Any, axis: int = 0) -> Any:
    stacked = TracedArray(operands.as_value(list(arrays)))
    return np.moveaxis(stacked, 0, axis) if axis else stacked


@implements(np.roll)
def roll(a: Any, shift: int, axis: int) -> Any:
    axis = normalize_axis_index(axis, a.ndim)
    shift %= a.shape[axis] or 1
    return shapes.roll(a, axis=axis, shift=shift) if shift else a
