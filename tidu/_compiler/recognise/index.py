"""A graph arranged for patterns to look things up in."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

from computegraph import LocalValueId
from tidu._backends.coverage import PatternKind
from tidu._compiler.recognise.match import PatternMatch
from tidu_rules.operation import ArrayGraph, ArrayNode
from tidu_rules.primitive import Primitive
from tidu_rules.primitives import conversion, shapes, sources
from tidu_rules.sizes import Shape

MOST_TERMS = 128  # in a fold, which bounds the work at each node


def without_ones(shape: Shape) -> Shape:
    return tuple(n for n in shape if n != 1)


class GraphIndex:
    def __init__(self, graph: ArrayGraph) -> None:
        self.graph, self.types = graph, graph.types
        self._by_primitive: defaultdict[Primitive, list[ArrayNode]] = defaultdict(list)
        for node in graph.nodes:
            self._by_primitive[node.operation.primitive].append(node)

    def applications(self, *primitives: Primitive) -> list[ArrayNode]:
        """The nodes of each primitive in turn, in order."""
        return [node for primitive in primitives for node in self._by_primitive.get(primitive, ())]

    def producer(self, value: LocalValueId, *primitives: Primitive) -> ArrayNode | None:
        """The node that computes `value`, if it applies one of `primitives`."""
        node = self.graph.producers.get(value)
        return node if node is not None and node.operation.primitive in primitives else None

    def consumers(self, value: LocalValueId, *primitives: Primitive) -> list[ArrayNode]:
        return [node for node in self._consumers.get(value, ()) if node.operation.primitive in primitives]

    @cached_property
    def _consumers(self) -> dict[LocalValueId, list[ArrayNode]]:
        consumers = defaultdict(list)
        for node in self.graph.nodes:
            for value in node.inputs:
                consumers[value].append(node)
        return consumers

    def is_unit_reshape(self, node: ArrayNode) -> bool:
        """Whether `node` only adds or drops axes of one entry."""
        if node.operation.primitive not in (shapes.reshape, shapes.broadcast):
            return False
        return without_ones(self.types[node.inputs[0]].shape) == without_ones(node.type.shape)

    def squeezed(self, value: LocalValueId, passed: list[int] | None = None) -> LocalValueId:
        """`value` from before any unit reshapes, whose ids are added to `passed`."""
        while (node := self.graph.producers.get(value)) is not None and self.is_unit_reshape(node):
            if passed is not None:
                passed.append(node.id)
            value = node.inputs[0]
        return value

    def number(self, value: LocalValueId) -> Any:
        """`value` as a Python number if it is a constant with one entry, or a named size. Otherwise None."""
        while node := self.producer(value, shapes.reshape, conversion.cast):
            value = node.inputs[0]
        if node := self.producer(value, sources.size_value):
            return node.operation.params["size"]
        node = self.producer(value, sources.constant)
        return node.operation.params["literal"].value.item() if node and node.type.size == 1 else None

    def folds(
        self, combine: Primitive, is_term: Callable[[LocalValueId], Any]
    ) -> Iterator[tuple[ArrayNode, tuple[LocalValueId, ...], tuple[int, ...]]]:
        """The largest trees of the binary primitive `combine` over terms of one type: root, terms and node ids."""
        trees: dict[LocalValueId, tuple[ArrayNode, tuple[LocalValueId, ...], tuple[int, ...]]] = {}
        inner: set[LocalValueId] = set()
        for node in self.applications(combine):
            if all(value in trees or (is_term(value) and self.types[value] is node.type) for value in node.inputs):
                (_, left, left_ids), (_, right, right_ids) = (trees.get(v) or (node, (v,), ()) for v in node.inputs)
                if len(left) + len(right) <= MOST_TERMS and self.types[left[0]] is self.types[right[0]]:
                    trees[node.outputs[0]] = node, left + right, (*left_ids, *right_ids, node.id)
                    inner.update(node.inputs)
        return (tree for value, tree in trees.items() if value not in inner)

    def match(
        self,
        kind: PatternKind,
        root: ArrayNode,
        nodes: Iterable[int],
        operands: Iterable[LocalValueId],
        named_results: Iterable[LocalValueId] = (),
        **fields: Any,
    ) -> PatternMatch:
        """`fields` are those of `PatternMatch`. Without `before`, the operands are taken as they are."""
        claimed, results = tuple(sorted({root.id, *nodes})), (*root.outputs, *named_results)
        operands = tuple(operands)
        fields.setdefault("before", ((),) * len(operands))
        return PatternMatch(kind, root.id, claimed, operands, results, source=root.source, **fields)
