"""Primitives that rearrange all the entries of an array."""

from __future__ import annotations

from collections.abc import Callable
from operator import methodcaller
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tidu_rules.built_in import EVERY_OPERAND, Movement, sample, sum_to
from tidu_rules.errors import ShapeError
from tidu_rules.facts import Structure
from tidu_rules.primitives.arithmetic import add
from tidu_rules.primitives.slices import Span, slice_, span_along
from tidu_rules.sizes import Dim, Shape, assume_nonnegative, element_count
from tidu_rules.types import ArrayType
from tidu_rules.values import Linear


def _broadcaster(*, shape: Any) -> Callable[[Any], Any]:
    """`np.broadcast_to` takes several times as long as making the view, and a sum's cotangent needs one."""
    zeros = (0,) * len(shape)

    def kernel(x: Any) -> Any:
        if not x.ndim:
            return np.ndarray(shape, x.dtype, x, 0, zeros)
        if not (x.flags.c_contiguous and x.size):
            return np.broadcast_to(x, shape)
        strides = [stride if n > 1 else 0 for n, stride in zip(x.shape, x.strides)]
        view = np.ndarray(shape, x.dtype, x, 0, (*zeros[x.ndim :], *strides))
        view.setflags(write=False)
        return view

    return kernel


def _broadcast_type(x: ArrayType, *, shape: Shape) -> ArrayType:
    if x.ndim > len(shape) or any(n not in (1, m) for n, m in zip(reversed(x.shape), reversed(shape))):
        raise ShapeError(f"cannot broadcast {x} to the shape {shape}.")
    return x.with_shape(shape)


broadcast = Movement(
    "broadcast",
    np.broadcast_to,
    _broadcast_type,
    [sample((3, 1), shape=(2, 3, 2))],
    prepare=_broadcaster,
    structure=Structure.VIEW,
)
broadcast.def_transpose(lambda builder, cotangents, inputs, *, shape: [sum_to(cotangents[0], inputs[0].type.shape)])


@broadcast.def_leading_batch
def _(x: Any, *, shape: Shape) -> Any:
    aligned = reshape(x, shape=(x.shape[0], *[1] * (len(shape) + 1 - x.ndim), *x.shape[1:]))
    return broadcast(aligned, shape=(x.shape[0], *shape))


def _reshape_type(x: ArrayType, *, shape: Shape) -> ArrayType:
    if element_count(shape) != x.size:
        raise ShapeError(f"cannot reshape {x} to {shape}: {x.size} entries are not {element_count(shape)}.")
    return x.with_shape(shape)


reshape = Movement(
    "reshape",
    lambda x, *, shape: x.reshape(shape),
    _reshape_type,
    [sample((2, 3), shape=(3, 1, 2))],
    prepare=lambda shape: methodcaller("reshape", shape),
    structure=Structure.VIEW,
)
reshape.def_transpose(
    lambda builder, cotangents, inputs, *, shape: [reshape(cotangents[0], shape=inputs[0].type.shape)]
)
reshape.def_leading_batch(lambda x, *, shape: reshape(x, shape=(x.shape[0], *shape)))


