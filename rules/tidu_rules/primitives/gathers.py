"""Reading and writing at positions that are data.

There is one int64 index array for each of the leading axes, and all have one shape. A negative position counts from
the end, and one out of range raises `IndexError`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu_rules.built_in import Movement, sample, with_leading_batch
from tidu_rules.derived_rules import jvp_of_multilinear
from tidu_rules.errors import located
from tidu_rules.facts import Structure
from tidu_rules.primitives.shapes import broadcast
from tidu_rules.primitives.sources import iota
from tidu_rules.scope import current_source
from tidu_rules.sizes import Shape, element_count
from tidu_rules.strides import dense_strides
from tidu_rules.values import Linear

_ROWS, _COLUMNS = np.array([0, -1, 0]), np.array([1, 2, 1])


def _gather(x: Any, *indices: Any) -> Any:
    try:
        return x[indices]
    except IndexError as error:
        raise IndexError(located(str(error), current_source())) from None


gather = Movement(
    "gather",
    _gather,
    lambda x, *indices: x.with_shape((*indices[0].shape, *x.shape[len(indices) :])),
    [sample((2, 3), _ROWS), sample((2, 3), _ROWS, _COLUMNS)],
    discards=True,
    structure=Structure.INDEXED,
    may_fail=True,
    cost=3,
)


@gather.def_transpose
def _(builder: Any, cotangents: Any, inputs: Any) -> list[Any]:
    (ct,), (x, *indices) = cotangents, inputs
    zeros = np.zeros_like(ct, shape=x.type.shape)
    return [scatter(zeros, ct, *[i.primal for i in indices], combine="add", unique=False), *[None] * len(indices)]


def _batch_positions(like: Any) -> Any:
    """The position along the leading axis of each entry of `like`."""
    positions = np.reshape(iota(size=like.shape[0]), (like.shape[0], *[1] * (like.ndim - 1)))
    return broadcast(positions, shape=like.shape)


@gather.def_batch
def _(values: Any, axes: Any) -> tuple[list[Any], list[int]]:
    (x, *indices), (x_axis, *index_axes) = values, axes
    if all(axis is None for axis in index_axes):
        return [gather(np.moveaxis(x, x_axis, len(indices)), *indices)], [indices[0].ndim]
    indices = with_leading_batch(indices, index_axes)
    if x_axis is None:
        return [gather(x, *indices)], [0]
    return [gather(np.moveaxis(x, x_axis, 0), _batch_positions(indices[0]), *indices)], [0]


def _scatter(x: Any, parts: Any, *indices: Any, combine: str, unique: bool) -> Any:
    result = np.array(x, order="C")
    try:
        if combine == "set":
            result[tuple(np.ascontiguousarray(i).reshape(i.shape) for i in indices)] = parts
        else:
            getattr(np, combine).at(result, indices, parts)
    except IndexError as error:
        raise IndexError(located(str(error), current_source())) from None
    return result


# The operand with `parts` written in order (`combine` is "set"), or merged in by the ufunc that `combine` names.
# `unique` promises that no position is named twice.
scatter = Movement(
    "scatter",
    _scatter,
    lambda x, parts, *indices, combine, unique: x,
    [sample((2, 3), (3,), _ROWS, _COLUMNS, combine=combine, unique=False) for combine in ("set", "add", "multiply")]
    + [sample((2, 3), (3,), _ROWS, _COLUMNS, kinds="f", combine=name, unique=False) for name in ("maximum", "minimum")],
    linear=(0, 1),
    discards=True,
    structure=Structure.INDEXED,
    may_fail=True,
)
scatter.def_linearity(lambda active, *, combine, unique: (0, 1) if combine in ("set", "add") else None)


@scatter.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any, *, combine: str, unique: bool) -> list[Any]:
    if combine in ("set", "add"):
        return jvp_of_multilinear(scatter, (0, 1))(builder, primals, outputs, tangents, combine=combine, unique=unique)
    (x, parts, *indices), (y,) = primals, outputs
    dx, dparts = (np.zeros_like(value) if t is None else t for value, t in zip((x, parts), tangents))
    if combine == "multiply":
        factor, dfactor = _product_by_place(x, parts, dparts, indices, unique)
        return [dx * factor + x * dfactor if tangents[1] is not None else dx * factor]
    # The entries that reach the extremum share it equally.
    kept, won = (x == y) | np.isnan(x), (parts == gather(y, *indices)) | np.isnan(parts)
    total = scatter(np.where(kept, dx, 0), np.where(won, dparts, 0), *indices, combine="add", unique=unique)
    return [total / scatter(kept.astype(x.dtype), won.astype(x.dtype), *indices, combine="add", unique=unique)]


def _product_by_place(x: Any, parts: Any, dparts: Any, indices: list[Any], unique: bool) -> tuple[Any, Any]:
    """The product of the parts that land on each entry of `x`, and its tangent. No division, so zeros are right."""
    if not unique:
        count = element_count(indices[0].shape)
        place: Any = sum(np.ravel(i) % n * stride for i, n, stride in zip(indices, x.shape, dense_strides(x.shape)))
        order = np.argsort(place, kind="stable")
        indices = [np.ravel(i)[order] for i in indices]
        parts, dparts = (np.reshape(a, (count, *x.shape[len(indices) :]))[order] for a in (parts, dparts))
        place = np.reshape(place[order], (count, *[1] * (parts.ndim - 1)))
        # Running products within each run of one place, whose reach doubles. The last of a run is written last.
        for reach in (1 << power for power in range(max(len(place) - 1, 0).bit_length())):
            same, early, late = place[reach:] == place[:-reach], slice(-reach), slice(reach, None)
            merged = dparts[early] * parts[late] + parts[early] * dparts[late]
            dparts = np.concatenate([dparts[:reach], np.where(same, merged, dparts[late])])
            parts = np.concatenate([parts[:reach], np.where(same, parts[early] * parts[late], parts[late])])
    return (
        scatter(np.ones_like(x), parts, *indices, combine="set", unique=unique),
        scatter(np.zeros_like(x), dparts, *indices, combine="set", unique=unique),
    )


@scatter.def_leading_batch
def _(x: Any, parts: Any, *indices: Any, **params: Any) -> Any:
    return scatter(x, parts, _batch_positions(indices[0]), *indices, **params)


@scatter.def_transpose
def _(builder: Any, cotangents: Any, inputs: Any, *, combine: str, unique: bool) -> list[Any]:
    (ct,), (x, parts), indices = cotangents, inputs[:2], [i.primal for i in inputs[2:]]
    to_parts = gather(ct, *indices)
    if combine == "set":
        ct = scatter(ct, np.zeros_like(to_parts), *indices, combine="set", unique=unique)
        if not unique:
            last = _is_last_write(x.type.shape[: len(indices)], indices)
            last = np.reshape(last, (*last.shape, *[1] * (to_parts.ndim - last.ndim)))
            to_parts = np.where(last, to_parts, to_parts.dtype.type(0))
    return [
        ct if isinstance(x, Linear) else None,
        to_parts if isinstance(parts, Linear) else None,
        *[None] * len(indices),
    ]


def _is_last_write(shape: Shape, indices: list[Any]) -> Any:
    order = np.reshape(iota(size=element_count(indices[0].shape)), indices[0].shape)
    winners = scatter(np.zeros_like(indices[0], shape=shape), order, *indices, combine="set", unique=False)
    return gather(winners, *indices) == order
