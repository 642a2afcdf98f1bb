"""Products, convolutions, triangular matrices and Fourier transforms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tidu._backends.stablehlo.arithmetic import is_nan, make_complex, real
from tidu._backends.stablehlo.writer import Tensor, any_of, pairs, select
from tidu_rules.primitive import Primitive
from tidu_rules.primitives import convolution, fourier, products, triangular
from tidu_rules.primitives.matrices import SINGULAR
from tidu_rules.types import ArrayType, real_dtype

# By default an accelerator may round float32 factors to fewer bits.
_FULL_PRECISION = "[#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]"


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind == "b":
        return _matmul(a.convert(np.int64), b.convert(np.int64)).differs(0)
    batch = list(range(a.ndim - 2))
    numbers = (
        f"#stablehlo.dot<lhs_batching_dimensions = {batch}, rhs_batching_dimensions = {batch}, "
        f"lhs_contracting_dimensions = [{a.ndim - 1}], rhs_contracting_dimensions = [{a.ndim - 2}]>"
    )
    shape = (*a.shape[:-1], b.shape[-1])
    return a.derive("dot_general", shape, b, dot_dimension_numbers=numbers, precision_config=_FULL_PRECISION)


def _convolution(a: Tensor, b: Tensor, shape: Sequence[int], layout: str, padding: Any, **window: Any) -> Tensor:
    if not a.type.size or not b.type.size:
        return a.full(0, shape)
    attributes = {"feature_group_count": 1, "batch_group_count": 1, "precision_config": _FULL_PRECISION} | window
    numbers = f"#stablehlo.conv<{layout}>"
    return a.derive("convolution", shape, b, dimension_numbers=numbers, padding=pairs(padding), **attributes)


def _reaches(sizes: Sequence[int], steps: Sequence[int]) -> list[int]:
    """From the first to the last of each of `sizes` entries, `steps` apart."""
    return [(size - 1) * step for size, step in zip(sizes, steps)]


def _convolve(x: Tensor, w: Tensor, *, stride: Any, padding: Any, dilation: Any, groups: int) -> Tensor:
    rooms = [n + sum(pads) - reach - 1 for n, pads, reach in zip(x.shape[2:], padding, _reaches(w.shape[2:], dilation))]
    shape = (x.shape[0], w.shape[0], *[room // step + 1 for room, step in zip(rooms, stride)])
    window = {"window_strides": stride, "rhs_dilation": dilation, "feature_group_count": groups}
    return _convolution(x, w, shape, "[b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1]", padding, **window)


def _input_gradient(
    dy: Tensor, w: Tensor, *, shape: Any, stride: Any, padding: Any, dilation: Any, groups: int
) -> Tensor:
    filters, channels, *taps = w.shape
    by_group = w.reshape((groups, filters // groups, channels, *taps)).move_axis(0, 1)
    mirrored = by_group.reshape((filters // groups, groups * channels, *taps)).flip((2, 3))
    sides = zip(shape[2:], padding, _reaches(taps, dilation), _reaches(dy.shape[2:], stride))
    pads = [(reach - low, n + low - spread - 1) for n, (low, _), reach, spread in sides]
    window = {"lhs_dilation": stride, "rhs_dilation": dilation, "feature_group_count": groups}
    return _convolution(dy, mirrored, shape, "[b, f, 0, 1]x[i, o, 0, 1]->[b, f, 0, 1]", pads, **window)


def _filter_gradient(
    x: Tensor, dy: Tensor, *, shape: Any, stride: Any, padding: Any, dilation: Any, groups: int
) -> Tensor:
    sides = zip(x.shape[2:], padding, _reaches(shape[2:], dilation), _reaches(dy.shape[2:], stride))
    pads = [(low, reach + spread + 1 - n - low) for n, (low, _), reach, spread in sides]
    window = {"window_strides": dilation, "rhs_dilation": stride, "batch_group_count": groups}
    return _convolution(x, dy, shape, "[f, b, 0, 1]x[i, o, 0, 1]->[f, b, 0, 1]", pads, **window)


def _depth_below_diagonal(a: Tensor) -> Tensor:
    return a.writer.iota(a.shape[-2:], 0) - a.writer.iota(a.shape[-2:], 1)


def _cholesky(a: Tensor) -> Tensor:
    depth = _depth_below_diagonal(a)
    a = select(depth >= 0, a, 0)
    if a.dtype.kind == "c":  # LAPACK reads only the real part of the diagonal
        a = select(depth.equals(0), make_complex(real(a), real(a).full(0)), a)
    root = select(depth >= 0, a.derive("cholesky", a.shape, lower=True), 0)

    def has_failed() -> Tensor:
        return depth.equals(0) & ~(real(root) > 0) & ~any_of(is_nan(a))

    a.writer.check(has_failed, np.linalg.LinAlgError, "Matrix is not positive definite")
    return root


def _triangular_solve(a: Tensor, b: Tensor, *, lower: bool, adjoint: bool, unit_diagonal: bool) -> Tensor:
    if not unit_diagonal:
        a.writer.check(lambda: _depth_below_diagonal(a).equals(0) & a.equals(0), np.linalg.LinAlgError, SINGULAR)
    turn = f"#stablehlo<transpose {'ADJOINT' if adjoint else 'NO_TRANSPOSE'}>"
    flags = {"left_side": True, "lower": bool(lower), "unit_diagonal": bool(unit_diagonal)}
    return a.derive("triangular_solve", b.shape, b, transpose_a=turn, **flags)


def _transform(x: Tensor, kind: str, size: int, result: ArrayType, norm: str) -> Tensor:
    """Along the last axis. StableHLO's scaling is NumPy's "backward"."""
    (y,) = x.writer.emit("fft", [x], [result], fft_type=f"#stablehlo<fft_type {kind}>", fft_length=[size])
    power = {"backward": 0, "ortho": 0.5, "forward": 1}[norm]
    return y * float(size) ** (power if kind.startswith("I") else -power) if power else y


def _fft(x: Tensor, *, axes: Sequence[int], inverse: bool, norm: str) -> Tensor:
    for axis in reversed(axes):
        x = x.move_axis(axis, x.ndim - 1)
        x = _transform(x, "IFFT" if inverse else "FFT", x.shape[-1], x.type, norm).move_axis(x.ndim - 1, axis)
    return x


def _rfft(x: Tensor, *, norm: str) -> Tensor:
    result = ArrayType((*x.shape[:-1], x.shape[-1] // 2 + 1), np.result_type(x.dtype, np.complex64))
    return _transform(x.convert(real_dtype(result.dtype)), "RFFT", x.shape[-1], result, norm)


def _irfft(x: Tensor, *, size: int, norm: str) -> Tensor:
    return _transform(x, "IRFFT", size, ArrayType((*x.shape[:-1], size), real_dtype(x.dtype)), norm)


LINEAR_ALGEBRA: dict[Primitive, Callable[..., Any]] = {
    products.matmul: _matmul,
    convolution.convolve: _convolve,
    convolution.convolve_input_gradient: _input_gradient,
    convolution.convolve_filter_gradient: _filter_gradient,
    triangular.cholesky: _cholesky,
    triangular.triangular_solve: _triangular_solve,
    fourier.fft: _fft,
    fourier.rfft: _rfft,
    fourier.irfft: _irfft,
}
