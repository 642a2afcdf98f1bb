"""`scipy.fft`: NumPy's transforms under other names, and the cosine and sine transforms."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.fft
from numpy.lib.array_utils import normalize_axis_tuple

from tidu._scipy.serving import serves, unsupported
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.surface.fft import checked_norm, plan_of, resized
from tidu._tracing.surface.linalg_operands import chosen
from tidu_rules.errors import ShapeError
from tidu_rules.primitives.fourier import OPPOSITE_NORM, OPPOSITE_TYPE, trigonometric_transform
from tidu_rules.primitives.sources import iota
from tidu_rules.sizes import assume_nonnegative


def _signal(x: Any) -> Any:
    x = asarray(x)
    return x.astype(np.float32 if x.dtype == np.float16 else x.dtype if x.dtype.kind in "fc" else float, copy=False)


def _over_axes(transform: Callable[..., Any], x: Any, s: Any, axes: Any, *rest: Any) -> Any:
    """Unlike NumPy, SciPy takes one length or axis without a list, and no axis twice."""
    x = _signal(x)
    s = s if s is None or np.iterable(s) else [s]
    return transform(x, s, None if axes is None else normalize_axis_tuple(axes, x.ndim), *rest)


def _along_axis(transform: Callable[..., Any], x: Any, n: Any, axis: int, *rest: Any) -> Any:
    if n is not None and not assume_nonnegative(n - 1):
        raise ShapeError(f"a transform needs at least one point, and was asked for {n}.")
    return transform(_signal(x), None if n is None else [n], [axis], *rest)


def _hfftn(x: Any, s: Any, axes: Any, norm: Any) -> Any:
    return np.fft.irfftn(np.conj(x), s, axes, OPPOSITE_NORM[checked_norm(norm)])  # type: ignore[arg-type]


def _ihfftn(x: Any, s: Any, axes: Any, norm: Any) -> Any:
    return np.conj(np.fft.rfftn(x, s, axes, OPPOSITE_NORM[checked_norm(norm)]))  # type: ignore[arg-type]


def _serve_fourier(name: str, transform: Callable[..., Any]) -> None:
    one, two, many = (getattr(scipy.fft, name + suffix) for suffix in ("", "2", "n"))
    serves(one)(lambda x, n, axis, norm: _along_axis(transform, x, n, axis, norm))
    serves(two, many)(lambda x, s, axes, norm: _over_axes(transform, x, s, axes, norm))


_serve_fourier("fft", np.fft.fftn)
_serve_fourier("ifft", np.fft.ifftn)
_serve_fourier("rfft", np.fft.rfftn)
_serve_fourier("irfft", np.fft.irfftn)
_serve_fourier("hfft", _hfftn)
_serve_fourier("ihfft", _ihfftn)

# To orthogonalize a transform, SciPy multiplies these entries of the signal by √2, and divides those of the result.
# 0 is the first and 1 the last, and the key is whether it is a sine transform, and its type.
_WEIGHTED_ENDS: dict[tuple[bool, int], tuple[tuple[int, ...], tuple[int, ...]]] = {
    (False, 1): ((0, 1), (0, 1)),
    (False, 2): ((), (0,)),
    (False, 3): ((0,), ()),
    (True, 2): ((), (1,)),
    (True, 3): ((1,), ()),
}


def _with_scaled_ends(x: Any, axes: tuple[int, ...], ends: tuple[int, ...], factor: float) -> Any:
    for axis in axes:
        position = np.reshape(iota(size=x.shape[axis]), (x.shape[axis], *[1] * (x.ndim - 1 - axis)))
        for end in ends:
            x = x * np.where(position == end * (x.shape[axis] - 1), factor, 1).astype(x.dtype)
    return x


def _trigonometric(routine: Any, x: Any, s: Any, axes: Any, type: int, norm: Any, orthogonalize: Any) -> Any:
    name, norm, opposite_type = routine.__name__, checked_norm(norm), chosen("type", type, OPPOSITE_TYPE)
    if x.dtype.kind == "c":
        if orthogonalize not in (None, norm == "ortho"):  # SciPy overlooks it there, against its own manual
            raise unsupported(routine, "`orthogonalize` for complex input")
        real, imaginary = (_trigonometric(routine, part, s, axes, type, norm, None) for part in (x.real, x.imag))
        return real + 1j * imaginary
    plan, sine = plan_of(x, s, axes), "dst" in name
    type, norm = (opposite_type, OPPOSITE_NORM[norm]) if name.startswith("i") else (int(type), norm)
    for axis, size in plan:
        if (sine, type) == (False, 1) and not assume_nonnegative(size - 2):
            raise ShapeError(f"a DCT of type 1 needs at least two points, and was asked for {size}.")
        x = resized(x, size, axis)
    axes, is_orthogonal = tuple(axis for axis, _ in plan), norm == "ortho" if orthogonalize is None else orthogonalize
    before, after = ((), ()) if is_orthogonal else _WEIGHTED_ENDS.get((sine, type), ((), ()))
    x = _with_scaled_ends(x, axes, before, math.sqrt(0.5))
    x = trigonometric_transform(x, sine=sine, type=type, axes=axes, norm=norm) if axes else x
    return _with_scaled_ends(x, axes, after, math.sqrt(2))


def _serve_trigonometric(name: str) -> None:
    one, many = getattr(scipy.fft, name), getattr(scipy.fft, name + "n")

    @serves(one)
    def _(x: Any, type: int, n: Any, axis: int, norm: Any, orthogonalize: Any) -> Any:
        return _along_axis(functools.partial(_trigonometric, one), x, n, axis, type, norm, orthogonalize)

    @serves(many)
    def _(x: Any, type: int, s: Any, axes: Any, norm: Any, orthogonalize: Any) -> Any:
        return _over_axes(functools.partial(_trigonometric, many), x, s, axes, type, norm, orthogonalize)


for _name in ("dct", "idct", "dst", "idst"):
    _serve_trigonometric(_name)
