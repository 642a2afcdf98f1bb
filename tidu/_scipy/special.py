"""The functions that `scipy.special` writes in Python. Its ufuncs reach tidu through NumPy's dispatch."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special
from scipy.special import _ufuncs

from tidu import special
from tidu._scipy.serving import follow, serves
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.follow.reach import reaches_traced
from tidu._tracing.follow.substitutes import SUBSTITUTES, Substitute
from tidu_rules.errors import TraceError
from tidu_rules.primitives.special.polynomials import associated_legendre, spherical_legendre

for _name in ("logsumexp", "softmax", "log_softmax", "polygamma"):
    serves(getattr(scipy.special, _name))(getattr(special, _name))


@serves(scipy.special.factorial)
def factorial(n: Any, exact: Any, extend: Any) -> Any:
    is_plain_call = not exact and (extend == "complex" or (extend == "zero" and asarray(n).dtype.kind != "c"))
    return special.factorial(n, exact, extend) if is_plain_call else NotImplemented


@serves(scipy.special.comb)
def comb(N: Any, k: Any, exact: Any, repetition: Any) -> Any:
    """SciPy stores a constant wherever `k` is 0, which has no slope."""
    if exact or not repetition:
        return NotImplemented
    N, k = asarray(N), asarray(k)
    return np.where((k == 0) & (N == 0), 1, special.binom(N + k - 1, k))[()]


@serves(scipy.special.diric)
def diric(x: Any, n: Any) -> Any:
    """SciPy stores a constant near each peak, which has no curvature."""
    turns, n = asarray(x) / (2 * np.pi), asarray(n)
    whole = np.rint(turns)
    rest = turns - whole
    value = (1 - 2 * (whole * (n - 1) % 2)) * np.sinc(np.rint(n) * rest) / np.sinc(rest)
    return np.where((n > 0) & (n == np.floor(n)), value, np.nan)


def _spherical_bessel(name: str, parity: int | None) -> None:
    """`parity` is that of order 0. The function that has none is continued through the complex plane."""

    @serves(getattr(scipy.special, name))
    def function(n: Any, z: Any, derivative: Any) -> Any:
        ufunc = getattr(_ufuncs, f"_{name}_d" if derivative else f"_{name}")
        n, z = asarray(n).astype("long"), asarray(z)
        if z.dtype.kind == "c":
            return ufunc(n, z)
        is_left = z < 0
        if parity is None:
            left = np.real(ufunc(n, np.where(is_left, z, -1) + 0j))
            return np.where(is_left, left, ufunc(n, np.where(is_left, 1, z)))[()]
        sign = np.where(is_left, parity * (1 - 2 * ((n + bool(derivative)) % 2)), 1)
        return sign * ufunc(n, np.where(is_left, -z, z))


_spherical_bessel("spherical_jn", 1)
_spherical_bessel("spherical_yn", -1)
_spherical_bessel("spherical_in", 1)
_spherical_bessel("spherical_kn", None)


def _harmonic(n: Any, m: Any, theta: Any, phi: Any) -> Any:
    return spherical_legendre(n, m, theta) * np.exp(1j * m * phi)


# Each of SciPy's Legendre functions, with its count of degrees and orders. One ending in `_all` is a table of those.
_LEGENDRE: dict[str, tuple[int, Callable[..., Any]]] = {
    "legendre_p": (1, _ufuncs.eval_legendre),
    "assoc_legendre_p": (2, associated_legendre),
    "sph_legendre_p": (2, spherical_legendre),
    "sph_harm_y": (2, _harmonic),
}
_LEGENDRE_NAMES = {getattr(scipy.special, name + end): name + end for name in _LEGENDRE for end in ("", "_all")}
_LEGENDRE_DEFAULTS = {"diff_n": 0, "norm": False, "branch_cut": 2}


@serves(type(scipy.special.sph_harm_y).__call__)
def _legendre(self: Any, args: Any, kwargs: Any) -> Any:
    name = _LEGENDRE_NAMES[self]
    count, function = _LEGENDRE[name.removesuffix("_all")]
    for keyword, value in kwargs.items():
        if keyword not in _LEGENDRE_DEFAULTS or not np.array_equal(value, _LEGENDRE_DEFAULTS[keyword]):
            raise TraceError(f"scipy.special.{name} does not support the argument `{keyword}` on traced arrays.")
    indices, points = [asarray(x) for x in args[:count]], [asarray(x) for x in args[count:]]
    if any(x.dtype.kind not in "iub" for x in indices) or any(x.dtype.kind == "c" for x in points):
        raise TraceError(f"scipy.special.{name} needs integer degrees and orders, and real points if it is traced.")
    dtype = self(*[np.zeros((), x.dtype)[()] for x in (*indices, *points)]).dtype
    if name.endswith("_all"):
        ranges = [np.arange(args[0] + 1), *[np.r_[0 : m + 1, -m:0] for m in args[1:count]]]
        indices = [x.reshape(x.shape + (1,) * max(p.ndim for p in points)) for x in np.ix_(*ranges)]
    result = function(*[x.astype(np.int64) for x in indices], *[x.astype(float) for x in points]).astype(dtype)
    return result if function is _harmonic else result[None]  # the others have an axis of derivatives


# Under `SCIPY_ARRAY_API=1` most public names are wrappers, which only choose among array libraries.
for _function in [getattr(scipy.special, name) for name in scipy.special.__all__]:
    if getattr(_function, "__module__", None) == "scipy.special" and hasattr(_function, "__wrapped__"):
        _unwrapped = functools.partial(follow, _function.__wrapped__)
        SUBSTITUTES.setdefault(id(_function), Substitute(_function, _unwrapped, reaches_traced))
