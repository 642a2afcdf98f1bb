"""Convolution and its two gradients: the three faces of one trilinear form, so each one's transposes are the others.

Images are NCHW and filters OIHW, not flipped. `padding` is `((top, bottom), (left, right))`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tidu_rules.built_in import BuiltIn, sample, with_leading_batch
from tidu_rules.errors import ShapeError
from tidu_rules.facts import Structure
from tidu_rules.sizes import Shape, assume_nonnegative, exact_quotient, same
from tidu_rules.types import ArrayType
from tidu_rules.values import Linear

_WINDOW: dict[str, Any] = {"stride": (2, 1), "padding": ((1, 0), (1, 1)), "dilation": (1, 2), "groups": 2}
_IMAGES, _FILTERS, _RESULT = (1, 2, 3, 3), (2, 1, 2, 2), (1, 2, 2, 3)


def _convolved_type(x: ArrayType, w: ArrayType, *, stride: Any, padding: Any, dilation: Any, groups: int) -> ArrayType:
    subject = f"conv2d cannot apply filters {w} to images {x}"
    if x.ndim != 4 or w.ndim != 4:
        raise ShapeError(f"{subject}: they must be (out, in, height, width) and (batch, in, height, width).")
    if x.shape[1] != w.shape[1] * groups:
        in_groups = f" in each of {groups} groups" if groups != 1 else ""
        raise ShapeError(f"{subject}: the filters take {w.shape[1]} channels{in_groups}, not {x.shape[1]}.")
    if exact_quotient(w.shape[0], groups) is None:
        raise ShapeError(f"{subject}: {w.shape[0]} filters do not divide into {groups} groups.")
    sides = []
    for side, taps, step, pads, gap in zip(x.shape[2:], w.shape[2:], stride, padding, dilation):
        room = side + sum(pads) - (taps - 1) * gap - 1
        if taps == 0 or not assume_nonnegative(room):
            raise ShapeError(f"{subject}: {taps} taps, {gap} apart, do not fit in a padded side of {side + sum(pads)}.")
        if step != 1 and not isinstance(room, int):
            raise ShapeError(f"{subject}: a stride needs a side that is not symbolic.")
        sides.append((room if step == 1 else room // step) + 1)
    return x.with_shape((x.shape[0], w.shape[0], *sides))


def _patches(padded: Any, taps: Any, stride: Any, dilation: Any, writeable: bool = False) -> Any:
    """A view by image, channel, tap row, tap column, output row and output column."""
    reach = [(n - 1) * gap + 1 for n, gap in zip(taps, dilation)]
    view = sliding_window_view(padded, reach, (2, 3), writeable=writeable)
    return view[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]].transpose(0, 1, 4, 5, 2, 3)


def im2col(x: Any, taps: Any, *, stride: Any, padding: Any, dilation: Any, groups: int) -> tuple[Any, Shape]:
    """The im2col matrix of each image and group, and the sides of the result."""
    patches = _patches(np.pad(x, ((0, 0), (0, 0), *padding)), taps, stride, dilation)
    images, channels, *_, rows, columns = patches.shape
    return patches.reshape(images, groups, channels // groups * taps[0] * taps[1], rows * columns), (rows, columns)


def _filter_matrices(w: Any, groups: int) -> Any:
    return w.reshape(groups, len(w) // groups, w.shape[1] * w.shape[2] * w.shape[3])


def _result_matrices(dy: Any, groups: int) -> Any:
    return dy.reshape(len(dy), groups, dy.shape[1] // groups, dy.shape[2] * dy.shape[3])


def _convolve(x: Any, w: Any, **window: Any) -> Any:
    columns, sides = im2col(x, w.shape[2:], **window)
    return (_filter_matrices(w, window["groups"]) @ columns).reshape(len(x), len(w), *sides)


def _input_gradient(dy: Any, w: Any, *, shape: Any, stride: Any, padding: Any, dilation: Any, groups: int) -> Any:
    (top, bottom), (left, right) = padding
    padded = np.zeros((*shape[:2], top + shape[2] + bottom, left + shape[3] + right), dy.dtype)
    patches = _patches(padded, w.shape[2:], stride, dilation, writeable=True)
    terms = (_filter_matrices(w, groups).swapaxes(1, 2) @ _result_matrices(dy, groups)).reshape(patches.shape)
    for i, j in np.ndindex(w.shape[2:]):
        patches[:, :, i, j] += terms[:, :, i, j]
    return padded[:, :, top : top + shape[2], left : left + shape[3]]


def _filter_gradient(x: Any, dy: Any, *, shape: Any, **window: Any) -> Any:
    columns, _ = im2col(x, shape[2:], **window)
    by_image = _result_matrices(dy, window["groups"]) @ columns.swapaxes(2, 3)
    return by_image.sum(0, x.dtype).reshape(shape)


def _gradient_type(first: ArrayType, second: ArrayType, *, shape: Shape, **window: Any) -> ArrayType:
    return first.with_shape(shape)


convolve = BuiltIn(
    "convolve",
    _convolve,
    _convolved_type,
    [sample(_IMAGES, _FILTERS, **_WINDOW)],
    structure=Structure.CONVOLUTION,
)
convolve_input_gradient = BuiltIn(
    "convolve_input_gradient",
    _input_gradient,
    _gradient_type,
    [sample(_RESULT, _FILTERS, shape=_IMAGES, **_WINDOW)],
    structure=Structure.CONVOLUTION,
)
convolve_filter_gradient = BuiltIn(
    "convolve_filter_gradient",
    _filter_gradient,
    _gradient_type,
    [sample(_IMAGES, _RESULT, shape=_FILTERS, **_WINDOW)],
    structure=Structure.CONVOLUTION,
)
for _face in (convolve, convolve_input_gradient, convolve_filter_gradient):
    _face.linear_in((0,), (1,))


@convolve.def_transpose
def _(builder: Any, cotangents: Any, inputs: Any, **window: Any) -> list[Any]:
    (ct,), (x, w) = cotangents, inputs
    if isinstance(x, Linear):
        return [convolve_input_gradient(ct, np.conj(w.primal), shape=x.type.shape, **window), None]
    return [None, convolve_filter_gradient(np.conj(x.primal), ct, shape=w.type.shape, **window)]


@convolve_input_gradient.def_transpose
def _(builder: Any, cotangents: Any, inputs: Any, *, shape: Shape, **window: Any) -> list[Any]:
    (ct,), (dy, w) = cotangents, inputs
    if isinstance(dy, Linear):
        return [convolve(ct, np.conj(w.primal), **window), None]
    return [None, convolve_filter_gradient(ct, np.conj(dy.primal), shape=w.type.shape, **window)]


@convolve_filter_gradient.def_transpose
def _(builder: Any, cotangents: Any, inputs: Any, *, shape: Shape, **window: Any) -> list[Any]:
    (ct,), (x, dy) = cotangents, inputs
    if isinstance(x, Linear):
        return [convolve_input_gradient(np.conj(dy.primal), ct, shape=x.type.shape, **window), None]
    return [None, convolve(np.conj(x.primal), ct, **window)]


def _batch_by_folding(primitive: BuiltIn, channel_axes: tuple[int, int, int]) -> None:
    """A batch becomes more images where the filters are shared, and more groups otherwise.

    `channel_axes` are those that groups divide, in the two operands and the result: 1 in images and 0 in filters.
    """

    @primitive.def_batch
    def _(values: Any, axes: Any, /, **params: Any) -> tuple[list[Any], list[int]]:
        operands = with_leading_batch(values, axes)
        size = operands[0].shape[0]
        (one,) = primitive.bind(**params).result_types(tuple(ArrayType(x.shape[1:], x.dtype) for x in operands))
        if same(size, 0):
            return [np.zeros_like(operands[0], shape=(0, *one.shape))], [0]

        def grown(shape: Shape, axis: int) -> Shape:
            return (*shape[:axis], size * shape[axis], *shape[axis + 1 :])

        def folded(x: Any, axis: int) -> Any:
            return np.reshape(np.moveaxis(x, 0, axis), grown(x.shape[1:], axis))

        if axes[1] is None and primitive is not convolve_filter_gradient:
            axis, operands = 0, [folded(operands[0], 0), values[1]]
        else:
            axis, operands = channel_axes[2], list(map(folded, operands, channel_axes))
            params["groups"] *= size
        if "shape" in params:
            params["shape"] = grown(one.shape, axis)
        return [np.reshape(primitive(*operands, **params), (*one.shape[:axis], size, *one.shape[axis:]))], [axis]


_batch_by_folding(convolve, (1, 0, 1))
_batch_by_folding(convolve_input_gradient, (1, 0, 1))
_batch_by_folding(convolve_filter_gradient, (1, 1, 0))
