"""The operations that write to memory or to the tape, and those that raise."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tidu._backends.cpu.elements import real_only
from tidu._backends.cpu.llvm.builder import I1, I64, Value
from tidu._backends.cpu.sequential.arrays import Array, View, uniform
from tidu._backends.cpu.sequential.graphs import GraphWriter, Writers
from tidu._transforms.control.checkpoint import barrier
from tidu_rules.built_in import combiner
from tidu_rules.operation import ArrayNode
from tidu_rules.primitives import checks, gathers, records, shapes, slices
from tidu_rules.primitives.slices import Span, span_along
from tidu_rules.sizes import Dim
from tidu_rules.types import ArrayType


def _scatter(w: GraphWriter, node: ArrayNode) -> list[Array]:
    whole = w.claimed(node.inputs[0], node.outputs[0])
    parts, *indices = [w.live[id] for id in node.inputs[1:]]
    combine, dtype = combiner(node.operation), node.type.dtype
    for index in w.arrays.points(indices[0].type.shape):
        target = w.entries.part_at(node, whole, indices, index)
        for rest in w.arrays.points(target.type.shape):
            entry = w.arrays.at(parts, (*index, *rest))
            if combine:
                entry = w.entries.apply(combine, [w.arrays.at(target, rest), entry], [dtype, dtype], dtype)
            w.arrays.store(target, rest, entry)
    return [whole]


def _update(w: GraphWriter, node: ArrayNode) -> list[Array]:
    whole = w.claimed(node.inputs[0], node.outputs[0])
    w.arrays.write(w.live[node.inputs[1]], whole.part(node.operation.params["index"]))
    return [whole]


def _embed(w: GraphWriter, node: ArrayNode) -> list[Array]:
    whole = w.arrays.write(uniform(node.type, w.arrays.number(np.zeros((), node.type.dtype))), w.new(node.outputs[0]))
    w.arrays.write(w.live[node.inputs[0]], whole.part(node.operation.params["index"]))
    return [whole]


def _concatenate(w: GraphWriter, node: ArrayNode) -> list[Array]:
    whole, axis = w.new(node.outputs[0]), node.operation.params["axis"]
    start: Dim = 0
    for piece in (w.live[id] for id in node.inputs):
        w.arrays.write(piece, whole.part(span_along(node.type.shape, axis, Span(start, piece.type.shape[axis]))))
        start += piece.type.shape[axis]
    return [whole]


def _check(w: GraphWriter, node: ArrayNode) -> list[Array]:
    flags, fails = w.live[node.inputs[-1]], w.f.variable(I1, 0)
    for index in w.arrays.points(flags.type.shape):
        fails.set(fails.get() | w.arrays.at(flags, index))
    w.runtime.fail_if(fails.get(), node.operation.params["failure"].exception)
    return [w.live[id] for id in node.inputs[:-1]]


def _offsets(w: GraphWriter, types: Sequence[ArrayType]) -> list[Value]:
    """Where each field of a record starts, at a multiple of 8 bytes, and where the last ends."""
    offsets = [w.f.constant(I64, 0)]
    for type in types:
        offsets.append(offsets[-1] + ((w.integers.value(type.nbytes) + 7) & -8))
    return offsets


def _box(w: GraphWriter, node: ArrayNode) -> list[Array]:
    fields = [w.live[id] for id in node.inputs]
    offsets = _offsets(w, [field.type for field in fields])
    record = w.runtime.new_record(offsets[-1])
    for field, offset in zip(fields, offsets):
        w.arrays.write(field, View.dense(field.type, w.runtime.field(record, offset)))
    return [uniform(records.RECORD, record)]


def _unbox(w: GraphWriter, node: ArrayNode) -> list[Array]:
    record, offsets = real_only(w.arrays.at(w.live[node.inputs[0]], ())), _offsets(w, node.types)
    return [View.dense(type, w.runtime.field(record, at), is_writable=False) for type, at in zip(node.types, offsets)]


WRITES: Writers = {
    gathers.scatter: _scatter,
    slices.update: _update,
    slices.embed: _embed,
    shapes.concatenate: _concatenate,
    checks.check: _check,
    checks.checked: _check,
    records.box: _box,
    records.unbox: _unbox,
    barrier: lambda w, node: [w.live[id] for id in node.inputs],
}
