"""The ufuncs that have no primitive of their own."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.traced_array import TracedArray, asarray, elementwise
from tidu._tracing.surface.selection import where
from tidu._tracing.surface.ufuncs import in_loop_dtypes
from tidu_rules.primitives import digits


def _compose(ufunc: np.ufunc, function: Callable[..., Any]) -> None:
    """Makes `ufunc` a `function` of operands that already have the dtypes of its loop."""

    def composed(*inputs: Any) -> Any:
        arrays = in_loop_dtypes(ufunc, inputs)
        if ufunc.nout == 1 and arrays[0].dtype == np.float16:  # NumPy computes in float32, and rounds once
            return function(*[array.astype(np.float32) for array in arrays]).astype(np.float16)
        return function(*arrays)

    implements(ufunc)(composed)


def _positive(x: Any) -> Any:
    result = TracedArray(x._read())
    result._c_ordered = x._c_ordered
    return result


def _heaviside(x: Any, at_zero: Any) -> Any:
    return where(x == 0, at_zero, np.maximum(np.sign(x), 0))


def _modf(x: Any) -> tuple[Any, Any]:
    whole, finite = np.trunc(x), where(np.isinf(x), 0, x)
    fraction = finite - np.trunc(finite)
    # Mirrored for negative x, so that a fraction of zero has the sign of x.
    return where(np.signbit(x), -(np.trunc(finite) - finite), fraction), whole


def _frexp(x: Any) -> tuple[Any, Any]:
    exponent = digits.binary_exponent(x)
    return np.ldexp(x, -exponent), exponent


def _logaddexp2(a: Any, b: Any) -> Any:
    return np.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2)


@implements(np.conjugate)
def conjugate(x: Any) -> Any:
    x = asarray(x)
    return elementwise(np.conjugate, x) if x.dtype.kind in "cb" else _positive(x)


_compose(np.positive, _positive)
_compose(np.fabs, np.absolute)
_compose(np.float_power, np.power)
_compose(np.heaviside, _heaviside)
_compose(np.logaddexp2, _logaddexp2)
_compose(np.divmod, divmod)
_compose(np.modf, _modf)
_compose(np.frexp, _frexp)
_compose(np._core.umath.clip, np.clip)  # type: ignore[attr-defined]  # what a plain array's .clip calls
_ufunc: np.ufunc
for _ufunc in (np.deg2rad, np.radians):
    _compose(_ufunc, lambda x: x * (math.pi / 180))
for _ufunc in (np.rad2deg, np.degrees):
    _compose(_ufunc, lambda x: x * (180 / math.pi))
