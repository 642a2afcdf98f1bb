"""SciPy's ufuncs on traced arrays. This imports SciPy, so it is loaded only when one of them is met."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import _ufuncs as special

from tidu._tracing.array.shortcuts import allow_shortcut
from tidu._tracing.array.traced_array import elementwise
from tidu._tracing.surface.ufuncs import in_loop_dtypes
from tidu_rules.primitives.special import PRIMITIVES, WITH_SEVERAL_RESULTS
from tidu_rules.primitives.special.bessel import SPHERICAL, spherical_slope


def _shifted_jacobi(n: Any, p: Any, q: Any, x: Any) -> Any:
    return special.eval_jacobi(n, p - q, q - 1, 2 * x - 1) / special.binom(2 * n + p - 1, n)


_COMPOSED: dict[np.ufunc, Callable[..., Any]] = {
    # SciPy has its own copies of a few elementary functions, whose names NumPy's primitives already have.
    special.cbrt: np.cbrt,
    special.exp2: np.exp2,
    special.expm1: np.expm1,
    special.log1p: np.log1p,
    special.round: np.rint,
    special.exp10: lambda x: np.power(10.0, x),
    special.cosm1: lambda x: -2 * np.square(np.sin(x / 2)),
    special.radian: lambda degrees, minutes, seconds: np.radians(degrees + (minutes + seconds / 60) / 60),
    special.eval_laguerre: lambda n, x: special.eval_genlaguerre(n, 0.0, x),
    special.eval_chebyc: lambda n, x: 2 * special.eval_chebyt(n, x / 2),
    special.eval_chebys: lambda n, x: special.eval_chebyu(n, x / 2),
    special.eval_sh_chebyt: lambda n, x: special.eval_chebyt(n, 2 * x - 1),
    special.eval_sh_chebyu: lambda n, x: special.eval_chebyu(n, 2 * x - 1),
    special.eval_sh_legendre: lambda n, x: special.eval_legendre(n, 2 * x - 1),
    special.eval_sh_jacobi: _shifted_jacobi,
    **{getattr(special, f"{ufunc.__name__}_d"): functools.partial(spherical_slope, ufunc) for ufunc in SPHERICAL},
}


def find(ufunc: np.ufunc) -> Callable[..., Any] | None:
    """What a ufunc of SciPy's does on traced arrays, if tidu has it."""
    if ufunc in PRIMITIVES or ufunc is special.expit:
        if ufunc.nin <= 2:
            allow_shortcut(ufunc, arrays=ufunc.nin)
        return functools.partial(elementwise, ufunc)
    if ufunc in WITH_SEVERAL_RESULTS:
        return lambda *operands: WITH_SEVERAL_RESULTS[ufunc](*np.broadcast_arrays(*in_loop_dtypes(ufunc, operands)))
    return (lambda *operands: _COMPOSED[ufunc](*in_loop_dtypes(ufunc, operands))) if ufunc in _COMPOSED else None
