"""Gives each stored value of a core graph its own loop nests, before any fusion."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from tidu._backends.loops.entries import Entries, Index, identity
from tidu._backends.loops.expressions import Affine, Expr, Expressions, combination, in_order
from tidu._backends.loops.nest import Item, Nest, Opaque, Slot, Statement, View, Write
from tidu._backends.loops.storage import (
    SHORT_AXIS,
    Operands,
    Overwrites,
    Storage,
    dominant_piece,
    plan_storage,
    taken_operands,
)
from tidu_rules.built_in import Elementwise, combiner
from tidu_rules.facts import Structure, facts_of
from tidu_rules.operation import ArrayGraph, ArrayNode
from tidu_rules.primitives import arithmetic, gathers, shapes, slices, sources
from tidu_rules.primitives.slices import Index as SliceIndex
from tidu_rules.primitives.slices import Span, indexed_shape, span_along
from tidu_rules.selections import Selection
from tidu_rules.sizes import Dim, Shape, element_count

# In a longer graph numbers are loaded, so that steps of an unrolled loop that differ only in them share their kernels.
_MOST_NODES_WITH_IMMEDIATES = 2000
_MOST_CELL = 9


@dataclass
class Stages:
    """Items in the graph's order. The backend places the `inputs`, `outputs` and `constants`, which are all dense."""

    items: list[Item]
    inputs: list[Slot]
    outputs: list[Slot]
    constants: dict[Slot, np.ndarray]
    storage: Storage


def build_stages(
    graph: ArrayGraph, needs_of: Callable[[ArrayNode], Operands], overwrites: Overwrites = lambda node: {}
) -> Stages:
    return _Builder(graph, plan_storage(graph, needs_of, overwrites), overwrites).build()


def _part(view: View, index: SliceIndex) -> View:
    offset = view.offset + sum(s * (e.start if isinstance(e, Span) else e) for s, e in zip(view.strides, index))
    strides = tuple(stride * entry.step for stride, entry in zip(view.strides, index) if isinstance(entry, Span))
    return View(view.slot, view.type.with_shape(indexed_shape(index)), offset, strides)


