"""Adds the cotangent of a small part into its array in place, rather than through an array of zeros."""

from __future__ import annotations

import numpy as np

from tidu._compiler.simplify.rewriter import Rewriter, Rules
from tidu_rules.costs import estimate
from tidu_rules.operation import ArrayNode, Operation
from tidu_rules.primitives import arithmetic, gathers, logic, shapes, slices, sources
from tidu_rules.primitives.slices import Index, Span

_LEAST_SIZE = 10  # a smaller array is unrolled into scalars, where its zeros vanish
_MOST_PIECES = 16


def _pieces(r: Rewriter, id: int) -> list[tuple[Index, int]] | None:
    """The parts of a value that is zeros with a few parts written in, or None."""
    pieces: list[tuple[Index, int]] = []
    while len(pieces) < _MOST_PIECES and (node := r.made_by(id, slices.update, slices.embed)):
        pieces.append((node.operation.params["index"], node.inputs[-1]))
        if len(node.inputs) == 1:
            return pieces
        id = node.inputs[0]
    return None


def _range(entry: Span | int) -> range | None:
    start, size, step = entry if isinstance(entry, Span) else (entry, 1, 1)
    return range(start, start + size) if type(start) is int and type(size) is int and step == 1 else None


def _are_apart(a: Index, b: Index) -> bool:
    ranges = [(_range(x), _range(y)) for x, y in zip(a, b)]  # type: ignore[arg-type]
    return any(x and y and (x.stop <= y.start or y.stop <= x.start) for x, y in ranges)


def _joined(r: Rewriter, pieces: list[tuple[Index, int]], shape: tuple[int, ...]) -> int | None:
    """The concatenation of `pieces`, which do not overlap, if they cover `shape` along one axis."""
    axes = {axis for index, _ in pieces for axis, entry in enumerate(index) if entry != Span(0, shape[axis])}
    if len(axes) != 1:
        return None
    (axis,) = axes
    ranges = [(_range(index[axis]), part) for index, part in pieces]  # type: ignore[arg-type]
    if not all(span for span, _ in ranges) or sum(len(span or ()) for span, _ in ranges) != shape[axis]:
        return None
    ordered = sorted((span.start, len(span), part) for span, part in ranges if span)
    return r.emit(
        shapes.concatenate, *[r.reshape(part, shapes.replaced(shape, axis, n)) for _, n, part in ordered], axis=axis
    )


def _scatter_into_zeros(r: Rewriter, id: int) -> ArrayNode | None:
    node = r.made_by(id, gathers.scatter)
    return node if node and node.operation.params["combine"] == "add" and r.number(node.inputs[0]) == 0 else None


def _add_part(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> int | None:
    whole = r.types[inputs[0]]
    is_sum = operation.primitive is arithmetic.add or whole.dtype.kind == "b"
    if not (r.may_reorder and is_sum and r.types[inputs[1]] is whole):
        return None
    for total, term in (inputs, inputs[::-1]):
        if scattered := _scatter_into_zeros(r, term):
            return r.emit_all(scattered.operation, (total, *scattered.inputs[1:]))[0]
        if (turned := r.made_by(term, shapes.permute)) and _scatter_into_zeros(r, turned.inputs[0]):
            total = r.emit(shapes.permute, total, axes=shapes.inverse_permutation(turned.operation.params["axes"]))
            return r.emit_all(turned.operation, r.emit_all(operation, (total, *turned.inputs)))[0]
        placed = r.made_by(term, slices.embed)
        if not placed or estimate(whole.size) < _LEAST_SIZE:
            continue
        (part,), index = placed.inputs, placed.operation.params["index"]
        if 2 * estimate(r.types[part].size) > estimate(whole.size):
            continue
        pieces = _pieces(r, total)
        if pieces is None or not all(_are_apart(index, other) for other, _ in pieces):
            part = r.emit(operation.primitive, r.emit(slices.slice_, total, index=index), part)
        elif (joined := _joined(r, [*pieces, (index, part)], whole.shape)) is not None:  # type: ignore[arg-type]
            return joined
        return r.emit(slices.update, total, part, index=index)
    return None


def _add_zero(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> int | None:
    if r.may_reorder:
        for x, other in (inputs, inputs[::-1]):
            if r.number(other) == 0:
                return x
    return None


def _scatter_part(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> int | None:
    """Of the cotangent of `x[indices][part]`, only that part need be scattered."""
    total, terms, *indices = inputs
    if (
        not (r.may_reorder and operation.params["combine"] == "add")
        or r.types[terms].shape != r.types[indices[0]].shape
    ):
        return None
    if part := _only_part(r, terms):
        index, terms = part
        indices = [r.emit(slices.slice_, id, index=index) for id in indices]
    elif (turned := r.made_by(terms, shapes.permute)) and r.made_by(turned.inputs[0], slices.embed):
        (terms,), axes = turned.inputs, shapes.inverse_permutation(turned.operation.params["axes"])
        indices = [r.emit(shapes.permute, id, axes=axes) for id in indices]
    else:
        return None
    return r.emit_all(operation, (total, terms, *indices))[0]


def _only_part(r: Rewriter, id: int) -> tuple[Index, int] | None:
    """Of a value that is zeros but for one part: its place and its entries. A known cotangent is already a constant."""
    if placed := r.made_by(id, slices.embed):
        return placed.operation.params["index"], placed.inputs[0]
    if not (node := r.made_by(id, sources.constant)) or estimate(node.type.size) < _LEAST_SIZE:
        return None
    whole = node.operation.params["literal"].value
    index = tuple(Span(int(places.min()), int(np.ptp(places)) + 1) for places in np.nonzero(whole) if places.size)
    part = whole[slices.numpy_index(index)]
    return (index, r.constant(part)) if 2 * part.size <= whole.size else None


RULES: Rules = {
    arithmetic.add: [_add_zero, _add_part],
    # The masks of cotangents are joined by or, which is what addition is on booleans.
    logic.logical_or: [_add_part],
    logic.bitwise_or: [_add_part],
    gathers.scatter: [_scatter_part],
}
