"""A stand-in for `scipy.special`.

SciPy's common ufuncs (`erf`, `gammaln`, `expit`, `jv`, ...) already work on traced arrays, and are found here under
their names. This adds the functions that SciPy writes in Python, which convert their arguments to plain arrays.

>>> import tidu
>>> round(float(tidu.grad(tidu.special.erf)(0.0)), 6)
1.128379
"""

from __future__ import annotations

import math as _math
from typing import Any as _Any

import numpy as _np

from tidu._tracing.array.operands import holds_traced as _holds_traced
from tidu._tracing.array.shortcuts import allow_shortcut as _allow_shortcut
from tidu._tracing.array.traced_array import asarray as _asarray
from tidu._tracing.surface import exponential_sums as _exponential_sums
from tidu_rules.builder import apply as _apply
from tidu_rules.primitives import transcendental as _transcendental
from tidu_rules.values import Handle as _Handle

__all__ = ["expit", "factorial", "log_softmax", "logsumexp", "multigammaln", "polygamma", "softmax"]

_EXPIT = _transcendental.expit.bind()


def _scipy() -> _Any:
    """Importing it takes longer than most compiles, and the commonest functions here do without it when traced."""
    from scipy import special

    return special


def _ufuncs() -> _Any:
    return _scipy()._ufuncs


def __getattr__(name: str) -> _Any:
    if name not in _scipy().__all__:
        raise AttributeError(f"module 'tidu.special' has no attribute {name!r}")
    function = getattr(_scipy(), name)
    # Under SCIPY_ARRAY_API=1 SciPy wraps a ufunc in a function that would convert a traced array.
    return function.__wrapped__ if isinstance(getattr(function, "__wrapped__", None), _np.ufunc) else function


def __dir__() -> list[str]:
    return sorted(_scipy().__all__)


def expit(x: _Any, /, *out: _Any, **options: _Any) -> _Any:
    """The logistic function, `1 / (1 + exp(-x))`.

    >>> float(expit(0.0))
    0.5
    """
    x = _asarray(x) if _holds_traced(x) else x
    if isinstance(x, _Handle) and _asarray(x).dtype.char in "fd" and not out and not options:
        return _asarray(_apply(_EXPIT, [x._read()])[0])
    return _ufuncs().expit(x, *out, **options)


def logsumexp(a: _Any, axis: _Any = None, b: _Any = None, keepdims: bool = False, return_sign: bool = False) -> _Any:
    """`log(sum(b * exp(a)))` without overflow. A term at `-inf` is discarded, whatever its own derivative.

    >>> import numpy as np, tidu
    >>> tidu.grad(logsumexp)(np.array([1000.0, 1000.0, -np.inf]))
    array([0.5, 0.5, 0. ])
    """
    function: _Any = _exponential_sums.logsumexp if _holds_traced((a, b)) else _scipy().logsumexp
    return function(a, axis, b, keepdims, return_sign)


def softmax(x: _Any, axis: _Any = None) -> _Any:
    """`exp(x) / sum(exp(x))` without overflow.

    >>> softmax([1000.0, 1000.0])
    array([0.5, 0.5])
    """
    return (_exponential_sums.softmax if _holds_traced(x) else _scipy().softmax)(x, axis)


def log_softmax(x: _Any, axis: _Any = None) -> _Any:
    """The logarithm of `softmax`, which stays finite where that underflows.

    >>> log_softmax([1000.0, 0.0])
    array([    0., -1000.])
    """
    return (_exponential_sums.log_softmax if _holds_traced(x) else _scipy().log_softmax)(x, axis)


def polygamma(n: _Any, x: _Any) -> _Any:
    """The derivative of order `n` of `digamma`.

    >>> round(float(polygamma(1, 1.0)), 6)
    1.644934
    """
    if not _holds_traced((n, x)):
        return _scipy().polygamma(n, x)
    from tidu_rules.primitives.special.gamma import polygamma_sign

    n, x = _asarray(n), _asarray(x)
    higher = _np.where(n == 0, 1, n)
    derivative = polygamma_sign(higher + 0.0) * _ufuncs().gamma(higher + 1.0) * _ufuncs()._zeta(higher + 1, x)
    return _np.where(n == 0, _ufuncs().psi(x), derivative)


def multigammaln(a: _Any, d: int) -> _Any:
    """The logarithm of the gamma function of dimension `d`. A traced `a` of at most `(d - 1) / 2` gives NaN.

    >>> round(float(multigammaln(2.0, 2)), 6)
    0.451583
    """
    if not _holds_traced(a):
        return _scipy().multigammaln(a, d)
    a = _asarray(a).astype(float)
    total = sum(_ufuncs().gammaln(a - j / 2) for j in range(d)) + d * (d - 1) / 4 * _math.log(_math.pi)
    return _np.where(a > (d - 1) / 2, total, _np.nan)


def factorial(n: _Any, exact: _Any = False, extend: _Any = "zero") -> _Any:
    """`gamma(n + 1)`, and 0 for a negative `n` unless `extend="complex"`. `exact` needs plain integers.

    >>> float(factorial(4))
    24.0
    """
    if exact or extend not in ("zero", "complex") or not _holds_traced(n):
        return _scipy().factorial(n, exact, extend)
    n = _asarray(n).astype(_np.promote_types(_asarray(n).dtype, float))
    return _ufuncs().gamma(n + 1) if extend == "complex" else _np.where(n < 0, 0, _ufuncs().gamma(n + 1))


_allow_shortcut(expit, logsumexp, softmax)
