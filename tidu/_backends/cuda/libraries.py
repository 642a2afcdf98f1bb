"""The nodes that CuPy's own functions serve: through cuBLAS, cuSOLVER, cuFFT and CUB. Each writes to `out`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tidu._backends.admission import refusal
from tidu._backends.backend import Backend
from tidu._backends.cuda.device import Device
from tidu_rules.built_in import combiner
from tidu_rules.operation import ArrayGraph, ArrayNode
from tidu_rules.primitive import Primitive
from tidu_rules.primitives import arithmetic, convolution, fourier, products, reductions, sequences, triangular
from tidu_rules.primitives.matrices import SINGULAR


def _matmul(device: Device, out: Any, a: Any, b: Any) -> None:
    device.xp.matmul(a, b, out=out)


def _cholesky(device: Device, out: Any, a: Any) -> None:
    try:
        with device.xpx.errstate(linalg="raise"):  # by default CuPy does not look at cuSOLVER's status
            out[...] = device.xp.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        raise np.linalg.LinAlgError("Matrix is not positive definite") from None


def _triangular_solve(
    device: Device, out: Any, a: Any, b: Any, *, lower: bool, adjoint: bool, unit_diagonal: bool
) -> None:
    if not unit_diagonal and not a.diagonal(0, -2, -1).all():
        raise np.linalg.LinAlgError(SINGULAR)
    out[...] = device.xpx.scipy.linalg.solve_triangular(a, b, 2 * adjoint, lower, unit_diagonal, check_finite=False)


def _taps(taps: Any, sides: Any, stride: Any, dilation: Any) -> Iterator[tuple[Any, Any]]:
    """For each tap: its index in the filters, and that of the entries of the padded images that it multiplies."""
    for tap in np.ndindex(*taps):
        spans = zip(tap, dilation, sides, stride)
        yield (..., *tap), (..., *[slice(i * gap, i * gap + (n - 1) * step + 1, step) for i, gap, n, step in spans])


def _images_by_group(x: Any, groups: int) -> Any:
    return x.reshape(x.shape[0], groups, x.shape[1] // groups, math.prod(x.shape[2:]))


def _filters_by_group(w: Any, groups: int) -> Any:
    return w.reshape(groups, w.shape[0] // groups, w.shape[1])


def _convolve(
    device: Device, out: Any, x: Any, w: Any, *, stride: Any, padding: Any, dilation: Any, groups: int
) -> None:
    """One product for each tap, so that no im2col matrix is held."""
    padded = device.xp.pad(x, ((0, 0), (0, 0), *padding))
    out.fill(0)
    for tap, part in _taps(w.shape[2:], out.shape[2:], stride, dilation):
        out += (_filters_by_group(w[tap], groups) @ _images_by_group(padded[part], groups)).reshape(out.shape)


def _input_gradient(
    device: Device, out: Any, dy: Any, w: Any, *, shape: Any, stride: Any, padding: Any, dilation: Any, groups: int
) -> None:
    (top, bottom), (left, right) = padding
    padded = device.xp.zeros((*shape[:2], top + shape[2] + bottom, left + shape[3] + right), out.dtype)
    for tap, part in _taps(w.shape[2:], dy.shape[2:], stride, dilation):
        terms = _filters_by_group(w[tap], groups).swapaxes(1, 2) @ _images_by_group(dy, groups)
        padded[part] += terms.reshape(*shape[:2], *dy.shape[2:])
    out[...] = padded[..., top : top + shape[2], left : left + shape[3]]


def _filter_gradient(
    device: Device, out: Any, x: Any, dy: Any, *, shape: Any, stride: Any, padding: Any, dilation: Any, groups: int
) -> None:
    padded = device.xp.pad(x, ((0, 0), (0, 0), *padding))
    for tap, part in _taps(shape[2:], dy.shape[2:], stride, dilation):
        by_image = _images_by_group(dy, groups) @ _images_by_group(padded[part], groups).swapaxes(2, 3)
        out[tap] = by_image.sum(0).reshape(shape[:2])


def _cumulative(device: Device, out: Any, x: Any, *, axis: int, combine: str, reverse: bool) -> None:
    way = (*[slice(None)] * axis, slice(None, None, -1 if reverse else 1))
    out[way] = device.xp.cumsum(x[way], axis, x.dtype)


def _extremum_index(device: Device, out: Any, x: Any, *, axis: int, largest: bool) -> None:
    """The first NaN wins, as in NumPy."""
    xp, is_nan = device.xp, x != x
    out[...] = xp.where(is_nan.any(axis), is_nan.argmax(axis), x.argmax(axis) if largest else x.argmin(axis))


def _fft(device: Device, out: Any, x: Any, *, axes: Any, inverse: bool, norm: str) -> None:
    for axis in reversed(axes):
        x = (device.xp.fft.ifft if inverse else device.xp.fft.fft)(x, axis=axis, norm=norm)
    out[...] = x


def _rfft(device: Device, out: Any, x: Any, *, norm: str) -> None:
    out[...] = device.xp.fft.rfft(x, norm=norm)


ROUTINES: dict[Primitive, Callable[..., None]] = {
    products.matmul: _matmul,
    triangular.cholesky: _cholesky,
    triangular.triangular_solve: _triangular_solve,
    convolution.convolve: _convolve,
    convolution.convolve_input_gradient: _input_gradient,
    convolution.convolve_filter_gradient: _filter_gradient,
    sequences.cumulative: _cumulative,
    reductions.extremum_index: _extremum_index,
    fourier.fft: _fft,
    fourier.rfft: _rfft,
}
# For the functions that take other dtypes than the four of BLAS.
_DTYPES: dict[Primitive, str] = {sequences.cumulative: "ilqILQfdFD", reductions.extremum_index: "?bhilqBHILQfd"}


def why_no_routine(graph: ArrayGraph, node: ArrayNode) -> str | None:
    operation, types = node.operation, [graph.types[id] for id in node.inputs]
    if not operation.primitive._built_in:
        return "it is outside code, with no lowering"
    if operation.primitive not in ROUTINES or combiner(operation) not in (None, arithmetic.add):
        return "there is no device kernel for it"
    if not all(type.size for type in types):
        return "an operand is empty"
    if types[0].dtype.char not in _DTYPES.get(operation.primitive, "fdFD"):
        return f"there is no device {operation.name} for {types[0].dtype}"
    return refusal(Backend.CUDA, graph, node)
