"""SciPy's ufuncs on traced arrays. This imports SciPy, so it is loaded only when one of them is met."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import _ufuncs as special

from tidu._tracing.array.traced_array import asarray, elementwise
from tidu_rules.errors import TraceError
from tidu_rules.primitives.special import PRIMITIVES

# SciPy has its own copies of a few elementary functions, whose names NumPy's primitives already have.
_ELEMENTARY: dict[np.ufunc, Callable[..., Any]] = {
    special.cbrt: np.cbrt,
    special.exp2: np.exp2,
    special.expm1: np.expm1,
    special.log1p: np.log1p,
    special.exp10: lambda x: np.power(10.0, x),
    special.cosm1: lambda x: -2 * np.square(np.sin(x / 2)),
}


def find(ufunc: np.ufunc) -> Callable[..., Any] | None:
    """What a ufunc of SciPy's does on traced arrays, if tidu has it."""
    if ufunc in PRIMITIVES or ufunc is special.expit:
        return functools.partial(elementwise, ufunc)
    return functools.partial(_elementary, ufunc) if ufunc in _ELEMENTARY else None


def _elementary(ufunc: np.ufunc, x: Any) -> Any:
    x = asarray(x)
    try:
        dtype = ufunc.resolve_dtypes((x.dtype, None))[0]
    except TypeError:
        raise TraceError(f"{ufunc.__name__} is not defined for {x.dtype}.") from None
    return _ELEMENTARY[ufunc](x.astype(dtype))
