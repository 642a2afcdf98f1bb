"""Finds the views that unfold an array into windows, and the sums that fold such windows back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from computegraph import LocalValueId
from tidu._compiler.recognise.index import MOST_TERMS, GraphIndex
from tidu._compiler.recognise.views import View, assembled, moved
from tidu_rules.operation import ArrayNode, Operation
from tidu_rules.primitive import Primitive
from tidu_rules.primitives import arithmetic, shapes, slices
from tidu_rules.primitives.slices import Index, Span, indexed_shape, slice_, span_along

LONGEST_CHAIN = 16
DEEPEST_STACKING = 3
_VIEWS = (shapes.permute, shapes.reshape, slices.slice_, shapes.windows)
# A part, and the `embed` or `update` that says where it goes.
_Placed = tuple[ArrayNode, LocalValueId]


class Unfolding(NamedTuple):
    """The value `windows` is `view` of the value `base`. For a folding, `base` is what the windows add up to."""

    base: LocalValueId
    windows: LocalValueId
    view: View
    nodes: tuple[int, ...]


def unfolding_of(
    index: GraphIndex, value: LocalValueId, anchor: Primitive = shapes.windows, depth: int = 0
) -> Unfolding | None:
    """`value` as a view of the operand of its earliest `windows`, of what was stacked, or else of its `anchor`."""
    chain: list[ArrayNode] = []
    top = value
    while len(chain) < LONGEST_CHAIN and (node := index.producer(top, *_VIEWS)):
        chain.insert(0, node)
        top = node.inputs[0]
    applied = [node.operation.primitive for node in chain]
    start = None if shapes.windows in applied or depth >= DEEPEST_STACKING else _stacked(index, top, depth + 1)
    if start is None:
        anchor = shapes.windows if shapes.windows in applied else anchor
        if anchor not in applied:
            return None
        chain = chain[applied.index(anchor) :]
        top = chain[0].inputs[0]
        start = Unfolding(top, top, View.whole(index.types[top].shape), ())
    view = _moved_by(start.view, [node.operation for node in chain])
    return Unfolding(start.base, value, view, (*start.nodes, *[node.id for node in chain])) if view else None


def _moved_by(view: View | None, operations: Sequence[Operation]) -> View | None:
    for operation in operations:
        view = view and moved(view, operation)
    return view


def _stacked(index: GraphIndex, value: LocalValueId, depth: int) -> Unfolding | None:
    """`value` as shifted slices of one array, which were concatenated or written one by one."""
    shape, nodes = index.types[value].shape, []
    places: list[tuple[Index, LocalValueId]] = []
    if node := index.producer(value, shapes.concatenate):
        axis, part = node.operation.params["axis"], index.types[node.inputs[0]]
        if len(node.inputs) > MOST_TERMS or any(index.types[each] is not part for each in node.inputs):
            return None
        size, nodes = part.shape[axis], [node.id]
        places = [(span_along(shape, axis, Span(i * size, size)), each) for i, each in enumerate(node.inputs)]
    else:
        rest = value
        while len(places) < MOST_TERMS and (node := index.producer(rest, slices.update, slices.embed)):
            places.append((node.operation.params["index"], node.inputs[-1]))
            nodes.append(node.id)
            if node.operation.primitive is slices.embed or not index.producer(node.inputs[1], *_VIEWS):
                break
            rest = node.inputs[0]
    parts: list[Unfolding] = []
    for _, each in places:
        found = unfolding_of(index, each, slices.slice_, depth)
        if found is None or (parts and found.base != parts[0].base):
            return None
        parts.append(found)
        nodes += found.nodes
    view = assembled(shape, [(place, part.view) for (place, _), part in zip(places, parts)]) if parts else None
    return Unfolding(parts[0].base, value, view, tuple(nodes)) if view else None


def foldings(index: GraphIndex) -> Iterator[Unfolding]:
    """The transposes of unfoldings, latest first: chains of `overlap_add`, and sums of embedded slices."""
    passed: set[int] = set()
    for node in reversed(index.applications(shapes.overlap_add)):
        if node.id not in passed and (found := _transposed(index, node.outputs[0])):
            passed.update(found.nodes)
            yield found
    if index.applications(slices.embed):
        for root, terms, nodes in index.folds(arithmetic.add, lambda value: index.producer(value, slices.embed)):
            embeds = [index.graph.producers[term] for term in terms]
            if found := _summed_slices(index, root, [(node, node.inputs[0]) for node in embeds], nodes):
                yield found
        for root in reversed(index.applications(slices.update)):
            if root.id not in passed:
                parts, nodes = _accumulated(index, root)
                passed.update(nodes)
                if parts and (found := _summed_slices(index, root, parts, nodes)):
                    yield found


def _accumulated(index: GraphIndex, last: ArrayNode) -> tuple[list[_Placed], tuple[int, ...]]:
    """The parts of a sum that is written as `total[place] += part`, from zeros."""
    parts: list[_Placed] = []
    nodes: list[int] = []
    node: ArrayNode | None = last
    while node and node.operation.primitive is slices.update and len(parts) < MOST_TERMS:
        added = index.producer(node.inputs[1], arithmetic.add)
        old = added and index.producer(added.inputs[0], slices.slice_)
        if not (added and old) or (old.inputs[0], old.operation.params) != (node.inputs[0], node.operation.params):
            break
        parts.append((node, added.inputs[1]))
        nodes += (node.id, added.id, old.id)
        node = index.producer(node.inputs[0], slices.update, slices.embed)
    is_whole = node and node.operation.primitive is slices.embed
    return [*parts, (node, node.inputs[0])] if node and is_whole else [], tuple(nodes)


def _transposed(index: GraphIndex, total: LocalValueId, start: Unfolding | None = None) -> Unfolding | None:
    """Walks back from a sum, and applies the transpose of each step to a view of it."""
    start = start or Unfolding(total, total, View.whole(index.types[total].shape), ())
    value, nodes = start.windows, start.nodes
    operations: list[Operation] = []
    while len(operations) < LONGEST_CHAIN and (
        node := index.producer(value, shapes.overlap_add, slices.embed, shapes.permute, shapes.reshape)
    ):
        (value,), params, nodes = node.inputs, node.operation.params, (*nodes, node.id)
        shape = index.types[value].shape
        match node.operation.primitive:
            case shapes.overlap_add:
                operations.append(shapes.windows.bind(axis=params["axis"], size=shape[-1]))
            case slices.embed:
                operations.append(slice_.bind(index=params["index"]))
            case shapes.permute:
                operations.append(shapes.permute.bind(axes=shapes.inverse_permutation(params["axes"])))
            case _:
                operations.append(shapes.reshape.bind(shape=shape))
    result = _moved_by(start.view, operations)
    return Unfolding(total, value, result, nodes) if result else None


def _summed_slices(
    index: GraphIndex, root: ArrayNode, terms: Sequence[_Placed], nodes: tuple[int, ...]
) -> Unfolding | None:
    parts: list[tuple[Index, View]] = []
    wholes = set()
    for writer, part in terms:
        placed = moved(View.whole(root.type.shape), slice_.bind(index=writer.operation.params["index"]))
        fits = index.types[part].shape == indexed_shape(writer.operation.params["index"])
        found = _transposed(index, part, Unfolding(part, part, placed, (writer.id,))) if placed and fits else None
        taken = found and index.producer(found.windows, slices.slice_)
        if not (found and taken):
            return None
        whole, place = taken.inputs[0], taken.operation.params["index"]
        # The transpose of writing windows one by one clears each of them after it has been read.
        while (cleared := index.producer(whole, slices.update)) and _are_apart(
            cleared.operation.params["index"], place
        ):
            whole, nodes = cleared.inputs[0], (*nodes, cleared.id)
        wholes.add(whole)
        parts.append((place, found.view))
        nodes += (*found.nodes, taken.id)
    view = assembled(index.types[whole].shape, parts) if len(wholes) == 1 else None
    return _transposed(index, root.outputs[0], Unfolding(root.outputs[0], whole, view, nodes)) if view else None


def _are_apart(first: Index, second: Index) -> bool:
    return any(type(a) is int and type(b) is int and a != b for a, b in zip(first, second))
