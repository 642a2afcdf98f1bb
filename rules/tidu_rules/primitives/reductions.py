"""Reductions over a sorted tuple of `axes`, which the result drops. The dtype is kept."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu_rules.built_in import BuiltIn, Elementwise, Movement, sample
from tidu_rules.errors import ShapeError
from tidu_rules.facts import Structure
from tidu_rules.primitives.arithmetic import add, maximum, minimum, multiply
from tidu_rules.primitives.sequences import cumulative, shifted
from tidu_rules.sizes import Shape, assume_nonnegative, element_count
from tidu_rules.types import ArrayType


def reduced_type(x: ArrayType, *, axes: tuple[int, ...]) -> ArrayType:
    return x.with_shape(n for axis, n in enumerate(x.shape) if axis not in axes)


def kept_shape(shape: Shape, axes: tuple[int, ...]) -> Shape:
    """`shape` with ones at `axes`."""
    return tuple(1 if axis in axes else n for axis, n in enumerate(shape))


def batch_reduction(primitive: BuiltIn) -> None:
    primitive.def_leading_batch(lambda x, *, axes: primitive(x, axes=tuple(axis + 1 for axis in axes)))


def _require_entries(name: str, x: ArrayType, axes: tuple[int, ...]) -> None:
    for axis in axes:
        if not assume_nonnegative(x.shape[axis] - 1):
            raise ShapeError(f"{name} has no answer along axis {axis} of {x}, which is empty.")


reduce_sum = Movement(
    "reduce_sum",
    lambda x, *, axes: np.add.reduce(x, axes, x.dtype),
    reduced_type,
    [sample((2, 3, 2), axes=(0, 2))],
    prepare=lambda axes: lambda x: np.add.reduce(x, axes, x.dtype),
    structure=Structure.REDUCTION,
    combine=add,
)
batch_reduction(reduce_sum)


@reduce_sum.def_transpose
def _(builder: Any, cotangents: Any, inputs: Any, *, axes: tuple[int, ...]) -> list[Any]:
    (ct,), shape = cotangents, inputs[0].type.shape
    return [np.broadcast_to(np.reshape(ct, kept_shape(shape, axes)) if ct.ndim else ct, shape)]


reduce_prod = BuiltIn(
    "reduce_prod",
    lambda x, *, axes: np.multiply.reduce(x, axes, x.dtype),
    reduced_type,
    [sample((3, 2), axes=(0,))],
    structure=Structure.REDUCTION,
    combine=multiply,
    may_fail=False,
)
batch_reduction(reduce_prod)


@reduce_prod.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any, *, axes: tuple[int, ...]) -> list[Any]:
    """A factor's slope is the product of those before and after it. Nothing divides, so zeros are right."""
    (x,), (y,), (dx,) = primals, outputs, tangents
    shape, last = (*y.shape, element_count(x.shape[axis] for axis in axes)), y.ndim
    x, dx = (np.reshape(np.moveaxis(a, axes, range(last, a.ndim)), shape) for a in (x, dx))
    before, after = (
        shifted(cumulative(x, axis=last, combine="multiply", reverse=reverse), 1, last, reverse)
        for reverse in (False, True)
    )
    return [reduce_sum(dx * (before * after), axes=(last,))]


def _extremum(name: str, combine: Elementwise) -> BuiltIn:
    ufunc: Any = combine.ufunc

    def infer(x: ArrayType, *, axes: tuple[int, ...]) -> ArrayType:
        _require_entries(ufunc.__name__, x, axes)
        return reduced_type(x, axes=axes)

    primitive = BuiltIn(
        name,
        lambda x, *, axes: ufunc.reduce(x, axes),
        infer,
        [sample((2, 3), axes=(1,), kinds="f")],
        structure=Structure.REDUCTION,
        combine=combine,
        may_fail=False,
    )
    batch_reduction(primitive)

    @primitive.def_jvp
    def _(builder: Any, primals: Any, outputs: Any, tangents: Any, *, axes: tuple[int, ...]) -> list[Any]:
        (x,), (y,), (dx,) = primals, outputs, tangents
        y = np.reshape(y, kept_shape(x.shape, axes))
        chosen = (x == y) | np.isnan(x)
        return [reduce_sum(np.where(chosen, dx, 0), axes=axes) / reduce_sum(chosen.astype(x.dtype), axes=axes)]

    return primitive


reduce_max, reduce_min = _extremum("reduce_max", maximum), _extremum("reduce_min", minimum)


def _extremum_index_type(x: ArrayType, *, axis: int, largest: bool) -> ArrayType:
    _require_entries("argmax" if largest else "argmin", x, (axis,))
    return reduced_type(x, axes=(axis,)).with_dtype(np.int64)


extremum_index = BuiltIn(
    "extremum_index",
    lambda x, *, axis, largest: (np.argmax if largest else np.argmin)(x, axis).astype(np.int64),
    _extremum_index_type,
    [sample((2, 3), axis=1, largest=True, kinds="f")],
)
extremum_index.def_leading_batch(lambda x, *, axis, largest: extremum_index(x, axis=axis + 1, largest=largest))
