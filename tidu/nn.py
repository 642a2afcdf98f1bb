"""Layers of neural networks, as functions of plain or traced arrays. Images are NCHW, and filters OIHW."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from tidu._tracing.array.operands import holds_traced
from tidu._tracing.array.traced_array import asarray
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.primitives import convolution, exponential_sums, normalization, shapes, slices, sources, transcendental
from tidu_rules.primitives.reductions import kept_shape
from tidu_rules.sizes import same
from tidu_rules.types import ArrayType, broadcast_shapes
from tidu_rules.values import capture

__all__ = ["attention", "avg_pool2d", "batch_norm", "conv2d", "gelu", "layer_norm", "max_pool2d", "relu"]

_Pair = int | Sequence[int]
_Padding = int | str | Sequence[_Pair]


def conv2d(x: Any, w: Any, stride: _Pair = 1, padding: _Padding = 0, dilation: _Pair = 1, groups: int = 1) -> Any:
    """Slides each filter of `w` over the images `x`, without flipping it.

    `padding` is a number of zeros, one for each axis, a `(before, after)` for each axis, `"valid"` or `"same"`.

    >>> conv2d(np.ones((1, 1, 2, 3)), np.ones((1, 1, 3, 3)), padding="same")[0, 0]
    array([[4., 6., 4.],
           [4., 6., 4.]])
    """
    x, w = _with_four_axes("conv2d", "images", x), _with_four_axes("conv2d", "filters", w)
    stride, dilation = _pair("stride", stride, 1), _pair("dilation", dilation, 1)
    reach = [(taps - 1) * gap + 1 for taps, gap in zip(w.shape[2:], dilation)]
    dtype = np.result_type(x.dtype, w.dtype)
    return convolution.convolve(
        *(_as(x, dtype), _as(w, dtype)),
        stride=stride,
        padding=_margins(padding, x.shape[2:], reach, stride),
        dilation=dilation,
        groups=_integer("groups", groups, 1),
    )


def max_pool2d(x: Any, size: _Pair, stride: _Pair | None = None, padding: _Padding = 0) -> Any:
    """The greatest entry of each window. `stride` defaults to `size`. Entries that tie share the gradient.

    >>> max_pool2d(np.arange(8.0).reshape(1, 1, 2, 4), 2)[0, 0]
    array([[5., 7.]])
    """
    x = _with_four_axes("max_pool2d", "images", x)
    lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else False if x.dtype.kind == "b" else -np.inf
    return np.max(*_windows("max_pool2d", x, size, stride, padding, lowest))


def avg_pool2d(x: Any, size: _Pair, stride: _Pair | None = None, padding: _Padding = 0) -> Any:
    """The mean of each window, in which padding counts as zeros. `stride` defaults to `size`.

    >>> avg_pool2d(np.arange(8.0).reshape(1, 1, 2, 4), 2)[0, 0]
    array([[2.5, 4.5]])
    """
    return np.mean(*_windows("avg_pool2d", _with_four_axes("avg_pool2d", "images", x), size, stride, padding, 0))


def batch_norm(
    x: Any, scale: Any, shift: Any, mean: Any = None, var: Any = None, eps: float = 1e-5
) -> tuple[Any, Any, Any]:
    """Standardises each channel (axis 1), then scales and shifts it. Returns `(y, mean, var)`.

    Without `mean` and `var` it uses the batch's own, the variance being divided by the count.

    >>> batch_norm(np.array([[1.0], [3.0]]), [10.0], [5.0], eps=0.0)
    (array([[-5.],
           [15.]]), array([2.]), array([1.]))
    """
    x = _array(x)
    if x.ndim < 2:
        raise ShapeError(f"batch_norm takes (batch, channels, ...), and was given {_type(x)}.")
    if (mean is None) != (var is None):
        raise TraceError("batch_norm takes both mean and var, for inference, or neither, for training.")
    given = {"scale": scale, "shift": shift} | ({} if mean is None else {"mean": mean, "var": var})
    dtype = _float_dtype("batch_norm", x, *given.values())
    channels, axes = x.shape[1:2], (0, *range(2, x.ndim))

    def by_channel(name: str) -> Any:
        array = _as(_array(given[name]), dtype)
        if array.ndim and array.shape != channels:
            raise ShapeError(f"batch_norm needs a {name} for each channel of {_type(x)}, and was given {_type(array)}.")
        return np.reshape(np.broadcast_to(array, channels), kept_shape(x.shape, axes))

    scale, shift, x = by_channel("scale"), by_channel("shift"), _as(x, dtype)
    if mean is None:
        y, mean, var = normalization.normalize(x, scale, shift, axes=axes, eps=_epsilon(eps))
    else:
        mean, var = by_channel("mean").copy(), by_channel("var").copy()
        y = (x - mean) * (scale / np.sqrt(var + _epsilon(eps))) + shift
    return y, np.reshape(mean, channels), np.reshape(var, channels)


def layer_norm(x: Any, scale: Any = None, shift: Any = None, eps: float = 1e-5, axis: _Pair = -1) -> Any:
    """Standardises along `axis`, which may be several, then applies `scale` and `shift` if they are given.

    >>> layer_norm(np.array([1.0, 3.0]), eps=0.0)
    array([-1.,  1.])
    """
    x, affine = _array(x), [each for each in (scale, shift) if each is not None]
    try:
        axes = tuple(sorted(np.lib.array_utils.normalize_axis_tuple(axis, x.ndim)))
    except (TypeError, ValueError) as error:
        raise ShapeError(f"layer_norm cannot work along axis {axis!r} of {_type(x)}: {error}.") from None
    if broadcast_shapes("layer_norm", *[_type(_array(each)) for each in (x, *affine)]) != x.shape:
        raise ShapeError(f"the scale and shift of layer_norm must broadcast to the shape of {_type(x)}.")
    dtype = _float_dtype("layer_norm", x, *affine)
    y, _, _ = normalization.normalize(_as(x, dtype), axes=axes, eps=_epsilon(eps))
    y = y if scale is None else y * _as(_array(scale), dtype)
    return y if shift is None else y + _as(_array(shift), dtype)


def attention(
    query: Any, key: Any, value: Any, mask: Any = None, *, causal: bool = False, scale: float | None = None
) -> Any:
    """`softmax(query @ key.mT * scale) @ value`, on arrays of shape `(..., positions, features)`.

    `scale` defaults to one over the root of the number of features. A boolean `mask` says which keys each query may
    see, and any other is added to the scores. With `causal`, query `i` sees keys up to `i`. One that sees none gets 0.

    >>> attention(np.ones((2, 4)), np.ones((2, 4)), np.array([[1.0], [3.0]]), causal=True)
    array([[1.],
           [2.]])
    """
    dtype = _float_dtype("attention", query, key, value)
    query, key, value = (_as(_array(each), dtype) for each in (query, key, value))
    if min(query.ndim, key.ndim, value.ndim) < 2 or (query.shape[-1], value.shape[-2]) != key.shape[:-3:-1]:
        raise ShapeError(
            "attention takes a query (..., m, d), a key (..., n, d) and a value (..., n, e), and was given "
            f"{_type(query)}, {_type(key)} and {_type(value)}."
        )
    broadcast_shapes("attention", *[ArrayType(each.shape[:-2], dtype) for each in (query, key, value)])
    factor = scale if scale is not None else 1 if same(query.shape[-1], 0) else query.shape[-1] ** -0.5
    scores = (query * _as(_array(factor), dtype)) @ np.swapaxes(key, -1, -2)
    if mask is not None:
        mask = _array(mask)
        broadcast_shapes("the mask of attention", _type(scores), _type(mask))
        scores = np.where(mask, scores, -np.inf) if mask.dtype.kind == "b" else scores + _as(mask, dtype)
    if causal:
        rows, columns = (sources.iota(size=size) for size in scores.shape[-2:])
        scores = np.where(rows[:, None] >= columns, scores, -np.inf)
    if same(scores.shape[-1], 0):
        return scores @ value
    return exponential_sums.softmax(scores, axes=(scores.ndim - 1,), impossible=0.0) @ value


def relu(x: Any) -> Any:
    """`x` where it is positive, and 0 elsewhere. The slope at 0 is 0.

    >>> relu(np.array([-1.0, 2.0]))
    array([0., 2.])
    """
    x = _array(x)
    return np.where(x <= 0, x.dtype.type(0), x)[()]


def gelu(x: Any, approximate: bool | str = False) -> Any:
    """`x` times the normal distribution function of `x`, or with `approximate` (or `"tanh"`) the usual cheaper form.

    >>> gelu(np.array([0.0, 1.0])).round(4)
    array([0.    , 0.8413])
    """
    if approximate not in (False, True, "none", "tanh"):
        raise TraceError(f'the approximate of gelu is False, True, "none" or "tanh", not {approximate!r}.')
    x = _as(_array(x), _float_dtype("gelu", x))
    if approximate in (True, "tanh"):  # (1 + tanh(u)) / 2 is expit(2u), which does not cancel
        return x * transcendental.expit(x * (math.sqrt(8 / math.pi) * (1 + 0.044715 * np.square(x))))
    from tidu.special import erf  # which loads SciPy

    return 0.5 * x * (1 + _as(erf(x * math.sqrt(0.5)), x.dtype))


def _array(data: Any) -> Any:
    if holds_traced(data):
        return asarray(data)
    return data if type(data) is np.ndarray and data.dtype.kind in "biufc" else capture(data)


def _type(array: Any) -> ArrayType:
    return ArrayType(array.shape, array.dtype)


def _as(array: Any, dtype: np.dtype[Any]) -> Any:
    return array if array.dtype == dtype else array.astype(dtype)


def _float_dtype(name: str, *arrays: Any) -> np.dtype[Any]:
    """The dtype that NumPy would promote to, with a Python scalar taking the precision of the others."""
    dtype = np.result_type(1.0, *[1.0 if x.__class__ in (int, float) else _array(x).dtype for x in arrays])
    if dtype.kind == "c":
        raise TraceError(f"{name} is not defined for {dtype}.")
    return dtype


def _with_four_axes(name: str, role: str, data: Any) -> Any:
    array = _array(data)
    if array.ndim != 4:
        leading = "batch, channels" if role == "images" else "out, in"
        raise ShapeError(f"{name} takes {role} of shape ({leading}, height, width), and was given {_type(array)}.")
    return array


def _epsilon(eps: Any) -> float:
    if holds_traced(eps) or not isinstance(eps, numbers.Real) or not float(eps) >= 0:
        raise TraceError(f"eps must be a static number that is not negative, and it is {eps!r}.")
    return float(eps)


def _integer(name: str, value: Any, least: int) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise ShapeError(f"{name} takes integers of at least {least}, and was given {value!r}.")
    return int(value)


def _both(name: str, value: Any) -> Sequence[Any]:
    both = tuple(value) if type(value) is not str and np.iterable(value) else (value, value)
    if len(both) != 2:
        raise ShapeError(f"{name} is one number or a pair, and was given {value!r}.")
    return both


def _pair(name: str, value: Any, least: int) -> tuple[int, ...]:
    return tuple(_integer(name, each, least) for each in _both(name, value))


def _margins(padding: Any, sides: Any, reach: Sequence[int], stride: Sequence[int]) -> tuple[tuple[int, ...], ...]:
    """`((top, bottom), (left, right))`. "same" gives `ceil(side / stride)` outputs, and pads more after than before."""
    if not isinstance(padding, str):
        return tuple(_pair("padding", each, 0) for each in _both("padding", padding))
    if padding.lower() not in ("same", "valid"):
        raise ShapeError(f'padding is a number, a pair, "same" or "valid", and was given {padding!r}.')
    if padding.lower() == "valid":
        return (0, 0), (0, 0)
    totals = [
        max(n - 1 - ((int(side) - 1) % step if step > 1 else 0), 0) for side, n, step in zip(sides, reach, stride)
    ]
    return tuple((total // 2, total - total // 2) for total in totals)


def _windows(name: str, x: Any, size: Any, stride: Any, padding: Any, fill: Any) -> tuple[Any, tuple[int, int]]:
    """The pooling windows of `x`, and the two axes that run inside one."""
    size = _pair("size", size, 1)
    stride = size if stride is None else _pair("stride", stride, 1)
    margins, sides = _margins(padding, x.shape[2:], size, stride), [int(side) for side in x.shape[2:]]
    padded = [side + sum(margin) for side, margin in zip(sides, margins)]
    if any(n > side for n, side in zip(size, padded)) or any(max(margin) >= n for margin, n in zip(margins, size)):
        raise ShapeError(
            f"{name} cannot place windows of {size} on {_type(x)} padded by {margins}: each must fit and hold an entry."
        )
    whole = tuple(slices.Span(0, n) for n in x.shape[:2])
    if padded != sides:
        inside = (*whole, *[slices.Span(margin[0], side) for margin, side in zip(margins, sides)])
        x = slices.update(shapes.broadcast(x.dtype.type(fill), shape=(*x.shape[:2], *padded)), x, index=inside)
    rows, columns = ((side - n) // step + 1 for side, n, step in zip(padded, size, stride))
    if stride == size:
        tiled = x if [rows * size[0], columns * size[1]] == padded else x[:, :, : rows * size[0], : columns * size[1]]
        return np.reshape(tiled, (*x.shape[:2], rows, size[0], columns, size[1])), (3, 5)
    # Striding one axis before the other is windowed keeps the gradient's intermediate arrays small.
    x = shapes.windows(x, axis=2, size=size[0])[:, :, :: stride[0]]
    return shapes.windows(x, axis=3, size=size[1])[:, :, :, :: stride[1]], (4, 5)
