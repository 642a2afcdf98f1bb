"""The expression for one entry of a value. Rearranging an array is arithmetic on the index."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tidu._backends.loops.expressions import INT64, Affine, Expr, Expressions, combination
from tidu._backends.loops.nest import Slot, View
from tidu._backends.loops.storage import dominant_piece
from tidu_rules.built_in import Elementwise
from tidu_rules.facts import facts_of
from tidu_rules.operation import ArrayGraph, ArrayNode
from tidu_rules.primitives import arithmetic, gathers, shapes, slices, sources
from tidu_rules.primitives.slices import Span
from tidu_rules.roles import ADJOINT
from tidu_rules.sizes import Dim, Shape

Index: TypeAlias = tuple[Affine, ...]


def identity(combine: Elementwise, dtype: np.dtype[Any]) -> Any:
    """The number that `combine` leaves any other unchanged with."""
    if combine in (arithmetic.add, arithmetic.multiply):
        return dtype.type(combine is arithmetic.multiply)
    is_maximum = combine is arithmetic.maximum
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min if is_maximum else np.iinfo(dtype).max)
    return dtype.type(not is_maximum if dtype.kind == "b" else -np.inf if is_maximum else np.inf)


class Entries:
    """Builds expressions for a nest with the loops `extents`. Values in `views` are loaded; the rest are computed."""

    def __init__(
        self,
        graph: ArrayGraph,
        views: dict[int, View],
        literals: dict[Slot, np.ndarray],
        expressions: Expressions,
        extents: Shape,
    ) -> None:
        self.graph, self.views, self.literals, self.extents = graph, views, literals, extents
        self.expressions, self.make = expressions, expressions.make
        self.origin = Affine(0, (0,) * len(extents))
        self._built: dict[tuple[int, Any, Index], Expr] = {}

    def fixed(self, position: Dim) -> Affine:
        return Affine(position, self.origin.strides)

    def element(self, view: View, index: Sequence[Affine]) -> Affine:
        return combination(view.offset, view.strides, index, len(self.extents))

    def at(self, id: int, index: Index) -> Expr:
        view = self.views.get(id)
        key = id, view and view.slot, index
        found = self._built.get(key)
        if found is None and (type := self.graph.types[id]).size == 0:
            return self.expressions.constant(type.dtype.type(0))  # behind a guard that never lets anything through
        if found is None:
            found = self.compute(self.graph.producers[id], index) if view is None else self._load(view, index)
            self._built[key] = found
        return found

    def _load(self, view: View, index: Index) -> Expr:
        element = self.element(view, index)
        literal = self.literals.get(view.slot)
        if literal is not None and element.strides == self.origin.strides and type(element.offset) is int:
            return self.expressions.constant(literal.flat[element.offset])
        return self.make("load", view.type.dtype, (), view.slot, element)

    def compute(self, node: ArrayNode, index: Index) -> Expr:
        """The entry of the result of `node`, from those of its operands."""
        primitive, params = node.operation.primitive, node.operation.params
        if isinstance(primitive, Elementwise):
            return self.make(primitive, node.types[0].dtype, tuple([self._broadcast(id, index) for id in node.inputs]))
        match primitive:
            case sources.constant:
                return self.expressions.constant(params["literal"].value)
            case sources.iota:
                return self.expressions.position(index[0])
            case sources.size_value:
                return self.expressions.position(self.fixed(params["size"]))
            case shapes.broadcast:
                return self._broadcast(node.inputs[0], index)
            case shapes.reshape | shapes.permute | slices.slice_ | shapes.windows:
                return self.at(node.inputs[0], self._operand_index(node, index))
            case shapes.concatenate:
                return self._concatenate(node, index)
            case slices.embed | slices.update:
                return self._overlay(node, index)
            case gathers.gather:
                view, count = self.views[node.inputs[0]], len(node.inputs) - 1
                offset, rest = self.looked_up(node, view, node.inputs[1:], index)
                element = combination(view.offset, view.strides[count:], rest, len(self.extents))
                return self.make("load", view.type.dtype, (offset,), view.slot, element)
        return self._unrolled_reduction(node, index)

    def _broadcast(self, id: int, index: Index) -> Expr:
        shape = self.graph.types[id].shape
        index = index[len(index) - len(shape) :]
        return self.at(id, tuple([self.origin if n == 1 else i for n, i in zip(shape, index)]) if 1 in shape else index)

    def _operand_index(self, node: ArrayNode, index: Index) -> Index:
        params, rank = node.operation.params, len(self.extents)
        match node.operation.primitive:
            case shapes.permute:
                return tuple(index[params["axes"].index(axis)] for axis in range(len(index)))
            case slices.slice_:
                kept = iter(index)
                entries = params["index"]
                return tuple(
                    next(kept).scaled(e.step, e.start) if isinstance(e, Span) else self.fixed(e) for e in entries
                )
            case shapes.windows:
                axis = params["axis"]
                return (*index[:axis], combination(0, (1, 1), (index[axis], index[-1]), rank), *index[axis + 1 : -1])
        # A reshape that gets here only splits axes.
        parts = iter([(n, i) for n, i in zip(node.type.shape, index) if n != 1])
        result = []
        for whole in self.graph.types[node.inputs[0]].shape:
            position, covered = self.origin, 1
            while covered != whole:
                n, i = next(parts)
                position, covered = combination(0, (n, 1), (position, i), rank), covered * n
            result.append(position)
        return tuple(result)

    def looked_up(self, node: ArrayNode, view: View, indices: Sequence[int], index: Index) -> tuple[Expr, Index]:
        """The offset into `view` that the arrays `indices` give at the start of `index`, and the rest of `index`."""
        count, terms = self.graph.types[indices[0]].ndim, []
        for id, size, stride in zip(indices, view.type.shape, view.strides):
            term = self.make("checked", INT64, (self.at(id, index[:count]),), node.source, self.fixed(size))
            scale = self.expressions.position(self.fixed(stride))
            terms.append(term if stride == 1 else self.make(arithmetic.multiply, INT64, (term, scale)))
        return self.fold(arithmetic.add, terms), index[count:]

    def fold(self, combine: Elementwise, terms: Sequence[Expr]) -> Expr:
        return functools.reduce(lambda a, b: self.make(combine, a.dtype, (a, b)), terms)

    def _unrolled_reduction(self, node: ArrayNode, index: Index) -> Expr:
        axes, (operand,), combine = node.operation.params["axes"], node.inputs, facts_of(node).combine
        assert combine is not None
        kept, shape = iter(index), self.graph.types[operand].shape
        choices = [[self.fixed(i) for i in range(n)] if axis in axes else [next(kept)] for axis, n in enumerate(shape)]
        terms = [self.at(operand, position) for position in itertools.product(*choices)]
        return self.fold(combine, terms) if terms else self.expressions.constant(identity(combine, node.type.dtype))

    def _guard(self, test: Affine, usually: bool, negative: Callable[[], Expr], otherwise: Callable[[], Expr]) -> Expr:
        known = test.is_negative(self.extents)
        if known is not None:
            return negative() if known else otherwise()
        choices = negative(), otherwise()
        return self.make("guard", choices[0].dtype, choices, usually, test)

    def _concatenate(self, node: ArrayNode, index: Index) -> Expr:
        axis, main = node.operation.params["axis"], dominant_piece(self.graph, node)

        def from_piece(piece: int, position: Affine) -> Expr:
            id = node.inputs[piece]
            here = functools.partial(self.at, id, (*index[:axis], position, *index[axis + 1 :]))
            if piece == len(node.inputs) - 1:
                return here()
            beyond = position.shifted(-self.graph.types[id].shape[axis])
            return self._guard(beyond, piece == main, here, lambda: from_piece(piece + 1, beyond))

        return from_piece(0, index[axis])

    def background(self, node: ArrayNode) -> Expr:
        """What surrounds the part that `embed` places. In a derivative, the sign of that zero is of no account."""
        dtype = node.type.dtype
        return self.make("nothing", dtype) if node.role is ADJOINT else self.expressions.constant(dtype.type(0))

    def _overlay(self, node: ArrayNode, index: Index) -> Expr:
        spans = node.operation.params["index"]
        inner = tuple(i.shifted(-span.start) for i, span in zip(index, spans))
        # Each of these is negative inside the part.
        tests = [test for i, span in zip(inner, spans) for test in (i.scaled(-1, -1), i.shifted(-span.size))]

        def outside() -> Expr:
            return self.background(node) if node.operation.primitive is slices.embed else self.at(node.inputs[0], index)

        def inside(passed: int) -> Expr:
            if passed == len(tests):
                return self.at(node.inputs[-1], inner)
            return self._guard(tests[passed], True, lambda: inside(passed + 1), outside)

        return inside(0)
