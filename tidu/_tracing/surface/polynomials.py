"""Polynomials as vectors of coefficients, highest power first.

NumPy drops leading zeros from some results. A traced coefficient that happens to be zero still has a derivative, so
here it stays: the vector is longer, and the polynomial is the same.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tidu._tracing.array.dispatch import implements, is_known
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.surface.selection import flat_or_axis
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.sizes import assume_nonnegative
from tidu_rules.values import known_value

# Each step of Newton's method doubles the number of orders of derivative that are right.
_NEWTON_STEPS = 3


def _coefficients(p: Any) -> Any:
    p = asarray(p)
    if p.ndim > 1:
        raise ShapeError(f"the coefficients of a polynomial make a vector, not an array of shape {p.shape}.")
    return flat_or_axis(p, None)[0]


def _order(name: str, m: Any) -> int:
    if int(m) < 0:
        raise ShapeError(f"{name} cannot be negative, and is {m}.")
    return int(m)


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    if type(x) is np.poly1d:
        raise TraceError("a poly1d cannot hold traced coefficients. Compose with np.polymul and np.polyadd.")
    x = asarray(x)
    x = x.astype(x.dtype)  # NumPy makes an array of a Python scalar here, which is then no longer weak
    return functools.reduce(lambda total, coefficient: total * x + coefficient, asarray(p), np.zeros_like(x))


def _aligned(a1: Any, a2: Any) -> list[Any]:
    pair = _coefficients(a1), _coefficients(a2)
    length = max(len(p) for p in pair)
    return [np.concatenate([np.zeros_like(p, shape=length - len(p)), p]) for p in pair]


implements(np.polyadd)(lambda a1, a2: np.add(*_aligned(a1, a2)))
implements(np.polysub)(lambda a1, a2: np.subtract(*_aligned(a1, a2)))


@implements(np.polymul)
def polymul(a1: Any, a2: Any) -> Any:
    factors = _coefficients(a1), _coefficients(a2)
    return np.convolve(*[asarray(np.poly1d(p._read()).coeffs) if is_known(p) else p for p in factors])


@implements(np.polydiv)
def polydiv(u: Any, v: Any) -> Any:
    rest, v = _coefficients(u) + 0.0, _coefficients(v) + 0.0
    rest, digits = rest.astype(np.result_type(rest, v)), []
    while len(rest) >= len(v):
        digits.append(rest[0] / v[0])
        rest = np.concatenate([rest[1 : len(v)] - digits[-1] * v[1:], rest[len(v) :]])
    zero = np.zeros_like(rest, shape=1)
    return np.stack(digits) if digits else zero, rest if len(rest) else zero


@implements(np.polyder)
def polyder(p: Any, m: int = 1) -> Any:
    p = _coefficients(p)
    for _ in range(_order("the order of a derivative", m)):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements(np.polyint)
def polyint(p: Any, m: int = 1, k: Any = None) -> Any:
    p, m, constants = _coefficients(p), _order("the order of an integral", m), _coefficients(0.0 if k is None else k)
    if len(constants) != 1 and len(constants) < m:
        raise ShapeError(f"polyint needs one constant, or one for each of {m} integrals, not {len(constants)}.")
    for step in range(m):
        p = np.concatenate([p / np.arange(len(p), 0, -1), constants[step % len(constants), None]])
    return p


@implements(np.vander)
def vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    x = asarray(x)
    if x.ndim != 1:
        raise ShapeError(f"vander takes a vector, not an array of shape {x.shape}.")
    count, x = len(x) if N is None else _order("the number of columns", N), x.astype(np.promote_types(x.dtype, int))
    powers = [np.ones_like(x)]
    while len(powers) < count:
        powers.append(powers[-1] * x)
    return np.stack(powers if increasing else powers[::-1], 1)[:, :count]


@implements(np.poly)
def poly(seq_of_zeros: Any) -> Any:
    given = asarray(seq_of_zeros)
    zeros: Any = np.linalg.eigvals(given) if given.ndim == 2 else _coefficients(given)
    zeros = zeros if zeros.dtype.char in "fdFD" else zeros.astype(float)
    p = np.ones_like(zeros, shape=1 if len(zeros) else ())
    for zero in zeros:
        p = np.convolve(p, np.stack([np.ones_like(zero), -zero]))
    # As in NumPy, zeros in conjugate pairs give real coefficients. Staged ones are known to only if a real matrix's.
    known = known_value(zeros._read())
    paired = known is not None and np.array_equal(np.sort(known), np.sort(np.conj(known)))
    return np.real(p) if paired or given.dtype.kind != "c" else p


@implements(np.roots)
def roots(p: Any) -> Any:
    """Staged coefficients must lead with one that is not zero."""
    p = _coefficients(p)
    p = p if p.dtype.kind in "fc" else p.astype(float)
    known = known_value(p._read())
    proper = p if known is None else p[len(p) - len(np.trim_zeros(np.asarray(known), "f")) :]
    if len(proper) < 2:
        return asarray(np.zeros(0))
    shift = np.eye(len(proper) - 2, len(proper) - 1, dtype=p.dtype)
    found = np.linalg.eigvals(np.concatenate([-proper[None, 1:] / proper[0], shift]))
    if p.dtype.kind != "c" and (values := known_value(asarray(found)._read())) is not None and not values.imag.any():
        found = np.real(found)
    if len(proper) < len(p) and not is_known(p):  # the zeros that were dropped move the roots too
        for _ in range(_NEWTON_STEPS):
            found = found - (polyval(p, found) / polyval(polyder(p), found)).astype(found.dtype)
    return found


@implements(np.polyfit)
def polyfit(x: Any, y: Any, deg: Any, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False) -> Any:
    x, y, order = asarray(x) + 0.0, asarray(y) + 0.0, _order("the degree", deg) + 1
    if x.ndim != 1 or not assume_nonnegative(x.size - 1) or y.ndim not in (1, 2) or y.shape[0] != x.size:
        raise ShapeError(f"polyfit needs a vector x, and a row of y for each entry, not {x.shape} and {y.shape}.")
    rcond = x.size * np.finfo(x.dtype).eps if rcond is None else rcond
    design = vander(x, order)
    if w is not None:
        w = asarray(w) + 0.0
        if w.shape != x.shape:
            raise ShapeError(f"weights of shape {w.shape} do not fit an x of shape {x.shape}.")
        design, y = design * w[:, None], (y.T * w).T
    scale = np.sqrt(np.sum(design * design, 0))  # columns of one length are better conditioned
    design = design / scale
    scaled, residuals, rank, singular_values = np.linalg.lstsq(design, y, rcond)
    coefficients = (scaled.T / scale).T
    if full:
        return coefficients, residuals, rank, singular_values, rcond
    if not cov:
        return coefficients
    covariance = np.linalg.inv(design.T @ design) / (scale[:, None] * scale)
    covariance = covariance if y.ndim == 1 else covariance[..., None]
    if cov == "unscaled":
        return coefficients, covariance
    if not assume_nonnegative(x.size - order - 1):
        raise ShapeError(f"scaling the covariance needs more than {order} points, and there are {x.size}.")
    return coefficients, covariance * (residuals / (x.size - order))


def _horner(coefficients: Any, x: Any) -> Any:
    """For `numpy.polynomial`, whose first axis has the lowest power first."""
    return functools.reduce(lambda total, coefficient: total * x + coefficient, coefficients[::-1], x * 0.0)


@implements(np.polynomial.polynomial.polyval2d)
def polyval2d(x: Any, y: Any, c: Any) -> Any:
    x, y, c = asarray(x), asarray(y), asarray(c)
    if x.shape != y.shape:
        raise ShapeError(f"polyval2d needs x and y of one shape, not {x.shape} and {y.shape}.")
    return _horner(_horner(c[(..., *[None] * x.ndim)], x), y)


@implements(np.polynomial.polynomial.polygrid2d)
def polygrid2d(x: Any, y: Any, c: Any) -> Any:
    for axis in asarray(x), asarray(y):
        c = _horner(asarray(c)[(..., *[None] * axis.ndim)], axis)
    return c
