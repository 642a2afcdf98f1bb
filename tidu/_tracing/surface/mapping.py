"""Functions that call a function of the user's on parts of an array."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tidu._tracing.array import operands
from tidu._tracing.array.dispatch import implements, is_known
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu._tracing.record.recorder import record
from tidu._tracing.record.replay import replay
from tidu._tracing.surface.selection import where
from tidu_rules.built_in import Elementwise
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.types import as_shape
from tidu_rules.values import type_of


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    """A loop, as in NumPy, since the function may branch on values."""
    rows = np.moveaxis(asarray(arr), axis, -1)
    if 0 in rows.shape[:-1]:
        raise ShapeError(f"apply_along_axis has no row to call the function on, in the shape {np.shape(arr)}.")
    results = [operands.as_value(func1d(rows[index], *args, **kwargs)) for index in np.ndindex(rows.shape[:-1])]
    shape, dtype, axis = results[0].shape, results[0].dtype, normalize_axis_index(axis, rows.ndim)
    stacked = np.stack([TracedArray(operands.as_written(result, shape, dtype)) for result in results])
    stacked = stacked.reshape(rows.shape[:-1] + shape)
    return np.moveaxis(stacked, range(rows.ndim - 1, stacked.ndim), range(axis, axis + len(shape)))


@implements(np.apply_over_axes, aliases=True)
def apply_over_axes(func: Any, a: Any, axes: Any) -> Any:
    for axis in as_shape(axes):
        axis = normalize_axis_index(axis, a.ndim)  # type: ignore[arg-type]
        result = func(a, axis)
        if a.ndim - result.ndim not in (0, 1):
            raise ShapeError(f"the function turned the shape {a.shape} into {result.shape}; it may drop one axis.")
        a = result if result.ndim == a.ndim else np.expand_dims(result, axis)
    return a


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x, conditions = asarray(x), asarray(condlist).astype(bool)
    conditions = conditions[None] if conditions.ndim <= x.ndim else conditions
    masks = [conditions[i] for i in range(len(conditions))]
    if len(funclist) == len(masks) + 1:
        masks.append(~np.any(conditions, 0))
    if len(funclist) != len(masks):
        raise ShapeError(f"piecewise has {len(funclist)} functions for {len(masks)} conditions.")
    result = np.zeros_like(x)
    for mask, piece in zip(masks, funclist):
        if not callable(piece):
            result[mask] = piece
        elif not is_known(mask):
            result[...] = where(mask, _on_every_entry(piece, x, args, kw), result)
        elif np.any(mask):
            result[mask] = piece(x[mask], *args, **kw)
    return result


def _on_every_entry(piece: Any, x: Any, args: Any, options: Any) -> Any:
    """`piece(x)`, which agrees with `piece(x[mask])` only if it treats each entry alone."""
    graph, captured = record(
        "piecewise", lambda v: [operands.as_value(piece(TracedArray(v), *args, **options))], [type_of(x._value)]
    )
    mixes = (n for n in graph.nodes if not isinstance(n.operation.primitive, Elementwise))
    if any(value.ndim for value in captured) or any(node.inputs or node.types[0].ndim for node in mixes):
        raise TraceError("where the conditions of piecewise are not known, each function must be elementwise.")
    return TracedArray(replay(graph, [*captured, x._read()])[0])
