"""A write through a view is recorded as a new value for the view, which is then put back whole.

These rules write to the array itself, so that only the entries written are moved. All are exact.
"""

from __future__ import annotations

import numpy as np

from tidu._compiler.simplify.rewriter import Rewriter, Rules
from tidu_rules.costs import estimate
from tidu_rules.operation import ArrayNode, Operation
from tidu_rules.primitives import arithmetic, gathers, shapes, slices, sources
from tidu_rules.primitives.slices import Index, Span
from tidu_rules.sizes import Dim

_LEAST_SAVING = 8  # an entry that has its own indices costs several times as much to move as one in a row


def _is_slice(r: Rewriter, id: int, whole: int, index: Index) -> bool:
    view = r.made_by(id, slices.slice_)
    return view is not None and view.inputs[0] == whole and view.operation.params["index"] == index


def _undoes(axes: tuple[int, ...], permutation: ArrayNode) -> bool:
    return [permutation.operation.params["axes"][axis] for axis in axes] == sorted(axes)


def _update_of_slice(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> int | None:
    (whole, part), outer = inputs, operation.params["index"]
    if not (inner := r.made_by(part, slices.update)) or not _is_slice(r, inner.inputs[0], whole, outer):
        return None
    entries = iter(inner.operation.params["index"])
    index = tuple(_within(entry, next(entries)) if isinstance(entry, Span) else entry for entry in outer)
    return r.emit(slices.update, whole, inner.inputs[1], index=index)


def _within(span: Span, entry: Span | Dim) -> Span | Dim:
    if isinstance(entry, Span):
        return Span(span.start + span.step * entry.start, entry.size, span.step * entry.step)
    return span.start + span.step * entry


def _update_of_permutation(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> int | None:
    axes, written = operation.params["axes"], r.made_by(inputs[0], slices.update)
    if not (written and (view := r.made_by(written.inputs[0], shapes.permute)) and _undoes(axes, view)):
        return None
    index = written.operation.params["index"]
    kept = [axis for axis in axes if isinstance(index[axis], Span)]
    part = r.emit(shapes.permute, written.inputs[1], axes=tuple(map(sorted(kept).index, kept)))
    return r.emit(slices.update, view.inputs[0], part, index=tuple(index[axis] for axis in axes))


def _scatter_into_slice(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> int | None:
    """As in `a[rows, 1:] = x` or `a[1:, columns] = x`."""
    (whole, part), outer = inputs, operation.params["index"]
    back = r.made_by(part, shapes.permute)
    axes = back.operation.params["axes"] if back else tuple(range(r.types[part].ndim))
    if not (written := r.made_by(back.inputs[0] if back else part, gathers.scatter)):
        return None
    view, values, *given = written.inputs
    if back and (forth := r.made_by(view, shapes.permute)) and _undoes(axes, forth):
        view = forth.inputs[0]
    elif back:
        return None
    is_small = _LEAST_SAVING * estimate(r.types[values].size) <= estimate(r.types[part].size)
    if not (is_small and _is_slice(r, view, whole, outer)):
        return None
    shape, rank, along = r.types[values].shape, r.types[given[0]].ndim, iter(axes)

    def positions(entry: Span | Dim) -> int:
        if not isinstance(entry, Span):
            return _number(r, entry)
        steps = r.emit(arithmetic.multiply, r.emit(sources.iota, size=entry.size), _number(r, entry.step))
        ramp = r.emit(arithmetic.add, steps, _number(r, entry.start))
        if (axis := next(along)) < len(given):  # looking an index up checks it against the slice
            return r.reshape(r.emit(gathers.gather, ramp, given[axis]), shape[:rank] + (1,) * (len(shape) - rank))
        return r.reshape(ramp, (entry.size,) + (1,) * (len(axes) - axis - 1))

    return r.emit_all(written.operation, (whole, values, *[r.broadcast(positions(entry), shape) for entry in outer]))[0]


def _number(r: Rewriter, n: Dim) -> int:
    return r.constant(np.int64(n)) if isinstance(n, int) else r.emit(sources.size_value, size=n)


RULES: Rules = {slices.update: [_update_of_slice, _scatter_into_slice], shapes.permute: [_update_of_permutation]}
