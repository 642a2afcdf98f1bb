"""Arithmetic on strides, which count elements."""

from __future__ import annotations

from tidu_rules.sizes import Dim, Shape, exact_quotient


def dense_strides(shape: Shape) -> Shape:
    """The strides of a C-ordered array."""
    strides: list[Dim] = []
    stride: Dim = 1
    for n in reversed(shape):
        strides.append(stride)
        stride = stride * n
    return tuple(reversed(strides))


def is_dense(shape: Shape, strides: Shape) -> bool:
    return 0 in shape or all(n == 1 or s == d for n, s, d in zip(shape, strides, dense_strides(shape)))


def reshaped_strides(shape: Shape, strides: Shape, new_shape: Shape) -> Shape | None:
    """The strides with which `new_shape` views the same memory in the same order, or `None` if none do."""
    if 0 in shape:
        return dense_strides(new_shape)
    # Runs of axes that one stride can walk, innermost first.
    runs: list[tuple[Dim, Dim]] = []
    for n, stride in zip(reversed(shape), reversed(strides)):
        if runs and n != 1 and runs[-1][0] * runs[-1][1] == stride:
            runs[-1] = (runs[-1][0] * n, runs[-1][1])
        elif n != 1:
            runs.append((n, stride))
    pending = iter(runs)
    left: Dim | None = 1
    step: Dim = 1
    result = []
    for n in reversed(new_shape):
        if n != 1 and left == 1:
            left, step = next(pending)
        left = exact_quotient(left, n)  # type: ignore[arg-type]
        if left is None:
            return None
        result.append(step)
        step = step * n
    return tuple(reversed(result))


def only_splits(shape: Shape, new_shape: Shape) -> bool:
    """Whether reshaping joins no axes, and so is a view whatever the strides."""
    # No run forms where every axis has the same stride.
    return reshaped_strides(shape, (1,) * len(shape), new_shape) is not None
