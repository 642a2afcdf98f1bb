"""Rules that shorten chains of rearrangements. They move no value, so all are exact."""

from __future__ import annotations

from tidu._compiler.simplify.rewriter import Rewriter, Rules
from tidu_rules.facts import Structure
from tidu_rules.operation import Operation
from tidu_rules.primitives import shapes, slices
from tidu_rules.primitives.slices import Index, Span, indexed_shape


def _of_uniform(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> int | None:
    if not r.made_by(inputs[0], shapes.broadcast) or (scalar := r.uniform(inputs[0])) is None:
        return None
    return r.broadcast(scalar, operation.result_types((r.types[inputs[0]],))[0].shape)


def _broadcast(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> int | None:
    shape, inner = operation.params["shape"], r.made_by(inputs[0], shapes.broadcast)
    if inner or r.types[inputs[0]].shape == shape:
        return r.broadcast(inner.inputs[0] if inner else inputs[0], shape)
    return None


def _reshape(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> int | None:
    (x,), shape = inputs, operation.params["shape"]
    old = r.types[x].shape
    if (inner := r.made_by(x, shapes.reshape)) or old == shape:
        return r.reshape(inner.inputs[0] if inner else x, shape)
    if not old:
        return r.broadcast(x, shape)
    # Adding or dropping axes of length 1 is done before a broadcast, so that what follows sees the broadcast.
    if (inner := r.made_by(x, shapes.broadcast)) and [n for n in old if n != 1] == [n for n in shape if n != 1]:
        narrow = r.types[inner.inputs[0]].shape
        kept = iter(m for m, n in zip((1,) * (len(old) - len(narrow)) + narrow, old) if n != 1)
        return r.broadcast(r.reshape(inner.inputs[0], tuple(1 if n == 1 else next(kept) for n in shape)), shape)
    return None


def _permute(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> int | None:
    (x,), axes = inputs, operation.params["axes"]
    shape = r.types[x].shape
    if inner := r.made_by(x, shapes.permute):
        return r.emit(
            shapes.permute, inner.inputs[0], axes=tuple(inner.operation.params["axes"][axis] for axis in axes)
        )
    moved = [axis for axis in axes if shape[axis] != 1]
    return r.reshape(x, tuple(shape[axis] for axis in axes)) if moved == sorted(moved) else None


def is_everything(index: Index, shape: tuple[object, ...]) -> bool:
    return all((entry == Span(0, n)) if isinstance(entry, Span) else n == 1 for entry, n in zip(index, shape))  # type: ignore[arg-type]


def _slice(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> int | None:
    (x,), index = inputs, operation.params["index"]
    if is_everything(index, r.types[x].shape):
        return r.reshape(x, indexed_shape(index))
    if (written := r.made_by(x, slices.update, slices.embed)) and written.operation.params["index"] == index:
        return written.inputs[-1]
    if joined := r.made_by(x, shapes.concatenate):
        axis, start = joined.operation.params["axis"], 0
        for piece in joined.inputs:
            size, entry = r.types[piece].shape[axis], index[axis]
            if entry == Span(start, size) or (size == 1 and entry == start):
                inside = Span(0, size) if isinstance(entry, Span) else 0
                return r.emit(slices.slice_, piece, index=(*index[:axis], inside, *index[axis + 1 :]))
            start += size
    return None


def _placement(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> int | None:
    shape = operation.params["shape"] if len(inputs) == 1 else r.types[inputs[0]].shape
    return r.reshape(inputs[-1], shape) if is_everything(operation.params["index"], shape) else None


def _concatenate(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> int | None:
    pieces = tuple(id for id in inputs if r.types[id].shape[operation.params["axis"]] != 0) or inputs[:1]
    return pieces[0] if len(pieces) == 1 else r.emit_all(operation, pieces)[0] if pieces != inputs else None


def _reduction(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> int | None:
    """A reduction of one term is that term, but for a sum's turning -0 into 0."""
    shape, axes = r.types[inputs[0]].shape, operation.params["axes"]
    if r.exact or any(shape[axis] != 1 for axis in axes):
        return None
    return r.reshape(inputs[0], tuple(n for axis, n in enumerate(shape) if axis not in axes))


RULES: Rules = {
    shapes.broadcast: [_broadcast],
    shapes.reshape: [_of_uniform, _reshape],
    shapes.permute: [_of_uniform, _permute],
    slices.slice_: [_of_uniform, _slice],
    shapes.windows: [_of_uniform],
    slices.embed: [_placement],
    slices.update: [_placement],
    shapes.concatenate: [_concatenate],
    Structure.REDUCTION: [_reduction],
}
