"""Convolution and correlation by direct sums."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import signal

from tidu._scipy.serving import follow, serves, unsupported
from tidu._scipy.stencils import pad_along, segments, slide
from tidu._tracing.array.traced_array import asarray
from tidu_rules.errors import ShapeError
from tidu_rules.sizes import same

_BOUNDARIES = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap"}
_BOUNDARIES |= {"symm": "symmetric", "symmetric": "symmetric"}
_EXTENSIONS: dict[str, dict[str, Any]] = {
    **{mode: {"mode": mode} for mode in ("constant", "symmetric", "reflect", "edge", "wrap")},
    "antireflect": {"mode": "reflect", "reflect_type": "odd"},
}


def _operands(in1: Any, in2: Any, mode: str) -> tuple[Any, Any]:
    a, b = asarray(in1), asarray(in2)
    if a.ndim != b.ndim or same(a.size, 0) or same(b.size, 0):
        raise ShapeError(f"a convolution takes arrays with as many axes, none empty, and not {a.shape} and {b.shape}.")
    if mode not in ("full", "same", "valid"):
        raise ShapeError(f"mode must be 'full', 'same' or 'valid', not {mode!r}.")
    if mode == "valid" and not (_covers(a, b) or _covers(b, a)):
        raise ShapeError(f"mode='valid' needs one of the shapes {a.shape} and {b.shape} to fit inside the other.")
    dtype = np.promote_types(a.dtype, b.dtype)
    return a.astype(dtype), b.astype(dtype)


def _covers(a: Any, b: Any) -> bool:
    return all(n >= m for n, m in zip(a.shape, b.shape))


def _direct(a: Any, b: Any, mode: str, /, **padding: Any) -> Any:
    if mode == "valid":
        return slide(a, np.flip(b)) if _covers(a, b) else slide(b, np.flip(a))
    margins = [(m - 1, m - 1) if mode == "full" else (m // 2, (m - 1) // 2) for m in b.shape]
    return slide(np.pad(a, margins, **padding), np.flip(b))


@serves(signal.convolve)
def convolve(in1: Any, in2: Any, mode: Any, method: str) -> Any:
    a, b = _operands(in1, in2, mode)
    if method not in ("auto", "direct", "fft"):
        raise ShapeError(f"method must be 'auto', 'direct' or 'fft', not {method!r}.")
    if a.ndim == 0:
        return a * b
    if method == "auto" and a.dtype.kind in "fc":
        zero = a.dtype.type(0)
        method = signal.choose_conv_method(np.broadcast_to(zero, a.shape), np.broadcast_to(zero, b.shape), mode)
    if method == "fft":
        result = follow(signal.fftconvolve, a, b, mode)
        return (result if a.dtype.kind in "fc" else np.rint(result)).astype(a.dtype)
    if a.ndim == 1 and (mode != "same" or a.size >= b.size):
        return np.convolve(a, b, mode)
    return _direct(b, a, mode) if mode == "full" and b.size > a.size else _direct(a, b, mode)


@serves(signal.correlate)
def correlate(in1: Any, in2: Any, mode: str, method: str) -> Any:
    return convolve(in1, _mirror_image(in2), mode, method)


def _mirror_image(x: Any) -> Any:
    x = np.flip(asarray(x))
    return np.conj(x) if x.dtype.kind == "c" else x


@serves(signal.convolve2d)
def convolve2d(in1: Any, in2: Any, mode: str, boundary: str, fillvalue: Any) -> Any:
    a, b = _operands(in1, in2, mode)
    if a.ndim != 2:
        raise ShapeError(f"convolve2d and correlate2d take matrices, not shapes {a.shape} and {b.shape}.")
    if boundary not in _BOUNDARIES:
        raise ShapeError(f"boundary must be 'fill', 'wrap' or 'symm', not {boundary!r}.")
    fill = {"constant_values": fillvalue} if _BOUNDARIES[boundary] == "constant" else {}
    return _direct(a, b, mode, mode=_BOUNDARIES[boundary], **fill)


@serves(signal.correlate2d)
def correlate2d(in1: Any, in2: Any, mode: str, boundary: str, fillvalue: Any) -> Any:
    """A kernel with an even side is centred on the other of its two middle taps than in `correlate`."""
    a, b = _operands(in1, in2, mode)
    if mode == "valid" and not _covers(a, b):  # SciPy swaps them, and so conjugates the first
        return np.flip(correlate2d(b, a, mode, boundary, fillvalue))
    return np.flip(convolve2d(np.flip(a), np.flip(_mirror_image(b)), mode, boundary, fillvalue))


@serves(signal.upfirdn)
def upfirdn(h: Any, x: Any, up: int, down: int, axis: int, mode: str, cval: Any) -> Any:
    """Each result meets every `up`th tap only, and the others would meet the inserted zeros."""
    h, x, up, down = asarray(h), np.moveaxis(asarray(x), axis, -1), int(up), int(down)
    if h.ndim != 1 or h.size == 0 or min(up, down) < 1:
        raise ShapeError(f"upfirdn takes a vector of taps and positive rates, not shape {h.shape}, {up} and {down}.")
    if (extension := _EXTENSIONS.get(mode.lower())) is None:
        raise unsupported(signal.upfirdn, f"mode={mode!r}")
    dtype = np.result_type(h.dtype, x.dtype, np.float32)
    phases = pad_along(h.astype(dtype), 0, -h.size % up).reshape(-1, up).T[:, ::-1]
    width, fill = phases.shape[1], {"constant_values": cval} if extension["mode"] == "constant" else {}
    start, phase = np.divmod(np.arange(0, (x.shape[-1] - 1) * up + h.size, down), up)
    x = pad_along(x.astype(dtype), width - 1, width - 1, **extension, **fill)
    return np.moveaxis(np.sum(segments(x, start, width) * phases[phase], axis=-1), -1, axis)
