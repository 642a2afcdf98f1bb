"""Fits a call's arguments to a plan's types, or says why they do not fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.sizes import Size, names_in, substitute
from tidu_rules.types import ArrayType


def bind(
    types: Sequence[ArrayType], lower_bounds: Mapping[str, int], values: Sequence[Any]
) -> tuple[list[np.ndarray], dict[str, int]]:
    """The values as aligned C-ordered arrays, copied only if need be, and the named sizes that they give."""
    arrays = [as_array(value, type) for value, type in zip(values, types)]
    sizes = fit(types, lower_bounds, [*arrays, *values[len(arrays) :]])
    return [np.require(array, type.dtype, ("C", "A")) for array, type in zip(arrays, types)], sizes


def fit(types: Sequence[ArrayType], lower_bounds: Mapping[str, int], arrays: Sequence[Any]) -> dict[str, int]:
    """The named sizes that the arrays give, wherever they are."""
    if len(arrays) != len(types):
        raise ShapeError(f"this plan takes {len(types)} arrays, and was given {len(arrays)}.")
    sizes: dict[str, int] = {}
    for array, type in zip(arrays, types):
        for n, given in zip(type.shape, array.shape):
            if isinstance(n, Size) and n.name:
                sizes.setdefault(n.name, given)
    for position, (array, type) in enumerate(zip(arrays, types)):
        names = sorted({name for n in type.shape for name in names_in(n)}) if type.symbolic else []
        fits = array.ndim == type.ndim and array.dtype.newbyteorder("=") == type.dtype
        if fits and (unbound := [name for name in names if name not in sizes]):
            raise ShapeError(f"no argument has a dimension that is just {unbound[0]}, so {type} cannot be checked.")
        if not fits or array.shape != tuple(substitute(n, sizes) for n in type.shape):
            known = ", ".join(f"{name} = {sizes[name]}" for name in names if name in sizes)
            raise ShapeError(
                f"array {position} of this call must be {type}{f' with {known}' if known else ''}, "
                f"and it is {array.dtype}{list(array.shape)}."
            )
    for name, bound in lower_bounds.items():
        if sizes.get(name, bound) < bound:
            raise ShapeError(f"this function needs {name} to be at least {bound}, and it is {sizes[name]}.")
    return sizes


def is_on_device(value: Any) -> bool:
    return hasattr(value, "__cuda_array_interface__")


def as_array(value: Any, expected: ArrayType) -> np.ndarray:
    """A Python number takes the expected dtype if it would in NumPy's arithmetic."""
    if type(value) in (bool, int, float, complex) and np.result_type(value, expected.dtype) == expected.dtype:
        return np.asarray(value, expected.dtype)
    if is_on_device(value):
        raise TraceError(
            "an argument is on a GPU. The CUDA backend is untested on hardware, so it is used only when asked for: "
            "pass backend=tidu.Backend.CUDA to jit, or copy the array to the host."
        )
    return np.asarray(value)