class _Builder:
    def __init__(self, graph: ArrayGraph, storage: Storage, overwrites: Overwrites) -> None:
        self.graph, self.storage, self.overwrites = graph, storage, overwrites
        self.items: list[Item] = []
        self.views: dict[int, View] = {}
        self.constants: dict[Slot, np.ndarray] = {}
        self.immediates = len(graph.nodes) <= _MOST_NODES_WITH_IMMEDIATES
        self._expressions = Expressions()
        self._entries: dict[Shape, Entries] = {}
        self._points: dict[tuple[Shape, frozenset[int]], tuple[Entries, list[Index]]] = {}

    def build(self) -> Stages:
        graph, inputs = self.graph, [Slot(type, pinned=True) for type in self.graph.input_types]
        self.views.update({id: View.whole(slot, slot.type) for id, slot in zip(graph.inputs, inputs)})
        for node, need in zip(graph.nodes, self.storage.needs):
            primitive = node.operation.primitive
            if need is not Operands.FUSED:
                self._opaque(node, need)
            elif primitive is sources.constant:
                self._constant(node)
            else:
                if facts_of(node).structure is Structure.VIEW and node.inputs[0] in self.views:
                    self._view(node, self.views[node.inputs[0]])
                if node.outputs[0] in self.storage.stored:
                    result = View.whole(Slot(node.type), node.type)
                    # Laid out as its operand is, a scatter along any axis can take that operand's memory.
                    if primitive is gathers.scatter and (old := self.views.get(node.inputs[0])) and old.is_permutation:
                        result = result._replace(strides=old.strides)
                    self._store(node, result)
                    self.views[node.outputs[0]] = result
        return Stages(self.items, inputs, [self._output(id) for id in graph.outputs], self.constants, self.storage)

    def _opaque(self, node: ArrayNode, need: Operands) -> None:
        """An operand that is written over is first copied to its result. The copy is dropped if the operand is dead."""
        outputs, operands = [View.whole(Slot(type), type) for type in node.types], []
        results = {position: outputs[result] for result, position in self.overwrites(node).items()}
        for position in taken_operands(self.graph, node, need):
            if position in results:
                self._copy(node, node.inputs[position], results[position])
            operands.append(
                results.get(position) or self._in_memory(node, node.inputs[position], need is not Operands.STRIDED)
            )
        self.items.append(Opaque(node, operands, outputs))
        self.views.update(zip(node.outputs, outputs))

    def _constant(self, node: ArrayNode) -> None:
        if node.type.ndim or node.outputs[0] in self.storage.stored or not self.immediates:
            slot = Slot(node.type, pinned=True)
            self.constants[slot] = np.asarray(node.operation.params["literal"].value, order="C")
            self.views[node.outputs[0]] = View.whole(slot, node.type)

    def _view(self, node: ArrayNode, base: View) -> None:
        if node.operation.primitive is slices.slice_:
            self.views[node.outputs[0]] = _part(base, node.operation.params["index"])
        elif (strides := Selection(node.operation).strides(base.type.shape, base.strides)) is not None:
            self.views[node.outputs[0]] = View(base.slot, node.type, base.offset, strides)
        else:
            self._view(node, self._in_memory(node, node.inputs[0], dense=True))

    def _in_memory(self, user: ArrayNode, id: int, dense: bool) -> View:
        view = self.views[id]
        if dense and not view.is_dense:
            self._copy(user, id, view := View.whole(Slot(view.type), view.type))
        return view

    def _output(self, id: int) -> Slot:
        view = self.views[id]
        if not view.is_whole or view.slot.pinned:
            view = View.whole(Slot(view.type), view.type)
            self._copy(self.graph.producers.get(id), id, view)
        view.slot.pinned = True
        return view.slot

    def _store(self, node: ArrayNode, result: View) -> None:
        primitive, params, structure = node.operation.primitive, node.operation.params, facts_of(node).structure
        first = node.inputs[0] if node.inputs else -1
        if structure is Structure.VIEW:
            self._copy(node, node.outputs[0], result)
        elif structure is Structure.REDUCTION and not self._is_unrolled(node):
            self._reduce(node, result)
        elif primitive is gathers.scatter:
            self._copy(node, first, result)
            self._scatter(node, result)
        elif primitive is shapes.overlap_add:
            self._fill(node, result, arithmetic.add)
            self._overlap_add(node, result)
        elif structure is not Structure.PIECEWISE or (
            not self.storage.is_tiny(node.type.shape) and dominant_piece(self.graph, node) is not None
        ):
            self._assign(node, result, lambda entries, index: entries.compute(node, index))
        elif primitive is shapes.concatenate:
            start: Dim = 0
            for id in node.inputs:
                span = Span(start, self.graph.types[id].shape[params["axis"]])
                self._copy(node, id, _part(result, span_along(node.type.shape, params["axis"], span)))
                start = start + span.size
        else:
            if primitive is slices.update:
                self._copy(node, first, result)
            else:
                self._assign(node, result, lambda entries, index: entries.background(node))
            self._copy(node, node.inputs[-1], _part(result, params["index"]))

    def _is_unrolled(self, node: ArrayNode) -> bool:
        shape = self.graph.types[node.inputs[0]].shape
        count = element_count(shape[axis] for axis in node.operation.params["axes"])
        return self.storage.is_tiny(shape) or (type(count) is int and count <= SHORT_AXIS)

    def _assign(self, node: ArrayNode | None, target: View, value: Callable[[Entries, Index], Expr]) -> Nest | None:
        def statement(entries: Entries, index: Index) -> Statement:
            return Statement(Write.ASSIGN, target.slot, entries.element(target, index), value(entries, index))

        return self._nest(node, target.type.shape, statement)

    def _copy(self, node: ArrayNode | None, id: int, target: View) -> None:
        nest, source = self._assign(node, target, lambda entries, index: entries.at(id, index)), self.views.get(id)
        if (
            nest
            and source
            and (
                (source.is_whole and target.is_whole)
                or (source._replace(slot=target.slot) == target and source.is_permutation and target.is_permutation)
            )
        ):
            nest.copies = source.slot

    def _fill(self, node: ArrayNode, target: View, combine: Elementwise) -> None:
        value = self._expressions.constant(identity(combine, target.type.dtype))
        self._assign(node, target, lambda entries, index: value)

    def _reduce(self, node: ArrayNode, result: View) -> None:
        (operand,), axes, combine = node.inputs, node.operation.params["axes"], facts_of(node).combine
        assert combine is not None
        shape = self.graph.types[operand].shape
        if any(type(shape[axis]) is not int or shape[axis] == 0 for axis in axes):
            self._fill(node, result, combine)  # a nest with an empty loop writes nothing

        def statement(entries: Entries, index: Index) -> Statement:
            target = entries.element(result, [i for axis, i in enumerate(index) if axis not in axes])
            return Statement(Write.REDUCE, result.slot, target, entries.at(operand, index), combine)

        if nest := self._nest(node, shape, statement):
            # The points of an unrolled axis that is reduced share a target.
            terms: dict[Affine, list[Expr]] = {}
            for each in nest.statements:
                terms.setdefault(each.target, []).append(each.value)
            fold = self._entries[nest.extents].fold
            nest.statements = [
                Statement(Write.REDUCE, result.slot, at, fold(combine, values), combine) for at, values in terms.items()
            ]

    def _scatter(self, node: ArrayNode, result: View) -> None:
        (_, parts, *indices), combine = node.inputs, combiner(node.operation)

        def statement(entries: Entries, index: Index) -> Statement:
            offset, rest = entries.looked_up(node, result, indices, index)
            target = combination(0, result.strides[len(indices) :], rest, len(entries.extents))
            value = entries.at(parts, index)
            return Statement(Write.SCATTER, result.slot, target, value, combine, offset)

        # Unrolling an axis of the indices would change the order of the writes.
        self._nest(node, self.graph.types[parts].shape, statement, first_unrolled=self.graph.types[indices[0]].ndim)

    def _overlap_add(self, node: ArrayNode, result: View) -> None:
        strides = (*result.strides, result.strides[node.operation.params["axis"]])

        def statement(entries: Entries, index: Index) -> Statement:
            target = combination(0, strides, index, len(entries.extents))
            return Statement(Write.SCATTER, result.slot, target, entries.at(node.inputs[0], index), arithmetic.add)

        self._nest(node, self.graph.types[node.inputs[0]].shape, statement)

    def _nest(
        self,
        node: ArrayNode | None,
        shape: Shape,
        statement: Callable[[Entries, Index], Statement],
        first_unrolled: int = 0,
    ) -> Nest | None:
        """Adds the nest that runs `statement` at each point of `shape`, with short axes unrolled."""
        if 0 in shape:
            return None

        def unrolling(axes: Iterable[int]) -> Nest:
            entries, points = self._points_of(shape, frozenset(axes))
            return Nest(entries.extents, [statement(entries, index) for index in points], [node] if node else [])

        nest = unrolling(range(len(shape)) if self.storage.is_tiny(shape) else ())
        if len(nest.extents) > 1 and (cell := _cell(shape, first_unrolled)) and not _rows_are_adjacent(nest):
            nest = unrolling(cell)
        self.items.append(nest)
        return nest

    def _points_of(self, shape: Shape, unrolled: frozenset[int]) -> tuple[Entries, list[Index]]:
        """The indices that cover `shape`, with a loop for each axis that is not `unrolled` or of length 1."""
        if (shape, unrolled) not in self._points:
            looped = [axis for axis, n in enumerate(shape) if n != 1 and axis not in unrolled]
            extents = tuple(shape[axis] for axis in looped)
            if extents not in self._entries:
                literals = self.constants if self.immediates else {}
                self._entries[extents] = Entries(self.graph, self.views, literals, self._expressions, extents)
            entries, loops = self._entries[extents], _variables(len(looped))
            choices = [
                [next(loops)] if axis in looped else [entries.fixed(i) for i in range(n)]
                for axis, n in enumerate(shape)
            ]
            self._points[shape, unrolled] = entries, list(itertools.product(*choices))
        return self._points[shape, unrolled]


def _cell(shape: Shape, first: int) -> list[int]:
    """The axes to unroll: the last if it is short, and with it other short ones, as in a pooling window."""
    cell, size = [], 1
    for axis in reversed([axis for axis, n in enumerate(shape) if n != 1][1:]):
        n = shape[axis]
        if axis >= first and type(n) is int and n <= SHORT_AXIS and size * n <= _MOST_CELL:
            cell.append(axis)
            size *= n
        elif not cell:
            break
    return cell


def _variables(count: int) -> Iterator[Affine]:
    return (Affine(0, tuple(int(i == loop) for i in range(count))) for loop in range(count))


def _rows_are_adjacent(nest: Nest) -> bool:
    """Whether the last two loops walk everything as one loop would."""
    (statement,) = nest.statements
    affines = [statement.target, *(expr.affine for expr in in_order(statement.roots) if expr.affine)]
    return all(strides[-2] == strides[-1] * nest.extents[-1] for _, strides in affines)