def inverse_permutation(axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


permute = Movement(
    "permute",
    lambda x, *, axes: x.transpose(axes),
    lambda x, *, axes: x.with_shape(x.shape[axis] for axis in axes),
    [sample((2, 3, 2), axes=(1, 2, 0))],
    prepare=lambda axes: methodcaller("transpose", axes),
    structure=Structure.VIEW,
)
permute.def_transpose(
    lambda builder, cotangents, inputs, *, axes: [permute(cotangents[0], axes=inverse_permutation(axes))]
)
permute.def_leading_batch(lambda x, *, axes: permute(x, axes=(0, *[axis + 1 for axis in axes])))


def replaced(shape: Shape, axis: int, *dims: Dim) -> Shape:
    """`shape` with `dims` in the place of `axis`."""
    return (*shape[:axis], *dims, *shape[axis + 1 :])


def _concatenate_type(*parts: ArrayType, axis: int) -> ArrayType:
    first = parts[0]
    for part in parts:
        if part.ndim != first.ndim or replaced(part.shape, axis) != replaced(first.shape, axis):
            raise ShapeError(f"cannot join {first} with {part} along axis {axis}: the other axes must agree.")
    return first.with_shape(replaced(first.shape, axis, sum(part.shape[axis] for part in parts)))


concatenate = Movement(
    "concatenate",
    lambda *parts, axis: np.concatenate(parts, axis),
    _concatenate_type,
    [sample((2, 1), (2, 0), (2, 3), axis=1)],
    linear=EVERY_OPERAND,
    structure=Structure.PIECEWISE,
)
concatenate.def_leading_batch(lambda *parts, axis: concatenate(*parts, axis=axis + 1))


@concatenate.def_transpose
def _(builder: Any, cotangents: Any, inputs: Any, *, axis: int) -> list[Any]:
    (ct,), start, results = cotangents, 0, []
    for part in inputs:
        index = span_along(ct.shape, axis, Span(start, part.type.shape[axis]))
        results.append(slice_(ct, index=index) if isinstance(part, Linear) else None)
        start += part.type.shape[axis]
    return results


def _stack_type(*parts: ArrayType) -> ArrayType:
    for part in parts:
        if part.shape != parts[0].shape:
            raise ShapeError(f"cannot stack {parts[0]} with {part}: their shapes must agree.")
    return parts[0].with_shape((len(parts), *parts[0].shape))


stack = Movement("stack", lambda *parts: np.array(parts), _stack_type, [sample((2,), (2,), (2,))], linear=EVERY_OPERAND)
stack.def_transpose(
    lambda builder, cts, inputs: [cts[0][i] if isinstance(x, Linear) else None for i, x in enumerate(inputs)]
)
stack.def_leading_batch(lambda *parts: np.swapaxes(stack(*parts), 0, 1))
stack.def_lowering(lambda *parts: concatenate(*[reshape(part, shape=(1, *part.shape)) for part in parts], axis=0))


def _roll(x: Any, *, axis: int, shift: int) -> Any:
    before = (slice(None),) * axis
    return np.concatenate((x[(*before, slice(-shift, None))], x[(*before, slice(None, -shift))]), axis)


# The shift is not zero, and at most the length of the axis either way.
roll = Movement("roll", _roll, lambda x, *, axis, shift: x, [sample((2, 4), axis=1, shift=-1)])
roll.def_transpose(lambda builder, cotangents, inputs, *, axis, shift: [roll(cotangents[0], axis=axis, shift=-shift)])
roll.def_leading_batch(lambda x, *, axis, shift: roll(x, axis=axis + 1, shift=shift))


@roll.def_lowering
def _(x: Any, *, axis: int, shift: int) -> Any:
    n = x.shape[axis]
    cut = n - shift if shift > 0 else -shift
    spans = (Span(cut, n - cut), Span(0, cut))
    return concatenate(*[slice_(x, index=span_along(x.shape, axis, span)) for span in spans], axis=axis)


def _windows_type(x: ArrayType, *, axis: int, size: int) -> ArrayType:
    if not assume_nonnegative(x.shape[axis] - size):
        raise ShapeError(f"a window of {size} does not fit along axis {axis} of {x}.")
    return x.with_shape((*replaced(x.shape, axis, x.shape[axis] - size + 1), size))


# Every run of `size` entries along `axis`, as a new last axis.
windows = Movement(
    "windows",
    lambda x, *, axis, size: sliding_window_view(x, size, axis),
    _windows_type,
    [sample((4, 2), axis=0, size=2)],
    structure=Structure.VIEW,
)
windows.def_transpose(lambda builder, cotangents, inputs, *, axis, size: [overlap_add(cotangents[0], axis=axis)])
windows.def_leading_batch(lambda x, *, axis, size: windows(x, axis=axis + 1, size=size))


def _overlap_add_shape(shape: Shape, axis: int) -> Any:
    return replaced(shape[:-1], axis, shape[axis] + shape[-1] - 1)


def _overlap_add(x: Any, *, axis: int) -> Any:
    total = np.zeros(_overlap_add_shape(x.shape, axis), x.dtype)
    for offset in range(x.shape[-1]):
        total[(*[slice(None)] * axis, slice(offset, offset + x.shape[axis]))] += x[..., offset]
    return total


overlap_add: Movement = Movement(
    "overlap_add",
    _overlap_add,
    lambda x, *, axis: x.with_shape(_overlap_add_shape(x.shape, axis)),
    [sample((3, 2, 2), axis=0)],
    structure=Structure.INDEXED,
    combine=add,
)
overlap_add.def_transpose(
    lambda builder, cts, inputs, *, axis: [windows(cts[0], axis=axis, size=inputs[0].type.shape[-1])]
)
overlap_add.def_leading_batch(lambda x, *, axis: overlap_add(x, axis=axis + 1))
