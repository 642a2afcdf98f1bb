"""Products of vectors, matrices and tensors."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tidu._tracing.array import operands
from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu_rules.builder import apply
from tidu_rules.errors import ShapeError
from tidu_rules.primitives import products
from tidu_rules.sizes import element_count
from tidu_rules.types import broadcast_shapes
from tidu_rules.values import type_of

_MATMUL = products.matmul.bind()


@implements(np.matmul)
def matmul(x1: Any, x2: Any, /) -> Any:
    a, b = operands.as_value(x1), operands.as_value(x2)
    if not (a.ndim and b.ndim):
        raise ShapeError(f"matmul cannot contract {type_of(a)} with {type_of(b)}: a scalar has no axis. Use *.")
    inner, other = a.shape[-1], b.shape[-2:][0]
    if inner != other:
        raise ShapeError(f"matmul cannot contract {type_of(a)} with {type_of(b)}: {inner} is not {other}.")
    if a.dtype != b.dtype:
        dtype = np.result_type(a.dtype, b.dtype)
        a, b = operands.cast(a, dtype), operands.cast(b, dtype)
    columns = b.shape[-1:] if b.ndim > 1 else ()
    if b.ndim <= 2:  # all the rows of `a` make one product
        shape = (*a.shape[:-1], *columns)
        left, right = (
            operands.reshape(a, (element_count(a.shape[:-1]), inner)),
            operands.reshape(b, (inner, *(columns or (1,)))),
        )
    else:
        batch = broadcast_shapes("matmul", *[type_of(x).with_shape(x.shape[:-2]) for x in (a, b)])
        rows = a.shape[-2:-1]
        shape = (*batch, *rows, *columns)
        left, right = (
            operands.broadcast(a, (*batch, *(rows or (1,)), inner)),
            operands.broadcast(b, (*batch, *b.shape[-2:])),
        )
    result = TracedArray(operands.reshape(apply(_MATMUL, (left, right))[0], shape))
    result._c_ordered = len(shape) <= 2
    return result


@implements(np.dot)
def dot(a: Any, b: Any) -> Any:
    a, b = _strong(a), _strong(b)
    if not (a.ndim and b.ndim):
        return a * b
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


def _strong(data: Any) -> Any:
    """An array of its own, even for a Python scalar, which the products do not treat as weak."""
    return TracedArray(operands.as_value(data))


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    return matmul(_conjugated(np.ravel(_strong(a))), np.ravel(_strong(b)))


def _conjugated(a: Any) -> Any:
    return np.conj(a) if a.dtype.kind == "c" else a


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    a, b = _strong(a), _strong(b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@implements(np.outer)
def outer(a: Any, b: Any) -> Any:
    a, b = _strong(a), _strong(b)
    return a.reshape(a.size, 1) * b.reshape(1, b.size)


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = _strong(a), _strong(b)
    left, right = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = normalize_axis_tuple(left, a.ndim), normalize_axis_tuple(right, b.ndim)
    summed = [a.shape[axis] for axis in left]
    if summed != [b.shape[axis] for axis in right]:
        raise ShapeError(f"cannot contract the axes {left} of {type_of(a._value)} with {right} of {type_of(b._value)}.")
    a, b = np.moveaxis(a, left, range(-len(left), 0)), np.moveaxis(b, right, range(len(right)))
    rows, columns, depth = a.shape[: a.ndim - len(left)], b.shape[len(right) :], element_count(summed)
    first = operands.reshape(a._read(), (element_count(rows), depth))
    second = operands.reshape(b._read(), (depth, element_count(columns)))
    product = matmul(first, second) if summed else TracedArray(first) * TracedArray(second)
    result = TracedArray(operands.reshape(product._read(), (*rows, *columns)))
    result._c_ordered = True
    return result


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    a, b = _strong(a), _strong(b)
    ndim = max(a.ndim, b.ndim)
    left, right = ((1,) * (ndim - x.ndim) + x.shape for x in (a, b))
    product = a.reshape([n for m in left for n in (m, 1)]) * b.reshape([n for m in right for n in (1, m)])
    return TracedArray(operands.reshape(product._read(), tuple(m * n for m, n in zip(left, right))))


@implements(np.cross)
def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Any:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    a, b = np.moveaxis(_strong(a), axisa, -1), np.moveaxis(_strong(b), axisb, -1)
    if a.shape[-1] not in (2, 3) or b.shape[-1] not in (2, 3):
        raise ShapeError(f"cross needs vectors of 2 or 3 entries, not of {a.shape[-1]} and {b.shape[-1]}.")

    def component(i: int, j: int) -> Any:
        """A vector of two entries has no term with its third."""
        if i >= a.shape[-1] or j >= b.shape[-1]:
            return -(a[..., j] * b[..., i])
        product = a[..., i] * b[..., j]
        return product - a[..., j] * b[..., i] if j < a.shape[-1] and i < b.shape[-1] else product

    if a.shape[-1] == b.shape[-1] == 2:
        return component(0, 1)
    return np.moveaxis(np.stack([component(1, 2), component(2, 0), component(0, 1)], -1), -1, axisc)


@implements(np.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1, keepdims: bool = False) -> Any:
    a, b = np.moveaxis(_strong(x1), axis, -1), np.moveaxis(_strong(x2), axis, -1)
    if a.shape[-1] != b.shape[-1]:
        raise ShapeError(f"vecdot cannot contract {type_of(a._value)} with {type_of(b._value)}.")
    terms = _conjugated(a) * b
    total = np.sum(terms, -1, terms.dtype)
    return _strong(np.expand_dims(total, axis)) if keepdims else total


@implements(np.matvec)
def matvec(x1: Any, x2: Any, /) -> Any:
    matrix, vector = _matrix_and_vector("matvec", x1, x2)
    return _strong(matmul(matrix, vector[..., None])[..., 0])


@implements(np.vecmat)
def vecmat(x1: Any, x2: Any, /) -> Any:
    matrix, vector = _matrix_and_vector("vecmat", x2, x1)
    return _strong(matmul(_conjugated(vector)[..., None, :], matrix)[..., 0, :])


def _matrix_and_vector(name: str, matrix: Any, vector: Any) -> tuple[Any, Any]:
    matrix, vector = asarray(matrix), asarray(vector)
    if matrix.ndim < 2 or vector.ndim < 1:
        raise ShapeError(
            f"{name} needs matrices and vectors, not {type_of(matrix._value)} and {type_of(vector._value)}."
        )
    return matrix, vector
