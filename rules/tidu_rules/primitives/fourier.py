"""Discrete Fourier transforms. `norm` is NumPy's: "backward", "ortho" or "forward"."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu_rules.built_in import BuiltIn, sample
from tidu_rules.primitives.sources import iota
from tidu_rules.sizes import Dim
from tidu_rules.types import ArrayType, real_dtype

# The adjoint of a transform is the inverse transform with the scaling on the other side.
OPPOSITE_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _fft(x: Any, *, axes: tuple[int, ...], inverse: bool, norm: Any) -> Any:
    for axis in reversed(axes):
        x = (np.fft.ifft if inverse else np.fft.fft)(x, axis=axis, norm=norm)
    return x


# From complex to complex.
fft = BuiltIn(
    "fft",
    _fft,
    lambda x, **params: x,
    [
        sample((2, 3), kinds="c", axes=(0, 1), inverse=False, norm="backward"),
        sample((4, 2), kinds="c", axes=(0,), inverse=True, norm="ortho"),
    ],
    calls_blas=False,
)
fft.linear_in((0,))
fft.def_leading_batch(lambda x, *, axes, **rest: fft(x, axes=tuple(axis + 1 for axis in axes), **rest))


@fft.def_transpose
def _(builder: Any, cotangents: Any, inputs: Any, *, axes: tuple[int, ...], inverse: bool, norm: str) -> list[Any]:
    return [fft(*cotangents, axes=axes, inverse=not inverse, norm=OPPOSITE_NORM[norm])]


def _times_counted(size: Dim, half: Any) -> Any:
    """How many of a real signal's `size` frequencies each entry of its `half` spectrum stands for."""
    twice = 2 * iota(size=half.shape[-1])
    return np.where((twice == 0) | (twice == size), 1, 2).astype(real_dtype(half.dtype))


# These two work along the last axis. The real signal has `size` entries, and its half spectrum `size // 2 + 1`.
rfft = BuiltIn(
    "rfft",
    lambda x, *, norm: np.fft.rfft(x, norm=norm),
    lambda x, *, norm: ArrayType((*x.shape[:-1], x.shape[-1] // 2 + 1), np.result_type(x.dtype, np.complex64)),
    [sample((2, 4), kinds="f", norm="backward"), sample((5,), kinds="f", norm="ortho")],
    calls_blas=False,
)
rfft.linear_in((0,))
rfft.def_leading_batch(rfft)


@rfft.def_transpose
def _(builder: Any, cotangents: Any, inputs: Any, *, norm: str) -> list[Any]:
    (ct,), size = cotangents, inputs[0].type.shape[-1]
    return [irfft(ct * (1 / _times_counted(size, ct)), size=size, norm=OPPOSITE_NORM[norm])]


irfft = BuiltIn(
    "irfft",
    lambda x, *, size, norm: np.fft.irfft(x, size, norm=norm),
    lambda x, *, size, norm: ArrayType((*x.shape[:-1], size), real_dtype(x.dtype)),
    [sample((2, 3), kinds="c", size=4, norm="backward"), sample((3,), kinds="c", size=5, norm="forward")],
    calls_blas=False,
)
irfft.linear_in((0,))
irfft.def_leading_batch(irfft)


@irfft.def_transpose
def _(builder: Any, cotangents: Any, inputs: Any, *, size: Dim, norm: str) -> list[Any]:
    half = rfft(*cotangents, norm=OPPOSITE_NORM[norm])
    return [half * _times_counted(size, half)]


# The type of the transpose of a cosine or sine transform, which is also that of its inverse.
OPPOSITE_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}


def _trigonometric_transform(x: Any, *, sine: bool, type: Any, axes: tuple[int, ...], norm: Any) -> Any:
    import scipy.fft

    return (scipy.fft.dstn if sine else scipy.fft.dctn)(x, type, axes=axes, norm=norm, orthogonalize=True)


# SciPy's DCT or DST of a real array with `orthogonalize`, which makes its matrix a multiple of an orthogonal one.
trigonometric_transform = BuiltIn(
    "trigonometric_transform",
    _trigonometric_transform,
    lambda x, **params: x,
    [
        sample((2, 3), kinds="f", sine=False, type=2, axes=(0, 1), norm="backward"),
        sample((3, 2), kinds="f", sine=True, type=3, axes=(0,), norm="ortho"),
        sample((4,), kinds="f", sine=False, type=1, axes=(0,), norm="forward"),
    ],
    calls_blas=False,
)
trigonometric_transform.linear_in((0,))
trigonometric_transform.def_leading_batch(
    lambda x, *, axes, **rest: trigonometric_transform(x, axes=tuple(axis + 1 for axis in axes), **rest)
)
trigonometric_transform.def_transpose(
    lambda builder, cts, inputs, *, type, **rest: [trigonometric_transform(*cts, type=OPPOSITE_TYPE[type], **rest)]
)
