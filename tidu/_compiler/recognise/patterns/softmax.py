"""`SOFTMAX`: exponentials over their sum, with or without a shift by the maximum. `params` has the `axes`."""

from __future__ import annotations

from collections.abc import Iterator

from computegraph import LocalValueId
from tidu._backends.coverage import PatternKind
from tidu._compiler.recognise.factors import Aligned, Factor, aligned, factors_of, scaling
from tidu._compiler.recognise.index import GraphIndex
from tidu._compiler.recognise.match import PatternMatch
from tidu_rules.operation import ArrayNode
from tidu_rules.primitive import Primitive
from tidu_rules.primitives import arithmetic, conversion, logic, reductions, transcendental
from tidu_rules.primitives.reductions import kept_shape


def find(index: GraphIndex) -> Iterator[PatternMatch]:
    for terms in index.applications(transcendental.exp):
        if terms.type.ndim and index.consumers(terms.outputs[0], reductions.reduce_sum):
            roots = index.consumers(terms.outputs[0], arithmetic.multiply, arithmetic.divide)
            if match := next(filter(None, (_match(index, terms, root) for root in roots)), None):
                yield match


def _match(index: GraphIndex, terms: ArrayNode, root: ArrayNode) -> PatternMatch | None:
    by, nodes = scaling(root, terms.outputs[0]), [terms.id]
    if by is None or root.type is not terms.type:
        return None
    factors = factors_of(index, Factor(_unguarded(index, aligned(index, by[0], nodes), nodes), by[1]), nodes)
    total = _reduction(index, factors[0].base, reductions.reduce_sum, terms.outputs[0]) if len(factors) == 1 else None
    if total is None or factors[0].power != -1:
        return None
    (x,), axes = terms.inputs, total.operation.params["axes"]
    if shifted := index.producer(x, arithmetic.subtract):
        passed = [shifted.id]
        shift = _unguarded(index, aligned(index, shifted.inputs[1], passed), passed)
        top = _reduction(index, shift, reductions.reduce_max, shifted.inputs[0])
        if top and top.operation.params["axes"] == axes:
            x, nodes = shifted.inputs[0], [*nodes, *passed, top.id]
    return index.match(PatternKind.SOFTMAX, root, [*nodes, total.id], [x], params={"axes": axes})


def _reduction(index: GraphIndex, part: Aligned, primitive: Primitive, of: LocalValueId) -> ArrayNode | None:
    node, shape = index.producer(part.value, primitive), index.types[of].shape
    fits = node and node.inputs[0] == of and part.padded(len(shape)) == kept_shape(shape, node.operation.params["axes"])
    return node if fits else None


def _unguarded(index: GraphIndex, part: Aligned, nodes: list[int]) -> Aligned:
    """Looks past a `where` that only puts a constant in the place of an infinite maximum, or of an empty sum."""
    guard = index.producer(part.value, conversion.where)
    test = guard and index.producer(index.squeezed(guard.inputs[0]), logic.isfinite, logic.equal)
    if not (guard and test):
        return part
    usual, special = guard.inputs[1:] if test.operation.primitive is logic.isfinite else guard.inputs[:0:-1]
    is_edge = test.operation.primitive is logic.isfinite or index.number(test.inputs[1]) == 0
    if not is_edge or index.number(special) is None or index.types[usual].size != guard.type.size:
        return part
    nodes += (guard.id, test.id)
    return part._replace(value=index.squeezed(usual, nodes))
