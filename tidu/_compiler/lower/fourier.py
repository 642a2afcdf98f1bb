"""The transforms that have no kernel, in terms of FFTs whose lengths have only small prime factors.

A lowering declines a symbolic length. It also declines a large array on which it would do much more arithmetic than
NumPy or SciPy, since there the call back to Python is nothing beside the work.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tidu._backends.cpu.radices import has_kernel, radices_of, roots_of_unity, scale_of
from tidu_rules.primitive import Primitive
from tidu_rules.primitives import fourier

_LONGEST = 1 << 16  # bounds the tables, which are kept with the lowering
_LARGE = 1 << 15  # entries
_LONGEST_BY_MATRIX = 64  # up to which a product with a cosine transform's matrix was measured to beat an FFT

# Entry (j, k) of a transform's matrix is the cosine or sine of pi (j + a / 2) (k + b / 2) / (n + c). By `sine` and
# `type`, these are a, b and c.
_SHIFTS = {
    False: {1: (0, 0, -1), 2: (1, 0, 0), 3: (0, 1, 0), 4: (1, 1, 0)},
    True: {1: (2, 2, 1), 2: (1, 2, 0), 3: (2, 1, 0), 4: (1, 1, 0)},
}


def _is_in_reach(x: Any, length: Any) -> bool:
    return x.dtype.char in "fdFD" and type(length) is int and 0 < length <= _LONGEST


def _is_large(x: Any) -> bool:
    return math.prod(n for n in x.shape if type(n) is int) >= _LARGE


def _needs_chirps(x: Any, length: Any) -> bool:
    """NumPy has a pass for any prime, which was measured to win if that is small, and a small part of the length."""
    if not _is_in_reach(x, length) or has_kernel(length):
        return False
    rough = length // math.prod(radices_of(length))
    return not (_is_large(x) and rough < min(100, length / 4))


def _padded(x: Any, axis: int, before: int, total: int) -> Any:
    widths = [(0, 0)] * x.ndim
    widths[axis] = before, total - before - x.shape[axis]
    return np.pad(x, widths)


def _by_chirps(x: Any, axis: int, length: int, count: int, inverse: bool, norm: str) -> Any:
    """The first `count` entries of the transform of `x`, taken to be padded to `length`, by Bluestein's algorithm.

    Since `2 j k` is `j**2 + k**2 - (k - j)**2`, the transform is a convolution, which may have any length that fits.
    """
    given, dtype = x.shape[axis], np.result_type(x.dtype, np.complex64)
    size = min(odd << (-(-(given + count - 1) // odd) - 1).bit_length() for odd in (1, 3, 5, 9))
    chirp = roots_of_unity(np.arange(length) ** 2 % (2 * length), 2 * length, inverse)
    kernel = np.concatenate([chirp[:count], np.zeros(size - count - given + 1), chirp[given - 1 : 0 : -1]]).conj()
    scale = scale_of(length, inverse, norm)

    def along_axis(table: Any) -> Any:
        return table.astype(dtype).reshape(-1, *[1] * (x.ndim - 1 - axis))

    spectrum = np.fft.fft(_padded(x * along_axis(chirp[:given]), axis, 0, size), axis=axis)
    convolved = np.fft.ifft(spectrum * along_axis(scale * np.fft.fft(kernel)), axis=axis)
    return convolved[(*[slice(None)] * axis, slice(count))] * along_axis(chirp[:count])


def _fft(x: Any, *, axes: tuple[int, ...], inverse: bool, norm: str) -> Any:
    if not any(_needs_chirps(x, x.shape[axis]) for axis in axes):
        return NotImplemented
    for axis in reversed(axes):
        if _needs_chirps(x, n := x.shape[axis]):
            x = _by_chirps(x, axis, n, n, inverse, norm)
        else:
            x = fourier.fft(x, axes=(axis,), inverse=inverse, norm=norm)
    return x


def _stands_alone(length: int) -> Any:
    """For each entry of a real signal's half spectrum, whether it has no conjugate twin, and so is real."""
    return 2 * np.arange(length // 2 + 1) % length == 0


def _rfft(x: Any, *, norm: str) -> Any:
    if not _needs_chirps(x, n := x.shape[-1]):
        return NotImplemented
    half = _by_chirps(x, x.ndim - 1, n, n // 2 + 1, False, norm)
    return np.where(_stands_alone(n), half.real, half)


def _irfft(x: Any, *, size: Any, norm: str) -> Any:
    if not _needs_chirps(x, size):
        return NotImplemented
    return _by_chirps(np.where(_stands_alone(size), x.real, x + x), x.ndim - 1, size, size, True, norm).real


def _trigonometric_transform(x: Any, *, axes: tuple[int, ...], sine: bool, type: int, norm: str) -> Any:
    def pays(n: int) -> bool:
        is_one_real_fft = type != 4 and has_kernel(n + _SHIFTS[sine][type][2])
        return n <= _LONGEST_BY_MATRIX or is_one_real_fft or not _is_large(x)

    if not all(_is_in_reach(x, x.shape[axis]) and pays(x.shape[axis]) for axis in axes):
        return NotImplemented
    for axis in axes:
        x = np.moveaxis(_along_rows(np.moveaxis(x, axis, -1), sine, type, norm), -1, axis)
    return x


def _along_rows(x: Any, sine: bool, type: int, norm: str) -> Any:
    n, (a, b, c) = x.shape[-1], _SHIFTS[sine][type]
    half, dtype = n + c, np.result_type(x.dtype, np.complex64)  # half a period
    j, k = 2 * np.arange(n) + a, 2 * np.arange(n) + b
    before, after = (np.where(twice % (2 * half) == 0, 0.5**0.5, 1.0) for twice in (j, k))  # make it orthogonal
    after = after * {"backward": 2, "ortho": (2 / half) ** 0.5, "forward": 1 / half}[norm]

    def turns(eighths: Any, is_sine: bool = False) -> Any:
        """Its real part is the cosine or sine of `pi * eighths / (4 * half)`."""
        return roots_of_unity(eighths % (8 * half), 8 * half, False) * (1j if is_sine else 1)

    if n <= _LONGEST_BY_MATRIX:
        return x @ (before[:, None] * turns(j[:, None] * k, sine).real * after).astype(x.dtype)
    if b % 2 == 0:  # whole frequencies: a real transform
        spectrum = np.fft.rfft(x * before.astype(x.dtype), 2 * half)[..., b // 2 :][..., :n]
        return (spectrum * (after * turns(a * k, sine)).astype(dtype)).real
    if a % 2 == 0:  # the transpose of that
        weights = np.where(j % (2 * half) == 0, 1, 0.5) * before * turns(b * j, sine).conj()
        signal = np.fft.irfft(_padded(x * weights.astype(dtype), -1, a // 2, half + 1), 2 * half, norm="forward")
        return signal[..., :n] * after.astype(x.dtype)
    spectrum = np.fft.fft(x * turns(j - 1).astype(dtype), 2 * half)[..., :n]
    return (spectrum * (after * turns(k, sine)).astype(dtype)).real


FOURIER_LOWERINGS: Mapping[Primitive, Callable[..., Any]] = {
    fourier.fft: _fft,
    fourier.rfft: _rfft,
    fourier.irfft: _irfft,
    fourier.trigonometric_transform: _trigonometric_transform,
}
