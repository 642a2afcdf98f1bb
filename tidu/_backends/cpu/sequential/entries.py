"""The operations that write no memory: each gives a view of its operand, or a recipe."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tidu._backends.cpu import elements
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.nests.lanes import Register, partwise
from tidu._backends.cpu.sequential.arrays import Array, Arrays, Entry, Index, Recipe, View, derived, is_tiny, uniform
from tidu._backends.cpu.work import index_error
from tidu._backends.loops.entries import identity
from tidu_rules.built_in import Elementwise
from tidu_rules.costs import estimate
from tidu_rules.facts import Structure, facts_of
from tidu_rules.operation import ArrayNode
from tidu_rules.primitives import arithmetic, conversion, gathers, shapes, slices, sources
from tidu_rules.primitives.slices import Span
from tidu_rules.selections import Selection
from tidu_rules.sizes import Dim, Shape, element_count
from tidu_rules.strides import only_splits

_EXACT_ON_POLYNOMIALS = {
    arithmetic.add: operator.add,
    arithmetic.subtract: operator.sub,
    arithmetic.negative: operator.neg,
}
_SIGNS = {arithmetic.maximum: 1, arithmetic.minimum: -1}


class Entries:
    def __init__(self, arrays: Arrays, target: Target) -> None:
        self.arrays, self.target, self.f, self.integers = arrays, target, arrays.f, arrays.integers

    def result(self, node: ArrayNode, operands: Sequence[Array]) -> Array:
        primitive, params, structure = node.operation.primitive, node.operation.params, facts_of(node).structure
        if isinstance(primitive, Elementwise):
            return self._elementwise(node, primitive, operands)
        if structure is Structure.REDUCTION:
            return self._reduction(node, *operands)
        match primitive:
            case sources.constant:
                return self._constant(node, np.asarray(params["literal"].value, order="C"))
            case sources.iota:
                return Recipe(node.type, operator.itemgetter(0))
            case sources.size_value:
                return uniform(node.type, params["size"])
            case shapes.broadcast:
                return self.broadcast(operands[0], node.type.shape)
            case gathers.gather:
                return self._gather(node, *operands)
        return self._view(node, *operands)

    def apply(self, primitive: Elementwise, entries: Sequence[Entry], dtypes: Sequence[Any], result: Any) -> Entry:
        is_whole = result == np.int64 and all(dtype == np.int64 for dtype in dtypes)
        if is_whole and primitive in _EXACT_ON_POLYNOMIALS:
            return _EXACT_ON_POLYNOMIALS[primitive](*entries)  # type: ignore[operator]
        if is_whole and primitive is arithmetic.multiply and int in map(type, entries):
            return entries[0] * entries[1]
        if is_whole and primitive in _SIGNS:
            return self.integers.extremum(entries[0], entries[1], _SIGNS[primitive])
        operands = list(map(self.arrays.element, entries, dtypes))
        element: Any = elements.apply(self.f, self.target, primitive, operands, dtypes, result)
        if is_whole and primitive is arithmetic.remainder:
            return self.integers.remainder(element, entries[1])
        return self.arrays.entry(element, result)

    def position(self, index: Dim, size: Dim, node: ArrayNode) -> Dim:
        """`index` as NumPy reads it: from the end if it is negative, and an error if it is out of range."""
        f, integers = self.f, self.integers
        is_forward = integers.is_nonnegative(index)
        if is_forward and integers.is_nonnegative(size - 1 - index):
            return index
        value, length = integers.value(index), integers.value(size)
        value = value if is_forward else f.select(value < 0, value + length, value)
        self.arrays.runtime.fail_if(f.compare("uge", value, length), functools.partial(index_error, [node.source]))
        return index if is_forward else integers.below(value, size)

    def part_at(self, node: ArrayNode, whole: View, indices: Sequence[Array], index: Index) -> View:
        entries = [self.arrays.at(each, index) for each in indices]
        return whole.part([self.position(i, size, node) for i, size in zip(entries, whole.type.shape)])

    def row(self, array: Array, position: Dim) -> Array:
        if isinstance(array, View):
            return array.part([position])
        return derived(array.type.with_shape(array.type.shape[1:]), lambda index: array.at((position, *index)), [array])

    def _constant(self, node: ArrayNode, value: np.ndarray) -> Array:
        if value.size == 1:
            return uniform(node.type, self.arrays.number(value.flat[0]))
        if value.dtype == np.int64 and value.ndim == 1 and value.size and np.ptp(steps := np.diff(value)) == 0:
            return Recipe(node.type, lambda index: int(value[0]) + int(steps[0]) * index[0])
        view = View.dense(node.type, self.arrays.runtime.constant(value), is_writable=False)

        def at(index: Index) -> Entry:
            is_known = all(type(i) is int for i in index)
            return self.arrays.number(value[index]) if is_known else self.arrays.at(view, index)

        return Recipe(node.type, at) if is_tiny(value.shape) else view

    def broadcast(self, array: Array, shape: Shape) -> Array:
        own = array.type.shape
        if own == shape:
            return array
        if array.cost and element_count(own) != element_count(shape):
            array = self.arrays.stored(array)

        def at(index: Index) -> Entry:
            return self.arrays.at(array, tuple(0 if n == 1 else i for n, i in zip(own, index[len(shape) - len(own) :])))

        return derived(array.type.with_shape(shape), at, [array])

    def _elementwise(self, node: ArrayNode, primitive: Elementwise, operands: Sequence[Array]) -> Recipe:
        operands, result = [self.broadcast(x, node.type.shape) for x in operands], node.type.dtype
        dtypes = [x.type.dtype for x in operands]

        def at(index: Index) -> Entry:
            return self.apply(primitive, [self.arrays.at(x, index) for x in operands], dtypes, result)

        # An index that is stored has lost its bounds, so index arithmetic counts as free.
        is_index = result == np.int64 and facts_of(node).cost == 1 and sum(x.depth for x in operands) < 8
        is_free = is_index and not any(x.reads for x in operands)
        return derived(node.type, at, operands, 0 if is_free else facts_of(node).cost, aligned=True)

    def _view(self, node: ArrayNode, array: Array) -> Array:
        primitive, params, shape = node.operation.primitive, node.operation.params, array.type.shape
        if isinstance(array, View) and primitive is slices.slice_:
            return array.part(params["index"])
        if isinstance(array, View) and primitive is not shapes.windows:
            strides = Selection(node.operation).strides(shape, array.strides)
            if strides is not None:
                return replace(array, type=node.type, strides=strides)
        if primitive is shapes.reshape and not only_splits(shape, node.type.shape):
            return self._view(node, self.arrays.stored(array))
        if primitive is shapes.windows and array.cost:
            array = self.arrays.stored(array)
        return derived(node.type, lambda index: self.arrays.at(array, _operand_index(node, shape, index)), [array])

    def _gather(self, node: ArrayNode, whole: Array, *indices: Array) -> Array:
        view, count = whole if isinstance(whole, View) else self.arrays.stored(whole), indices[0].type.ndim
        if not count:
            return self.part_at(node, view, indices, ())

        def at(index: Index) -> Entry:
            return self.arrays.at(self.part_at(node, view, indices, index[:count]), index[count:])

        return derived(node.type, at, [view, *indices], cost=1)

    def _reduction(self, node: ArrayNode, array: Array) -> Recipe:
        axes, shape, dtype = node.operation.params["axes"], array.type.shape, node.type.dtype
        combine, folded = facts_of(node).combine, tuple(shape[axis] for axis in axes)
        assert combine is not None
        # A long sum may take its terms in any order, and so has lanes. It is kept in double precision.
        is_long_sum = combine is arithmetic.add and dtype.kind in "fc" and not is_tiny(folded)
        wide = np.result_type(dtype, np.float64) if is_long_sum else dtype

        def converted(entry: Entry, old: Any, new: Any) -> Entry:
            return entry if old == new else self.apply(conversion.cast, [entry], [old], new)

        def at(index: Index) -> Entry:
            total = Register(self.f, elements.constant(self.f, wide, identity(combine, wide), 1))
            for inner in self.arrays.points(folded):
                kept, taken = iter(index), dict(zip(axes, inner))
                entry = self.arrays.at(array, tuple(taken[a] if a in taken else next(kept) for a in range(len(shape))))
                term = self.arrays.element(converted(entry, dtype, wide), wide)
                if is_long_sum:
                    total.set(partwise(functools.partial(self.f.binary, "fadd reassoc"), total.get(), term))
                else:
                    total.set(elements.apply(self.f, self.target, combine, [total.get(), term], [wide, wide], wide))
            return converted(self.arrays.entry(total.get(), wide), wide, dtype)

        return derived(node.type, at, [array], cost=2 + estimate(element_count(folded)))


def _operand_index(node: ArrayNode, shape: Shape, index: Index) -> Index:
    """Where a view's entry is in its operand, which has `shape`. A reshape only splits axes."""
    params = node.operation.params
    match node.operation.primitive:
        case shapes.permute:
            return tuple(index[params["axes"].index(axis)] for axis in range(len(index)))
        case slices.slice_:
            kept = iter(index)
            return tuple(e.start + e.step * next(kept) if isinstance(e, Span) else e for e in params["index"])
        case shapes.windows:
            return shapes.replaced(index[:-1], params["axis"], index[params["axis"]] + index[-1])
    parts, result = iter([(n, i) for n, i in zip(node.type.shape, index) if n != 1]), []
    for whole in shape:
        position, covered = 0, 1
        while covered != whole:
            n, i = next(parts)
            position, covered = position * n + i, covered * n
        result.append(position)
    return tuple(result)
