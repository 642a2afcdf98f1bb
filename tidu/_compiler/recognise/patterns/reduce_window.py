"""`REDUCE_WINDOW`: pooling, as a reduction over windows or split axes, or a fold of `maximum` over shifted slices.

`params` has `combine` ("add", "maximum" or "minimum"), and a `window`, `stride` and `dilation` with an entry for each
axis of the operand. There is no padding.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from computegraph import LocalValueId
from tidu._backends.coverage import PatternKind
from tidu._compiler.recognise.arrangement import arrange
from tidu._compiler.recognise.geometry import geometry_of
from tidu._compiler.recognise.index import GraphIndex
from tidu._compiler.recognise.match import PatternMatch
from tidu._compiler.recognise.unfolding import Unfolding, unfolding_of
from tidu._compiler.recognise.views import grid
from tidu_rules.facts import facts_of
from tidu_rules.operation import ArrayNode
from tidu_rules.primitive import Primitive
from tidu_rules.primitives import arithmetic, reductions, shapes, slices
from tidu_rules.primitives.shapes import reshape
from tidu_rules.primitives.slices import slice_


def find(index: GraphIndex) -> Iterator[PatternMatch]:
    for node in index.applications(reductions.reduce_sum, reductions.reduce_max, reductions.reduce_min):
        unfolding = unfolding_of(index, node.inputs[0], shapes.reshape) if node.type.ndim else None
        combine = facts_of(node).combine
        if unfolding and combine and (match := _match(index, node, unfolding, node.operation.params["axes"], combine)):
            yield match
    for combine in (arithmetic.maximum, arithmetic.minimum):
        for root, terms, nodes in index.folds(combine, lambda value: index.producer(value, slices.slice_)):
            unfolding = _as_leading_axis(index, terms, nodes)
            if unfolding and (match := _match(index, root, unfolding, (0,), combine)):
                yield match


def _as_leading_axis(index: GraphIndex, terms: Sequence[LocalValueId], nodes: tuple[int, ...]) -> Unfolding | None:
    """The terms of a fold, as if they had been stacked. Their order, and any repeats, do not matter to an extremum."""
    parts = [part for term in terms if (part := unfolding_of(index, term, slices.slice_))]
    if len(parts) != len(terms) or len({(part.base, part.view.axes) for part in parts}) != 1:
        return None
    offsets = {part.view.offset for part in parts}
    corners = all(type(n) is int for offset in offsets for n in offset) and grid(sorted(offsets))
    if not corners:
        return None
    view = replace(parts[0].view, offset=min(offsets), axes=(corners, *parts[0].view.axes))
    return parts[0]._replace(view=view, nodes=(*nodes, *[id for part in parts for id in part.nodes]))


def _match(
    index: GraphIndex, root: ArrayNode, unfolding: Unfolding, reduced: Collection[int], combine: Primitive
) -> PatternMatch | None:
    view = unfolding.view
    places = iter(range(len(view.digits)))
    axes = [[next(places) for _ in digits] for digits in view.axes]
    kept = [own for axis, own in enumerate(axes) if axis not in reduced]
    inner = {place for axis in reduced for place in axes[axis]}
    geometry = geometry_of(view, inner, {place for own in kept for place in own})
    if geometry is None or not any(side.is_windowed for side in geometry.sides):
        return None
    sizes, sides = {place: digit.size for place, digit in enumerate(view.digits)}, geometry.sides
    shape = tuple(side.size for side in sides)
    before = [slice_.bind(index=geometry.used)] if geometry.used else []
    before += [reshape.bind(shape=shape)] if shape != geometry.shape else []
    pooled = tuple(1 if side.outer is None else sizes[side.outer] for side in sides)
    return index.match(
        *(PatternKind.REDUCE_WINDOW, root, unfolding.nodes, [unfolding.base]),
        params={
            "combine": combine.name,
            "window": tuple(1 if side.inner is None else sizes[side.inner] for side in sides),
            "stride": tuple(side.stride for side in sides),
            "dilation": tuple(side.dilation for side in sides),
        },
        before=(tuple(before),),
        after=arrange(pooled, [side.outer for side in sides if side.outer is not None], kept, sizes),
    )
