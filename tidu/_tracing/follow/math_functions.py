"""`math` and `cmath` on traced values. As in Python, a number outside a function's domain raises an error."""

from __future__ import annotations

import cmath
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tidu._tracing.array.python_numbers import NUMBER_OF_KIND
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu._tracing.follow import access
from tidu._tracing.follow.python_builtins import always, any_is_traced, to_int
from tidu._tracing.follow.reach import is_dynamic, with_shadows
from tidu._tracing.follow.scalars import as_scalar, is_unknown, python_scalar, require
from tidu._tracing.follow.substitutes import substitute_if
from tidu_rules.primitives.conversion import stop_gradient
from tidu_rules.values import current, known_value

_SCALAR_OF_KIND = {"b": bool, **NUMBER_OF_KIND}


def _serve(original: Any, formula: Callable[..., Any], outside: Any = None, may_overflow: bool = False) -> None:
    """`outside` tells from the arguments that they are outside the domain."""
    kind = complex if original.__module__ == "cmath" else float

    @substitute_if(any_is_traced, original)
    def _(*arguments: Any, **options: Any) -> Any:
        scalars = [as_scalar(x, original.__name__, "biufc" if kind is complex else "biuf") for x in arguments]
        if not any(map(is_unknown, scalars)):
            original(*[known_value(x._read()) for x in scalars], **options)  # for its errors
        xs = [x if x.dtype == kind else x.astype(kind) for x in scalars]
        if outside is not None and any(map(is_unknown, xs)):
            xs[0] = require(xs[0], outside(*xs), ValueError("math domain error"))
        with np.errstate(all="ignore"):
            result = formula(*xs, **options)
        if may_overflow and is_unknown(result):
            overflows = functools.reduce(operator.and_, map(np.isfinite, xs), np.isinf(result))
            result = require(result, overflows, OverflowError("math range error"))
        results = [
            python_scalar(y, _SCALAR_OF_KIND[y.dtype.kind]) for y in (result if type(result) is tuple else [result])
        ]
        return tuple(results) if type(result) is tuple else results[0]


def _special(name: str) -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        from scipy.special import _ufuncs

        return getattr(_ufuncs, name)(x)

    return function


def _is_pole(x: Any) -> Any:
    return (x <= 0) & (x == np.floor(x))


def _log(x: Any, *base: Any) -> Any:
    return np.log(x) / np.log(base[0]) if base else np.log(x)


def _isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    is_near = abs(a - b) <= np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return (a == b) | (is_near & np.isfinite(a) & np.isfinite(b))


for _name in ("atan", "tanh", "asinh", "cbrt", "fabs", "degrees", "radians", "isnan", "isinf", "isfinite"):
    _serve(getattr(math, _name), getattr(np, _name))
for _name in ("atan2", "copysign", "modf", "frexp"):
    _serve(getattr(math, _name), getattr(np, _name))
for _name in ("exp", "exp2", "expm1", "sinh", "cosh"):
    _serve(getattr(math, _name), getattr(np, _name), may_overflow=True)
for _name in ("sin", "cos", "tan"):
    _serve(getattr(math, _name), getattr(np, _name), np.isinf)
_serve(math.sqrt, np.sqrt, lambda x: x < 0)
_serve(math.log, _log, lambda *xs: functools.reduce(operator.or_, [x <= 0 for x in xs]))
_serve(math.log2, np.log2, lambda x: x <= 0)
_serve(math.log10, np.log10, lambda x: x <= 0)
_serve(math.log1p, np.log1p, lambda x: x <= -1)
_serve(math.asin, np.asin, lambda x: abs(x) > 1)
_serve(math.acos, np.acos, lambda x: abs(x) > 1)
_serve(math.acosh, np.acosh, lambda x: x < 1)
_serve(math.atanh, np.atanh, lambda x: abs(x) >= 1)
_serve(math.pow, np.power, lambda x, y: np.isfinite(x + y) & ((x < 0) & (y != np.floor(y)) | (x == 0) & (y < 0)), True)
_serve(math.fmod, np.fmod, lambda x, y: np.isinf(x) & (y == y) | (y == 0) & (x == x))
_serve(math.remainder, lambda x, y: x - y * np.rint(x / y), lambda x, y: np.isinf(x) | (y == 0))
_serve(math.hypot, lambda *xs: functools.reduce(np.hypot, xs[1:], abs(xs[0])))
_serve(math.erf, _special("erf"))
_serve(math.erfc, _special("erfc"))
_serve(math.gamma, _special("gamma"), _is_pole, may_overflow=True)
_serve(math.lgamma, _special("gammaln"), lambda x: _is_pole(x) & np.isfinite(x))
_serve(math.isclose, _isclose)

for _name in [
    "sqrt",
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "tanh",
    "asinh",
    "acosh",
    "atanh",
    "isnan",
    "isinf",
    "isfinite",
]:
    _serve(getattr(cmath, _name), getattr(np, _name))
for _name in ("exp", "sinh", "cosh"):
    _serve(getattr(cmath, _name), getattr(np, _name), may_overflow=True)
_serve(cmath.log, _log, lambda z, *base: z == 0)
_serve(cmath.log10, np.log10, lambda z: z == 0)
_serve(cmath.phase, np.angle)
_serve(cmath.polar, lambda z: (abs(z), np.angle(z)))
_serve(cmath.rect, lambda r, angle: r * np.exp(1j * angle))
_serve(cmath.isclose, _isclose)

substitute_if(any_is_traced, math.floor)(lambda x: to_int(np.floor(current(x))))
substitute_if(any_is_traced, math.ceil)(lambda x: to_int(np.ceil(current(x))))
substitute_if(any_is_traced, math.trunc)(to_int)
substitute_if(any_is_traced, math.ldexp)(lambda x, i: python_scalar(np.ldexp(asarray(x).astype(float), i), float))


@substitute_if(always, math.fsum)
def _(items: Any, /) -> Any:
    """Each addition's rounding error is found exactly, and added last. That correction has no derivative."""
    items = current(items)
    if not is_dynamic(items := items if type(items) is TracedArray else with_shadows(list(access.iterated(items)))):
        return math.fsum(items)
    x = asarray(items).astype(float)
    sums = np.cumsum(x)
    before = np.concatenate([np.zeros(1), sums[:-1]])
    added = sums - before
    errors = (before - (sums - added)) + (x - added)
    return python_scalar(sums[-1] + np.where(np.isfinite(sums[-1]), stop_gradient(np.sum(errors)), 0), float)


@substitute_if(always, math.dist)
def _(p: Any, q: Any, /) -> Any:
    p, q = (list(access.iterated(current(x))) for x in (p, q))
    if not is_dynamic((p, q)) or len(p) != len(q):
        return math.dist(p, q)
    return python_scalar(np.linalg.norm(asarray(p).astype(float) - asarray(q)), float)
