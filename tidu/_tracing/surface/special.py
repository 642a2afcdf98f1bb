"""SciPy's ufuncs on traced arrays. This imports SciPy, so it is loaded only when one of them is met."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import _ufuncs as special

from tidu._tracing.array.traced_array import elementwise
from tidu._tracing.surface.ufuncs import in_loop_dtypes
from tidu_rules.errors import MissingRuleError
from tidu_rules.primitives.special import PRIMITIVES, WITH_SEVERAL_RESULTS
from tidu_rules.primitives.special.bessel import SPHERICAL, spherical_slope
from tidu_rules.primitives.special.defining import primitive_of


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


@functools.cache
def _served(ufunc: np.ufunc) -> Callable[..., Any]:
    if ufunc in PRIMITIVES or ufunc is special.expit:
        return functools.partial(elementwise, ufunc)
    if ufunc in _COMPOSED:
        return lambda *operands: _COMPOSED[ufunc](*in_loop_dtypes(ufunc, operands))
    primitive = WITH_SEVERAL_RESULTS.get(ufunc) or _without_derivative(ufunc)
    return lambda *operands: primitive(*np.broadcast_arrays(*in_loop_dtypes(ufunc, operands)))


def find(ufunc: np.ufunc) -> Callable[..., Any] | None:
    """What a ufunc does on traced arrays, if it is one of SciPy's."""
    return _served(ufunc) if getattr(special, ufunc.__name__, None) is ufunc else None


def _without_derivative(ufunc: np.ufunc) -> Any:
    """Any other still serves under `jit` and `vmap`, and where no derivative flows through it."""
    primitive = primitive_of(ufunc)

    @primitive.def_jvp
    def _(*arguments: Any) -> Any:
        raise MissingRuleError(
            f"tidu has no derivative of scipy.special.{ufunc.__name__}. Give it a rule with "
            "tidu.substitute(function)(replacement), where the replacement is a tidu.Primitive or a tidu.custom_jvp."
        )

    return primitive
