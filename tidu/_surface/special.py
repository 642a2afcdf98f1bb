"""SciPy's ufuncs on traced arrays. This imports SciPy, so it is loaded only when one of them is met."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from tidu._array.traced_array import elementwise
from tidu_rules.primitives.special import PRIMITIVES

_FUNCTIONS: dict[np.ufunc, Callable[..., Any]] = {
    **{ufunc: functools.partial(elementwise, ufunc) for ufunc in (*PRIMITIVES, special.expit)},
    special.cbrt: np.cbrt,
    special.exp2: np.exp2,
    special.expm1: np.expm1,
    special.log1p: np.log1p,
    special.exp10: lambda x: np.power(10.0, x),
    special.cosm1: lambda x: -2 * np.square(np.sin(x / 2)),
}


def find(ufunc: np.ufunc) -> Callable[..., Any] | None:
    """What a ufunc of SciPy's does on traced arrays, if tidu has it."""
    return _FUNCTIONS.get(ufunc)
