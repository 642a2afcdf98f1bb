"""`numpy.fft`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tidu._tracing.array import dispatch
from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu_rules.errors import ShapeError, TraceError, located
from tidu_rules.primitives import fourier
from tidu_rules.sizes import SIZES, Dim, assume_nonnegative, same
from tidu_rules.types import as_shape


def checked_norm(norm: str | None) -> str:
    if norm is not None and norm not in fourier.OPPOSITE_NORM:
        raise ValueError(located(f'the norm of an FFT is "backward", "ortho" or "forward", and not {norm!r}.'))
    return norm or "backward"


def _as_complex(a: Any) -> Any:
    return a.astype(np.result_type(a.dtype, 1j), copy=False)


def _require_points(count: Dim) -> None:
    if not assume_nonnegative(count - 1):
        raise ShapeError(f"an FFT needs at least one point, and was asked for {count}.")


def _half_size(size: Dim) -> Dim:
    _require_points(size)
    if type(size // 2) not in (int, *SIZES):
        raise ShapeError(f"a real FFT of {size} points has no shape that fits every size. Make that size static.")
    return size // 2 + 1


def resized(a: Any, size: Dim, axis: int) -> Any:
    """`a` cut, or padded with zeros, to `size` along `axis`."""
    _require_points(size)
    if same(size, a.shape[axis]):
        return a
    if size < a.shape[axis]:
        return a[(slice(None),) * axis + (slice(size),)]
    padding = (*a.shape[:axis], size - a.shape[axis], *a.shape[axis + 1 :])
    return np.concatenate([a, np.zeros_like(a, shape=padding)], axis=axis)


def plan_of(a: Any, s: Any, axes: Any, ends_real: bool = False) -> list[tuple[int, Dim]]:
    """Each axis to transform, with the length of the signal along it."""
    axes = range(-len(s) if s is not None else -a.ndim, 0) if axes is None else axes
    axes = [normalize_axis_index(axis, a.ndim) for axis in axes]
    if s is not None and len(s) != len(axes):
        raise ShapeError(f"an FFT was given {len(s)} lengths for {len(axes)} axes.")
    usual = [a.shape[axis] for axis in axes]
    usual[-1:] = [2 * (n - 1) if ends_real else n for n in usual[-1:]]
    asked = usual if s is None else [n if n is not None else default for n, default in zip(s, usual)]
    return [(axis, a.shape[axis] if n == -1 else n) for axis, n in zip(axes, as_shape(asked))]


def _complex_transform(a: Any, plan: Sequence[tuple[int, Dim]], inverse: bool, norm: str | None) -> Any:
    axes, norm = tuple(axis for axis, _ in plan), checked_norm(norm)
    if len(set(axes)) < len(axes):  # each pass over a repeated axis has a length of its own
        return functools.reduce(lambda x, step: _complex_transform(x, [step], inverse, norm), reversed(plan), a)
    for axis, size in plan:
        a = resized(a, size, axis)
    return fourier.fft(_as_complex(a), axes=axes, inverse=inverse, norm=norm) if plan else a


@implements(np.fft.fftn)
def fftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Any:
    return _complex_transform(a := asarray(a), plan_of(a, s, axes), False, norm)


@implements(np.fft.ifftn)
def ifftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Any:
    return _complex_transform(a := asarray(a), plan_of(a, s, axes), True, norm)


@implements(np.fft.rfftn)
def rfftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Any:
    *others, (axis, size) = plan_of(a := asarray(a), s, axes)
    if a.dtype.kind == "c":
        raise TraceError(f"a real FFT cannot take {a.dtype}. Use np.fft.fft, or take .real first.")
    _half_size(size)
    signal = resized(a.astype(np.finfo(np.result_type(a.dtype, 1j)).dtype, copy=False), size, axis)
    half = fourier.rfft(np.swapaxes(signal, axis, -1), norm=checked_norm(norm))
    return _complex_transform(np.swapaxes(half, axis, -1), others, False, norm)


@implements(np.fft.irfftn)
def irfftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Any:
    *others, (axis, size) = plan_of(a := asarray(a), s, axes, ends_real=True)
    half = resized(_as_complex(_complex_transform(a, others[::-1], True, norm)), _half_size(size), axis)
    signal = np.swapaxes(fourier.irfft(np.swapaxes(half, axis, -1), size=size, norm=checked_norm(norm)), axis, -1)
    return signal.astype(a.dtype) if a.dtype == np.float16 and not others else signal  # no complex type is so narrow


def _serve_in_fewer_axes(transform: Any, along_one: Any, along_two: Any) -> None:
    @implements(along_one)
    def one(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Any:
        if n is not None:
            _require_points(n)
        return transform(a, [n], [axis], norm)

    implements(along_two)(lambda a, s=None, axes=(-2, -1), norm=None: transform(a, s, axes, norm))


_serve_in_fewer_axes(fftn, np.fft.fft, np.fft.fft2)
_serve_in_fewer_axes(ifftn, np.fft.ifft, np.fft.ifft2)
_serve_in_fewer_axes(rfftn, np.fft.rfft, np.fft.rfft2)
_serve_in_fewer_axes(irfftn, np.fft.irfft, np.fft.irfft2)


@implements(np.fft.hfft)
def hfft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Any:
    return np.fft.irfft(np.conj(asarray(a)), n, axis, fourier.OPPOSITE_NORM[checked_norm(norm)])  # type: ignore[arg-type]


@implements(np.fft.ihfft)
def ihfft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Any:
    return np.conj(np.fft.rfft(asarray(a), n, axis, fourier.OPPOSITE_NORM[checked_norm(norm)]))  # type: ignore[arg-type]


@implements(np.fft.fftfreq)
def fftfreq(n: Any, d: Any = 1.0, device: None = None) -> Any:
    k = dispatch.call(np.arange, TracedArray, (n,), {})
    return np.where(2 * k < n, k, k - n) * (1.0 / (n * d))


@implements(np.fft.rfftfreq)
def rfftfreq(n: Any, d: Any = 1.0, device: None = None) -> Any:
    return dispatch.call(np.arange, TracedArray, (n // 2 + 1,), {}) * (1.0 / (n * d))


def _shifted(x: Any, axes: Any, sign: int) -> Any:
    x = asarray(x)
    axes = tuple(range(x.ndim)) if axes is None else normalize_axis_tuple(axes, x.ndim, allow_duplicate=True)
    return np.roll(x, [sign * (x.shape[axis] // 2) for axis in axes], axes) if axes else x


implements(np.fft.fftshift)(lambda x, axes=None: _shifted(x, axes, 1))
implements(np.fft.ifftshift)(lambda x, axes=None: _shifted(x, axes, -1))
